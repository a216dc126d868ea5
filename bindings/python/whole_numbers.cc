#include "bindings/python/whole_numbers.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "bindings/python/text.h"
#include "core/elements.h"

namespace foveal::python {
namespace {

template <class Number>
[[noreturn]] void throw_not_int64(Number value) {
  throw Error(ErrorKind::InvalidValue,
              "expected whole numbers that fit int64, got " + text_of(nanobind::cast(value)));
}

template <class T>
int64_t exact_int64(T value) {
  if constexpr (std::is_integral_v<T>) {
    if (!std::in_range<int64_t>(value)) throw_not_int64(value);
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    if (!(value >= -0x1p63 && value < 0x1p63 && std::trunc(value) == value)) throw_not_int64(value);
    return static_cast<int64_t>(value);
  } else {
    return exact_int64<double>(static_cast<float>(value));
  }
}

}  // namespace

Tensor whole_numbers(const Context& context, const ConstView& array) {
  if (array.size() == 0) return {context, array.shape, DType::Int64, array.device};
  if (!array.device.is_host()) {
    throw Error(ErrorKind::InvalidType,
                "expected int32 or int64 on a GPU, got " + std::string(name_of(array.dtype)));
  }
  const Tensor dense = to(context, array, Device{});
  Tensor result(context, array.shape, DType::Int64);
  visit_any(array.dtype, [&]<class T>(T /*tag*/) {
    std::ranges::transform(dense.elements<T>(), result.elements<int64_t>().begin(), exact_int64<T>);
  });
  return result;
}

}  // namespace foveal::python
