#include "foveal/sparse/rulebook.h"

#include "core/elements.h"
#include "foveal/runtime.h"
#include "ops/sparse/checks.h"

namespace foveal {
namespace ops {
namespace {

using namespace sparse;

constexpr int64_t kMaxTaps = int64_t{1} << 16;
constexpr int64_t kMaxVisits = int64_t{1} << 32;

/// One number for each spatial axis.
Dims per_axis(const Call& call, std::string_view name, const Dims& given, int axes, int64_t min) {
  if (given.size() != 1 && given.size() != axes) {
    call.refuse(name, " must be 1 or ", axes, " integers, got ", given);
  }
  Dims sizes;
  for (int axis = 0; axis < axes; ++axis) {
    sizes.push_back(given[given.size() == 1 ? 0 : axis]);
    call.check_range(name, sizes.back(), min, kMaxExtent);
  }
  return sizes;
}

int64_t taps_of(const Dims& kernel_size) {
  int64_t taps = 1;
  for (const int64_t size : kernel_size) taps = saturating_product(taps, size);
  return taps;
}

Dims checked_kernel_size(const Call& call, const Dims& given, int axes) {
  const Dims sizes = per_axis(call, "kernel_size", given, axes, 1);
  if (taps_of(sizes) > kMaxTaps) {
    call.refuse("kernel_size must have at most ", kMaxTaps, " taps, got ", sizes);
  }
  return sizes;
}

/// Fills in the window and the output's grid, and returns the output's shape.
Dims plan_window(const Call& call, const Dims& shape, const Dims& kernel_size,
                 const RulebookOptions& options, backend::BuildRulebook& plan) {
  const int axes = kernel_size.size();
  const Dims stride = per_axis(call, "stride", options.stride, axes, 1);
  const Dims padding = per_axis(call, "padding", options.padding, axes, 0);
  const Dims dilation = per_axis(call, "dilation", options.dilation, axes, 1);
  const Dims output_padding =
      per_axis(call, "output_padding", options.output_padding, axes, -kMaxExtent);
  if (options.transposed && options.submanifold) {
    call.refuse("a submanifold rulebook must not be transposed");
  }
  Dims padded = shape;
  Dims output_shape = shape;
  for (int axis = 0; axis < axes; ++axis) {
    backend::WindowAxis& window = plan.window[3 - axes + axis];
    window = {kernel_size[axis], stride[axis], padding[axis], dilation[axis]};
    const int64_t span = (window.size - 1) * window.dilation + 1;
    if (options.transposed) {
      output_shape[axis + 1] =
          (shape[axis + 1] - 1) * window.stride - 2 * window.padding + span + output_padding[axis];
      if (output_shape[axis + 1] > 0) continue;
      call.refuse("padding ", padding, " and output_padding ", output_padding,
                  " must leave a cell of the output's grid, for the shape ", shape);
    }
    if (output_padding[axis] != 0) {
      call.refuse("output_padding must be 0 unless transposed, got ", output_padding);
    }
    if (options.submanifold) {
      if (window.size % 2 == 0) {
        call.refuse("a submanifold kernel_size must be odd, got ", kernel_size);
      }
      if (window.stride != 1) call.refuse("a submanifold stride must be 1, got ", stride);
      window.padding = span / 2;
      continue;
    }
    padded[axis + 1] += 2 * window.padding;
    if (span > padded[axis + 1]) {
      call.refuse("kernel_size ", kernel_size, " with dilation ", dilation, " must fit the shape ",
                  shape, " with padding ", padding);
    }
    output_shape[axis + 1] = (padded[axis + 1] - span) / window.stride + 1;
  }
  checked_grid(call, "x.shape with its padding", padded);
  plan.output_grid = checked_grid(call, "the output's shape", output_shape);
  return output_shape;
}

/// A kernel tries each site with each tap that the stride lets it meet, which bounds its time.
void check_visits(const Call& call, const backend::BuildRulebook& plan) {
  const int64_t taps = plan.reach();
  const int64_t sites = plan.input.coords.shape[0];
  if (sites * taps > kMaxVisits) {
    call.refuse(
        "kernel_size must keep the sites times the taps that each meets to at most 2^32, got ",
        sites, " times ", taps);
  }
}

Tensor checked_tap_offsets(Call& call, const ConstView& counts, int64_t taps, int64_t pairs) {
  call.check_small_input("counts", counts, kIndexTypes);
  call.check_shape("counts", counts, {taps}, "[taps]");
  const ConstView host = call.on_host(counts);
  const std::span<int64_t> offsets = call.take<int64_t>(taps + 1);
  offsets[0] = 0;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const auto count = load_as<int64_t>(host, offset_of(host, tap));
    if (count < 0) call.refuse("counts must not be negative, got ", count, " for tap ", tap);
    offsets[tap + 1] = saturating_sum(offsets[tap], count);
  }
  if (offsets.back() != pairs) {
    call.refuse("counts must add up to the ", pairs, " pairs, got ", offsets.back());
  }
  return call.annotate_errors(
      [&] { return to(call.context(), view(offsets.data(), {taps + 1}), call.device()); });
}

[[noreturn]] void refuse_pairs(const Call& call, const backend::PairFault& fault, int64_t inputs,
                               int64_t outputs) {
  using Kind = backend::PairFault::Kind;
  if (fault.kind == Kind::WrongTap) {
    call.refuse("pairs must be grouped by tap as counts says, got tap ", fault.value,
                " among the pairs of tap ", fault.tap);
  }
  const bool is_input = fault.kind == Kind::NoSuchInput || fault.kind == Kind::RepeatedInput;
  const std::string_view side = is_input ? "input" : "output";
  if (fault.kind == Kind::NoSuchInput || fault.kind == Kind::NoSuchOutput) {
    call.refuse("pairs must name one of the ", is_input ? inputs : outputs, " ", side,
                " rows, got row ", fault.value, " in tap ", fault.tap);
  }
  call.refuse("pairs must not repeat a row within a tap, got ", side, " row ", fault.value,
              " twice in tap ", fault.tap);
}

}  // namespace

struct SparseRulebook {
  static constexpr Traits kTraits{
      .name = "sparse.rulebook", .outputs = 0, .out_arrays = 0, .is_exact = true};

