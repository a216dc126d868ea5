#include "backends/gpu/job.h"
#include "backends/kernels.h"
#include "foveal/backend/boxes.h"

namespace foveal::gpu {
namespace {

void box_iou(const Context& context, const backend::BoxIou& call) {
  Job job(context, call.out.device);
  job.launch({"tabulate_ious", call.arithmetic_type()}, call.out.size(), job.input(call.boxes1),
             job.input(call.boxes2), call.box_format, job.output(call.out));
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::BoxIou> kernel() {
  return {box_iou};
}

}  // namespace foveal::gpu
