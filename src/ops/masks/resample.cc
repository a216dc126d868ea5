// The operators that make masks. They share a kernel, and differ in where they put its grids.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/elements.h"
#include "foveal/backend/masks.h"
#include "foveal/yolo_masks.h"
#include "ops/integer_geometry.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

using Axis = backend::ResampleMasks::Axis;

/// One axis of a mask: its grid, and the pixels x of its window, begin <= x < end.
struct Extent {
  Axis axis;
  double begin;
  double end;
};

struct Plan {
  backend::ResampleMasks kernel;  ///< Without what depends on the boxes.
  ConstView boxes;
  Size2d image_size;
};

void check_boxes(Call& call, const ConstView& boxes, int64_t count) {
  call.check_input("boxes", boxes, geometry_types_on(boxes.device));
  call.check_shape("boxes", boxes, {count, 4}, "[K, 4]");
  call.check_range("the number of boxes", count, 0, kMaxExtent);
}

void check_grid(const Call& call, std::string_view name, const ConstView& planes) {
  call.check_range(std::string("the sides of ").append(name),
                   Size2d{planes.shape[1], planes.shape[2]}, 1, kMaxExtent);
}

/// An array of four axes without one of length 1.
ConstView squeezed(const ConstView& view, int axis) {
  if (view.rank() != 4 || view.shape[axis] != 1) return view;
  ConstView result = view;
  result.shape = {view.shape[1 - axis], view.shape[2], view.shape[3]};
  result.strides = {view.strides[1 - axis], view.strides[2], view.strides[3]};
  return result;
}

/// Lays out the windows, and runs the kernel. extent_of(axis, low, high) places a side of a box
/// that is finite and has an area. Axis 0 is x.
template <class ExtentOf>
Masks resample(Call& call, Plan plan, const ExtentOf& extent_of) {
  const ConstView boxes = call.on_host(plan.boxes);
  const int64_t count = boxes.shape[0];
  const auto windows = call.take<backend::MaskWindow>(count);
  const auto placements = call.take<backend::ResampleMasks::Placement>(count);
  Tensor corners = call.annotate_errors([&] {
    return Tensor(call.context(), {count, 4}, DType::Int64);
  });
  const auto pixel = [](double position, int64_t side) {
    return static_cast<int64_t>(std::ceil(std::clamp(position, 0.0, static_cast<double>(side))));
  };
  int64_t total = 0;
  for (int64_t k = 0; k < count; ++k) {
    const auto field = [&](int i) { return load_as<double>(boxes, offset_of(boxes, k, i)); };
    const auto [x1, y1, x2, y2] = std::array{field(0), field(1), field(2), field(3)};
    backend::MaskWindow window{0, 0, 0, 0, total};
    if (x1 < x2 && y1 < y2 && std::isfinite(x2 - x1) && std::isfinite(y2 - y1)) {
      const Extent x = extent_of(0, x1, x2);
      const Extent y = extent_of(1, y1, y2);
      placements[k] = {x.axis, y.axis};
      window.left = pixel(x.begin, plan.image_size.width);
      window.top = pixel(y.begin, plan.image_size.height);
      window.width = pixel(x.end, plan.image_size.width) - window.left;
      window.height = pixel(y.end, plan.image_size.height) - window.top;
    }
    windows[k] = window = window.size() > 0 ? window : backend::MaskWindow{0, 0, 0, 0, total};
    total = saturating_sum(total, window.size());
    std::ranges::copy(
        std::array{window.left, window.top, window.left + window.width, window.top + window.height},
        &corners.elements<int64_t>()[4 * k]);
  }
  Tensor pixels = call.allocate({total}, DType::UInt8);
  plan.kernel.windows = windows;
  plan.kernel.placements = placements;
  plan.kernel.pixels = pixels;
  call.run(plan.kernel);
  return {plan.image_size, std::move(corners), std::move(pixels)};
}

/// One axis of a letterbox, and the prototypes' cells along it.
struct Side {
  int64_t image;
  int64_t resized;
  int64_t input;
  double scale;
  int64_t padding;
  int64_t cells;

  /// The fewest samples per cell with which the image's edges lie between samples.
  int64_t subdivision() const {
    return input / std::gcd(input, std::gcd(padding, resized) * cells);
  }

  /// The image's length in the input. As for boxes, `resized` is exact where `scale` agrees.
  double length() const {
    const double scaled = static_cast<double>(image) * scale;
    const auto whole = static_cast<double>(resized);
    return resized > 0 && std::abs(scaled - whole) <= 1 ? whole : scaled;
  }

  Axis axis(double samples_per_cell) const {
    const auto before = static_cast<double>(padding);
    const auto all = static_cast<double>(input);
    const double pixels = static_cast<double>(image) / length();
    const double samples = samples_per_cell * static_cast<double>(cells) / all;
    const double first = before * samples;
    return {-before * pixels, all * pixels, first,
            std::max(first, (before + length()) * samples - 1)};
  }
};

}  // namespace

struct PasteMasks {
  static constexpr Traits kTraits{.name = "paste_masks", .is_exact = true};

