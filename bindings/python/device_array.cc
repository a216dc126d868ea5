#include <list>

#include "bindings/python/dlpack.h"
#include "bindings/python/module.h"

namespace foveal::python {
namespace {

struct Hold {
  std::shared_ptr<const Event> end;
  std::vector<nb::object> owners;
};

/// Guarded by the GIL. Never destroyed, since Python is gone by then.
std::list<Hold>& holds() {
  static auto* const all = new std::list<Hold>;
  return *all;
}

/// Copies an array to the device with this DLPack type and index.
nb::object copy_to(nb::handle array, nb::handle type, nb::handle index) {
  Invocation call("to", nb::none());
  const ConstView source = call.input("obj", array);
  const Device device = device_from_dlpack(nb::cast<int32_t>(type), nb::cast<int32_t>(index));
  Tensor copy = call.run([&](Context context) {
    context.device_arrays = nullptr;
    return to(context, source, device);
  });
  if (device.is_host()) return wrap(std::move(copy), {});
  if (source.device == device) return wrap(std::move(copy), {}, call.stream());
  return wrap(DeviceBuffer{std::move(copy)});  // An upload is over when it returns.
}

}  // namespace

void DeviceBuffer::record_write(void* stream) const {
  *written = record_event(tensor.device(), stream);
}

void DeviceBuffer::order_before(void* stream) const {
  const std::shared_ptr<const Event> event = *written;
  if (event == nullptr) return;
  const WithoutGil scope;
  event->order_before(stream);
}

nb::object wrap(DeviceBuffer&& buffer) {
  return call_function("foveal._device_array", "device_array", nb::cast(std::move(buffer)));
}

nb::object device_buffer_of(nb::handle object) {
  static const nb::handle name = interned("_device_buffer");
  nb::object held = attribute_or_none(object, name);
  return nb::isinstance<DeviceBuffer>(held) ? held : nb::none();
}

void hold_for_queued_work(std::vector<nb::object> owners, Device device, void* stream) {
  release_finished_holds();
  std::shared_ptr<const Event> end = record_event(device, stream);
  if (!end->is_over()) holds().push_back({std::move(end), std::move(owners)});
}

void release_finished_holds() {
  std::list<Hold> finished;  // Dropping an array may let another thread in, so that comes last.
  while (!holds().empty() && holds().front().end->is_over()) {
    finished.splice(finished.end(), holds(), holds().begin());
  }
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
             return DeviceBuffer{self.tensor.rows(begin, end), self.written};
           })
      .def("order_before",
           [](const DeviceBuffer& self, uintptr_t stream) {
             self.order_before(reinterpret_cast<void*>(stream));
           })
      .def("export", [](const DeviceBuffer& self) { return export_dlpack(self.tensor); });
  define(module, "copy_to(array: Array, device_type: int, index: int) -> Array", copy_to);
}

}  // namespace foveal::python
