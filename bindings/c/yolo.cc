// Presets, and the post-processing that takes one.

#include "bindings/c/operators.h"
#include "ops/yolo/choices.h"

namespace foveal::c {
namespace {

using enum Need;
using ops::Choice;
using yolo::Preset;

/// A preset, with some of its fields in the types that parameters have.
struct FlatPreset {
  explicit FlatPreset(Preset given)
      : preset(std::move(given)), keypoints{preset.keypoints.count, preset.keypoints.fields} {
    std::ranges::copy(preset.mean, mean.begin());
    std::ranges::copy(preset.std, std.begin());
    for (const auto& level : preset.anchors) {
      for (const auto [width, height] : level) anchors.insert(anchors.end(), {width, height});
    }
  }

  Parameters parameters() {
    return {{"name", &preset.name, Required},
            {"size", &preset.size},
            {"num_classes", &preset.num_classes},
            {"head", Choice(&preset.head, ops::kHeads), Inherited},
            {"channel_order", Choice(&preset.channel_order, ops::kChannelOrders), Inherited},
            {"mean", std::span<double>(mean), Inherited},
            {"std", std::span<double>(std), Inherited},
            {"resize", Choice(&preset.resize, ops::kResizes), Inherited},
            {"rounding", Choice(&preset.rounding, ops::kResizeRoundings), Inherited},
            {"interpolation", Choice(&preset.interpolation, ops::kInterpolations), Inherited},
            {"pad_value", &preset.pad_value, Inherited},
            {"pad_multiple", &preset.pad_multiple, Inherited},
            {"strides", &preset.strides, Inherited},
            {"anchors", &anchors, Inherited},
            {"dfl_bins", &preset.dfl_bins, Inherited},
            {"logits", &preset.logits, Inherited},
            {"decoded_export", &preset.decoded_export, Inherited},
            {"score_threshold", &preset.score_threshold, Inherited},
            {"iou_threshold", &preset.iou_threshold, Inherited},
            {"max_detections", &preset.max_detections, Inherited},
            {"normalized", &preset.normalized, Inherited},
            {"task", Choice(&preset.task, ops::kTasks), Inherited},
            {"num_masks", &preset.num_masks, Inherited},
            {"keypoints", &keypoints, Inherited, 2}};
  }

  /// Takes the fields of `changes`. Each stride gets an equal share of new anchors.
  void change(const Object& changes) {
    read_all(parameters(), changes);
    const auto narrow = [](double value) { return static_cast<float>(value); };
    std::ranges::transform(mean, preset.mean.begin(), narrow);
    std::ranges::transform(std, preset.std.begin(), narrow);
    preset.keypoints = {keypoints[0], keypoints[1]};
    if (changes.find("anchors") == nullptr) return;
    const size_t levels = anchors.empty() ? 0 : std::max<size_t>(preset.strides.size(), 1);
    if (levels > 0 && anchors.size() % (2 * levels) != 0) {
      fail(FOVEAL_INVALID_VALUE,
           "yolo.preset: anchors must have equally many (width, height) for each of the " +
               std::to_string(levels) + " strides, got " + std::to_string(anchors.size()) +
               " numbers");
    }
    preset.anchors.assign(levels, {});
    for (size_t i = 0; i < anchors.size(); i += 2) {
      preset.anchors[i / (anchors.size() / levels)].push_back(
          {narrow(anchors[i]), narrow(anchors[i + 1])});
    }
  }

  Preset preset;
  std::array<double, 3> mean{};
  std::array<double, 3> std{};
  Doubles anchors;
  Dims keypoints;
};

Object preset_handle(const Preset& preset) {
  FlatPreset flat(preset);
  return handle_of(std::make_shared<const Preset>(preset), flat.parameters());
}

void make_preset(const Bind& bind) {
  FlatPreset given({});
  bind(given.parameters(), [&](const Request& request) {
    FlatPreset family(yolo::preset(given.preset.name));
    family.change(request.arguments);
    yolo::validate(family.preset);
    return preset_handle(family.preset);
  });
}

void fitting_presets(const Bind& bind) {
  std::vector<ConstView> outputs;
  Size2d size = Preset().size;
  std::optional<int64_t> num_classes;
  bind({{"outputs", &outputs, Required}, {"size", &size}, {"num_classes", &num_classes}},
       [&](const Request& request) {
         return list_of(yolo::fitting_presets(request.context, outputs, size, num_classes),
                        preset_handle);
       });
}

/// The arguments that both forms of post-processing take.
struct Postprocessing {
  std::vector<ConstView> outputs;
  const Preset* preset = nullptr;
  std::vector<yolo::Letterbox> letterboxes;
  yolo::PostprocessOptions options;

  Parameters parameters() {
    return {{"outputs", &outputs, Required},
            {"preset", &preset, Required},
            {"letterbox", &letterboxes},
            {"score_threshold", &options.score_threshold},
            {"iou_threshold", &options.iou_threshold},
            {"max_detections", &options.max_detections},
            {"multi_label", &options.multi_label},
            {"class_agnostic", &options.class_agnostic},
            {"classes", &options.classes}};
  }
};

Object detections_object(const yolo::Detections& found) {
  Object result = record({{"boxes", object_of(found.boxes)},
                          {"scores", object_of(found.scores)},
                          {"classes", object_of(found.classes)},
                          {"rows", object_of(found.rows)}});
  if (found.masks) result.set("masks", object_of(*found.masks));
  if (found.keypoints) result.set("keypoints", object_of(*found.keypoints));
  if (found.rotated_boxes) result.set("rotated_boxes", object_of(*found.rotated_boxes));
  return result;
}

void postprocess(const Bind& bind) {
  Postprocessing in;
  bind(in.parameters(), [&](const Request& request) {
    return list_of(
        yolo::postprocess(request.context, in.outputs, *in.preset, in.letterboxes, in.options),
        detections_object);
  });
}

template <class Array>
Object padded_object(const yolo::PaddedDetections<Array>& all, auto convert) {
  return record({{"boxes", convert(all.boxes)},
                 {"scores", convert(all.scores)},
                 {"classes", convert(all.classes)},
                 {"rows", convert(all.rows)},
                 {"counts", convert(all.counts)}});
}

void postprocess_padded(const Bind& bind) {
  Postprocessing in;
  bind(in.parameters(), [&](const Request& request) {
    const auto with = [&](const auto&... views) {
      return yolo::postprocess_padded(request.context, in.outputs, *in.preset, in.letterboxes,
                                      in.options, views...);
    };
    const auto out = request.out;
    if (out.empty()) return padded_object(with(), [](const Tensor& own) { return object_of(own); });
    const yolo::PaddedDetections<View> views{*out[0], *out[1], *out[2], *out[3], *out[4]};
    Object result = padded_object(views, borrowed);
    with(views);
    return result;
  });
}

}  // namespace

std::vector<Operator> yolo_operators() {
  return {{"yolo.preset", make_preset},
          {"yolo.fitting_presets", fitting_presets},
          {"yolo.postprocess", postprocess},
          {.name = "yolo.postprocess_padded",
           .bind = postprocess_padded,
           .outputs = {"boxes", "scores", "classes", "rows", "counts"},
           .out_arrays = 5,
           .needs_every_out = true}};
}

}  // namespace foveal::c
