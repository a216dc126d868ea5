#include "foveal/backend/im2sequence.h"
#include "backends/gpu/executor.h"
#include "core/strides.h"

namespace foveal::gpu {

#include "backends/gpu/sequence/backward.cl"
#include "backends/gpu/sequence/forward.cl"

namespace {

/// From this width on, a window's row fills a 32-byte memory sector in float32, so that
/// neighbouring threads read along it.
constexpr int64_t kWideWindow = 8;

Window window_of(const backend::WindowGrid& grid) {
  return {{grid.kernel.height, grid.kernel.width},
          {grid.stride.height, grid.stride.width},
          {grid.dilation.height, grid.dilation.width},
          {grid.padding.height, grid.padding.width}};
}

Array<WindowedImage> upload_images(Executor& exec, const backend::WindowGrid& grid) {
  std::vector<WindowedImage> images;
  images.reserve(grid.images.size());
  for (const auto& [size, windows, first_row] : grid.images) {
    images.push_back({{static_cast<i32>(size.height), static_cast<i32>(size.width)},
                      {windows.height, windows.width},
                      first_row});
  }
  return exec.upload(images);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::Im2Sequence& call) {
  // Elements are only moved, so a device needs no arithmetic for their type.
  ConstView x = call.x;
  View out = call.out;
  x.dtype = out.dtype = bits_dtype(x.dtype);
  Executor exec(context, x.device);
  const bool reads_along_rows =
      layout_like(x) == Layout::Contiguous && call.grid.kernel.width < kWideWindow;
  exec.launch(
      kKernel<unfold_windows>,
      Blocks{ceil_div(out.shape[0], UNFOLD_ROWS) * ceil_div(out.shape[1], UNFOLD_COLUMNS), x.dtype},
      exec.input(x), exec.output(out), window_of(call.grid), upload_images(exec, call.grid),
      reads_along_rows);
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::Im2SequenceBackward& call) {
  Executor exec(context, call.grad.device);
  const Dims& shape = call.out.shape;
  const int channel_bits = bits_for(std::min<int64_t>(shape[1], FOLD_CHANNELS));
  const int64_t tiles = shape[0] * ceil_div(shape[1], 1 << channel_bits) *
                        ceil_div(shape[2] * shape[3], FOLD_TILE >> channel_bits);
  exec.launch(kKernel<fold_windows>, Blocks{tiles, call.grad.dtype}, exec.input(call.grad),
              exec.output(call.out), window_of(call.grid), upload_images(exec, call.grid),
              channel_bits, call.grid.kernel.width < kWideWindow,
              layout_like(call.out) == Layout::ChannelsLast);
  exec.finish();
}

}  // namespace foveal::gpu
