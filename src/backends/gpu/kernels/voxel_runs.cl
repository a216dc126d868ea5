// The steps of voxelize on the sorted keys, where a voxel is a run and its points are in order.

#include "keys.cl"

/// The scan of `firsts` numbers the voxels in the order in which they appear.
KERNEL flag_first_points(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count,
                         GLOBAL i32* firsts) {
  if (item_index() < count) firsts[sorted[item_index()]] = starts_run(keys, item_index());
}

KERNEL flag_kept_voxels(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count, i64 max_voxels,
                        GLOBAL const i32* firsts, GLOBAL const i64* offsets, i64 sweeps,
                        GLOBAL i32* places) {
  const i64 i = item_index();
  if (i >= count) return;
  bool is_kept = starts_run(keys, i);
  if (is_kept && max_voxels < count) {
    is_kept = firsts[sorted[i]] - firsts[offsets[item_of(offsets, sweeps, sorted[i])]] < max_voxels;
  }
  places[i] = is_kept;
}

KERNEL assign_points(GLOBAL const u64* keys, GLOBAL const i32* sorted, i64 count,
                     GLOBAL const i32* places, i64 max_points, Lattice lattice,
                     GLOBAL i32* point_voxel, GLOBAL i32* heads, GLOBAL i32* counts,
                     OUTPUT(u8, coords)) {
  const i64 i = item_index();
  if (i >= count) return;
  const u64 key = keys[i];
  const i64 head = starts_run(keys, i) ? i : lower_bound(keys, i, key);
  const i32 voxel = places[head] != places[head + 1] ? places[head] : -1;
  point_voxel[sorted[i]] = i - head < max_points ? voxel : -1;
  if (voxel < 0 || (i + 1 < count && keys[i + 1] == key)) return;
  heads[voxel] = (i32)head;
  counts[voxel] = (i32)MIN(i + 1 - head, max_points);
  store_site(PASS(coords), voxel, key, lattice);
}
