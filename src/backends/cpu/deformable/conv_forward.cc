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
  const PerWorker<Real> columns(scratch, workers, width * taps * kTileStride);
  Real* const all_sums = scratch.take<Real>(saturating_product(workers, outputs * kTileStride));
  const auto sums_of = [&](int worker, int64_t output) {
    return all_sums + (worker * outputs + output) * kTileStride;
  };
  const DenseOutput out(call.out, scratch);

  // Fills `columns` with a row for each channel and tap, in the order of the weights.
  const auto sample_block = [&](const ConvTile& tile, Interval block, int worker) {
    for_each_group(block, plan.offset_group_inputs, [&](int64_t group, Interval channels) {
      const TapSamples<Real>* const samples = sampler.locate(worker, tile, group);
      const PlaneChannels<Real> plane = planes.at<Real>(tile.image, channels);
      Real* const rows = columns[worker] + (channels.begin - block.begin) * taps * kTileStride;
      loops.sample(plane, samples, taps, tile.pixels, rows);
    });
  };
  const auto is_written_in_place = [&](const ConvTile& tile) {
    return call.out.dtype == plan.wide && tile.pixels % kMaxLanes == 0;
  };
  const auto multiply_block = [&](const ConvTile& tile, Interval block, int worker) {
    for_each_group(block, plan.group_inputs, [&](int64_t group, Interval channels) {
      const int64_t output = group * plan.group_outputs;
      const int64_t input = channels.begin - group * plan.group_inputs;
      Matrix<Real> result{};
      if (input + channels.size() == plan.group_inputs && is_written_in_place(tile))
        result = {address_of<Real>(out.view()) + (tile.image * outputs + output) * plan.pixels +
                      tile.first,
                  plan.pixels};
      loops.multiply({.a = {weights + output * group_depth + input * taps, group_depth},
                      .b = {columns[worker] + (channels.begin - block.begin) * taps * kTileStride,
                            kTileStride},
                      .c = {sums_of(worker, output), kTileStride},
                      .rows = plan.group_outputs,
                      .depth = channels.size() * taps,
                      .columns = tile.pixels,
                      .accumulates = input > 0,
                      .bias = bias != nullptr ? bias + output : nullptr,
                      .result = result});
    });
  };

  plan.for_each_batch([&](Interval images) {
    planes.load(context, images);
    parallel_for(context, workers, images.size() * plan.image_tiles, [&](int64_t task, int worker) {
      const ConvTile tile = plan.tile(images, task);
      for (int64_t block = 0; block < plan.blocks; ++block) {
        sample_block(tile, plan.channels_of(block), worker);
        multiply_block(tile, plan.channels_of(block), worker);
      }
      if (is_written_in_place(tile)) return;
      for (int64_t o = 0; o < outputs; ++o)
        write_tile(sums_of(worker, o), plan.wide, out.view(), tile, o);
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
