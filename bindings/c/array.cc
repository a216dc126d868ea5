#include "bindings/c/array.h"

#include <bit>

#include "bindings/c/status.h"

namespace foveal::c {
namespace {

/// No buffer is larger: it is the size of a 48-bit address space.
constexpr uint64_t kMaxByteOffset = uint64_t{1} << 48;

DLDataType dlpack_type(DType dtype) {
  const auto with = [&](DLDataTypeCode code) {
    return DLDataType{static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
  };
  if (dtype == DType::BFloat16) return with(kDLBfloat);
  if (kFloatTypes.contains(dtype)) return with(kDLFloat);
  return with(dtype >= DType::UInt8 ? kDLUInt : kDLInt);
}

[[noreturn]] void refuse(const std::string& rule, const std::string& got) {
  fail(FOVEAL_INVALID_VALUE, rule + ", got " + got);
}

}  // namespace

Device device_of(const DLDevice& device) {
  // As bits, since C may store any number in an enum, and C++ may not load it as one.
  const auto [type, index] = std::bit_cast<std::array<int32_t, 2>>(device);
  return device_from_dlpack(type, index);
}

View view_of(const DLTensor* tensor) {
  const int rank = not_null(tensor, "the tensor")->ndim;
  if (rank < 0 || rank > kMaxRank) refuse("ndim must be from 0 to 8", std::to_string(rank));
  if (rank > 0) not_null(tensor->shape, "shape");
  if (tensor->byte_offset > kMaxByteOffset) {
    refuse("byte_offset must be at most 2^48", std::to_string(tensor->byte_offset));
  }
  if (tensor->dtype.lanes != 1) {
    fail(FOVEAL_INVALID_TYPE, "dtype.lanes must be 1, got " + std::to_string(tensor->dtype.lanes));
  }
  const auto dims = [&](const int64_t* values) { return Dims(std::span(values, rank)); };
  const Dims shape = dims(tensor->shape);
  for (const int64_t extent : shape) {
    if (extent < 0) refuse("shape must not be negative", std::to_string(extent));
  }
  return {tensor->data,
          static_cast<int64_t>(tensor->byte_offset),
          dtype_from_dlpack(tensor->dtype.code, tensor->dtype.bits),
          shape,
          tensor->strides != nullptr ? dims(tensor->strides) : strides_of(shape),
          device_of(tensor->device)};
}

Array::Array(const ConstView& view, std::shared_ptr<void> owner)
    : view_(view),
      owner_(std::move(owner)),
      described_{const_cast<void*>(view.buffer),
                 std::bit_cast<DLDevice>(view.device),
                 view.rank(),
                 dlpack_type(view.dtype),
                 &view_.shape[0],
                 &view_.strides[0],
                 static_cast<uint64_t>(view.byte_offset)} {
  // Many readers ignore the offset. Where a buffer is a handle, they cannot.
  if (view.buffer != nullptr && (view.device.is_host() || view.device.type == DeviceType::Cuda)) {
    described_.data = static_cast<std::byte*>(described_.data) + view.byte_offset;
    described_.byte_offset = 0;
  }
}

DLManagedTensor* Array::exported() const {
  if (!owner_) fail(FOVEAL_INVALID_VALUE, "only a tensor that foveal allocated can be exported");
  struct Export {
    Array array;
    DLManagedTensor managed;
  };
  auto* const held = new Export{Array(view_, owner_), {}};
  held->managed = {held->array.described_, held,
                   [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  return &held->managed;
}

}  // namespace foveal::c
