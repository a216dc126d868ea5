#pragma once

// What the host backends share of generate_proposals: all but ranking and comparing boxes.

#include <span>
#include <vector>

#include "foveal/backend/proposals.h"
#include "math/box.h"

namespace foveal {

/// An anchor, by its position in [H, W, A], and its score, which is not NaN.
struct ScoredAnchor {
  double score;
  uint32_t index;
};

/// One image's boxes, best first.
template <class T>
struct Candidates {
  std::vector<BasicBox<T>> boxes;
  std::vector<T> scores;

  /// Keeps those at these ascending positions.
  void keep(std::span<const uint32_t> positions) {
    for (size_t i = 0; i < positions.size(); ++i) {
      boxes[i] = boxes[positions[i]];
      scores[i] = scores[positions[i]];
    }
    boxes.resize(positions.size());
    scores.resize(positions.size());
  }
};

/// Decodes and clips the anchors, which come best first and the lower index first on ties. Drops
/// boxes that are too small or whose area is not finite, and puts ties in the order of NMS, if any.
template <class T>
Candidates<T> decode_candidates(const backend::GenerateProposals& call, int64_t image,
                                std::span<ScoredAnchor> ranked);

/// The threshold of NMS after it has kept one more box.
template <class T>
T next_threshold(T threshold, const ProposalOptions& options) {
  return threshold > T{0.5} ? threshold * static_cast<T>(options.eta) : threshold;
}

template <class T>
Proposals proposals_of(const Context& context, const std::vector<Candidates<T>>& images);

}  // namespace foveal
