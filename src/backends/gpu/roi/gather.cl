#pragma once

// What RoIAlign and its gradient share: a thread sums several channels at one position, and
// 2^thread_bits neighbouring threads a slab of channels.

#include "backends/gpu/roi/layout.cl"

/// How a thread reads its channels. The last two need whole slabs, and so test no channel.
enum { READ_ANY, READ_PLANES, READ_QUADS };

/// The channels that a thread sums, for which it reads the plan only once. More take more
/// registers.
#define ROI_CHANNELS(mode) ((mode) == READ_ANY ? 8 : 16)
#define ROI_QUADS(mode) (ROI_CHANNELS(mode) / 4)
#define ROI_MAX_QUADS ROI_QUADS(READ_QUADS)

typedef struct {
  i64 first;
  i32 step;       ///< From a channel to the next in its quad.
  i32 quad_step;  ///< From a quad to the next.
  i32 count;      ///< How many of them exist.
} ThreadChannels;

/// Neighbouring threads take neighbouring quads, or else neighbouring channels.
FUNCTION ThreadChannels thread_channels(i32 mode, i64 slab, i32 thread_bits, i64 channels) {
  const i32 thread = thread_index() & ((1 << thread_bits) - 1);
  const i32 width = ROI_CHANNELS(mode) << thread_bits;
  ThreadChannels own;
  own.first = slab * width + (mode == READ_QUADS ? 4 * thread : thread);
  own.step = mode == READ_ANY ? 1 << thread_bits : 1;
  own.quad_step = 4 << thread_bits;
  const i32 left = (i32)clamped(channels - own.first, 0, width);
  own.count = mode == READ_ANY ? (left + own.step - 1) >> thread_bits : ROI_CHANNELS(mode);
  return own;
}

/// A thread's quad `q`, where `first` points to its first channel.
FUNCTION Quad load_channels(i32 mode, ThreadChannels own, i32 q, GLOBAL const element* first,
                            i64 stride) {
  if (mode == READ_QUADS) return load_quad(first + q * own.quad_step, 1, 4, true);
  // With a 32-bit stride, an address takes one instruction.
  if (mode == READ_PLANES)
    return load_quad(first + (i64)(4 * q) * (i32)stride, (i32)stride, 4, false);
  return load_quad(first + q * own.quad_step * stride, own.step * stride, own.count - 4 * q, false);
}

/// One row of one of a box's matrices, and the stride of the axis that its taps index.
typedef struct {
  Span span;
  GLOBAL const Tap* taps;
  i64 stride;
} TapRow;

/// Adds the products of an image or a box, from the thread's first channel on, with two rows.
FUNCTION void add_taps(i32 mode, RealQuad* sums, ThreadChannels own, GLOBAL const element* source,
                       i64 channel_stride, TapRow down, TapRow across) {
  for (i32 j = across.span.begin; j < across.span.end; ++j) {
    const Tap column = across.taps[j];
    for (i32 i = down.span.begin; i < down.span.end; ++i) {
      const Tap row = down.taps[i];
      GLOBAL const element* first = source + row.index * down.stride + column.index * across.stride;
      const real weight = row.weight * column.weight;
      UNROLL for (i32 q = 0; q < ROI_QUADS(mode); ++q) {
        const RealQuad values = widen_quad(load_channels(mode, own, q, first, channel_stride));
        UNROLL for (i32 k = 0; k < 4; ++k) sums[q].at[k] = fma(weight, values.at[k], sums[q].at[k]);
      }
    }
  }
}

FUNCTION void store_sums(i32 mode, const RealQuad* sums, ThreadChannels own,
                         GLOBAL element* position, i64 stride, bool has_quads) {
  GLOBAL element* first = position + own.first * stride;
  UNROLL for (i32 q = 0; q < ROI_QUADS(mode); ++q) {
    write_quad(sums[q], first + q * own.quad_step * stride, own.step * stride, own.count - 4 * q,
               mode != READ_ANY && has_quads);
  }
}