  const ConstView& masks;
  const ConstView& boxes;
  Size2d image_size;
  PasteMasksOptions options;

  Plan plan(Call& call) const {
    call.check_input("masks", masks, kFloatTypes);
    backend::ResampleMasks kernel{};
    kernel.planes = squeezed(masks, 1);
    if (kernel.planes.rank() != 3)
      call.refuse("masks must have shape [K, M, M] or [K, 1, M, M], got ", masks.shape);
    check_grid(call, "masks", kernel.planes);
    check_boxes(call, boxes, masks.shape[0]);
    call.check_range("image_size", image_size, 1, kMaxExtent);
    call.check_positive("threshold", options.threshold);
    kernel.subdivision = 1;
    kernel.pads_with_zeros = true;
    // To reach the threshold is to exceed the number before it.
    kernel.threshold = kernel.arithmetic_type() == DType::Float64
                           ? std::nextafter(options.threshold, 0.0)
                           : std::nextafter(static_cast<float>(options.threshold), 0.0F);
    return {kernel, boxes, image_size};
  }

  static Masks run(Call& call, const Plan& plan) {
    return resample(call, plan, [&](int axis, double low, double high) {
      const auto cells = static_cast<double>(plan.kernel.planes.shape[2 - axis]);
      // The outer cells fade to zero half a cell beyond the box. Pixel centres are at halves.
      const double margin = (high - low) / cells / 2;
      const double end = std::floor(high + margin + 0.5);
      return Extent{{low, high - low, -1, cells}, low - margin - 0.5, end};
    });
  }
};
template Description describe<PasteMasks>();

struct YoloAssembleMasks {
  static constexpr Traits kTraits{.name = "yolo.assemble_masks", .is_exact = true};

  const ConstView& prototypes;
  const ConstView& coefficients;
  const ConstView& boxes;
  const yolo::Letterbox& letterbox;

  Plan plan(Call& call) const {
    call.check_input("prototypes", prototypes, kFloatTypes);
    backend::ResampleMasks kernel{};
    kernel.planes = squeezed(prototypes, 0);
    if (kernel.planes.rank() != 3)
      call.refuse("prototypes must have shape [M, h, w] or [1, M, h, w], got ", prototypes.shape);
    call.check_range("the number of prototypes", kernel.planes.shape[0], 1, kMaxExtent);
    check_grid(call, "prototypes", kernel.planes);
    call.check_input("coefficients", coefficients, kFloatTypes);
    if (!has_shape(coefficients, {kAnySize, kernel.planes.shape[0]})) {
      call.refuse("coefficients must have shape [K, ", kernel.planes.shape[0],
                  "], for prototypes of shape ", prototypes.shape, ", got ", coefficients.shape);
    }
    kernel.coefficients = coefficients;
    check_boxes(call, boxes, coefficients.shape[0]);
    call.check_range("letterbox.input_size", letterbox.input_size, 1, kMaxExtent);
    call.check_range("letterbox.image_size", letterbox.image_size, 1, kMaxExtent);
    call.check_range("letterbox.resized_size", letterbox.resized_size, 0, kMaxExtent);
    call.check_range("letterbox.left", letterbox.left, -kMaxExtent, kMaxExtent);
    call.check_range("letterbox.top", letterbox.top, -kMaxExtent, kMaxExtent);
    for (const double scale : {letterbox.scale_x, letterbox.scale_y}) {
      if (!std::isnormal(static_cast<float>(scale)) || scale < 0)
        call.refuse("letterbox must have positive, finite scales, got ", scale);
    }
    return {kernel, boxes, letterbox.image_size};
  }

  /// Ultralytics enlarges the logits until it can cut the padding off in whole samples, and then
  /// resizes the rest. One resize would be sharper, and differ by up to 3% of a small mask.
  Masks run(Call& call, Plan plan) const {
    const auto& [image, resized, input, scale_x, scale_y, left, top] = letterbox;
    const Dims& cells = plan.kernel.planes.shape;
    const Side x{image.width, resized.width, input.width, scale_x, left, cells[2]};
    const Side y{image.height, resized.height, input.height, scale_y, top, cells[1]};
    const auto subdivision = static_cast<double>(std::lcm(x.subdivision(), y.subdivision()));
    plan.kernel.subdivision = subdivision;
    const std::array axes{x.axis(subdivision), y.axis(subdivision)};
    return resample(call, plan, [&](int axis, double low, double high) {
      return Extent{axes[axis], low, high};
    });
  }
};
template Description describe<YoloAssembleMasks>();

}  // namespace ops

Masks paste_masks(const Context& context, const ConstView& masks, const ConstView& boxes,
                  Size2d image_size, const PasteMasksOptions& options) {
  return ops::make(context, ops::PasteMasks{masks, boxes, image_size, options});
}

Masks yolo::assemble_masks(const Context& context, const ConstView& prototypes,
                           const ConstView& coefficients, const ConstView& boxes,
                           const Letterbox& letterbox) {
  return ops::make(context, ops::YoloAssembleMasks{prototypes, coefficients, boxes, letterbox});
}

}  // namespace foveal
