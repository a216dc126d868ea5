#pragma once

// Reads a few cells of a detector's outputs, wherever they are.

#include "core/elements.h"
#include "ops/call.h"

namespace foveal::yolo {

/// Cells that show what a network's whole output holds, at next to no cost.
inline constexpr int64_t kSmallSample = 32;
/// Every cell of a usual output, for when a small sample leaves a doubt.
inline constexpr int64_t kLargeSample = int64_t{1} << 18;

/// A view's elements on the host. From a device, nothing that lies between them is fetched.
ConstView gathered(Call& call, const ConstView& view);

/// At most `count` evenly spaced cells of [N, F, H, W], from as few images as have that many.
ConstView spaced(ConstView cells, int64_t count);

/// Calls visit(field) for such cells, where field(i) is the cell's i-th of F as a float.
template <class Visitor>
void visit_sample(Call& call, const ConstView& all, int64_t count, const Visitor& visit) {
  if (all.size() == 0) return;
  const ConstView cells = gathered(call, spaced(all, count));
  visit_float(cells.dtype, [&](auto tag) {
    for (int64_t image = 0; image < cells.shape[0]; ++image) {
      for (int64_t y = 0; y < cells.shape[2]; ++y) {
        for (int64_t x = 0; x < cells.shape[3]; ++x) {
          const int64_t cell = offset_of(cells, image, 0, y, x);
          visit([&](int64_t i) {
            return convert<float>(load<decltype(tag)>(cells, cell + i * cells.strides[1]));
          });
        }
      }
    }
  });
}

/// How many cells of a sample meet a condition, and of how many.
struct Tally {
  int64_t matches = 0;
  int64_t cells = 0;
};

template <class Predicate>
Tally tally(Call& call, const ConstView& cells, int64_t count, const Predicate& matches) {
  Tally result;
  visit_sample(call, cells, count, [&](const auto& field) {
    result.matches += matches(field) ? 1 : 0;
    ++result.cells;
  });
  return result;
}

/// Whether the first field of `cells` could be class numbers: it holds no fraction.
bool is_whole(Call& call, const ConstView& cells);

}  // namespace foveal::yolo
