// A stable merge sort of 64-bit keys, in which each key finds its position by counting the keys of
// the other runs that go before it. Half a million keys take four launches, where a radix sort
// without warp instructions would take dozens. A thread interleaves its binary searches, so that
// their memory latencies overlap.

/// The keys that a block sorts in shared memory, and the runs that one launch merges. Both are
/// powers of two, and rough estimates: larger ones save launches, and take more registers.
#define SORT_TILE 1024
#define MERGE_WAYS 8
#define KEYS_PER_THREAD (SORT_TILE / BLOCK_THREADS)

/// The values that a vendor's sort carries along with the keys.
KERNEL write_indices(GLOBAL i32* indices, i64 count) {
  if (global_thread_index() < count) indices[global_thread_index()] = (i32)global_thread_index();
}

/// Equal keys go first if they come from the left.
FUNCTION bool goes_before(u64 other, u64 key, bool is_left) {
  return other < key || (is_left && other == key);
}

/// Sorts each tile in place, and notes where each key came from.
KERNEL sort_tiles(GLOBAL u64* keys, GLOBAL i32* origins, i64 count) {
  SHARED u64 tile[SORT_TILE];
  const i64 first = block_index() * SORT_TILE;
  const i32 size = (i32)min_of(count - first, SORT_TILE);
  u64 own[KEYS_PER_THREAD];
  i32 positions[KEYS_PER_THREAD];
  UNROLL for (i32 k = 0; k < KEYS_PER_THREAD; ++k) {
    positions[k] = k * BLOCK_THREADS + thread_index();
    own[k] = positions[k] < size ? keys[first + positions[k]] : NO_KEY;
  }
  for (i32 width = 1; width < size; width *= 2) {
    SYNC_THREADS();
    UNROLL for (i32 k = 0; k < KEYS_PER_THREAD; ++k) tile[positions[k]] = own[k];
    SYNC_THREADS();
    i32 found[KEYS_PER_THREAD];
    UNROLL for (i32 k = 0; k < KEYS_PER_THREAD; ++k) found[k] = (positions[k] ^ width) & -width;
    // The last step is of one key, twice.
    for (i32 span = width; span > 0; span /= 2) {
      const i32 step = max_of(span / 2, 1);
      UNROLL for (i32 k = 0; k < KEYS_PER_THREAD; ++k) {
        if (goes_before(tile[found[k] + step - 1], own[k], positions[k] & width)) found[k] += step;
      }
    }
    UNROLL for (i32 k = 0; k < KEYS_PER_THREAD; ++k) {
      positions[k] = (positions[k] & ~width) + found[k] - ((positions[k] ^ width) & -width);
    }
  }
  UNROLL for (i32 k = 0; k < KEYS_PER_THREAD; ++k) {
    if (positions[k] >= size) continue;
    keys[first + positions[k]] = own[k];
    origins[first + positions[k]] = (i32)first + k * BLOCK_THREADS + thread_index();
  }
}

/// Merges each MERGE_WAYS neighbouring runs of `width` keys, a power of two. One thread per key.
KERNEL merge_runs(GLOBAL const u64* keys, GLOBAL const i32* origins, i64 count, i64 width,
                  GLOBAL u64* merged_keys, GLOBAL i32* merged_origins) {
  const i64 i = global_thread_index();
  if (i >= count) return;
  const u64 key = keys[i];
  const i64 first = i & -(MERGE_WAYS * width);
  const i64 own_start = i & -width;
  u32 found[MERGE_WAYS];
  u32 ends[MERGE_WAYS];
  i64 position = first + i - own_start;
  UNROLL for (i32 way = 0; way < MERGE_WAYS; ++way) {
    const i64 start = min_of(first + way * width, count);
    found[way] = (u32)start;
    ends[way] = (u32)(start == own_start ? start : min_of(start + width, count));
    position -= start;
  }
  for (u32 step = (u32)width; step > 0; step /= 2) {
    UNROLL for (i32 way = 0; way < MERGE_WAYS; ++way) {
      const u32 probe = found[way] + step - 1;
      const u64 other = keys[probe < ends[way] ? probe : (u32)i];
      if (probe < ends[way] && goes_before(other, key, probe < (u32)i)) found[way] += step;
    }
  }
  UNROLL for (i32 way = 0; way < MERGE_WAYS; ++way) position += found[way];
  merged_keys[position] = key;
  merged_origins[position] = origins[i];
}
