#include "backends/gpu/opencl/programs.h"

#include "backends/gpu/opencl/driver.h"
#include "core/text.h"

namespace foveal::opencl {

cl_program Programs::build(const char* source, DType variant) const {
  cl_int status = CL_SUCCESS;
  const char* parts[] = {kPrelude, source};
  cl_program program = api().clCreateProgramWithSource(context_, 2, parts, nullptr, &status);
  check(status, "clCreateProgramWithSource");
  const std::string options = text(
      "-cl-std=CL1.2 -w -DVARIANT=", static_cast<int>(variant),
      " -DHAS_FLOAT64=", device_.has_float64, " -DHAS_EXACT_DIVISION=", device_.has_exact_division,
      device_.has_exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  status = api().clBuildProgram(program, 1, &device_.id, options.c_str(), nullptr, nullptr);
  if (status == CL_SUCCESS) return program;

  std::vector<char> log(size_t{1} << 16);
  const bool has_log =
      api().clGetProgramBuildInfo(program, device_.id, CL_PROGRAM_BUILD_LOG, log.size() - 1,
                                  log.data(), nullptr) == CL_SUCCESS;
  check(api().clReleaseProgram(program), "clReleaseProgram");
  throw Error(is_out_of_memory(status) ? ErrorKind::OutOfMemory : ErrorKind::Device,
              text("OpenCL failed to build a program for ", device_.name, " with error ", status,
                   "\n", has_log ? log.data() : ""));
}

cl_kernel Programs::kernel_of(gpu::KernelName name) {
  cl_kernel& kernel = kernels_[{name.name, name.variant}];
  if (kernel != nullptr) return kernel;
  const auto* source = static_cast<const char*>(gpu::find_code(kernel_entries(), name));
  cl_program& program = programs_[{source, name.variant}];
  if (program == nullptr) program = build(source, name.variant);
  cl_int status = CL_SUCCESS;
  kernel = api().clCreateKernel(program, std::string(name.name).c_str(), &status);
  check(status, name.name);
  return kernel;
}

void Programs::launch(cl_command_queue queue, gpu::KernelName name, int64_t blocks,
                      std::span<const gpu::KernelArgument> arguments) {
  const std::lock_guard lock(mutex_);
  cl_kernel kernel = kernel_of(name);
  for (cl_uint i = 0; i < arguments.size(); ++i) {
    const auto& [value, size, is_buffer] = arguments[i];
    if (cl_mem buffer = is_buffer ? *static_cast<const cl_mem*>(value) : nullptr) {
      cl_context owner = nullptr;
      check(api().clGetMemObjectInfo(buffer, CL_MEM_CONTEXT, sizeof(void*), &owner, nullptr),
            "clGetMemObjectInfo");
      if (owner != context_) {
        throw Error(ErrorKind::InvalidValue, "arrays must belong to the stream's OpenCL context");
      }
    }
    check(api().clSetKernelArg(kernel, i, size, value), name.name);
  }
  const size_t block_threads = gpu::kBlockThreads;
  const size_t threads = blocks * block_threads;
  check(api().clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &threads, &block_threads, 0,
                                     nullptr, nullptr),
        name.name);
  check(api().clFlush(queue), "clFlush");
}

}  // namespace foveal::opencl
