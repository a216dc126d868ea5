#include "backends/gpu/executor.h"
#include "backends/gpu/padding.h"
#include "core/strides.h"
#include "foveal/backend/deformable_attention.h"

namespace foveal::gpu {

#include "backends/gpu/deformable/pixels.cl"
#include "backends/gpu/deformable/queries.cl"
#include "backends/gpu/deformable/sort.cl"

namespace {

/// How the sort cuts a plane's samples. Each block reads the counts of all its plane's tiles.
constexpr int64_t kMinSortTile = 512;
constexpr int64_t kMaxSortTiles = 64;

/// The blocks that so many rows of a plane take.
int64_t row_tiles(int64_t rows, DType dtype) {
  return ceil_div(rows, BLOCK_THREADS / ROW_THREADS_OF(static_cast<int>(dtype)));
}

template <class Memory>
BasicView<Memory> as_one_axis(const BasicView<Memory>& dense) {
  return {dense.buffer, dense.byte_offset, dense.dtype, {dense.size()}, {1}, dense.device};
}

ConstView one_axis_input(Executor& exec, const ConstView& view) {
  if (view.is_dense()) return as_one_axis(exec.input(view));
  const View copy = exec.output(exec.take_view(view.shape, view.dtype));
  exec.copy(view, copy);
  return as_one_axis(copy);
}

/// For load_row(), which reads whole quads and keeps its stride in 32 bits.
ConstView loadable(Executor& exec, const ConstView& view) {
  const int64_t channels = round_up(view.shape[3], 4);
  check_fits_int32(bytes_of({view.shape[2], channels}, view.dtype), "bytes per pixel or query");
  const bool is_far =
      view.shape[1] > 1 && !std::in_range<i32>(std::abs(view.strides[1]) * size_of(view.dtype));
  ConstView rows = padded_to_quads(exec, view, is_far);
  rows.shape[3] = channels;
  return rows;
}

Array<PyramidLevel> pyramid_levels(Executor& exec, const backend::AttentionSampling& sampling,
                                   int64_t pixels, std::string_view name) {
  std::vector<PyramidLevel> table;
  int64_t cells = 0;
  int64_t points = sampling.levels[0].end_point;  // Per level, or -1 if they differ.
  for (const auto& [height, width, first_pixel, end_point] : sampling.levels) {
    table.push_back({static_cast<i32>(height), static_cast<i32>(width),
                     static_cast<i32>(first_pixel), static_cast<i32>(cells),
                     static_cast<i32>(end_point)});
    cells += (height + 1) * (width + 1);
    if (end_point != points * std::ssize(table)) points = -1;
  }
  if (!sampling.device_shapes) return exec.upload(table);
  const auto levels = points < 0 ? exec.upload(table) : exec.take<PyramidLevel>(std::ssize(table));
  exec.launch(
      kKernel<read_level_shapes>, Blocks{1}, exec.input(*sampling.device_shapes),
      backend::kMaxAttentionSide, pixels, points, levels,
      exec.fault(name, "shapes must be positive and add up to the pixels of value", "level"));
  return levels;
}

/// The kernels' SAMPLING.
struct DeviceSampling {
  AttentionSizes sizes;
  Array<PyramidLevel> levels;
  ConstView locations;
  ConstView weights;
};

DeviceSampling device_sampling(Executor& exec, const backend::AttentionSampling& sampling,
                               int64_t pixels, std::string_view name) {
  // (h + 1) * (w + 1) <= 2 * h * w + 2.
  const int64_t cells = 2 * (pixels + std::ssize(sampling.levels));
  check_fits_int32(cells, "cells in a pyramid");
  const Dims& shape = sampling.weights.shape;
  return {{static_cast<i32>(sampling.levels.size()), static_cast<i32>(shape[1]),
           static_cast<i32>(shape[2]), static_cast<i32>(sampling.points()), static_cast<i32>(cells),
           sampling.discrete ? 1 : 0},
          pyramid_levels(exec, sampling, pixels, name),
          one_axis_input(exec, sampling.locations),
          one_axis_input(exec, sampling.weights)};
}

/// Sorts each plane's keys by cell.
class CellSort {
 public:
  CellSort(Executor& exec, int64_t planes, int64_t length)
      : lists_(cut(length)),
        blocks_{planes * lists_.tiles},
        keys_(exec.take<u64>(planes * length)),
        spare_(exec.take<u64>(planes * length)),
        counts_(exec.take<i32>(blocks_.count * BLOCK_THREADS)) {}

