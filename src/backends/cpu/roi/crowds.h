#pragma once

// A float32 sum drifts as its terms grow in number, and one small rotated box can give a pixel
// hundreds. So the backward pass counts them, on a coarse grid over each image. A box that would
// give a cell too many is *crowded*: it goes to a second ring, of doubles, which takes it about
// twice as long. Only the boxes decide which are, so the number of threads changes no bit.

#include "backends/cpu/roi/loops.h"

namespace foveal::cpu {

class Crowds {
 public:
  /// `boxes` are sorted. terms_of(box) estimates the most samples that it gives one pixel.
  Crowds(const Footprints& boxes, const Dims& map, const std::function<double(int64_t)>& terms_of,
         Scratch& scratch);

  /// Gives each worker a ring of `size` doubles, if any box is crowded.
  void take_rings(int workers, int64_t size, Scratch& scratch);

  /// The worker's ring if the box is crowded, and otherwise null.
  double* ring_for(int64_t box, int worker) const {
    return is_crowded_[box] ? ring_of(worker) : nullptr;
  }

  /// Moves rows of an image from the worker's ring to `sums`, which is laid out the same.
  void drain(int64_t image, int64_t top, int64_t bottom, int worker, Ring<float> sums,
             int64_t block) const;

 private:
  double* ring_of(int worker) const;

  int64_t width_;
  Size2d shift_;  // From pixels to cells.
  Size2d cells_;
  std::span<bool> is_crowded_;  // By box.
  std::span<uint64_t> rows_;    // [images][rows of cells]: a bit for each that has a crowded box.
  int64_t ring_size_ = 0;
  double* rings_ = nullptr;
  bool* is_zeroed_ = nullptr;  // By worker.
};

}  // namespace foveal::cpu
