// Matrix NMS of a batch. Each class is a task: it scans its scores for candidates, ranks them, and
// lowers their scores as decay.cc describes. Then a sort merges an image's classes.

#include "backends/cpu/convert.h"
#include "backends/cpu/nms/decay.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// Scores that are scanned at a time: with their positions, 8 KiB of float32.
constexpr int64_t kScanBlock = 1024;
/// The cost of one score, in bytes of memory traffic: a rough estimate for workers_for(), by which
/// one in a hundred is a candidate.
constexpr int64_t kScoreCostBytes = 16;

/// One class of one image.
struct ClassScores {
  const backend::MatrixNms& call;
  int64_t image;
  uint32_t label;
  const std::byte* scores;  ///< [M], dense and aligned

  const std::byte* at(int64_t row) const { return scores + row * size_of(call.scores.dtype); }
};

template <class T>
T score_of(const ClassScores& group, int64_t row) {
  return visit_float(group.call.scores.dtype, [&]<class Stored>(Stored) {
    return convert<T>(*reinterpret_cast<const Stored*>(group.at(row)));
  });
}

/// The best `nms_top_k` rows that pass and have finite boxes, best first.
template <class T>
std::span<const Ranked<T>> rank_candidates(const ClassScores& group, Scratch& scratch) {
  const backend::MatrixNms& call = group.call;
  const int64_t rows = call.scores.shape[2];
  const int64_t top_k = call.options.nms_top_k;
  const int64_t capacity = std::min(rows, 2 * top_k + kScanBlock);
  auto* items = scratch.take<Ranked<T>>(2 * capacity);
  auto* spare = items + capacity;
  size_t count = 0;
  const auto keep_best = [&] {
    const std::span<Ranked<T>> best = best_of(std::span(items, count), spare, top_k);
    if (best.data() != items) std::swap(items, spare);
    count = best.size();
  };
  const auto find_above = decay_loops<T>().find_above;
  auto threshold = static_cast<T>(call.options.score_threshold);
  T converted[kScanBlock];
  uint32_t passed[kScanBlock];
  for (int64_t first = 0; first < rows; first += kScanBlock) {
    if (static_cast<int64_t>(count) > 2 * top_k) {
      keep_best();
      threshold = score_of<T>(group, items[count - 1].index);  // Later rows lose ties.
    }
    std::span block(reinterpret_cast<const T*>(group.at(first)),
                    std::min(kScanBlock, rows - first));
    if (call.scores.dtype != dtype_of<T>()) {
      convert_run(group.at(first), call.scores.dtype, converted, dtype_of<T>(), std::ssize(block));
      block = {converted, block.size()};
    }
    for (const uint32_t i : std::span(passed, find_above(block, threshold, passed))) {
      items[count] = {falling_key(block[i]), static_cast<uint32_t>(first + i)};
      count += box_is_finite(read_box<T>(call, group.image, first + i)) ? 1 : 0;
    }
  }
  keep_best();
  return {items, count};
}

template <class T>
Picks matrix_nms_of_class(const Context& context, const ClassScores& group) {
  const backend::MatrixNms& call = group.call;
  Scratch scratch(context);
  const std::span<const Ranked<T>> ranked = rank_candidates<T>(group, scratch);
  auto* const boxes = scratch.take<BasicBox<T>>(std::ssize(ranked));
  const std::span<T> scores = scratch.take_span<T>(std::ssize(ranked));
  for (size_t i = 0; i < ranked.size(); ++i) {
    boxes[i] = read_box<T>(call, group.image, ranked[i].index);
    scores[i] = score_of<T>(group, ranked[i].index);
  }
  decay_loops<T>().matrix_nms(context, MatrixDecay<T>(call.options), {boxes, scores});
  Picks picks(ranked.size());
  size_t count = 0;
  for (size_t i = 0; i < ranked.size(); ++i) {
    picks[count] = {scores[i], ranked[i].index, group.label};
    count += scores[i] > call.options.post_threshold ? 1 : 0;
  }
  picks.resize(count);
  return picks;
}

template <class T>
Picks best_of_classes(std::span<const Picks> classes, int64_t count, Scratch& scratch) {
  Picks all;
  for (const Picks& picks : classes) all.insert(all.end(), picks.begin(), picks.end());
  auto* const items = scratch.take<Ranked<T>>(2 * std::ssize(all));
  for (uint32_t i = 0; i < all.size(); ++i)
    items[i] = {falling_key(static_cast<T>(all[i].score)), i};
  const auto ranked = best_of(std::span(items, all.size()), items + all.size(), count);
  Picks best(ranked.size());
  for (size_t i = 0; i < ranked.size(); ++i) best[i] = all[ranked[i].index];
  return best;
}

template <class T>
Picks matrix_nms_of_image(const Context& context, const backend::MatrixNms& call, int64_t image) {
  ConstView scores = call.scores;
  scores.byte_offset += offset_of(scores, image) * size_of(scores.dtype);
  scores.shape[0] = 1;
  Scratch scratch(context);
  scores = dense_input(context, scores, scratch);
  std::vector<Picks> classes(scores.shape[1]);
  const int workers = workers_for(context, std::ssize(classes), scores.size() * kScoreCostBytes);
  parallel_for(context, workers, std::ssize(classes), [&](int64_t label, int /*worker*/) {
    if (label == call.options.background_label) return;
    const std::byte* const row =
        address_of(scores) + label * scores.shape[2] * size_of(scores.dtype);
    classes[label] =
        matrix_nms_of_class<T>(context, {call, image, static_cast<uint32_t>(label), row});
  });
  return best_of_classes<T>(classes, call.options.keep_top_k, scratch);
}

}  // namespace

template <>
MatrixNmsResult kernel(const Context& context, const backend::MatrixNms& call) {
  const auto of_image =
      call.is_float64() ? matrix_nms_of_image<double> : matrix_nms_of_image<float>;
  std::vector<Picks> images(call.bboxes.shape[0]);
  if (call.scores.size() > 0 && call.options.nms_top_k > 0) {
    const int workers = workers_for(context, std::ssize(images),
                                    saturating_product(call.scores.size(), kScoreCostBytes));
    parallel_for(context, workers, std::ssize(images),
                 [&](int64_t i, int /*worker*/) { images[i] = of_image(context, call, i); });
  }
  return result_of(context, call, images);
}

}  // namespace foveal::cpu
