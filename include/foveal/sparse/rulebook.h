#pragma once

#include <memory>
#include <utility>

#include "foveal/sparse/tensor.h"

namespace foveal::sparse {

/// Each size is a single number for all spatial axes, or one per axis: (z, y, x), or (y, x).
struct RulebookOptions {
  Dims kernel_size{};  ///< At most 65,536 taps (kernel positions) in all.
  Dims stride{1};
  Dims padding{0};  ///< On both sides.
  Dims dilation{1};
  /// The outputs are the input sites, in their order. The kernel must be odd and the stride 1.
  /// The window is centred, whatever `padding` says.
  bool submanifold = false;
  /// Input q feeds output q * stride - padding + k * dilation, on the grid of a dense transposed
  /// convolution. Only on the host.
  bool transposed = false;
  Dims output_padding{0};  ///< Cells added to the end of that grid's axes, or, if negative, cut.
  /// Every row of a duplicate site feeds its outputs. In a submanifold rulebook, as in spconv, each
  /// row is its own centre; a tap before the centre feeds only the first row of a site, and a tap
  /// after it reads only the first. Only on the host.
  bool allow_duplicates = false;
};

struct RulebookState;  // Internal.

/// Which input row feeds which output row through which tap of a kernel. One rulebook serves any
/// number of poolings and convolutions on the same sites. It is immutable, and copies share it.
class FOVEAL_API Rulebook {
 public:
  // No move operations, so there is no empty moved-from state.
  Rulebook(const Rulebook&) = default;
  Rulebook& operator=(const Rulebook&) = default;

  /// One number for each spatial axis.
  const Dims& kernel_size() const;
  const Dims& input_shape() const;
  const Dims& output_shape() const;
  /// The rulebook's own memory: do not write to it. Results on the host get a copy.
  const Tensor& input_coords() const;
  const Tensor& output_coords() const;
  /// On a GPU, this waits for the device, as does `export_pairs`.
  int64_t num_pairs() const;

  /// The same pairs with inputs and outputs swapped, at no cost. A convolution with it is an
  /// inverse convolution: it restores the input's sites, their order and its shape.
  Rulebook inverse() const;

 private:
  friend struct RulebookState;

  explicit Rulebook(std::shared_ptr<const RulebookState> state) : state_(std::move(state)) {}

  std::shared_ptr<const RulebookState> state_;
};

/// A rulebook in Paddle's layout.
struct RulebookPairs {
  Tensor pairs;   ///< int32 [3, M]: tap, input row and output row, by tap and then input row.
  Tensor counts;  ///< int32 [taps], the number of pairs per tap.
};

/// Along each axis, input q feeds output o through tap k when
/// q = o * stride - padding + k * dilation. Taps are numbered in row-major order. An output exists
/// where any input feeds it, and outputs are sorted by (n, z, y, x).
///
/// A site outside the grid or a duplicate is rejected by default. Without `check_values` it is
/// ignored.
FOVEAL_API Rulebook rulebook(const Context& context, const SparseSites& x,
                             const RulebookOptions& options);

/// A rulebook from `x` to `y` with the caller's pairs, which are checked even without
/// `check_values`: rows must exist, and none may repeat within a tap.
///
/// `pairs` is [3, M], or [2, M] without the taps, grouped by tap and in any order within one.
FOVEAL_API Rulebook rulebook_from_pairs(const Context& context, const SparseSites& x,
                                        const SparseSites& y, const ConstView& pairs,
                                        const ConstView& counts, const Dims& kernel_size);

FOVEAL_API RulebookPairs export_pairs(const Context& context, const Rulebook& rulebook);

}  // namespace foveal::sparse
