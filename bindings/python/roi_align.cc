#include "foveal/roi_align.h"

#include "bindings/python/module.h"

namespace foveal::python {
namespace {

constexpr int64_t kRoiColumns = 5;  // The image's index and the corners.

RoiAlignOptions options_of(const Invocation& call, nb::handle spatial_scale,
                           nb::handle sampling_ratio, nb::handle aligned) {
  return {.spatial_scale = call.real("spatial_scale", spatial_scale),
          .sampling_ratio = call.integer("sampling_ratio", sampling_ratio),
          .aligned = call.flag("aligned", aligned)};
}

nb::object forward(nb::handle x, nb::handle boxes, nb::handle offsets, nb::handle output_size,
                   nb::handle spatial_scale, nb::handle sampling_ratio, nb::handle aligned,
                   nb::handle out, nb::handle backend) {
  Invocation call("roi_align", backend);
  const ConstView features = call.input("x", x);
  const MaybeRagged rois = call.maybe_ragged("boxes", boxes, offsets, kRoiColumns);
  RoiAlignOptions options = options_of(call, spatial_scale, sampling_ratio, aligned);
  options.output_size = call.pair("output_size", output_size);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return roi_align(context, features, rois, options, view...);
  });
}

nb::object backward(nb::handle grad, nb::handle boxes, nb::handle offsets, nb::handle input_shape,
                    nb::handle spatial_scale, nb::handle sampling_ratio, nb::handle aligned,
                    nb::handle channels_last, nb::handle out, nb::handle backend) {
  Invocation call("roi_align_backward", backend);
  const ConstView gradient = call.input("grad", grad);
  const MaybeRagged rois = call.maybe_ragged("boxes", boxes, offsets, kRoiColumns);
  const Dims shape = call.integers("input_shape", input_shape, {4});
  RoiAlignOptions options = options_of(call, spatial_scale, sampling_ratio, aligned);
  if (!channels_last.is_none()) options.layout = call.layout(channels_last);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return roi_align_backward(context, gradient, rois, shape, options, view...);
  });
}

/// convert(item) for each item of a tuple, which the caller holds.
template <class Convert>
auto each_of(nb::handle items, const Convert& convert) {
  std::vector<decltype(convert(items))> converted;
  for (const nb::handle item : nb::cast<nb::tuple>(items)) converted.push_back(convert(item));
  return converted;
}

MultiScaleRoiAlignOptions pyramid_options_of(const Invocation& call, nb::handle spatial_scales,
                                             nb::handle sampling_ratio, nb::handle aligned,
                                             nb::handle canonical_scale,
                                             nb::handle canonical_level) {
  const auto scale_of = [&](nb::handle scale) { return call.real("spatial_scales", scale); };
  return {.spatial_scales = each_of(spatial_scales, scale_of),
          .sampling_ratio = call.integer("sampling_ratio", sampling_ratio),
          .aligned = call.flag("aligned", aligned),
          .canonical_scale = call.real("canonical_scale", canonical_scale),
          .canonical_level = call.integer("canonical_level", canonical_level)};
}

nb::object pyramid_forward(nb::handle features, nb::handle boxes, nb::handle offsets,
                           nb::handle output_size, nb::handle spatial_scales,
                           nb::handle sampling_ratio, nb::handle aligned,
                           nb::handle canonical_scale, nb::handle canonical_level, nb::handle out,
                           nb::handle backend) {
  Invocation call("multi_scale_roi_align", backend);
  const auto maps = each_of(features, [&](nb::handle map) { return call.input("features", map); });
  const MaybeRagged rois = call.maybe_ragged("boxes", boxes, offsets, kRoiColumns);
  auto options = pyramid_options_of(call, spatial_scales, sampling_ratio, aligned, canonical_scale,
                                    canonical_level);
  options.output_size = call.pair("output_size", output_size);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return multi_scale_roi_align(context, maps, rois, options, view...);
  });
}

nb::object pyramid_backward(nb::handle grad, nb::handle boxes, nb::handle offsets,
                            nb::handle input_shapes, nb::handle spatial_scales,
                            nb::handle sampling_ratio, nb::handle aligned,
                            nb::handle canonical_scale, nb::handle canonical_level,
                            nb::handle channels_last, nb::handle out, nb::handle backend) {
  Invocation call("multi_scale_roi_align_backward", backend);
  const ConstView gradient = call.input("grad", grad);
  const MaybeRagged rois = call.maybe_ragged("boxes", boxes, offsets, kRoiColumns);
  const auto shapes = each_of(
      input_shapes, [&](nb::handle shape) { return call.integers("input_shapes", shape, {4}); });
  auto options = pyramid_options_of(call, spatial_scales, sampling_ratio, aligned, canonical_scale,
                                    canonical_level);
  if (!channels_last.is_none()) options.layout = call.layout(channels_last);
  const auto run = [&](const auto&... views) {
    return call.run([&](const Context& context) {
      return multi_scale_roi_align_backward(context, gradient, rois, shapes, options, views...);
    });
  };
  if (!out.is_none()) {
    run(each_of(out, [&](nb::handle array) { return call.output("out", array); }));
    return nb::list(out);
  }
  nb::list results;
  for (Tensor& result : run()) results.append(call.result(std::move(result)));
  return {std::move(results)};
}

}  // namespace

void bind_roi_align(nb::module_& module) {
  define(module, "roi_align", forward);
  define(module, "roi_align_backward", backward);
  define(module, "multi_scale_roi_align", pyramid_forward);
  define(module, "multi_scale_roi_align_backward", pyramid_backward);
}

}  // namespace foveal::python
