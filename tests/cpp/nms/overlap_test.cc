// NMS with an overlap test that the library lacks, against brute force.

#ifdef FOVEAL_HAS_HIGHWAY

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "backends/cpu/targets.h"
#include "backends/reference/nms/greedy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nms/overlap_test.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/suppress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using D = BlockTag<float>;

struct OverSmaller {
  using Kind = UprightBoxes<float>;

  explicit OverSmaller(float t) : threshold(t) {}
  bool exceeds(const Box& a, const Box& b) const {
    return intersection_area(a, b) / std::min(box_area(a), box_area(b)) > threshold;
  }
  hn::Mask<D> exceeds_lanes(hn::Vec<D> intersection, hn::Vec<D> a, hn::Vec<D> b) const {
    return AndNot(IsNaN(Add(a, b)), Gt(Div(intersection, Min(a, b)), Set(D(), threshold)));
  }
  hn::Mask<D> may_exceed(const Box& box, const BestCase<D>& best) const {
    const auto smaller = Min(best.area, Set(D(), box_area(box)));
    return Ge(best.intersection, Mul(Set(D(), 0.999F * threshold), smaller));
  }

  float threshold;
};

}  // namespace

void other_nms(const backend::Nms& call, bool on_reference) {
  on_reference ? reference::greedy_nms<OverSmaller>(call) : greedy_nms<OverSmaller>({}, call);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(other_nms);

namespace {

/// Small whole numbers keep the areas exact.
struct Scene {
  Scene(int objects, int count) {
    std::mt19937 random(objects);
    const auto below = [&](int limit) { return static_cast<float>(random() % limit); };
    std::vector<std::array<float, 3>> centres(objects);
    for (auto& centre : centres) centre = {below(900), below(900), 4 + below(40)};
    for (int i = 0; i < count; ++i) {
      const auto& centre = centres[random() % objects];
      const float x = centre[0] + below(8);
      const float y = centre[1] + below(8);
      const float size = i % 50 == 7 ? 0 : i % 50 == 9 ? NAN : centre[2] + below(8);
      shapes.insert(shapes.end(), {x, y, x + size, y + size + below(8)});
      scores.push_back(below(500));
      classes.push_back(static_cast<int64_t>(random() % 3));
    }
  }

  float overlap(int64_t i, int64_t j) const {
    const float* const a = &shapes[i * 4];
    const float* const b = &shapes[j * 4];
    const auto side = [&](int k) {
      return std::max(std::min(a[k + 2], b[k + 2]) - std::max(a[k], b[k]), 0.0F);
    };
    return side(0) * side(1) /
           std::min((a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1]));
  }

  std::vector<int64_t> brute_force(float threshold, bool by_class) const {
    std::vector<int64_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-scores[i], i); });
    std::vector<int64_t> kept;
    for (const int64_t i : order) {
      const auto suppresses = [&](int64_t j) {
        return (!by_class || classes[i] == classes[j]) && overlap(i, j) > threshold;
      };
      if (!std::isnan(shapes[i * 4 + 2]) && std::ranges::none_of(kept, suppresses))
        kept.push_back(i);
    }
    return kept;
  }

  std::vector<int64_t> nms(float threshold, bool by_class, bool on_reference) const {
    const int64_t count = std::ssize(scores);
    const std::array<int64_t, 2> offsets{0, count};
    std::array<int64_t, 2> ends{};
    std::vector<int64_t> keep(count);
    std::optional<ConstView> labels;
    if (by_class) labels = view(classes.data(), {count});
    HWY_DYNAMIC_DISPATCH(other_nms)
    ({view(shapes.data(), {count, 4}), view(scores.data(), {count}), labels, offsets,
      BoxFormat::Xyxy, threshold, std::nullopt, count, view(keep.data(), {count}),
      view(ends.data(), {2})},
     on_reference);
    keep.resize(ends[1]);
    return keep;
  }

  std::vector<float> shapes;
  std::vector<float> scores;
  std::vector<int64_t> classes;
};

TEST(NmsOverlap, AnotherOverlapTestMatchesBruteForce) {
  // Few objects are mostly decided without a sort, and many in a tree of several levels.
  for (const auto& [objects, count] : {std::pair(4, 301), std::pair(300, 1501)}) {
    const Scene scene(objects, count);
    for (const auto& [threshold, by_class] :
         {std::pair(0.0F, false), std::pair(0.25F, true), std::pair(0.625F, false)}) {
      SCOPED_TRACE(::testing::Message() << objects << " objects, threshold " << threshold);
      const std::vector<int64_t> expected = scene.brute_force(threshold, by_class);
      EXPECT_EQ(scene.nms(threshold, by_class, true), expected);
      for (const std::string& target : available_targets()) {
        use_target(target);
        EXPECT_EQ(scene.nms(threshold, by_class, false), expected) << target;
      }
      use_target("");
    }
  }
}

}  // namespace
}  // namespace foveal::cpu
#endif

#endif
