#pragma once

// Checks of the layout of a struct, and of the values of an enum.

#include <gtest/gtest.h>

#include "foveal/foveal.h"

namespace foveal {

using MaybeView = std::optional<ConstView>;
using MaybeInteger = std::optional<int64_t>;
using MaybeReal = std::optional<double>;
using MaybeTensor = std::optional<Tensor>;

/// Expects a struct to start with fields of these types, in this order and with none between.
template <class... Types>
void expect_fields(const auto& whole, const std::type_identity_t<Types>*... fields) {
  size_t offset = 0;
  const auto expect_next = [&]<class T>(const T* field) {
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T);
    EXPECT_EQ(static_cast<const void*>(field), reinterpret_cast<const char*>(&whole) + offset)
        << typeid(whole).name() << " at byte " << offset;
    offset += sizeof(T);  // NOLINT(bugprone-sizeof-expression): a field may be a pointer.
  };
  (expect_next(fields), ...);
}

/// The same from the middle of a struct. The first field must be aligned as strictly as the others.
template <class... Types>
void expect_run(const std::type_identity_t<Types>*... fields) {
  expect_fields<Types...>(*std::get<0>(std::tuple(fields...)), fields...);
}

template <auto... kEnumerators>
constexpr bool counts_from_zero() {
  int next = 0;
  return ((static_cast<int>(kEnumerators) == next++) && ...);
}

}  // namespace foveal
