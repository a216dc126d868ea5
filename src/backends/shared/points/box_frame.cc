#include "backends/shared/points/box_frame.h"

#include "backends/shared/boxes/rotated.h"
#include "core/text.h"

namespace foveal {

ConstView item_of(const ConstView& view, std::span<const int64_t> offsets, int64_t item) {
  if (view.rank() == 2) return view.sliced(0, offsets[item], offsets[item + 1]);
  ConstView rows = view.sliced(0, item, item + 1);
  rows.shape = {view.shape[1], view.shape[2]};
  rows.strides = {view.strides[1], view.strides[2]};
  return rows;
}

template <class Real>
const BoxFrame<Real>* read_frames(const backend::Scene& scene, Scratch& scratch) {
  auto* const frames = scratch.take<BoxFrame<Real>>(scene.box_offsets.back());
  for (int64_t item = 0; item + 1 < std::ssize(scene.box_offsets); ++item) {
    const ConstView boxes = item_of(scene.boxes, scene.box_offsets, item);
    for (int64_t row = 0; row < boxes.shape[0]; ++row) {
      const std::array<Real, 7> fields =
          visit_float(boxes.dtype, [&]<class T>(T) { return rotated_fields<Real, T>(boxes, row); });
      BoxFrame<Real>& frame = frames[scene.box_offsets[item] + row];
      frame = {};
      if (!std::ranges::all_of(fields, [](Real field) { return std::isfinite(field); })) continue;
      const auto [x, y, z, dx, dy, dz, yaw] = fields;
      const auto [cosine, sine] = direction_of(yaw);
      frame = {{x, y, z}, {dx / 2, dy / 2, dz / 2}, cosine, sine};
    }
  }
  return frames;
}

template const BoxFrame<float>* read_frames(const backend::Scene&, Scratch&);
template const BoxFrame<double>* read_frames(const backend::Scene&, Scratch&);

void check_pair_count(int64_t pairs) {
  constexpr int64_t kMax = backend::PointsInBoxesAll::kMaxPairs;
  if (pairs <= kMax) return;
  throw Error(ErrorKind::InvalidValue,
              text("pairs of a point and a box that holds it must number at most ", kMax));
}

}  // namespace foveal
