#pragma once

// The test of a point against a 3D box, and the reading of both from a scene.

#include <array>
#include <cmath>

#include "core/buffer.h"
#include "core/elements.h"
#include "foveal/backend/point_features.h"

namespace foveal {

template <class Real>
using Xyz = std::array<Real, 3>;

template <class Real>
struct BoxFrame {
  Xyz<Real> centre;
  Xyz<Real> half;  ///< Half of each side. Zero for a box that is not finite.
  Real cosine;
  Real sine;

  /// A point along the box's own axes, from its centre.
  Xyz<Real> local(const Xyz<Real>& point) const {
    const Real x = point[0] - centre[0];
    const Real y = point[1] - centre[1];
    return {x * cosine + y * sine, y * cosine - x * sine, point[2] - centre[2]};
  }

  /// 1 or 0, without branches.
  int holds(const Xyz<Real>& point) const {
    const auto [u, v, w] = local(point);
    return int{std::abs(u) < half[0]} & int{std::abs(v) < half[1]} & int{std::abs(w) <= half[2]};
  }
};

/// Calls visitor(Real{}) with the type of a scene's geometry.
template <class Visitor>
decltype(auto) visit_geometry(const backend::Scene& scene, const Visitor& visitor) {
  const bool is_wide = scene.points.dtype == DType::Float64 || scene.boxes.dtype == DType::Float64;
  return is_wide ? visitor(double{}) : visitor(float{});
}

/// One item of a scene's points or boxes, with two axes.
ConstView item_of(const ConstView& view, std::span<const int64_t> offsets, int64_t item);

template <class Real>
Xyz<Real> read_point(const ConstView& points, int64_t row) {
  return visit_float(points.dtype, [&]<class T>(T) {
    const auto at = [&](int i) {
      return convert<Real>(load<T>(points, offset_of(points, row, i)));
    };
    return Xyz<Real>{at(0), at(1), at(2)};
  });
}

/// The boxes of all items.
template <class Real>
const BoxFrame<Real>* read_frames(const backend::Scene& scene, Scratch& scratch);

/// Throws if that is more than PointsInBoxesAll allows.
void check_pair_count(int64_t pairs);

}  // namespace foveal
