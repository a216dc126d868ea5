// A task is a tile of one window. It sums the prototypes only in the patch of cells under the tile,
// and then walks down the tile in strips that are one vector of bytes wide. Three rows of cells,
// already stretched across the strip, stay in registers for all the rows of pixels between them.
// So a pixel costs two multiplications, two additions and a comparison, and is written once.
//
// The arithmetic is the reference's, operation for operation, which gives the same pixels.

#include "backends/cpu/convert.h"
#include "backends/cpu/masks/tile.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/masks/resample.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = kLanes<Tag<uint8_t>>;

/// Adds kCount planes, from `first` on, to the patch. It may also change cells right of the grid.
template <int kCount, class Real>
HWY_NOINLINE void add_planes(const MaskTile<Real>& tile, int64_t first) {
  const Tag<Real> d;
  const CellRange rows = tile.patch.rows;
  const CellRange columns = tile.patch.columns;
  const auto [height, width] = tile.grid;
  const int64_t plane_size = height * width;
  const int64_t left = std::max<int64_t>(columns.first, 0);
  const int64_t count = std::min(columns.first + columns.count, width) - left;
  const int64_t bottom = std::min(rows.first + rows.count, height);
  hn::Vec<Tag<Real>> weights[kCount];
  for (int m = 0; m < kCount; ++m) weights[m] = Set(d, tile.weights[first + m]);

  for (int64_t y = std::max<int64_t>(rows.first, 0); y < bottom; ++y) {
    const Real* const from = tile.planes + first * plane_size + y * width + left;
    Real* const to = tile.cells + (y - rows.first) * tile.pitch() + left - columns.first;
    // A vector may run on into the next row, but not past the plane.
    const int64_t whole = std::min(count, plane_size - y * width - left - kLanes<Tag<Real>> + 1);
    int64_t x = 0;
    for (; x < whole; x += kLanes<Tag<Real>>) {
      auto sum = LoadU(d, to + x);
#pragma GCC unroll 8
      for (int m = 0; m < kCount; ++m)
        sum = Add(sum, Mul(weights[m], LoadU(d, from + m * plane_size + x)));
      StoreU(sum, d, to + x);
    }
    for (; x < count; ++x) {
      for (int m = 0; m < kCount; ++m) to[x] += tile.weights[first + m] * from[m * plane_size + x];
    }
  }
}

template <class Real>
void sum_patch(const MaskTile<Real>& tile) {
  constexpr int kPlanesAtOnce = 4;
  const CellRange columns = tile.patch.columns;
  zero_run(tile.cells, tile.patch.rows.count * tile.pitch());
  int64_t m = 0;
  for (; m + kPlanesAtOnce <= tile.depth; m += kPlanesAtOnce) add_planes<kPlanesAtOnce>(tile, m);
  for (; m < tile.depth; ++m) add_planes<1>(tile, m);
  for (int64_t x = tile.grid.width - columns.first; x < columns.count; ++x) {
    for (int64_t y = 0; y < tile.patch.rows.count; ++y) tile.cells[y * tile.pitch() + x] = 0;
  }
}

/// The taps along one side of a tile, with cells counted from the patch's first.
template <class Real>
struct TapTable {
  HWY_NOINLINE void fill(const MaskAxis axis, int64_t first, int64_t count, int64_t first_cell) {
    const auto start = static_cast<int32_t>(first);
    const auto origin = static_cast<int32_t>(first_cell);
    for (int32_t i = 0; i < static_cast<int32_t>(count); ++i) {
      const MaskTaps<Real> taps = axis.taps<Real>(start + i);
      cell[i] = taps.cell - origin;
      near[i] = taps.near;
      far[i] = taps.far;
    }
    for (int64_t i = count; i < kStrip; ++i) {
      cell[i] = cell[count - 1];
      near[i] = far[i] = 0;
    }
  }

  hwy::MakeSigned<Real> cell[kMaskTileSide];
  Real near[kMaskTileSide];
  Real far[kMaskTileSide];
};

