// Variants: Float32 Float64 Float16 BFloat16
// Points are sorted by their cells' keys, so that a voxel is a run of them, in their input order.
// `sorted` is the points in that order, and `heads` is where each voxel's run starts in it.

#include "backends/gpu/sparse/keys.cl"

FUNCTION i64 cell_along(real position, Scalar origin, Scalar size) {
  const real cell = floor(divide(position - real_of(origin), real_of(size)));
  return cell >= 0 && cell <= 0x1p24F ? (i64)cell : -1;
}

KERNEL key_points(INPUT(element, points), GLOBAL const i64* offsets, SiteGrid grid, Scalar left,
                  Scalar front, Scalar bottom, Scalar width, Scalar length, Scalar height,
                  GLOBAL u64* keys) {
  const i64 point = global_thread_index();
  if (point >= SHAPE(points, 0)) return;
  const i64 site[4] = {segment_of(offsets, grid.extents[0], point),
                       cell_along(widen(AT2(points, point, 2)), bottom, height),
                       cell_along(widen(AT2(points, point, 1)), front, length),
                       cell_along(widen(AT2(points, point, 0)), left, width)};
  keys[point] = key_of(site, grid);
}

#if HAS_FLOAT64
typedef f64 widest;
#else
typedef f32 widest;
#endif

KERNEL average_points(INPUT(element, points), GLOBAL const i32* sorted, GLOBAL const i32* heads,
                      GLOBAL const i32* counts, OUTPUT(element, means)) {
  const i64 voxel = global_thread_index() / SHAPE(means, 1);
  const i64 column = global_thread_index() - voxel * SHAPE(means, 1);
  if (voxel >= SHAPE(means, 0)) return;
  GLOBAL const i32* own = sorted + heads[voxel];
  widest sum = widen(AT2(points, own[0], column));
  for (i32 i = 1; i < counts[voxel]; ++i) sum += widen(AT2(points, own[i], column));
  AT2(means, voxel, column) = narrow((real)(sum / counts[voxel]));
}

KERNEL pad_points(INPUT(element, points), GLOBAL const i32* sorted, GLOBAL const i32* heads,
                  GLOBAL const i32* counts, OUTPUT(element, padded)) {
  const i64 column = global_thread_index() % SHAPE(padded, 2);
  const i64 slot = global_thread_index() / SHAPE(padded, 2) % SHAPE(padded, 1);
  const i64 voxel = global_thread_index() / SHAPE(padded, 2) / SHAPE(padded, 1);
  if (voxel >= SHAPE(padded, 0)) return;
  padded[OFFSET3(padded, voxel, slot, column)] =
      slot < counts[voxel] ? AT2(points, sorted[heads[voxel] + slot], column) : 0;
}

// Variants: Float32

/// The scan of `firsts` numbers the voxels in the order in which they appear.
KERNEL flag_first_points(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count,
                         GLOBAL i32* firsts) {
  if (global_thread_index() < count)
    firsts[sorted[global_thread_index()]] = starts_run(keys, global_thread_index());
}

KERNEL flag_kept_voxels(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count, i64 max_voxels,
                        GLOBAL const i32* firsts, GLOBAL const i64* offsets, i64 sweeps,
                        GLOBAL i32* positions) {
  const i64 i = global_thread_index();
  if (i >= count) return;
  bool is_kept = starts_run(keys, i);
  if (is_kept && max_voxels < count) {
    is_kept =
        firsts[sorted[i]] - firsts[offsets[segment_of(offsets, sweeps, sorted[i])]] < max_voxels;
  }
  positions[i] = is_kept;
}

KERNEL assign_points(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count,
                     GLOBAL const i32* positions, i64 max_points, SiteGrid grid,
                     GLOBAL i32* point_voxel, GLOBAL i32* heads, GLOBAL i32* counts,
                     OUTPUT(void, coords)) {
  const i64 i = global_thread_index();
  if (i >= count) return;
  const u64 key = keys[i];
  const i64 head = starts_run(keys, i) ? i : lower_bound_of(keys, i, key);
  const i32 voxel = positions[head] != positions[head + 1] ? positions[head] : -1;
  point_voxel[sorted[i]] = i - head < max_points ? voxel : -1;
  if (voxel < 0 || (i + 1 < count && keys[i + 1] == key)) return;
  heads[voxel] = (i32)head;
  counts[voxel] = (i32)min_of(i + 1 - head, max_points);
  store_site(PASS(coords), voxel, key, grid);
}
