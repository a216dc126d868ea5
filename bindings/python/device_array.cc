#include "bindings/python/dlpack.h"
#include "bindings/python/module.h"

namespace foveal::python {
namespace {

void* canonical(void* stream) { return stream == kDefaultCudaStream ? nullptr : stream; }

/// Copies an array to the device with this DLPack type and index.
nb::object copy_to(nb::handle array, nb::handle type, nb::handle index) {
  Invocation call("to", nb::none());
  const ConstView source = call.input("obj", array);
  const Device device = device_from_dlpack(nb::cast<int32_t>(type), nb::cast<int32_t>(index));
  void* stream = nullptr;
  Tensor copy = call.run([&](const Context& context) {
    if (source.device.is_host() || source.device == device) stream = context.stream;
    return to(context, source, device);
  });
  return wrap(std::move(copy), {}, stream);
}

}  // namespace

void DeviceBuffer::order_before(void* stream) const {
  const std::optional<void*> pending = *writer;
  if (!pending || canonical(*pending) == canonical(stream) || tensor.size() == 0) return;
  {
    // Reading an element synchronises the stream.
    const WithoutGil scope;
    ConstView first = tensor;
    first.shape = first.strides = {};
    to({.stream = *pending}, first, Device{});
  }
  writer->reset();
}

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceBuffer>(module, "DeviceBuffer")
      .def("shape", [](const DeviceBuffer& self) { return tuple_of(self.tensor.shape()); })
      .def("dtype", [](const DeviceBuffer& self) { return name_of(self.tensor.dtype()); })
      .def("device",
           [](const DeviceBuffer& self) {
             const Device device = self.tensor.device();
             return tuple_of({static_cast<int>(device.type), device.index});
           })
      .def("rows",
           [](const DeviceBuffer& self, int64_t begin, int64_t end) {
             return DeviceBuffer{self.tensor.rows(begin, end), self.writer};
           })
      .def("order_before",
           [](const DeviceBuffer& self, uintptr_t stream) {
             self.order_before(reinterpret_cast<void*>(stream));
           })
      .def("export", [](const DeviceBuffer& self) { return export_dlpack(self.tensor); });
  define(module, "copy_to(array: Array, device_type: int, index: int) -> Array", copy_to);
}

}  // namespace foveal::python
