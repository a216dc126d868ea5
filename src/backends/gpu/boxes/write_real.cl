#pragma once

/// The counterpart of read_real, for the variants Float32 and Float64.
FUNCTION void write_real(GLOBAL void* buffer, i64 dtype, i64 offset, real value) {
  if (dtype == VARIANT) {
    ((GLOBAL real*)buffer)[offset] = value;
  } else if (dtype == FLOAT32) {
    ((GLOBAL f32*)buffer)[offset] = (f32)value;
  } else {
    ((GLOBAL u16*)buffer)[offset] =
        dtype == FLOAT16 ? f16_of_f32((f32)value) : bf16_of_f32((f32)value);
  }
}
