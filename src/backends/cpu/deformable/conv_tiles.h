#pragma once

// The tiles and planes of conv_loops.h, which the forward and the backward share.

#include <algorithm>
#include <optional>
#include <span>

#include "backends/cpu/deformable/conv_loops.h"
#include "core/buffer.h"
#include "foveal/backend/deform_conv.h"

namespace foveal::cpu {

/// [begin, end)
struct Interval {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

/// Cuts channels where groups of `group_size` meet, and calls part(group, its share of them).
template <class Part>
void for_each_group(Interval channels, int64_t group_size, const Part& part) {
  for (int64_t group = channels.begin / group_size; group * group_size < channels.end; ++group) {
    part(group, Interval{std::max(channels.begin, group * group_size),
                         std::min(channels.end, (group + 1) * group_size)});
  }
}

/// Up to kTilePixels outputs of one image, in row-major order.
struct ConvTile {
  int64_t image;
  int64_t first;
  int64_t pixels;

  friend bool operator==(const ConvTile&, const ConvTile&) = default;
};

/// A call's inputs, and how its work is cut. None of that depends on the number of threads.
struct ConvPlan : backend::DeformConvInputs {
  /// Makes the offset and the mask dense. There is at least one image.
  ConvPlan(const Context& context, const backend::DeformConvInputs& inputs, Scratch& scratch);

  /// Calls batch(images) for each run of images whose planes are held together.
  template <class Batch>
  void for_each_batch(const Batch& batch) const {
    for (int64_t first = 0; first < x.shape[0]; first += batch_images)
      batch(Interval{first, std::min(first + batch_images, x.shape[0])});
  }

  ConvTile tile(Interval images, int64_t index) const {
    const int64_t first = index % image_tiles * kTilePixels;
    return {images.begin + index / image_tiles, first, std::min(kTilePixels, pixels - first)};
  }

  Interval channels_of(int64_t block) const {
    return {block * block_channels, std::min((block + 1) * block_channels, x.shape[1])};
  }

  /// One pass over a batch's samples, with their products, in the unit of workers_for().
  int64_t batch_cost() const;

  DType wide;  ///< The type to compute in.
  Size2d map;
  int64_t pixels;  ///< Of one image's output.
  int64_t image_tiles;
  int64_t group_inputs;
  int64_t group_outputs;
  int64_t offset_group_inputs;
  int64_t block_channels;
  int64_t blocks;
  int64_t plane_size;  ///< In elements.
  int64_t batch_images;
};

/// Converts a tile of one channel from a dense, aligned [N, C, Ho, Wo], or to one.
void read_tile(const ConstView& maps, const ConvTile& tile, int64_t channel, void* to, DType wide);
void write_tile(const void* from, DType wide, const View& maps, const ConvTile& tile,
                int64_t channel);

/// A dense, aligned array of the compute type with the values of `view`.
ConstView widened(const Context& context, const ConstView& view, DType wide, Scratch& scratch);

/// The planes of one batch, of the input or of its gradient.
class ConvPlanes {
 public:
  ConvPlanes(const ConvPlan& plan, Scratch& scratch);

  void load(const Context& context, Interval images) const;
  void clear(const Context& context) const;
  /// Rounds them to their images of an array like the input.
  void store(const Context& context, Interval images, const View& out) const;

  /// `channels` lie in one block.
  template <class Real>
  PlaneChannels<Real> at(int64_t image, Interval channels) const {
    const int64_t width = plan_.block_channels;
    const int64_t plane = image % plan_.batch_images * plan_.blocks + channels.begin / width;
    return {static_cast<Real*>(wide_.buffer) + plane * plan_.plane_size + channels.begin % width,
            channels.size(), width, plane_row_pixels(plan_.map) * width};
  }

 private:
  const ConvPlan& plan_;
  View wide_;
  View stored_;  // The same in the input's type. For float32 and float64 it is `wide_` itself.
};

/// `count` zeros for each worker, in cache lines of their own. Loops run on into the padding of
/// rows, where leftover bits could be slow subnormals.
template <class T>
class PerWorker {
 public:
  PerWorker(Scratch& scratch, int64_t workers, int64_t count)
      : stride_(saturating_product(ceil_div(count, kRun), kRun)),
        items_(scratch.take_span<T>(saturating_product(workers, stride_))) {
    std::ranges::fill(items_, T{});
  }

  T* operator[](int64_t worker) const { return items_.data() + worker * stride_; }

 private:
  static constexpr int64_t kRun = std::is_arithmetic_v<T> ? kMaxLanes : 1;

  int64_t stride_;
  std::span<T> items_;
};

/// Locates samples. Each worker keeps its latest, which the next block usually needs too.
template <class Real>
class ConvSampler {
 public:
  ConvSampler(const ConvPlan& plan, int workers, Scratch& scratch)
      : plan_(plan), latest_(scratch, workers, 1), samples_(scratch, workers, plan.taps()) {}

  /// Those of each tap. They are valid until this worker's next call.
  const TapSamples<Real>* locate(int worker, const ConvTile& tile, int64_t offset_group) const;

 private:
  struct Latest {
    WindowOrigins<Real> origins;
    ConvTile tile;
    int64_t offset_group;
  };

  const ConvPlan& plan_;
  ConvLoops<Real> loops_ = conv_loops(Real{});
  PerWorker<Latest> latest_;
  PerWorker<TapSamples<Real>> samples_;
};

}  // namespace foveal::cpu
