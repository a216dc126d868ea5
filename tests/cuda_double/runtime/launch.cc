#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "cuda_double/runtime/block.h"
#include "cuda_double/runtime/streams.h"

namespace cuda_double {
namespace {

constexpr size_t kMaxArgumentBytes = 4096;

/// Storage for arguments, aligned for any of them.
struct alignas(32) Chunk {
  char bytes[32];
};

size_t chunks_for(size_t bytes) { return (bytes + sizeof(Chunk) - 1) / sizeof(Chunk); }

/// Without namespaces and template arguments.
std::string short_name(std::string_view name) {
  name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.rfind(':') + 1));
}

void run_grid(const Position& launch, std::vector<Chunk>& values) {
  std::vector<void*> arguments;
  for (size_t i = 0, chunk = 0; i < launch.kernel->parameter_count; ++i) {
    arguments.push_back(&values[chunk]);
    chunk += chunks_for(launch.kernel->parameter_sizes[i]);
  }
  static std::minstd_rand generator;  // Not seeded, so that a failure repeats.
  std::vector<unsigned> blocks(launch.grid_size);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), generator);
  running = launch;
  running.arguments = arguments.data();
  begin_launch_checks();
  for (const unsigned block : blocks) {
    running.block = block;
    if (!run_block()) return;
  }
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t handle) {
  return runtime_call([&] {
    require(function != nullptr, cudaErrorInvalidDeviceFunction);
    require_kernel_image();
    Stream& stream = stream_of(handle);
    require(stream.device == use_current_device(), cudaErrorInvalidResourceHandle);
    require(grid.x >= 1 && grid.x <= INT32_MAX && block.x >= 1 && block.x <= kMaxThreads,
            cudaErrorInvalidConfiguration);
    require(grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1 && shared_bytes == 0,
            cudaErrorNotSupported);
    const auto* kernel = static_cast<const Kernel*>(function);
    std::vector<Chunk> values;
    size_t total = 0;
    for (size_t i = 0; i < kernel->parameter_count; ++i) {
      const size_t size = kernel->parameter_sizes[i];
      total += size;
      require(arguments != nullptr && arguments[i] != nullptr && total <= kMaxArgumentBytes);
      values.resize(values.size() + chunks_for(size));
      std::memcpy(&values[values.size() - chunks_for(size)], arguments[i], size);
    }
    const Position launch{kernel, nullptr, stream.device, grid.x, block.x, 0, 0, nullptr};
    enqueue(stream, [launch, values = std::move(values)]() mutable { run_grid(launch, values); });
    process().calls.launches.push_back(short_name(kernel->name));
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return runtime_call([&] {
    require(function != nullptr, cudaErrorInvalidDeviceFunction);
    require_kernel_image();
    *attributes = {};
    attributes->maxThreadsPerBlock = kMaxThreads;
  });
}
