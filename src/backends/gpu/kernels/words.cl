// Filling and summing arrays of 32-bit words.

#include "group.cl"

/// One item four words.
KERNEL fill_words(GLOBAL u32* words, i64 count, i64 value) {
  UNROLL for (i32 k = 0; k < 4; ++k) {
    const i64 i = (4 * group_index() + k) * GROUP_SIZE + lane_index();
    if (i < count) words[i] = (u32)value;
  }
}

KERNEL number_words(GLOBAL i32* words, i64 count) {
  if (item_index() < count) words[item_index()] = (i32)item_index();
}

KERNEL unpack_parcel(GLOBAL u32* words, i64 first, i64 count, Parcel parcel) {
  if (lane_index() < count) words[first + lane_index()] = parcel.words[lane_index()];
}

#define SCAN_RUN (SCAN_TILE / GROUP_SIZE)
// One word of padding in 32 keeps the lanes' runs in different banks.
#define SKEWED(i) ((i) + ((i) >> 5))

/// Replaces each value by the sum of those before it in its tile.
KERNEL scan_tiles(GLOBAL i32* values, i64 count, GLOBAL i32* tile_totals) {
  SHARED i32 tile[SKEWED(SCAN_TILE)];
  SHARED i32 scan_words[SCAN_WORDS];
  const i32 lane = lane_index();
  const i64 first = group_index() * SCAN_TILE;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    const i32 i = k * GROUP_SIZE + lane;
    tile[SKEWED(i)] = first + i < count ? values[first + i] : 0;
  }
  SYNC_GROUP();
  i32 own = 0;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) own += tile[SKEWED(lane * SCAN_RUN + k)];
  i32 total;
  i32 sum = sum_before(scan_words, own, &total);
  if (lane == 0) tile_totals[group_index()] = total;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    const i32 value = tile[SKEWED(lane * SCAN_RUN + k)];
    tile[SKEWED(lane * SCAN_RUN + k)] = sum;
    sum += value;
  }
  SYNC_GROUP();
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    const i32 i = k * GROUP_SIZE + lane;
    if (first + i < count) values[first + i] = tile[SKEWED(i)];
  }
}

KERNEL add_tile_starts(GLOBAL i32* values, i64 count, GLOBAL const i32* tile_starts) {
  if (item_index() < count) values[item_index()] += tile_starts[item_index() / SCAN_TILE];
}
