// NOLINTBEGIN(modernize-use-using)

/// The numbers of a YoloPostprocess and of one of its grids.
typedef struct {
  i64 rows;  ///< Of all grids.
  i64 first_row;
  i32 coding;
  i32 logits;
  i32 multi_label;
  i32 has_row_offsets;
  f32 threshold;
  f32 stride;
  f32 anchor_width;
  f32 anchor_height;
  f32 unit_width;
  f32 unit_height;
} Head;

// NOLINTEND(modernize-use-using)
