// Variants: Float32 Float64 Float16 BFloat16
// Voxelize and coalesce sort rows by their cells' keys, so that a cell is a run of them, in their
// input order. `sorted` is the rows in that order, and `heads` is where each kept run starts in it.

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

/// One thread per element of `out`.
KERNEL reduce_runs(INPUT(element, values), GLOBAL const i32* sorted, GLOBAL const i32* heads,
                   GLOBAL const i32* counts, Flag is_mean, Flag is_max, OUTPUT(element, out)) {
  const i64 run = global_thread_index() / SHAPE(out, 1);
  const i64 column = global_thread_index() - run * SHAPE(out, 1);
  if (run >= SHAPE(out, 0)) return;
  GLOBAL const i32* own = sorted + heads[run];
  widest result = widen(AT2(values, own[0], column));
  for (i32 i = 1; i < counts[run]; ++i) {
    const widest value = widen(AT2(values, own[i], column));
    result = !is_max ? result + value : value > result || value != value ? value : result;
  }
  AT2(out, run, column) = narrow((real)(is_mean ? result / counts[run] : result));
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

KERNEL key_rows(INPUT(void, coords), SiteGrid grid, GLOBAL u64* keys, GLOBAL u32* first_outside) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(coords, 0)) return;
  keys[row] = key_at(PASS(coords), row, grid);
  if (keys[row] == NO_KEY) atomicMin(first_outside, (u32)row);
}

FUNCTION bool starts_run(GLOBAL const u64* keys, i64 i) {
  return keys[i] != NO_KEY && (i == 0 || keys[i - 1] != keys[i]);
}

/// The scan of `firsts` numbers the voxels in the order in which they appear.
KERNEL flag_first_points(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count,
                         GLOBAL i32* firsts) {
  if (global_thread_index() < count)
    firsts[sorted[global_thread_index()]] = starts_run(keys, global_thread_index());
}

KERNEL flag_kept_runs(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count, i64 max_voxels,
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

/// `positions` is the scan of those flags. Gives each row its run, or -1 if it is not kept.
KERNEL list_runs(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count,
                 GLOBAL const i32* positions, i64 max_length, SiteGrid grid, GLOBAL i32* row_runs,
                 GLOBAL i32* heads, GLOBAL i32* counts, OUTPUT(void, coords)) {
  const i64 i = global_thread_index();
  if (i >= count) return;
  const u64 key = keys[i];
  if (key == NO_KEY) {
    row_runs[sorted[i]] = -1;
    return;
  }
  // Most runs are short, so the search for the head starts nearby.
  i64 reach = 1;
  while (reach <= i && keys[i - reach] == key) reach *= 2;
  i64 head = max_of(i - reach + 1, 0);
  PARTITION_POINT(i64, head, i - reach / 2, keys[middle] < key);
  const i32 run = positions[head] != positions[head + 1] ? positions[head] : -1;
  row_runs[sorted[i]] = i - head < max_length ? run : -1;
  if (run < 0 || (i + 1 < count && keys[i + 1] == key)) return;
  heads[run] = (i32)head;
  counts[run] = (i32)min_of(i + 1 - head, max_length);
  store_key(PASS(coords), run, key, grid);
}
