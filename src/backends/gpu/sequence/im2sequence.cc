#include "foveal/backend/im2sequence.h"

#include <numeric>

#include "backends/gpu/executor.h"
#include "core/strides.h"

namespace foveal::gpu {

#include "backends/gpu/sequence/backward.cl"
#include "backends/gpu/sequence/forward.cl"

namespace {

using backend::WindowGrid;

/// From this width on, a window's row fills a 32-byte memory sector in float32, so that
/// neighbouring threads read along it.
constexpr int64_t kWideWindow = 8;

void set_pair(u32 (&pair)[2], Size2d size) {
  pair[0] = static_cast<u32>(size.height);
  pair[1] = static_cast<u32>(size.width);
}

WindowedImage windowed_image_of(const WindowGrid::Image& image) {
  WindowedImage windowed{{}, {}, image.first_row};
  set_pair(windowed.size, image.size);
  set_pair(windowed.windows, image.windows);
  return windowed;
}

std::pair<Window, Array<WindowedImage>> upload_grid(Executor& exec, const WindowGrid& grid) {
  Window window{};
  set_pair(window.size, grid.kernel);
  set_pair(window.stride, grid.stride);
  set_pair(window.dilation, grid.dilation);
  set_pair(window.padding, grid.padding);
  window.first_image = windowed_image_of(grid.images[0]);
  window.has_one_size = std::ranges::all_of(
      grid.images, [&](const auto& image) { return image.size == grid.images[0].size; });
  if (window.has_one_size != 0) return {window, {}};
  std::vector<WindowedImage> images(grid.images.size());
  std::ranges::transform(grid.images, images.begin(), windowed_image_of);
  return {window, exec.upload(images)};
}

FoldPlan fold_plan(const Window& window, const View& out) {
  FoldPlan plan{};
  plan.reads_along_channels = window.size[1] < kWideWindow;
  plan.writes_along_channels = layout_like(out) == Layout::ChannelsLast;
  // A warp of channels if threads run along them, and more if the image is narrow.
  const int block_bits = bits_for(BLOCK_THREADS);
  const bool runs_along_channels =
      plan.reads_along_channels != 0 || plan.writes_along_channels != 0;
  const int channel_bits = runs_along_channels ? std::min(bits_for(out.shape[1]), 5) : 0;
  plan.column_bits = std::min(bits_for(out.shape[3]), block_bits - channel_bits);
  plan.channel_bits = block_bits - plan.column_bits;
  for (int axis = 0; axis < 2; ++axis) {
    const u32 divisor = std::gcd(window.stride[axis], window.dilation[axis]);
    plan.window_step[axis] = window.dilation[axis] / divisor;
    plan.tap_step[axis] = window.stride[axis] / divisor;
  }
  return plan;
}

}  // namespace

template <>
void kernel(const Context& context, const backend::Im2Sequence& call) {
  // Elements are only moved, so a device needs no arithmetic for their type.
  ConstView x = call.x;
  View out = call.out;
  x.dtype = out.dtype = bits_dtype(x.dtype);
  Executor exec(context, x.device);
  const auto [window, images] = upload_grid(exec, call.grid);
  const bool transposes =
      layout_like(x) == Layout::Contiguous && call.grid.kernel.width < kWideWindow;
  const int64_t tiles =
      ceil_div(out.shape[0], UNFOLD_ROWS) * ceil_div(out.shape[1], UNFOLD_COLUMNS);
  exec.launch(kKernel<unfold_windows>, Blocks{tiles, x.dtype, transposes ? 1 : 0}, exec.input(x),
              exec.output(out), window, images);
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::Im2SequenceBackward& call) {
  Executor exec(context, call.grad.device);
  const auto [window, images] = upload_grid(exec, call.grid);
  const FoldPlan plan = fold_plan(window, call.out);
  const Dims& shape = call.out.shape;
  const int64_t tiles = shape[0] * ceil_div(shape[1], 1 << plan.channel_bits) *
                        ceil_div(shape[2], FOLD_ROWS) * ceil_div(shape[3], 1 << plan.column_bits);
  exec.launch(kKernel<fold_windows>, Blocks{tiles, call.grad.dtype}, exec.input(call.grad),
              exec.output(call.out), window, images, plan);
  exec.finish();
}

}  // namespace foveal::gpu
