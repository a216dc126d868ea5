#pragma once

/// Stands for no row in an unsigned word, and is above every row.
#define NO_ROW (~0U)

/// A grid's extents (n, z, y, x). A site's key is its position in row-major order.
typedef struct {
  i64 extents[4];
} SiteGrid;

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
FUNCTION void load_site(INPUT(void, coords), i64 row, i64* site) {
  const i64 last = SHAPE(coords, 1) - 1;
  site[0] = INDEX2(coords, row, 0);
  site[1] = last == 3 ? INDEX2(coords, row, 1) : 0;
  site[2] = INDEX2(coords, row, last - 1);
  site[3] = INDEX2(coords, row, last);
}

FUNCTION u64 key_at(INPUT(void, coords), i64 row, SiteGrid grid) {
  i64 site[4];
  load_site(PASS(coords), row, site);
  return key_of(site, grid);
}

FUNCTION void store_site(OUTPUT(void, coords), i64 row, const i64* site) {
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

FUNCTION void store_key(OUTPUT(void, coords), i64 row, u64 key, SiteGrid grid) {
  i64 site[4];
  site_of(key, grid, site);
  store_site(PASS(coords), row, site);
}
