// Soft-NMS of a batch. Images and classes are independent, and the picks of a class come by
// descending final score, so a sort merges them. tournament-inl.h has the method for one class.

#include <tuple>

#include "backends/cpu/nms/decay.h"
#include "backends/cpu/nms/select.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The cost of one box, in bytes of memory traffic. A rough estimate for workers_for().
constexpr int64_t kBoxCostBytes = 1024;

/// Writes the rows whose scores pass, and those scores. Returns the rows.
template <class T>
std::span<uint32_t> read_candidates(const NmsImage& image, uint32_t* rows, T* scores) {
  const ConstView from = image.call.scores;
  const auto threshold = static_cast<T>(*image.call.score_threshold);
  return visit_float(
      from.dtype, [&, begin = image.begin, size = image.count]<class Stored>(Stored) {
        size_t count = 0;
        for (uint32_t row = 0; row < size; ++row) {
          const auto score = convert<T>(load<Stored>(from, offset_of(from, begin + row)));
          scores[count] = score;
          rows[count] = row;
          count += score > threshold ? 1 : 0;
        }
        return std::span(rows, count);
      });
}

template <class T>
void decay_each_class(const Context& context, const backend::SoftNms& call, const NmsImage& image,
                      std::span<const uint32_t> rows, ScoredBoxes<T> all) {
  const int64_t count = std::ssize(rows);
  Scratch scratch(context);
  auto* const sorted = scratch.take<Keyed<uint32_t>>(count);
  sort_by_class(context, image, rows, sorted);
  auto* const boxes = scratch.take<BasicBox<T>>(count);
  const std::span<T> scores = scratch.take_span<T>(count);
  auto* const starts = scratch.take<uint32_t>(count + 1);
  int64_t classes = 0;
  for (uint32_t i = 0; i < count; ++i) {
    if (i == 0 || sorted[i].key != sorted[i - 1].key) starts[classes++] = i;
    boxes[i] = all.boxes[sorted[i].index];
    scores[i] = all.scores[sorted[i].index];
  }
  starts[classes] = count;
  const DecayLoops<T>& loops = decay_loops<T>();
  const int workers = workers_for(context, classes, count * kBoxCostBytes);
  parallel_for(context, workers, classes, [&](int64_t i, int /*worker*/) {
    loops.soft_nms(context, call,
                   {boxes + starts[i], scores.subspan(starts[i], starts[i + 1] - starts[i])});
  });
  for (int64_t i = 0; i < count; ++i) all.scores[sorted[i].index] = scores[i];
}

template <class T>
Picks soft_nms_of_image(const Context& context, const backend::SoftNms& call, int64_t index) {
  const int64_t begin = call.offsets[index];
  const NmsImage image{call, begin, call.offsets[index + 1] - begin, call.max_detections};
  Scratch scratch(context);
  T* const scores = scratch.take<T>(image.count);
  std::span<uint32_t> rows = read_candidates(image, scratch.take<uint32_t>(image.count), scores);
  auto* const boxes = scratch.take<BasicBox<T>>(std::ssize(rows));
  gather_shapes(UprightBoxes<T>{}, call, begin, rows, boxes);
  if (!are_all_finite<T>(boxes, std::ssize(rows))) {
    size_t count = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!box_is_finite(boxes[i])) continue;
      std::tie(rows[count], boxes[count], scores[count]) = std::tuple(rows[i], boxes[i], scores[i]);
      ++count;
    }
    rows = rows.first(count);
  }

  const ScoredBoxes<T> all{boxes, {scores, rows.size()}};
  if (call.classes) {
    decay_each_class(context, call, image, rows, all);
  } else {
    decay_loops<T>().soft_nms(context, call, all);
  }

  auto* const items = scratch.take<Ranked<T>>(2 * std::ssize(rows));
  size_t kept = 0;
  for (uint32_t i = 0; i < rows.size(); ++i) {
    items[kept] = {falling_key(scores[i]), i};
    kept += scores[i] > kGone<T> ? 1 : 0;
  }
  const auto best = best_of(std::span(items, kept), items + kept, call.max_detections);
  Picks picks(best.size());
  for (size_t i = 0; i < best.size(); ++i) picks[i] = {scores[best[i].index], rows[best[i].index]};
  return picks;
}

}  // namespace

template <>
backend::SoftNms::Result kernel(const Context& context, const backend::SoftNms& call) {
  const auto of_image = call.is_float64() ? soft_nms_of_image<double> : soft_nms_of_image<float>;
  std::vector<Picks> images(call.offsets.size() - 1);
  const int workers = workers_for(context, std::ssize(images), call.boxes.shape[0] * kBoxCostBytes);
  parallel_for(context, workers, std::ssize(images),
               [&](int64_t i, int /*worker*/) { images[i] = of_image(context, call, i); });
  return result_of(context, call, images);
}

}  // namespace foveal::cpu
