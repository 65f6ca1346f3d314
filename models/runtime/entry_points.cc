#include "models/runtime/entry_points.h"

#include "models/runtime/error.h"

namespace kf {

bool item(const Flags& flags, int64_t index) {
  if (uint64_t(index) < flags.items.size()) return flags.items[index];
  fail("%s has too few items: %zu", flags.source.c_str(), flags.items.size());
}

const char* Loader::first(Names settings) {
  const char* found = nullptr;
  // Asking makes each of them a known setting.
  for (const char* setting : settings) found = has(setting) && !found ? setting : found;
  return found ? found : *settings.begin();
}

template <class Kind>
const Kind& EntryCall::get(size_t index) const {
  if (const Kind* value = std::get_if<Kind>(&arguments[index])) return *value;
  const char* kinds[] = {"a tensor", "an integer", "a float"};
  fail("argument %zu of %s must be %s", index + 1, name.c_str(), kinds[Value(Kind()).index()]);
}

template const Tensor& EntryCall::get(size_t) const;
template const int64_t& EntryCall::get(size_t) const;
template const double& EntryCall::get(size_t) const;

void EntryCall::require(size_t index, DLDataType dtype, Shape shape) const {
  const Tensor& given = get<Tensor>(index);
  if (given == Tensor(given.data(), {}, dtype, shape)) return;
  if (!(given.dtype() == dtype))
    fail("argument %zu of %s has the wrong type", index + 1, name.c_str());
  const int64_t* sizes = static_cast<DLTensor*>(given)->shape;
  fail("argument %zu of %s must have shape %s, not %s", index + 1, name.c_str(),
       describe(shape).c_str(), describe({sizes, sizes + given.rank()}).c_str());
}

}  // namespace kf