  SparseSites x;
  RulebookOptions options;

  struct Plan {
    backend::BuildRulebook build;
    Dims kernel_size{};
    Dims output_shape{};
  };

  Plan plan(Call& call) const {
    Plan plan{{checked_sites(call, kX, x),
               {},
               {},
               options.submanifold,
               options.transposed,
               options.allow_duplicates}};
    plan.kernel_size = checked_kernel_size(call, options.kernel_size, x.shape.size() - 1);
    plan.output_shape = plan_window(call, x.shape, plan.kernel_size, options, plan.build);
    check_visits(call, plan.build);
    return plan;
  }

  Rulebook run(Call& call, const Plan& plan) const {
    auto [tensors, fault] = call.run(plan.build);
    report(call, kX, x, fault);
    return RulebookState{plan.kernel_size, x.shape, plan.output_shape, std::move(tensors),
                         call.context().stream}
        .share();
  }
};
template Description describe<SparseRulebook>();

struct SparseRulebookFromPairs {
  static constexpr Traits kTraits{
      .name = "sparse.rulebook_from_pairs", .outputs = 0, .out_arrays = 0, .is_exact = true};

  SparseSites x;
  SparseSites y;
  ConstView pairs;
  ConstView counts;
  Dims kernel_size;

  struct Plan {
    Dims kernel_size;
    Tensor tap_offsets;
  };

