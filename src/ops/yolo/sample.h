#pragma once

// Samples cells of a detector's outputs, on the host or on a device.

#include "core/elements.h"
#include "ops/call.h"

namespace foveal::yolo {

/// Cells sampled on every call. A rough estimate: enough to be typical, and nearly free to read.
inline constexpr int64_t kSmallSample = 32;
/// Cells sampled if the small sample is inconclusive. YOLOv5 at 1280x1280 has 100,800.
inline constexpr int64_t kLargeSample = int64_t{1} << 18;

/// A view's elements on the host. A strided device view is packed first, so only they are copied.
ConstView gather_to_host(Call& call, const ConstView& view);

/// At most `count` evenly spaced cells of [N, F, H, W], taken from as few images as possible.
ConstView subsample(ConstView cells, int64_t count);

/// Calls visit(field) for each sampled cell, where field(i) is the cell's i-th field as a float.
template <class Visitor>
void visit_sample(Call& call, const ConstView& all, int64_t count, const Visitor& visit) {
  if (all.size() == 0) return;
  const ConstView cells = gather_to_host(call, subsample(all, count));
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

/// The number of sampled cells that satisfy a predicate, and the sample's size.
struct MatchCount {
  int64_t matches = 0;
  int64_t cells = 0;
};

template <class Predicate>
MatchCount count_matches(Call& call, const ConstView& cells, int64_t count,
                         const Predicate& matches) {
  MatchCount result;
  visit_sample(call, cells, count, [&](const auto& field) {
    result.matches += matches(field) ? 1 : 0;
    ++result.cells;
  });
  return result;
}

/// Whether the first field of `cells` holds only integers, and so could be class indices.
bool holds_integers(Call& call, const ConstView& cells);

}  // namespace foveal::yolo
