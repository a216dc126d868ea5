// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16

#include "yolo_decode.h"

FUNCTION real read_number(GLOBAL const u8* buffer, Walk walk, i64 position) {
  const i64 offset = offset_in(walk, position);
  switch (walk.dtype) {
    case INT8:
      return (real)((GLOBAL const i8*)buffer)[offset];
    case INT16:
      return (real)((GLOBAL const i16*)buffer)[offset];
    case INT32:
    case INT64:
      return (real)read_index(buffer, walk.dtype, offset);
    case UINT8:
      return (real)buffer[offset];
    case UINT16:
      return (real)((GLOBAL const u16*)buffer)[offset];
    case UINT32:
      return (real)((GLOBAL const u32*)buffer)[offset];
    case UINT64:
      return (real)((GLOBAL const u64*)buffer)[offset];
    default:
      return read_real(buffer, walk.dtype, offset);
  }
}

FUNCTION real larger_or_nan(real a, real b) { return b > a || b != b ? b : a; }

/// Gives lane 0 the largest of the group's values.
FUNCTION real group_maximum(SHARED_POINTER real* values, real value) {
  values[lane_index()] = value;
  SYNC_GROUP();
  if (lane_index() < 16) {
    for (i32 i = lane_index(); i < GROUP_SIZE; i += 16) value = larger_or_nan(value, values[i]);
    values[lane_index()] = value;
  }
  SYNC_GROUP();
  if (lane_index() == 0) {
    for (i32 i = 1; i < 16; ++i) value = larger_or_nan(value, values[i]);
  }
  return value;
}

FUNCTION real activated(element stored, i64 logits) {
  return logits ? divide(1, 1 + exp(-widen(stored))) : widen(stored);
}

/// One group a tile of elements, whose largest magnitude it leaves in `maxima`. The box fields are
/// few and costly, so they are shared out apart from the rest, through shared memory.
KERNEL decode_heads(GLOBAL const element* x, Walk x_walk, GLOBAL const u8* grid, Walk grid_walk,
                    GLOBAL const u8* stride, Walk stride_walk, GLOBAL const u8* anchors,
                    Walk anchors_walk, GLOBAL element* out, Walk out_walk, i64 are_dense, i64 count,
                    i64 fields, Number offset, i64 logits, i64 has_maxima, GLOBAL real* maxima) {
  SHARED real tile[DECODE_TILE];
  SHARED real magnitudes[GROUP_SIZE];
  const i32 lane = lane_index();
  const i64 first = group_index() * DECODE_TILE;
  const i32 size = (i32)MIN(count - first, DECODE_TILE);
  if (are_dense) {
    GLOBAL const element* from = x + x_walk.first + first;
    element stored[DECODE_TILE / GROUP_SIZE];
    UNROLL for (i32 k = 0; k < DECODE_TILE / GROUP_SIZE; ++k) {
      stored[k] = from[MIN(k * GROUP_SIZE + lane, size - 1)];
    }
    UNROLL for (i32 k = 0; k < DECODE_TILE / GROUP_SIZE; ++k) {
      tile[k * GROUP_SIZE + lane] = activated(stored[k], logits);
    }
  } else {
    for (i32 i = lane; i < size; i += GROUP_SIZE) {
      tile[i] = activated(x[offset_in(x_walk, first + i)], logits);
    }
  }
  SYNC_GROUP();
  const i32 field = lane % 4;
  for (i64 row = first / fields + lane / 4; row * fields + field < first + size;
       row += GROUP_SIZE / 4) {
    const i64 at = row * fields + field - first;
    if (at < 0) continue;
    const i64 pair = 2 * row + (field & 1);
    const real twice = 2 * tile[at];
    tile[at] = field < 2 ? (twice - real_of(offset) + read_number(grid, grid_walk, pair)) *
                               read_number(stride, stride_walk, pair)
                         : twice * twice * read_number(anchors, anchors_walk, pair);
  }
  SYNC_GROUP();
  real largest = 0;
  if (are_dense && !has_maxima) {
    UNROLL for (i32 k = 0; k < DECODE_TILE / GROUP_SIZE; ++k) {
      const i32 i = k * GROUP_SIZE + lane;
      if (i < size) out[out_walk.first + first + i] = narrow(tile[i]);
    }
  } else {
    for (i32 i = lane; i < size; i += GROUP_SIZE) {
      const element stored = narrow(tile[i]);
      out[are_dense ? out_walk.first + first + i : offset_in(out_walk, first + i)] = stored;
      largest = larger_or_nan(largest, fabs(widen(stored)));
    }
  }
  if (!has_maxima) return;
  largest = group_maximum(magnitudes, largest);
  if (lane == 0) maxima[group_index()] = largest;
}

KERNEL merge_maxima(GLOBAL const real* maxima, i64 count, OUTPUT(real, out)) {
  SHARED real magnitudes[GROUP_SIZE];
  real largest = 0;
  for (i64 i = lane_index(); i < count; i += GROUP_SIZE) {
    largest = larger_or_nan(largest, maxima[i]);
  }
  largest = group_maximum(magnitudes, largest);
  if (lane_index() == 0) AT1(out, 0) = largest;
}
