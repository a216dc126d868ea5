// Variants: Float32 Float64 Float16 BFloat16

/// The elements per block. A rough estimate: a thread has eight loads in flight.
#define DECODE_TILE 2048

FUNCTION real read_number(FLAT_INPUT(void, buffer), i64 position) {
  const i64 offset = offset_in(buffer_axes, position);
  const i64 dtype = buffer_axes.dtype;
  if (dtype <= BFLOAT16) return read_real(buffer, dtype, offset);
  if (dtype == INT8) return (real)((GLOBAL const i8*)buffer)[offset];
  if (dtype == INT16) return (real)((GLOBAL const i16*)buffer)[offset];
  if (dtype == UINT8) return (real)((GLOBAL const u8*)buffer)[offset];
  if (dtype == UINT16) return (real)((GLOBAL const u16*)buffer)[offset];
  if (dtype == UINT32) return (real)((GLOBAL const u32*)buffer)[offset];
  if (dtype == UINT64) return (real)((GLOBAL const u64*)buffer)[offset];
  return (real)read_index(buffer, dtype, offset);
}

FUNCTION real larger_or_nan(real a, real b) { return b > a || b != b ? b : a; }

/// Gives thread 0 the largest of the block's values.
FUNCTION real block_maximum(SHARED_POINTER real* values, real value) {
  values[thread_index()] = value;
  SYNC_THREADS();
  if (thread_index() < 16) {
    for (i32 i = thread_index(); i < BLOCK_THREADS; i += 16)
      value = larger_or_nan(value, values[i]);
    values[thread_index()] = value;
  }
  SYNC_THREADS();
  if (thread_index() == 0) {
    for (i32 i = 1; i < 16; ++i) value = larger_or_nan(value, values[i]);
  }
  return value;
}

FUNCTION real activated(element stored, Flag logits) {
  return logits ? divide(1, 1 + exp(-widen(stored))) : widen(stored);
}

/// One block per tile of elements, whose largest magnitude it leaves in `maxima`. The box fields
/// are few and costly, so a second pass over shared memory spreads them over all threads.
KERNEL decode_heads(FLAT_INPUT(element, x), FLAT_INPUT(void, grid), FLAT_INPUT(void, stride),
                    FLAT_INPUT(void, anchors), FLAT_OUTPUT(element, out), Flag are_dense, i64 count,
                    i64 fields, Scalar offset, Flag logits, Flag has_maxima, GLOBAL real* maxima) {
  SHARED real tile[DECODE_TILE];
  SHARED real magnitudes[BLOCK_THREADS];
  const i32 thread = thread_index();
  const i64 first = block_index() * DECODE_TILE;
  const i32 size = (i32)min_of(count - first, DECODE_TILE);
  if (are_dense) {
    GLOBAL const element* from = x + x_axes.first + first;
    element stored[DECODE_TILE / BLOCK_THREADS];
    UNROLL for (i32 k = 0; k < DECODE_TILE / BLOCK_THREADS; ++k) {
      stored[k] = from[min_of(k * BLOCK_THREADS + thread, size - 1)];
    }
    UNROLL for (i32 k = 0; k < DECODE_TILE / BLOCK_THREADS; ++k) {
      tile[k * BLOCK_THREADS + thread] = activated(stored[k], logits);
    }
  } else {
    for (i32 i = thread; i < size; i += BLOCK_THREADS) {
      tile[i] = activated(x[offset_in(x_axes, first + i)], logits);
    }
  }
  SYNC_THREADS();
  const i32 field = thread % 4;
  for (i64 row = first / fields + thread / 4; row * fields + field < first + size;
       row += BLOCK_THREADS / 4) {
    const i64 at = row * fields + field - first;
    if (at < 0) continue;
    const i64 pair = 2 * row + (field & 1);
    const real twice = 2 * tile[at];
    tile[at] = field < 2 ? (twice - real_of(offset) + read_number(PASS(grid), pair)) *
                               read_number(PASS(stride), pair)
                         : twice * twice * read_number(PASS(anchors), pair);
  }
  SYNC_THREADS();
  real largest = 0;
  if (are_dense && !has_maxima) {
    UNROLL for (i32 k = 0; k < DECODE_TILE / BLOCK_THREADS; ++k) {
      const i32 i = k * BLOCK_THREADS + thread;
      if (i < size) out[out_axes.first + first + i] = narrow(tile[i]);
    }
  } else {
    for (i32 i = thread; i < size; i += BLOCK_THREADS) {
      const element stored = narrow(tile[i]);
      out[are_dense ? out_axes.first + first + i : offset_in(out_axes, first + i)] = stored;
      largest = larger_or_nan(largest, fabs(widen(stored)));
    }
  }
  if (!has_maxima) return;
  largest = block_maximum(magnitudes, largest);
  if (thread == 0) maxima[block_index()] = largest;
}

// Variants: Float32 Float64

KERNEL merge_maxima(GLOBAL const real* maxima, i64 count, OUTPUT(real, out)) {
  SHARED real magnitudes[BLOCK_THREADS];
  real largest = 0;
  for (i64 i = thread_index(); i < count; i += BLOCK_THREADS) {
    largest = larger_or_nan(largest, maxima[i]);
  }
  largest = block_maximum(magnitudes, largest);
  if (thread_index() == 0) AT1(out, 0) = largest;
}
