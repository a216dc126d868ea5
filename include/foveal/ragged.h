#pragma once

#include <concepts>
#include <optional>

#include "foveal/tensor.h"
#include "foveal/view.h"

namespace foveal {

/// A batch whose items have different numbers of rows: all rows in one array, item after item.
///
/// The offsets or lengths are int32 or int64. They may stay on the host beside device values,
/// which saves a synchronisation.
class RaggedView {
 public:
  /// Item i is rows [offsets[i], offsets[i + 1]).
  RaggedView(const ConstView& values, const ConstView& offsets)
      : values_(values), partition_(offsets) {}

  /// Item i is the next lengths[i] rows.
  static RaggedView from_lengths(const ConstView& values, const ConstView& lengths) {
    RaggedView result(values, lengths);
    result.has_lengths_ = true;
    return result;
  }

  const ConstView& values() const { return values_; }
  /// The offsets, or the lengths if has_lengths().
  const ConstView& partition() const { return partition_; }
  bool has_lengths() const { return has_lengths_; }

 private:
  ConstView values_;
  ConstView partition_;
  bool has_lengths_ = false;
};

/// A ragged result.
struct RaggedTensor {
  Tensor values;
  Tensor offsets;  ///< int64 [items + 1], on the host.

  operator RaggedView() const { return {values, offsets}; }

  /// The number of items.
  int64_t size() const { return std::max<int64_t>(offsets.size() - 1, 0); }

  /// One item's rows, sharing the memory of `values`.
  Tensor operator[](int64_t item) const {
    if (item < 0 || item >= size())
      throw Error(ErrorKind::InvalidValue, "no such item in the batch");
    const auto bounds = offsets.elements<int64_t>().subspan(static_cast<size_t>(item));
    return values.rows(bounds[0], bounds[1]);
  }
};

/// A parameter that takes a ragged batch or a plain array.
class MaybeRagged {
 public:
  MaybeRagged() = default;
  MaybeRagged(const RaggedView& batch) : values_(batch.values()), ragged_(batch) {}
  MaybeRagged(const RaggedTensor& batch) : MaybeRagged(RaggedView(batch)) {}
  MaybeRagged(const ConstView& values, const ConstView& offsets)
      : MaybeRagged(RaggedView(values, offsets)) {}
  template <std::convertible_to<ConstView> Plain>
  MaybeRagged(const Plain& array) : values_(array) {}

  const ConstView& values() const { return values_; }
  const std::optional<RaggedView>& ragged() const { return ragged_; }

 private:
  ConstView values_;
  std::optional<RaggedView> ragged_;
};

}  // namespace foveal
