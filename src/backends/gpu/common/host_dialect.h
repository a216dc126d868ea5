#pragma once

// The kernels' dialect, for the host compiler. A launcher includes its .cl file inside the
// namespace foveal::gpu, and so sees the kernels' parameters, structs and constants. The bodies are
// type-checked, but nothing calls them, so no code is made and the functions below are not defined.

#include "backends/gpu/common/number_types.h"
#include "math/all.h"

#define VARIANT ALL_VARIANTS
#define KERNEL inline void
#define GLOBAL
#define SHARED
#define SHARED_POINTER
#define UNROLL

namespace foveal::gpu {

using Flag = bool;

i64 block_index();
i32 thread_index();
void SYNC_THREADS();
i32 count_bits(u64 word);
f32 f32_of_f16(u16 bits);
u16 f16_of_f32(f32 value);

i32 atomic(i32* address, i32 value);
u32 atomic(u32* address, u32 value);
#define ATOMIC_MIN atomic
#define ATOMIC_MAX atomic
#define ATOMIC_OR atomic
#define ATOMIC_ADD atomic

#include "backends/gpu/common/prelude.cl"

}  // namespace foveal::gpu
