#pragma once

#include "foveal/ocr.h"
#include "ops/images.h"

namespace foveal::ops {

/// Checked options, as kernels take them.
struct Normalizer {
  bool is_reversed;
  std::array<float, 3> mean;
  std::array<float, 3> std;
};

inline Normalizer checked_normalizer(const Call& call, const ocr::Normalization& given) {
  call.check_enum("channel_order", given.channel_order, ocr::ChannelOrder::Bgr);
  call.check_enum("network_order", given.network_order, ocr::ChannelOrder::Bgr);
  check_batch_type(call, given.dtype);
  Normalizer checked{given.channel_order != given.network_order, {}, {}};
  for (int c = 0; c < 3; ++c) {
    call.check_finite("mean", checked.mean[c] = static_cast<float>(given.mean[c]));
    call.check_positive("std", checked.std[c] = static_cast<float>(given.std[c]));
  }
  return checked;
}

}  // namespace foveal::ops
