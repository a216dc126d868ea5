// The same trials on every run: seeded_fuzz [SEED]
// libFuzzer cannot be a test, since its choices differ between runs even with one seed.

#include <array>
#include <random>
#include <string>

#include "foveal/foveal.h"
#include "fuzz/trials.h"

int main(int argc, char** argv) {
  using namespace foveal::testing;
  constexpr int kRounds = 120;
  foveal::set_num_threads(1);
  std::mt19937 random(argc > 1 ? std::stoul(argv[1]) : 1);
  std::array<uint8_t, 256> bytes{};
  for (int round = 0; round < kRounds; ++round) {
    for (size_t subject = 0; subject < subjects(); ++subject) {
      // 255 asks for a wild value, and every other round has more of them.
      for (uint8_t& byte : bytes) byte = round % 2 == 1 && random() % 32 == 0 ? 255 : random();
      bytes[kSubjectByte] = subject;
      run_trial(bytes);
    }
  }
  return print_counts() ? 0 : 1;
}
