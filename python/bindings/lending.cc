// What foveal and a framework lend each other: its threads, and foveal's buffer cache.
//
// A framework's OpenMP threads spin for a long time after its last operator, and would compete
// with foveal's pool for the cores. So kernels run on those very threads, through an entry point
// that the adapter finds at run time: nothing links to the framework or to OpenMP.

#include "bindings/lending.h"

#include <atomic>

#include "bindings/module.h"

namespace foveal::python {
namespace {

/// GOMP_parallel, which the GNU, LLVM and Intel runtimes all export.
using StartTeam = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

class OpenMpTeam final : public Executor {
 public:
  OpenMpTeam() = default;
  OpenMpTeam(int threads, StartTeam start) : threads_(threads), start_(start) {}

  int concurrency() const override { return threads_; }

  void run(int count, const std::function<void(int)>& task) override {
    std::atomic<int> next{0};
    auto drain = [&] {
      for (int index = next++; index < count; index = next++) task(index);
    };
    if (start_ == nullptr) return drain();
    // Always the whole team: libgomp ends the threads that a smaller one leaves out.
    start_([](void* body) { (*static_cast<decltype(drain)*>(body))(); }, &drain, threads_, 0);
  }

 private:
  int threads_ = 0;
  StartTeam start_ = nullptr;
};

thread_local OpenMpTeam lent_team;

/// No threads ends the loan.
void lend_threads(int threads, uintptr_t start_team) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows the function only by its address.
  lent_team = {threads, reinterpret_cast<StartTeam>(start_team)};
}

nb::object cached_buffer(int64_t bytes) {
  return wrap(Tensor(Context{}, {bytes}, DType::UInt8), {});
}

}  // namespace

Executor* lent_executor() { return lent_team.concurrency() > 0 ? &lent_team : nullptr; }

void bind_lending(nb::module_& module) {
  module.def("lend_threads", lend_threads);
  module.def("cached_buffer", cached_buffer);
}

}  // namespace foveal::python
