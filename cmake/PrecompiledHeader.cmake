# Gives the target `foveal` a precompiled header. Parsing the standard library and the x86 intrinsics
# takes gcc about 0.7 s for every file and 2 s for a SIMD kernel, which is longer than most take to
# compile. CMAKE_DISABLE_PRECOMPILE_HEADERS=ON turns this off.

# gcc rejects a precompiled header in files that have other optimisation flags.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR FOVEAL_KERNEL_FLAGS)
  return()
endif()
set(headers algorithm array atomic bit cmath cstring functional limits memory numeric optional
            span sstream stdexcept string vector)
if(FOVEAL_HIGHWAY AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  list(APPEND headers immintrin.h)
endif()
list(TRANSFORM headers REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
target_precompile_headers(foveal PRIVATE ${headers})

# Without this setting, ccache does not cache files that use a precompiled header.
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "(^|/)ccache$")
  set_target_properties(foveal PROPERTIES CXX_COMPILER_LAUNCHER
    "${CMAKE_COMMAND};-E;env;CCACHE_SLOPPINESS=pch_defines,time_macros;${CMAKE_CXX_COMPILER_LAUNCHER}")
endif()
