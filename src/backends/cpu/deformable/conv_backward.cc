// Each sum has one owner, which adds the tiles in their order. So there are no atomics, and the
// number of threads changes no bit.

#include <numeric>

#include "backends/cpu/convert.h"
#include "backends/cpu/deformable/conv_tiles.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "math/deformable.h"

namespace foveal::cpu {
namespace {

/// What the parts of the backward share.
struct Backward {
  const Context& context;
  const ConvPlan& plan;
  ConstView grad;            ///< Dense.
  const ConvPlanes& planes;  ///< Of the input. Loaded only for the gradients that depend on it.
  int workers;
};

/// The gradients that come from those of the samples: the input's, the offset's and the mask's.
///
/// Tiles go in waves of a few per worker. First a task takes a tile: it multiplies, and reduces
/// over the channels for the offset and the mask. Then a task takes a plane of the input's
/// gradient, and scatters the wave into it.
template <class Real>
class SampleGradients {
 public:
  SampleGradients(const Backward& shared, const DeformConvGradients<View>& out, Scratch& scratch)
      : shared_(shared),
        plan_(shared.plan),
        input_(out.input),
        tap_size_(kTilePixels * plan_.block_channels),
        tile_size_(saturating_product(plan_.blocks * tap_size_, plan_.taps())),
        wave_tiles_(wave_tiles()),
        weights_(transposed_weights(scratch)),
        sampler_(plan_, shared.workers, scratch),
        grads_(scratch, shared.workers, shared.grad.shape[1] * kTileStride),
        columns_(scratch, shared.workers, plan_.block_channels * plan_.taps() * kTileStride),
        dots_(scratch, shared.workers, plan_.taps() * 4 * kTilePixels),
        wave_(scratch.take<Real>(saturating_product(wave_tiles_, tile_size_))) {
    if (out.input) sums_.emplace(plan_, scratch);
    if (out.offset) offset_.emplace(*out.offset, scratch);
    if (out.mask) mask_.emplace(*out.mask, scratch);
  }

  void add_batch(Interval images) const {
    const Context& context = shared_.context;
    if (sums_) sums_->clear(context);
    const int64_t tiles = images.size() * plan_.image_tiles;
    for (int64_t first = 0; first < tiles; first += wave_tiles_) {
      const Interval wave{first, std::min(first + wave_tiles_, tiles)};
      parallel_for(context, shared_.workers, wave.size(), [&](int64_t slot, int worker) {
        differentiate(plan_.tile(images, first + slot), slot, worker);
      });
      if (!sums_) continue;
      const int64_t first_image = wave.begin / plan_.image_tiles;
      const int64_t planes = (ceil_div(wave.end, plan_.image_tiles) - first_image) * plan_.blocks;
      parallel_for(context, shared_.workers, planes, [&](int64_t plane, int worker) {
        const int64_t image = first_image + plane / plan_.blocks;
        const int64_t end = std::min(wave.end, (image + 1) * plan_.image_tiles);
        for (int64_t i = std::max(wave.begin, image * plan_.image_tiles); i < end; ++i)
          scatter(*sums_, plan_.tile(images, i), i - first, plane % plan_.blocks, worker);
      });
    }
    if (sums_ && input_) sums_->store(context, images, *input_);
  }

  void commit() const {
    if (offset_) offset_->commit(shared_.context);
    if (mask_) mask_->commit(shared_.context);
  }

 private:
  /// A worker's share of a wave. A rough balance between waiting for the others and cache misses.
  static constexpr int64_t kWaveBytes = 1 << 20;

  int64_t wave_tiles() const {
    if (shared_.workers == 1) return 1;
    const int64_t each = std::max<int64_t>(kWaveBytes / size_of(plan_.wide) / tile_size_, 1);
    return std::min(shared_.workers * each, plan_.batch_images * plan_.image_tiles);
  }

  /// [C, taps, outputs of a group]
  const Real* transposed_weights(Scratch& scratch) const {
    const Context& context = shared_.context;
    ConstView weights = dense_input(context, plan_.weight, scratch);
    weights.shape = {plan_.groups(), plan_.group_outputs, plan_.group_inputs * plan_.taps()};
    weights.strides = strides_of(weights.shape);
    return address_of<Real>(widened(context, weights.permuted({0, 2, 1}), plan_.wide, scratch));
  }

