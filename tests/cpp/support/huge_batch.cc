#include "support/huge_batch.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

#include "core/elements.h"
#include "core/strides.h"
#include "support/array.h"

namespace foveal::testing {
namespace {

constexpr int64_t kChunkBytes = int64_t{8} << 20;
/// 2^31 float32 elements, and the items that lie beyond them.
constexpr int64_t kOutputBytes = 4 * HugeBatch::kElements + 4 * kChunkBytes;

/// Zeros that take no memory until they are written, or null.
std::shared_ptr<std::byte> zero_pages(int64_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(pages), [=](void* start) { munmap(start, bytes); }};
}

/// The buffer of a huge output, or null. Only the chunks near a multiple of 2^31 bytes, where a
/// batch starts or ends, have memory of their own. All others map one and the same chunk.
std::byte* huge_output() {
  static const std::shared_ptr<std::byte> buffer = []() -> std::shared_ptr<std::byte> {
    std::shared_ptr<std::byte> pages = zero_pages(kOutputBytes);
    const int file = memfd_create("chunk", 0);
    if (pages == nullptr || ftruncate(file, kChunkBytes) != 0) return nullptr;
    for (int64_t at = 0; at < kOutputBytes; at += kChunkBytes) {
      if (at % HugeBatch::kElements < 4 * kChunkBytes) continue;
      void* chunk = mmap(pages.get() + at, kChunkBytes, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0);
      if (chunk == MAP_FAILED) return nullptr;
    }
    return pages;
  }();
  return buffer.get();
}

}  // namespace

bool HugeBatch::is_possible() {
  return huge_output() != nullptr && zero_pages(4 * kOutputBytes) != nullptr;
}

View HugeBatch::input(const Dims& item, double low, double high, DType dtype) {
  const View all = zeros(item, dtype);
  for (const View& end : ends_of(all)) {
    copy_elements(Array::random(item, dtype, Placement::Dense, ++seed_, low, high), end);
  }
  return all;
}

View HugeBatch::output(const Dims& item, DType dtype) {
  View all = zeros(item, dtype);
  if (all.size() > kElements) {
    all.buffer = huge_output();
  } else if (bytes_of(all.shape, dtype) >= 1 << 29) {
    throw std::logic_error("this output would take too much real memory");
  }
  for (const View& end : ends_of(all)) {
    std::memset(address_of(end), 0xFF, bytes_of(item, dtype));
    results.push_back(end);
  }
  return all;
}

View HugeBatch::zeros(Dims item, DType dtype) {
  item[0] *= count;
  const View all{pages_.emplace_back(zero_pages(bytes_of(item, dtype))).get(), 0, dtype, item,
                 strides_of(item)};
  largest = std::max(largest, all.size());
  return all;
}

RaggedView HugeBatch::ragged(const ConstView& values) {
  const View lengths = zeros({1}, DType::Int64);
  std::fill_n(address_of<int64_t>(lengths), count, values.shape[0] / count);
  return RaggedView::from_lengths(values, lengths);
}

std::array<View, 2> HugeBatch::ends_of(const View& all) const {
  const int64_t rows = all.shape[0] / count;
  return {all.sliced(0, 0, rows), all.sliced(0, all.shape[0] - rows, all.shape[0])};
}

}  // namespace foveal::testing
