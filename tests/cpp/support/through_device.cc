#include <list>

#include "core/registry.h"
#include "foveal/backend/box_clip.h"
#include "foveal/backend/boxes.h"
#include "foveal/backend/im2sequence.h"
#include "foveal/backend/nms.h"
#include "foveal/backend/pad_indices.h"
#include "foveal/backend/roi_align.h"
#include "foveal/backend/sparse/conv.h"
#include "foveal/backend/sparse/dense.h"
#include "foveal/backend/sparse/pool.h"
#include "foveal/backend/sparse/voxelize.h"
#include "foveal/backend/yolo_decode.h"
#include "foveal/backend/yolo_postprocess.h"
#include "foveal/backend/yolo_preprocess.h"
#include "support/devices.h"
#include "support/mirror.h"

namespace foveal::testing {
namespace {

using namespace backend;

class ThroughDevice final : public Backend {
 public:
  std::string_view name() const override { return "through device"; }
  DeviceType device_type() const override { return DeviceType::Cpu; }
  int priority() const override { return -1; }
  std::string description() const override { return tested_device_name(); }
};

Tensor moved_to(Device device, const Tensor& tensor) { return to({}, tensor, device); }

PairList moved_to(Device device, const PairList& list) {
  return {moved_to(device, list.tap_offsets), moved_to(device, list.targets),
          moved_to(device, list.sources)};
}

/// One call's arguments on the device.
class Visit : public Mirror {
 public:
  void move_call(BoxClip& call) { move_all(call.boxes, call.out); }
  void move_call(BoxIou& call) { move_all(call.boxes1, call.boxes2, call.out); }
  void move_call(Im2Sequence& call) { move_all(call.x, call.out); }
  void move_call(Im2SequenceBackward& call) { move_all(call.grad, call.out); }
  void move_call(CheckRois& call) { move_all(call.rois.corners, call.rois.images); }
  void move_call(PadIndices& call) { move_all(call.values, call.offsets, call.out, call.counts); }

  void move_call(RoiAlign& call) {
    move_all(call.x, call.rois.corners, call.rois.images, call.out);
  }

  void move_call(RoiAlignBackward& call) {
    move_all(call.grad, call.rois.corners, call.rois.images, call.out);
  }

  void move_call(Nms& call) {
    move_all(call.boxes, call.scores, call.classes, call.keep, call.keep_offsets);
  }

  /// The anchors stay on the host, as they may.
  void move_call(YoloDecode& call) {
    move_all(call.x, call.grid, call.stride, call.out, call.max_abs);
  }

  void move_call(YoloPreprocess& call) {
    images_.assign(call.images.begin(), call.images.end());
    for (YoloPreprocess::Image& image : images_) move(image.pixels);
    call.images = images_;
    move(call.out);
  }

  void move_call(YoloPostprocess& call) {
    grids_.assign(call.grids.begin(), call.grids.end());
    for (auto& grid : grids_) move_all(grid.boxes, grid.classes, grid.objectness, grid.labels);
    call.grids = grids_;
    move_all(call.boxes, call.scores, call.classes, call.rows, call.counts);
  }

  void move_call(BuildRulebook& call) { move(call.input.coords); }
  void move_call(CheckSites& call) { move(call.sites.coords); }
  void move_call(CompareSites& call) { move_all(call.coords, call.expected); }
  void move_call(ScatterSites& call) { move_all(call.sites.coords, call.values, call.dense); }
  void move_call(GatherSites& call) { move_all(call.dense, call.sites.coords, call.values); }
  void move_call(FindSites& call) { move(call.dense); }
  void move_call(Voxelize& call) { move(call.points); }
  void move_call(PackWeight& call) { move_all(call.weight, call.copy); }

  template <class Operator>
  Operator moved(Operator call) {
    move_call(call);
    return call;
  }

  // These refer to their pairs, so they are made anew.
  ExportPairs moved(ExportPairs call) {
    move_all(call.input_coords, call.pairs, call.counts);
    return {call.input_coords, held(call.backward), call.pairs, call.counts};
  }

  SparseMaxPool moved(SparseMaxPool call) {
    move_all(call.x, call.out);
    return {call.x, held(call.forward), call.out};
  }

  SparseMaxPoolBackward moved(SparseMaxPoolBackward call) {
    move_all(call.grad, call.x, call.y, call.out);
    return {call.grad,           call.x,    call.y,  held(call.forward),
            held(call.backward), call.ties, call.out};
  }

  SparseConv moved(SparseConv call) {
    move_all(call.x, call.weight, call.bias, call.out);
    return {call.x, held(call.forward), call.weight, call.packing, call.bias, call.out};
  }

  SparseConvBackward moved(SparseConvBackward call) {
    move_all(call.grad, call.x, call.weight, call.out.input, call.out.weight, call.out.bias);
    return {call.grad, call.x, held(call.forward), held(call.backward), call.weight, call.out};
  }

 private:
  const PairList& held(const PairList& list) {
    return lists_.emplace_back(moved_to(tested_device(), list));
  }

  std::vector<YoloPreprocess::Image> images_;
  std::vector<YoloPostprocess::Grid> grids_;
  std::list<PairList> lists_;
};

BuildRulebook::Result on_host(const BuildRulebook::Result& result) {
  const auto& [inputs, outputs, forward, backward] = result.rulebook;
  return {
      {moved_to({}, inputs), moved_to({}, outputs), moved_to({}, forward), moved_to({}, backward)},
      result.fault};
}

sparse::Voxels on_host(const sparse::Voxels& voxels) {
  return {{moved_to({}, voxels.tensor.coords), moved_to({}, voxels.tensor.values), {}},
          moved_to({}, voxels.counts),
          moved_to({}, voxels.point_voxel),
          voxels.points ? std::optional(moved_to({}, *voxels.points)) : std::nullopt};
}

Tensor on_host(const Tensor& tensor) { return moved_to({}, tensor); }

template <class Result>
Result on_host(const Result& result) {
  return result;
}

template <class Operator>
typename Operator::Result run_on_device(const Context& given, const Operator& on_the_host) {
  DeviceScratch scratch;
  const Context context{
      .backend = tested_device_name(), .scratch = &scratch, .check_values = given.check_values};
  Visit visit;
  const Operator call = visit.moved(on_the_host);
  const auto run = Registry::instance().select(context, call).run;
  if constexpr (std::is_void_v<typename Operator::Result>) {
    run(context, call);
    visit.finish();
  } else {
    const auto result = run(context, call);
    visit.finish();
    return on_host(result);
  }
}

template <class... Operators>
void add(KernelSet& kernels) {
  (kernels.add<Operators>({run_on_device<Operators>, kAllTypes}), ...);
}

}  // namespace

Context through_device() {
  [[maybe_unused]] static const bool registered = [] {
    KernelSet kernels;
    add<BoxClip, BoxIou, ScatterSites, GatherSites, FindSites, YoloDecode, CheckRois, RoiAlign,
        RoiAlignBackward, Im2Sequence, Im2SequenceBackward, Nms, PadIndices, YoloPreprocess,
        YoloPostprocess, BuildRulebook, CheckSites, CompareSites, ExportPairs, SparseMaxPool,
        SparseMaxPoolBackward, Voxelize, PackWeight, SparseConv, SparseConvBackward>(kernels);
    register_backend(std::make_unique<ThroughDevice>(), kernels);
    return true;
  }();
  return {.backend = "through device"};
}

}  // namespace foveal::testing
