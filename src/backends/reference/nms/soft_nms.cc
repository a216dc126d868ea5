#include "backends/kernels.h"
#include "backends/reference/nms/greedy.h"
#include "backends/shared/nms/decay.h"

namespace foveal::reference {
namespace {

template <class T>
Picks soft_nms_of_image(const backend::SoftNms& call, int64_t image) {
  const SoftDecay<T> decay(call);
  auto left =
      ranked_candidates<UprightBoxes<T>>(call, call.offsets[image], call.offsets[image + 1]);
  Picks picks;
  while (!left.empty() && std::ssize(picks) < call.max_detections) {
    const auto best = *std::ranges::min_element(left, [](const auto& a, const auto& b) {
      return a.score != b.score ? a.score > b.score : a.index < b.index;
    });
    picks.push_back({best.score, static_cast<uint32_t>(best.index)});
    for (auto& other : left) {
      const T overlap = other.label == best.label ? iou(best.shape, other.shape) : 0;
      const auto score = static_cast<T>(other.score);
      if (overlap > decay.threshold) other.score = min_of(score, score * decay.factor(overlap));
    }
    std::erase_if(left, [&](const auto& other) {
      return other.index == best.index || other.score <= *call.score_threshold;
    });
  }
  return picks;
}

void keep_best(Picks& picks, int64_t count) {
  std::ranges::stable_sort(picks, std::greater(), &Pick::score);
  picks.resize(std::min(std::ssize(picks), count));
}

template <class T>
Picks matrix_nms_of_class(const backend::MatrixNms& call, int64_t image, uint32_t label) {
  Picks picks;
  for (uint32_t row = 0; row < call.bboxes.shape[1]; ++row) {
    const auto score = load_as<double>(call.scores, offset_of(call.scores, image, label, row));
    if (score > call.options.score_threshold && box_is_finite(read_box<T>(call, image, row))) {
      picks.push_back({score, row, label});
    }
  }
  keep_best(picks, call.options.nms_top_k);
  const MatrixDecay<T> decay(call.options);
  std::vector<BasicBox<T>> boxes;
  std::vector<T> max_ious(picks.size());
  for (size_t own = 0; own < picks.size(); ++own) {
    boxes.push_back(read_box<T>(call, image, picks[own].row));
    T least = decay.neutral_term();
    for (size_t better = 0; better < own; ++better) {
      const T overlap = decay.iou(boxes[better], boxes[own]);
      max_ious[own] = max_of(max_ious[own], overlap);
      least = min_of(least, decay.term(overlap, max_ious[better]));
    }
    picks[own].score = static_cast<T>(picks[own].score) * decay.factor(least);
  }
  return picks;
}

template <class T>
Picks matrix_nms_of_image(const backend::MatrixNms& call, int64_t image) {
  Picks picks;
  for (uint32_t label = 0; label < call.scores.shape[1] && call.scores.size() > 0; ++label) {
    if (label == call.options.background_label) continue;
    for (const Pick& pick : matrix_nms_of_class<T>(call, image, label)) {
      if (pick.score > call.options.post_threshold) picks.push_back(pick);
    }
  }
  keep_best(picks, call.options.keep_top_k);
  return picks;
}

}  // namespace

template <>
backend::SoftNms::Result kernel(const Context& context, const backend::SoftNms& call) {
  const auto of_image = call.is_float64() ? soft_nms_of_image<double> : soft_nms_of_image<float>;
  std::vector<Picks> images(call.offsets.size() - 1);
  for (int64_t i = 0; i < std::ssize(images); ++i) images[i] = of_image(call, i);
  return result_of(context, call, images);
}

template <>
MatrixNmsResult kernel(const Context& context, const backend::MatrixNms& call) {
  const auto of_image =
      call.is_float64() ? matrix_nms_of_image<double> : matrix_nms_of_image<float>;
  std::vector<Picks> images(call.bboxes.shape[0]);
  for (int64_t i = 0; i < std::ssize(images); ++i) images[i] = of_image(call, i);
  return result_of(context, call, images);
}

}  // namespace foveal::reference
