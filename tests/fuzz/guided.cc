// Trials that libFuzzer chooses by their coverage. To replay a finding, pass its file.

#include <cstdlib>

#include "foveal/foveal.h"
#include "fuzz/trials.h"

using namespace foveal::testing;

extern "C" {

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  foveal::set_num_threads(1);
  subjects();  // Builds the catalogue first, so that it outlives the handler.
  return std::atexit([] { print_counts(); });
}

// Half of all mutations also draw the subject. Left to itself, libFuzzer keeps to the operators
// that it found first, and may never reach others.
size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  size = LLVMFuzzerMutate(data, size, max_size);
  if (size > kSubjectByte && seed % 2 == 0) data[kSubjectByte] = seed / 2 % subjects();
  return size;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  run_trial({data, size});
  return 0;
}
}