/// A row of cells, resampled for a vector of pixels from `x` on.
template <class D, class Real>
HWY_INLINE hn::Vec<D> stretch(D d, const Real* row, const TapTable<Real>& across, int64_t x) {
  const hn::RebindToSigned<D> di;
  const auto cells = LoadU(di, across.cell + x);
  const auto first = across.cell[x];
  hn::Vec<D> a, b, c;
  if (HWY_LIKELY(across.cell[x + kLanes<D> - 1] - first < kLanes<D>)) {
    const auto order = IndicesFromVec(d, Sub(cells, Set(di, first)));
    a = TableLookupLanes(LoadU(d, row + first), order);
    b = TableLookupLanes(LoadU(d, row + first + 1), order);
    c = TableLookupLanes(LoadU(d, row + first + 2), order);
  } else {  // The cells are smaller than the pixels.
    a = GatherIndex(d, row, cells);
    b = GatherIndex(d, row + 1, cells);
    c = GatherIndex(d, row + 2, cells);
  }
  return Add(Add(a, Mul(LoadU(d, across.near + x), Sub(b, a))),
             Mul(LoadU(d, across.far + x), Sub(c, b)));
}

template <class Real>
HWY_NOINLINE void fill_strip(const MaskTile<Real>& tile, const TapTable<Real>& across,
                             const TapTable<Real>& down, int64_t left) {
  using D = Tag<Real>;
  constexpr int kVectors = kStrip / kLanes<D>;
  const D d;
  const Tag<uint8_t> d8;
  const auto threshold = Set(d, tile.threshold);
  const int64_t width = std::min(kStrip, tile.part.width);
  const int64_t height = tile.part.height;
  const int64_t stride = tile.stride;
  uint8_t* const pixels = tile.pixels + left;
  // The first of three rows of cells, the steps to the other two, and those rows.
  hn::Vec<D> base[kVectors]{}, near_step[kVectors]{}, far_step[kVectors]{};
  hn::Vec<D> second[kVectors]{}, third[kVectors]{};
  int64_t next_row = 0;
  for (int64_t y = 0; y < height;) {
    const int64_t cell = down.cell[y];
    for (next_row = std::max(next_row, cell); next_row < cell + 3; ++next_row) {
      const Real* const row = tile.cells + next_row * tile.pitch();
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        base[v] = second[v];
        second[v] = third[v];
        third[v] = stretch(d, row, across, left + v * kLanes<D>);
        near_step[v] = far_step[v];
        far_step[v] = Sub(third[v], second[v]);
      }
    }
    for (; y < height && down.cell[y] == cell; ++y) {
      const auto near = Set(d, down.near[y]);
      const auto far = Set(d, down.far[y]);
      uint64_t bits = 0;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const auto value = Add(Add(base[v], Mul(near, near_step[v])), Mul(far, far_step[v]));
        bits |= bits_of(d, Gt(value, threshold)) << (v * kLanes<D>);
      }
      const auto is_set = LoadMaskBits(d8, reinterpret_cast<const uint8_t*>(&bits));
      store_first(IfThenElseZero(is_set, Set(d8, 1)), d8, pixels + y * stride, width);
    }
  }
}

template <class Real>
void fill_tile(const MaskTile<Real>& tile) {
  const backend::MaskWindow& part = tile.part;
  sum_patch(tile);
  TapTable<Real> across;
  TapTable<Real> down;
  across.fill(tile.patch.x, part.left, part.width, tile.patch.columns.first);
  down.fill(tile.patch.y, part.top, part.height, tile.patch.rows.first);
  // The last strip overlaps the one before it.
  const int64_t last = std::max<int64_t>(part.width - kStrip, 0);
  for (int64_t x = 0; x < part.width; x += kStrip)
    fill_strip(tile, across, down, std::min(x, last));
}

}  // namespace

