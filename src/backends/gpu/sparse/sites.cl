// Indexes and checks a caller's sites.

#include "backends/gpu/sparse/hash.cl"

/// Also readies the table and the findings for the next kernels.
KERNEL key_sites(INPUT(void, coords), SiteGrid grid, GLOBAL u64* keys, OUTPUT(void, copy),
                 GLOBAL u32* slots, i64 slot_count, GLOBAL Findings* findings) {
  clear_words(slots, slot_count);
  const i64 row = global_thread_index();
  const Findings none = {NO_ROW, NO_ROW, 0};
  if (row == 0) *findings = none;
  if (row >= SHAPE(coords, 0)) return;
  i64 site[4];
  load_site(PASS(coords), row, site);
  keys[row] = key_of(site, grid);
  if (row < SHAPE(copy, 0)) store_site(PASS(copy), row, site);
}

KERNEL insert_keys(GLOBAL const u64* keys, i64 count, GLOBAL u32* slots, i64 slot_count) {
  const i64 i = global_thread_index();
  if (i < count && keys[i] != NO_KEY) insert_key(keys, slots, slot_count, (u32)i);
}

KERNEL find_bad_sites(GLOBAL const u64* keys, i64 rows, GLOBAL const u32* slots, i64 slot_count,
                      GLOBAL u64* row_keys, GLOBAL u32* first_rows, GLOBAL Findings* findings,
                      FAULT(outside), FAULT(repeated)) {
  const i64 row = global_thread_index();
  if (row >= rows) return;
  const u32 first = find_key(keys, slots, slot_count, keys[row]);
  row_keys[row] = first == row ? keys[row] : NO_KEY;
  if (first == NO_ROW) {
    atomicMin(&findings->first_outside, (u32)row);
    REPORT_FAULT(outside, row);
  } else if (first != row) {
    first_rows[row] = first;
    atomicMin(&findings->first_repeat, (u32)row);
    REPORT_FAULT(repeated, row);
  }
}

/// Lowers `first_row` if the host waits for it, and else reports.
KERNEL find_different_site(INPUT(void, coords), INPUT(void, expected), Flag waits,
                           GLOBAL u32* first_row, FAULT(different)) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(coords, 0)) return;
  i64 site[4];
  i64 other[4];
  load_site(PASS(coords), row, site);
  load_site(PASS(expected), row, other);
  i64 differences = 0;
  UNROLL for (i32 axis = 0; axis < 4; ++axis) differences |= site[axis] ^ other[axis];
  if (differences == 0) return;
  if (waits) atomicMin(first_row, (u32)row);
  REPORT_FAULT(different, row);
}
