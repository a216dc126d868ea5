#include "bindings/python/whole_numbers.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "bindings/python/text.h"

namespace foveal::python {
namespace {

template <class Number>
[[noreturn]] void refuse(Number value) {
  throw Error(ErrorKind::InvalidValue,
              "expected whole numbers that fit int64, got " + text_of(nanobind::cast(value)));
}

template <class T>
int64_t whole_number(T value) {
  if constexpr (std::is_integral_v<T>) {
    if (!std::in_range<int64_t>(value)) refuse(value);
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    if (!(value >= -0x1p63 && value < 0x1p63 && std::trunc(value) == value)) refuse(value);
    return static_cast<int64_t>(value);
  } else {
    return whole_number<double>(static_cast<float>(value));
  }
}

template <class... Types>
void convert(const Tensor& source, std::span<int64_t> target) {
  const auto convert_from = [&]<class T>(T /*tag*/) {
    if (source.dtype() != dtype_of<T>()) return;
    std::ranges::transform(source.elements<T>(), target.begin(), whole_number<T>);
  };
  (convert_from(Types{}), ...);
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
  convert<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
          uint32_t, uint64_t>(dense, result.elements<int64_t>());
  return result;
}

}  // namespace foveal::python
