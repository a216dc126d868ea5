#pragma once

// A kernel's file specialises its backend's `kernel` for the struct of its arguments. The tables in
// operators.cc say which exist, so one that is listed and not written fails to link.

#include "foveal/backend/registry.h"

namespace foveal::backend {

struct BuiltInKernels {
  KernelSet reference;
  KernelSet cpu;
  KernelSet gpu;
};

/// Defined in operators.cc.
BuiltInKernels built_in_kernels();

}  // namespace foveal::backend

namespace foveal::reference {
template <class Arguments>
backend::Kernel<Arguments> kernel();
}

namespace foveal::cpu {
template <class Arguments>
backend::Kernel<Arguments> kernel();
}

/// Bookkeeping for which `reference` and `cpu` share one kernel.
namespace foveal::host {
template <class Arguments>
backend::Kernel<Arguments> kernel();
}

/// One kernel serves CUDA and OpenCL.
namespace foveal::gpu {
template <class Arguments>
backend::Kernel<Arguments> kernel();
}
