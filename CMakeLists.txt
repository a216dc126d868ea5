cmake_minimum_required(VERSION 3.22)
project(foveal VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast, deterministic operators for detection, OCR and LiDAR networks")

option(FOVEAL_BUILD_PYTHON "Build the Python extension" OFF)
option(FOVEAL_BUILD_TESTS "Build the C++ tests and examples" OFF)
option(FOVEAL_BUILD_ONNXRUNTIME "Build the onnxruntime plug-in" ${PROJECT_IS_TOP_LEVEL})
option(FOVEAL_REQUIRE_HIGHWAY "Fail, rather than warn, where Highway cannot be had" OFF)
option(FOVEAL_DOWNLOAD_HIGHWAY "Download Highway where none is installed" ON)
option(FOVEAL_DOWNLOAD_ONNXRUNTIME "Download onnxruntime's header where none is installed" ON)
option(FOVEAL_WERROR "Treat warnings as errors" OFF)
option(FOVEAL_BUILD_FUZZER "With the tests, build the fuzzer: see scripts/build-variant.sh" OFF)
set(FOVEAL_KERNEL_FLAGS "" CACHE STRING "Further compiler flags for the cpu backend's files")
mark_as_advanced(FOVEAL_BUILD_FUZZER FOVEAL_KERNEL_FLAGS)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
include(cmake/Download.cmake)
include(cmake/Highway.cmake)
find_package(Threads REQUIRED)

function(foveal_set_warnings target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow $<$<BOOL:${FOVEAL_WERROR}>:-Werror>>)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     src/core/*.cc src/ops/*.cc src/backends/shared/*.cc src/backends/reference/*.cc)
add_library(foveal ${sources} src/backends/built_in.cc src/operators.cc)
add_library(foveal::foveal ALIAS foveal)
target_compile_features(foveal PUBLIC cxx_std_20)
target_include_directories(foveal
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(foveal PRIVATE Threads::Threads)
# The pool's threads never end, so dlclose must not unmap whichever library has their code.
target_link_options(foveal PUBLIC $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
# A fused multiply-add changes the bits, so it happens only where the source asks for one.
target_compile_options(foveal PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off -fno-math-errno -fno-trapping-math -fno-strict-aliasing>)
# Otherwise a short loop's speed depends, by up to a tenth, on where the linker happens to put it.
target_compile_options(foveal PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-falign-loops=32>)
set_source_files_properties(src/core/version.cc PROPERTIES
  COMPILE_DEFINITIONS FOVEAL_VERSION="${PROJECT_VERSION}")
set_target_properties(foveal PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
foveal_set_warnings(foveal)
include(cmake/PrecompiledHeader.cmake)

if(FOVEAL_HIGHWAY)
  file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/backends/cpu/*.cc)
  target_sources(foveal PRIVATE ${cpu_sources})
  set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_FLAGS "${FOVEAL_KERNEL_FLAGS}")
  foveal_use_highway(foveal)
endif()

include(cmake/Devices.cmake)

if(FOVEAL_BUILD_PYTHON)
  add_subdirectory(bindings/python)
endif()
if(FOVEAL_BUILD_ONNXRUNTIME)
  include(cmake/OnnxRuntime.cmake)
  if(FOVEAL_ONNXRUNTIME_HEADERS)
    add_subdirectory(bindings/onnxruntime)
  endif()
endif()
if(NOT SKBUILD)
  add_subdirectory(bindings/c)
endif()
if(FOVEAL_BUILD_TESTS)
  enable_testing()
  enable_language(C)
  include(cmake/Examples.cmake)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/c_api)
  add_subdirectory(tests/cuda_double)
  add_subdirectory(tests/fuzz)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
