#include "ops/call.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/elements.h"
#include "core/strides.h"

namespace foveal {
namespace {

// Capacities with which most calls grow each vector once.
constexpr size_t kUsualArrays = 4;
constexpr size_t kUsualOutputs = 2;

/// Whether no axis is negative, and the size fits 64 bits even without the empty axes.
bool is_possible(const Dims& shape) {
  int64_t bytes = 8;
  for (const int64_t extent : shape) {
    if (extent < 0) return false;
    bytes = saturating_product(bytes, std::max<int64_t>(extent, 1));
  }
  return bytes != kHuge;
}

/// Kernels do arithmetic even on a stride that leads to no element, so that too is bounded.
bool has_possible_strides(const ConstView& view) {
  if (view.strides.size() != view.rank()) return false;
  const bool is_empty = view.size() == 0;
  const int element_bits = std::countr_zero(static_cast<uint64_t>(size_of(view.dtype)));
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t bytes =
        is_empty ? kHuge / std::max<int64_t>(view.shape[axis], 1) : int64_t{1} << 48;
    const int64_t max_stride = bytes >> element_bits;
    if (view.strides[axis] < -max_stride || view.strides[axis] > max_stride) return false;
  }
  return byte_range_of(view).has_value();
}

}  // namespace

void Call::fail(ErrorKind kind, const std::string& message) const {
  throw Error(kind, text(name_, ": ", message));
}

void Call::check_view(std::string_view name, const ConstView& view, DTypeSet dtypes) const {
  if (!dtypes.contains(view.dtype)) {
    fail(ErrorKind::InvalidType, text(name, " must be ", dtypes, ", got ", view.dtype));
  }
  if (!is_possible(view.shape)) refuse(name, " has the impossible shape ", view.shape);
  if (!has_possible_strides(view)) {
    refuse(name, " has shape ", view.shape, " and the impossible strides ", view.strides);
  }
  if (view.buffer == nullptr && view.size() != 0) {
    refuse(name, " has shape ", view.shape, " and a null buffer");
  }
}

void Call::check_input(std::string_view name, const ConstView& view, DTypeSet dtypes) {
  check_view(name, view, dtypes);
  if (!device_) {
    device_ = view.device;
    annotate_errors([&] { backend::Registry::instance().require_backend(context_, view.device); });
  } else if (view.device != *device_) {
    refuse(name, " must be on ", *device_, " like the first array, got ", view.device);
  }
  protect(name, view);
}

void Call::protect(std::string_view name, const ConstView& view) {
  if (!out_count()) return;
  if (protected_.empty()) protected_.reserve(kUsualArrays);
  protected_.emplace_back(name, view);
}

void Call::check_small_input(std::string_view name, const ConstView& view, DTypeSet dtypes) const {
  check_view(name, view, dtypes);
  if (!view.device.is_host() && view.device != device()) {
    refuse(name, " must be on the host or the first array's device, got ", view.device);
  }
}

void Call::check_shape(std::string_view name, const ConstView& view, const Dims& expected,
                       std::string_view pattern) const {
  if (has_shape(view, expected)) return;
  const bool known = std::find(expected.begin(), expected.end(), kAnySize) == expected.end();
  refuse(name, " must have shape ", pattern, known ? text(" = ", expected) : "", ", got ",
         view.shape);
}

void Call::check_range(std::string_view name, int64_t value, int64_t min, int64_t max) const {
  if (value < min) refuse(name, " must be at least ", min, ", got ", value);
  if (value > max) refuse(name, " must be at most ", max, ", got ", value);
}

void Call::check_range(std::string_view name, Size2d value, int64_t min, int64_t max) const {
  check_range(name, value.height, min, max);
  check_range(name, value.width, min, max);
}

void Call::check_finite(std::string_view name, double value) const {
  if (!std::isfinite(value)) refuse(name, " must be finite, got ", value);
}

void Call::check_positive(std::string_view name, double value) const {
  if (!std::isfinite(value) || value <= 0)
    refuse(name, " must be positive and finite, got ", value);
}

void Call::check_image_shape(std::string_view name, const Dims& shape) const {
  if (shape.size() != 4) refuse(name, " must be [N, C, H, W], got ", shape);
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMaxExtent) {
      refuse(name, " must have axes from 0 to ", kMaxExtent, ", got ", shape);
    }
  }
}

ConstView Call::on_host(const ConstView& view) {
  if (!has_values()) fail(ErrorKind::Unsupported, "the result's shape depends on values");
  if (view.device.is_host()) return view;
  const ByteRange range = *byte_range_of(view);
  const int64_t bytes = range.end - range.begin;
  void* copy = take<std::byte>(bytes).data();
  if (bytes > 0) {
    const ConstView span{view.buffer, range.begin, DType::UInt8, {bytes}, {1}, view.device};
    annotate_errors([&] {
      backend::Registry::instance().memory_of(view.device).download(context_, span, copy);
    });
  }
  const int64_t first = bytes > 0 ? view.byte_offset - range.begin : 0;
  return {copy, first, view.dtype, view.shape, view.strides, Device{}};
}

std::span<const int64_t> Call::offsets_of(std::string_view name, const MaybeRagged& batch) {
  if (batch.ragged()) return checked_offsets(name, *batch.ragged());
  const std::span<int64_t> offsets = take<int64_t>(2);
  offsets[0] = 0;
  offsets[1] = batch.values().shape[0];
  return offsets;
}

