#pragma once

// Owners for the C API's pointers, and a small call to test with.

#include <gmock/gmock.h>

#include <memory>
#include <vector>

#include "foveal/c_api.h"

namespace foveal::testing {

struct Free {
  void operator()(foveal_call* call) const { foveal_call_free(call); }
  void operator()(foveal_object* object) const { foveal_object_free(object); }
};
using CallPointer = std::unique_ptr<foveal_call, Free>;
using ObjectPointer = std::unique_ptr<foveal_object, Free>;

/// A contiguous float32 tensor.
struct Floats {
  std::vector<int64_t> shape;
  std::vector<float> values;
  DLTensor tensor{values.data(),
                  {kDLCPU, 0},
                  static_cast<int>(shape.size()),
                  {kDLFloat, 32, 1},
                  shape.data(),
                  nullptr,
                  0};
};

inline CallPointer new_call(const char* name) {
  foveal_call* call = nullptr;
  EXPECT_EQ(foveal_call_create(name, &call), FOVEAL_OK) << foveal_last_error();
  return CallPointer(call);
}

inline ObjectPointer result_of(const CallPointer& call) {
  foveal_object* result = nullptr;
  EXPECT_EQ(foveal_run(call.get(), &result), FOVEAL_OK) << foveal_last_error();
  return ObjectPointer(result);
}

/// A call that converts corners, and lacks only its boxes.
inline CallPointer to_xywh() {
  CallPointer call = new_call("box_convert");
  foveal_set_string(call.get(), "in_fmt", "xyxy");
  foveal_set_string(call.get(), "out_fmt", "xywh");
  return call;
}

MATCHER_P2(FailsWith, status, message, "") {
  *result_listener << "with the last error: " << foveal_last_error();
  return arg == status && std::string_view(foveal_last_error()).find(message) != std::string::npos;
}

}  // namespace foveal::testing
