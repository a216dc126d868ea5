// Comes before every program. VARIANT is the DType that the program is being compiled for.

#include "arguments.h"

#define FLOAT32 0
#define FLOAT64 1
#define FLOAT16 2
#define BFLOAT16 3
#define INT8 4
#define INT16 5
#define INT32 6
#define INT64 7
#define UINT8 8
#define UINT16 9
#define UINT32 10
#define UINT64 11

// These treat NaN as std::min and std::max do.
#define MIN(a, b) ((b) < (a) ? (b) : (a))
#define MAX(a, b) ((a) < (b) ? (b) : (a))
#define CLAMP(value, low, high) ((value) < (low) ? (low) : (high) < (value) ? (high) : (value))

#define NO_KEY (~(u64)0)

FUNCTION i64 item_index() { return group_index() * GROUP_SIZE + lane_index(); }
FUNCTION i32 lowest_bit(u64 word) { return count_bits(~word & (word - 1)); }

FUNCTION f32 f32_of_bf16(u16 bits) { return f32_of_bits((u32)bits << 16); }

FUNCTION u16 bf16_of_f32(f32 value) {
  const u32 bits = bits_of_f32(value);
  return (u16)((value != value ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

// `element` is what the variant stores, and `real` what it computes in.
#if VARIANT == FLOAT64
typedef f64 real;
FUNCTION real real_of(Number number) { return f64_of_bits(number.wide_bits); }
FUNCTION real divide(real a, real b) { return a / b; }
#else
typedef f32 real;
FUNCTION real real_of(Number number) { return number.narrow; }
FUNCTION real divide(real a, real b) { return divide_f32(a, b); }
#endif

#if VARIANT == FLOAT16
typedef u16 element;
FUNCTION real widen(element stored) { return f32_of_f16(stored); }
FUNCTION element narrow(real value) { return f16_of_f32(value); }
#elif VARIANT == BFLOAT16
typedef u16 element;
FUNCTION real widen(element stored) { return f32_of_bf16(stored); }
FUNCTION element narrow(real value) { return bf16_of_f32(value); }
#elif VARIANT == UINT8
typedef u8 element;
#elif VARIANT == UINT16
typedef u16 element;
#elif VARIANT == UINT32
typedef u32 element;
#elif VARIANT == UINT64
typedef u64 element;
#else
typedef real element;
FUNCTION real widen(element stored) { return stored; }
FUNCTION element narrow(real value) { return value; }
#endif

/// Four neighbours that move in one access. The host's `has_quads` says where they may.
#if VARIANT == FLOAT16 || VARIANT == BFLOAT16 || VARIANT == UINT16
typedef u64 Quad;  // As an array, it would take twice the registers.
FUNCTION element part_of(Quad quad, i32 i) { return (element)(quad >> 16 * i); }
FUNCTION Quad quad_of(const element* parts) {
  return parts[0] | (u64)parts[1] << 16 | (u64)parts[2] << 32 | (u64)parts[3] << 48;
}
#else
typedef struct __attribute__((aligned(4 * sizeof(element)))) {
  element at[4];
} Quad;
FUNCTION element part_of(Quad quad, i32 i) { return quad.at[i]; }
FUNCTION Quad quad_of(const element* parts) {
  const Quad quad = {{parts[0], parts[1], parts[2], parts[3]}};
  return quad;
}
#endif

/// The first `count` of four elements that lie `stride` apart, and zeros after them.
FUNCTION Quad load_quad(GLOBAL const element* from, i64 stride, i64 count, bool is_packed) {
  element parts[4];
  UNROLL for (i32 i = 0; i < 4; ++i) parts[i] = !is_packed && i < count ? from[i * stride] : 0;
  Quad quad = quad_of(parts);
  if (is_packed && count > 0) quad = *(GLOBAL const Quad*)from;
  return quad;
}

FUNCTION void store_quad(Quad quad, GLOBAL element* to, i64 stride, i64 count, bool is_packed) {
  if (is_packed && count > 0) *(GLOBAL Quad*)to = quad;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    if (!is_packed && i < count) to[i * stride] = part_of(quad, i);
  }
}

#if VARIANT <= BFLOAT16
typedef struct __attribute__((aligned(16))) {
  real at[4];
} RealQuad;

FUNCTION RealQuad widen_quad(Quad quad) {
  RealQuad values;
  UNROLL for (i32 i = 0; i < 4; ++i) values.at[i] = widen(part_of(quad, i));
  return values;
}

FUNCTION RealQuad read_quad(GLOBAL const element* from, i64 stride, i64 count, bool is_packed) {
  return widen_quad(load_quad(from, stride, count, is_packed));
}

FUNCTION void write_quad(RealQuad values, GLOBAL element* to, i64 stride, i64 count,
                         bool is_packed) {
  element parts[4];
  UNROLL for (i32 i = 0; i < 4; ++i) parts[i] = narrow(values.at[i]);
  store_quad(quad_of(parts), to, stride, count, is_packed);
}
#endif

// A view is two parameters: its buffer and `name_axes`. ANY's type is known only at run time.
#define INPUT(type, name) GLOBAL const type *name, Axes name##_axes
#define OUTPUT(type, name) GLOBAL type *name, Axes name##_axes
#define ANY(name) INPUT(u8, name)
#define PASS(name) name, name##_axes

#define SHAPE(name, axis) name##_axes.shape[axis]
#define STRIDE(name, axis) name##_axes.strides[axis]
#define OFFSET1(name, i) (name##_axes.first + (i) * STRIDE(name, 0))
#define OFFSET2(name, i, j) (OFFSET1(name, i) + (j) * STRIDE(name, 1))
#define OFFSET3(name, i, j, k) (OFFSET2(name, i, j) + (k) * STRIDE(name, 2))
#define OFFSET4(name, i, j, k, l) (OFFSET3(name, i, j, k) + (l) * STRIDE(name, 3))
#define AT1(name, i) name[OFFSET1(name, i)]
#define AT2(name, i, j) name[OFFSET2(name, i, j)]
#define AT4(name, i, j, k, l) name[OFFSET4(name, i, j, k, l)]
#define REAL1(name, i) read_real(name, name##_axes.dtype, OFFSET1(name, i))
#define REAL2(name, i, j) read_real(name, name##_axes.dtype, OFFSET2(name, i, j))
#define REAL4(name, i, j, k, l) read_real(name, name##_axes.dtype, OFFSET4(name, i, j, k, l))
#define INDEX1(name, i) read_index(name, name##_axes.dtype, OFFSET1(name, i))
#define INDEX2(name, i, j) read_index(name, name##_axes.dtype, OFFSET2(name, i, j))

FUNCTION real read_real(GLOBAL const u8* buffer, i64 dtype, i64 offset) {
  if (dtype == FLOAT32) return ((GLOBAL const f32*)buffer)[offset];
#if HAS_FLOAT64
  if (dtype == FLOAT64) return (real)((GLOBAL const f64*)buffer)[offset];
#endif
  const u16 bits = ((GLOBAL const u16*)buffer)[offset];
  return dtype == FLOAT16 ? f32_of_f16(bits) : f32_of_bf16(bits);
}

FUNCTION i64 read_index(GLOBAL const u8* buffer, i64 dtype, i64 offset) {
  if (dtype == INT32) return ((GLOBAL const i32*)buffer)[offset];
  return ((GLOBAL const i64*)buffer)[offset];
}

/// The offset of the element that comes `position`-th. A dense view takes no division.
FUNCTION i64 offset_in(Walk walk, i64 position) {
  i64 offset = walk.first;
  UNROLL for (i32 axis = 0; axis < 8; ++axis) {
    if (axis + 1 < walk.rank) {
      const i64 outer = position / walk.shape[axis];
      offset += (position - outer * walk.shape[axis]) * walk.strides[axis];
      position = outer;
    } else if (axis + 1 == walk.rank) {
      offset += position * walk.strides[axis];
    }
  }
  return offset;
}

/// The item of a ragged batch that holds `row`.
FUNCTION i64 item_of(GLOBAL const i64* offsets, i64 items, i64 row) {
  i64 low = 0;
  i64 high = items - 1;
  while (low < high) {
    const i64 middle = (low + high + 1) / 2;
    if (offsets[middle] <= row) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}
