#include "foveal/backend/im2sequence.h"
#include "backends/kernels.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/job.h"
#include "core/elements.h"
#include "core/strides.h"

namespace foveal::gpu {
namespace {

#include "backends/gpu/kernels/im2sequence.h"

/// From this width on, a window's rows are runs long enough to read as they lie.
constexpr int64_t kWideWindow = 8;

struct Geometry {
  Window window;
  Array<i64> first_rows;
  Array<WindowedImage> images;
};

Geometry geometry_of(Job& job, const backend::WindowGrid& grid) {
  std::vector<i64> first_rows;
  std::vector<WindowedImage> images;
  for (const auto& [size, windows, first_row] : grid.images) {
    first_rows.push_back(first_row);
    images.push_back({{static_cast<i32>(size.height), static_cast<i32>(size.width)},
                      {windows.height, windows.width}});
  }
  return {{{grid.kernel.height, grid.kernel.width},
           {grid.stride.height, grid.stride.width},
           {grid.dilation.height, grid.dilation.width},
           {grid.padding.height, grid.padding.width}},
          job.table(first_rows),
          job.table(images)};
}

void im2sequence(const Context& context, const backend::Im2Sequence& call) {
  // Elements are only moved, so a device needs no arithmetic for their type.
  ConstView x = call.x;
  View out = call.out;
  x.dtype = out.dtype = visit_bits(x.dtype, [](auto tag) { return dtype_of<decltype(tag)>(); });
  Job job(context, x.device);
  const Geometry geometry = geometry_of(job, call.grid);
  const bool reads_along_rows =
      layout_like(x) == Layout::Contiguous && call.grid.kernel.width < kWideWindow;
  job.launch_groups({"cut_windows", x.dtype},
                    ceil_div(out.shape[0], CUT_ROWS) * ceil_div(out.shape[1], CUT_COLUMNS),
                    job.input(x), job.output(out), geometry.window, geometry.first_rows,
                    geometry.images, reads_along_rows);
  job.finish();
}

void im2sequence_backward(const Context& context, const backend::Im2SequenceBackward& call) {
  Job job(context, call.grad.device);
  const Geometry geometry = geometry_of(job, call.grid);
  const Dims& shape = call.out.shape;
  const auto channel_bits = std::bit_width(static_cast<u64>(std::min<int64_t>(shape[1], 32) - 1));
  const int64_t tiles = shape[0] * ceil_div(shape[1], 1 << channel_bits) *
                        ceil_div(shape[2] * shape[3], FOLD_TILE >> channel_bits);
  job.launch_groups({"fold_windows", call.grad.dtype}, tiles, job.input(call.grad),
                    job.output(call.out), geometry.window, geometry.first_rows, geometry.images,
                    channel_bits, call.grid.kernel.width < kWideWindow,
                    layout_like(call.out) == Layout::ChannelsLast);
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::Im2Sequence> kernel() {
  return {im2sequence, kAllTypes};
}

template <>
backend::Kernel<backend::Im2SequenceBackward> kernel() {
  return {im2sequence_backward};
}

}  // namespace foveal::gpu
