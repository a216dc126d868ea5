#include "foveal/backend/sparse/conv.h"
#include "backends/kernels.h"

#include <algorithm>

#include "backends/gpu/kernels/sparse_conv.h"
#include "backends/gpu/primitives.h"
#include "backends/gpu/sparse/links.h"
#include "core/strides.h"

namespace foveal::gpu {
namespace {

/// About as many groups as fill a large GPU. The bits depend on it, so it is the same everywhere.
constexpr int64_t kEnoughGroups = 1024;
/// Larger calls make their products in batches.
constexpr int64_t kMostProductBytes = int64_t{256} << 20;

int64_t bytes_of_real(DType dtype) { return dtype == DType::Float64 ? 8 : 4; }

/// Which of the kernels for 16, 32 and 64 columns to take.
size_t width_class(int64_t channels, DType dtype) {
  return channels <= 16 || dtype == DType::Float64 ? 0 : channels <= 32 ? 1 : 2;
}

/// The weight as [taps, Cin, Cout].
ConstView by_tap(Job& job, const ConstView& weight) {
  ConstView flat = job.dense_input(weight);
  flat.shape = {weight.shape[0] * weight.shape[1] * weight.shape[2], weight.shape[3],
                weight.shape[4]};
  flat.strides = strides_of(flat.shape);
  return flat;
}

/// The view itself if its rows are whole quads, and else a copy that is padded with zeros.
ConstView in_quads(Job& job, const ConstView& view) {
  const int last = view.rank() - 1;
  if (has_quads(view, last)) return job.input(view);
  Dims padded = view.shape;
  padded[last] = 4 * ceil_div(padded[last], 4);
  const View copy = job.take_view(padded, view.dtype).sliced(last, 0, view.shape[last]);
  if (padded != view.shape) job.fill(copy.buffer, bytes_of(padded, view.dtype) / 4, 0);
  job.copy(job.input(view), copy);
  return copy;
}

void convolve(Job& job, const ConstView& x, const backend::PairList& list, const ConstView& weight,
              const ConstView& bias, const View& out) {
  constexpr std::array kKernels{"multiply_16_columns", "multiply_32_columns",
                                "multiply_64_columns"};
  const int64_t count = list.targets.size();
  check_countable(count, "pairs");
  const int64_t row_quads = ceil_div(out.shape[1], 4);
  const int64_t row_bytes = 4 * row_quads * bytes_of_real(x.dtype);
  const int64_t batch =
      std::max<int64_t>(kMostProductBytes / row_bytes / CONV_PAIRS, 1) * CONV_PAIRS;
  const Array<i32> pairs = pairs_of_rows(job, list, out.shape[0]);
  const auto products = job.take<u8>(std::min(count, batch) * row_bytes);
  const auto carried = job.take<u8>(count > batch ? out.shape[0] * row_bytes : 0);
  const size_t width = width_class(out.shape[1], x.dtype);
  int64_t first = 0;
  do {
    const int64_t end = std::min(first + batch, count);
    const int64_t runs = (end - first) / CONV_PAIRS + list.taps();
    job.launch_groups({kKernels[width], x.dtype}, runs * ceil_div(out.shape[1], 16 << width), x,
                      weight, array_of<i64>(list.tap_offsets), array_of<i32>(list.sources), first,
                      end, products);
    job.launch({"add_products", x.dtype}, out.shape[0] * row_quads, products, first, end,
               end == count, pairs, list.taps(), carried, bias, out, has_quads(out, 1));
    first = end;
  } while (first < count);
}

/// Partial sums [count][out's size / taps] of a gradient, and where their totals go.
struct Parts {
  Array<u8> values;
  int64_t count;
  int64_t taps;
  int run_bits;
  View out;
};

Parts take_parts(Job& job, int64_t count, int64_t taps, int run_bits, const View& out) {
  const int64_t bytes = saturating_product(out.size() / taps, count * bytes_of_real(out.dtype));
  return {job.take<u8>(bytes), count, taps, run_bits, job.output(out)};
}

Parts weight_parts(Job& job, const ConstView& x, const ConstView& grad,
                   const backend::PairList& list, const View& out) {
  constexpr std::array kKernels{"correlate_16_columns", "correlate_32_columns",
                                "correlate_64_columns"};
  const size_t width = width_class(std::max(x.shape[1], grad.shape[1]), x.dtype);
  const int64_t tiles = ceil_div(x.shape[1], 16 << width) * ceil_div(grad.shape[1], 16 << width);
  const int64_t count = list.targets.size();
  const int run_bits =
      std::clamp(bits_for(count / std::max<int64_t>(kEnoughGroups / tiles, 1)), CONV_PAIR_BITS, 30);
  const Parts parts =
      take_parts(job, (count >> run_bits) + list.taps(), list.taps(), run_bits, out);
  job.launch_groups({kKernels[width], x.dtype}, tiles * parts.count, x, grad,
                    array_of<i64>(list.tap_offsets), list.taps(), array_of<i32>(list.sources),
                    array_of<i32>(list.targets), run_bits, parts.values);
  return parts;
}

Parts bias_parts(Job& job, const ConstView& grad, const View& out) {
  const Parts parts = take_parts(job, ceil_div(grad.shape[0], BIAS_ROWS), 1, 0, out);
  job.launch({"sum_rows", grad.dtype}, parts.count * out.size(), grad, parts.values);
  return parts;
}

backend::WeightPacking pack_weight(const Context& context, const backend::PackWeight& call) {
  Job(context, call.copy.device).copy(call.weight, call.copy);
  return {};
}

void conv(const Context& context, const backend::SparseConv& call) {
  Job job(context, call.x.device);
  convolve(job, in_quads(job, call.x), call.forward, in_quads(job, by_tap(job, call.weight)),
           job.input(call.bias.value_or(kAbsent)), job.output(call.out));
  job.finish();
}

void conv_backward(const Context& context, const backend::SparseConvBackward& call) {
  Job job(context, call.x.device);
  const ConstView grad = in_quads(job, call.grad);
  std::vector<Parts> sums;
  if (call.out.weight) {
    sums.push_back(weight_parts(job, in_quads(job, call.x), grad, call.forward, *call.out.weight));
  }
  if (call.out.bias) sums.push_back(bias_parts(job, grad, *call.out.bias));
  if (call.out.input) {
    convolve(job, grad, call.backward, in_quads(job, by_tap(job, call.weight).permuted({0, 2, 1})),
             kAbsent, job.output(*call.out.input));
  }
  for (const Parts& parts : sums) {
    job.launch({"add_parts", grad.dtype}, parts.out.size(), parts.values, parts.count,
               parts.out.size() / parts.taps, array_of<i64>(call.forward.tap_offsets), parts.taps,
               parts.run_bits, job.walk(parts.out));
  }
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::PackWeight> kernel() {
  return {pack_weight};
}

template <>
backend::Kernel<backend::SparseConv> kernel() {
  return {conv};
}

template <>
backend::Kernel<backend::SparseConvBackward> kernel() {
  return {conv_backward};
}

}  // namespace foveal::gpu
