#include "foveal/backend/masks.h"

#include "backends/kernels.h"
#include "backends/shared/masks/rle_writer.h"
#include "backends/shared/masks/taps.h"
#include "core/buffer.h"
#include "core/elements.h"

namespace foveal::reference {
namespace {

using backend::MaskWindow;

template <class Real>
Real cell_of(const backend::ResampleMasks& call, int64_t k, int64_t y, int64_t x) {
  const ConstView& planes = call.planes;
  const bool is_inside = y >= 0 && y < planes.shape[1] && x >= 0 && x < planes.shape[2];
  const auto plane = [&](int64_t m) {
    return is_inside ? load_as<Real>(planes, offset_of(planes, m, y, x)) : 0;
  };
  if (!call.coefficients) return plane(k);
  Real sum = 0;
  for (int64_t m = 0; m < planes.shape[0]; ++m)
    sum += load_as<Real>(*call.coefficients, offset_of(*call.coefficients, k, m)) * plane(m);
  return sum;
}

template <class Real>
void resample(const Context& context, const backend::ResampleMasks& call, int64_t k) {
  const MaskWindow& window = call.windows[k];
  const MaskPatch patch(call, k);
  const int64_t pitch = patch.columns.count;
  Scratch scratch(context);
  const std::span<Real> cells = scratch.take_span<Real>(patch.rows.count * pitch);
  for (int64_t i = 0; i < std::ssize(cells); ++i)
    cells[i] =
        cell_of<Real>(call, k, patch.rows.first + i / pitch, patch.columns.first + i % pitch);

  uint8_t* pixel = address_of<uint8_t>(call.pixels) + window.offset;
  for (int64_t y = window.top; y < window.top + window.height; ++y) {
    const auto down = patch.y.taps<Real>(static_cast<int32_t>(y));
    for (int64_t x = window.left; x < window.left + window.width; ++x) {
      const auto across = patch.x.taps<Real>(static_cast<int32_t>(x));
      const Real* const first =
          &cells[(down.cell - patch.rows.first) * pitch + across.cell - patch.columns.first];
      const Real value = down.blend(patch.taps, [&](int row) {
        return across.blend(patch.taps, [&](int column) { return first[row * pitch + column]; });
      });
      *pixel++ = value > static_cast<Real>(call.threshold) ? 1 : 0;
    }
  }
}

bool is_set(const ConstView& pixels, const MaskWindow& window, int64_t x, int64_t y) {
  x -= window.left;
  y -= window.top;
  return x >= 0 && x < window.width && y >= 0 && y < window.height &&
         load<uint8_t>(pixels, offset_of(pixels, window.offset + y * window.width + x)) != 0;
}

}  // namespace

template <>
void kernel(const Context& context, const backend::ResampleMasks& call) {
  const bool is_float64 = call.arithmetic_type() == DType::Float64;
  for (int64_t k = 0; k < std::ssize(call.windows); ++k) {
    if (call.windows[k].size() == 0) continue;
    (is_float64 ? resample<double> : resample<float>)(context, call, k);
  }
}

template <>
void kernel(const Context& /*context*/, const backend::DenseMasks& call) {
  for (int64_t k = 0; k < call.out.shape[0]; ++k) {
    for (int64_t y = 0; y < call.out.shape[1]; ++y) {
      for (int64_t x = 0; x < call.out.shape[2]; ++x) {
        store<uint8_t>(call.out, offset_of(call.out, k, y, x),
                       is_set(call.masks.pixels, call.masks.windows[k], x, y) ? 1 : 0);
      }
    }
  }
}

template <>
std::vector<std::string> kernel(const Context& /*context*/, const backend::EncodeMasks& call) {
  const ConstView& pixels = call.masks.pixels;
  std::vector<std::string> codes;
  for (const MaskWindow& window : call.masks.windows) {
    RleWriter writer(call.masks.image_size);
    for (int64_t x = window.left; x < window.left + window.width && window.height > 0; ++x) {
      for (int64_t y = window.top; y <= window.top + window.height; ++y) {
        if (is_set(pixels, window, x, y) != is_set(pixels, window, x, y - 1)) writer.flip(x, y);
      }
    }
    codes.push_back(std::move(writer).finish());
  }
  return codes;
}

}  // namespace foveal::reference
