// Points are sorted by their cell's key. The sort is stable, so a voxel's points stay in their
// order, and the limits only shorten and drop runs. Nothing is as large as the grid.

#include "foveal/backend/sparse/voxelize.h"
#include "backends/kernels.h"

#include <bit>
#include <variant>

#include "backends/cpu/convert.h"
#include "backends/cpu/radix_sort.h"
#include "backends/cpu/sparse/groups.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/voxelize.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Points per block. Their positions and cells take 6 KiB in float32, and stay in the L1 cache.
constexpr int64_t kBlockPoints = 256;

template <class T>
using Planes = T[3][kBlockPoints];

/// Sets the cells of positions along one axis, or -1 outside the grid.
template <class Real>
void find_cells(const backend::Voxelize& call, int axis, const Real* positions, int64_t count,
                int32_t* cells) {
  const Tag<Real> d;
  const hn::Rebind<int32_t, Tag<Real>> d32;
  const auto origin = Set(d, static_cast<Real>(call.origin[axis]));
  const auto size = Set(d, static_cast<Real>(call.voxel_size[axis]));
  const auto extent = Set(d, static_cast<Real>(call.grid[3 - axis]));
  for (int64_t i = 0; i < count; i += kLanes<Tag<Real>>) {
    const auto scaled = Div(Sub(Load(d, positions + i), origin), size);
    const auto cell = IfThenElse(And(Ge(scaled, Zero(d)), Lt(scaled, extent)), scaled, Set(d, -1));
    if constexpr (std::is_same_v<Real, float>) {
      Store(ConvertTo(d32, cell), d32, cells + i);
    } else {
      Store(DemoteTo(d32, cell), d32, cells + i);
    }
  }
}

/// Copies the first three columns of `count` points into planes.
template <class T>
HWY_NOINLINE void split_axes(const T* HWY_RESTRICT points, int64_t columns, int64_t count,
                             T (*HWY_RESTRICT planes)[kBlockPoints]) {
  const auto split = [&](auto step) HWY_ATTR {
    for (int64_t i = 0; i < count; ++i) {
      for (int axis = 0; axis < 3; ++axis) planes[axis][i] = points[i * step + axis];
    }
  };
  // With a constant step, the compiler shuffles vectors.
  columns == 4 ? split(std::integral_constant<int64_t, 4>()) : split(columns);
}

template <class Real>
HWY_NOINLINE void find_block_cells(const backend::Voxelize& call, const ConstView& points,
                                   int64_t first, int64_t count, Planes<int32_t>& cells) {
  const int64_t columns = points.shape[1];
  HWY_ALIGN Planes<Real> positions;
  if (points.dtype == dtype_of<Real>()) {
    split_axes(address_of<Real>(points) + first * columns, columns, count, positions);
  } else {
    Planes<uint16_t> narrow;
    split_axes(address_of<uint16_t>(points) + first * columns, columns, count, narrow);
    for (int axis = 0; axis < 3; ++axis)
      convert_run(narrow[axis], points.dtype, positions[axis], dtype_of<Real>(), count);
  }
#pragma GCC unroll 1
  for (int axis = 0; axis < 3; ++axis) {
    std::fill(positions[axis] + count, positions[axis] + round_up(count, kLanes<Tag<Real>>), 0);
    find_cells(call, axis, positions[axis], count, cells[axis]);
  }
}

template <class Key>
int64_t locate(const backend::Voxelize& call, const ConstView& points,
               const std::array<int, 3> shifts, int64_t begin, int64_t end,
               Keyed<Key>* HWY_RESTRICT items) {
  const auto find =
      points.dtype == DType::Float64 ? find_block_cells<double> : find_block_cells<float>;
  HWY_ALIGN Planes<int32_t> cells;
  int64_t kept = 0;
  for (int64_t first = begin; first < end; first += kBlockPoints) {
    const int64_t count = std::min(kBlockPoints, end - first);
    find(call, points, first, count, cells);
    const auto outside = [&](int64_t i)
                             HWY_ATTR { return (cells[0][i] | cells[1][i] | cells[2][i]) >> 31; };
    int32_t any_outside = 0;
    Keyed<Key>* const block = items + kept;
    for (int64_t i = 0; i < count; ++i) {
      block[i].key = static_cast<Key>(cells[2][i]) << shifts[1] |
                     static_cast<Key>(cells[1][i]) << shifts[2] | static_cast<Key>(cells[0][i]);
      block[i].index = static_cast<uint32_t>(first + i);
      any_outside |= outside(i);
    }
    if (any_outside == 0) {
      kept += count;
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      items[kept] = block[i];
      kept += outside(i) + 1;
    }
  }
  return kept;
}

}  // namespace

