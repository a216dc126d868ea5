#include "backends/shared/nms/proposals.h"

#include <algorithm>
#include <cmath>

#include "backends/kernels.h"
#include "backends/shared/nms/decay.h"

namespace foveal::reference {
namespace {

std::vector<ScoredAnchor> best_anchors(const backend::GenerateProposals& call, int64_t image) {
  const int64_t per_cell = call.scores.shape[1];
  const int64_t width = call.scores.shape[3];
  std::vector<ScoredAnchor> anchors;
  for (uint32_t i = 0; i < call.anchor_count(); ++i) {
    const int64_t cell = i / per_cell;
    const int64_t offset = offset_of(call.scores, image, i % per_cell, cell / width, cell % width);
    const auto score = load_as<double>(call.scores, offset);
    if (!std::isnan(score)) anchors.push_back({score, i});
  }
  std::ranges::stable_sort(anchors, std::greater(), &ScoredAnchor::score);
  anchors.resize(std::min(std::ssize(anchors), call.options.pre_nms_top_n));
  return anchors;
}

template <class T>
std::vector<uint32_t> survivors(const std::vector<BasicBox<T>>& boxes,
                                const ProposalOptions& options) {
  const MatrixDecay<T> paddle({.normalized = !options.pixel_offset});  // For its IoU.
  auto threshold = static_cast<T>(options.nms_thresh);
  std::vector<uint32_t> kept;
  for (uint32_t i = 0; i < boxes.size() && std::ssize(kept) < options.post_nms_top_n; ++i) {
    const auto suppresses = [&](uint32_t k) { return paddle.iou(boxes[k], boxes[i]) > threshold; };
    if (std::ranges::any_of(kept, suppresses)) continue;
    kept.push_back(i);
    threshold = next_threshold(threshold, options);
  }
  return kept;
}

template <class T>
Proposals generate(const Context& context, const backend::GenerateProposals& call) {
  std::vector<Candidates<T>> images;
  for (int64_t image = 0; image < call.scores.shape[0]; ++image) {
    std::vector<ScoredAnchor> ranked = best_anchors(call, image);
    Candidates<T>& candidates = images.emplace_back(decode_candidates<T>(call, image, ranked));
    if (call.options.nms_thresh > 0) candidates.keep(survivors(candidates.boxes, call.options));
  }
  return proposals_of(context, images);
}

}  // namespace

template <>
Proposals kernel(const Context& context, const backend::GenerateProposals& call) {
  return call.is_float64() ? generate<double>(context, call) : generate<float>(context, call);
}

}  // namespace foveal::reference