  Array<u64> keys() const { return keys_; }

  void run(Executor& exec, int bits) {
    for (lists_.shift = 32; lists_.shift < 32 + bits; lists_.shift += CELL_DIGIT_BITS) {
      exec.launch(kKernel<count_cell_digits>, blocks_, keys_, lists_, counts_);
      exec.launch(kKernel<scatter_cell_digits>, blocks_, keys_, lists_, counts_, spare_);
      std::swap(keys_, spare_);
    }
  }

 private:
  static ListTiles cut(int64_t length) {
    const int64_t tile =
        std::max(round_up(ceil_div(length, kMaxSortTiles), BLOCK_THREADS), kMinSortTile);
    return {static_cast<i32>(length), static_cast<i32>(ceil_div(length, tile)),
            static_cast<i32>(tile), 0};
  }

  ListTiles lists_;
  Blocks blocks_;
  Array<u64> keys_;
  Array<u64> spare_;
  Array<i32> counts_;
};

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformableAttention& call) {
  Executor exec(context, call.value.device);
  const ConstView value = loadable(exec, call.value);
  const auto [sizes, levels, locations, weights] =
      device_sampling(exec, call.sampling, value.shape[1], call.kName);
  const View out = exec.output(call.out);
  const int64_t tiles = row_tiles(sizes.queries, value.dtype);
  exec.launch(kKernel<attend_to_samples>, Blocks{value.shape[0] * sizes.heads * tiles, value.dtype},
              value, sizes, levels, locations, weights, tiles, out, has_quads(out, 3));
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::DeformableAttentionBackward& call) {
  Executor exec(context, call.value.device);
  const DType dtype = call.value.dtype;
  const int64_t planes = call.value.shape[0] * call.value.shape[2];
  const int64_t length = call.grad.shape[1] * call.sampling.points();
  check_fits_int32(length, "samples per image and head");
  const ConstView value = loadable(exec, call.value);
  const ConstView grad = loadable(exec, call.grad);
  const auto [sizes, levels, locations, weights] =
      device_sampling(exec, call.sampling, value.shape[1], call.kName);

  const auto dense_output = [&](const View& out) {
    return exec.output(out.is_dense() ? out : exec.take_view(out.shape, out.dtype));
  };
  const View value_grads = exec.output(call.out.value);
  const View location_grads = dense_output(call.out.locations);
  const View weight_grads = dense_output(call.out.weights);
  CellSort sort(exec, planes, length);
  const auto samples = exec.take<SortedSample>(planes * length, dtype);
  const auto starts = exec.take<i32>(saturating_product(planes, sizes.cells + 1));
  const int64_t chunk_rows = length / CHUNK_SAMPLES * 4;
  const auto sums =
      exec.take<RealQuad>(saturating_product(planes * chunk_rows, grad.shape[3] / 4), dtype);

  int64_t tiles = row_tiles(length > 0 ? sizes.queries : 0, dtype);
  exec.launch(kKernel<differentiate_samples>, Blocks{planes * tiles, dtype}, grad, value, sizes,
              levels, locations, weights, tiles, as_one_axis(location_grads),
              as_one_axis(weight_grads), sort.keys());
  sort.run(exec, bits_for(sizes.cells + 1));
  tiles = ceil_div(std::max<int64_t>(length, sizes.cells + 1), BLOCK_THREADS);
  exec.launch(kKernel<order_samples>,
              Blocks{planes * tiles, dtype == DType::Float64 ? dtype : DType::Float32}, sort.keys(),
              sizes, levels, locations, weights, tiles, samples, starts);
  tiles = row_tiles(chunk_rows, dtype);
  exec.launch(kKernel<sum_sample_chunks>, Blocks{planes * tiles, dtype}, grad, sizes, sort.keys(),
              samples, tiles, sums);
  tiles = row_tiles(value.shape[1], dtype);
  exec.launch(kKernel<gather_pixel_grads>, Blocks{planes * tiles, dtype}, grad, sizes, levels,
              starts, samples, sums, tiles, value_grads, has_quads(value_grads, 3));

  if (!call.out.locations.is_dense()) exec.copy(location_grads, call.out.locations);
  if (!call.out.weights.is_dense()) exec.copy(weight_grads, call.out.weights);
  exec.finish();
}

}  // namespace foveal::gpu
