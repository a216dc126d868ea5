#include "foveal/backend/yolo_postprocess.h"

#include <algorithm>

#include "core/elements.h"
#include "foveal/backend/copy.h"
#include "foveal/yolo.h"
#include "foveal/yolo_masks.h"
#include "ops/boxes/options.h"
#include "ops/yolo/advice.h"
#include "ops/yolo/grids.h"
#include "ops/yolo/letterbox.h"
#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/shapes.h"
#include "ops/yolo/values.h"

namespace foveal {
namespace ops {
namespace {

using namespace yolo;
using Mapping = backend::YoloPostprocess::Mapping;

/// The capacity for an image's detections starts at this, and is multiplied each time that it is
/// filled, so that a call without a cap does not allocate for every row and class. Real images fit
/// the first, and the steep growth keeps the repeats of the kernel to a few.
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
    check_output(call, outputs, i, types_of_output(outputs, i));
  }
  if (!fits(outputs, preset, input)) refuse_shapes(call, outputs, preset, input);
  Grids read = grids_of(call, outputs, preset, input);
  call.check_range("the number of rows in outputs", read.rows, 0, kMaxExtent);
  return read;
}

/// The bits of backend::YoloPostprocess::class_filter.
std::span<const uint32_t> class_filter_of(Call& call, std::span<const int64_t> classes,
                                          const Preset& preset) {
  for (const int64_t each : classes) call.check_range("classes", each, 0, preset.num_classes - 1);
  const auto words = call.take<uint32_t>(classes.empty() ? 1 : std::ranges::max(classes) / 32 + 1);
  std::ranges::fill(words, 0);
  for (const int64_t each : classes) words[each / 32] |= 1U << each % 32;
  return words;
}

/// A checked call, without its outputs.
struct Prepared {
  const Preset& preset;
  Grids read;  ///< Moving this keeps the grids where `arguments` points.
  backend::YoloPostprocess arguments;
  int64_t max_detections;
  int64_t max_candidates;          ///< Per image.
  std::optional<Tensor> extras{};  ///< What the last run has kept of a task's columns, by slot.

