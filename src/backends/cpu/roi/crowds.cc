#include "backends/cpu/roi/crowds.h"

#include <bit>

namespace foveal::cpu {
namespace {

/// The most samples that a pixel takes in float32, by the estimate. A turned box can give twice as
/// many, and 160 roundings are within 1e-5 of the sum.
constexpr int16_t kMaxTerms = 80;
/// Along each axis. A row of cells is the bits of one word.
constexpr int64_t kMaxCells = 64;
/// Cells are at least 8 pixels long, so that counting takes far less time than adding.
constexpr int64_t kMinShift = 3;

int64_t shift_for(int64_t length) {
  return std::max<int64_t>(std::bit_width(static_cast<uint64_t>((length - 1) / kMaxCells)),
                           kMinShift);
}

}  // namespace

Crowds::Crowds(const Footprints& boxes, const Dims& map,
               const std::function<double(int64_t)>& terms_of, Scratch& scratch)
    : width_(map[3]),
      shift_(shift_for(map[2]), shift_for(map[3])),
      cells_(((map[2] - 1) >> shift_.height) + 1, ((map[3] - 1) >> shift_.width) + 1),
      is_crowded_(scratch.take_span<bool>(boxes.box_count())),
      rows_(scratch.take_span<uint64_t>(map[0] * cells_.height)) {
  std::ranges::fill(is_crowded_, false);
  std::ranges::fill(rows_, 0);
  int16_t counts[kMaxCells][kMaxCells];
  int64_t image = -1;
  for (int64_t box = 0; box < boxes.box_count(); ++box) {
    const Footprint& area = boxes.footprint(box);
    if (area.top == area.bottom) continue;
    if (std::exchange(image, area.image) != area.image) {
      for (int64_t y = 0; y < cells_.height; ++y) std::fill_n(counts[y], cells_.width, 0);
    }
    const int64_t top = area.top >> shift_.height;
    const int64_t bottom = ((area.bottom - 1) >> shift_.height) + 1;
    const int64_t left = area.left >> shift_.width;
    const int64_t right = ((area.right - 1) >> shift_.width) + 1;
    int16_t most = 0;
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x) most = std::max(most, counts[y][x]);
    }
    const double terms = std::ceil(terms_of(box));
    if (most + terms > kMaxTerms) {
      is_crowded_[box] = true;
      const uint64_t columns = ~uint64_t{0} >> (kMaxCells - (right - left)) << left;
      for (int64_t y = top; y < bottom; ++y) rows_[image * cells_.height + y] |= columns;
      continue;
    }
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x)
        counts[y][x] = static_cast<int16_t>(counts[y][x] + static_cast<int16_t>(terms));
    }
  }
}

void Crowds::take_rings(int workers, int64_t size, Scratch& scratch) {
  if (std::ranges::find(is_crowded_, true) == is_crowded_.end()) return;
  ring_size_ = size;
  rings_ = scratch.take<double>(saturating_product(workers, size));
  is_zeroed_ = scratch.take<bool>(workers);
  std::fill_n(is_zeroed_, workers, false);
}

double* Crowds::ring_of(int worker) const {
  double* const ring = rings_ + worker * ring_size_;
  if (!std::exchange(is_zeroed_[worker], true)) std::fill_n(ring, ring_size_, 0.0);
  return ring;
}

void Crowds::drain(int64_t image, int64_t top, int64_t bottom, int worker, Ring<float> sums,
                   int64_t block) const {
  for (int64_t y = top; y < bottom; ++y) {
    for (uint64_t cells = rows_[image * cells_.height + (y >> shift_.height)]; cells != 0;
         cells &= cells - 1) {
      const int64_t left = int64_t{std::countr_zero(cells)} << shift_.width;
      const int64_t count = std::min(int64_t{1} << shift_.width, width_ - left) * block;
      double* const from = ring_of(worker) + sums.row_offsets[y] + left * block;
      float* const to = sums.data + sums.row_offsets[y] + left * block;
      for (int64_t i = 0; i < count; ++i)
        to[i] = static_cast<float>(to[i] + std::exchange(from[i], 0));
    }
  }
}

}  // namespace foveal::cpu
