#include "backends/cpu/deformable/conv_tiles.h"

#include "backends/cpu/cache.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

/// The planes of a batch, unless one image needs more. A rough estimate of what stays in the
/// last-level cache between their copying and their use.
constexpr int64_t kBatchBytes = 4 << 20;
/// Elements per task of a conversion. A rough estimate: some microseconds of work.
constexpr int64_t kConversionElements = 32768;

/// Between dense arrays.
void convert_all(const Context& context, const ConstView& from, const View& to) {
  if (from.buffer == to.buffer) return;
  const auto convert = [&](int64_t first, int64_t count) {
    convert_run(address_of(from) + first * size_of(from.dtype), from.dtype,
                address_of(to) + first * size_of(to.dtype), to.dtype, count);
  };
  parallel_for_ranges(context, from.size(), kConversionElements, 6 * from.size(), convert);
}

/// Also prefetches the next tile: a task walks more channels than the hardware has streams.
template <class Memory>
auto* address_of_tile(const BasicView<Memory>& maps, const ConvTile& tile, int64_t channel) {
  const int64_t row = tile.image * maps.shape[1] + channel;
  const int64_t element = size_of(maps.dtype);
  auto* const first =
      address_of(maps) + (row * maps.shape[2] * maps.shape[3] + tile.first) * element;
  for (int64_t bytes = 0; bytes < kTilePixels * element; bytes += kCacheLine)
    prefetch_ahead(first, kTilePixels * element + bytes);
  return first;
}

/// Calls copy(part of `maps`, its place in `planes`), both as [images, blocks, channels, H, W]:
/// for the whole blocks, and then for the rest.
template <class Memory, class Copy>
void pair_with_planes(const ConvPlan& plan, const BasicView<Memory>& maps, const View& planes,
                      const Copy& copy) {
  const int64_t width = plan.block_channels;
  const int64_t row = plane_row_pixels(plan.map) * width;
  const auto pair = [&](int64_t first_block, int64_t blocks, int64_t channels) {
    if (channels == 0 || maps.size() == 0) return;
    const Dims& steps = maps.strides;
    auto part = maps.sliced(1, first_block * width, maps.shape[1]);
    part.shape = {maps.shape[0], blocks, channels, plan.map.height, plan.map.width};
    part.strides = {steps[0], width * steps[1], steps[1], steps[2], steps[3]};
    View place = planes;
    place.byte_offset += (first_block * plan.plane_size + row + width) * size_of(planes.dtype);
    place.shape = part.shape;
    place.strides = {plan.blocks * plan.plane_size, plan.plane_size, 1, row, width};
    copy(part, place);
  };
  pair(0, maps.shape[1] / width, width);
  pair(maps.shape[1] / width, 1, maps.shape[1] % width);
}

/// With zeros after the last, for ConvLoops::sample().
View padded_planes(const ConvPlan& plan, Scratch& scratch) {
  const Dims shape{plan.batch_images * plan.blocks, plan.plane_size};
  const int64_t bytes = bytes_of(shape, plan.wide);
  const int64_t padding = kMaxLanes * size_of(plan.wide);
  auto* const memory = scratch.take<std::byte>(saturating_sum(bytes, padding));
  std::memset(memory + bytes, 0, padding);
  return {memory, 0, plan.wide, shape, strides_of(shape), Device{}};
}

}  // namespace

ConvPlan::ConvPlan(const Context& context, const backend::DeformConvInputs& inputs,
                   Scratch& scratch)
    : backend::DeformConvInputs(inputs),
      wide(x.dtype == DType::Float64 ? x.dtype : DType::Float32),
      map(x.shape[2], x.shape[3]),
      pixels(offset.shape[2] * offset.shape[3]),
      image_tiles(ceil_div(pixels, kTilePixels)),
      group_inputs(weight.shape[1]),
      group_outputs(weight.shape[0] / groups()),
      offset_group_inputs(x.shape[1] / offset_groups()),
      block_channels(std::min(kBlockChannels, x.shape[1])),
      blocks(ceil_div(x.shape[1], block_channels)),
      plane_size(plane_pixels(map) * block_channels),
      batch_images(
          std::clamp<int64_t>(kBatchBytes / size_of(wide) / plane_size / blocks, 1, x.shape[0])) {
  offset = dense_input(context, offset, scratch);
  if (mask) mask = dense_input(context, *mask, scratch);
}

int64_t ConvPlan::batch_cost() const {
  const int64_t samples = saturating_product(batch_images * pixels * taps(), x.shape[1]);
  // A rough estimate: a core does 4 multiply-adds in the time that it streams a byte.
  return saturating_product(samples, 4 + group_outputs / 4);
}

