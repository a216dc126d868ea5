#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "backends/gpu/driver.h"
#include "foveal/backend/backend.h"

namespace foveal::gpu {

/// A driver's memory behind a cache, because allocating synchronises the whole device.
///
/// A freed block serves only later work on the stream that it was allocated for, so nothing needs
/// to wait for it. A block that a graph has captured is not free until that graph is gone too, and
/// then serves only other graphs.
class CachedMemory final : public backend::DeviceMemory {
 public:
  explicit CachedMemory(Driver& driver) : driver_(driver) {}

  void* allocate(size_t bytes, Device device, void* stream) override;
  void deallocate(void* buffer, size_t bytes, Device device, void* stream) noexcept override;
  void upload(const Context& context, const void* source, const View& target) override;
  void download(const Context& context, const ConstView& source, void* target) override;

  /// Gives free blocks back to the driver until each device has at most `bytes` of them.
  /// Those of the stream with the identity `favoured` go last.
  void trim(size_t bytes, uint64_t favoured = 0);

 private:
  using SizeClass = std::tuple<int, uint64_t, size_t>;  // device, stream's identity, size
  using FreeBlocks = std::multimap<SizeClass, void*>;

  FreeBlocks::node_type take_block(Stream stream, uint64_t identity, size_t size);

  Driver& driver_;
  /// Never held during a driver call, because graphs are destroyed on the driver's threads.
  std::mutex mutex_;
  FreeBlocks free_;
  /// Dropping the last reference to a lease returns its block to `free_`.
  std::unordered_map<void*, std::shared_ptr<void>> leases_;
};

}  // namespace foveal::gpu
