#pragma once

// CUDA's rules for which code runs on which GPU. An architecture of 86 is sm_86, and a version of
// 12040 is CUDA 12.4.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "core/text.h"

namespace foveal::cuda {

/// Both lists are empty if they are not known.
struct Build {
  std::vector<int> machine_code;
  std::vector<int> ptx;
  int toolkit_version;
};

inline std::string version_text(int version) {
  return text("CUDA ", version / 1000, ".", version % 1000 / 10);
}

/// Why none of the build's kernels would load, if so.
inline std::optional<std::string> missing_code(const Build& build, int architecture,
                                               int driver_version) {
  if (build.machine_code.empty() && build.ptx.empty()) return std::nullopt;
  const auto is_older = [&](int code) { return code <= architecture; };
  const auto runs = [&](int code) { return is_older(code) && code / 10 == architecture / 10; };
  if (std::ranges::any_of(build.machine_code, runs)) return std::nullopt;
  if (std::ranges::none_of(build.ptx, is_older)) return "this build of foveal has no code for it";
  if (driver_version >= build.toolkit_version) return std::nullopt;
  return text("this build of foveal has only PTX for it, which needs a driver for ",
              version_text(build.toolkit_version), ", and this one is for ",
              version_text(driver_version));
}

}  // namespace foveal::cuda
