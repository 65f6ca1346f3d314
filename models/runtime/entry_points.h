// The boundary between a model and the runtime.
//
// A model defines load_entry_points(). It knows nothing of files, devices or threads, and the
// runtime knows no layer, weight or op.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "models/runtime/shared_call.h"

namespace kf {

// An answer for each item of a list in config.json.
struct Flags {
  std::string source;  // for a message
  std::vector<bool> items;
};

// Fails if the list is too short.
bool item(const Flags& flags, int64_t index);

// What happens to a weight as it loads.
struct Change {
  bool transposed = false;  // for a matrix
  float added = 0;          // to each element of a vector
};

// What a model may ask for while it loads. Any call may throw an error for the user.
//
// A setting is a member of config.json; "a.b" names b inside a. Null counts as missing.
class Loader {
 public:
  using Names = std::initializer_list<const char*>;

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

  // A `value` is a string, or else as JSON spells it: "true", "null" or "1".
  virtual bool is(const char* setting, const char* value) = 0;
  virtual Flags each_is(const char* list, const char* value) = 0;

  // The first of these names for one setting that the checkpoint uses.
  const char* first(Names settings);

  // From now on, a setting is looked for inside this one first.
  virtual void section(const char* setting) = 0;

  // Loading fails in the end if there is a setting that was never asked for, unless it is harmless.
  virtual void harmless(const char* setting) = 0;

  // Refuses a setting that is present and none of the values `supported`. Of a list, each item must
  // be.
  virtual void expect(const char* setting, Names supported) = 0;

  // Refuses config.json unless the condition holds.
  virtual void require(bool condition, const char* problem) = 0;

  // A weight, on the device. A vector is f32, and zeros if it has no name. A matrix has the type
  // that the checkpoint or the user chose, which may be quantised.
  //
  // The name's "{}" stands for `index`. With a "{*}" it names one matrix for each step along the
  // first of three axes.
  virtual Tensor weight(const char* name, Shape shape, int64_t index = 0, Change change = {}) = 0;

  // Where a tensor's name has `part`, the checkpoint may have one of `others`. "" is its start.
  virtual void alias(const char* part, Names others) = 0;

  // Loading fails in the end if the checkpoint holds a tensor that was never asked for, unless its
  // name matches such a pattern, in which * is any text.
  virtual void ignore(const char* pattern) = 0;

  // Zeroed memory on the device that lasts from step to step, such as a KV cache. It is never
  // cleared again.
  virtual Tensor state(DLDataType dtype, Shape shape) = 0;

  // How many positions the state must have room for. `most` says how many the model can take.
  virtual int64_t context_length(int64_t most = 0) = 0;

  // The same, with `longest` in place of the limit that config.json states.
  virtual int64_t context_up_to(int64_t longest) = 0;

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

  // The same, for a kernel that treats each row by itself. Sequences that step together may then
  // make the call as one. `roles` has a Role for each argument.
  template <class... Parameters, class... Arguments>
  void share(int32_t (*entry)(KfContext*, Parameters...), const char* roles,
             const Arguments&... arguments) {
    if (company) {
      using Any = Erased<Parameters...>;
      const auto held = Any::hold(arguments...);
      const auto erased = reinterpret_cast<SharedCall::Entry>(entry);
      if (company->join({roles, held.data(), erased, Any::invoke})) return;
    }
    call(entry, arguments...);
  }

  Company* company = nullptr;  // the runtime's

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
  using Value = kf::Value;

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
