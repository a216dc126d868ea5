#include "foveal/backend/nms.h"

#include <numeric>

#include "backends/gpu/executor.h"
#include "foveal/backend/pad_indices.h"
#include "foveal/backend/rotated.h"

namespace foveal::gpu {

#include "backends/gpu/nms/nms.cl"
#include "backends/gpu/nms/rank.cl"

namespace {

/// The rounds that run before the host first waits to learn whether more are needed. The first
/// suppresses most of a detector's boxes, and the second often decides the rest.
constexpr int64_t kRoundsBeforeFirstCheck = 2;

/// In a larger image, kept boxes are tested only against the chunks whose bounds they intersect. A
/// rough estimate of where that repays a second sort.
constexpr int64_t kMaxBoxesWithoutMortonOrder = 1 << 16;

/// Each image's share of a ragged batch's rows, chunks, slots and tiles.
struct OffsetTable {
  explicit OffsetTable(std::span<const int64_t> offsets)
      : stride(std::ssize(offsets)), parts(4 * offsets.size()) {
    for (int64_t image = 0; image + 1 < stride; ++image) {
      const int64_t length = offsets[image + 1] - offsets[image];
      const int64_t slots = std::min<int64_t>(length, NMS_ROUND);
      const auto add = [&](int part, int64_t size) {
        parts[part * stride + image + 1] = parts[part * stride + image] + size;
      };
      add(ROW_OFFSETS, length);
      add(CHUNK_OFFSETS, ceil_div(length, NMS_CHUNK));
      add(SLOT_OFFSETS, slots);
      add(TILE_OFFSETS, ceil_div(slots, BLOCK_THREADS) * ceil_div(slots, 32));
      longest = std::max(longest, length);
    }
  }

  int64_t total(int part) const { return parts[(part + 1) * stride - 1]; }

