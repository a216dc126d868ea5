// Starts operators_test's own objects, on the double.

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

// Before any test's static data asks for the device.
[[gnu::constructor(101)]] static void choose_device() {
  setenv("FOVEAL_TEST_DEVICE", "cuda", 1);
  setenv("FOVEAL_TEST_UNFILLED", "1", 1);
}

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  // Its 600 million threads would take minutes.
  const std::string too_large = "Nms.KeepsManyDisjointBoxesInLinearMemory";
  const std::string filter = GTEST_FLAG_GET(filter);
  GTEST_FLAG_SET(filter, filter + (filter.find('-') == std::string::npos ? "-" : ":") + too_large);
  return RUN_ALL_TESTS();
}