  Plan plan(Call& call) const {
    checked_sites(call, kX, x);
    checked_sites(call, kY, y);
    if (y.shape.size() != x.shape.size() || y.shape[0] != x.shape[0]) {
      call.refuse("y.shape must have the axes and batch size of ", x.shape, ", got ", y.shape);
    }
    const Dims sizes = checked_kernel_size(call, kernel_size, x.shape.size() - 1);
    call.check_input("pairs", pairs, kIndexTypes);
    if (pairs.rank() != 2 || (pairs.shape[0] != 2 && pairs.shape[0] != 3)) {
      call.refuse("pairs must have shape [3, M] or [2, M], got ", pairs.shape);
    }
    const Tensor tap_offsets = checked_tap_offsets(call, counts, taps_of(sizes), pairs.shape[1]);
    check_site_values(call, kX, x);
    check_site_values(call, kY, y);
    return {sizes, tap_offsets};
  }

  Rulebook run(const Call& call, const Plan& plan) const {
    auto [tensors, fault] =
        call.run(backend::ImportPairs{x.coords, y.coords, pairs, plan.tap_offsets});
    if (fault) refuse_pairs(call, *fault, x.coords.shape[0], y.coords.shape[0]);
    return RulebookState{plan.kernel_size, x.shape, y.shape, std::move(tensors),
                         call.context().stream}
        .share();
  }
};
template Description describe<SparseRulebookFromPairs>();

struct SparseExportPairs {
  static constexpr Traits kTraits{.name = "sparse.export_pairs",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "pairs counts"};

  const Rulebook& rulebook;

  backend::ExportPairs plan(Call& call) const {
    call.check_input("rulebook", rulebook.input_coords(), kIndexTypes);
    const backend::PairList& backward = RulebookState::tensors_of(rulebook).backward;
    return {rulebook.input_coords(), backward,
            call.output({{3, rulebook.num_pairs()}, DType::Int32}),
            call.output({{backward.taps()}, DType::Int32})};
  }
};
template Description describe<SparseExportPairs>();

}  // namespace ops

namespace sparse {

const Dims& Rulebook::kernel_size() const { return state_->kernel_size; }
const Dims& Rulebook::input_shape() const { return state_->input_shape; }
const Dims& Rulebook::output_shape() const { return state_->output_shape; }
const Tensor& Rulebook::input_coords() const { return state_->tensors.input_coords; }
const Tensor& Rulebook::output_coords() const { return state_->tensors.output_coords; }

int64_t Rulebook::num_pairs() const {
  const backend::PairList& list = state_->tensors.forward;
  if (list.table.size() == 0) return list.targets.size();
  // Only the device knows. A CUDA stream may be gone by now, whereas OpenCL's queues are retained.
  const Device device = list.table.device();
  const Context context{.stream = device.type == DeviceType::Cuda ? nullptr : state_->stream};
  synchronize(context, device);
  const Tensor last = to(context, list.tap_offsets.rows(list.taps(), list.taps() + 1), Device{});
  return last.elements<int64_t>()[0];
}

Rulebook Rulebook::inverse() const {
  RulebookState swapped = *state_;
  std::swap(swapped.input_shape, swapped.output_shape);
  std::swap(swapped.tensors.input_coords, swapped.tensors.output_coords);
  std::swap(swapped.tensors.forward, swapped.tensors.backward);
  return std::move(swapped).share();
}

Rulebook rulebook(const Context& context, const SparseSites& x, const RulebookOptions& options) {
  return ops::make(context, ops::SparseRulebook{x, options});
}

Rulebook rulebook_from_pairs(const Context& context, const SparseSites& x, const SparseSites& y,
                             const ConstView& pairs, const ConstView& counts,
                             const Dims& kernel_size) {
  return ops::make(context, ops::SparseRulebookFromPairs{x, y, pairs, counts, kernel_size});
}

RulebookPairs export_pairs(const Context& context, const Rulebook& rulebook) {
  return ops::run(context, ops::SparseExportPairs{rulebook}).take_pair<RulebookPairs>();
}

}  // namespace sparse
}  // namespace foveal
