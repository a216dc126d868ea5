// Variants: UINT8 UINT16 UINT32 UINT64

/// Copies between views of one shape. An element is `parts` of the variant's type, which lets
/// bytes carry elements that are not aligned.
KERNEL copy_elements(GLOBAL const element* source, Walk source_walk, GLOBAL element* target,
                     Walk target_walk, i64 count, i64 parts) {
  if (item_index() >= count) return;
  const i64 from = offset_in(source_walk, item_index());
  const i64 to = offset_in(target_walk, item_index());
  for (i32 part = 0; part < parts; ++part) target[to + part] = source[from + part];
}
