#include "backends/kernels.h"
#include "backends/shared/yolo/box_anchor.h"

namespace foveal::reference {
namespace {

template <class Float>
void decode_anchor(const backend::YoloBox& call, int64_t n, int64_t a) {
  const YoloBoxAnchor<Float> anchor(call, n, a);
  const int64_t height = call.x.shape[2];
  const int64_t width = call.x.shape[3];
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t row = (a * height + y) * width + x;
      const auto logit = [&](int64_t field) {
        return load_as<Float>(call.x, anchor.offset(field, y, x));
      };
      const auto confidence = anchor.confidence(portable_sigmoid(logit(kObjectnessField)), y, x);
      const bool is_dropped = anchor.is_dropped(confidence);
      const std::array fields{portable_sigmoid(logit(0)), portable_sigmoid(logit(1)),
                              portable_exp(logit(2)), portable_exp(logit(3))};
      const auto box = anchor.box_of(fields, y, x);
      for (int i = 0; i < 4; ++i) {
        store_float(call.boxes, offset_of(call.boxes, n, row, i), is_dropped ? 0 : box[i]);
      }
      for (int64_t c = 0; c < call.scores.shape[2]; ++c) {
        const auto score = confidence * portable_sigmoid(logit(kFirstClassField + c));
        store_float(call.scores, offset_of(call.scores, n, row, c), is_dropped ? 0 : score);
      }
    }
  }
}

}  // namespace

template <>
void kernel(const Context& /*context*/, const backend::YoloBox& call) {
  for (int64_t n = 0; n < std::ssize(call.images); ++n) {
    for (int64_t a = 0; a < std::ssize(call.anchors); ++a) {
      (call.x.dtype == DType::Float64 ? decode_anchor<double> : decode_anchor<float>)(call, n, a);
    }
  }
}

}  // namespace foveal::reference
