#include "foveal/backend/sparse/pool.h"
#include "backends/gpu/executor.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/pool.cl"

namespace {

Threads quads_of(const View& out) { return {out.shape[0] * ceil_div(out.shape[1], 4), out.dtype}; }

template <class Pool>
void pool_forward(const Context& context, const Pool& call, bool is_max) {
  Executor exec(context, call.x.device);
  const ConstView x = exec.input(call.x);
  const View out = exec.output(call.out);
  exec.launch(kKernel<pool_rows>, quads_of(out), x, array_of<i32>(call.forward.table),
              array_of<i32>(call.forward.sources), call.forward.taps(), is_max, out,
              has_quads(x, 1) && has_quads(out, 1));
  exec.finish();
}

}  // namespace

template <>
void kernel(const Context& context, const backend::SparseMaxPool& call) {
  pool_forward(context, call, true);
}

template <>
void kernel(const Context& context, const backend::SparseAvgPool& call) {
  pool_forward(context, call, false);
}

template <>
void kernel(const Context& context, const backend::SparseMaxPoolBackward& call) {
  Executor exec(context, call.x.device);
  const ConstView grad = exec.input(call.grad);
  const ConstView x = exec.input(call.x);
  const ConstView y = exec.input(call.y);
  const View out = exec.output(call.out);
  exec.launch(kKernel<unpool_maxima>, quads_of(out), grad, x, y, array_of<i32>(call.backward.table),
              array_of<i32>(call.backward.sources), call.backward.taps(),
              call.ties == sparse::Ties::First, array_of<i32>(call.forward.table),
              array_of<i32>(call.forward.sources), out,
              has_quads(grad, 1) && has_quads(x, 1) && has_quads(y, 1) && has_quads(out, 1));
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::SparseAvgPoolBackward& call) {
  Executor exec(context, call.grad.device);
  const ConstView grad = exec.input(call.grad);
  const View out = exec.output(call.out);
  const auto counts = exec.take<i32>(grad.shape[0]);
  exec.launch(kKernel<count_pairs>, Threads{counts.size}, array_of<i32>(call.forward.table),
              call.forward.taps(), counts.size, counts);
  exec.launch(kKernel<unpool_means>, quads_of(out), grad, counts,
              array_of<i32>(call.backward.table), array_of<i32>(call.backward.sources),
              call.backward.taps(), out, has_quads(grad, 1) && has_quads(out, 1));
  exec.finish();
}

}  // namespace foveal::gpu
