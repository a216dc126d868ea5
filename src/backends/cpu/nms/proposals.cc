// generate_proposals. Each image is a task. A scan ranks its anchors: whenever it holds twice as
// many as are wanted, it keeps the best, and from then on skips scores that cannot beat them. Only
// the winners are decoded. In NMS the threshold may fall as boxes are kept, so no box can be
// dropped before its turn. Instead a kept box tells those that it touches, which a HullTree finds,
// its IoU.

#include "backends/shared/nms/proposals.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/convert.h"
#include "backends/cpu/nms/decay.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/nms/proposals.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/hull_tree-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
size_t suppress(Scratch& scratch, const ProposalOptions& options, const BasicBox<T>* boxes,
                std::span<uint32_t> positions) {
  using D = NodeTag<T>;
  const D d;
  HullTree<T> tree(scratch, boxes, positions);
  auto* const entries = scratch.take<uint32_t>(std::ssize(positions));
  tree.for_each_box([&](uint32_t entry, uint32_t member) { entries[member] = entry; });
  T* const max_ious = scratch.take<T>(tree.entries());
  std::fill_n(max_ious, tree.entries(), 0);

  const T extra = options.pixel_offset ? 1 : 0;
  const auto margin = Set(d, extra);
  auto threshold = static_cast<T>(options.nms_thresh);
  int64_t count = 0;
  for (uint32_t i = 0; i < positions.size() && count < options.post_nms_top_n; ++i) {
    if (max_ious[entries[i]] > threshold) continue;
    positions[count++] = i;
    threshold = next_threshold(threshold, options);
    const auto box = BoxLanes<D>::broadcast(boxes[i]);
    const auto area = Set(d, padded_area(boxes[i], extra));
    for (const uint32_t leaf : tree.search(box, Zero(d)).leaves) {
      for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>) {
        const auto iou = padded_iou(box, area, tree.load(leaf, lane), margin);
        T* const largest = max_ious + leaf * kFanOut + lane;
        Store(Max(Load(d, largest), iou), d, largest);
      }
    }
  }
  return count;
}

}  // namespace

/// `positions` count from 0, one for each box. Packs those that NMS keeps, and returns their
/// number.
size_t suppress_proposals(Scratch& scratch, const backend::GenerateProposals& call,
                          const void* boxes, std::span<uint32_t> positions) {
  if (call.is_float64())
    return suppress(scratch, call.options, static_cast<const BasicBox<double>*>(boxes), positions);
  return suppress(scratch, call.options, static_cast<const Box*>(boxes), positions);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(suppress_proposals);

namespace {

/// Scores that are scanned at a time: with their positions, 8 KiB of float32.
constexpr int64_t kScanBlock = 1024;
/// Rough costs in bytes of memory traffic, for workers_for(): of a score, and of a decoded anchor.
constexpr int64_t kScoreCostBytes = 16;
constexpr int64_t kCandidateCostBytes = 1024;

/// An image's scores in the anchors' order, [H, W, A].
template <class T>
std::span<const T> scores_of(const Context& context, ConstView scores, int64_t image,
                             Scratch& scratch) {
  scores.byte_offset += offset_of(scores, image) * size_of(scores.dtype);
  scores.shape[0] = 1;
  scores = dense_input(context, scores, scratch, Layout::ChannelsLast);
  if (scores.dtype == dtype_of<T>())
    return {address_of<T>(scores), static_cast<size_t>(scores.size())};
  const std::span<T> converted = scratch.take_span<T>(scores.size());
  convert_run(address_of(scores), scores.dtype, converted.data(), dtype_of<T>(), scores.size());
  return converted;
}

template <class T>
std::span<ScoredAnchor> best_anchors(std::span<const T> scores, int64_t wanted, Scratch& scratch) {
  const int64_t capacity = std::min(std::ssize(scores), 2 * wanted + kScanBlock);
  auto* items = scratch.take<Ranked<T>>(2 * capacity);
  auto* spare = items + capacity;
  int64_t count = 0;
  const auto keep_best = [&] {
    const std::span<Ranked<T>> best = best_of(std::span(items, count), spare, wanted);
    if (best.data() != items) std::swap(items, spare);
    count = std::ssize(best);
  };
  const auto add = [&](uint32_t i) { items[count++] = {falling_key(scores[i]), i}; };
  uint32_t first = 0;
  for (; first < scores.size() && count <= 2 * wanted; ++first) {
    if (!std::isnan(scores[first])) add(first);
  }
  const auto find_above = decay_loops<T>().find_above;
  T threshold = 0;  // Set in the first pass.
  uint32_t passed[kScanBlock];
  for (; first < scores.size(); first += kScanBlock) {
    if (count > 2 * wanted) {
      keep_best();
      threshold = scores[items[count - 1].index];  // Later anchors lose ties.
    }
    const auto block = scores.subspan(first, std::min(kScanBlock, std::ssize(scores) - first));
    for (const uint32_t i : std::span(passed, find_above(block, threshold, passed))) add(first + i);
  }
  keep_best();
  const std::span<ScoredAnchor> ranked = scratch.take_span<ScoredAnchor>(count);
  for (int64_t i = 0; i < count; ++i) ranked[i] = {scores[items[i].index], items[i].index};
  return ranked;
}

template <class T>
Candidates<T> proposals_of_image(const Context& context, const backend::GenerateProposals& call,
                                 int64_t image) {
  Scratch scratch(context);
  const std::span<const T> scores = scores_of<T>(context, call.scores, image, scratch);
  Candidates<T> candidates =
      decode_candidates<T>(call, image, best_anchors(scores, call.options.pre_nms_top_n, scratch));
  if (call.options.nms_thresh <= 0 || candidates.boxes.empty()) return candidates;
  const std::span<uint32_t> positions = scratch.take_span<uint32_t>(std::ssize(candidates.boxes));
  std::iota(positions.begin(), positions.end(), 0);
  candidates.keep(positions.first(
      HWY_DYNAMIC_DISPATCH(suppress_proposals)(scratch, call, candidates.boxes.data(), positions)));
  return candidates;
}

template <class T>
Proposals generate(const Context& context, const backend::GenerateProposals& call) {
  std::vector<Candidates<T>> images(call.scores.shape[0]);
  if (const int64_t count = call.anchor_count(); count > 0) {
    const int64_t cost =
        count * kScoreCostBytes + std::min(count, call.options.pre_nms_top_n) * kCandidateCostBytes;
    const int workers =
        workers_for(context, std::ssize(images), saturating_product(cost, std::ssize(images)));
    parallel_for(context, workers, std::ssize(images), [&](int64_t i, int /*worker*/) {
      images[i] = proposals_of_image<T>(context, call, i);
    });
  }
  return proposals_of(context, images);
}

}  // namespace

template <>
Proposals kernel(const Context& context, const backend::GenerateProposals& call) {
  return call.is_float64() ? generate<double>(context, call) : generate<float>(context, call);
}

}  // namespace foveal::cpu
#endif