  /// Where the wave holds the gradients of a tap's samples, from this channel on.
  Real* sample_grads(int64_t slot, int64_t block, int64_t channel) const {
    return wave_ + slot * tile_size_ + block * plan_.taps() * tap_size_ +
           (channel - block * plan_.block_channels);
  }

  void differentiate(const ConvTile& tile, int64_t slot, int worker) const {
    const int64_t taps = plan_.taps();
    Real* const grads = grads_[worker];
    Real* const columns = columns_[worker];
    for (int64_t o = 0; o < shared_.grad.shape[1]; ++o)
      read_tile(shared_.grad, tile, o, grads + o * kTileStride, plan_.wide);
    for (int64_t block = 0; block < plan_.blocks; ++block) {
      const Interval all = plan_.channels_of(block);
      for_each_group(all, plan_.group_inputs, [&](int64_t group, Interval channels) {
        const int64_t depth = plan_.group_outputs;
        loops_.multiply(
            {.a = {weights_ + channels.begin * taps * depth, depth},
             .b = {grads + group * depth * kTileStride, kTileStride},
             .c = {columns + (channels.begin - all.begin) * taps * kTileStride, kTileStride},
             .rows = channels.size() * taps,
             .depth = depth,
             .columns = tile.pixels,
             .accumulates = false});
      });
      for (int64_t tap = 0; tap < taps; ++tap) {
        loops_.transpose(
            {columns + tap * kTileStride, taps * kTileStride}, all.size(), tile.pixels,
            {sample_grads(slot, block, all.begin) + tap * tap_size_, plan_.block_channels});
      }
      if (offset_ || mask_) reduce_channels(tile, slot, block, worker);
    }
  }

  /// Adds a block to the corners' dot products, and finishes each offset group that ends in it.
  void reduce_channels(const ConvTile& tile, int64_t slot, int64_t block, int worker) const {
    const auto reduce = [&](int64_t group, Interval channels) {
      const TapSamples<Real>* const samples = sampler_.locate(worker, tile, group);
      const PlaneChannels<Real> plane = shared_.planes.at<Real>(tile.image, channels);
      const Real* const grads = sample_grads(slot, block, channels.begin);
      for (int64_t tap = 0; tap < plan_.taps(); ++tap) {
        Real* const dots = dots_[worker] + tap * 4 * kTilePixels;
        loops_.dot_corners(plane, samples[tap], tile.pixels,
                           {grads + tap * tap_size_, plan_.block_channels}, dots);
        if (channels.end < (group + 1) * plan_.offset_group_inputs) continue;
        write_slopes(tile, group * plan_.taps() + tap, samples[tap], dots);
        std::fill_n(dots, 4 * kTilePixels, Real{0});
      }
    };
    for_each_group(plan_.channels_of(block), plan_.offset_group_inputs, reduce);
  }

  void write_slopes(const ConvTile& tile, int64_t channel, const TapSamples<Real>& samples,
                    const Real* dots) const {
    Real along_y[kTilePixels];
    Real along_x[kTilePixels];
    Real values[kTilePixels];
    for (int64_t p = 0; p < kTilePixels; ++p) {
      const auto slopes = sample_slopes<Real>(dots + 4 * p, samples.down[p], samples.right[p]);
      along_y[p] = samples.mask[p] * slopes.along_y;
      along_x[p] = samples.mask[p] * slopes.along_x;
      values[p] = slopes.value;
    }
    if (offset_) {
      write_tile(along_y, plan_.wide, offset_->view(), tile, 2 * channel);
      write_tile(along_x, plan_.wide, offset_->view(), tile, 2 * channel + 1);
    }
    if (mask_) write_tile(values, plan_.wide, mask_->view(), tile, channel);
  }

  void scatter(const ConvPlanes& sums, const ConvTile& tile, int64_t slot, int64_t block,
               int worker) const {
    const auto add = [&](int64_t group, Interval channels) {
      const TapSamples<Real>* const samples = sampler_.locate(worker, tile, group);
      const PlaneChannels<Real> plane = sums.at<Real>(tile.image, channels);
      const Real* const grads = sample_grads(slot, block, channels.begin);
      for (int64_t tap = 0; tap < plan_.taps(); ++tap) {
        loops_.scatter(plane, samples[tap], tile.pixels,
                       {grads + tap * tap_size_, plan_.block_channels});
      }
    };
    for_each_group(plan_.channels_of(block), plan_.offset_group_inputs, add);
  }