/// Writes the key, within its sweep, and the row of each point inside the grid. Returns how many.
int64_t locate_points(const backend::Voxelize& call, const ConstView& points,
                      std::array<int, 3> shifts, int64_t begin, int64_t end,
                      std::variant<Keyed<uint32_t>*, Keyed<uint64_t>*> items) {
  return items.index() == 0 ? locate(call, points, shifts, begin, end, std::get<0>(items))
                            : locate(call, points, shifts, begin, end, std::get<1>(items));
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(locate_points);

namespace {

/// A key has a field of bits for each of n, z, y and x, so it is taken apart without a division.
/// These are where the first three start. With 2^59 cells, all four take at most 62 bits.
std::array<int, 3> key_shifts(const backend::Site& grid) {
  const auto bits = [&](int axis) {
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(grid[axis] - 1)));
  };
  return {bits(1) + bits(2) + bits(3), bits(2) + bits(3), bits(3)};
}

/// Each array has an element per point, and a sweep (point cloud) uses only its own points' range.
struct Workspace {
  int64_t* keys;
  int32_t* rows;
  Group* voxels;
};

/// Applies `max_voxels`, and the order of arrival if it is wanted, to the sorted voxels of a sweep.
/// Returns how many are left.
int64_t keep_earliest(const Context& context, const backend::Voxelize& call, int64_t sweep,
                      const Workspace& work, int64_t count) {
  const int64_t begin = call.offsets[sweep];
  int64_t* const keys = work.keys + begin;
  Group* const voxels = work.voxels + begin;
  const int32_t* const rows = work.rows;
  // Each voxel is put at its first point, and the gaps are closed.
  Scratch scratch(context);
  const std::span<int32_t> order = scratch.take_span<int32_t>(call.offsets[sweep + 1] - begin);
  std::ranges::fill(order, -1);
  for (int32_t i = 0; i < count; ++i) order[rows[voxels[i].start] - begin] = i;
  for (size_t i = 0, next = 0; i < order.size(); ++i) {
    const int32_t voxel = order[next] = order[i];
    next += voxel >= 0;
  }

  const int64_t kept = std::min(count, call.max_voxels);
  if (call.sorted) {
    const int32_t first_late = rows[voxels[order[kept]].start];
    for (int64_t i = 0, next = 0; i < count; ++i) {
      const bool is_early = rows[voxels[i].start] < first_late;
      keys[next] = keys[i];
      voxels[next] = voxels[i];
      next += is_early;
    }
    return kept;
  }
  const auto reorder = [&]<class T>(T* items) {
    T* const old = scratch.take<T>(count);
    std::copy_n(items, count, old);
    for (int64_t i = 0; i < kept; ++i) items[i] = old[order[i]];
  };
  reorder(keys);
  reorder(voxels);
  return kept;
}

/// Returns the number of a sweep's voxels, which it leaves sorted at the front of its range.
template <class Key>
int64_t group_sweep(const Context& context, const backend::Voxelize& call, const ConstView& points,
                    int64_t sweep, const Workspace& work) {
  const int64_t begin = call.offsets[sweep];
  const int64_t end = call.offsets[sweep + 1];
  Scratch scratch(context);
  auto* const items = scratch.take<Keyed<Key>>(end - begin);
  const int64_t inside =
      HWY_DYNAMIC_DISPATCH(locate_points)(call, points, key_shifts(call.grid), begin, end, items);
  const auto sorted = radix_sort(std::span(items, inside), scratch.take<Keyed<Key>>(inside));
  std::transform(sorted.begin(), sorted.end(), work.rows + begin,
                 [](const Keyed<Key>& item) { return static_cast<int32_t>(item.index); });
  const auto key_at = [sorted](int64_t i) { return sorted[i].key; };
  return find_groups(inside, key_at, begin, work.keys + begin, work.voxels + begin);
}

/// Returns the number of voxels, which it leaves at the front, with their keys in the whole batch.
int64_t group_batch(const Context& context, const backend::Voxelize& call, const ConstView& points,
                    const Workspace& work) {
  const int64_t sweeps = call.grid[0];
  Scratch scratch(context);
  auto* const counts = scratch.take<int64_t>(sweeps);
  const std::array<int, 3> shifts = key_shifts(call.grid);
  const bool has_32_bit_keys = shifts[0] <= 32 && shifts[1] < 32;  // A shift by 32 is undefined.
  const auto group = has_32_bit_keys ? group_sweep<uint32_t> : group_sweep<uint64_t>;
  constexpr int64_t kPointCostBytes = 200;  // In memory traffic, mostly for the sort. Rough.
  const int workers = workers_for(context, sweeps, kPointCostBytes * points.shape[0]);
  parallel_for(context, workers, sweeps, [&](int64_t sweep, int /*worker*/) {
    const int64_t count = group(context, call, points, sweep, work);
    const bool is_final = call.sorted && count <= call.max_voxels;
    counts[sweep] = is_final ? count : keep_earliest(context, call, sweep, work, count);
  });
  const auto max_points = static_cast<int32_t>(call.max_points.value_or(backend::kMaxSites));
  int64_t total = 0;
  for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
    const int64_t first_key = sweep << shifts[0];
    for (int64_t i = call.offsets[sweep], end = i + counts[sweep]; i < end; ++i, ++total) {
      work.keys[total] = first_key + work.keys[i];
      work.voxels[total] = {work.voxels[i].start, std::min(work.voxels[i].size, max_points)};
    }
  }
  return total;
}

