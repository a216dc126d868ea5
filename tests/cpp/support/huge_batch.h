#pragma once

// Arrays of more than 2^31 elements, in little memory. A call runs on a batch of two items, and on
// one that has zero-filled items between those two. Their results must be the same in both.

#include <array>
#include <memory>
#include <vector>

#include "foveal/ragged.h"

namespace foveal::testing {

/// Makes the arrays of a call. Each holds `count` items, one after the other along its first axis.
class HugeBatch {
 public:
  static constexpr int64_t kElements = int64_t{1} << 31;

  /// Whether the system grants enough address space.
  static bool is_possible();

  explicit HugeBatch(int64_t items) : count(items) {}

  /// The first and the last item are random, and the others zero.
  View input(const Dims& item, double low = -1, double high = 1, DType dtype = DType::Float16);
  View output(const Dims& item, DType dtype = DType::Float16);
  View zeros(Dims item, DType dtype);
  /// The values as a ragged batch of these items.
  RaggedView ragged(const ConstView& values);
  /// Also compares a result to which the zero-filled items add nothing.
  void keep(const Tensor& result) { results.push_back(kept_.emplace_back(result)); }

  const Context cpu{.backend = "cpu"};
  const int64_t count;
  int64_t largest = 0;  ///< The number of elements in the largest array.
  std::vector<ConstView> results;

 private:
  std::array<View, 2> ends_of(const View& all) const;

  unsigned seed_ = 0;
  std::vector<std::shared_ptr<std::byte>> pages_;
  std::vector<Tensor> kept_;
};

/// The same dense memory with another shape.
inline View reshaped(View view, const Dims& shape, Layout layout = Layout::Contiguous) {
  view.shape = shape;
  view.strides = strides_of(shape, layout);
  return view;
}

}  // namespace foveal::testing
