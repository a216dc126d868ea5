#include "bindings/python/yolo_preset.h"

#include "bindings/python/images.h"
#include "bindings/python/module.h"
#include "bindings/python/parameters.h"
#include "ops/yolo/choices.h"

namespace foveal::python {
namespace {

using ops::kChannelOrders, ops::kHeads, ops::kInterpolations, ops::kResizeRoundings, ops::kResizes,
    ops::kTasks;

template <class Enum>
std::string_view word_of(Enum value, std::span<const std::string_view> words) {
  return words[static_cast<size_t>(value)];
}

nb::object tuple_of(Size2d size) { return nb::make_tuple(size.height, size.width); }

template <class Items, class Convert>
nb::object tuple_of(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return nb::tuple(list);
}

// Python takes True for 1 and any number for a flag. In a preset, either is a mistake.

bool is_bool(nb::handle value) {
  if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr())) return false;
  if (PyBool_Check(value.ptr())) return true;
  const std::string type = nb::str(value.type().attr("__name__")).c_str();
  return type == "bool" || type == "bool_";  // NumPy's.
}

nb::handle no_bool(const Invocation& call, const char* name, nb::handle value) {
  if (is_bool(value)) call.fail(ErrorKind::InvalidType, name, " must be a number, got bool");
  return value;
}

double real_of(const Invocation& call, const char* name, nb::handle value) {
  return call.real(name, no_bool(call, name, value));
}

Size2d sides_of(const Invocation& call, const char* name, nb::handle value) {
  if (!nb::isinstance<nb::tuple>(value) && !nb::isinstance<nb::list>(value)) {
    return call.pair(name, no_bool(call, name, value));
  }
  for (const nb::handle side : value) no_bool(call, name, side);
  return call.pair(name, value);
}

bool flag_of(const Invocation& call, const char* name, nb::handle value) {
  if (!is_bool(value)) {
    call.fail(ErrorKind::InvalidType, name,
              std::string(" must be True or False, got ") + nb::inst_name(value).c_str());
  }
  return call.flag(name, value);
}

/// One number for all channels, or one for each.
std::array<float, 3> channel_values_of(const Invocation& call, const char* name, nb::handle value) {
  const auto number = [&](nb::handle item) {
    return static_cast<float>(real_of(call, name, item));
  };
  if (PySequence_Check(value.ptr()) == 0) return {number(value), number(value), number(value)};
  const nb::tuple items = call.items(name, value, 3);
  return {number(items[0]), number(items[1]), number(items[2])};
}

std::vector<std::vector<yolo::Anchor>> anchors_of(const Invocation& call, nb::handle value) {
  constexpr const char* kName = "preset.anchors";
  std::vector<std::vector<yolo::Anchor>> anchors;
  for (const nb::handle level : call.items(kName, value)) {
    const nb::tuple pairs = call.items(kName, level);
    anchors.emplace_back().reserve(pairs.size());
    for (const nb::handle pair : pairs) {
      const nb::tuple sides = call.items("each of preset.anchors", pair, 2);
      anchors.back().push_back({static_cast<float>(real_of(call, kName, sides[0])),
                                static_cast<float>(real_of(call, kName, sides[1]))});
    }
  }
  return anchors;
}

std::vector<int64_t> strides_of(const Invocation& call, nb::handle value) {
  std::vector<int64_t> strides;
  for (const nb::handle stride : call.items("preset.strides", value)) {
    strides.push_back(integer_of(call, "preset.strides", stride));
  }
  return strides;
}

yolo::KeypointShape keypoint_shape_of(const Invocation& call, nb::handle value) {
  constexpr const char* kName = "preset.keypoints";
  const nb::tuple items = call.items(kName, value, 2);
  return {integer_of(call, kName, items[0]), integer_of(call, kName, items[1])};
}

nb::object fields_of(const yolo::Preset& preset) {
  const auto same = [](auto number) { return number; };
  const auto pair = [](yolo::Anchor anchor) { return nb::make_tuple(anchor.width, anchor.height); };
  return nb::make_tuple(
      nb::str(preset.name.c_str()), word_of(preset.head, kHeads), tuple_of(preset.size),
      preset.num_classes, word_of(preset.channel_order, kChannelOrders),
      tuple_of(preset.mean, same), tuple_of(preset.std, same), word_of(preset.resize, kResizes),
      word_of(preset.rounding, kResizeRoundings), word_of(preset.interpolation, kInterpolations),
      preset.pad_value, preset.pad_multiple, tuple_of(preset.strides, same),
      tuple_of(preset.anchors, [&](const auto& level) { return tuple_of(level, pair); }),
      preset.dfl_bins, preset.logits, preset.decoded_export, preset.score_threshold,
      preset.iou_threshold, preset.max_detections, preset.normalized, word_of(preset.task, kTasks),
      preset.num_masks, nb::make_tuple(preset.keypoints.count, preset.keypoints.fields));
}

