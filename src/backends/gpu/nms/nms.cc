#include "backends/gpu/nms/nms.h"
#include "backends/kernels.h"

#include <algorithm>

#include "backends/gpu/primitives.h"
#include "foveal/backend/pad_indices.h"

namespace foveal::gpu {
namespace {

#include "backends/gpu/kernels/nms.h"

/// The rounds that pass before the host first asks whether more are needed.
constexpr int64_t kRoundsBeforeAsking = 4;

/// In an image of more boxes, it pays to test winners only against the chunks that lie near them.
constexpr int64_t kMostBoxesWithoutCurve = 1 << 16;

/// How the work on a ragged batch is cut up, so that every group gets a like share.
class Shares {
 public:
  explicit Shares(std::span<const int64_t> offsets)
      : stride_(std::ssize(offsets)), parts_(4 * offsets.size()) {
    for (int64_t image = 0; image + 1 < stride_; ++image) {
      const int64_t length = offsets[image + 1] - offsets[image];
      const int64_t slots = std::min<int64_t>(length, NMS_ROUND);
      const auto add = [&](int part, int64_t size) {
        parts_[part * stride_ + image + 1] = parts_[part * stride_ + image] + size;
      };
      add(ROW_OFFSETS, length);
      add(CHUNK_OFFSETS, ceil_div(length, NMS_CHUNK));
      add(SLOT_OFFSETS, slots);
      add(TILE_OFFSETS, ceil_div(slots, GROUP_SIZE) * ceil_div(slots, 32));
      longest_ = std::max(longest_, length);
    }
  }

  const std::vector<int64_t>& parts() const { return parts_; }
  int64_t total(int part) const { return parts_[(part + 1) * stride_ - 1]; }
  int64_t longest() const { return longest_; }

 private:
  int64_t stride_;
  std::vector<int64_t> parts_;
  int64_t longest_ = 0;
};

/// The rows by image, then by falling score, then by index.
Array<i32> ranked_rows(Job& job, const ConstView& scores, Array<i64> offsets, int64_t images) {
  const auto keys = job.take<u64>(scores.shape[0]);
  job.launch("key_by_score", keys.size, scores, offsets, images, keys);
  const Array<i32> rows = sort(job, keys).origins;
  if (scores.dtype != DType::Float64 || images == 1) return rows;
  job.launch("key_by_image", keys.size, rows, keys.size, offsets, images, keys);
  return sort(job, keys).origins;
}

/// The places along a Z curve, and the hull of each chunk of that.
struct Curve {
  Array<i32> places{};
  Array<u8> hulls{};
};

/// Room for boxes whose corners are of type `real`.
Array<u8> take_boxes(Job& job, int64_t count, DType real) {
  return job.take<u8>(count * 4 * size_of(real));
}

Curve curve_of(Job& job, DType real, Array<u8> boxes, Array<u8> alive, Array<i64> shares,
               int64_t images) {
  const auto keys = job.take<u64>(alive.size);
  const int64_t chunks = alive.size / NMS_CHUNK;
  job.launch({"key_by_centre", real}, keys.size, boxes, alive, shares, images,
             (64 - bits_for(images)) / 2, keys);
  const Curve curve{sort(job, keys).origins, take_boxes(job, chunks, real)};
  job.launch({"bound_chunks", real}, chunks, boxes, alive, curve.places, chunks, curve.hulls);
  return curve;
}

void nms(const Context& context, const backend::Nms& call) {
  Job job(context, call.boxes.device);
  suppress(job, call);
}

void pad_indices(const Context& context, const backend::PadIndices& call) {
  Job job(context, call.out.device);
  job.launch("pad_indices", call.out.shape[0] * std::max<int64_t>(call.out.shape[1], 1),
             call.values, call.offsets, job.output(call.out), job.output(call.counts));
  job.finish();
}

}  // namespace

void suppress(Job& job, const backend::Nms& call) {
  const int64_t count = call.boxes.shape[0];
  const int64_t images = std::ssize(call.offsets) - 1;
  const int64_t most = call.max_detections;
  const DType real = call.is_float64() ? DType::Float64 : DType::Float32;
  const Shares shares(call.offsets);
  const ConstView scores = job.input(call.scores);
  const auto table = job.table(shares.parts());
  const Array<i32> rows = ranked_rows(job, scores, table, images);

  const int64_t places = shares.total(CHUNK_OFFSETS) * NMS_CHUNK;
  check_countable(places, "boxes");
  const int64_t slots = shares.total(SLOT_OFFSETS);
  const auto boxes = take_boxes(job, places, real);
  const auto labels = job.take<i64>(places);
  const auto alive = job.take<u8>(places);
  const auto slot_places = job.take<i32>(slots);
  const auto rival_words = job.take<u32>(slots);
  const auto rivals =
      job.take<u32>(slots * ceil_div(std::min<int64_t>(shares.longest(), NMS_ROUND), 32));
  const auto progress = job.take<Progress>(images);
  const auto kept = job.take<i32>(count);
  const auto counts = job.take<i32>(images + 1);
  job.launch({"place_boxes", real}, std::max(places, images + 1), job.input(call.boxes),
             call.box_format, scores, call.score_threshold.has_value(),
             call.score_threshold.value_or(0), job.input(call.classes.value_or(kAbsent)),
             call.classes.has_value(), rows, table, images, boxes, labels, alive, rival_words,
             progress, counts);
  const bool has_curve = shares.longest() > kMostBoxesWithoutCurve;
  const Curve curve = has_curve ? curve_of(job, real, boxes, alive, table, images) : Curve{};

  // Most boxes are struck out early, so far fewer rounds than these usually do.
  const int64_t most_rounds = ceil_div(shares.longest(), NMS_ROUND);
  int64_t next_question = kRoundsBeforeAsking;
  for (int64_t round = 0; round < most_rounds; ++round) {
    if (call.may_wait && round == next_question && round + 1 < most_rounds) {
      if (job.read(counts, images) < round) break;
      next_question += round / 2;
    }
    if (round > 0) {
      job.launch_groups({"strike_out", real}, shares.total(CHUNK_OFFSETS), boxes, labels, alive,
                        has_curve, curve.places, curve.hulls, table, images, call.iou_threshold,
                        kept, progress, counts);
    }
    job.launch_groups({"find_rivals", real}, shares.total(TILE_OFFSETS), boxes, labels, alive,
                      table, images, call.iou_threshold, counts, most, progress, slot_places,
                      rival_words, rivals);
    job.launch_groups("settle_round", images, slot_places, rival_words, rivals, table, images,
                      round, most, progress, kept, counts);
  }
  scan(job, counts);
  job.launch("pack_kept", std::max(count, images + 1), kept, rows, counts, table, images, call.keep,
             call.keep_offsets);
}

template <>
backend::Kernel<backend::Nms> kernel() {
  return {nms};
}

template <>
backend::Kernel<backend::PadIndices> kernel() {
  return {pad_indices, {DType::Int64}};
}

}  // namespace foveal::gpu
