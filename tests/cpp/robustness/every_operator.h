#pragma once

// One call of each operator, for the tests of what must hold for all of them.

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {

struct Like {
  Dims shape;
  DType dtype;
};

/// What a call writes: the caller's arrays, or its own results. Neither allocates in the test.
struct Outputs {
  std::vector<Array> given;
  std::array<Tensor, 4> made{};

  View operator[](size_t i) const { return given[i]; }

  std::vector<std::vector<std::byte>> bytes() const {
    std::vector<std::vector<std::byte>> all;
    all.reserve(given.size() + made.size());
    for (const Array& array : given) all.push_back(bytes_in(array));
    for (const Tensor& tensor : made) all.push_back(bytes_in(tensor));
    return all;
  }
};

struct OperatorCall {
  std::string name;
  std::vector<Like> outs;
  std::function<void(const Context&, Outputs&)> run;

  Outputs outputs(Placement placement = Placement::Dense) const {
    Outputs result;
    // This one takes only contiguous arrays.
    if (name == "yolo.postprocess_padded") placement = Placement::Dense;
    for (const Like& like : outs) result.given.emplace_back(like.shape, like.dtype, placement);
    return result;
  }

  std::vector<std::vector<std::byte>> result(const Context& context) const {
    Outputs out = outputs();
    run(context, out);
    return out.bytes();
  }
};

class EveryOperator {
 public:
  EveryOperator(DType dtype, Placement placement) : dtype_(dtype), placement_(placement) {
    add_roi_align();
    add_windows();
    add_boxes();
    add_yolo();
    add_sparse();
  }

  auto begin() const { return calls_.begin(); }
  auto end() const { return calls_.end(); }

 private:
  using Ctx = const Context&;

  Array floats(const Dims& shape, double low = -1, double high = 1) {
    return Array::random(shape, dtype_, placement_, ++seed_, low, high);
  }

  void add(const char* name, const std::vector<Dims>& shapes,
           std::function<void(Ctx, Outputs&)> run) {
    calls_.push_back({name, {}, std::move(run)});
    for (const Dims& shape : shapes) calls_.back().outs.push_back({shape, dtype_});
  }

  void add_roi_align() {
    const std::vector<Dims> shapes{{2, 18, 20, 20}, {2, 18, 10, 10}, {2, 18, 5, 5}};
    const std::array maps{floats(shapes[0]), floats(shapes[1]), floats(shapes[2])};
    const Array rois = Array::of({3, 5}, {0, 1, 1, 5, 5, 1, 3, 3, 12, 12, 1, 0, 0, 19, 19});
    const Dims pooled{3, 18, 4, 4};
    const Array grad = floats(pooled);
    const MultiScaleRoiAlignOptions pyramid{4, {1, 0.5, 0.25}, 0, true, 8, 1};
    add("roi_align", {pooled},
        [=](Ctx c, Outputs& out) { roi_align(c, maps[0], rois, {4}, out[0]); });
    add("roi_align_backward", {shapes[0]},
        [=](Ctx c, Outputs& out) { roi_align_backward(c, grad, rois, shapes[0], {}, out[0]); });
    add("multi_scale_roi_align", {pooled}, [=](Ctx c, Outputs& out) {
      const std::array<ConstView, 3> views{maps[0], maps[1], maps[2]};
      multi_scale_roi_align(c, views, rois, pyramid, out[0]);
    });
    add("multi_scale_roi_align_backward", shapes, [=](Ctx c, Outputs& out) {
      multi_scale_roi_align_backward(c, grad, rois, shapes, pyramid,
                                     std::array{out[0], out[1], out[2]});
    });
  }

  void add_windows() {
    const Dims shape{2, 6, 12, 12};
    const Array x = floats(shape);
    const Array rows = floats({200, 54});
    add("im2sequence", {{200, 54}},
        [=](Ctx c, Outputs& out) { out.made[0] = im2sequence(c, x, {3}, out[0]); });
    add("im2sequence_backward", {shape},
        [=](Ctx c, Outputs& out) { im2sequence_backward(c, rows, shape, {3}, out[0]); });
  }

  void add_boxes() {
    const Dims shape{600, 4};
    const Array boxes = floats(shape, 4, 60);
    const Array priors = floats(shape, 1, 9);
    const Array scores = floats({600});
    const Array size = Array::of({2}, {30, 40});
    const Array offsets = Array::of({3}, {0, 500, 600}, DType::Int32);
    const NmsOptions options{.max_detections = 400, .box_format = BoxFormat::Xywh};
    add("box_clip", {shape}, [=](Ctx c, Outputs& out) { box_clip(c, boxes, size, {}, out[0]); });
    add("box_convert", {shape}, [=](Ctx c, Outputs& out) {
      box_convert(c, boxes, BoxFormat::Xywh, BoxFormat::Xyxy, out[0]);
    });
    add("box_encode", {shape},
        [=](Ctx c, Outputs& out) { box_encode(c, boxes, priors, {}, out[0]); });
    add("box_decode", {shape},
        [=](Ctx c, Outputs& out) { box_decode(c, priors, boxes, {}, out[0]); });
    add("box_iou", {{9, 600}}, [=](Ctx c, Outputs& out) {
      box_iou(c, priors.view().sliced(0, 0, 9), boxes, {BoxFormat::Xywh}, out[0]);
    });
    add("nms", {}, [=](Ctx c, Outputs& out) { out.made[0] = nms(c, boxes, scores, options); });
    add("nms_padded", {}, [=](Ctx c, Outputs& out) {
      nms_padded(c, {boxes, offsets}, scores, options, out[0], out[1]);
    });
    calls_.back().outs = {{{2, 400}, DType::Int64}, {{2}, DType::Int64}};
    add("to", {}, [=](Ctx c, Outputs& out) { out.made[0] = to(c, boxes, {}); });
  }

  void add_yolo() {
    const Array head = floats({2, 21, 8, 8}, -3, 3);
    const Array pair = Array::of({2}, {8, 8});
    const Array sizes = Array::of({2, 2}, {64, 64, 48, 64});
    const YoloBoxOptions anchors{.anchors = {9, 9, 20, 9, 9, 30}, .class_num = 2};
    add("yolo_decode", {head.view().shape}, [=](Ctx c, Outputs& out) {
      yolo_decode(c, head, pair, pair, pair, {.logits = true}, out[0]);
    });
    add("yolo_box", {{2, 192, 4}, {2, 192, 2}},
        [=](Ctx c, Outputs& out) { yolo_box(c, head, sizes, anchors, out[0], out[1]); });

    const yolo::Preset preset = yolo::preset("yolov5", 64, 2);
    const Array images = Array::random({2, 30, 50, 3}, DType::UInt8, placement_, 1, 0, 255);
    add("yolo.preprocess", {{2, 3, 64, 64}}, [=, dtype = dtype_](Ctx c, Outputs& out) {
      yolo::preprocess(c, images, preset, {.dtype = dtype}, out[0]);
    });
    const std::array heads{head, floats({2, 21, 4, 4}), floats({2, 21, 2, 2})};
    add("yolo.postprocess", {}, [=](Ctx c, Outputs& out) {
      const std::array<ConstView, 3> views{heads[0], heads[1], heads[2]};
      const yolo::Detections found = yolo::postprocess(c, views, preset).back();
      out.made = {found.boxes, found.scores, found.classes, found.rows};
    });
    add("yolo.postprocess_padded", {}, [=](Ctx c, Outputs& out) {
      const std::array<ConstView, 3> views{heads[0], heads[1], heads[2]};
      yolo::postprocess_padded(c, views, preset, {}, {}, {out[0], out[1], out[2], out[3], out[4]});
    });
    calls_.back().outs = {{{2, 300, 4}, DType::Float32},
                          {{2, 300}, DType::Float32},
                          {{2, 300}, DType::Int64},
                          {{2, 300}, DType::Int64},
                          {{2}, DType::Int64}};
  }

  void add_sparse() {
    const Array points = floats({400, 4}, 0, 8);
    const sparse::VoxelizeOptions grid{{1, 1, 1}, {0, 0, 0, 8, 8, 8}, 2, 200};
    add("sparse.voxelize", {}, [=](Ctx c, Outputs& out) {
      const sparse::Voxels voxels = sparse::voxelize(c, points, grid);
      out.made = {voxels.tensor.coords, voxels.tensor.values, voxels.counts, voxels.point_voxel};
    });

    // The sites fall, so that every operator has to sort them.
    std::vector<double> sites;
    for (int cell = 511; cell >= 0; cell -= 3) {
      for (const int index : {0, cell / 64, cell / 8 % 8, cell % 8}) sites.push_back(index);
    }
    const Dims rows{171, 10};
    const Array coords = Array::of({171, 4}, sites, DType::Int32, placement_);
    const Array values = floats(rows);
    const auto x = [=] { return SparseView{coords, values, {1, 8, 8, 8}}; };
    for (const bool submanifold : {false, true}) {
      add("sparse.rulebook", {}, [=](Ctx c, Outputs& out) {
        const auto book =
            sparse::rulebook(c, x(), {.kernel_size = {3}, .submanifold = submanifold});
        const auto [pairs, counts] = sparse::export_pairs(c, book.inverse());
        out.made = {book.output_coords(), pairs, counts};
      });
    }
    const auto book = sparse::rulebook({}, x(), {.kernel_size = {3}, .submanifold = true});
    const sparse::RulebookPairs pairs = sparse::export_pairs({}, book);
    add("sparse.rulebook_from_pairs", {}, [=](Ctx c, Outputs& out) {
      const auto same = sparse::rulebook_from_pairs(c, x(), x(), pairs.pairs, pairs.counts, {3});
      out.made[0] = sparse::export_pairs(c, same).pairs;
    });

    const Array grad = floats(rows);
    const SparseTensor y = sparse::max_pool({}, x(), book);
    add("sparse.max_pool", {rows},
        [=](Ctx c, Outputs& out) { sparse::max_pool(c, x(), book, out[0]); });
    for (const sparse::Ties ties : {sparse::Ties::All, sparse::Ties::First}) {
      add("sparse.max_pool_backward", {rows}, [=](Ctx c, Outputs& out) {
        sparse::max_pool_backward(c, grad, x(), y, book, {ties}, out[0]);
      });
    }
    add("sparse.avg_pool", {rows},
        [=](Ctx c, Outputs& out) { sparse::avg_pool(c, x(), book, out[0]); });
    add("sparse.avg_pool_backward", {rows},
        [=](Ctx c, Outputs& out) { sparse::avg_pool_backward(c, grad, book, out[0]); });

    const Array weight = floats({3, 3, 3, 10, 10});
    const Array bias = floats({10});
    add("sparse.conv", {rows},
        [=](Ctx c, Outputs& out) { sparse::conv(c, x(), book, weight, {bias}, out[0]); });
    add("sparse.pack_weight", {rows}, [=](Ctx c, Outputs& out) {
      sparse::conv(c, x(), book, sparse::pack_weight(c, weight), {}, out[0]);
    });
    add("sparse.conv_backward", {rows, weight.view().shape, {10}}, [=](Ctx c, Outputs& out) {
      sparse::conv_backward(c, grad, x(), book, weight, {}, {out[0], out[1], out[2]});
    });

    const Dims cells{1, 10, 8, 8, 8};
    const Array dense = floats(cells);
    add("sparse.to_dense", {cells},
        [=](Ctx c, Outputs& out) { sparse::to_dense(c, x(), {}, out[0]); });
    add("sparse.to_dense_backward", {rows},
        [=](Ctx c, Outputs& out) { sparse::to_dense_backward(c, dense, x(), out[0]); });
    add("sparse.from_dense", {},
        [=](Ctx c, Outputs& out) { out.made[0] = sparse::from_dense(c, dense).values; });
    add("sparse.from_dense_backward", {cells},
        [=](Ctx c, Outputs& out) { sparse::from_dense_backward(c, grad, x(), {}, out[0]); });
    add("sparse.coalesce", {},
        [=](Ctx c, Outputs& out) { out.made[0] = sparse::coalesce(c, x()).values; });
  }

  DType dtype_;
  Placement placement_;
  unsigned seed_ = 0;
  std::vector<OperatorCall> calls_;
};

}  // namespace foveal::testing
