// Checks each load and store of a kernel. The kernels are compiled with ThreadSanitizer's and
// UndefinedBehaviorSanitizer's calls, and linked to these functions in place of their libraries.

#include <link.h>

#include <algorithm>
#include <cstring>

#include "cuda_double/runtime/block.h"
#include "cuda_double/runtime/memory.h"

namespace cuda_double {
namespace {

enum Access : uint8_t { kRead, kWrite, kAtomic };

struct Range {
  uintptr_t begin = 0;
  size_t size = 0;

  bool holds(const void* address) const { return offset_of(address) < size; }
  size_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - begin;
  }
};

/// The binary that holds the running kernel, and its writable part, which is shared memory.
Range binary;
Range shared;

/// A stamp is the number of an interval between barriers, and the thread that used a byte in it.
constexpr int32_t kSeveralThreads = kMaxThreads;
constexpr int32_t kInterval = 2 * kMaxThreads;
int32_t now = 0;
int32_t block_start = 0;

/// For each kind of access, the latest stamp of each byte of shared memory.
int32_t* stamps[3]{};
using FourStamps [[gnu::vector_size(16)]] = int32_t;

int find_binary(dl_phdr_info* info, size_t /*size*/, void* /*data*/) {
  Range whole;
  Range writable;
  for (int i = 0; i < info->dlpi_phnum; ++i) {
    const auto& header = info->dlpi_phdr[i];
    if (header.p_type != PT_LOAD) continue;
    const Range segment{info->dlpi_addr + header.p_vaddr, header.p_memsz};
    if (whole.size == 0) whole = segment;
    whole.size = segment.begin + segment.size - whole.begin;
    // Shared variables have no initial value, so they follow what the file holds.
    writable = {segment.begin + header.p_filesz, header.p_memsz - header.p_filesz};
  }
  if (!whole.holds(running.kernel)) return 0;
  binary = whole;
  shared = writable;
  return 1;
}

void forget_stamps() {
  for (int32_t*& kind : stamps) {
    std::free(kind);
    kind = static_cast<int32_t*>(std::calloc(shared.size, sizeof(int32_t)));
  }
  now = 0;
}

bool any(int32_t flag) { return flag != 0; }
bool any(FourStamps flags) { return __builtin_bit_cast(__uint128_t, flags) != 0; }

/// Checks one byte of shared memory, or four.
template <Access kAccess, class Stamps>
[[gnu::always_inline]] inline void check_shared(size_t offset) {
  const auto latest = [&](Access kind) {
    Stamps found;
    std::memcpy(&found, stamps[kind] + offset, sizeof(found));
    return found;
  };
  const int32_t own = now | static_cast<int32_t>(running.thread);
  const auto is_anothers = [&](Access kind) -> Stamps {
    return latest(kind) >= now && latest(kind) != own;
  };
  Stamps races = is_anothers(kWrite);
  if (kAccess != kRead) races |= is_anothers(kRead);
  if (kAccess != kAtomic) races |= is_anothers(kAtomic);
  if (any(races)) fail("a missing barrier: a race for shared memory");
  if (kAccess != kWrite && any(latest(kWrite) < block_start)) {
    fail("a read of shared memory that nothing wrote");
  }
  const Stamps stamp = is_anothers(kAccess) ? Stamps{} + (now | kSeveralThreads) : Stamps{} + own;
  std::memcpy(stamps[kAccess] + offset, &stamp, sizeof(stamp));
}

template <Access kAccess>
[[gnu::always_inline]] inline void check_shared_bytes(const void* address, size_t size) {
  const size_t first = shared.offset_of(address);
  size_t i = 0;
  for (; i + 4 <= size; i += 4) check_shared<kAccess, FourStamps>(first + i);
  for (; i < size; ++i) check_shared<kAccess, int32_t>(first + i);
}

template <Access kAccess>
[[gnu::noinline]] void check_bytes(const void* address, size_t size) {
  if (shared.holds(address)) return check_shared_bytes<kAccess>(address, size);
  if ((kAccess == kRead && binary.holds(address)) || is_mapped(address, size)) return;
  const Range memory{reinterpret_cast<uintptr_t>(arena), arena == nullptr ? 0 : kArenaBytes};
  if (!memory.holds(address)) fail("an access to memory that is no device's");
  uint8_t* states = arena + kArenaBytes + memory.offset_of(address);
  for (size_t i = 0; i < size; ++i) {
    if (states[i] == 0) fail(kAccess == kRead ? "a read out of bounds" : "a write out of bounds");
    if ((states[i] & ~kWritten) != state_on(running.device)) {
      fail("an access to another device's memory");
    }
    if (kAccess != kWrite && (states[i] & kWritten) == 0) {
      fail("a read of global memory that nothing wrote");
    }
    states[i] |= kWritten;
  }
}

bool is_local(const void* address) {
  return Range{reinterpret_cast<uintptr_t>(running.stack), kStackBytes}.holds(address);
}

/// The usual cases, a word at a time.
template <Access kAccess, class Word>
void check(const void* address) {
  if (is_local(address)) return;
  if (shared.holds(address)) return check_shared_bytes<kAccess>(address, sizeof(Word));
  const size_t offset = static_cast<const uint8_t*>(address) - arena;
  if (offset < kArenaBytes && arena != nullptr) {
    constexpr Word kOnes = static_cast<Word>(~Word{0}) / 255;
    const Word written = kOnes * (state_on(running.device) | kWritten);
    Word states;
    std::memcpy(&states, arena + kArenaBytes + offset, sizeof(Word));
    if (states == written) return;
    if (kAccess == kWrite && (states | kOnes) == written) {
      std::memcpy(arena + kArenaBytes + offset, &written, sizeof(Word));
      return;
    }
  }
  check_bytes<kAccess>(address, sizeof(Word));
}

}  // namespace

void begin_launch_checks() {
  if (binary.holds(running.kernel)) return;
  dl_iterate_phdr(find_binary, nullptr);
  forget_stamps();
}

void begin_block_checks() {
  if (now > INT32_MAX / 2) forget_stamps();
  block_start = now += kInterval;
}

void pass_barrier_checks() { now += kInterval; }

void check_atomic(const void* address, size_t size) {
  if (reinterpret_cast<uintptr_t>(address) % size != 0) fail("a misaligned access");
  check_bytes<kAtomic>(address, size);
}

extern "C" {

#define DEFINE_CHECKS(size, Word)                                        \
  void __tsan_read##size(void* address) { check<kRead, Word>(address); } \
  void __tsan_write##size(void* address) { check<kWrite, Word>(address); }
DEFINE_CHECKS(1, uint8_t)
DEFINE_CHECKS(2, uint16_t)
DEFINE_CHECKS(4, uint32_t)
DEFINE_CHECKS(8, uint64_t)
DEFINE_CHECKS(16, __uint128_t)

void __tsan_read_range(void* address, size_t size) {
  // A large struct that ends in an int may have padding after it, which nothing writes.
  if (!is_local(address)) check_bytes<kRead>(address, size > 16 ? size - sizeof(int) : size);
}

void __tsan_write_range(void* address, size_t size) {
  if (!is_local(address)) check_bytes<kWrite>(address, size);
}

void __tsan_init() {}

void __ubsan_handle_type_mismatch_v1_abort(void* /*site*/, void* /*address*/) {
  fail("a misaligned access");
}

void __ubsan_handle_out_of_bounds_abort(void* /*site*/, void* /*index*/) {
  fail("an index out of an array's bounds");
}
}

}  // namespace cuda_double
