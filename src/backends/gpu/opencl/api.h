#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string>
#include <string_view>

namespace foveal::opencl {

#define FOVEAL_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram)                \
  X(clCreateBuffer)                \
  X(clCreateCommandQueue)          \
  X(clCreateContext)               \
  X(clCreateKernel)                \
  X(clCreateProgramWithSource)     \
  X(clEnqueueMigrateMemObjects)    \
  X(clEnqueueNDRangeKernel)        \
  X(clEnqueueReadBuffer)           \
  X(clEnqueueWriteBuffer)          \
  X(clFinish)                      \
  X(clFlush)                       \
  X(clGetCommandQueueInfo)         \
  X(clGetDeviceIDs)                \
  X(clGetDeviceInfo)               \
  X(clGetMemObjectInfo)            \
  X(clGetPlatformIDs)              \
  X(clGetProgramBuildInfo)         \
  X(clReleaseMemObject)            \
  X(clReleaseProgram)              \
  X(clRetainCommandQueue)          \
  X(clSetKernelArg)

/// The OpenCL loader's functions. foveal does not link to it, so that it runs without one.
struct Api {
#define FOVEAL_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-*)
  FOVEAL_OPENCL_FUNCTIONS(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE
};

/// Opens the loader on first use. Throws if there is none.
const Api& api();

bool is_out_of_memory(cl_int status);

/// Throws unless `status` is success.
void check(cl_int status, std::string_view what);

}  // namespace foveal::opencl
