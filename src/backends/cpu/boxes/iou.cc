#include "backends/cpu/boxes/blocks.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/boxes.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/iou.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/boxes/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Boxes per side of a tile. Their five float32 planes take 20 KiB, and so stay in the L1 cache.
constexpr int64_t kTileSide = 1024;
/// Results per tile. A rough estimate: larger tiles load each box less often, but balance worse.
constexpr int64_t kTileElements = int64_t{1} << 16;
/// Pairs per task of a paired call: a rough estimate, as for tiles.
constexpr int64_t kPairsPerTask = 64 * kBlockBoxes;
/// The cost of loading one box, in bytes of memory traffic. A rough estimate for workers_for().
constexpr int64_t kBoxCostBytes = 48;
/// Elements per plane, with space for a vector load that starts at the last box.
constexpr int64_t kPitch = kTileSide + 16;

/// NaN for a box that is not finite.
template <class D>
HWY_INLINE hn::Vec<D> checked_area(const BoxLanes<D>& box) {
  const auto nan = Set(D(), std::numeric_limits<hn::TFromD<D>>::quiet_NaN());
  return IfThenElse(box.is_finite(), box.area(), nan);
}

/// reported_overlap(), given the boxes' checked areas. If `is_swapped`, `b` is the first box.
template <class D>
HWY_INLINE hn::Vec<D> overlap_of_lanes(const BoxLanes<D>& a, hn::Vec<D> area_a,
                                       const BoxLanes<D>& b, hn::Vec<D> area_b, Overlap overlap,
                                       bool is_swapped) {
  const auto common = intersect(b, a).area();
  const auto sum = Add(area_a, area_b);
  auto divisor = Sub(sum, common);
  if (HWY_UNLIKELY(overlap != kIou)) {
    divisor = overlap == kIos ? Min(area_a, area_b) : is_swapped ? area_b : area_a;
  }
  return IfThenElse(Eq(sum, sum), IfThenElseZero(Gt(common, Zero(D())), Div(common, divisor)), sum);
}

/// The planar boxes of one side of a tile, with their areas as a fifth plane.
template <class Float>
struct alignas(kCacheLine) TileSide {
  HWY_NOINLINE void load(const ConstView& boxes, BoxFormat format, int64_t first, int64_t count) {
    using D = Tag<Float>;
    const D d;
    Blocks<Float> blocks(boxes);
    for (int64_t start = 0; start < count; start += kBlockBoxes) {
      const int64_t block_size = std::min(kBlockBoxes, count - start);
      const Float* const block = blocks.read(first + start, block_size);
      for (int64_t i = 0; i < block_size; i += kLanes<D>) {
        const auto box = BoxLanes<D>::load_interleaved(block + 4 * i, format);
        box.store_planar(corners + start + i, kPitch);
        Store(checked_area(box), d, areas + start + i);
      }
    }
    BoxLanes<D>::broadcast({}).store_planar(corners + count, kPitch);
    StoreU(Zero(d), d, areas + count);
    size = count;
  }

  Float corners[4 * kPitch];
  Float areas[kPitch];
  int64_t size;
};

/// For each of the boxes [begin, end) of `own`, writes a line of its overlaps with all `others`.
template <class T>
HWY_NOINLINE void write_lines(const TileSide<Wide<T>>& own, int64_t begin, int64_t end,
                              const TileSide<Wide<T>>& others, Overlap overlap, bool is_swapped,
                              T* to, int64_t stride, bool streaming) {
  using D = Tag<Wide<T>>;
  const D d;
  const int64_t count = others.size;
  for (int64_t line = begin; line < end; ++line, to += stride) {
    const auto box = BoxLanes<D>::broadcast(load_planar_box(own.corners + line, kPitch));
    const auto area = Set(d, own.areas[line]);
    write_run(d, to, count, streaming, [&](int64_t i, int64_t /*n*/) HWY_ATTR {
      return overlap_of_lanes(box, area, BoxLanes<D>::load_planar(others.corners + i, kPitch),
                              LoadU(d, others.areas + i), overlap, is_swapped);
    });
  }
}

