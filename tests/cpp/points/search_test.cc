#include <gmock/gmock.h>

#include "foveal/points.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using ::testing::ElementsAre;

Array line() { return Array::of({5, 1}, {1, -1, 0.25, 0.75, kNan}); }

TEST_F(HostOnly, FarthestPointsOnALine) {
  const Array cloud = line();
  EXPECT_THAT(values_of(points::farthest({}, cloud, {.count = 5})), ElementsAre(0, 1, 2, 3, -1));
  const Array offsets = Array::of({3}, {0, 1, 5}, DType::Int32);
  const RaggedTensor each = points::farthest({}, RaggedView(cloud, offsets), {.count = 2});
  EXPECT_THAT(values_of(each.values), ElementsAre(0, -1, 0, 2));
  EXPECT_THAT(values_of(each.offsets), ElementsAre(0, 2, 4));
}

TEST_F(HostOnly, NeighboursOnALine) {
  const Array cloud = line();
  const Array queries = Array::of({2, 1}, {0.5, kInf});
  const auto [indices, distances] = points::nearest({}, cloud, queries, {.k = 3});
  EXPECT_THAT(values_of(indices), ElementsAre(2, 3, 0, -1, -1, -1));
  EXPECT_THAT(values_of(distances), ElementsAre(0.25, 0.25, 0.5, kInf, kInf, kInf));
  const RaggedTensor inside = points::ball_query({}, cloud, queries, {.radius = 1.5});
  EXPECT_THAT(values_of(inside.values), ElementsAre(0, 2, 3));
  EXPECT_THAT(values_of(inside.offsets), ElementsAre(0, 3, 3));
}

}  // namespace
}  // namespace foveal::testing
