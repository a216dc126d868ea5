#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/boxes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/boxes/iou.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/boxes/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileSide = 1024;  // Five planes of so many boxes stay in the nearest cache.
constexpr int64_t kTileElements = int64_t{1} << 16;
constexpr int64_t kBytesLikeOneBox = 48;  // What could be streamed while a box is measured.

/// A side of a tile's boxes, as one array a field, which a vector's load may overrun.
template <class Float>
struct BoxPlanes {
  static constexpr int64_t kRoom = kTileSide + 16;

  /// The steps of box_from() and box_area().
  void measure(const ConstView& boxes, BoxFormat format, int64_t first, int64_t count) {
    using D = Tag<Float>;
    const D d;
    Blocks<Float> blocks(boxes);
    for (int64_t start = 0; start < count; start += kBlockBoxes) {
      const int64_t size = std::min(kBlockBoxes, count - start);
      const Float* const block = blocks.read(first + start, size);
      for (int64_t i = 0; i < size; i += kLanes<D>) {
        const auto axes = load_axes(d, block + 4 * i);
        const Axis<D> x = converted(d, format, BoxFormat::Xyxy, axes[0]);
        const Axis<D> y = converted(d, format, BoxFormat::Xyxy, axes[1]);
        const auto product = Mul(Sub(x.second, x.first), Sub(y.second, y.first));
        Store(x.first, d, x1 + start + i);
        Store(y.first, d, y1 + start + i);
        Store(x.second, d, x2 + start + i);
        Store(y.second, d, y2 + start + i);
        Store(
            IfThenElse(are_finite(x, y), product, Set(d, std::numeric_limits<Float>::quiet_NaN())),
            d, area + start + i);
      }
    }
    for (Float* plane : {x1, y1, x2, y2, area}) StoreU(Zero(d), d, plane + count);
  }

  alignas(kCacheLine) Float x1[kRoom];
  Float y1[kRoom];
  Float x2[kRoom];
  Float y2[kRoom];
  Float area[kRoom];
};

/// Writes the IoU of box `index` of `one` with the first `count` of `others`.
template <class T>
HWY_INLINE void write_line(const BoxPlanes<Wide<T>>& one, int64_t index,
                           const BoxPlanes<Wide<T>>& others, int64_t count, T* to, bool streaming) {
  const Tag<Wide<T>> d;
  const auto x1 = Set(d, one.x1[index]);
  const auto y1 = Set(d, one.y1[index]);
  const auto x2 = Set(d, one.x2[index]);
  const auto y2 = Set(d, one.y2[index]);
  const auto area = Set(d, one.area[index]);
  write_run(d, to, count, streaming, [&](int64_t i, int64_t /*n*/) HWY_ATTR {
    const auto width = Sub(Min(LoadU(d, others.x2 + i), x2), Max(LoadU(d, others.x1 + i), x1));
    const auto height = Sub(Min(LoadU(d, others.y2 + i), y2), Max(LoadU(d, others.y1 + i), y1));
    const auto intersection = Mul(Max(width, Zero(d)), Max(height, Zero(d)));
    const auto both = Add(area, LoadU(d, others.area + i));
    const auto ratio = Div(intersection, Sub(both, intersection));
    return IfThenElse(Eq(both, both), IfThenElseZero(Gt(intersection, Zero(d)), ratio), both);
  });
}

/// The same for float64 boxes and a narrower result.
template <class T>
requires(!std::is_same_v<T, double>) void write_line(const BoxPlanes<double>& one, int64_t index,
                                                     const BoxPlanes<double>& others, int64_t count,
                                                     T* to, bool /*streaming*/) {
  double line[kTileSide];
  write_line(one, index, others, count, line, false);
  round_run(line, to, count);
}

template <class Float, class T>
struct Tile {
  BoxPlanes<Float> rows;
  BoxPlanes<Float> columns;
  T column[kTileSide];
};

template <class Float, class T>
void fill_table(const Context& context, const backend::BoxIou& call, T* out, Scratch& scratch) {
  const int64_t rows = call.out.shape[0];
  const int64_t columns = call.out.shape[1];
  const int64_t tile_rows =
      kTileElements / std::clamp(columns, kTileElements / kTileSide, kTileSide);
  const int64_t across = ceil_div(columns, kTileSide);
  const int64_t tasks = ceil_div(rows, tile_rows) * across;
  const int64_t bytes = rows * columns * sizeof(T);
  const bool streaming = should_stream(bytes) && columns >= kTileSide;
  // A division a lane takes as long as streaming two floats.
  const int workers = workers_for(
      context, tasks, 2 * rows * columns * sizeof(Float) + (rows + columns) * kBytesLikeOneBox);
  auto* const tiles = scratch.take<Tile<Float, T>>(workers);
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR {
    Tile<Float, T>& tile = tiles[worker];
    const int64_t top = task / across * tile_rows;
    const int64_t left = task % across * kTileSide;
    const int64_t height = std::min(tile_rows, rows - top);
    const int64_t width = std::min(kTileSide, columns - left);
    tile.rows.measure(call.boxes1, call.box_format, top, height);
    tile.columns.measure(call.boxes2, call.box_format, left, width);
    T* const corner = out + top * columns + left;
    if (2 * columns < kLanes<Tag<Float>>) {
      // A row would leave most lanes idle, and IoU is symmetric.
      for (int64_t x = 0; x < width; ++x) {
        write_line(tile.columns, x, tile.rows, height, tile.column, false);
        for (int64_t y = 0; y < height; ++y) corner[y * columns + x] = tile.column[y];
      }
    } else {
      for (int64_t y = 0; y < height; ++y)
        write_line(tile.rows, y, tile.columns, width, corner + y * columns, streaming);
    }
    finish_streaming(streaming);
  });
}

}  // namespace

void box_iou(const Context& context, const backend::BoxIou& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  visit_float(call.out.dtype, [&](auto tag) HWY_ATTR {
    auto* const table = address_of<decltype(tag)>(out.view());
    if (call.arithmetic_type() == DType::Float64) {
      fill_table<double>(context, call, table, scratch);
    } else {
      fill_table<Wide<decltype(tag)>>(context, call, table, scratch);
    }
  });
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(box_iou);

template <>
backend::Kernel<backend::BoxIou> kernel() {
  return {FOVEAL_DISPATCH(box_iou)};
}

}  // namespace foveal::cpu
#endif
