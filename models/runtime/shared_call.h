// A call that several sequences may make as one, and so read its weights once.
#pragma once

#include <array>
#include <type_traits>
#include <utility>
#include <variant>

#include "models/runtime/tensor.h"

namespace kf {

using Value = std::variant<Tensor, int64_t, double>;

// What an argument is to a kernel that treats each row by itself.
enum Role : char {
  kSame = '=',      // for all rows, such as a weight
  kRead = 'r',      // f32 rows
  kWritten = 'w',   // f32 rows, of which it writes all and reads none
  kModified = 'm',  // f32 rows
  kCount = 'n',     // how many rows there are
};

struct SharedCall {
  using Entry = void (*)();

  const char* roles;  // one for each argument
  const Value* arguments;
  Entry entry;
  int32_t (*invoke)(KfContext*, Entry, const Value* arguments);
};

// The sequences that one is stepping with.
class Company {
 public:
  // False if the sequence must make the call alone.
  virtual bool join(const SharedCall& call) = 0;

  // Precedes each call that the sequence makes alone. It may return on another thread.
  virtual void await_thread() = 0;

 protected:
  ~Company() = default;
};

// Gives the entry points that take these parameters one type.
template <class... Parameters>
struct Erased {
  template <class Parameter>
  using Held =
      std::conditional_t<std::is_pointer_v<Parameter>, Tensor,
                         std::conditional_t<std::is_floating_point_v<Parameter>, double, int64_t>>;

  static std::array<Value, sizeof...(Parameters)> hold(const Held<Parameters>&... arguments) {
    return {arguments...};
  }

  static int32_t invoke(KfContext* context, SharedCall::Entry entry, const Value* arguments) {
    return unpack(context, entry, arguments, std::index_sequence_for<Parameters...>());
  }

 private:
  template <size_t... I>
  static int32_t unpack(KfContext* context, SharedCall::Entry entry, const Value* arguments,
                        std::index_sequence<I...>) {
    const auto typed = reinterpret_cast<int32_t (*)(KfContext*, Parameters...)>(entry);
    return typed(context, std::get<Held<Parameters>>(arguments[I])...);
  }
};

}  // namespace kf
