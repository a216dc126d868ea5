#pragma once

// How NMS lays out a batch. nms.cl has the method.

#include "backends/gpu/boxes/read_rotated.cl"

/// The boxes of an image that one round decides, each in a slot. A slot's row of the bit matrix is
/// NMS_WORDS words, and one more word says which of those are not zero, so this is 32 * 32.
#define NMS_ROUND 1024
#define NMS_WORDS (NMS_ROUND / 32)
/// The boxes that one block suppresses. Each image's positions are padded to a multiple of it. A
/// rough estimate: smaller chunks have tighter bounds, and take more blocks.
#define NMS_CHUNK 64

/// The parts of `offset_table`. Each has N + 1 offsets: where each image's rows, chunks, slots or
/// tiles start.
enum { ROW_OFFSETS, CHUNK_OFFSETS, SLOT_OFFSETS, TILE_OFFSETS };
#define OFFSETS(part) (offset_table + (part) * (images + 1))

/// The state of one image between launches.
typedef struct {
  i64 next_position;  ///< From the image's first; those before it are decided.
  i32 filled_slots;   ///< In this round.
  i32 earlier_count;  ///< The boxes that were kept before the last round.
} Progress;
