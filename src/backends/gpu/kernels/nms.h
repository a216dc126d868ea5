// NOLINTBEGIN(modernize-use-using)

/// The boxes of an image that one round decides. Each has a slot.
#define NMS_ROUND 1024
#define NMS_WORDS (NMS_ROUND / 32)
/// An image's places are whole chunks.
#define NMS_CHUNK 64

/// The parts of `shares`, each the N + 1 offsets of the images in something.
#define ROW_OFFSETS 0
#define CHUNK_OFFSETS 1
#define SLOT_OFFSETS 2
#define TILE_OFFSETS 3

/// How far one image has got.
typedef struct {
  i64 next_place;     ///< From the image's first; those before it are decided.
  i32 filled_slots;   ///< In this round.
  i32 earlier_count;  ///< The boxes that were kept before the last round.
} Progress;

// NOLINTEND(modernize-use-using)
