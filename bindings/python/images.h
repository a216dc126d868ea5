#pragma once

// What the bindings of pre-processing share.

#include "bindings/python/invocation.h"
#include "ops/images.h"

namespace foveal::python {

inline std::vector<ConstView> views_of(Invocation& call, const char* name,
                                       const nb::tuple& arrays) {
  std::vector<ConstView> views;
  views.reserve(arrays.size());
  for (const nb::handle array : arrays) views.push_back(call.input(name, array));
  return views;
}

/// Calls preprocess(context, images), with a view of `out` after them unless that is None. `images`
/// is one array, or a tuple of them. Gives (batch, each letterbox's fields).
template <class Preprocess>
nb::object batch_and_letterboxes(Invocation& call, nb::handle images, nb::handle out,
                                 const Preprocess& preprocess) {
  std::vector<yolo::Letterbox> letterboxes;
  const auto run = [&](const auto& given) {
    const auto with = [&](const auto&... view) {
      return call.run([&](const Context& context) { return preprocess(context, given, view...); });
    };
    if (!out.is_none()) {
      letterboxes = with(call.output("out", out));
      return nb::borrow(out);
    }
    yolo::Preprocessed result = with();
    letterboxes = std::move(result.letterboxes);
    return call.result(std::move(result.batch));
  };
  const nb::object batch = nb::isinstance<nb::tuple>(images)
                               ? run(views_of(call, "images", nb::borrow<nb::tuple>(images)))
                               : run(call.input("images", images));
  const auto pair = [](Size2d size) { return nb::make_tuple(size.height, size.width); };
  nb::list placements;
  for (const yolo::Letterbox& each : letterboxes) {
    placements.append(nb::make_tuple(pair(each.image_size), pair(each.resized_size),
                                     pair(each.input_size), each.scale_x, each.scale_y, each.left,
                                     each.top));
  }
  return nb::make_tuple(batch, placements);
}

}  // namespace foveal::python
