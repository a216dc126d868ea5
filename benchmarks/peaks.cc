// Prints this machine's peaks on N threads: bytes read, bytes written and FLOPs, per second.
// With --version, prints what it, and so foveal, was built with.

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 16> kTag;
constexpr size_t kLanes = hn::MaxLanes(kTag);
constexpr size_t kFloats = size_t{1} << 26;  // Per thread: 256 MiB, to exceed the caches.
constexpr size_t kStreams = 4;  // Concurrent read streams, to keep the prefetchers busy.
constexpr size_t kChains = 12;  // Independent FMA chains: enough to hide their latency.
constexpr size_t kSteps = size_t{1} << 22;

void read_all(float* data) {
  auto sum = Zero(kTag);
  for (size_t i = 0; i < kFloats / kStreams; i += kLanes) {
    for (size_t s = 0; s < kStreams; ++s)
      sum = Or(sum, Load(kTag, data + s * (kFloats / kStreams) + i));
  }
  Store(sum, kTag, data);
}

void write_all(float* data) {
  for (size_t i = 0; i < kFloats; i += kLanes) Stream(Set(kTag, 0.5F), kTag, data + i);
  hwy::FlushStream();
}

void multiply(float* data) {
  const auto factor = Load(kTag, data);
  hn::Vec<decltype(kTag)> chains[kChains];
  for (size_t c = 0; c < kChains; ++c) chains[c] = Load(kTag, data + c * kLanes);
  for (size_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = MulAdd(chain, factor, factor);
  }
  for (size_t c = 0; c < kChains; ++c) Store(chains[c], kTag, data + (c + 1) * kLanes);
}

/// The best of several runs, in seconds.
double time_of(void (*work)(float*), const std::vector<float*>& buffers) {
  double best = 1e9;
  for (int round = 0; round < 7; ++round) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> threads;
      threads.reserve(buffers.size());
      for (float* buffer : buffers) threads.emplace_back(work, buffer);
    }
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--version") {
    std::printf("%s, Highway %d.%d.%d\n", FOVEAL_COMPILER, HWY_MAJOR, HWY_MINOR, HWY_PATCH);
    return 0;
  }
  constexpr size_t kHugePage = size_t{2} << 20;
  std::vector<float*> buffers(argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1);
  for (float*& buffer : buffers) {
    buffer = static_cast<float*>(std::aligned_alloc(kHugePage, kFloats * sizeof(float)));
    if (buffer == nullptr) return 1;
#ifdef MADV_HUGEPAGE
    madvise(buffer, kFloats * sizeof(float), MADV_HUGEPAGE);
#endif
  }
  const auto threads = static_cast<double>(buffers.size());
  const double write = threads * kFloats * sizeof(float) / time_of(write_all, buffers);
  const double read = threads * kFloats * sizeof(float) / time_of(read_all, buffers);
  const double flops = threads * 2 * kLanes * kChains * kSteps / time_of(multiply, buffers);
  std::printf("%g %g %g\n", read, write, flops);
  for (float* buffer : buffers) std::free(buffer);
}
