// A stable merge sort of 64-bit keys, in which each key finds its own place by counting the keys of
// the other runs that go before it. Half a million keys take four launches, where a radix sort
// without warp instructions would take dozens. Searches go side by side to share their waits.

#define KEYS_OF_LANE (SORT_TILE / GROUP_SIZE)

/// Equal keys go first if they come from the left.
FUNCTION bool goes_before(u64 other, u64 key, bool is_left) {
  return other < key || (is_left && other == key);
}

/// Sorts each tile in place, and notes where each key came from.
KERNEL sort_tiles(GLOBAL u64* keys, GLOBAL i32* origins, i64 count) {
  SHARED u64 tile[SORT_TILE];
  const i64 first = group_index() * SORT_TILE;
  const i32 size = (i32)MIN(count - first, SORT_TILE);
  u64 own[KEYS_OF_LANE];
  i32 places[KEYS_OF_LANE];
  UNROLL for (i32 k = 0; k < KEYS_OF_LANE; ++k) {
    places[k] = k * GROUP_SIZE + lane_index();
    own[k] = places[k] < size ? keys[first + places[k]] : NO_KEY;
  }
  for (i32 width = 1; width < size; width *= 2) {
    SYNC_GROUP();
    UNROLL for (i32 k = 0; k < KEYS_OF_LANE; ++k) tile[places[k]] = own[k];
    SYNC_GROUP();
    i32 found[KEYS_OF_LANE];
    UNROLL for (i32 k = 0; k < KEYS_OF_LANE; ++k) found[k] = (places[k] ^ width) & -width;
    // The last step is of one key, twice.
    for (i32 span = width; span > 0; span /= 2) {
      const i32 step = MAX(span / 2, 1);
      UNROLL for (i32 k = 0; k < KEYS_OF_LANE; ++k) {
        if (goes_before(tile[found[k] + step - 1], own[k], places[k] & width)) found[k] += step;
      }
    }
    UNROLL for (i32 k = 0; k < KEYS_OF_LANE; ++k) {
      places[k] = (places[k] & ~width) + found[k] - ((places[k] ^ width) & -width);
    }
  }
  UNROLL for (i32 k = 0; k < KEYS_OF_LANE; ++k) {
    if (places[k] >= size) continue;
    keys[first + places[k]] = own[k];
    origins[first + places[k]] = (i32)first + k * GROUP_SIZE + lane_index();
  }
}

/// Merges each MERGE_WAYS neighbouring runs of `width` keys, a power of two. One item a key.
KERNEL merge_runs(GLOBAL const u64* keys, GLOBAL const i32* origins, i64 count, i64 width,
                  GLOBAL u64* merged_keys, GLOBAL i32* merged_origins) {
  const i64 i = item_index();
  if (i >= count) return;
  const u64 key = keys[i];
  const i64 first = i & -(MERGE_WAYS * width);
  const i64 own_start = i & -width;
  u32 found[MERGE_WAYS];
  u32 ends[MERGE_WAYS];
  i64 place = first + i - own_start;
  UNROLL for (i32 way = 0; way < MERGE_WAYS; ++way) {
    const i64 start = MIN(first + way * width, count);
    found[way] = (u32)start;
    ends[way] = (u32)(start == own_start ? start : MIN(start + width, count));
    place -= start;
  }
  for (u32 step = (u32)width; step > 0; step /= 2) {
    UNROLL for (i32 way = 0; way < MERGE_WAYS; ++way) {
      const u32 probe = found[way] + step - 1;
      const u64 other = keys[probe < ends[way] ? probe : (u32)i];
      if (probe < ends[way] && goes_before(other, key, probe < (u32)i)) found[way] += step;
    }
  }
  UNROLL for (i32 way = 0; way < MERGE_WAYS; ++way) place += found[way];
  merged_keys[place] = key;
  merged_origins[place] = origins[i];
}
