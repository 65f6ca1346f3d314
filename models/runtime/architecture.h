// The boundary between a forward pass and the runtime.
//
// A model's `srcs` define load_architecture(). They know nothing of files, devices or threads, and
// the runtime knows no layer, weight or op.
#pragma once

#include <initializer_list>

#include "models/runtime/tensor.h"

namespace kf {

// What an architecture may ask for while it loads. Any call may throw an error for the user.
//
// A setting is a member of config.json; "a.b" names b inside a. Null counts as missing.
class Loader {
 public:
  virtual bool has(const char* setting) = 0;
  virtual int64_t size(const char* setting) = 0;  // a positive integer
  virtual double number(const char* setting) = 0;
  virtual bool flag(const char* setting, bool fallback) = 0;
  int64_t size(const char* setting, int64_t fallback) {
    return has(setting) ? size(setting) : fallback;
  }
  double number(const char* setting, double fallback) {
    return has(setting) ? number(setting) : fallback;
  }

  // Loading fails in the end if there is a setting that was never asked for, unless it is harmless.
  virtual void harmless(const char* setting) = 0;

  // Refuses a setting that is present and none of `supported`: strings, "true" or "false". Of a
  // list, each item must be.
  virtual void expect(const char* setting, std::initializer_list<const char*> supported) = 0;

  // A weight, on the device. The name's "{}" stands for `index`. Loading fails in the end if the
  // checkpoint holds a tensor that was never asked for. A vector is f32. A matrix has the type that
  // the checkpoint or the user chose, which may be quantised.
  virtual Tensor weight(const char* name, Shape shape, int64_t index = 0) = 0;

  // Zeroed memory on the device that lasts from step to step, such as a KV cache. It is not cleared
  // when a new text starts at position 0.
  virtual Tensor state(DLDataType dtype, Shape shape) = 0;

  // How many positions the state must have room for. `most` says how many the model can take.
  virtual int64_t context_length(int64_t most = 0) = 0;

 protected:
  ~Loader() = default;
};

// What an architecture may ask for while it runs.
//
// To size its arena, the runtime first calls every method of the architecture in a dry run, in
// which tensors have no memory. So touch their data only through kernels.
class Step {
 public:
  // Uninitialised memory from the arena, which lasts until the Scope around it, or the step, ends.
  virtual Tensor temporary(DLDataType dtype, Shape shape) = 0;

  // step.call(kf_rmsnorm, x, weight, eps, y)
  template <class Entry, class... Arguments>
  void call(Entry entry, const Arguments&... arguments) {
    finish_call(entry(start_call(), arguments...));
  }

  class Scope {
   public:
    explicit Scope(Step& step) : step_(step), used_(step.used_) {}
    Scope(const Scope&) = delete;
    ~Scope() { step_.used_ = used_; }

   private:
    Step& step_;
    int64_t used_;
  };

 protected:
  ~Step() = default;
  virtual KfContext* start_call() = 0;
  virtual void finish_call(int32_t status) = 0;

  int64_t used_ = 0;  // bytes of the arena
};

class Architecture {
 public:
  virtual ~Architecture() = default;

  // Takes tokens (i32[T]) that start at `position`. Returns the last one's logits, f32[1, V].
  // A model that asked for no state gets the whole text so far, at position 0.
  virtual Tensor forward(Step& step, const Tensor& tokens, int64_t position) = 0;

  // The token to take at temperature 0, i32[1].
  virtual Tensor greedy(Step& step, const Tensor& logits) = 0;

  // The distribution to draw from at a higher temperature, f32[1, V].
  virtual Tensor probabilities(Step& step, const Tensor& logits, float temperature) = 0;
};

// Returns a new object, which the runtime deletes.
Architecture* load_architecture(Loader& loader);

}  // namespace kf
