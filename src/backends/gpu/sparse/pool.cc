#include "foveal/backend/sparse/pool.h"
#include "backends/gpu/sparse/rulebook.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/pool.cl"

template <>
void kernel(const Context& context, const backend::SparseMaxPool& call) {
  Executor exec(context, call.x.device);
  const ConstView x = exec.input(call.x);
  const View out = exec.output(call.out);
  exec.launch(kKernel<pool_maxima>, Threads{out.shape[0] * ceil_div(out.shape[1], 4), x.dtype}, x,
              link_table(exec, call.forward, call.out.shape[0]), call.forward.taps(), out,
              has_quads(x, 1) && has_quads(out, 1));
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::SparseMaxPoolBackward& call) {
  Executor exec(context, call.x.device);
  const bool first_takes_all = call.ties == sparse::Ties::First;
  const ConstView grad = exec.input(call.grad);
  const ConstView x = exec.input(call.x);
  const ConstView y = exec.input(call.y);
  const View out = exec.output(call.out);
  exec.launch(kKernel<unpool_maxima>, Threads{out.shape[0] * ceil_div(out.shape[1], 4), x.dtype},
              grad, x, y, link_table(exec, call.backward, call.x.shape[0]), call.backward.taps(),
              first_takes_all,
              first_takes_all ? link_table(exec, call.forward, call.y.shape[0]) : Array<i32>{}, out,
              has_quads(grad, 1) && has_quads(x, 1) && has_quads(y, 1) && has_quads(out, 1));
  exec.finish();
}

}  // namespace foveal::gpu
