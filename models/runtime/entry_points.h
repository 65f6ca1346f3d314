// The boundary between a model and the runtime.
//
// A model defines load_entry_points(). It knows nothing of files, devices or threads, and the
// runtime knows no layer, weight or op.
#pragma once

#include <initializer_list>
#include <string>
#include <variant>
#include <vector>

#include "models/runtime/tensor.h"

namespace kf {

// What a model may ask for while it loads. Any call may throw an error for the user.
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

  // Zeroed memory on the device that lasts from step to step, such as a KV cache. It is never
  // cleared again.
  virtual Tensor state(DLDataType dtype, Shape shape) = 0;

  // How many positions the state must have room for. `most` says how many the model can take.
  virtual int64_t context_length(int64_t most = 0) = 0;

 protected:
  ~Loader() = default;
};

// What a model may ask for while it runs.
//
// To size its arena, the runtime first calls the entry points in a dry run, in which
// tensors have no memory. So touch their data only through kernels.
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

struct EntryCall {
  using Value = std::variant<Tensor, int64_t, double>;

  std::string name;
  std::vector<Value> arguments;
  std::vector<Tensor> results;  // A scalar is a tensor without axes.

  bool is(const char* entry, size_t count) const {
    return name == entry && arguments.size() == count;
  }

  // These fail if the caller passed anything else.
  template <class Kind>
  const Kind& get(size_t index) const;
  void require(size_t index, DLDataType dtype, Shape shape) const;
};

class EntryPoints {
 public:
  virtual ~EntryPoints() = default;

  // Sets the call's results. False if it names no entry point.
  virtual bool run(Step& step, EntryCall& call) = 0;
};

// Returns a new object, which the runtime deletes.
EntryPoints* load_entry_points(Loader& loader);

}  // namespace kf
