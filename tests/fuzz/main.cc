// libFuzzer's entry points. To replay a finding, pass its file to the program.

#include <cerrno>
#include <cstdlib>

#include "fuzz/trial.h"

extern "C" {

// foveal's buffers come from posix_memalign, which the linker routes through here. So a call that
// is valid but vast runs out of memory at once, where it would otherwise run for minutes.
int __real_posix_memalign(void** buffer, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void** buffer, size_t alignment, size_t bytes) {
  return bytes > (1 << 20) ? ENOMEM : __real_posix_memalign(buffer, alignment, bytes);
}

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  return std::atexit(foveal::fuzz::print_counts);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace foveal::fuzz;
  Arguments make({data, size});
  try {
    make.one_of({fuzz_dense, fuzz_detection, fuzz_sparse})(make);
  } catch (const TooLarge&) {
    return 0;
  }
  return 0;
}
}
