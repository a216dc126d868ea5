#pragma once

// Which parts of a map are copied into tiles, and the copying.

#include "backends/cpu/roi/bin_loops.h"
#include "backends/cpu/roi/loops.h"

namespace foveal::cpu {

inline int64_t pixels_in(const Footprint& area) {
  return int64_t{area.bottom - area.top} * (area.right - area.left);
}

inline Footprint whole_image(int64_t image, Size2d size) {
  return {static_cast<int32_t>(image), 0, static_cast<int32_t>(size.height), 0,
          static_cast<int32_t>(size.width)};
}

/// The boxes of each image that has any, from the top down.
class BoxesByImage {
 public:
  struct Image {
    std::span<const int32_t> boxes;
    Footprint area;    ///< Encloses them.
    bool shares_tile;  ///< Whether to load `area` once, rather than each box on its own.
  };

  BoxesByImage(std::span<const Footprint> footprints, Size2d map, bool always_shares,
               Scratch& scratch);

  std::span<const Image> images() const { return images_; }
  int64_t max_tile_pixels() const { return max_tile_pixels_; }
  /// The pixels of all footprints.
  int64_t covered_pixels() const { return covered_pixels_; }

 private:
  std::span<const Image> images_;
  int64_t max_tile_pixels_ = 0;
  int64_t covered_pixels_ = 0;
};

/// An aligned array [N, C, H, W] whose rows or channels are contiguous, as `layout` says. It is
/// moved a block of channels at a time, to and from the compute type.
class Planes {
 public:
  Planes() = default;
  Planes(const ConstView& view, Layout layout, int64_t block);

  int64_t channels() const { return view_.shape[1]; }

  /// The block that starts at `channel` goes to [rows][columns][block].
  void load(const Footprint& area, int64_t channel, void* to) const;
  /// The inverse. `temporary` has kTemporaryPixels blocks.
  void store(const void* from, const Footprint& area, int64_t channel, void* temporary,
             bool streaming) const;

  static constexpr int64_t kTemporaryPixels = 256;

 private:
  template <class T, class Move>
  void for_each_run(const Footprint& area, int64_t channel, int64_t max_pixels,
                    const Move& move) const;

  ConstView view_;
  int64_t block_ = 0;
  const AllRoiLoops* loops_ = nullptr;
};

}  // namespace foveal::cpu
