#include "foveal/box_clip.h"

#include "bindings/python/module.h"

namespace foveal::python {
namespace {

/// Gives (values, offsets) for a batch that it allocates.
nb::object clip(nb::handle boxes, nb::handle offsets, nb::handle im_info, nb::handle inclusive,
                nb::handle out, nb::handle backend) {
  Invocation call("box_clip", backend);
  const auto run = [&](const auto& given) {
    const ConstView info = call.input("im_info", im_info);
    const BoxClipOptions options{call.flag("inclusive", inclusive)};
    return call.run_into(out, [&](const Context& context, const auto&... view) {
      return box_clip(context, given, info, options, as_rows(view, 4)...);
    });
  };
  return offsets.is_none() ? run(call.boxes("boxes", boxes))
                           : run(call.ragged("boxes", boxes, offsets));
}

}  // namespace

void bind_box_clip(nb::module_& module) { define(module, "box_clip", clip); }

}  // namespace foveal::python
