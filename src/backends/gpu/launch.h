#pragma once

// Type-checked launches. `kKernel<name>` derives what the host must pass from the kernel's own
// parameter list, so a launch with a missing, extra or mistyped argument does not compile:
//
//   the kernel's parameter       the host's argument
//   i64                          any integer but bool
//   Flag                         bool
//   Scalar                       float or double
//   GLOBAL T*                    Array<T>
//   INPUT, FLAT_INPUT            ConstView; its dtype is checked at run time
//   OUTPUT, FLAT_OUTPUT          View; likewise
//   FAULT                        Fault
//   a struct or an enum          the same type

#include <array>
#include <concepts>
#include <string_view>

#include "backends/gpu/common/dialect.h"
#include "backends/gpu/driver.h"
#include "core/arithmetic.h"

namespace foveal::gpu {

static_assert(BLOCK_THREADS == kBlockThreads && UINT64 == static_cast<int>(DType::UInt64));

/// Elements at the very start of a device buffer.
template <class T>
struct Array {
  void* buffer;
  int64_t size;
};

/// Where a kernel reports a bad value. The default ignores reports.
struct Fault {
  void* words = nullptr;
  FaultSlot slot{-1};

  /// Whether anyone listens.
  explicit operator bool() const { return slot.index >= 0; }
};

/// The size of a launch, and the variant of the kernel to run.
struct Blocks {
  int64_t count;
  DType variant = DType::Float32;
  int specialization = 0;
};

/// The same in threads, which are rounded up to whole blocks.
struct Threads {
  int64_t count;
  DType variant = DType::Float32;

  operator Blocks() const { return {ceil_div(count, BLOCK_THREADS), variant}; }
};

/// One launch, as a driver takes it. It points into the `Argument`s that were added.
struct Launch {
  KernelName kernel;
  std::array<KernelArgument, kMaxArguments> arguments{};
  size_t count = 0;

  template <class T>
  void add(const T& value) {
    arguments[count++] = {&value, sizeof(T), std::is_pointer_v<T>};
  }

  /// Throws unless a view of type `given` suits a parameter of type `expected`.
  void check_dtype(DType given, DType expected) const;
};

Scalar scalar_of(double value);

/// Sets `axes` for a view, and returns the buffer that they refer to.
const void* describe(const ConstView& view, Axes& axes);
const void* describe(const ConstView& view, FlatAxes& axes);

/// Holds the bytes that a kernel gets for one parameter.
template <class Value>
struct ValueArgument {
  void add_to(Launch& launch) const { launch.add(value); }
  Value value;
};

/// A value for a kernel's parameter. Its constructors say what the host may pass.
template <class Parameter>
struct Argument : ValueArgument<Parameter> {
  static_assert(!std::is_arithmetic_v<Parameter>, "a kernel takes numbers as i64, Flag or Scalar");
  Argument(std::same_as<Parameter> auto given) : ValueArgument<Parameter>{given} {}
};

template <>
struct Argument<i64> : ValueArgument<i64> {
  Argument(std::integral auto given) : ValueArgument{static_cast<i64>(given)} {}
  Argument(bool) = delete;
};

template <>
struct Argument<Flag> : ValueArgument<i32> {
  Argument(std::same_as<bool> auto given) : ValueArgument{given} {}
};

template <>
struct Argument<Scalar> : ValueArgument<Scalar> {
  Argument(std::floating_point auto given) : ValueArgument{scalar_of(given)} {}
};

template <class T>
struct Argument<T*> : ValueArgument<void*> {
  Argument(Array<std::remove_const_t<T>> array) : ValueArgument{array.buffer} {}
};

/// The two parameters, T* and Layout, that make up a view.
template <class T, class Layout>
struct ViewParameter;

template <class T, class Layout>
struct Argument<ViewParameter<T, Layout>> {
  using Element = std::remove_const_t<T>;
  using HostView = std::conditional_t<std::is_const_v<T>, ConstView, View>;

  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): an Argument is not a view.
  Argument(std::convertible_to<HostView> auto&& given) {
    const HostView view = given;
    buffer = describe(view, axes);
  }

  void add_to(Launch& launch) const {
    const auto dtype = static_cast<DType>(axes.dtype);
    if constexpr (std::same_as<Element, element> || std::same_as<Element, real>) {
      if (buffer != nullptr) launch.check_dtype(dtype, launch.kernel.variant);
    } else if constexpr (!std::is_void_v<Element>) {
      if (buffer != nullptr) launch.check_dtype(dtype, dtype_of<Element>());
    }
    launch.add(buffer);
    launch.add(axes);
  }

  const void* buffer;
  Layout axes{};
};

template <>
struct Argument<ViewParameter<u32, FaultSlot>> {
  Argument(Fault given) : fault(given) {}

  void add_to(Launch& launch) const {
    launch.add(fault.words);
    launch.add(fault.slot);
  }

  Fault fault;
};

/// A kernel, whose parameters are as `Argument` takes them.
template <class... Parameters>
struct TypedKernel {
  std::string_view name;
};

/// Moves `Remaining` into the TypedKernel, joining each view's two parameters on the way.
template <class Done, class... Remaining>
struct JoinViews {
  using Kernel = Done;
};

template <class... Done, class First, class... Rest>
struct JoinViews<TypedKernel<Done...>, First, Rest...>
    : JoinViews<TypedKernel<Done..., First>, Rest...> {};

template <class... Done, class T, class Layout, class... Rest>
requires std::same_as<Layout, Axes> || std::same_as<Layout, FlatAxes> ||
    std::same_as<Layout, FaultSlot>
struct JoinViews<TypedKernel<Done...>, T*, Layout, Rest...>
    : JoinViews<TypedKernel<Done..., ViewParameter<T, Layout>>, Rest...> {
};

template <class... Parameters>
constexpr auto typed_kernel(void (*)(Parameters...)) {
  static_assert(sizeof...(Parameters) <= kMaxArguments);
  static_assert((round_up(sizeof(Parameters), 8) + ...) <= kMaxArgumentBytes);
  return typename JoinViews<TypedKernel<>, Parameters...>::Kernel{};
}

/// GCC and Clang end this function's description with "= NAME]" or "::NAME]".
template <auto kFunction>
constexpr auto name_of_function() {
  const std::string_view description = __PRETTY_FUNCTION__;
  const size_t first = description.find_last_of(": ") + 1;
  return description.substr(first, description.size() - 1 - first);
}

/// The kernel that a .cl file defines under this name.
template <auto kFunction>
inline constexpr decltype(typed_kernel(kFunction)) kKernel{name_of_function<kFunction>()};

}  // namespace foveal::gpu
