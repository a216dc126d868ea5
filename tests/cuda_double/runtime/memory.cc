#include "cuda_double/runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "cuda_double/runtime/streams.h"

namespace cuda_double {

uint8_t* arena = nullptr;

namespace {

constexpr size_t kDeviceBytes = size_t{4} << 30;
/// A multiple of any page size. An allocation has its own, and a free one follows it.
constexpr size_t kPage = size_t{1} << 16;
/// All the alignment that cudaMalloc promises.
constexpr size_t kAlignment = 256;
/// A NaN in each type of float, and far out of range as an index.
constexpr uint8_t kPoison[]{0xFA, 0x7F};
/// A copy from pageable memory may block the host if it is larger than this.
constexpr size_t kStagedBytes = size_t{64} << 10;
constexpr int kPinned = -1;

struct Allocation {
  size_t size;
  int device;  ///< Or kPinned.
  /// For a framework's memory, the stream in whose order it is freed.
  Stream* stream;
};

std::map<const uint8_t*, Allocation>& allocations() {
  static auto* const all = new std::map<const uint8_t*, Allocation>;
  return *all;
}

/// The allocation that holds all of these bytes, or null.
const Allocation* find(const void* address, size_t size) {
  const auto* first = static_cast<const uint8_t*>(address);
  auto found = allocations().upper_bound(first);
  if (found == allocations().begin()) return nullptr;
  --found;
  return first + size <= found->first + found->second.size ? &found->second : nullptr;
}

bool is_in_arena(const void* address) {
  return arena != nullptr && address >= arena && address < arena + kArenaBytes;
}

size_t span_of(size_t size) { return (kAlignment + size + 2 * kPage - 1) / kPage * kPage; }

size_t free_bytes(int device) {
  size_t bytes = kDeviceBytes;
  for (const auto& [address, allocation] : allocations()) {
    if (allocation.device == device) bytes -= allocation.size;
  }
  return bytes;
}

/// Addresses are used again as late as possible, so that a stale pointer leads nowhere.
uint8_t* next_address(size_t size) {
  static size_t cursor = kPage;
  if (arena == nullptr) arena = reserve(2 * kArenaBytes);
  while (true) {
    if (cursor + span_of(size) > kArenaBytes) cursor = kPage;
    uint8_t* address = arena + cursor + kAlignment;
    const auto next = allocations().lower_bound(address);
    if (next == allocations().end() || next->first >= address + span_of(size)) {
      cursor += span_of(size);
      return address;
    }
    cursor = next->first - kAlignment - arena + span_of(next->second.size);
  }
}

void* place(const Allocation& allocation) {
  const auto [size, device, stream] = allocation;
  require(size <= free_bytes(device), cudaErrorMemoryAllocation);
  if (size == 0) return nullptr;
  uint8_t* address = next_address(size);
  for (size_t i = 0; i < size; i += 2) std::memcpy(address + i, kPoison, 2);
  if (device != kPinned) std::memset(address + kArenaBytes, state_on(device), size);
  allocations()[address] = allocation;
  return address;
}

void remove(uint8_t* address) {
  const size_t span = span_of(allocations().extract(address).mapped().size);
  madvise(address - kAlignment, span, MADV_DONTNEED);
  madvise(address - kAlignment + kArenaBytes, span, MADV_DONTNEED);
}

void allocate(void** pointer, size_t size, int device) {
  *pointer = nullptr;
  require_no_strict_capture();
  *pointer = place({size, device, nullptr});
  process().calls.allocations.push_back(std::to_string(size));
}

void release(void* pointer, bool is_pinned, const char* function) {
  const int current = use_current_device();
  require_no_strict_capture();
  if (pointer == nullptr) return;
  const auto found = allocations().find(static_cast<uint8_t*>(pointer));
  if (found == allocations().end() || (found->second.device == kPinned) != is_pinned) {
    report_fault(std::string(function) + " of memory that it does not own");
    throw Refusal{cudaErrorInvalidValue};
  }
  wait_for_device(is_pinned ? current : found->second.device, function);
  remove(static_cast<uint8_t*>(pointer));
}

/// Whether one side of a copy is on a device. Refuses a range that leaves its allocation.
bool is_on_device(const void* address, size_t size) {
  const Allocation* allocation = find(address, size);
  require(allocation != nullptr || !is_in_arena(address));
  return allocation != nullptr && allocation->device != kPinned;
}

/// Before queued work touches memory, which may have been freed by then.
bool is_still_there(const void* address, size_t size) {
  if (!is_in_arena(address) || find(address, size) != nullptr) return true;
  report_fault("queued work uses memory that was freed");
  return false;
}

/// Marks bytes as written, unless they come from bytes of a device that never were.
void mark_written(void* target, const void* source, size_t size) {
  if (!is_in_arena(target) || is_mapped(target, size)) return;
  uint8_t* states = static_cast<uint8_t*>(target) + kArenaBytes;
  const uint8_t owner = *states & ~kWritten;
  if (!is_in_arena(source) || is_mapped(source, size)) {
    std::memset(states, owner | kWritten, size);
    return;
  }
  const uint8_t* from = static_cast<const uint8_t*>(source) + kArenaBytes;
  for (size_t i = 0; i < size; ++i) states[i] = owner | (from[i] & kWritten);
}

void copy(void* target, const void* source, size_t size) {
  if (!is_still_there(target, size) || !is_still_there(source, size)) return;
  std::memmove(target, source, size);
  mark_written(target, source, size);
}

}  // namespace

bool is_mapped(const void* address, size_t size) {
  const Allocation* allocation = find(address, size);
  return allocation != nullptr && allocation->device == kPinned;
}

uint8_t* reserve(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, cudaErrorMemoryAllocation);
  return static_cast<uint8_t*>(pages);
}

}  // namespace cuda_double

