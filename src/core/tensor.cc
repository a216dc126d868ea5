#include "foveal/tensor.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/elements.h"
#include "core/strides.h"
#include "core/text.h"

namespace foveal {

Tensor::Tensor(const Context& context, const Dims& shape, DType dtype, Device device, Layout layout)
    : view_{nullptr, 0, dtype, shape, strides_of(shape, layout), device} {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t extent) { return extent < 0; })) {
    throw Error(ErrorKind::InvalidValue,
                text("a tensor's shape must not be negative, got ", shape));
  }
  if (!device.is_host() && context.device_arrays != nullptr) {
    // Even an empty array has a buffer.
    const View byte{nullptr, 0, DType::UInt8, {1}, {1}, device};
    memory_ = allocate_array(context, std::ranges::count(shape, 0) == 0 ? view_ : byte);
    view_.buffer = memory_.get();
    return;
  }
  auto buffer = std::make_shared<Buffer>(allocator_for(device), bytes_of(shape, dtype), device,
                                         context.stream);
  view_.buffer = buffer->handle();
  memory_ = std::move(buffer);
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  Tensor result = *this;
  result.view_ = view_.sliced(0, begin, end);
  return result;
}

void* Tensor::host_address(DType expected) const {
  if (dtype() != expected) {
    throw Error(ErrorKind::InvalidType, text("the tensor holds ", dtype(), ", not ", expected));
  }
  if (!device().is_host()) {
    throw Error(ErrorKind::InvalidValue, text("the tensor is on ", device(), ", not on the host"));
  }
  return address_of(view_);
}

}  // namespace foveal
