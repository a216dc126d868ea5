// Resources shared with a framework: its threads and memory, and foveal's buffer cache.
//
// A framework's OpenMP threads spin for a long time after its last operator, and would compete
// with foveal's pool for the cores. So kernels run on the framework's threads, through an entry
// point that the adapter finds at run time: nothing links to the framework or to OpenMP.

#include <nanobind/ndarray.h>
#include <sys/mman.h>

#include <atomic>
#include <memory>

#include "bindings/python/dlpack.h"
#include "bindings/python/module.h"
#include "foveal/runtime.h"

namespace foveal::python {
namespace {

/// GOMP_parallel, which the GNU, LLVM and Intel runtimes all export.
using GompParallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

/// Uses the framework's thread count, on its OpenMP team if it has one and else on foveal's pool.
class FrameworkExecutor final : public Executor {
 public:
  FrameworkExecutor() = default;
  FrameworkExecutor(int threads, GompParallel start) : threads_(threads), start_(start) {}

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
  GompParallel start_ = nullptr;
};

thread_local FrameworkExecutor framework_executor;
thread_local int gpu_adapter_depth = 0;

/// Sets the executor of this thread's calls. Zero threads restores the default.
void lend_threads(int threads, uintptr_t gomp_parallel) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows the function only by its address.
  framework_executor = {threads, reinterpret_cast<GompParallel>(gomp_parallel)};
}

nb::object cached_buffer(int64_t bytes) {
  return wrap(Tensor(Context{}, {bytes}, DType::UInt8), {});
}

/// Views the DLPack capsule of a host torch tensor as a writable NumPy array. `np.from_dlpack`
/// takes no capsule, and would call back into Python.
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

Executor* lent_executor() {
  return framework_executor.concurrency() > 0 ? &framework_executor : nullptr;
}

bool is_in_gpu_adapter() { return gpu_adapter_depth > 0; }

void bind_lending(nb::module_& module) {
  struct GpuAdapterScope {};
  nb::class_<GpuAdapterScope>(module, "GpuAdapterScope")
      .def(nb::init<>())
      .def("__enter__", [](GpuAdapterScope& /*self*/) { ++gpu_adapter_depth; })
      .def(
          "__exit__",
          [](GpuAdapterScope& /*self*/, const nb::args& /*exception*/) { --gpu_adapter_depth; },
          nb::sig("def __exit__(self, *exception: object) -> None"));
  module.def("lend_threads", lend_threads);
  define(module, "cached_buffer(nbytes: int) -> Array", cached_buffer);
  module.def("advise_huge_pages", advise_huge_pages);
  module.def("numpy_view", numpy_view, nb::rv_policy::reference,
             nb::sig("def numpy_view(tensor: object, capsule: object, /) -> Array"));
}

}  // namespace foveal::python
