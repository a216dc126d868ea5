// What reads masks. A caller may have built or changed them, so each call checks them again.

#include "foveal/masks.h"

#include <algorithm>

#include "core/elements.h"
#include "foveal/backend/masks.h"
#include "ops/operator.h"

namespace foveal {
namespace {

using backend::MaskWindow;

backend::MaskList checked_masks(Call& call, const MasksView& masks) {
  call.check_input("pixels", masks.pixels, {DType::UInt8});
  call.check_shape("pixels", masks.pixels, {kAnySize}, "[P]");
  call.check_small_input("windows", masks.windows, kIndexTypes);
  call.check_shape("windows", masks.windows, {kAnySize, 4}, "[K, 4]");
  call.check_range("the number of windows", masks.windows.shape[0], 0, kMaxExtent);
  call.check_range("image_size", masks.image_size, 1, kMaxExtent);
  call.protect("windows", masks.windows);

  const ConstView corners = call.on_host(masks.windows);
  const std::span<MaskWindow> windows = call.take<MaskWindow>(corners.shape[0]);
  int64_t total = 0;
  for (int64_t k = 0; k < corners.shape[0]; ++k) {
    const auto corner = [&](int i) { return load_as<int64_t>(corners, offset_of(corners, k, i)); };
    const auto [x1, y1, x2, y2] = std::array{corner(0), corner(1), corner(2), corner(3)};
    if (x1 < 0 || x1 > x2 || x2 > masks.image_size.width || y1 < 0 || y1 > y2 ||
        y2 > masks.image_size.height) {
      call.refuse("windows must be (x1, y1, x2, y2) inside an image of ", masks.image_size,
                  ", got ", Dims{x1, y1, x2, y2}, " in row ", k);
    }
    windows[k] = {x1, y1, x2 - x1, y2 - y1, total};
    total = saturating_sum(total, windows[k].size());
  }
  if (total != masks.pixels.shape[0]) {
    call.refuse("pixels must have the ", total, " elements that the windows cover, got ",
                masks.pixels.shape[0]);
  }
  return {masks.image_size, windows, masks.pixels};
}

int64_t count_set(const uint8_t* pixels, int64_t stride, int64_t count) {
  // Sums of one byte let the compiler count a whole vector at once.
  constexpr int64_t kBlock = 192;
  int64_t total = 0;
  int64_t i = 0;
  for (; stride == 1 && i + kBlock <= count; i += kBlock) {
    uint8_t sum = 0;
    for (int64_t j = i; j < i + kBlock; ++j) sum += pixels[j] != 0 ? 1 : 0;
    total += sum;
  }
  for (; i < count; ++i) total += pixels[i * stride] != 0 ? 1 : 0;
  return total;
}

struct DenseMasks {
  static constexpr ops::Traits kTraits{.name = "masks.dense"};

  const MasksView& masks;

  backend::DenseMasks plan(Call& call) const {
    const backend::MaskList list = checked_masks(call, masks);
    const Dims shape{std::ssize(list.windows), list.image_size.height, list.image_size.width};
    return {list, call.output({.shape = shape, .dtype = DType::UInt8})};
  }
};

}  // namespace

std::vector<ConstView> masks::crops(const Context& context, const MasksView& masks) {
  Call call(context, "masks.crops");
  std::vector<ConstView> views;
  for (const MaskWindow& window : checked_masks(call, masks).windows) {
    ConstView& crop =
        views.emplace_back(masks.pixels.sliced(0, window.offset, window.offset + window.size()));
    const int64_t stride = window.size() == 0 ? 1 : masks.pixels.strides[0];
    crop.shape = {window.height, window.width};
    crop.strides = {window.width * stride, stride};
  }
  return views;
}

Tensor masks::areas(const Context& context, const MasksView& masks) {
  Call call(context, "masks.areas");
  const std::span<const MaskWindow> windows = checked_masks(call, masks).windows;
  if (!call.device().is_host())
    call.fail(ErrorKind::Unsupported, text("pixels must be on the host, got ", call.device()));
  Tensor areas = call.allocate({std::ssize(windows)}, DType::Int64);
  const int64_t stride = masks.pixels.strides[0];
  std::ranges::transform(windows, areas.elements<int64_t>().begin(), [&](const MaskWindow& window) {
    if (window.size() == 0) return int64_t{0};
    return count_set(address_of<uint8_t>(masks.pixels) + window.offset * stride, stride,
                     window.size());
  });
  return areas;
}

Tensor masks::dense(const Context& context, const MasksView& masks) {
  return ops::run(context, DenseMasks{masks}).take();
}

void masks::dense(const Context& context, const MasksView& masks, const View& out) {
  ops::run(context, DenseMasks{masks}, {out});
}

std::vector<std::string> masks::rle(const Context& context, const MasksView& masks) {
  Call call(context, "masks.rle");
  return call.run(backend::EncodeMasks{checked_masks(call, masks)});
}

}  // namespace foveal
