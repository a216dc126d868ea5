#include "foveal/backend/sparse/pool.h"
#include "backends/kernels.h"

#include "backends/gpu/sparse/links.h"

namespace foveal::gpu {
namespace {

void max_pool(const Context& context, const backend::SparseMaxPool& call) {
  Job job(context, call.x.device);
  const ConstView x = job.input(call.x);
  const View out = job.output(call.out);
  job.launch({"pool_maxima", x.dtype}, out.shape[0] * ceil_div(out.shape[1], 4), x,
             sources_of_rows(job, call.forward, call.out.shape[0]), call.forward.taps(), out,
             has_quads(x, 1) && has_quads(out, 1));
  job.finish();
}

void max_pool_backward(const Context& context, const backend::SparseMaxPoolBackward& call) {
  Job job(context, call.x.device);
  const bool first_takes_all = call.ties == sparse::Ties::First;
  const ConstView grad = job.input(call.grad);
  const ConstView x = job.input(call.x);
  const ConstView y = job.input(call.y);
  const View out = job.output(call.out);
  job.launch({"unpool_maxima", x.dtype}, out.shape[0] * ceil_div(out.shape[1], 4), grad, x, y,
             sources_of_rows(job, call.backward, call.x.shape[0]), call.backward.taps(),
             first_takes_all,
             first_takes_all ? sources_of_rows(job, call.forward, call.y.shape[0]) : Array<i32>{},
             out, has_quads(grad, 1) && has_quads(x, 1) && has_quads(y, 1) && has_quads(out, 1));
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::SparseMaxPool> kernel() {
  return {max_pool};
}

template <>
backend::Kernel<backend::SparseMaxPoolBackward> kernel() {
  return {max_pool_backward};
}

}  // namespace foveal::gpu
