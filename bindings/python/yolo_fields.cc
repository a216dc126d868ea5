#include "bindings/python/yolo_fields.h"

namespace foveal::python {
namespace {

// The names of each enumeration's values, in its order.
constexpr std::string_view kHeads[]{"yolov5", "yolov8", "yolox", "ppyoloe", "end_to_end", "rtdetr"};
constexpr std::string_view kChannelOrders[]{"rgb", "bgr"};
constexpr std::string_view kResizes[]{"center", "top_left", "stretch"};
constexpr std::string_view kRoundings[]{"nearest", "down"};
constexpr std::string_view kInterpolations[]{"bilinear", "bicubic"};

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
  if (PyBool_Check(value.ptr())) return true;
  if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) return false;
  const std::string type = nb::str(value.type().attr("__name__")).c_str();
  return type == "bool" || type == "bool_";  // NumPy's.
}

nb::handle no_bool(const Invocation& call, const char* name, nb::handle value) {
  if (is_bool(value)) call.fail(ErrorKind::InvalidType, name, " must be a number, got bool");
  return value;
}

int64_t integer_of(const Invocation& call, const char* name, nb::handle value) {
  return call.integer(name, no_bool(call, name, value));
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

}  // namespace

yolo::ChannelOrder channel_order_of(const Invocation& call, const char* name, nb::handle word) {
  return static_cast<yolo::ChannelOrder>(call.choice(name, word, kChannelOrders));
}

yolo::Preset preset_of(const Invocation& call, nb::handle fields) {
  const nb::tuple items = call.items("preset", fields, 21);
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
      .rounding = static_cast<yolo::Rounding>(call.choice("preset.rounding", next(), kRoundings)),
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
  };
}

nb::object fields_of(const yolo::Preset& preset) {
  const auto same = [](auto number) { return number; };
  const auto pair = [](yolo::Anchor anchor) { return nb::make_tuple(anchor.width, anchor.height); };
  return nb::make_tuple(
      nb::str(preset.name.c_str()), word_of(preset.head, kHeads), tuple_of(preset.size),
      preset.num_classes, word_of(preset.channel_order, kChannelOrders),
      tuple_of(preset.mean, same), tuple_of(preset.std, same), word_of(preset.resize, kResizes),
      word_of(preset.rounding, kRoundings), word_of(preset.interpolation, kInterpolations),
      preset.pad_value, preset.pad_multiple, tuple_of(preset.strides, same),
      tuple_of(preset.anchors, [&](const auto& level) { return tuple_of(level, pair); }),
      preset.dfl_bins, preset.logits, preset.decoded_export, preset.score_threshold,
      preset.iou_threshold, preset.max_detections, preset.normalized);
}

yolo::Letterbox letterbox_of(const Invocation& call, nb::handle fields) {
  const nb::tuple items = call.items("letterbox", fields, 7);
  return {
      call.pair("letterbox.image_size", items[0]), call.pair("letterbox.resized_size", items[1]),
      call.pair("letterbox.input_size", items[2]), call.real("letterbox.scale_x", items[3]),
      call.real("letterbox.scale_y", items[4]),    call.integer("letterbox.left", items[5]),
      call.integer("letterbox.top", items[6])};
}

nb::object fields_of(const yolo::Letterbox& letterbox) {
  return nb::make_tuple(tuple_of(letterbox.image_size), tuple_of(letterbox.resized_size),
                        tuple_of(letterbox.input_size), letterbox.scale_x, letterbox.scale_y,
                        letterbox.left, letterbox.top);
}

}  // namespace foveal::python
