// A task makes all channels of one tile. It holds the samples of only one block at a time.

#include "backends/cpu/deformable/conv_tiles.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

template <class Real>
void convolve(const Context& context, const backend::DeformConv& call) {
  Scratch scratch(context);
  const ConvPlan plan(context, call.in, scratch);
  const ConvLoops<Real> loops = conv_loops(Real{});
  const int64_t taps = plan.taps();
  const int64_t outputs = call.out.shape[1];
  const int64_t width = plan.block_channels;
  const int64_t group_depth = plan.group_inputs * taps;
  const Real* const weights = address_of<Real>(widened(context, plan.weight, plan.wide, scratch));
  const Real* const bias =
      call.bias ? address_of<Real>(widened(context, *call.bias, plan.wide, scratch)) : nullptr;
  const int workers = workers_for(context, plan.batch_images * plan.image_tiles, plan.batch_cost());
  const ConvPlanes planes(plan, scratch);
  const ConvSampler<Real> sampler(plan, workers, scratch);
  const PerWorker<Real> gathered(scratch, workers, kTilePixels * width);
  const PerWorker<Real> columns(scratch, workers, width * taps * kTileStride);
  const PerWorker<Real> sums(scratch, workers, outputs * kTileStride);
  const DenseOutput out(call.out, scratch);

  // Fills `columns` with a row for each channel and tap, in the order of the weights.
  const auto sample_block = [&](const ConvTile& tile, Interval block, int worker) {
    for_each_group(block, plan.offset_group_inputs, [&](int64_t group, Interval channels) {
      const TapSamples<Real>* const samples = sampler.locate(worker, tile, group);
      const PlaneChannels<Real> plane = planes.at<Real>(tile.image, channels);
      Real* const rows = columns[worker] + (channels.begin - block.begin) * taps * kTileStride;
      for (int64_t tap = 0; tap < taps; ++tap) {
        loops.gather(plane, samples[tap], tile.pixels, {gathered[worker], width});
        loops.transpose({gathered[worker], width}, tile.pixels, channels.size(),
                        {rows + tap * kTileStride, taps * kTileStride});
      }
    });
  };
  const auto multiply_block = [&](const ConvTile& tile, Interval block, int worker) {
    for_each_group(block, plan.group_inputs, [&](int64_t group, Interval channels) {
      const int64_t output = group * plan.group_outputs;
      const int64_t input = channels.begin - group * plan.group_inputs;
      loops.multiply({.a = {weights + output * group_depth + input * taps, group_depth},
                      .b = {columns[worker] + (channels.begin - block.begin) * taps * kTileStride,
                            kTileStride},
                      .c = {sums[worker] + output * kTileStride, kTileStride},
                      .rows = plan.group_outputs,
                      .depth = channels.size() * taps,
                      .columns = tile.pixels,
                      .accumulates = true});
    });
  };

  plan.for_each_batch([&](Interval images) {
    planes.load(context, images);
    parallel_for(context, workers, images.size() * plan.image_tiles, [&](int64_t task, int worker) {
      const ConvTile tile = plan.tile(images, task);
      for (int64_t o = 0; o < outputs; ++o)
        std::fill_n(sums[worker] + o * kTileStride, kTilePixels, bias != nullptr ? bias[o] : 0);
      for (int64_t block = 0; block < plan.blocks; ++block) {
        sample_block(tile, plan.channels_of(block), worker);
        multiply_block(tile, plan.channels_of(block), worker);
      }
      for (int64_t o = 0; o < outputs; ++o)
        write_tile(sums[worker] + o * kTileStride, plan.wide, out.view(), tile, o);
    });
  });
  out.commit(context);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformConv& call) {
  call.out.dtype == DType::Float64 ? convolve<double>(context, call)
                                   : convolve<float>(context, call);
}

}  // namespace foveal::cpu
