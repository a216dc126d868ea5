#include "foveal/backend/yolo_postprocess.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "foveal/backend/copy.h"
#include "foveal/yolo.h"
#include "ops/boxes/options.h"
#include "ops/overlap.h"
#include "ops/yolo/advice.h"
#include "ops/yolo/grids.h"
#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/shapes.h"
#include "ops/yolo/values.h"

namespace foveal::yolo {
namespace {

using backend::YoloPostprocess;

/// Room for an image's detections starts at this and grows only if it is filled, so that a call
/// without a cap does not allocate for every row and class.
constexpr int64_t kFirstCapacity = 4096;
constexpr int64_t kCapacityGrowth = 16;

/// The size of the network's input, on which the letterboxes and the preset must agree.
Size2d checked_input_size(const Call& call, const Preset& preset,
                          std::span<const Letterbox> letterboxes) {
  const Size2d input =
      preset.pad_multiple > 0 && !letterboxes.empty() ? letterboxes[0].input_size : preset.size;
  call.check_range("letterbox.input_size", input, 1, kMaxInputSide);
  for (const Letterbox& letterbox : letterboxes) {
    if (letterbox.input_size != input) {
      call.refuse("letterbox must be for an input of ", input, ", got one for ",
                  letterbox.input_size, ". Give preprocess and postprocess the same preset");
    }
  }
  return input;
}

Grids checked_grids(Call& call, std::span<const ConstView> outputs, const Preset& preset,
                    Size2d input) {
  if (outputs.empty()) call.refuse("outputs must have at least one array, got none");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = "outputs[" + std::to_string(i) + "]";
    if (i == 1 && outputs[i].rank() == 1) {
      call.check_small_input(name, outputs[i], kIndexTypes);
    } else {
      call.check_input(name, outputs[i], kFloatTypes);
    }
  }
  if (!fits(outputs, preset, input)) refuse_shapes(call, outputs, preset, input);
  Grids read = grids_of(call, outputs, preset, input);
  call.check_range("the number of rows in outputs", read.rows, 0, kMaxExtent);
  return read;
}

/// An axis's real scale. One from before the side was rounded to `resized` pixels gives way to
/// that.
float real_scale(const Call& call, double given, int64_t side, int64_t resized) {
  const auto rounded = static_cast<float>(given);
  if (!std::isnormal(rounded) || rounded < 0) {
    call.refuse("letterbox must have positive, finite scales, got ", given);
  }
  const auto from = static_cast<float>(side);
  const auto to = static_cast<float>(resized);
  if (resized < 1 || std::abs(from * rounded - to) > 1) return rounded;
  // The far edge must not fall short, so that clipping puts it exactly on the image's.
  const float scale = to / from;
  return to / scale < from ? std::nextafter(scale, 0.0F) : scale;
}

YoloPostprocess::Mapping mapping_of(const Call& call, const Letterbox& letterbox) {
  call.check_range("letterbox.image_size", letterbox.image_size, 1, kMaxExtent);
  const auto [height, width] = letterbox.image_size;
  return {static_cast<float>(letterbox.left),
          static_cast<float>(letterbox.top),
          real_scale(call, letterbox.scale_x, width, letterbox.resized_size.width),
          real_scale(call, letterbox.scale_y, height, letterbox.resized_size.height),
          static_cast<float>(width),
          static_cast<float>(height)};
}

/// A checked call, which lacks only its outputs.
struct Prepared {
  const Preset& preset;
  Grids read;  ///< Moving this keeps the grids where `arguments` points.
  YoloPostprocess arguments;
  int64_t max_detections;
  int64_t possible;  ///< The most candidates that an image can have.