void fill_mask_tile_f32(const MaskTile<float>& tile) { fill_tile(tile); }
void fill_mask_tile_f64(const MaskTile<double>& tile) { fill_tile(tile); }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {
namespace {

HWY_EXPORT(fill_mask_tile_f32);
HWY_EXPORT(fill_mask_tile_f64);

template <class Real>
const Real* dense_reals(const Context& context, const ConstView& view, Scratch& scratch) {
  const ConstView dense = dense_input(context, view, scratch);
  if (dense.dtype == dtype_of<Real>()) return address_of<Real>(dense);
  Real* const copy = scratch.take<Real>(dense.size());
  convert_run(address_of(dense), dense.dtype, copy, dtype_of<Real>(), dense.size());
  return copy;
}

/// Part `index` of `parts` nearly equal ones, as (first, count).
std::pair<int64_t, int64_t> share_of(int64_t length, int64_t index, int64_t parts) {
  const int64_t first = length * index / parts;
  return {first, length * (index + 1) / parts - first};
}

template <class Real>
void resample(const Context& context, const backend::ResampleMasks& call,
              void (*fill)(const MaskTile<Real>&)) {
  Scratch scratch(context);
  const int64_t count = std::ssize(call.windows);
  const int64_t depth = call.coefficients ? call.planes.shape[0] : 1;
  const Size2d grid{call.planes.shape[1], call.planes.shape[2]};
  const Real* const planes = dense_reals<Real>(context, call.planes, scratch);
  const Real* const coefficients =
      call.coefficients ? dense_reals<Real>(context, *call.coefficients, scratch) : nullptr;

  const std::span<int64_t> task_ends = scratch.take_span<int64_t>(count);
  int64_t tasks = 0;
  int64_t max_cells = 0;
  int64_t bytes = saturating_product(call.pixels.size(), 2);
  for (int64_t k = 0; k < count; ++k) {
    const backend::MaskWindow& window = call.windows[k];
    tasks += ceil_div(window.width, kMaskTileSide) * ceil_div(window.height, kMaskTileSide);
    task_ends[k] = tasks;
    if (window.size() == 0) continue;
    const MaskPatch patch(call, k, window);
    const int64_t cells = patch.rows.count * (patch.columns.count + kPatchSlack);
    max_cells = std::max(max_cells, round_up(cells, kCacheLine));
    bytes = saturating_sum(bytes, saturating_product(cells, depth * sizeof(Real)));
  }
  const int workers = workers_for(context, tasks, bytes);
  Real* const cells = scratch.take<Real>(saturating_product(max_cells, workers));

  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    const int64_t k = std::ranges::upper_bound(task_ends, task) - task_ends.begin();
    const backend::MaskWindow& window = call.windows[k];
    const int64_t index = task - (k > 0 ? task_ends[k - 1] : 0);
    const int64_t across = ceil_div(window.width, kMaskTileSide);
    const auto [x, width] = share_of(window.width, index % across, across);
    const auto [y, height] =
        share_of(window.height, index / across, ceil_div(window.height, kMaskTileSide));
    const backend::MaskWindow part{window.left + x, window.top + y, width, height,
                                   window.offset + y * window.width + x};
    const Real one = 1;
    fill({.patch = MaskPatch(call, k, part),
          .part = part,
          .stride = window.width,
          .pixels = address_of<uint8_t>(call.pixels) + part.offset,
          .planes = coefficients != nullptr ? planes : planes + k * grid.height * grid.width,
          .weights = coefficients != nullptr ? coefficients + k * depth : &one,
          .depth = depth,
          .grid = grid,
          .threshold = static_cast<Real>(call.threshold),
          .cells = cells + worker * max_cells});
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::ResampleMasks& call) {
  if (call.pixels.size() == 0) return;
  if (call.arithmetic_type() == DType::Float64) {
    resample<double>(context, call, [](const auto& tile) {
      HWY_DYNAMIC_DISPATCH(fill_mask_tile_f64)(tile);
    });
  } else {
    resample<float>(context, call, [](const auto& tile) {
      HWY_DYNAMIC_DISPATCH(fill_mask_tile_f32)(tile);
    });
  }
}

}  // namespace foveal::cpu
#endif
