#include "core/elements.h"
#include "core/strides.h"
#include "foveal/backend/copy.h"
#include "ops/call.h"

namespace foveal {

Tensor to(const Context& context, const ConstView& source, Device device) {
  Context any_backend = context;
  any_backend.backend.clear();
  Call call(any_backend, "to");
  call.check_input("source", source, kAllTypes);
  // A backend from outside the tree need not have a kernel for this.
  const bool is_gpu = device.type == DeviceType::Cuda || device.type == DeviceType::OpenCl;
  if (is_gpu && source.device == device) {
    Tensor copy = call.allocate(source.shape, source.dtype);
    if (copy.size() > 0) call.run(backend::Copy{source, copy});
    return copy;
  }
  ConstView host = call.on_host(source);
  return call.annotate_errors([&] {
    // A stream belongs to one device: between two, it is the source's.
    Context target = context;
    if (!source.device.is_host() && source.device != device) target.stream = nullptr;
    Tensor result(target, source.shape, source.dtype, device);
    if (device.is_host()) {
      copy_elements(host, result);
    } else if (result.size() > 0) {
      if (!host.is_dense()) {
        const View packed = call.scratch().take_array(host.shape, host.dtype);
        copy_elements(host, packed);
        host = packed;
      }
      backend::Registry::instance().memory_of(device).upload(target, address_of(host), result);
    }
    return result;
  });
}

}  // namespace foveal
