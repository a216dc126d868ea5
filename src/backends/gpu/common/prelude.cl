// Comes before every program. Kernels are C with CUDA's terms, and with the additions of
// math/portable.h. dialect.h and opencl/dialect.cl each define these:
//
//   KERNEL                         starts a kernel's definition, at the start of a line
//   GLOBAL, SHARED_POINTER         qualify a pointer into global or shared memory
//   SHARED                         declares a variable in shared memory
//   block_index(), thread_index()  blockIdx.x and threadIdx.x; grids and blocks have one axis
//   SYNC_THREADS(), atomicAdd, atomicMin, atomicMax, atomicOr, UNROLL, NO_UNROLL
//   Flag                           a bool parameter, which OpenCL does not allow
//
// A program is compiled once for each of its variants, with VARIANT set to that DType. A comment
// that starts with "Variants:" lists those of the kernels below it. The default is Float32.
// Float32<0,1> compiles a kernel twice, with SPECIALIZATION, which only its own body may use, as 0
// and as 1. It is like an integer template argument, and 0 by default.

/// Threads per block: eight warps. Some OpenCL devices allow no more.
#define BLOCK_THREADS 256

// The values of DType.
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
#define ALL_VARIANTS (-1)

/// The shape and strides of a view of up to four axes. Offsets are in elements.
typedef struct {
  i64 first;
  i64 dtype;
  i64 shape[4];
  i64 strides[4];
} Axes;

/// The same for a view of any rank that is indexed by row-major position. The innermost axis comes
/// first, and axes that are contiguous with each other are merged.
typedef struct {
  i64 first;
  i64 dtype;
  i64 rank;
  i64 shape[8];
  i64 strides[8];
} FlatAxes;

/// A float parameter in both widths, because a device without float64 cannot even declare a double.
typedef struct {
  u64 wide_bits;
  f32 narrow;
  f32 unused;
} Scalar;

/// Sorts after every real key.
#define NO_KEY (~(u64)0)

FUNCTION i64 global_thread_index() { return block_index() * BLOCK_THREADS + thread_index(); }
FUNCTION i32 lowest_bit(u64 word) { return count_bits(~word & (word - 1)); }

FUNCTION f32 f32_of_bf16(u16 bits) { return f32_of_bits((u32)bits << 16); }

