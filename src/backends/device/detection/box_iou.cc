#include "backends/device/backend.h"
#include "backends/device/job.h"
#include "foveal/backend/boxes.h"

namespace foveal::device {
namespace {

void box_iou(const Context& context, const backend::BoxIou& call) {
  Job job(context, call.out.device);
  job.launch({"tabulate_ious", call.arithmetic_type()}, call.out.size(), job.input(call.boxes1),
             job.input(call.boxes2), call.box_format, job.output(call.out));
  job.finish();
}

}  // namespace

void add_box_iou(backend::KernelSet& kernels) { kernels.add<backend::BoxIou>({box_iou}); }

}  // namespace foveal::device