using namespace cuda_double;

void* cuda_double_allocate(size_t size, void* handle) {
  void* pointer = nullptr;
  runtime_call([&] {
    Stream& stream = stream_of(static_cast<cudaStream_t>(handle));
    // What a capture allocates stays for its replays.
    pointer = place({size, stream.device, stream.capture ? nullptr : &stream});
  });
  cudaGetLastError();
  return pointer;
}

void cuda_double_free(void* pointer) {
  runtime_call([&] {
    auto* address = static_cast<uint8_t*>(pointer);
    Stream* stream = allocations().at(address).stream;
    if (stream != nullptr) stream->pending.push_back({{}, [=] { remove(address); }});
  });
}

void cuda_double_mark_written(void* pointer, size_t size) {
  if (is_still_there(pointer, size)) mark_written(pointer, nullptr, size);
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return runtime_call([&] { allocate(pointer, size, use_current_device()); });
}

cudaError_t cudaFree(void* pointer) {
  return runtime_call([&] { release(pointer, false, "cudaFree"); });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return runtime_call([&] {
    use_current_device();
    allocate(pointer, size, kPinned);
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return runtime_call([&] { release(pointer, true, "cudaFreeHost"); });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return runtime_call([&] {
    require(is_mapped(on_host, 1));
    *on_device = on_host;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call([&] {
    *free = free_bytes(use_current_device());
    *total = kDeviceBytes;
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  return runtime_call([&] {
    Stream& stream = stream_of(handle);
    if (size == 0) return;
    const bool to_device = is_on_device(target, size);
    const bool from_device = is_on_device(source, size);
    require(kind == cudaMemcpyDefault || kind == (from_device ? 2 : 0) + (to_device ? 1 : 0));
    process().calls.copies.emplace_back("cudaMemcpyAsync");
    // Pageable memory is done with on return, but a graph keeps its address.
    const bool is_source_pageable = !stream.capture && find(source, size) == nullptr;
    const bool is_target_pageable = !stream.capture && find(target, size) == nullptr;
    if (is_source_pageable && !is_target_pageable && size <= kStagedBytes) {
      enqueue(stream, [=, staged = std::string(static_cast<const char*>(source), size)] {
        copy(target, staged.data(), size);
      });
      return;
    }
    enqueue(stream, [=] { copy(target, source, size); });
    if (is_source_pageable || is_target_pageable) wait_for(stream, "cudaMemcpyAsync");
  });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size, cudaStream_t handle) {
  return runtime_call([&] {
    Stream& stream = stream_of(handle);
    if (size == 0) return;
    require(find(target, size) != nullptr);
    process().calls.copies.emplace_back("cudaMemsetAsync");
    enqueue(stream, [=] {
      if (!is_still_there(target, size)) return;
      std::memset(target, value, size);
      mark_written(target, nullptr, size);
    });
  });
}