  int64_t images() const { return arguments.subject().shape[0]; }
};

/// Runs the kernel into the arrays that the arguments have been given, and checks what it found.
void run_kernel(Call& call, const Prepared& prepared) {
  call.run(prepared.arguments);
  if (call.context().check_values) {
    check_best_detection(call, prepared.read, prepared.preset, prepared.arguments);
  }
}

/// The shape of a task's results for so many slots. Mask coefficients are a step on the way.
Dims extras_shape(const Preset& preset, int64_t slots) {
  if (preset.task == Task::Pose) return {slots, preset.keypoints.count, preset.keypoints.fields};
  return {slots, preset.task == Task::Obb ? 5 : preset.num_masks};
}

/// Of a contiguous view.
View reshaped(View view, const Dims& shape) {
  view.shape = shape;
  view.strides = strides_of(shape);
  return view;
}

/// Runs the kernel with a capacity of so many detections per image.
std::vector<Detections> detect(Call& call, Prepared& prepared, int64_t capacity) {
  backend::YoloPostprocess& arguments = prepared.arguments;
  const int64_t images = prepared.images();
  const int64_t slots = saturating_product(images, capacity);
  Detections all{call.allocate({slots, 4}, DType::Float32), call.allocate({slots}, DType::Float32),
                 call.allocate({slots}, DType::Int64), call.allocate({slots}, DType::Int64)};
  arguments.capacity = capacity;
  if (arguments.extras) {
    Tensor& kept = prepared.extras.emplace(
        call.allocate(extras_shape(prepared.preset, slots), DType::Float32));
    if (slots > 0) arguments.kept_extras = reshaped(kept, {slots, kept.size() / slots});
  }
  if (slots == 0) return call.annotate_errors([&] { return std::vector<Detections>(images, all); });

  Tensor counts = call.allocate({images}, DType::Int64);
  arguments.boxes = all.boxes;
  arguments.scores = all.scores;
  arguments.classes = all.classes;
  arguments.rows = all.rows;
  arguments.counts = counts;
  arguments.may_wait = true;
  run_kernel(call, prepared);
  if (!call.device().is_host()) counts = to(call.context(), call.on_host(counts), Device{});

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

std::vector<Detections> detect_all(Call& call, Prepared& prepared) {
  const int64_t limit = std::min(prepared.max_detections, prepared.max_candidates);
  for (int64_t capacity = kFirstCapacity;; capacity *= kCapacityGrowth) {
    std::vector<Detections> found = detect(call, prepared, std::min(capacity, limit));
    const auto is_full = [&](const Detections& each) { return each.size() == capacity; };
    if (capacity >= limit || std::ranges::none_of(found, is_full)) return found;
  }
}

/// Copies `count` values to the front of a row of `size`, and pads the rest.
template <class T>
void copy_padded(const View& from, const View& to, int64_t row, int64_t size, int64_t count,
                 T padding) {
  T* const target = address_of<T>(to) + row * size;
  std::fill(std::copy_n(address_of<T>(from) + row * size, count, target), target + size, padding);
}

void detect_padded(Call& call, Prepared& prepared, const PaddedDetections<View>& out) {
  const int64_t images = prepared.images();
  const int64_t capacity = prepared.max_detections;
  if (images == 0) return;
  // An error must leave `out` as it is, so results are staged in scratch where the value checks may
  // still raise one. So are those of a host kernel, which allocates per image and does not pad.
  const bool is_staged = call.device().is_host() || call.context().check_values;
  const auto target = [&](const View& view, const Dims& shape) {
    return is_staged ? call.take_array(shape, view.dtype) : reshaped(view, shape);
  };
  backend::YoloPostprocess& found = prepared.arguments;
  found.capacity = capacity;
  found.boxes = target(out.boxes, {images * capacity, 4});
  found.scores = target(out.scores, {images * capacity});
  found.classes = target(out.classes, {images * capacity});
  found.rows = target(out.rows, {images * capacity});
  found.counts = target(out.counts, {images});
  found.may_wait = call.context().check_values;
  run_kernel(call, prepared);
  if (!is_staged) return;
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

struct YoloPostprocess {
  static constexpr Traits kTraits{
      .name = "yolo.postprocess", .outputs = 0, .out_arrays = 0, .is_exact = true};

  std::span<const ConstView> outputs;
  const Preset& preset;
  std::span<const Letterbox> letterboxes;
  const PostprocessOptions& options;

  Prepared plan(Call& call) const {
    check_preset(call, preset);
    Grids read =
        checked_grids(call, outputs, preset, checked_input_size(call, preset, letterboxes));
    if (preset.task == Task::Segment && !call.device().is_host()) {
      call.fail(ErrorKind::Unsupported,
                text("masks are computed only on the host, so outputs must be there, got ",
                     call.device()));
    }
    const Dims& shape = read.grids.front().classes.shape;
    call.check_range("the number of images in outputs", shape[0], 0, kMaxImages);
    if (!letterboxes.empty() && std::ssize(letterboxes) != shape[0]) {
      call.refuse("letterbox must have an entry for each of the ", shape[0],
                  " images in outputs, got ", letterboxes.size());
    }
    const auto mappings = call.take<Mapping>(std::ssize(letterboxes));
    std::transform(letterboxes.begin(), letterboxes.end(), mappings.begin(),
                   [&](const Letterbox& letterbox) { return mapping_of(call, letterbox); });

    const int64_t max_detections = options.max_detections.value_or(preset.max_detections);
    call.check_range("max_detections", max_detections, 0, kHuge);
    const int64_t max_candidates = read.rows * (options.multi_label ? shape[1] : 1);
    call.check_range("rows times classes, with multi_label,", max_candidates, 0, kMaxExtent);

    backend::YoloPostprocess arguments{};
    arguments.grids = read.grids;
    arguments.coding = read.coding;
    arguments.logits = read.logits;
    arguments.row_offsets = read.row_offsets;
    arguments.mappings = mappings;
    arguments.score_threshold = static_cast<float>(checked_score_threshold(
        call, options.score_threshold.value_or(preset.score_threshold), DType::Float32));
    const bool skips_nms = preset.head == Head::YoloV10 && read.head == Head::EndToEnd;
    arguments.iou_threshold = checked_iou_threshold(
        call, options.iou_threshold.value_or(skips_nms ? 1 : preset.iou_threshold));
    arguments.multi_label = options.multi_label;
    arguments.class_agnostic = options.class_agnostic;
    if (options.classes) arguments.class_filter = class_filter_of(call, *options.classes, preset);
    arguments.extras = read.extras;
    if (preset.task == Task::Pose) arguments.keypoint_fields = preset.keypoints.fields;
    if (preset.normalized) {
      arguments.unit_width = static_cast<float>(read.input.width);
      arguments.unit_height = static_cast<float>(read.input.height);
    }
    if (call.context().check_values) {
      const auto found =
          find_contradiction(call, read, preset, arguments.score_threshold, kSmallSample);
      if (found) refuse_values(call, outputs, preset, read.input, *found);
    }
    return {preset, std::move(read), arguments, max_detections, max_candidates};
  }

  std::vector<Detections> run(Call& call, Prepared& plan) const {
    std::vector<Detections> results = detect_all(call, plan);
    for (int64_t image = 0; plan.extras && image < std::ssize(results); ++image) {
      Detections& found = results[image];
      const int64_t first = image * plan.arguments.capacity;
      Tensor extras = plan.extras->rows(first, first + found.size());
      if (preset.task == Task::Segment) {
        found.masks = masks_of(call, image, found.boxes, extras, plan.read.input);
      } else {
        (preset.task == Task::Pose ? found.keypoints : found.rotated_boxes) = std::move(extras);
      }
    }
    return results;
  }

  Masks masks_of(const Call& call, int64_t image, const ConstView& boxes,
                 const ConstView& coefficients, Size2d input) const {
    const ConstView prototypes = prototypes_of(outputs).sliced(0, image, image + 1);
    return call.annotate_errors([&] {
      return letterboxes.empty()
                 ? assemble_masks(call.context(), prototypes, coefficients, boxes, input)
                 : assemble_masks(call.context(), prototypes, coefficients, boxes,
                                  letterboxes[image]);
    });
  }
};
template Description describe<YoloPostprocess>();

struct YoloPostprocessPadded {
  static constexpr Traits kTraits{.name = "yolo.postprocess_padded",
                                  .outputs = 5,
                                  .out_arrays = 5,
                                  .is_exact = true,
                                  .output_names = "boxes scores classes rows counts"};

  YoloPostprocess unpadded;

  struct Plan {
    Prepared prepared;
    PaddedDetections<View> out;
  };

  Plan plan(Call& call) const {
    if (const Task task = unpadded.preset.task; task != Task::Detect) {
      call.check_enum("preset.task", task, Task::Obb);
      call.refuse("preset.task must be 'detect', as padded results hold only boxes, got '",
                  name_of(task), "'. Use postprocess");
    }
    Prepared prepared = unpadded.plan(call);
    const int64_t images = prepared.images();
    const int64_t slots = prepared.max_detections;
    call.check_range("max_detections", slots, 1, kMaxExtent);
    const auto output = [&](std::string_view name, const Dims& shape, DType dtype) {
      const View view = call.output({.shape = shape, .dtype = dtype, .name = name});
      const bool is_aligned = !view.device.is_host() ||
                              reinterpret_cast<uintptr_t>(address_of(view)) % size_of(dtype) == 0;
      if (!view.is_dense() || !is_aligned) call.refuse(name, " must be contiguous and aligned");
      return view;
    };
    return {std::move(prepared),
            {output("out.boxes", {images, slots, 4}, DType::Float32),
             output("out.scores", {images, slots}, DType::Float32),
             output("out.classes", {images, slots}, DType::Int64),
             output("out.rows", {images, slots}, DType::Int64),
             output("out.counts", {images}, DType::Int64)}};
  }

  static void run(Call& call, Plan& plan) { detect_padded(call, plan.prepared, plan.out); }
};
template Description describe<YoloPostprocessPadded>();

}  // namespace ops

namespace yolo {

std::vector<Detections> postprocess(const Context& context, std::span<const ConstView> outputs,
                                    const Preset& preset, std::span<const Letterbox> letterboxes,
                                    const PostprocessOptions& options) {
  return ops::make(context, ops::YoloPostprocess{outputs, preset, letterboxes, options});
}

PaddedDetections<Tensor> postprocess_padded(const Context& context,
                                            std::span<const ConstView> outputs,
                                            const Preset& preset,
                                            std::span<const Letterbox> letterboxes,
                                            const PostprocessOptions& options) {
  ops::Outputs all =
      ops::run(context, ops::YoloPostprocessPadded{{outputs, preset, letterboxes, options}});
  return {all.take(0), all.take(1), all.take(2), all.take(3), all.take(4)};
}

void postprocess_padded(const Context& context, std::span<const ConstView> outputs,
                        const Preset& preset, std::span<const Letterbox> letterboxes,
                        const PostprocessOptions& options, const PaddedDetections<View>& out) {
  ops::run(context, ops::YoloPostprocessPadded{{outputs, preset, letterboxes, options}},
           {out.boxes, out.scores, out.classes, out.rows, out.counts});
}

}  // namespace yolo
}  // namespace foveal
