#include "backends/reference/nms/nms.h"
#include "backends/kernels.h"

#include <algorithm>
#include <vector>

#include "core/elements.h"
#include "math/box.h"

namespace foveal::reference {
namespace {

template <class T>
struct Candidate {
  BasicBox<T> box;
  double score;
  int64_t label;
  int64_t index;
};

template <class T>
std::vector<Candidate<T>> ranked_candidates(const backend::Nms& call, int64_t begin, int64_t end) {
  std::vector<Candidate<T>> candidates;
  for (int64_t row = begin; row < end; ++row) {
    const auto field = [&](int i) { return load_as<T>(call.boxes, offset_of(call.boxes, row, i)); };
    const auto box = box_from(call.box_format, field(0), field(1), field(2), field(3));
    const auto score = load_as<double>(call.scores, offset_of(call.scores, row));
    if (!box_is_finite(box) || std::isnan(score)) continue;
    if (call.score_threshold && score <= *call.score_threshold) continue;
    const int64_t label =
        call.classes ? load_as<int64_t>(*call.classes, offset_of(*call.classes, row)) : 0;
    candidates.push_back({box, score, label, row - begin});
  }
  std::sort(candidates.begin(), candidates.end(), [](const auto& a, const auto& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  });
  return candidates;
}

template <class T>
void suppress(const backend::Nms& call) {
  int64_t total = 0;
  store(call.keep_offsets, 0, total);
  for (int64_t image = 0; image + 1 < std::ssize(call.offsets); ++image) {
    std::vector<Candidate<T>> kept;
    for (const Candidate<T>& next :
         ranked_candidates<T>(call, call.offsets[image], call.offsets[image + 1])) {
      if (std::ssize(kept) == call.max_detections) break;
      const auto suppresses = [&](const Candidate<T>& better) {
        return better.label == next.label && iou(better.box, next.box) > call.iou_threshold;
      };
      if (std::any_of(kept.begin(), kept.end(), suppresses)) continue;
      kept.push_back(next);
      store(call.keep, total++, next.index);
    }
    store(call.keep_offsets, image + 1, total);
  }
}

}  // namespace

void nms(const Context& /*context*/, const backend::Nms& call) {
  call.is_float64() ? suppress<double>(call) : suppress<float>(call);
}

template <>
backend::Kernel<backend::Nms> kernel() {
  return {nms};
}

}  // namespace foveal::reference
