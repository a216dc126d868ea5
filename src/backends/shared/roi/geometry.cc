#include "backends/shared/roi/geometry.h"

#include <memory>

#include "backends/kernels.h"

namespace foveal {
namespace {

size_t level_of(const ConstView& corners, int64_t box, std::span<const backend::RoiLevel> levels) {
  const auto corner = [&](int i) { return load_as<double>(corners, offset_of(corners, box, i)); };
  const double area = (corner(2) - corner(0)) * (corner(3) - corner(1));
  size_t level = levels.size() - 1;
  while (level > 0 && !(levels[level].least_area <= area)) --level;
  return level;
}

}  // namespace

std::span<const RoiSelection> split_by_level(const backend::RoiSampling& rois,
                                             std::span<const backend::RoiLevel> levels,
                                             Scratch& scratch) {
  const int64_t count = rois.corners.shape[0];
  auto* box_levels = scratch.take<uint8_t>(count);
  for (int64_t box = 0; box < count; ++box) {
    box_levels[box] = static_cast<uint8_t>(level_of(rois.corners, box, levels));
  }
  auto* rows = scratch.take<uint32_t>(count);
  const auto selections = scratch.take_span<RoiSelection>(std::ssize(levels));
  for (size_t level = 0; level < levels.size(); ++level) {
    RoiSelection& selection = *std::construct_at(&selections[level], rois);
    selection.rois.spatial_scale = levels[level].spatial_scale;
    selection.rows = rows;
    for (uint32_t box = 0; box < count; ++box) {
      if (box_levels[box] == level) *rows++ = box;
    }
    selection.count = rows - selection.rows;
  }
  return selections;
}

double image_index(const backend::RoiSampling& rois, int64_t box) {
  if (rois.images) return load_as<double>(*rois.images, offset_of(*rois.images, box));
  const auto after = std::upper_bound(rois.offsets.begin(), rois.offsets.end(), box);
  return static_cast<double>(after - rois.offsets.begin() - 1);
}

template <>
std::optional<backend::RoiFault> host::kernel(const Context& /*context*/,
                                              const backend::CheckRois& call) {
  using backend::RoiFault;
  const backend::RoiSampling& rois = call.rois;
  const ConstView& corners = rois.corners;
  return visit_any(corners.dtype, [&]<class T>(T) -> std::optional<RoiFault> {
    for (int64_t box = 0; box < corners.shape[0]; ++box) {
      if (rois.images && !image_of(rois, box, call.image_count))
        return RoiFault{RoiFault::Kind::BadImageIndex, box, image_index(rois, box)};
      for (int64_t i = 0; i < corners.shape[1]; ++i) {
        const auto corner = convert<double>(load<T>(corners, offset_of(corners, box, i)));
        if (!std::isfinite(corner)) return RoiFault{RoiFault::Kind::NonFiniteCorner, box, corner};
      }
    }
    return std::nullopt;
  });
}

}  // namespace foveal