std::span<const int64_t> Call::checked_offsets(std::string_view name, const RaggedView& batch) {
  const bool lengths = batch.has_lengths();
  const std::string_view label = lengths ? "lengths" : "offsets";
  check_small_input(label, batch.partition(), kIndexTypes);
  check_shape(label, batch.partition(), {kAnySize}, lengths ? "[N]" : "[N + 1]");
  const int64_t count = batch.partition().shape[0];
  if (!lengths && count == 0) refuse("offsets of ", name, " must start with 0, got none");

  const std::span<int64_t> offsets = take<int64_t>(count + (lengths ? 1 : 0));
  const int64_t rows = batch.values().shape[0];
  if (!has_values()) {  // No declared shape depends on how the rows are divided.
    std::ranges::fill(offsets, 0);
    offsets.back() = rows;
    return offsets;
  }
  const ConstView given = on_host(batch.partition());
  offsets[0] = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = load_as<int64_t>(given, offset_of(given, i));
    if (lengths) {
      if (value < 0) refuse("lengths of ", name, " must not be negative, got ", value, " at ", i);
      offsets[i + 1] = saturating_sum(offsets[i], value);
    } else if (i == 0) {
      if (value != 0) refuse("offsets of ", name, " must start with 0, got ", value);
    } else {
      if (value < offsets[i - 1]) {
        refuse("offsets of ", name, " must not fall, got ", value, " after ", offsets[i - 1]);
      }
      offsets[i] = value;
    }
  }
  if (offsets.back() != rows) {
    refuse(label, " of ", name, lengths ? " must add up to its " : " must end at its ", rows,
           " rows, got ", offsets.back());
  }
  return offsets;
}

std::optional<size_t> Call::out_count() const {
  if (outputs_ == nullptr || !outputs_->given) return std::nullopt;
  return outputs_->given->size();
}

ops::Output& Call::declare(ops::Output::Kind kind, const Dims& shape, DType dtype, Layout layout) {
  if (outputs_->list.empty()) outputs_->list.reserve(kUsualOutputs);
  return outputs_->list.emplace_back(kind, shape, dtype, layout);
}

void Call::check_out(const OutputSpec& spec, const ConstView& out) {
  check_input(spec.name, out, {spec.dtype});  // Protects it from the later outputs too.
  // `[]` stands for no boxes, so an in-place call may have it as its output too.
  if (!spec.in_place.empty() && out.shape == Dims{0} && spec.shape == Dims{0, 4}) return;
  if (out.shape != spec.shape) {
    refuse(spec.name, " must have shape ", spec.shape, ", got ", out.shape);
  }
  if (may_overlap_itself(out)) {
    refuse(spec.name, " must not overlap itself, got shape ", out.shape, " with strides ",
           out.strides);
  }
  for (const auto& [name, view] : std::span(protected_).first(protected_.size() - 1)) {
    if (!may_overlap(out, view)) continue;
    if (name != spec.in_place) refuse(spec.name, " must not share memory with ", name);
    if (!is_same_array(out, broadcast(view, out.shape))) {
      refuse(spec.name, " must be ", name, " itself or share no memory with it");
    }
  }
}

View Call::output(const OutputSpec& spec) {
  const size_t index = outputs_->list.size();
  ops::Output& declared = declare(ops::Output::Kind::Array, spec.shape, spec.dtype, spec.layout);
  if (outputs_->shapes_only) {
    check_result_size(spec.shape, spec.dtype);
    return {nullptr, 0, spec.dtype, spec.shape, strides_of(spec.shape, spec.layout), device()};
  }
  if (std::ranges::count(spec.shape, 0) == 0) has_elements_to_write_ = true;
  if (index < out_count().value_or(0)) {
    if (const std::optional<View>& out = (*outputs_->given)[index]) {
      check_out(spec, *out);
      return *out;
    }
    if (outputs_->needs_all_given) {
      fail(ErrorKind::InvalidType, text(item_name("out", index), " must be an array, got None"));
    }
  }
  if (outputs_->allocator != nullptr) {
    check_result_size(spec.shape, spec.dtype);
    if (const auto out = outputs_->allocator->allocate(index, spec.shape, spec.dtype)) return *out;
  }
  return declared.tensor.emplace(allocate(spec.shape, spec.dtype, spec.layout));
}

void Call::offsets_output(std::span<const int64_t> offsets) {
  ops::Output& declared = declare(ops::Output::Kind::Offsets, {std::ssize(offsets)});
  if (outputs_->shapes_only) return;
  Tensor& copy = declared.tensor.emplace(
      annotate_errors([&] { return Tensor(context_, declared.shape, DType::Int64); }));
  std::copy(offsets.begin(), offsets.end(), copy.elements<int64_t>().begin());
}

void Call::check_result_size(const Dims& shape, DType dtype) const {
  if (is_possible(shape)) return;
  fail(ErrorKind::OutOfMemory, text("the result, ", dtype, " ", shape, ", is too large"));
}

Tensor Call::allocate(const Dims& shape, DType dtype, Layout layout) const {
  check_result_size(shape, dtype);
  try {
    return {context_, shape, dtype, device(), layout};
  } catch (const Error& error) {
    fail(error.kind(), text(error.what(), " for the result, ", dtype, " ", shape));
  }
}

}  // namespace foveal
