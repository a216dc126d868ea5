/// One thread per four words.
KERNEL fill_words(GLOBAL u32* words, i64 count, i64 value) {
  UNROLL for (i32 k = 0; k < 4; ++k) {
    const i64 i = (4 * block_index() + k) * BLOCK_THREADS + thread_index();
    if (i < count) words[i] = (u32)value;
  }
}

/// Host data that is passed by value. With the other parameters, it fits kMaxArgumentBytes.
typedef struct {
  u32 words[240];
} InlineData;

KERNEL write_inline_data(GLOBAL u32* words, i64 first, i64 count, InlineData data) {
  if (thread_index() < count) words[first + thread_index()] = data.words[thread_index()];
}

// Variants: UInt8 UInt16 UInt32 UInt64

/// Copies between views of one shape. An element is `parts` of the variant's type, which lets
/// bytes carry elements that are not aligned.
KERNEL copy_elements(FLAT_INPUT(element, source), FLAT_OUTPUT(element, target), i64 count,
                     i64 parts) {
  if (global_thread_index() >= count) return;
  const i64 from = offset_in(source_axes, global_thread_index());
  const i64 to = offset_in(target_axes, global_thread_index());
  for (i32 part = 0; part < parts; ++part) target[to + part] = source[from + part];
}