nb::object named_preset(nb::handle name) {
  const Invocation call("yolo.preset", nb::none());
  return fields_of(yolo::preset(call.string("name", name)));
}

/// The same fields, checked and in their canonical types.
nb::object checked_preset(nb::handle fields) {
  const yolo::Preset preset = preset_of(Invocation("yolo.preset", nb::none()), fields);
  yolo::validate(preset);
  return fields_of(preset);
}

nb::object fitting_presets(nb::handle outputs, nb::handle size, nb::handle num_classes) {
  Invocation call("yolo.fitting_presets", nb::none());
  const nb::tuple arrays = call.items("outputs", outputs);
  const std::vector<ConstView> views = views_of(call, "outputs", arrays);
  const Size2d input = sides_of(call, "size", size);
  std::optional<int64_t> classes;
  if (!num_classes.is_none()) classes = integer_of(call, "num_classes", num_classes);
  const std::vector<yolo::Preset> found = call.run([&](const Context& context) {
    return yolo::fitting_presets(context, views, input, classes);
  });
  return tuple_of(found, [](const yolo::Preset& preset) { return fields_of(preset); });
}

}  // namespace

int64_t integer_of(const Invocation& call, const char* name, nb::handle value) {
  return call.integer(name, no_bool(call, name, value));
}

yolo::ChannelOrder channel_order_of(const Invocation& call, const char* name, nb::handle word) {
  return static_cast<yolo::ChannelOrder>(call.choice(name, word, kChannelOrders));
}

yolo::Preset preset_of(const Invocation& call, nb::handle fields) {
  const nb::tuple items = call.items("preset", fields, 24);
  size_t position = 0;
  const auto next = [&]() -> nb::handle { return items[position++]; };
  return {
      .name = call.string("preset.name", next()),
      .head = static_cast<yolo::Head>(call.choice("preset.head", next(), kHeads)),
      .size = sides_of(call, "preset.size", next()),
      .num_classes = integer_of(call, "preset.num_classes", next()),
      .channel_order = channel_order_of(call, "preset.channel_order", next()),
      .mean = channel_values_of(call, "preset.mean", next()),
      .std = channel_values_of(call, "preset.std", next()),
      .resize = static_cast<yolo::Resize>(call.choice("preset.resize", next(), kResizes)),
      .rounding =
          static_cast<yolo::Rounding>(call.choice("preset.rounding", next(), kResizeRoundings)),
      .interpolation = static_cast<yolo::Interpolation>(
          call.choice("preset.interpolation", next(), kInterpolations)),
      .pad_value = integer_of(call, "preset.pad_value", next()),
      .pad_multiple = integer_of(call, "preset.pad_multiple", next()),
      .strides = strides_of(call, next()),
      .anchors = anchors_of(call, next()),
      .dfl_bins = integer_of(call, "preset.dfl_bins", next()),
      .logits = flag_of(call, "preset.logits", next()),
      .decoded_export = flag_of(call, "preset.decoded_export", next()),
      .score_threshold = real_of(call, "preset.score_threshold", next()),
      .iou_threshold = real_of(call, "preset.iou_threshold", next()),
      .max_detections = integer_of(call, "preset.max_detections", next()),
      .normalized = flag_of(call, "preset.normalized", next()),
      .task = static_cast<yolo::Task>(call.choice("preset.task", next(), kTasks)),
      .num_masks = integer_of(call, "preset.num_masks", next()),
      .keypoints = keypoint_shape_of(call, next()),
  };
}

void bind_yolo_presets(nb::module_& module) {
  define(module, "yolo_named_preset(name: str) -> Fields", named_preset);
  define(module, "yolo_checked_preset(preset: Fields) -> Fields", checked_preset);
  define(module,
         "yolo_fitting_presets(outputs: Sequence[Array], size: Sizes, num_classes: int | None) -> "
         "Sequence[Fields]",
         fitting_presets);
}

}  // namespace foveal::python
