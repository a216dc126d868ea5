#pragma once

// Unfolding a row of windows is a transpose: kernel element (c, i, j) of all its windows is a run
// of one image row, called a line. Narrow kernels transpose tiles of lines; wide ones copy rows.

#include <algorithm>
#include <numeric>

#include "core/arithmetic.h"
#include "foveal/backend/im2sequence.h"

namespace foveal::cpu {

using backend::WindowGrid;

struct Range {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
};

/// The i in `among` for which origin + i * step lies in `target`.
inline Range indices_within(int64_t origin, int64_t step, Range target, Range among) {
  const auto reaching = [&](int64_t position) {
    return step == 1 ? position - origin : ceil_div(position - origin, step);
  };
  const int64_t first = std::clamp(reaching(target.first), among.first, among.end);
  return {first, std::clamp(reaching(target.end), first, among.end)};
}

/// The image row of kernel row i in window row `row`.
inline int64_t y_of(const WindowGrid& grid, int64_t row, int64_t i) {
  return row * grid.stride.height + i * grid.dilation.height - grid.padding.height;
}

inline int64_t x_of(const WindowGrid& grid, int64_t column, int64_t j) {
  return column * grid.stride.width + j * grid.dilation.width - grid.padding.width;
}

/// The most lines in a tile that must have more than fit the cache. It bounds the scratch.
inline constexpr int64_t kMaxLines = 4096;

/// Whether to copy a kernel's rows rather than transpose lines. The limits are rough estimates.
inline bool copies_kernel_rows(const WindowGrid& grid, int64_t element_bytes) {
  if (grid.kernel.height * grid.kernel.width > kMaxLines) return true;
  const auto is_narrow = [](const WindowGrid::Image& image) { return image.windows.width <= 2; };
  if (std::all_of(grid.images.begin(), grid.images.end(), is_narrow)) return true;
  const bool fills_vectors = grid.kernel.width * element_bytes >= 32;
  const bool lines_are_strided = grid.stride.width > 1 && grid.kernel.width >= 4;
  return grid.dilation.width == 1 && (fills_vectors || lines_are_strided);
}

/// How many windows and channels a tile of lines holds. It does not depend on the thread count.
struct LineTile {
  LineTile(const WindowGrid& grid, int64_t all_channels, int64_t element_bytes, int64_t tile_bytes,
           int64_t max_windows, int64_t run_bytes, int64_t margin = 0) {
    const int64_t area = grid.kernel.height * grid.kernel.width;
    const int64_t capacity = tile_bytes / element_bytes;
    int64_t widest = 1;
    for (const auto& image : grid.images) widest = std::max(widest, image.windows.width);
    // A large kernel may exceed the capacity eightfold, so that its lines are not too short.
    windows = std::min({widest, max_windows, std::max<int64_t>(8 * capacity / area, 1)});
    if (windows > 16 && windows < widest) windows -= windows % 16;  // Whole vectors.
    pitch = windows + margin < 16 ? windows + margin : round_up(windows + margin, 16);
    // If possible, a tile takes a multiple of `run_bytes` from each window.
    const int64_t run = run_bytes / element_bytes;
    const int64_t unit = run / std::gcd(run, area);
    const int64_t fitting = std::max<int64_t>(capacity / pitch / area, 1);
    channels = std::min(
        all_channels, 4 * fitting >= unit ? std::max(fitting / unit, int64_t{1}) * unit : fitting);
  }

  int64_t windows;
  int64_t pitch;  ///< From one line to the next.
  int64_t channels;
};

}  // namespace foveal::cpu
