#pragma once

// The vector loops of reduce_rows.cc. Each row of a result is a fold over a list of a table's rows,
// which is kept in registers and stored once.

#include <cstddef>
#include <cstdint>

#include "foveal/dtype.h"

namespace foveal::cpu {

enum class Fold {
  Copy,  ///< Of lists of one row
  Sum,
  Mean,
  Max,
  ArgMax,     ///< The row of the first maximum, as an integer's bits
  SumOfWins,  ///< Of the elements whose `winners` name the result's row
};

/// For each row of a result, the rows that it folds. Copy and Sum skip a row of -1.
struct RowLists {
  const int32_t* rows = nullptr;
  int64_t count = 0;                ///< Of all lists' rows
  const int32_t* starts = nullptr;  ///< Null if every list is `width` long
  int64_t width = 0;
  const void* weights = nullptr;  ///< Optional, beside `rows`

  int64_t start(int64_t list) const { return starts != nullptr ? starts[list] : list * width; }
  int64_t end(int64_t list, int64_t start) const {
    return starts != nullptr ? starts[list + 1] : start + width;
  }
};

/// An aligned matrix of float32 or float64, with contiguous rows.
struct RowTable {
  DType dtype;
  const void* first;
  int64_t stride;
  int64_t channels;
  int64_t rows;

  RowTable columns(int64_t from, int64_t count) const {
    // A table without rows may have no buffer.
    const int64_t offset = rows > 0 ? from * size_of(dtype) : 0;
    return {dtype, static_cast<const std::byte*>(first) + offset, stride, count, rows};
  }
};

struct Folding {
  Fold fold;
  RowTable table;
  RowLists lists;
  RowTable winners{};      ///< A result of ArgMax, with the rows of `table`
  int64_t first_list = 0;  ///< What `winners` call the first of `lists`
};

/// Sums are taken in parts of this length, up to eight of which are added in order. Longer lists
/// are halved, so that rounding errors grow with the logarithm of the length.
inline constexpr int64_t kPartTerms = 64;
inline constexpr int64_t kMaxSerialTerms = 8 * kPartTerms;

/// Folds the lists from `first` to `end`, or to the first that must be summed pairwise, and returns
/// the list at which it stopped.
using FoldLoop = int64_t (*)(const Folding& job, int64_t first, int64_t end, void* out,
                             int64_t stride);

/// Writes `count` rows of the result, from its row `first` on, `stride` elements apart.
void fold_rows(const Folding& job, int64_t first, int64_t count, void* out, int64_t stride);

/// Enough for each channel to get a run of several cache lines.
inline constexpr int64_t kMaxTransposedRows = 128;

/// out[c * stride + r] = row r of `tile`, channel c.
void store_transposed(const RowTable& tile, int64_t rows, void* out, int64_t stride,
                      bool streaming);

/// For `count` entries of equal lists, from `first` on: the dot product of the entry's row of
/// `table` with its list's row of `grad`, or 0 for a row of -1.
void dot_rows(const RowTable& table, const RowLists& lists, const RowTable& grad, int64_t first,
              int64_t count, void* out);

}  // namespace foveal::cpu
