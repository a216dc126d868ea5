#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "foveal/export.h"
#include "foveal/half.h"

namespace foveal {

enum class DType : uint8_t {
  Float32,
  Float64,
  Float16,
  BFloat16,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
};

/// Bytes per element.
constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::Int8:
    case DType::UInt8:
      return 1;
    case DType::Float16:
    case DType::BFloat16:
    case DType::Int16:
    case DType::UInt16:
      return 2;
    case DType::Float32:
    case DType::Int32:
    case DType::UInt32:
      return 4;
    default:
      return 8;
  }
}

/// NumPy's name for the type, such as "float32".
FOVEAL_API std::string_view name_of(DType dtype);

/// Converts the fields of a DLDataType. Throws if foveal has no such type.
FOVEAL_API DType dtype_from_dlpack(int code, int bits, int lanes = 1);

/// The DType of a C++ element type.
template <class Element>
constexpr DType dtype_of() {
  using T = std::remove_cv_t<Element>;
  if constexpr (std::is_same_v<T, float>) {
    return DType::Float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::Float64;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::Float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::BFloat16;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "foveal has no such element type");
    const DType narrowest = std::is_signed_v<T> ? DType::Int8 : DType::UInt8;
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  }
}

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= 1U << static_cast<unsigned>(dtype);
  }

  constexpr bool contains(DType dtype) const {
    const auto bit = static_cast<unsigned>(dtype);
    return bit < 32 && ((bits_ >> bit) & 1U) != 0;
  }

  friend constexpr DTypeSet operator|(DTypeSet a, DTypeSet b) {
    a.bits_ |= b.bits_;
    return a;
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr DTypeSet kFloatTypes{DType::Float32, DType::Float64, DType::Float16,
                                      DType::BFloat16};
inline constexpr DTypeSet kIndexTypes{DType::Int32, DType::Int64};
inline constexpr DTypeSet kIntegerTypes{DType::Int8,  DType::Int16,  DType::Int32,  DType::Int64,
                                        DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64};
inline constexpr DTypeSet kAllTypes = kFloatTypes | kIntegerTypes;

}  // namespace foveal
