#include "backends/gpu/opencl/api.h"

#include <dlfcn.h>

#include "core/text.h"

namespace foveal::opencl {
namespace {

#ifdef __APPLE__
constexpr const char* kLoader = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
#else
constexpr const char* kLoader = "libOpenCL.so.1";
#endif

Api load() {
  // An implementation that is already in the process, as a debugger's is, comes first.
  void* library = RTLD_DEFAULT;
  if (dlsym(library, "clGetPlatformIDs") == nullptr) {
    library = dlopen(kLoader, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      throw Error(ErrorKind::Device, text("no OpenCL loader (", kLoader, ") is installed"));
    }
  }
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) throw Error(ErrorKind::Device, text("OpenCL's loader lacks ", name));
  };
  Api functions;
#define FOVEAL_FIND(name) find(functions.name, #name);
  FOVEAL_OPENCL_FUNCTIONS(FOVEAL_FIND)
#undef FOVEAL_FIND
  return functions;
}

}  // namespace

const Api& api() {
  static const Api functions = load();
  return functions;
}

bool is_out_of_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_INVALID_BUFFER_SIZE;
}

void check(cl_int status, std::string_view what) {
  if (status == CL_SUCCESS) return;
  if (is_out_of_memory(status)) {
    throw Error(ErrorKind::OutOfMemory, text("OpenCL ran out of memory in ", what));
  }
  throw Error(ErrorKind::Device, text("OpenCL failed in ", what, " with error ", status));
}

}  // namespace foveal::opencl
