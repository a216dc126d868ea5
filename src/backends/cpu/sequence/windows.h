#pragma once

// A row of windows is a transpose: kernel element (c, i, j) of all its windows is one line of the
// image. Narrow kernels go through tiles of such lines; wide ones copy their rows as they are.

#include <algorithm>
#include <numeric>

#include "core/arithmetic.h"
#include "foveal/backend/im2sequence.h"

namespace foveal::cpu {

struct Range {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
};

/// The i of `among` for which origin + i * step lies in `target`.
inline Range hits(int64_t origin, int64_t step, Range target, Range among) {
  const auto reaching = [&](int64_t position) {
    return step == 1 ? position - origin : ceil_div(position - origin, step);
  };
  const int64_t first = std::clamp(reaching(target.first), among.first, among.end);
  return {first, std::clamp(reaching(target.end), first, among.end)};
}

/// The image row of kernel row i in window row `row`.
inline int64_t y_of(const backend::WindowGrid& grid, int64_t row, int64_t i) {
  return row * grid.stride.height + i * grid.dilation.height - grid.padding.height;
}

inline int64_t x_of(const backend::WindowGrid& grid, int64_t column, int64_t j) {
  return column * grid.stride.width + j * grid.dilation.width - grid.padding.width;
}

/// Whether to copy a kernel's rows rather than transpose lines.
inline bool goes_by_rows(const backend::WindowGrid& grid, int64_t element_bytes) {
  constexpr int64_t kMostLines = 4096;  // Bounds the scratch.
  if (grid.kernel.height * grid.kernel.width > kMostLines) return true;
  const auto is_narrow = [](const backend::WindowGrid::Image& image) {
    return image.windows.width <= 2;
  };
  if (std::all_of(grid.images.begin(), grid.images.end(), is_narrow)) return true;
  const bool fills_vectors = grid.kernel.width * element_bytes >= 32;
  const bool lines_are_strided = grid.stride.width > 1 && grid.kernel.width >= 4;
  return grid.dilation.width == 1 && (fills_vectors || lines_are_strided);
}

/// How many windows and channels a tile of lines holds. It does not depend on the thread count.
struct LineTile {
  LineTile(const backend::WindowGrid& grid, int64_t all_channels, int64_t element_bytes,
           int64_t most_windows, int64_t bytes, int64_t run_bytes, int64_t margin = 0) {
    const int64_t area = grid.kernel.height * grid.kernel.width;
    int64_t widest = 1;
    for (const auto& image : grid.images) widest = std::max(widest, image.windows.width);
    windows =
        std::min({widest, most_windows, std::max<int64_t>(8 * bytes / element_bytes / area, 1)});
    if (windows > 16 && windows < widest) windows -= windows % 16;  // Whole vectors.
    pitch = windows + margin < 16 ? windows + margin : round_up(windows + margin, 16);
    // Where it can, a tile takes whole runs of each window.
    const int64_t run = run_bytes / element_bytes;
    const int64_t unit = run / std::gcd(run, area);
    const int64_t fitting = std::max<int64_t>(bytes / element_bytes / pitch / area, 1);
    channels = std::min(
        all_channels, 4 * fitting >= unit ? std::max(fitting / unit, int64_t{1}) * unit : fitting);
    size = round_up(channels * area * pitch, 64);
  }

  int64_t windows;
  int64_t pitch;  ///< From one line to the next.
  int64_t channels;
  int64_t size;  ///< In elements.
};

}  // namespace foveal::cpu