  int64_t images() const { return arguments.subject().shape[0]; }
};

Prepared prepare(Call& call, std::span<const ConstView> outputs, const Preset& preset,
                 std::span<const Letterbox> letterboxes, const PostprocessOptions& options) {
  check_preset(call, preset);
  Grids read = checked_grids(call, outputs, preset, checked_input_size(call, preset, letterboxes));
  const Dims& shape = read.grids.front().classes.shape;
  call.check_range("the number of images in outputs", shape[0], 0, kMaxImages);
  if (!letterboxes.empty() && std::ssize(letterboxes) != shape[0]) {
    call.refuse("letterbox must have an entry for each of the ", shape[0],
                " images in outputs, got ", letterboxes.size());
  }
  const auto mappings = call.take<YoloPostprocess::Mapping>(std::ssize(letterboxes));
  std::transform(letterboxes.begin(), letterboxes.end(), mappings.begin(),
                 [&](const Letterbox& letterbox) { return mapping_of(call, letterbox); });

  const int64_t max_detections = options.max_detections.value_or(preset.max_detections);
  call.check_range("max_detections", max_detections, 0, kHuge);
  const int64_t possible = read.rows * (options.multi_label ? shape[1] : 1);
  call.check_range("rows times classes, with multi_label,", possible, 0, kMaxExtent);

  YoloPostprocess arguments{};
  arguments.grids = read.grids;
  arguments.coding = read.coding;
  arguments.logits = read.logits;
  arguments.row_offsets = read.row_offsets;
  arguments.mappings = mappings;
  arguments.score_threshold = static_cast<float>(checked_score_threshold(
      call, options.score_threshold.value_or(preset.score_threshold), DType::Float32));
  arguments.iou_threshold =
      checked_iou_threshold(call, options.iou_threshold.value_or(preset.iou_threshold));
  arguments.multi_label = options.multi_label;
  arguments.class_agnostic = options.class_agnostic;
  if (preset.normalized) {
    arguments.unit_width = static_cast<float>(read.input.width);
    arguments.unit_height = static_cast<float>(read.input.height);
  }
  if (call.context().check_values) {
    const auto found =
        find_contradiction(call, read, preset, arguments.score_threshold, kSmallSample);
    if (found) call.refuse(found->message);
  }
  return {preset, std::move(read), arguments, max_detections, possible};
}

/// Runs the kernel into the arrays that the arguments have been given, and checks what it found.
void run(Call& call, const Prepared& prepared) {
  call.run(prepared.arguments);
  if (call.context().check_values) {
    check_best_detection(call, prepared.read, prepared.preset, prepared.arguments);
  }
}

/// Runs the kernel with room for `capacity` detections an image.
std::vector<Detections> detect(Call& call, Prepared& prepared, int64_t capacity) {
  YoloPostprocess& arguments = prepared.arguments;
  const int64_t images = prepared.images();
  const int64_t places = saturating_product(images, capacity);
  Detections all{call.allocate({places, 4}, DType::Float32),
                 call.allocate({places}, DType::Float32), call.allocate({places}, DType::Int64),
                 call.allocate({places}, DType::Int64)};
  if (places == 0) return call.named([&] { return std::vector<Detections>(images, all); });

  Tensor counts = call.allocate({images}, DType::Int64);
  arguments.capacity = capacity;
  arguments.boxes = all.boxes;
  arguments.scores = all.scores;
  arguments.classes = all.classes;
  arguments.rows = all.rows;
  arguments.counts = counts;
  run(call, prepared);
  if (!call.device().is_host()) counts = to(call.context(), counts, Device{});

  std::vector<Detections> results;
  int64_t first = 0;
  for (const int64_t count : counts.elements<int64_t>()) {
    const int64_t end = first + count;
    results.push_back({all.boxes.rows(first, end), all.scores.rows(first, end),
                       all.classes.rows(first, end), all.rows.rows(first, end)});
    first += capacity;
  }
  return results;
}

/// Checks the arrays that a caller gave for padded detections.
void check_padded(Call& call, const Prepared& prepared, std::span<const ConstView> outputs,
                  const PaddedDetections<View>& out) {
  const int64_t images = prepared.images();
  const int64_t places = prepared.max_detections;
  std::vector<ConstView> others(outputs.begin(), outputs.end());
  const auto check = [&](std::string_view name, const View& view, const Dims& shape, DType dtype) {
    call.check_output(name, view, shape, dtype, {});
    const bool is_aligned = !view.device.is_host() ||
                            reinterpret_cast<uintptr_t>(address_of(view)) % size_of(dtype) == 0;
    if (!view.is_dense() || !is_aligned) call.refuse(name, " must be contiguous and aligned");
    for (const ConstView& other : others) {
      if (may_overlap(view, other)) call.refuse(name, " must share no memory with another array");
    }
    others.push_back(view);
  };
  check("out.boxes", out.boxes, {images, places, 4}, DType::Float32);
  check("out.scores", out.scores, {images, places}, DType::Float32);
  check("out.classes", out.classes, {images, places}, DType::Int64);
  check("out.rows", out.rows, {images, places}, DType::Int64);
  check("out.counts", out.counts, {images}, DType::Int64);
}

/// Copies `count` values to the front of a row of `size`, and pads the rest.
template <class T>
void copy_padded(const View& from, const View& to, int64_t row, int64_t size, int64_t count,
                 T padding) {
  T* const target = address_of<T>(to) + row * size;
  std::fill(std::copy_n(address_of<T>(from) + row * size, count, target), target + size, padding);
}

/// Of a contiguous view.
View reshaped(View view, const Dims& shape) {
  view.shape = shape;
  view.strides = strides_of(shape);
  return view;
}

void detect_padded(Call& call, Prepared& prepared, const PaddedDetections<View>& out) {
  const int64_t images = prepared.images();
  const int64_t capacity = prepared.max_detections;
  if (images == 0) return;
  // A refusal must leave `out` as it is, so a kernel that one may follow writes to a draft. So does
  // a host kernel, which takes scratch image by image and does not pad.
  const bool has_draft = call.device().is_host() || call.context().check_values;
  const auto place = [&](const View& view, const Dims& shape) {
    if (!has_draft) return reshaped(view, shape);
    return call.named([&] { return call.scratch().take_array(shape, view.dtype, view.device); });
  };
  YoloPostprocess& found = prepared.arguments;
  found.capacity = capacity;
  found.boxes = place(out.boxes, {images * capacity, 4});
  found.scores = place(out.scores, {images * capacity});
  found.classes = place(out.classes, {images * capacity});
  found.rows = place(out.rows, {images * capacity});
  found.counts = place(out.counts, {images});
  run(call, prepared);
  if (!has_draft) return;
  if (!call.device().is_host()) {
    for (const auto& [from, to] : {std::pair{found.boxes, out.boxes},
                                   {found.scores, out.scores},
                                   {found.classes, out.classes},
                                   {found.rows, out.rows},
                                   {found.counts, out.counts}}) {
      call.run(backend::Copy{from, reshaped(to, from.shape)});
    }
    return;
  }
  for (int64_t image = 0; image < images; ++image) {
    const auto count = load<int64_t>(found.counts, image);
    address_of<int64_t>(out.counts)[image] = count;
    copy_padded<float>(found.boxes, out.boxes, image, 4 * capacity, 4 * count, 0);
    copy_padded<float>(found.scores, out.scores, image, capacity, count, 0);
    copy_padded<int64_t>(found.classes, out.classes, image, capacity, count, -1);
    copy_padded<int64_t>(found.rows, out.rows, image, capacity, count, -1);
  }
}

}  // namespace

