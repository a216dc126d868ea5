// The functions that are about the library, and not about a call.

#include "foveal/runtime.h"
#include "bindings/c/operators.h"

using namespace foveal;
using namespace foveal::c;

namespace {

Object description_of(const Operator& op) {
  Object parameters;
  op.bind([&](const Parameters& all, const Run& /*run*/) {
    for (const Parameter& each : all) parameters.set(each.name, c::description_of(each));
  });
  Object outputs;
  for (const std::string_view name : op.outputs) {
    const bool takes_out = std::ssize(outputs.fields) < op.out_arrays;
    outputs.set(name, record({{"takes_out", Object(takes_out)}}));
  }
  return record({{"parameters", parameters}, {"outputs", outputs}});
}

/// The body of a function that gives a new object, whose fields `fill` sets.
template <class Fill>
foveal_status give_object(foveal_object** result, const Fill& fill) {
  return guarded([&] {
    foveal_object*& given = cleared(result);
    auto made = std::make_unique<Object>();
    fill(*made);
    given = made.release();
  });
}

}  // namespace

const char* foveal_version() { return version().data(); }  // It is a literal.

foveal_status foveal_operators(foveal_object** operators) {
  return give_object(operators, [](Object& all) {
    for (const Operator& op : c::operators()) all.set(op.name, description_of(op));
  });
}

foveal_status foveal_backends(foveal_object** backends) {
  return give_object(backends, [](Object& all) {
    for (const BackendInfo& info : describe_backends()) {
      all.set(info.name, record({{"available", Object(info.available)},
                                 {"device_type", Object(static_cast<int64_t>(info.device_type))},
                                 {"detail", Object(info.detail)}}));
    }
  });
}

foveal_status foveal_to(const DLTensor* source, DLDevice device, void* stream,
                        foveal_object** result) {
  return give_object(result, [&](Object& copy) {
    const View given = within("to: source", [&] { return view_of(source); });
    copy.set("out", object_of(to({.stream = stream}, given, device_of(device))));
  });
}

foveal_status foveal_set_num_threads(int count) {
  return guarded([&] { set_num_threads(count); });
}

foveal_status foveal_get_num_threads(int* count) {
  return guarded([&] { cleared(count) = get_num_threads(); });
}

foveal_status foveal_set_cache_limit(int64_t bytes) {
  return guarded([&] { set_cache_limit(bytes); });
}

foveal_status foveal_get_cache_limit(int64_t* bytes) {
  return guarded([&] { cleared(bytes) = get_cache_limit(); });
}

foveal_status foveal_cached_bytes(int64_t* bytes) {
  return guarded([&] { cleared(bytes) = cached_bytes(); });
}

foveal_status foveal_synchronize(DLDevice device, void* stream) {
  return guarded([&] { synchronize({.stream = stream}, device_of(device)); });
}

foveal_status foveal_release_device_memory() { return guarded(release_device_memory); }
