#include "backends/shared/roi/geometry.h"

#include "backends/kernels.h"

namespace foveal {

std::optional<int64_t> image_of(const backend::RoiSampling& rois, int64_t box,
                                int64_t image_count) {
  if (!rois.images) {
    return std::upper_bound(rois.offsets.begin(), rois.offsets.end(), box) - rois.offsets.begin() -
           1;
  }
  const auto index = load_as<double>(*rois.images, offset_of(*rois.images, box));
  if (!(index >= 0 && index < static_cast<double>(image_count))) return std::nullopt;
  const auto image = static_cast<int64_t>(index);
  return static_cast<double>(image) == index ? std::optional(image) : std::nullopt;
}

template <>
std::optional<backend::RoiFault> host::kernel(const Context& /*context*/,
                                              const backend::CheckRois& call) {
  using backend::RoiFault;
  const backend::RoiSampling& rois = call.rois;
  for (int64_t box = 0; box < rois.corners.shape[0]; ++box) {
    if (rois.images && !image_of(rois, box, call.image_count)) {
      const auto index = load_as<double>(*rois.images, offset_of(*rois.images, box));
      return RoiFault{RoiFault::Kind::BadImageIndex, box, index};
    }
    for (int i = 0; i < 4; ++i) {
      const auto corner = load_as<double>(rois.corners, offset_of(rois.corners, box, i));
      if (!std::isfinite(corner)) return RoiFault{RoiFault::Kind::NonFiniteCorner, box, corner};
    }
  }
  return std::nullopt;
}

}  // namespace foveal
