// A foveal.Masks crosses as its NumPy arrays: the windows, and the pixels as uint8.

#include "bindings/python/masks.h"

#include "bindings/python/module.h"
#include "bindings/python/parameters.h"
#include "foveal/yolo_masks.h"

namespace foveal::python {
namespace {

MasksView masks_argument(Invocation& call, nb::handle windows, nb::handle pixels,
                         nb::handle image_size) {
  const ConstView bytes = call.input("pixels", pixels);
  return {call.pair("image_size", image_size), call.indices("windows", windows), bytes};
}

ConstView rows_argument(Invocation& call, const char* name, nb::handle array, int64_t columns) {
  ConstView rows;
  call.read(name, array, columns, rows);
  return rows;
}

nb::object paste(nb::handle masks, nb::handle boxes, nb::handle image_size, nb::handle threshold,
                 nb::handle backend) {
  Invocation call("paste_masks", backend);
  const ConstView grids = call.input("masks", masks);
  const ConstView corners = rows_argument(call, "boxes", boxes, 4);
  const Size2d size = call.pair("image_size", image_size);
  const PasteMasksOptions options{call.real("threshold", threshold)};
  return masks_result(call, call.run([&](const Context& context) {
    return paste_masks(context, grids, corners, size, options);
  }));
}

nb::object assemble(nb::handle prototypes, nb::handle coefficients, nb::handle boxes,
                    nb::handle letterbox, nb::handle input_size, nb::handle backend) {
  Invocation call("yolo.assemble_masks", backend);
  const ConstView planes = call.input("prototypes", prototypes);
  const int64_t depth = planes.rank() >= 3 ? planes.shape[planes.rank() - 3] : 0;
  const ConstView weights = rows_argument(call, "coefficients", coefficients, depth);
  const ConstView corners = rows_argument(call, "boxes", boxes, 4);
  const auto with = [&](const auto& geometry) {
    return masks_result(call, call.run([&](const Context& context) {
      return yolo::assemble_masks(context, planes, weights, corners, geometry);
    }));
  };
  return letterbox.is_none() ? with(call.pair("input_size", input_size))
                             : with(letterbox_of(call, letterbox));
}

nb::object areas(nb::handle windows, nb::handle pixels, nb::handle image_size) {
  Invocation call("masks.areas", nb::none());
  const MasksView given = masks_argument(call, windows, pixels, image_size);
  return call.result(
      call.run([&](const Context& context) { return masks::areas(context, given); }));
}

nb::object dense(nb::handle windows, nb::handle pixels, nb::handle image_size, nb::handle out,
                 nb::handle backend) {
  Invocation call("masks.dense", backend);
  const MasksView given = masks_argument(call, windows, pixels, image_size);
  if (out.is_none()) {
    return call.result(
        call.run([&](const Context& context) { return masks::dense(context, given); }));
  }
  const View flags = call.output_flags("out", out);
  call.run([&](const Context& context) { masks::dense(context, given, flags); });
  return nb::borrow(out);
}

nb::object rle(nb::handle windows, nb::handle pixels, nb::handle image_size, nb::handle backend) {
  Invocation call("masks.rle", backend);
  const MasksView given = masks_argument(call, windows, pixels, image_size);
  const std::vector<std::string> codes =
      call.run([&](const Context& context) { return masks::rle(context, given); });
  nb::list texts;
  for (const std::string& code : codes)
    texts.append(checked(PyUnicode_FromStringAndSize(code.data(), std::ssize(code))));
  return texts;
}

}  // namespace

nb::object masks_result(const Invocation& call, Masks&& masks) {
  return call_function("foveal._masks", "trusted_masks", wrap(Tensor(masks.windows), {}),
                       wrap(std::move(masks.pixels), {}),
                       nb::make_tuple(masks.image_size.height, masks.image_size.width),
                       call.result(masks.windows));
}

void bind_masks(nb::module_& module) {
  define(module,
         "paste_masks(masks: ArrayT, boxes: Array, image_size: Sizes, threshold: float, "
         "backend: str | None) -> Masks[ArrayT]",
         paste);
  define(
      module,
      "yolo_assemble_masks(prototypes: ArrayT, coefficients: Array, boxes: Array, "
      "letterbox: Fields | None, input_size: Sizes | None, backend: str | None) -> Masks[ArrayT]",
      assemble);
  const std::string masks = "(windows: Array, pixels: Array, image_size: Sizes";
  define(module, "masks_areas" + masks + ") -> Array", areas);
  define(module, "masks_dense" + masks + ", out: Array | None, backend: str | None) -> Array",
         dense);
  define(module, "masks_rle" + masks + ", backend: str | None) -> list[str]", rle);
}

}  // namespace foveal::python