/// A point is usually too short to be worth a call of memcpy.
void copy_point(const std::byte* from, std::byte* to, int64_t bytes) {
  constexpr int64_t kPiece = 16;  // Bytes: one vector move, and one point of four floats.
  if (bytes < kPiece || bytes > 2 * kPiece) {
    std::memcpy(to, from, bytes);
  } else {
    std::memcpy(to, from, kPiece);
    if (bytes > kPiece) std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
  }
}

template <int kColumns>
void write_coords(std::span<const int64_t> keys, const std::array<int, 3> shifts, int32_t* coords) {
  for (const int64_t key : keys) {
    const auto field = [key](int high, int low) {
      return static_cast<int32_t>((key & ((int64_t{1} << high) - 1)) >> low);
    };
    *coords++ = static_cast<int32_t>(key >> shifts[0]);
    if constexpr (kColumns == 4) *coords++ = field(shifts[0], shifts[1]);
    *coords++ = field(shifts[1], shifts[2]);
    *coords++ = field(shifts[2], 0);
  }
}

/// Fills in all but the coordinates, for the voxels from `first` on.
void describe_voxels(const ConstView& points, const int32_t* rows, std::span<const Group> voxels,
                     int64_t first, sparse::Voxels& result) {
  const int64_t count = std::ssize(voxels);
  reduce_groups(points, rows, voxels, sparse::Reduce::Mean,
                result.tensor.values.view().sliced(0, first, first + count));
  std::transform(voxels.begin(), voxels.end(), &result.counts.elements<int32_t>()[first],
                 [](const Group& voxel) { return voxel.size; });

  int32_t* const point_voxel = result.point_voxel.elements<int32_t>().data();
  const auto for_each_point = [&](const auto& visit) {
    const auto member = [=](int32_t voxel, int32_t index, int32_t slot = 0) {
      const int32_t point = rows[index];
      point_voxel[point] = static_cast<int32_t>(first + voxel);
      visit(voxel, slot, point);
    };
    for_each_member(voxels, member, member);
  };
  if (!result.points) return for_each_point([](int32_t, int32_t, int32_t) {});
  const int64_t point_bytes = points.shape[1] * size_of(points.dtype);
  const int64_t voxel_bytes = result.points->shape()[1] * point_bytes;
  const std::byte* const source = address_of(points);
  std::byte* const slots = address_of(result.points->view()) + first * voxel_bytes;
  std::memset(slots, 0, count * voxel_bytes);
  for_each_point([=](int32_t voxel, int32_t slot, int32_t point) {
    copy_point(source + point * point_bytes, slots + voxel * voxel_bytes + slot * point_bytes,
               point_bytes);
  });
}

}  // namespace

template <>
sparse::Voxels kernel(const Context& context, const backend::Voxelize& call) {
  Scratch scratch(context);
  const ConstView points = dense_input(context, call.points, scratch);
  const int64_t point_count = points.shape[0];
  const Workspace work{scratch.take<int64_t>(point_count), scratch.take<int32_t>(point_count),
                       scratch.take<Group>(point_count)};
  const int64_t count = group_batch(context, call, points, work);

  sparse::Voxels result;
  result.tensor.coords = Tensor(context, {count, call.columns}, DType::Int32);
  result.tensor.values = Tensor(context, {count, points.shape[1]}, points.dtype);
  result.counts = Tensor(context, {count}, DType::Int32);
  result.point_voxel = Tensor(context, {point_count}, DType::Int32);
  std::fill_n(result.point_voxel.elements<int32_t>().data(), point_count, -1);
  int64_t work_bytes = 64 * point_count;
  if (call.max_points) {
    result.points = Tensor(context, {count, *call.max_points, points.shape[1]}, points.dtype);
    work_bytes += result.points->size() * size_of(points.dtype);
  }
  parallel_for_ranges(context, count, kGroupsAtOnce, work_bytes, [&](int64_t first, int64_t size) {
    const auto write = call.columns == 4 ? write_coords<4> : write_coords<3>;
    write(std::span(work.keys + first, size), key_shifts(call.grid),
          &result.tensor.coords.elements<int32_t>()[first * call.columns]);
    describe_voxels(points, work.rows, std::span(work.voxels + first, size), first, result);
  });
  return result;
}

}  // namespace foveal::cpu
#endif
