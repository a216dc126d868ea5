#pragma once

// Typed access to host views. Outside a host backend, only for views known to be on the host.

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "foveal/view.h"

namespace foveal {

template <class T>
inline constexpr bool kIsNarrowFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The compute type for a storage type: double for double, and float for the other floats.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class To, class From>
constexpr To convert(From value) {
  if constexpr (!std::is_same_v<To, From> && (kIsNarrowFloat<To> || kIsNarrowFloat<From>)) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// A float type represents every integer up to this one.
constexpr int64_t max_exact_integer(DType dtype) {
  if (dtype == DType::BFloat16) return 256;
  if (dtype == DType::Float16) return 2048;
  return int64_t{1} << (dtype == DType::Float32 ? 24 : 53);
}

/// Calls visitor(T{}) with the element type of a float DType.
template <class Visitor>
decltype(auto) visit_float(DType dtype, Visitor&& visitor) {
  if (dtype == DType::Float32) return visitor(float{});
  if (dtype == DType::Float64) return visitor(double{});
  if (dtype == DType::Float16) return visitor(Float16{});
  return visitor(BFloat16{});
}

/// The same for int32 and int64.
template <class Visitor>
decltype(auto) visit_index(DType dtype, Visitor&& visitor) {
  if (dtype == DType::Int32) return visitor(int32_t{});
  return visitor(int64_t{});
}

/// The same with the unsigned integer of equal size, for code that only moves elements.
template <class Visitor>
decltype(auto) visit_bits(DType dtype, Visitor&& visitor) {
  if (size_of(dtype) == 1) return visitor(uint8_t{});
  if (size_of(dtype) == 2) return visitor(uint16_t{});
  if (size_of(dtype) == 4) return visitor(uint32_t{});
  return visitor(uint64_t{});
}

/// The same for every DType.
template <class Visitor>
decltype(auto) visit_any(DType dtype, Visitor&& visitor) {
  if (kFloatTypes.contains(dtype)) return visit_float(dtype, visitor);
  return visit_bits(dtype, [&](auto bits) -> decltype(auto) {
    if (dtype == dtype_of<decltype(bits)>()) return visitor(bits);
    return visitor(std::make_signed_t<decltype(bits)>{});
  });
}

/// The address of element (0, 0, ...), as a pointer to T that is const if the view is.
template <class T = std::byte, class Memory>
auto* address_of(const BasicView<Memory>& view) {
  constexpr bool kConst = std::is_const_v<Memory>;
  auto* bytes = static_cast<std::conditional_t<kConst, const std::byte, std::byte>*>(view.buffer);
  return reinterpret_cast<std::conditional_t<kConst, const T, T>*>(bytes + view.byte_offset);
}

/// The distance in elements from the first element to the one at these leading indices.
template <class Memory, class... Index>
int64_t offset_of(const BasicView<Memory>& view, Index... index) {
  int64_t offset = 0;
  [[maybe_unused]] int axis = 0;
  ((offset += static_cast<int64_t>(index) * view.strides[axis++]), ...);
  return offset;
}

/// The same for the element at a flat row-major index.
template <class Memory>
int64_t offset_of_position(const BasicView<Memory>& view, int64_t position) {
  int64_t offset = 0;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    offset += position % view.shape[axis] * view.strides[axis];
    position /= view.shape[axis];
  }
  return offset;
}

/// Reads an element of type T, at any alignment.
template <class T, class Memory>
T load(const BasicView<Memory>& view, int64_t offset) {
  T value;
  std::memcpy(&value, address_of(view) + offset * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void store(const View& view, int64_t offset, T value) {
  std::memcpy(address_of(view) + offset * int64_t{sizeof(T)}, &value, sizeof(T));
}

/// Reads an element of any type, and converts it.
template <class To, class Memory>
To load_as(const BasicView<Memory>& view, int64_t offset) {
  return visit_any(view.dtype,
                   [&](auto tag) { return convert<To>(load<decltype(tag)>(view, offset)); });
}

/// Rounds a value to the view's float type, and writes it.
template <class From>
void store_float(const View& view, int64_t offset, From value) {
  visit_float(view.dtype, [&](auto tag) { store(view, offset, convert<decltype(tag)>(value)); });
}

}  // namespace foveal
