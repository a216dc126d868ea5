// What foveal and a framework lend each other: its threads and memory, and foveal's buffer cache.
//
// A framework's OpenMP threads spin for a long time after its last operator, and would compete
// with foveal's pool for the cores. So kernels run on those very threads, through an entry point
// that the adapter finds at run time: nothing links to the framework or to OpenMP.

#include "bindings/python/lending.h"

#include <nanobind/ndarray.h>
#include <sys/mman.h>

#include <atomic>
#include <memory>

#include "bindings/python/module.h"
#include "bindings/python/torch_tensor.h"
#include "foveal/runtime.h"

namespace foveal::python {
namespace {

/// GOMP_parallel, which the GNU, LLVM and Intel runtimes all export.
using StartTeam = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

/// As many threads as the framework uses: its OpenMP team, or without one, foveal's pool.
class LentTeam final : public Executor {
 public:
  LentTeam() = default;
  LentTeam(int threads, StartTeam start) : threads_(threads), start_(start) {}

  int concurrency() const override { return threads_; }

  int64_t grain_bytes() const override {
    return start_ == nullptr ? thread_pool().grain_bytes() : Executor::grain_bytes();
  }

  void run(int count, const std::function<void(int)>& task) override {
    if (start_ == nullptr) return thread_pool().run(count, task);
    std::atomic<int> next{0};
    auto drain = [&] {
      for (int index = next++; index < count; index = next++) task(index);
    };
    // Always the whole team: libgomp ends the threads that a smaller one leaves out.
    start_([](void* body) { (*static_cast<decltype(drain)*>(body))(); }, &drain, threads_, 0);
  }

 private:
  int threads_ = 0;
  StartTeam start_ = nullptr;
};

thread_local LentTeam lent_team;

/// No threads ends the loan.
void lend_threads(int threads, uintptr_t start_team) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows the function only by its address.
  lent_team = {threads, reinterpret_cast<StartTeam>(start_team)};
}

nb::object cached_buffer(int64_t bytes) {
  return wrap(Tensor(Context{}, {bytes}, DType::UInt8), {});
}

/// The DLPack capsule of a torch tensor on the host as a writable NumPy array, which
/// `np.from_dlpack` gives only for an object, through Python.
nb::ndarray<nb::numpy> numpy_view(nb::handle tensor, const nb::ndarray<nb::device::cpu>& array) {
  check_storage(tensor, {array.data(), 0, dtype_from_dlpack(array.dtype().code, array.dtype().bits),
                         Dims(std::span(array.shape_ptr(), array.ndim())),
                         Dims(std::span(array.stride_ptr(), array.ndim()))});
  return nb::ndarray<nb::numpy>(array);
}

/// Asks for huge pages inside a framework's new buffer, as NumPy does for its own. Faulting in
/// small ones takes several times as long as a kernel.
void advise_huge_pages([[maybe_unused]] uintptr_t address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows the buffer only by its address.
  void* first = reinterpret_cast<void*>(address);
  if (std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
    madvise(first, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace

Executor* lent_executor() { return lent_team.concurrency() > 0 ? &lent_team : nullptr; }

void bind_lending(nb::module_& module) {
  module.def("lend_threads", lend_threads);
  module.def("cached_buffer", cached_buffer);
  module.def("advise_huge_pages", advise_huge_pages);
  module.def("numpy_view", numpy_view, nb::rv_policy::reference);
}

}  // namespace foveal::python
