#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/shared/nms/overlap.h"
#include "core/elements.h"
#include "foveal/backend/nms.h"

namespace foveal::reference {

template <BoxKind Kind>
struct Candidate {
  typename Kind::Shape shape;
  double score;
  int64_t label;
  int64_t index;
};

template <BoxKind Kind>
std::vector<Candidate<Kind>> ranked_candidates(const typename Kind::Call& call, int64_t begin,
                                               int64_t end) {
  using T = typename Kind::Float;
  std::vector<Candidate<Kind>> candidates;
  for (int64_t row = begin; row < end; ++row) {
    const auto shape = Kind::read(call, row);
    const auto score = load_as<double>(call.scores, offset_of(call.scores, row));
    if (!are_all_finite<T>(&shape, 1) || std::isnan(score)) continue;
    if (call.score_threshold && score <= *call.score_threshold) continue;
    const int64_t label =
        call.classes ? load_as<int64_t>(*call.classes, offset_of(*call.classes, row)) : 0;
    candidates.push_back({shape, score, label, row - begin});
  }
  std::sort(candidates.begin(), candidates.end(), [](const auto& a, const auto& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  });
  return candidates;
}

template <OverlapTest Test>
void greedy_nms(const typename Test::Kind::Call& call) {
  using Kind = typename Test::Kind;
  const Test test(call);
  int64_t total = 0;
  store(call.keep_offsets, 0, total);
  for (int64_t image = 0; image + 1 < std::ssize(call.offsets); ++image) {
    std::vector<Candidate<Kind>> kept;
    for (const Candidate<Kind>& next :
         ranked_candidates<Kind>(call, call.offsets[image], call.offsets[image + 1])) {
      if (std::ssize(kept) == call.max_detections) break;
      const auto suppresses = [&](const Candidate<Kind>& better) {
        return better.label == next.label && test.exceeds(better.shape, next.shape);
      };
      if (std::any_of(kept.begin(), kept.end(), suppresses)) continue;
      kept.push_back(next);
      store(call.keep, total++, next.index);
    }
    store(call.keep_offsets, image + 1, total);
  }
}

}  // namespace foveal::reference
