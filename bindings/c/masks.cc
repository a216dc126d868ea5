// The operators that make or take masks.

#include "bindings/c/operators.h"
#include "foveal/yolo_masks.h"

namespace foveal::c {
namespace {

using enum Need;

void paste(const Bind& bind) {
  ConstView masks;
  ConstView boxes;
  Size2d image_size;
  PasteMasksOptions options;
  bind({{"masks", &masks, Required},
        {"boxes", &boxes, Required},
        {"image_size", &image_size, Required},
        {"threshold", &options.threshold}},
       [&](const Request& request) {
         return object_of(paste_masks(request.context, masks, boxes, image_size, options));
       });
}

void assemble(const Bind& bind) {
  ConstView prototypes;
  ConstView coefficients;
  ConstView boxes;
  std::optional<yolo::Letterbox> letterbox;
  std::optional<Size2d> input_size;
  bind({{"prototypes", &prototypes, Required},
        {"coefficients", &coefficients, Required},
        {"boxes", &boxes, Required},
        {"letterbox", &letterbox},
        {"input_size", &input_size}},
       [&](const Request& request) {
         if (letterbox.has_value() == input_size.has_value()) {
           fail(letterbox ? FOVEAL_INVALID_VALUE : FOVEAL_MISSING_ARGUMENT,
                "yolo.assemble_masks: give either letterbox or input_size");
         }
         const auto with = [&](const auto& geometry) {
           return yolo::assemble_masks(request.context, prototypes, coefficients, boxes, geometry);
         };
         return object_of(letterbox ? with(*letterbox) : with(*input_size));
       });
}

void areas(const Bind& bind) {
  MasksView given;
  bind({{"masks", &given, Required}}, [&](const Request& request) {
    return record({{"out", object_of(masks::areas(request.context, given))}});
  });
}

void dense(const Bind& bind) {
  MasksView given;
  bind({{"masks", &given, Required}}, [&](const Request& request) {
    if (request.out.empty()) {
      return record({{"out", object_of(masks::dense(request.context, given))}});
    }
    Object result = record({{"out", borrowed(*request.out[0])}});
    masks::dense(request.context, given, *request.out[0]);
    return result;
  });
}

void rle(const Bind& bind) {
  MasksView given;
  bind({{"masks", &given, Required}}, [&](const Request& request) {
    return list_of(masks::rle(request.context, given),
                   [](const std::string& counts) { return Object(counts); });
  });
}

}  // namespace

Object object_of(const Masks& masks) {
  return record({{"windows", object_of(masks.windows)},
                 {"pixels", object_of(masks.pixels)},
                 {"image_size", object_of(Dims{masks.image_size.height, masks.image_size.width})}});
}

std::vector<Operator> mask_operators() {
  return {{"paste_masks", paste},
          {"yolo.assemble_masks", assemble},
          {"masks.areas", areas, {"out"}},
          {"masks.dense", dense, {"out"}, 1},
          {"masks.rle", rle}};
}

}  // namespace foveal::c
