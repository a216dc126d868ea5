#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

/// Corners within 160 pixels, with sides up to `largest`.
Values scattered_boxes(int64_t count, double largest) {
  Values boxes = random_values(4 * count, 1, 0, 1);
  for (size_t i = 0; i < boxes.size(); i += 4) {
    for (const size_t axis : {i, i + 1}) {
      boxes[axis] *= 160;
      boxes[axis + 2] = boxes[axis] + largest * boxes[axis + 2];
    }
  }
  return boxes;
}

/// With many ties, and some that are not finite.
Values tied_scores(int64_t count) {
  Values scores = random_values(count, 2);
  for (double& score : scores) score = std::round(score * 64) / 64;
  for (int64_t i = 0; i < count; i += 31) scores[i] = std::array{kNan, kInf, -kInf}[i % 3];
  return scores;
}

TestCall proposing(const std::array<ConstView, 5>& arrays, const ProposalOptions& options) {
  return call_of<0>([=](const Context& c) -> Results {
    const Proposals kept =
        generate_proposals(c, arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], options);
    return {kept.rois, kept.scores, kept.rois_num};
  });
}

const Register kGenerateProposals({"generate_proposals"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const Dims shape{make.extent(3), make.extent(3), make.extent(8), make.extent(8)};
    const Dims rows{shape[2], shape[3], shape[1], 4};
    const Dims deltas{shape[0], 4 * clamped(shape[1]), shape[2], shape[3]};
    make.reference_steps = static_cast<double>(clamped(shape[2]) * clamped(shape[3]));
    return proposing(
        {make.array(shape, make.float_type()), make.array(deltas, make.float_type()),
         make.array({shape[0], 2}, make.any_type(), 0, 120), make.boxes(rows, make.real({100})),
         make.array(rows, make.float_type(), 0, 1)},
        {make.integer({-1, 1, 30}), make.integer({-1, 1, 30}), make.real({0.7, 0.2, 0}),
         make.real({0, 8}), make.real({1, 0.9}), make.flag()});
  };
  // The last image is too small to keep anything, unless sides of 1 count.
  const auto batch = [](int64_t side) {
    return [=](Inputs& make) {
      const auto turn = static_cast<int64_t>(make.index);
      const int64_t count = 3 * side * side;
      return proposing({make.of({3, 3, side, side}, tied_scores(3 * count)),
                        make.random({3, 12, side, side}), make.of({3, 2}, {120, 200, 90, 70, 0, 1}),
                        make.of({side, side, 3, 4}, scattered_boxes(count, turn % 4 == 1 ? 3 : 60)),
                        make.random({count, 4}, 0, 1, {kFloats[turn / 3 % 4]})},
                       {.pre_nms_top_n = turn % 9 == 8 ? 0 : 100 + 9 * turn,
                        .post_nms_top_n = turn % 3 * 60,
                        .nms_thresh = std::array{0.7, 0.1, 0.6, 0.0, 0.4}[turn % 5],
                        .min_size = turn % 3 == 2 ? 6.0 : 0.0,
                        .eta = turn % 4 < 2 ? 0.98 : 1,
                        .pixel_offset = turn % 2 == 1});
    };
  };
  entry.typical(batch(4));
  entry.scratch(batch(12));
  entry.add("every option, over several blocks of scores", variants_of(), batch(28));
});

TestCall distributing(const ConstView& rois, const FpnLevelOptions& options) {
  return call_of<0>([=](const Context& c) -> Results {
    const RoisByLevel sorted = distribute_fpn_proposals(c, rois, options);
    return {sorted.rois, sorted.restore_index, sorted.rois_num};
  });
}

const Register kDistributeFpnProposals({"distribute_fpn_proposals"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t count = make.extent(100);
    const View lengths = make.array({2}, make.index_type(), [&](int64_t image) {
      const int64_t length = image == 0 ? count / 2 : count - count / 2;
      return static_cast<double>(length);
    });
    return distributing(make.boxes({count, 4}, make.real({800})),
                        {make.integer(0, 2), make.integer(2, 7), make.integer(2, 5),
                         make.real({224}), make.flag(), make.maybe<ConstView>(lengths)});
  };
  const auto batch = [](Inputs& make) {
    return distributing(
        make.of({200, 4}, scattered_boxes(200, 600)),
        {.pixel_offset = make.index % 2 == 1, .rois_num = make.of({3}, {120, 0, 80}, kHostInt32)});
  };
  entry.typical(batch);
  entry.add("every type and placement", variants_of(), batch);
});

}  // namespace
}  // namespace foveal::testing