  const Backward& shared_;
  const ConvPlan& plan_;
  ConvLoops<Real> loops_ = conv_loops(Real{});
  std::optional<View> input_;
  int64_t tap_size_;
  int64_t tile_size_;
  int64_t wave_tiles_;
  const Real* weights_;
  ConvSampler<Real> sampler_;
  PerWorker<Real> grads_;    // [Cout, pixels]
  PerWorker<Real> columns_;  // [channels of a block, taps, pixels]
  PerWorker<Real> dots_;     // [taps, pixels, 4]
  Real* wave_;               // [tiles, blocks, taps, pixels, channels of a block]
  std::optional<ConvPlanes> sums_;
  std::optional<DenseOutput> offset_;
  std::optional<DenseOutput> mask_;
};

/// The weight's gradient. A task takes one block, and one of a fixed number of slices of the tiles.
/// It multiplies each output with all channels of the block, even those of other groups.
template <class Real>
class WeightGradient {
 public:
  WeightGradient(const Backward& shared, const View& out, Scratch& scratch)
      : shared_(shared),
        plan_(shared.plan),
        slices_(std::clamp<int64_t>(plan_.batch_images * plan_.image_tiles / kMinSliceTiles, 1,
                                    ceil_div(kTasks, plan_.blocks))),
        stride_(round_up(plan_.taps() * plan_.block_channels, kMaxLanes)),
        max_outputs_(max_outputs()),
        sampler_(plan_, shared.workers, scratch),
        grads_(scratch, shared.workers, max_outputs_ * kTileStride),
        samples_(scratch, shared.workers, kTilePixels * stride_),
        sums_(scratch, plan_.blocks * slices_, saturating_product(max_outputs_, stride_)),
        out_(out, scratch) {}

  void add_batch(Interval images) const {
    const int64_t tiles = images.size() * plan_.image_tiles;
    const auto add_slice = [&](int64_t task, int worker) {
      const int64_t slice = task % slices_;
      for (int64_t i = tiles * slice / slices_; i < tiles * (slice + 1) / slices_; ++i)
        add_tile(plan_.tile(images, i), plan_.channels_of(task / slices_), sums_[task], worker);
    };
    parallel_for(shared_.context, shared_.workers, plan_.blocks * slices_, add_slice);
  }

  void commit() const {
    parallel_for(shared_.context, shared_.workers, plan_.blocks, [&](int64_t block, int) {
      Real* const total = sums_[block * slices_];
      for (int64_t slice = 1; slice < slices_; ++slice) {
        std::transform(total, total + max_outputs_ * stride_, sums_[block * slices_ + slice], total,
                       std::plus());
      }
      visit_stored<Real>(plan_.x.dtype, [&]<class T>(T) {
        write_block(plan_.channels_of(block), total, address_of<T>(out_.view()));
      });
    });
    out_.commit(shared_.context);
  }

 private:
  /// Rough estimates: tasks for a large CPU, and the tiles that pay for a slice's own sums.
  static constexpr int64_t kTasks = 16;
  static constexpr int64_t kMinSliceTiles = 8;

  /// The output channels that depend on these inputs.
  Interval outputs_of(Interval channels) const {
    return {channels.begin / plan_.group_inputs * plan_.group_outputs,
            ceil_div(channels.end, plan_.group_inputs) * plan_.group_outputs};
  }

  int64_t max_outputs() const {
    int64_t count = 0;
    for (int64_t block = 0; block < plan_.blocks; ++block)
      count = std::max(count, outputs_of(plan_.channels_of(block)).size());
    return count;
  }

  void add_tile(const ConvTile& tile, Interval block, Real* sums, int worker) const {
    for_each_group(block, plan_.offset_group_inputs, [&](int64_t group, Interval channels) {
      const TapSamples<Real>* const samples = sampler_.locate(worker, tile, group);
      const PlaneChannels<Real> plane = shared_.planes.at<Real>(tile.image, channels);
      Real* const values = samples_[worker] + (channels.begin - block.begin);
      for (int64_t tap = 0; tap < plan_.taps(); ++tap) {
        loops_.gather(plane, samples[tap], tile.pixels,
                      {values + tap * plan_.block_channels, stride_});
      }
    });
    const Interval outputs = outputs_of(block);
    for (int64_t o = 0; o < outputs.size(); ++o)
      read_tile(shared_.grad, tile, outputs.begin + o, grads_[worker] + o * kTileStride,
                plan_.wide);
    loops_.multiply({.a = {grads_[worker], kTileStride},
                     .b = {samples_[worker], stride_},
                     .c = {sums, stride_},
                     .rows = outputs.size(),
                     .depth = tile.pixels,
                     .columns = plan_.taps() * plan_.block_channels,
                     .accumulates = true});
  }

