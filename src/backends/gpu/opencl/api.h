#pragma once

// OpenCL's functions. foveal does not link to the loader, so that it runs without one.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include "core/text.h"

/// The loader's function of this name, which is looked up on first use.
#define OPENCL(name)                                                                              \
  ([] {                                                                                           \
    static auto* const found = reinterpret_cast<decltype(&(name))>(opencl::find_function(#name)); \
    return found;                                                                                 \
  }())

/// Calls a function that returns a status, and throws if it fails.
#define OPENCL_CHECKED(name, ...) opencl::check(OPENCL(name)(__VA_ARGS__), #name)

namespace foveal::opencl {

#ifdef __APPLE__
inline constexpr const char* kLoader = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
#else
inline constexpr const char* kLoader = "libOpenCL.so.1";
#endif

inline void* open_loader() {
  // An implementation that is already in the process, as a debugger's is, comes first.
  if (dlsym(RTLD_DEFAULT, "clGetPlatformIDs") != nullptr) return RTLD_DEFAULT;
  if (void* library = dlopen(kLoader, RTLD_NOW | RTLD_LOCAL)) return library;
  throw Error(ErrorKind::Device, text("no OpenCL loader (", kLoader, ") is installed"));
}

inline void* find_function(const char* name) {
  static void* const library = open_loader();
  if (void* function = dlsym(library, name)) return function;
  throw Error(ErrorKind::Device, text("OpenCL's loader lacks ", name));
}

inline bool is_out_of_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_INVALID_BUFFER_SIZE;
}

inline void check(cl_int status, std::string_view what) {
  if (status == CL_SUCCESS) return;
  if (is_out_of_memory(status)) {
    throw Error(ErrorKind::OutOfMemory, text("OpenCL ran out of memory in ", what));
  }
  throw Error(ErrorKind::Device, text("OpenCL failed in ", what, " with error ", status));
}

/// A property of a device, a queue or a buffer.
template <class T, class Object>
T property(Object object, cl_uint name) {
  T value{};
  if constexpr (std::is_same_v<Object, cl_device_id>) {
    OPENCL_CHECKED(clGetDeviceInfo, object, name, sizeof(T), &value, nullptr);
  } else if constexpr (std::is_same_v<Object, cl_command_queue>) {
    OPENCL_CHECKED(clGetCommandQueueInfo, object, name, sizeof(T), &value, nullptr);
  } else {
    OPENCL_CHECKED(clGetMemObjectInfo, object, name, sizeof(T), &value, nullptr);
  }
  return value;
}

}  // namespace foveal::opencl