template <class Float>
struct Tile {
  /// Fills the part of the dense `out` whose rows and columns are loaded, and starts at `corner`.
  template <class T>
  void write(Overlap overlap, T* corner, int64_t stride, bool streaming) {
    if constexpr (!std::is_same_v<Wide<T>, Float>) {
      for (int64_t y = 0; y < rows.size; ++y) {
        write_lines(rows, y, y + 1, columns, overlap, false, line, 0, false);
        convert_run(line, dtype_of<Float>(), corner + y * stride, dtype_of<T>(), columns.size);
      }
    } else if (2 * stride < kLanes<Tag<Float>>) {
      // A row would leave most lanes idle, so compute columns.
      T* const column = reinterpret_cast<T*>(line);
      for (int64_t x = 0; x < columns.size; ++x) {
        write_lines(columns, x, x + 1, rows, overlap, true, column, 0, false);
        for (int64_t y = 0, end = rows.size; y < end; ++y) corner[y * stride + x] = column[y];
      }
    } else {
      write_lines(rows, 0, rows.size, columns, overlap, false, corner, stride, streaming);
    }
  }

  TileSide<Float> rows;
  TileSide<Float> columns;
  Float line[kTileSide];
};

template <class Float>
void fill_matrix(const Context& context, const backend::BoxIou& call, const View& out,
                 Scratch& scratch) {
  const int64_t rows = out.shape[0];
  const int64_t columns = out.shape[1];
  const int64_t tile_rows =
      kTileElements / std::clamp(columns, kTileElements / kTileSide, kTileSide);
  const int64_t across = ceil_div(columns, kTileSide);
  const int64_t tasks = ceil_div(rows, tile_rows) * across;
  const bool streaming = should_stream(out.size() * size_of(out.dtype)) && columns >= kTileSide;
  // Each result takes a division, which costs about as much as streaming two floats.
  const int workers = workers_for(
      context, tasks, 2 * rows * columns * sizeof(Float) + (rows + columns) * kBoxCostBytes);
  auto* const tiles = scratch.take<Tile<Float>>(workers);
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR HWY_NOINLINE {
    Tile<Float>& tile = tiles[worker];
    const int64_t top = task / across * tile_rows;
    const int64_t left = task % across * kTileSide;
    tile.rows.load(call.boxes1, call.box_format, top, std::min(tile_rows, rows - top));
    tile.columns.load(call.boxes2, call.box_format, left, std::min(kTileSide, columns - left));
    visit_float(out.dtype, [&]<class T>(T) HWY_ATTR {
      if constexpr (sizeof(T) <= sizeof(Float))
        tile.write(call.overlap, address_of<T>(out) + top * columns + left, columns, streaming);
    });
    finish_streaming(streaming);
  });
}

template <class Float>
void fill_pairs(const Context& context, const backend::BoxIou& call, const View& out) {
  using D = Tag<Float>;
  const auto fill = [&](int64_t first, int64_t count) HWY_ATTR {
    Blocks<Float> blocks1(call.boxes1);
    Blocks<Float> blocks2(call.boxes2);
    alignas(kCacheLine) Float line[kBlockBoxes];
    for (int64_t start = first; start < first + count; start += kBlockBoxes) {
      const int64_t size = std::min(kBlockBoxes, first + count - start);
      const Float* const boxes1 = blocks1.read(start, size);
      const Float* const boxes2 = blocks2.read(start, size);
      for (int64_t i = 0; i < size; i += kLanes<D>) {
        const auto a = BoxLanes<D>::load_interleaved(boxes1 + 4 * i, call.box_format);
        const auto b = BoxLanes<D>::load_interleaved(boxes2 + 4 * i, call.box_format);
        Store(overlap_of_lanes(a, checked_area(a), b, checked_area(b), call.overlap, false), D(),
              line + i);
      }
      convert_run(line, dtype_of<Float>(), address_of(out) + start * size_of(out.dtype), out.dtype,
                  size);
    }
  };
  parallel_for_ranges(context, out.size(), kPairsPerTask, 2 * out.size() * kBoxCostBytes, fill);
}

}  // namespace

void box_iou(const Context& context, const backend::BoxIou& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const bool is_float64 =
      call.arithmetic_type() == DType::Float64 || call.out.dtype == DType::Float64;
  if (call.is_paired()) {
    (is_float64 ? fill_pairs<double> : fill_pairs<float>)(context, call, out.view());
  } else {
    (is_float64 ? fill_matrix<double> : fill_matrix<float>)(context, call, out.view(), scratch);
  }
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(box_iou);

template <>
void kernel(const Context& context, const backend::BoxIou& call) {
  HWY_DYNAMIC_DISPATCH(box_iou)(context, call);
}

}  // namespace foveal::cpu
#endif
