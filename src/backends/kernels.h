#pragma once

// A kernel is a specialisation of its backend's `kernel` for the struct of its arguments. The
// tables in operators.cc say which exist, so one that is listed and not written fails to link.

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

/// Plain, serial loops that read like the formulas: the oracle for every other backend.
namespace foveal::reference {
template <class Arguments>
typename Arguments::Result kernel(const Context& context, const Arguments& call);
}

/// Highway SIMD, chosen at run time, and threads.
namespace foveal::cpu {
template <class Arguments>
typename Arguments::Result kernel(const Context& context, const Arguments& call);
}

/// Bookkeeping for which `reference` and `cpu` share one kernel.
namespace foveal::host {
template <class Arguments>
typename Arguments::Result kernel(const Context& context, const Arguments& call);
}

/// One kernel serves CUDA and OpenCL.
namespace foveal::gpu {
template <class Arguments>
typename Arguments::Result kernel(const Context& context, const Arguments& call);
}
