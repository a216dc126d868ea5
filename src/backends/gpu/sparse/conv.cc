#include "foveal/backend/sparse/conv.h"
#include "backends/gpu/executor.h"
#include "backends/gpu/padding.h"
#include "core/strides.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/conv.cl"
#include "backends/gpu/sparse/conv_weights.cl"

namespace {

/// The blocks that the weight's gradient is split into, besides one per tap: a rough estimate of
/// two waves on a large GPU. The bits depend on it, so it is the same on every device.
constexpr int64_t kTargetBlocks = 496;
/// Larger calls make their products in batches. A rough estimate that trades scratch for launches.
constexpr int64_t kMaxProductBytes = int64_t{256} << 20;

/// The specialization for tiles of 16, 32 or 64 columns.
int tile_width_index(int64_t channels, DType dtype) {
  return channels <= 16 || dtype == DType::Float64 ? 0 : channels <= 32 ? 1 : 2;
}

/// The weight as [taps, Cin, Cout]. It is copied only if its taps are not evenly spaced.
ConstView by_tap(Executor& exec, const ConstView& weight) {
  ConstView flat = exec.input(weight);
  int64_t taps = 1;
  int64_t stride = 0;
  for (int axis = 2; axis >= 0; --axis) {
    if (taps == 1) stride = flat.strides[axis];
    if (flat.shape[axis] > 1 && flat.strides[axis] != taps * stride) {
      const View dense = exec.take_view(flat.shape, flat.dtype);
      exec.copy(flat, dense);
      return by_tap(exec, dense);
    }
    taps *= flat.shape[axis];
  }
  flat.strides = {stride, flat.strides[3], flat.strides[4]};
  flat.shape = {taps, flat.shape[3], flat.shape[4]};
  return flat;
}

void convolve(Executor& exec, const ConstView& x, const backend::PairList& list,
              const ConstView& weight, const sparse::ConvOptions& options, const View& out) {
  const ConstView bias = exec.input(options.bias.value_or(kAbsent));
  const ConstView scale = exec.input(options.scale.value_or(kAbsent));
  const ConstView shift = exec.input(options.shift.value_or(kAbsent));
  const ConstView residual = exec.input(options.residual.value_or(kAbsent));
  const int64_t count = list.targets.size();  // At most.
  const auto offsets = array_of<i64>(list.tap_offsets);
  const int64_t row_quads = ceil_div(out.shape[1], 4);
  const int64_t row_bytes = 4 * row_quads * (x.dtype == DType::Float64 ? 8 : 4);
  // Each batch passes over all of `out`, so it has at least a pair per row.
  const int64_t batch =
      round_up(std::max({kMaxProductBytes / row_bytes, out.shape[0], int64_t{1}}), CONV_PAIRS);
  const auto products = exec.take<RealQuad>(std::min(count, batch) * row_quads, x.dtype);
  const auto carried = exec.take<RealQuad>(count > batch ? out.shape[0] * row_quads : 0, x.dtype);
  const int width = tile_width_index(out.shape[1], x.dtype);
  int64_t first = 0;
  do {
    const int64_t end = std::min(first + batch, count);
    const int64_t runs = (end - first) / CONV_PAIRS + list.taps();
    exec.launch(kKernel<multiply_pairs>,
                Blocks{runs * ceil_div(out.shape[1], 16 << width), x.dtype, width}, x, weight,
                offsets, array_of<i32>(list.sources), first, end, products);
    exec.launch(kKernel<add_products>, Threads{out.shape[0] * row_quads, x.dtype}, products, first,
                end, offsets, array_of<i32>(list.table), list.taps(), carried, bias, scale, shift,
                residual, options.relu, out, has_quads(out, 1));
    first = end;
  } while (first < count);
}

/// Partial sums [count][out's size / taps] of a gradient, and where their totals go.
struct Parts {
  Array<real> values;
  int64_t count;
  int64_t taps;
  int64_t runs;
  View out;
};

Parts take_parts(Executor& exec, int64_t count, int64_t taps, int64_t runs, const View& out) {
  const int64_t size = saturating_product(out.size() / taps, count);
  return {exec.take<real>(size, out.dtype), count, taps, runs, exec.output(out)};
}

Parts weight_parts(Executor& exec, const ConstView& x, const ConstView& grad,
                   const backend::PairList& list, const View& out) {
  const int width = tile_width_index(std::max(x.shape[1], grad.shape[1]), x.dtype);
  const int64_t tiles = ceil_div(x.shape[1], 16 << width) * ceil_div(grad.shape[1], 16 << width);
  const int64_t runs = std::max<int64_t>(kTargetBlocks / tiles, 1);
  const int64_t count = std::min(runs, list.targets.size() / CONV_PAIRS) + list.taps();
  const Parts parts = take_parts(exec, count, list.taps(), runs, out);
  exec.launch(kKernel<correlate_pairs>, Blocks{tiles * parts.count, x.dtype, width}, x, grad,
              array_of<i64>(list.tap_offsets), list.taps(), array_of<i32>(list.sources),
              array_of<i32>(list.targets), runs, parts.values);
  return parts;
}

Parts bias_parts(Executor& exec, const ConstView& grad, const View& out) {
  const Parts parts = take_parts(exec, ceil_div(grad.shape[0], BIAS_ROWS), 1, 0, out);
  exec.launch(kKernel<sum_rows>,
              Blocks{parts.count * ceil_div(out.size(), BIAS_COLUMNS), grad.dtype}, grad,
              parts.values);
  return parts;
}

}  // namespace

template <>
backend::WeightPacking kernel(const Context& context, const backend::PackWeight& call) {
  Executor(context, call.copy.device).copy(call.weight, call.copy);
  return {};
}

template <>
void kernel(const Context& context, const backend::SparseConv& call) {
  Executor exec(context, call.x.device);
  convolve(exec, padded_to_quads(exec, call.x), call.forward, by_tap(exec, call.weight),
           call.options(), exec.output(call.out));
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::SparseConvBackward& call) {
  Executor exec(context, call.x.device);
  const ConstView grad = padded_to_quads(exec, call.grad);
  std::vector<Parts> sums;
  if (call.out.weight) {
    sums.push_back(
        weight_parts(exec, padded_to_quads(exec, call.x), grad, call.forward, *call.out.weight));
  }
  if (call.out.bias) sums.push_back(bias_parts(exec, grad, *call.out.bias));
  if (call.out.input) {
    convolve(exec, grad, call.backward, by_tap(exec, call.weight).permuted({0, 2, 1}), {},
             exec.output(*call.out.input));
  }
  for (const Parts& parts : sums) {
    exec.launch(kKernel<add_parts>, Threads{parts.out.size(), grad.dtype}, parts.values,
                parts.count, parts.out.size() / parts.taps, array_of<i64>(call.forward.tap_offsets),
                parts.taps, parts.runs, parts.out);
  }
  exec.finish();
}

}  // namespace foveal::gpu