  template <class T>
  void write_block(Interval block, const Real* sums, T* out) const {
    const int64_t taps = plan_.taps();
    const int64_t first_output = outputs_of(block).begin;
    for_each_group(block, plan_.group_inputs, [&](int64_t group, Interval channels) {
      for (int64_t o = group * plan_.group_outputs; o < (group + 1) * plan_.group_outputs; ++o) {
        const Real* const row = sums + (o - first_output) * stride_;
        T* to = out + ((o - group) * plan_.group_inputs + channels.begin) * taps;
        for (int64_t c = channels.begin - block.begin; c < channels.end - block.begin; ++c) {
          for (int64_t tap = 0; tap < taps; ++tap)
            *to++ = convert<T>(row[tap * plan_.block_channels + c]);
        }
      }
    });
  }

  const Backward& shared_;
  const ConvPlan& plan_;
  ConvLoops<Real> loops_ = conv_loops(Real{});
  int64_t slices_;
  int64_t stride_;  // Of a row [taps, channels of a block].
  int64_t max_outputs_;
  ConvSampler<Real> sampler_;
  PerWorker<Real> grads_;    // [outputs, pixels]
  PerWorker<Real> samples_;  // A row per pixel.
  PerWorker<Real> sums_;     // For each task, a row per output.
  DenseOutput out_;
};

template <class Real>
void sum_bias_gradient(const Backward& shared, const View& out) {
  const ConvPlan& plan = shared.plan;
  const int64_t bytes = shared.grad.size() * size_of(plan.wide);
  parallel_for_ranges(shared.context, out.size(), 1, bytes, [&](int64_t channel, int64_t) {
    double sums[kTilePixels]{};
    Real values[kTilePixels];
    const Interval images{0, plan.x.shape[0]};
    for (int64_t i = 0; i < images.size() * plan.image_tiles; ++i) {
      const ConvTile tile = plan.tile(images, i);
      read_tile(shared.grad, tile, channel, values, plan.wide);
      for (int64_t p = 0; p < tile.pixels; ++p) sums[p] += values[p];
    }
    store_float(out, offset_of(out, channel), std::accumulate(sums, sums + kTilePixels, 0.0));
  });
}

template <class Real>
void differentiate(const Context& context, const backend::DeformConvBackward& call) {
  const DeformConvGradients<View>& out = call.out;
  Scratch scratch(context);
  const ConvPlan plan(context, call.in, scratch);
  const ConvPlanes planes(plan, scratch);
  const int64_t tasks = plan.batch_images * std::max(plan.image_tiles, plan.blocks);
  const Backward shared{context, plan, dense_input(context, call.grad, scratch), planes,
                        workers_for(context, tasks, plan.batch_cost())};
  std::optional<SampleGradients<Real>> samples;
  std::optional<WeightGradient<Real>> weight;
  if (out.input || out.offset || out.mask) samples.emplace(shared, out, scratch);
  if (out.weight) weight.emplace(shared, *out.weight, scratch);

  plan.for_each_batch([&](Interval images) {
    if (out.offset || out.mask || out.weight) planes.load(context, images);
    if (samples) samples->add_batch(images);
    if (weight) weight->add_batch(images);
  });
  if (samples) samples->commit();
  if (weight) weight->commit();
  if (out.bias) sum_bias_gradient<Real>(shared, *out.bias);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformConvBackward& call) {
  if (call.grad.size() == 0) {
    const auto& [input, offset, weight, bias, mask] = call.out;
    for (const std::optional<View>& out : {input, offset, weight, bias, mask}) {
      if (out) fill_with_zeros(context, *out);
    }
  } else if (call.grad.dtype == DType::Float64) {
    differentiate<double>(context, call);
  } else {
    differentiate<float>(context, call);
  }
}

}  // namespace foveal::cpu
