#include "foveal/runtime.h"

#include <algorithm>
#include <limits>

#include "bindings/python/module.h"

namespace foveal::python {
namespace {

nb::object describe() {
  nb::list rows;
  for (const BackendInfo& info : describe_backends()) {
    rows.append(nb::make_tuple(info.name.c_str(), info.available, info.detail.c_str()));
  }
  return {std::move(rows)};
}

void set_threads(nb::handle count) {
  using Limits = std::numeric_limits<int>;
  const int64_t number = Invocation("set_num_threads", nb::none()).integer("the count", count);
  set_num_threads(static_cast<int>(std::clamp<int64_t>(number, Limits::min(), Limits::max())));
}

void set_limit(nb::handle bytes) {
  set_cache_limit(Invocation("set_cache_limit", nb::none()).integer("the limit", bytes));
}

nb::object to_numpy(nb::handle operator_name, nb::handle name, nb::handle array) {
  Invocation call(nb::cast<const char*>(operator_name), nb::none());
  const ConstView source = call.input(nb::cast<const char*>(name), array);
  return wrap(call.run([&](const Context& context) { return to(context, source, Device{}); }), {});
}

/// A copy of the same kind, on the same device.
nb::object copy_of(nb::handle array) {
  Invocation call("copy", nb::none());
  const ConstView source = call.input("array", array);
  return call.result(
      call.run([&](const Context& context) { return to(context, source, source.device); }));
}

void wait_for(nb::handle type, nb::handle index) {
  const Device device = device_from_dlpack(nb::cast<int32_t>(type), nb::cast<int32_t>(index));
  Invocation("synchronize", nb::none()).run([&](const Context& context) {
    synchronize(context, device);
  });
  release_finished_holds();
}

void release_memory() {
  release_finished_holds();
  const WithoutGil scope;
  release_device_memory();
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.attr("version") = version();
  module.attr("settings") = settings_variable();
  define(module, "describe_backends() -> list[tuple[str, bool, str]]", describe);
  define(module, "set_num_threads(count: int) -> None", set_threads);
  define(module, "set_cache_limit(limit: int) -> None", set_limit);
  define(module, "to_numpy(operator: str, name: str, array: Array) -> Array", to_numpy);
  define(module, "copy_of(array: ArrayT) -> ArrayT", copy_of);
  define(module, "holds_mask(array: Array) -> bool", holds_mask);
  define(module, "synchronize(device_type: int, index: int) -> None", wait_for);
  module.def("release_device_memory", release_memory);
  module.def("get_num_threads", get_num_threads);
  module.def("get_cache_limit", get_cache_limit);
  module.def("cached_bytes", cached_bytes);
  // Known at build time, because asking the backends would wake the GPU drivers.
  module.def("has_highway", [] { return FOVEAL_HAS_HIGHWAY != 0; });
}

}  // namespace foveal::python
