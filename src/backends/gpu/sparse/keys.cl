#pragma once

/// A grid's extents (n, z, y, x). A site's key is its position in row-major order.
typedef struct {
  i64 extents[4];
} SiteGrid;

/// The first of the sorted keys that is not below `key`.
FUNCTION i64 lower_bound_of(GLOBAL const u64* keys, i64 count, u64 key) {
  i64 first = 0;
  PARTITION_POINT(i64, first, count, keys[middle] < key);
  return first;
}

FUNCTION bool starts_run(GLOBAL const u64* keys, i64 i) {
  return keys[i] != NO_KEY && (i == 0 || keys[i - 1] != keys[i]);
}

FUNCTION void site_of(u64 key, SiteGrid grid, i64* site) {
  UNROLL for (i32 axis = 3; axis > 0; --axis) {
    site[axis] = (i64)(key % grid.extents[axis]);
    key /= grid.extents[axis];
  }
  site[0] = (i64)key;
}

/// NO_KEY outside the grid.
FUNCTION u64 key_of(const i64* site, SiteGrid grid) {
  u64 key = 0;
  bool is_inside = true;
  UNROLL for (i32 axis = 0; axis < 4; ++axis) {
    is_inside = is_inside && (u64)site[axis] < (u64)grid.extents[axis];
    key = key * grid.extents[axis] + site[axis];
  }
  return is_inside ? key : NO_KEY;
}

/// Coordinates with three columns have no z.
FUNCTION void store_site(OUTPUT(void, coords), i64 row, u64 key, SiteGrid grid) {
  i64 site[4];
  site_of(key, grid, site);
  UNROLL for (i32 axis = 0; axis < 4; ++axis) {
    if (axis == 1 && SHAPE(coords, 1) == 3) continue;
    const i64 at = OFFSET2(coords, row, axis == 0 ? 0 : axis + SHAPE(coords, 1) - 4);
    if (coords_axes.dtype == INT32) {
      ((GLOBAL i32*)coords)[at] = (i32)site[axis];
    } else {
      ((GLOBAL i64*)coords)[at] = site[axis];
    }
  }
}