void read_tile(const ConstView& maps, const ConvTile& tile, int64_t channel, void* to, DType wide) {
  convert_run(address_of_tile(maps, tile, channel), maps.dtype, to, wide, tile.pixels);
}

void write_tile(const void* from, DType wide, const View& maps, const ConvTile& tile,
                int64_t channel) {
  convert_run(from, wide, address_of_tile(maps, tile, channel), maps.dtype, tile.pixels);
}

ConstView widened(const Context& context, const ConstView& view, DType wide, Scratch& scratch) {
  const ConstView dense = dense_input(context, view, scratch);
  if (view.dtype == wide) return dense;
  const View copy = scratch.take_array(view.shape, wide);
  convert_all(context, dense, copy);
  return copy;
}

ConvPlanes::ConvPlanes(const ConvPlan& plan, Scratch& scratch)
    : plan_(plan),
      wide_(padded_planes(plan, scratch)),
      stored_(plan.x.dtype == plan.wide ? wide_ : scratch.take_array(wide_.shape, plan.x.dtype)) {}

void ConvPlanes::load(const Context& context, Interval images) const {
  const int64_t pixel = plan_.block_channels * size_of(stored_.dtype);
  const int64_t row = plane_row_pixels(plan_.map) * pixel;
  const int64_t planes = images.size() * plan_.blocks;
  for (int64_t plane = 0; plane < planes; ++plane) {
    std::byte* border = address_of(stored_) + plane * plane_pixels(plan_.map) * pixel;
    std::memset(border, 0, row);
    for (int64_t y = 0; y < plan_.map.height; ++y) std::memset(border += row, 0, pixel);
    std::memset(border + row, 0, row + 2 * pixel);
  }
  pair_with_planes(
      plan_, plan_.x.sliced(0, images.begin, images.end), stored_,
      [&](const ConstView& part, const View& place) { copy_view(context, part, place); });
  convert_all(context, stored_.sliced(0, 0, planes), wide_);
}

void ConvPlanes::clear(const Context& context) const {
  const int64_t bytes = wide_.size() * size_of(wide_.dtype);
  parallel_for_ranges(
      context, bytes, 4 * kConversionElements, bytes,
      [&](int64_t first, int64_t count) { std::memset(address_of(wide_) + first, 0, count); });
}

void ConvPlanes::store(const Context& context, Interval images, const View& out) const {
  convert_all(context, wide_, stored_);
  pair_with_planes(plan_, out.sliced(0, images.begin, images.end), stored_,
                   [&](const View& part, const View& place) { copy_view(context, place, part); });
}

template <class Real>
const TapSamples<Real>* ConvSampler<Real>::locate(int worker, const ConvTile& tile,
                                                  int64_t offset_group) const {
  Latest& latest = *latest_[worker];
  TapSamples<Real>* const samples = samples_[worker];
  if (latest.tile == tile && latest.offset_group == offset_group) return samples;
  if (latest.tile != tile) {
    const int64_t width = plan_.offset.shape[3];
    for (int64_t p = 0, y = tile.first / width, x = tile.first % width; p < tile.pixels; ++p) {
      latest.origins.rows[p] = static_cast<Real>(y * plan_.stride.height - plan_.padding.height);
      latest.origins.columns[p] = static_cast<Real>(x * plan_.stride.width - plan_.padding.width);
      if (++x < width) continue;
      x = 0;
      ++y;
    }
  }
  latest.tile = tile;
  latest.offset_group = offset_group;
  TapSamples<Real>* tap = samples;
  int64_t channel = offset_group * plan_.taps();
  for (int64_t i = 0; i < plan_.weight.shape[2]; ++i) {
    for (int64_t j = 0; j < plan_.weight.shape[3]; ++j, ++tap, ++channel) {
      read_tile(plan_.offset, tile, 2 * channel, tap->down, plan_.wide);
      read_tile(plan_.offset, tile, 2 * channel + 1, tap->right, plan_.wide);
      if (plan_.mask) {
        read_tile(*plan_.mask, tile, channel, tap->mask, plan_.wide);
      } else {
        std::ranges::fill(tap->mask, Real{1});
      }
      const Size2d distance{i * plan_.dilation.height, j * plan_.dilation.width};
      loops_.locate(latest.origins, distance, plan_.map, *tap);
    }
  }
  return samples;
}

template class ConvSampler<float>;
template class ConvSampler<double>;

}  // namespace foveal::cpu
