// Variants: Float32 Float64

// One thread per box. The arrays' types may differ, and so are read at run time. `is_vectorized`
// says that all are made of RealQuads.

#include "backends/gpu/boxes/write_real.cl"

typedef OF_REAL(BoxAxis) FieldPair;

/// A box's fields 0 and 2, and 1 and 3.
typedef struct {
  FieldPair x;
  FieldPair y;
} BoxFields;

typedef struct {
  Scalar variances[4];  ///< For all priors, unless they have their own.
  Scalar max_log_scale;
  i32 has_prior_variances;
  i32 inclusive;
} BoxCoder;

FUNCTION BoxFields fields_of(RealQuad values) {
  const BoxFields fields = {{values.at[0], values.at[2]}, {values.at[1], values.at[3]}};
  return fields;
}

FUNCTION BoxFields read_fields(FLAT_INPUT(void, boxes), i64 box, bool is_vectorized) {
  const i64 offset = offset_in(boxes_axes, 4 * box);
  RealQuad values;
  if (is_vectorized) {
    values = *(GLOBAL const RealQuad*)((GLOBAL const real*)boxes + offset);
  } else {
    UNROLL for (i32 i = 0; i < 4; ++i) {
      values.at[i] = read_real(boxes, boxes_axes.dtype, offset + i * STRIDE(boxes, 0));
    }
  }
  return fields_of(values);
}

FUNCTION void write_fields(FieldPair x, FieldPair y, FLAT_OUTPUT(void, out), i64 box,
                           bool is_vectorized) {
  const i64 offset = offset_in(out_axes, 4 * box);
  const RealQuad values = {{x.first, y.first, x.second, y.second}};
  if (is_vectorized) {
    *(GLOBAL RealQuad*)((GLOBAL real*)out + offset) = values;
  } else {
    UNROLL for (i32 i = 0; i < 4; ++i) {
      write_real(out, out_axes.dtype, offset + i * STRIDE(out, 0), values.at[i]);
    }
  }
}

KERNEL convert_boxes(FLAT_INPUT(void, boxes), BoxFormat from, BoxFormat to, FLAT_OUTPUT(void, out),
                     i64 count, Flag is_vectorized) {
  const i64 box = global_thread_index();
  if (box >= count) return;
  const BoxFields given = read_fields(PASS(boxes), box, is_vectorized);
  write_fields(convert_axis(from, to, given.x.first, given.x.second),
               convert_axis(from, to, given.y.first, given.y.second), PASS(out), box,
               is_vectorized);
}

KERNEL code_boxes(FLAT_INPUT(void, values), FLAT_INPUT(void, priors), FLAT_INPUT(void, variances),
                  BoxCoder coder, Flag decodes, FLAT_OUTPUT(void, out), i64 count,
                  Flag is_vectorized) {
  const i64 box = global_thread_index();
  if (box >= count) return;
  const BoxFields value = read_fields(PASS(values), box, is_vectorized);
  const BoxFields prior = read_fields(PASS(priors), box, is_vectorized);
  RealQuad constants;
  UNROLL for (i32 i = 0; i < 4; ++i) constants.at[i] = real_of(coder.variances[i]);
  BoxFields variance = fields_of(constants);
  if (coder.has_prior_variances) variance = read_fields(PASS(variances), box, is_vectorized);
  const real extra = coder.inclusive ? 1 : 0;
  BoxFields result;
  if (decodes) {
    result.x = decode_axis(value.x, prior.x, variance.x, extra, real_of(coder.max_log_scale));
    result.y = decode_axis(value.y, prior.y, variance.y, extra, real_of(coder.max_log_scale));
  } else {
    result.x = encode_axis(value.x, prior.x, variance.x, extra);
    result.y = encode_axis(value.y, prior.y, variance.y, extra);
  }
  write_fields(result.x, result.y, PASS(out), box, is_vectorized);
}
