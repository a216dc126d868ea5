// The text operators that make or take a letterbox.

#include "foveal/ocr.h"
#include "bindings/python/images.h"
#include "bindings/python/module.h"
#include "bindings/python/parameters.h"

namespace foveal::python {
namespace {

nb::object preprocess(nb::handle images, nb::handle min_side, nb::handle max_side,
                      nb::handle multiple, nb::handle channel_order, nb::handle network_order,
                      nb::handle mean, nb::handle std, nb::handle dtype, nb::handle out,
                      nb::handle backend) {
  Invocation call("ocr.preprocess", backend);
  ocr::PreprocessOptions options{call.integer("min_side", min_side),
                                 call.integer("max_side", max_side),
                                 call.integer("multiple", multiple)};
  ocr::Normalization& to = options.normalization;
  using ops::Choice;
  read_argument(call, {"channel_order", Choice(&to.channel_order, ops::kChannelOrders)},
                channel_order);
  read_argument(call, {"network_order", Choice(&to.network_order, ops::kChannelOrders)},
                network_order);
  read_argument(call, {"mean", std::span<double>(to.mean)}, mean);
  read_argument(call, {"std", std::span<double>(to.std)}, std);
  read_argument(call, {"dtype", Choice(&to.dtype, ops::kBatchTypes)}, dtype);
  return batch_and_letterboxes(call, images, out, [&](auto& context, auto& given, auto&... view) {
    return ocr::preprocess(context, given, options, view...);
  });
}

nb::object find_lines(nb::handle probability, nb::handle fields, nb::handle threshold,
                      nb::handle score_threshold, nb::handle unclip_ratio, nb::handle min_size,
                      nb::handle backend) {
  Invocation call("ocr.find_lines", backend);
  const ConstView map = call.input("probability", probability);
  std::optional<ocr::Letterbox> letterbox;
  if (!fields.is_none()) letterbox = letterbox_of(call, fields);
  const ocr::FindLinesOptions options{
      call.real("threshold", threshold), call.real("score_threshold", score_threshold),
      call.real("unclip_ratio", unclip_ratio), call.integer("min_size", min_size)};
  ocr::Lines lines = call.run(
      [&](const Context& context) { return ocr::find_lines(context, map, letterbox, options); });
  return nb::make_tuple(call.result(std::move(lines.boxes)), call.result(std::move(lines.scores)));
}

}  // namespace

void bind_ocr(nb::module_& module) {
  define(module,
         "ocr_preprocess(images: Array, min_side: int, max_side: int, multiple: int, "
         "channel_order: Literal['rgb', 'bgr'], network_order: Literal['rgb', 'bgr'], "
         "mean: Sequence[float], std: Sequence[float], dtype: str, out: Array | None, "
         "backend: str | None) -> tuple[Array, list[Fields]]",
         preprocess);
  define(module,
         "ocr_find_lines(probability: ArrayT, letterbox: Fields | None, threshold: float, "
         "score_threshold: float, unclip_ratio: float, min_size: int, backend: str | None) "
         "-> tuple[ArrayT, ArrayT]",
         find_lines);
}

}  // namespace foveal::python
