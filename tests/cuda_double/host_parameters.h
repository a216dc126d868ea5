#pragma once

#include <map>
#include <string_view>
#include <type_traits>
#include <vector>

namespace cuda_double {

/// The bytes that a launcher passes for each parameter. Its Flag is a bool, and goes as an i32.
template <class... Parameters>
std::vector<size_t> host_sizes(void (* /*kernel*/)(Parameters...)) {
  return {sizeof(std::conditional_t<std::is_same_v<Parameters, bool>, int32_t, Parameters>)...};
}

/// Those of each kernel, as the launchers' dialect declares it. CMakeLists.txt generates this.
std::map<std::string_view, std::vector<size_t>> host_parameters();

}  // namespace cuda_double
