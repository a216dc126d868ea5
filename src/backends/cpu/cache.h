#pragma once

#include <hwy/cache_control.h>

#include <cstdint>

namespace foveal::cpu {

inline constexpr int64_t kCacheLine = 64;  // bytes

/// Whether an output is too large to stay in cache, so that it should get non-temporal stores.
/// 12 MiB is a rough estimate of what one call can keep of a shared last-level cache.
constexpr bool should_stream(int64_t bytes) { return bytes >= int64_t{12} << 20; }

/// Makes non-temporal stores visible to other threads.
inline void finish_streaming(bool streaming) {
  if (streaming) hwy::FlushStream();
}

}  // namespace foveal::cpu