FUNCTION u16 bf16_of_f32(f32 value) {
  const u32 bits = bits_of_f32(value);
  return (u16)((value != value ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

// `element` is what the variant stores, and `real` what it computes in. The host has one
// declaration for all variants, so there they are stand-ins that match no array of a fixed type.
#if VARIANT == ALL_VARIANTS
typedef long double real;
#elif VARIANT == FLOAT64
typedef f64 real;
#else
typedef f32 real;
#endif

#include "math/all.h"

typedef OF_REAL(BasicBox) Box;

FUNCTION real real_of(Scalar scalar) {
#if VARIANT == FLOAT64
  return f64_of_bits(scalar.wide_bits);
#else
  return scalar.narrow;
#endif
}

#if VARIANT == ALL_VARIANTS
typedef char32_t element;
FUNCTION real widen(element stored) { return stored; }
FUNCTION element narrow(real value) { return (element)value; }
#elif VARIANT == FLOAT16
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

/// Four elements that move in one vectorized access, like CUDA's float4. The host's `has_quads`
/// says which views allow that.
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
FUNCTION Quad load_quad(GLOBAL const element* from, i64 stride, i64 count, bool is_vectorized) {
  element parts[4];
  UNROLL for (i32 i = 0; i < 4; ++i) parts[i] = !is_vectorized && i < count ? from[i * stride] : 0;
  Quad quad = quad_of(parts);
  if (is_vectorized && count > 0) quad = *(GLOBAL const Quad*)from;
  return quad;
}

FUNCTION void store_quad(Quad quad, GLOBAL element* to, i64 stride, i64 count, bool is_vectorized) {
  if (is_vectorized && count > 0) *(GLOBAL Quad*)to = quad;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    if (!is_vectorized && i < count) to[i * stride] = part_of(quad, i);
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

FUNCTION RealQuad read_quad(GLOBAL const element* from, i64 stride, i64 count, bool is_vectorized) {
  return widen_quad(load_quad(from, stride, count, is_vectorized));
}

FUNCTION void write_quad(RealQuad values, GLOBAL element* to, i64 stride, i64 count,
                         bool is_vectorized) {
  element parts[4];
  UNROLL for (i32 i = 0; i < 4; ++i) parts[i] = narrow(values.at[i]);
  store_quad(quad_of(parts), to, stride, count, is_vectorized);
}
#endif

// A view is two parameters: its buffer and `name_axes`. With the type void, the kernel reads the
// dtype at run time, through REALn or INDEXn.
#define INPUT(type, name) GLOBAL const type *name, Axes name##_axes
#define OUTPUT(type, name) GLOBAL type *name, Axes name##_axes
#define FLAT_INPUT(type, name) GLOBAL const type *name, FlatAxes name##_axes
#define FLAT_OUTPUT(type, name) GLOBAL type *name, FlatAxes name##_axes
#define PASS(name) name, name##_axes

#define SHAPE(name, axis) name##_axes.shape[axis]
#define STRIDE(name, axis) name##_axes.strides[axis]
#define OFFSET1(name, i) (name##_axes.first + (i)*STRIDE(name, 0))
#define OFFSET2(name, i, j) (OFFSET1(name, i) + (j)*STRIDE(name, 1))
#define OFFSET3(name, i, j, k) (OFFSET2(name, i, j) + (k)*STRIDE(name, 2))
#define OFFSET4(name, i, j, k, l) (OFFSET3(name, i, j, k) + (l)*STRIDE(name, 3))
#define AT1(name, i) name[OFFSET1(name, i)]
#define AT2(name, i, j) name[OFFSET2(name, i, j)]
#define AT4(name, i, j, k, l) name[OFFSET4(name, i, j, k, l)]
#define REAL1(name, i) read_real(name, name##_axes.dtype, OFFSET1(name, i))
#define REAL2(name, i, j) read_real(name, name##_axes.dtype, OFFSET2(name, i, j))
#define REAL4(name, i, j, k, l) read_real(name, name##_axes.dtype, OFFSET4(name, i, j, k, l))
#define INDEX1(name, i) read_index(name, name##_axes.dtype, OFFSET1(name, i))
#define INDEX2(name, i, j) read_index(name, name##_axes.dtype, OFFSET2(name, i, j))

/// Which word of the device's fault log belongs to a check.
typedef struct {
  i64 index;
} FaultSlot;

// A deferred check is two parameters, for which the launcher passes `Executor::fault`. The log
// keeps the lowest index that any thread reports, such as that of a box.
#define FAULT(name) GLOBAL u32 *name, FaultSlot name##_axes
#define REPORT_FAULT(name, index) report_fault(PASS(name), index)

FUNCTION void report_fault(GLOBAL u32* words, FaultSlot slot, i64 index) {
  if (slot.index >= 0) atomicMin(words + slot.index, index < 0xFFFFFFFE ? (u32)index : 0xFFFFFFFEU);
}

FUNCTION real read_real(GLOBAL const void* buffer, i64 dtype, i64 offset) {
  if (dtype == FLOAT32) return ((GLOBAL const f32*)buffer)[offset];
#if HAS_FLOAT64
  if (dtype == FLOAT64) return (real)((GLOBAL const f64*)buffer)[offset];
#endif
  const u16 bits = ((GLOBAL const u16*)buffer)[offset];
  return dtype == FLOAT16 ? f32_of_f16(bits) : f32_of_bf16(bits);
}

FUNCTION i64 read_index(GLOBAL const void* buffer, i64 dtype, i64 offset) {
  if (dtype == INT32) return ((GLOBAL const i32*)buffer)[offset];
  return ((GLOBAL const i64*)buffer)[offset];
}

/// One row of [R, 4] boxes.
FUNCTION Box read_box(INPUT(void, boxes), i64 row, BoxFormat format) {
  return box_from(format, REAL2(boxes, row, 0), REAL2(boxes, row, 1), REAL2(boxes, row, 2),
                  REAL2(boxes, row, 3));
}

/// The offset of the element at a row-major position. A dense view takes no division.
FUNCTION i64 offset_in(FlatAxes axes, i64 position) {
  i64 offset = axes.first;
  UNROLL for (i32 axis = 0; axis < 8; ++axis) {
    if (axis + 1 < axes.rank) {
      const i64 outer = position / axes.shape[axis];
      offset += (position - outer * axes.shape[axis]) * axes.strides[axis];
      position = outer;
    } else if (axis + 1 == axes.rank) {
      offset += position * axes.strides[axis];
    }
  }
  return offset;
}

/// A binary search, like std::partition_point. Raises the variable `low`, up to `high`, to the
/// first index that fails `is_before`, which is an expression in `middle`.
#define PARTITION_POINT(type, low, high, is_before)  \
  for (type limit = (high); (low) < limit;) {        \
    const type middle = (low) + (limit - (low)) / 2; \
    if (is_before) {                                 \
      (low) = middle + 1;                            \
    } else {                                         \
      limit = middle;                                \
    }                                                \
  }

/// The segment that holds `row`, such as its image in a ragged batch.
FUNCTION i64 segment_of(GLOBAL const i64* offsets, i64 segments, i64 row) {
  i64 segment = 0;
  PARTITION_POINT(i64, segment, segments - 1, offsets[middle + 1] <= row);
  return segment;
}