std::vector<Detections> postprocess(const Context& context, std::span<const ConstView> outputs,
                                    const Preset& preset, std::span<const Letterbox> letterboxes,
                                    const PostprocessOptions& options) {
  Call call(context, YoloPostprocess::kName);
  Prepared prepared = prepare(call, outputs, preset, letterboxes, options);
  const int64_t most = std::min(prepared.max_detections, prepared.possible);
  for (int64_t capacity = kFirstCapacity;; capacity *= kCapacityGrowth) {
    std::vector<Detections> results = detect(call, prepared, std::min(capacity, most));
    const auto is_full = [&](const Detections& result) { return result.size() == capacity; };
    if (capacity >= most || std::none_of(results.begin(), results.end(), is_full)) return results;
  }
}

PaddedDetections<Tensor> postprocess_padded(const Context& context,
                                            std::span<const ConstView> outputs,
                                            const Preset& preset,
                                            std::span<const Letterbox> letterboxes,
                                            const PostprocessOptions& options) {
  Call call(context, "yolo.postprocess_padded");
  Prepared prepared = prepare(call, outputs, preset, letterboxes, options);
  call.check_range("max_detections", prepared.max_detections, 1, kMaxExtent);
  const Dims shape{prepared.images(), prepared.max_detections};
  PaddedDetections<Tensor> all{
      call.allocate({shape[0], shape[1], 4}, DType::Float32), call.allocate(shape, DType::Float32),
      call.allocate(shape, DType::Int64), call.allocate(shape, DType::Int64),
      call.allocate({shape[0]}, DType::Int64)};
  detect_padded(call, prepared, {all.boxes, all.scores, all.classes, all.rows, all.counts});
  return all;
}

void postprocess_padded(const Context& context, std::span<const ConstView> outputs,
                        const Preset& preset, std::span<const Letterbox> letterboxes,
                        const PostprocessOptions& options, const PaddedDetections<View>& out) {
  Call call(context, "yolo.postprocess_padded");
  Prepared prepared = prepare(call, outputs, preset, letterboxes, options);
  call.check_range("max_detections", prepared.max_detections, 1, kMaxExtent);
  check_padded(call, prepared, outputs, out);
  detect_padded(call, prepared, out);
}

}  // namespace foveal::yolo
