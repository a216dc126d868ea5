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
/// The cost of loading one box, in bytes of memory traffic. A rough estimate for workers_for().
constexpr int64_t kBoxCostBytes = 48;
/// Elements per plane, with space for a vector load that starts at the last box.
constexpr int64_t kPitch = kTileSide + 16;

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
        const auto nan = Set(d, std::numeric_limits<Float>::quiet_NaN());
        Store(IfThenElse(box.is_finite(), box.area(), nan), d, areas + start + i);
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

/// For each of the boxes [begin, end) of `own`, writes a line of its IoUs with all `others`.
template <class T>
HWY_NOINLINE void write_lines(const TileSide<Wide<T>>& own, int64_t begin, int64_t end,
                              const TileSide<Wide<T>>& others, T* to, int64_t stride,
                              bool streaming) {
  using D = Tag<Wide<T>>;
  const D d;
  const int64_t count = others.size;
  for (int64_t line = begin; line < end; ++line, to += stride) {
    const auto box = BoxLanes<D>::broadcast(load_planar_box(own.corners + line, kPitch));
    const auto area = Set(d, own.areas[line]);
    write_run(d, to, count, streaming, [&](int64_t i, int64_t /*n*/) HWY_ATTR {
      const auto common =
          intersect(BoxLanes<D>::load_planar(others.corners + i, kPitch), box).area();
      const auto other_area = LoadU(d, others.areas + i);
      const auto sum = Add(area, other_area);  // NaN if either box is not finite.
      const auto iou = IfThenElseZero(Gt(common, Zero(d)), iou_of_areas(common, area, other_area));
      return IfThenElse(Eq(sum, sum), iou, sum);
    });
  }
}

template <class Float>
struct Tile {
  /// Fills the part of the dense `out` whose rows and columns are loaded, and starts at `corner`.
  template <class T>
  void write(T* corner, int64_t stride, bool streaming) {
    if constexpr (!std::is_same_v<Wide<T>, Float>) {
      for (int64_t y = 0; y < rows.size; ++y) {
        write_lines(rows, y, y + 1, columns, line, 0, false);
        convert_run(line, dtype_of<Float>(), corner + y * stride, dtype_of<T>(), columns.size);
      }
    } else if (2 * stride < kLanes<Tag<Float>>) {
      // A row would leave most lanes idle, so compute columns: IoU is symmetric.
      T* const column = reinterpret_cast<T*>(line);
      for (int64_t x = 0; x < columns.size; ++x) {
        write_lines(columns, x, x + 1, rows, column, 0, false);
        for (int64_t y = 0, end = rows.size; y < end; ++y) corner[y * stride + x] = column[y];
      }
    } else {
      write_lines(rows, 0, rows.size, columns, corner, stride, streaming);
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
        tile.write(address_of<T>(out) + top * columns + left, columns, streaming);
    });
    finish_streaming(streaming);
  });
}

}  // namespace

void box_iou(const Context& context, const backend::BoxIou& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const bool is_float64 =
      call.arithmetic_type() == DType::Float64 || call.out.dtype == DType::Float64;
  (is_float64 ? fill_matrix<double> : fill_matrix<float>)(context, call, out.view(), scratch);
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
