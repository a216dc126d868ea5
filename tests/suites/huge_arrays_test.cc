// Operators on arrays of more than 2^31 elements: see support/huge_batch.h.

#include "suites/every_entry.h"

namespace foveal::testing {
namespace {

class HugeArrays : public EveryEntry {};

TEST_P(HugeArrays, GiveWhatSmallOnesDo) {
  if (entry().huge_cases.empty()) GTEST_SKIP() << entry().name << " has no huge case";
  if (kAddressSanitizer || kThreadSanitizer || is_emulated())
    GTEST_SKIP() << "this would take many minutes here";
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  if (!HugeBatch::is_possible()) GTEST_SKIP() << "the system grants too little address space";
  for (size_t i = 0; i < entry().huge_cases.size(); ++i) {
    HugeBatch small(2);
    entry().huge_cases[i](small);
    ASSERT_FALSE(small.results.empty());
    // The last item of the largest array lies wholly past element 2^31.
    HugeBatch huge(HugeBatch::kElements / (small.largest / 2) + 2);
    entry().huge_cases[i](huge);
    EXPECT_TRUE(bytes_in_each(huge.results) == bytes_in_each(small.results)) << "case " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(, HugeArrays, every_entry(), entry_name);

}  // namespace
}  // namespace foveal::testing
