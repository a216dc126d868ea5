#pragma once

// The three forms of a batch of rows: one item [N, D], [B, N, D], and ragged.

#include "foveal/backend/point_features.h"
#include "ops/operator.h"

namespace foveal::ops {

struct RowBatch {
  ConstView view;
  std::span<const int64_t> offsets;  ///< [B + 1] rows
  bool is_batch;

  int64_t items() const { return std::ssize(offsets) - 1; }
  int64_t rows() const { return offsets.back(); }
  int64_t columns() const { return view.shape.back(); }
};

/// Indices whose shape has been checked.
struct BatchIndices {
  std::string_view name;
  ConstView view;
  std::span<const int64_t> offsets;      ///< Of each item's indices, as row-major positions
  std::span<const int64_t> row_offsets;  ///< Of the rows that they name

  /// Checks their values, and gives them as rows of the whole batch.
  ConstView resolve(Call& call) const;
};

/// `pattern` is one item's shape for messages, such as "N, C".
RowBatch check_rows(Call& call, std::string_view name, const MaybeRagged& batch, DTypeSet dtypes,
                    std::string_view pattern);

/// 0, step, 2 * step and so on, for so many items.
std::span<const int64_t> even_offsets(Call& call, int64_t items, int64_t step);

/// The product of the axes, which must be at most kMaxExtent.
int64_t checked_count(const Call& call, std::string_view what, const Dims& shape);

Dims without_last(const Dims& shape);

/// Refuses more than kMaxRank axes in the operator's name.
Dims joined(const Call& call, Dims first, const Dims& second);

/// Checks `grad` against the forward's result, and declares the gradient of `values`.
View values_gradient(Call& call, const ConstView& grad, const Dims& result_shape,
                     const ConstView& values);

}  // namespace foveal::ops
