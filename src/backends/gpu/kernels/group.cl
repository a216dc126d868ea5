#define SCAN_WORDS (GROUP_SIZE + 16)

/// The sum of the values of the lanes before this one, and of all in `total`. The whole group must
/// call it, and synchronise before `words` is used again.
FUNCTION i32 sum_before(SHARED_POINTER i32* words, i32 value, i32* total) {
  const i32 lane = lane_index();
  words[lane] = value;
  SYNC_GROUP();
  i32 before = 0;
  UNROLL for (i32 i = 0; i < 15; ++i) before += i < lane % 16 ? words[lane / 16 * 16 + i] : 0;
  if (lane % 16 == 15) words[GROUP_SIZE + lane / 16] = before + value;
  SYNC_GROUP();
  *total = 0;
  UNROLL for (i32 i = 0; i < GROUP_SIZE / 16; ++i) {
    before += i < lane / 16 ? words[GROUP_SIZE + i] : 0;
    *total += words[GROUP_SIZE + i];
  }
  return before;
}
