// Letterboxes, the operators that make them, and the text detector's step that takes one.

#include "ops/images.h"
#include "bindings/c/operators.h"
#include "foveal/ocr.h"

namespace foveal::c {
namespace {

using enum Need;
using ops::Choice;
using yolo::Letterbox;

Parameters fields_of(Letterbox& letterbox) {
  return {{"image_size", &letterbox.image_size, Required},
          {"resized_size", &letterbox.resized_size, Required},
          {"input_size", &letterbox.input_size, Required},
          {"scale_x", &letterbox.scale_x, Required},
          {"scale_y", &letterbox.scale_y, Required},
          {"left", &letterbox.left, Required},
          {"top", &letterbox.top, Required}};
}

Object letterbox_handle(Letterbox letterbox) { return handle_of(letterbox, fields_of(letterbox)); }

void make_letterbox(const Bind& bind) {
  Letterbox letterbox;
  bind(fields_of(letterbox), [&](const Request&) { return letterbox_handle(letterbox); });
}

template <auto kMap>
void map_points(const Bind& bind) {
  Letterbox letterbox;
  ConstView points;
  bind({{"letterbox", &letterbox, Required}, {"points", &points, Required}},
       [&](const Request& request) {
         return record({{"out", object_of((letterbox.*kMap)(request.context, points))}});
       });
}

/// Calls preprocess(images), with `out` after them if there is one.
template <class Preprocess>
Object batch_and_letterboxes(const Request& request, const Images& images,
                             const Preprocess& preprocess) {
  const auto run = [&](const auto& given) -> yolo::Preprocessed {
    if (request.out.empty()) return preprocess(given);
    return {{}, preprocess(given, *request.out[0])};
  };
  const yolo::Preprocessed made = std::visit(run, images);
  return record({{"batch", request.out.empty() ? object_of(made.batch) : borrowed(*request.out[0])},
                 {"letterboxes", list_of(made.letterboxes, letterbox_handle)}});
}

void yolo_preprocess(const Bind& bind) {
  Images images;
  const yolo::Preset* preset = nullptr;
  yolo::PreprocessOptions options;
  bind({{"images", &images, Required},
        {"preset", &preset, Required},
        {"channel_order", Choice(&options.channel_order, ops::kChannelOrders)},
        {"dtype", Choice(&options.dtype, ops::kBatchTypes)}},
       [&](const Request& request) {
         return batch_and_letterboxes(request, images, [&](const auto& given, const auto&... out) {
           return yolo::preprocess(request.context, given, *preset, options, out...);
         });
       });
}

void ocr_preprocess(const Bind& bind) {
  Images images;
  ocr::PreprocessOptions options;
  ocr::Normalization& normalization = options.normalization;
  bind({{"images", &images, Required},
        {"min_side", &options.min_side},
        {"max_side", &options.max_side},
        {"multiple", &options.multiple},
        {"channel_order", Choice(&normalization.channel_order, ops::kChannelOrders)},
        {"network_order", Choice(&normalization.network_order, ops::kChannelOrders)},
        {"mean", std::span<double>(normalization.mean)},
        {"std", std::span<double>(normalization.std)},
        {"dtype", Choice(&normalization.dtype, ops::kBatchTypes)}},
       [&](const Request& request) {
         return batch_and_letterboxes(request, images, [&](const auto& given, const auto&... out) {
           return ocr::preprocess(request.context, given, options, out...);
         });
       });
}

void find_lines(const Bind& bind) {
  ConstView probability;
  std::optional<Letterbox> letterbox;
  ocr::FindLinesOptions options;
  bind({{"probability", &probability, Required},
        {"letterbox", &letterbox},
        {"threshold", &options.threshold},
        {"score_threshold", &options.score_threshold},
        {"unclip_ratio", &options.unclip_ratio},
        {"min_size", &options.min_size}},
       [&](const Request& request) {
         const ocr::Lines lines = ocr::find_lines(request.context, probability, letterbox, options);
         return record({{"boxes", object_of(lines.boxes)}, {"scores", object_of(lines.scores)}});
       });
}

}  // namespace

std::vector<Operator> image_operators() {
  return {{"yolo.Letterbox", make_letterbox},
          {"yolo.Letterbox.to_image", map_points<&Letterbox::to_image>, {"out"}},
          {"yolo.Letterbox.to_input", map_points<&Letterbox::to_input>, {"out"}},
          {"yolo.preprocess", yolo_preprocess, {"batch", "letterboxes"}, 1},
          {"ocr.preprocess", ocr_preprocess, {"batch", "letterboxes"}, 1},
          {"ocr.find_lines", find_lines, {"boxes", "scores"}}};
}

}  // namespace foveal::c
