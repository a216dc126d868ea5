#include "backends/shared/nms/proposals.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/shared/nms/decay.h"
#include "math/box_coding.h"

namespace foveal {
namespace {

/// log(1000 / 16): a box grows by at most that ratio.
constexpr double kMaxLogScale = 4.135166556742356;

/// Four elements, `step` apart, as the axes x and y.
template <class T>
[[gnu::noinline]] std::array<BoxAxis<T>, 2> read_axes(const ConstView& view, int64_t first,
                                                      int64_t step) {
  return visit_float(view.dtype, [&]<class Stored>(Stored) {
    const auto at = [&](int i) { return convert<T>(load<Stored>(view, first + i * step)); };
    return std::array<BoxAxis<T>, 2>{{{at(0), at(2)}, {at(1), at(3)}}};
  });
}

/// Reads rows of an array [..., 4] by their flat index.
class Rows {
 public:
  explicit Rows(const ConstView& view) : view_(view), is_dense_(view.is_dense()) {}

  template <class T>
  std::array<BoxAxis<T>, 2> read(int64_t row) const {
    const int64_t first = is_dense_ ? 4 * row : offset_of_position(view_, 4 * row);
    return read_axes<T>(view_, first, view_.strides.back());
  }

 private:
  const ConstView& view_;
  bool is_dense_;
};

void reverse_ties(std::span<ScoredAnchor> ranked) {
  for (auto first = ranked.begin(), end = first; first != ranked.end(); first = end) {
    while (end != ranked.end() && end->score == first->score) ++end;
    std::reverse(first, end);
  }
}

}  // namespace

template <class T>
Candidates<T> decode_candidates(const backend::GenerateProposals& call, int64_t image,
                                std::span<ScoredAnchor> ranked) {
  if (call.options.nms_thresh > 0) reverse_ties(ranked);
  const T margin = call.options.pixel_offset ? 1 : 0;
  const auto min_size = static_cast<T>(call.options.min_size);
  const std::array sides{load_as<T>(call.img_size, offset_of(call.img_size, image, 1)),
                         load_as<T>(call.img_size, offset_of(call.img_size, image, 0))};
  const auto per_cell = static_cast<uint32_t>(call.scores.shape[1]);
  const auto width = static_cast<uint32_t>(call.scores.shape[3]);
  const Rows anchors(call.anchors);
  const Rows variances(call.variances);
  Candidates<T> candidates;
  candidates.boxes.reserve(ranked.size());
  candidates.scores.reserve(ranked.size());
  for (const auto [score, index] : ranked) {
    const uint32_t cell = index / per_cell;
    const int64_t first =
        offset_of(call.deltas, image, 4 * int64_t{index % per_cell}, cell / width, cell % width);
    const auto delta = read_axes<T>(call.deltas, first, call.deltas.strides[1]);
    const auto anchor = anchors.read<T>(index);
    const auto variance = variances.read<T>(index);
    std::array<BoxAxis<T>, 2> ends;
    bool is_kept = true;
    for (int axis = 0; axis < 2; ++axis) {
      const auto [low, high] = decode_axis(delta[axis], anchor[axis], variance[axis], margin,
                                           static_cast<T>(kMaxLogScale));
      const auto clip = [&](T x) { return std::max(std::min(x, sides[axis] - margin), T{0}); };
      ends[axis] = {clip(low), clip(high)};
      const T size = ends[axis].second - ends[axis].first;
      // The last test fails in an image without a pixel.
      is_kept = is_kept && size >= 0 && size + margin >= min_size && margin / 2 <= sides[axis];
    }
    const BasicBox<T> box{ends[0].first, ends[1].first, ends[0].second, ends[1].second};
    if (!is_kept || !std::isfinite(padded_area(box, margin))) continue;
    candidates.boxes.push_back(box);
    candidates.scores.push_back(static_cast<T>(score));
  }
  return candidates;
}

template <class T>
Proposals proposals_of(const Context& context, const std::vector<Candidates<T>>& images) {
  const auto rows_of = [](const Candidates<T>& kept) {
    return std::max<int64_t>(std::ssize(kept.boxes), 1);
  };
  int64_t total = 0;
  for (const Candidates<T>& kept : images) total += rows_of(kept);
  Proposals result{Tensor(context, {total, 4}, dtype_of<T>()),
                   Tensor(context, {total, 1}, dtype_of<T>()),
                   Tensor(context, {std::ssize(images)}, DType::Int64)};
  auto* boxes = address_of<BasicBox<T>>(result.rois.view());
  auto* scores = address_of<T>(result.scores.view());
  auto* counts = address_of<int64_t>(result.rois_num.view());
  for (const Candidates<T>& kept : images) {
    *counts++ = rows_of(kept);
    boxes = std::copy(kept.boxes.begin(), kept.boxes.end(), boxes);
    scores = std::copy(kept.scores.begin(), kept.scores.end(), scores);
    if (kept.boxes.empty()) {
      *boxes++ = {};
      *scores++ = 0;
    }
  }
  return result;
}

template Candidates<float> decode_candidates(const backend::GenerateProposals&, int64_t,
                                             std::span<ScoredAnchor>);
template Candidates<double> decode_candidates(const backend::GenerateProposals&, int64_t,
                                              std::span<ScoredAnchor>);
template Proposals proposals_of(const Context&, const std::vector<Candidates<float>>&);
template Proposals proposals_of(const Context&, const std::vector<Candidates<double>>&);

}  // namespace foveal