  int64_t stride;
  std::vector<int64_t> parts;
  int64_t longest = 0;
};

/// The rows by image, then by falling score, then by index.
Array<i32> ranked_rows(Executor& exec, const ConstView& scores, Array<i64> offsets,
                       int64_t images) {
  const auto keys = exec.take<u64>(scores.shape[0]);
  exec.launch(kKernel<key_by_score>, Threads{keys.size}, scores, offsets, images, keys);
  const Array<i32> rows = exec.sort(keys).origins;
  if (scores.dtype != DType::Float64 || images == 1) return rows;
  exec.launch(kKernel<key_by_image>, Threads{keys.size}, rows, keys.size, offsets, images, keys);
  return exec.sort(keys).origins;
}

/// The positions in Morton order, and the bounding box of each chunk of that.
struct MortonOrder {
  Array<i32> positions{};
  Array<Box> chunk_bounds{};
};

MortonOrder morton_order_of(Executor& exec, DType variant, Array<Box> boxes, Array<u8> alive,
                            Array<i64> offset_table, int64_t images) {
  const auto keys = exec.take<u64>(alive.size);
  const int64_t chunks = alive.size / NMS_CHUNK;
  exec.launch(kKernel<key_by_morton_code>, Threads{keys.size, variant}, boxes, alive, offset_table,
              images, (64 - bits_for(images)) / 2, keys);
  const MortonOrder morton_order{exec.sort(keys).origins, exec.take<Box>(chunks, variant)};
  exec.launch(kKernel<bound_chunks>, Threads{chunks, variant}, boxes, alive, morton_order.positions,
              chunks, morton_order.chunk_bounds);
  return morton_order;
}

/// Waits to learn whether these rounds have decided all boxes. If so, sets `offsets`, if given.
bool is_finished(const Executor& exec, Array<i32> counts, int64_t rounds,
                 std::vector<int64_t>* offsets) {
  const std::vector<i32> found = exec.read_all(counts);
  if (found.back() >= rounds) return false;
  if (offsets != nullptr) {
    offsets->resize(found.size());
    std::exclusive_scan(found.begin(), found.end(), offsets->begin(), int64_t{0});
  }
  return true;
}

/// The boxes' columns tell their kind. `is_flat` is for rotated ones.
void greedy_nms(const Context& context, const backend::Nms& call, bool is_flat) {
  Executor exec(context, call.boxes.device);
  const int64_t count = call.boxes.shape[0];
  const int64_t images = std::ssize(call.offsets) - 1;
  const int64_t max_count = call.max_detections;
  const DType variant = call.is_float64() ? DType::Float64 : DType::Float32;
  const bool is_rotated = call.boxes.shape[1] != 4;
  const OffsetTable layout(call.offsets);
  const ConstView scores = exec.input(call.scores);
  const auto table = exec.upload(layout.parts);
  const Array<i32> rows = ranked_rows(exec, scores, table, images);

  const int64_t positions = layout.total(CHUNK_OFFSETS) * NMS_CHUNK;
  check_fits_int32(positions, "boxes");
  const int64_t slots = layout.total(SLOT_OFFSETS);
  const auto boxes = exec.take<Box>(positions, variant);
  const auto rotated = exec.take<RotatedBox>(is_rotated ? positions : 0, variant);
  const auto labels = exec.take<i64>(positions);
  const auto alive = exec.take<u8>(positions);
  const auto slot_positions = exec.take<i32>(slots);
  const auto suppressor_words = exec.take<u32>(slots);
  const auto suppressors =
      exec.take<u32>(slots * ceil_div(std::min<int64_t>(layout.longest, NMS_ROUND), 32));
  const auto progress = exec.take<Progress>(images);
  const auto kept = exec.take<i32>(count);
  const auto counts = exec.take<i32>(images + 1);
  exec.launch(kKernel<gather_ranked_boxes>, Threads{std::max(positions, images + 1), variant},
              exec.input(call.boxes), call.box_format, is_flat, scores,
              call.score_threshold.has_value(), call.score_threshold.value_or(0),
              exec.input(call.classes.value_or(kAbsent)), call.classes.has_value(), rows, table,
              images, boxes, rotated, labels, alive, suppressor_words, progress, counts);
  const bool has_morton_order = layout.longest > kMaxBoxesWithoutMortonOrder;
  const MortonOrder morton_order = has_morton_order
                                       ? morton_order_of(exec, variant, boxes, alive, table, images)
                                       : MortonOrder{};

  // Most boxes are suppressed early, so far fewer rounds usually suffice.
  const int64_t max_rounds = ceil_div(layout.longest, NMS_ROUND);
  int64_t next_check = kRoundsBeforeFirstCheck;
  for (int64_t round = 0; round < max_rounds; ++round) {
    if (call.may_wait && round == next_check && round + 1 < max_rounds) {
      if (is_finished(exec, counts, round, call.known_offsets)) break;
      next_check += std::max(round / 2, kRoundsBeforeFirstCheck);
    }
    if (round > 0) {
      exec.launch(kKernel<suppress_later_boxes>,
                  Blocks{layout.total(CHUNK_OFFSETS), variant, is_rotated}, boxes, rotated, labels,
                  alive, has_morton_order, morton_order.positions, morton_order.chunk_bounds, table,
                  images, call.overlap, call.iou_threshold, kept, progress, counts);
    }
    exec.launch(kKernel<find_suppressors>, Blocks{layout.total(TILE_OFFSETS), variant, is_rotated},
                boxes, rotated, labels, alive, table, images, call.overlap, call.iou_threshold,
                counts, max_count, progress, slot_positions, suppressor_words, suppressors);
    exec.launch(kKernel<resolve_round>, Blocks{images}, slot_positions, suppressor_words,
                suppressors, table, images, round, max_count, progress, kept, counts);
  }
  if (images > 1) exec.scan(counts);
  exec.launch(kKernel<pack_kept>, Threads{std::max(count, images + 1)}, kept, rows, counts, table,
              images, call.keep, call.keep_offsets);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::Nms& call) {
  greedy_nms(context, call, true);
}

template <>
void kernel(const Context& context, const backend::RotatedNms& call) {
  greedy_nms(context, call, call.is_flat);
}

template <>
void kernel(const Context& context, const backend::PadIndices& call) {
  Executor exec(context, call.out.device);
  exec.launch(kKernel<pad_index_rows>,
              Threads{call.out.shape[0] * std::max<int64_t>(call.out.shape[1], 1)}, call.values,
              call.offsets, exec.output(call.out), exec.output(call.counts));
  exec.finish();
}

}  // namespace foveal::gpu
