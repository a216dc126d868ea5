# A test double of the CUDA runtime, and second links of the tests and the extension against it.
# See docs/testing.md.

if(NOT FOVEAL_HAS_CUDA)
  set(obstacle "the CUDA backend is not built, and the double needs the toolkit's headers")
elseif(FOVEAL_CUB)
  set(obstacle "the double cannot run CUB")
elseif(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU
       OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12 OR CMAKE_CXX_FLAGS MATCHES -fsanitize)
  set(obstacle "the double needs Linux and gcc 12 or newer, without sanitizers")
endif()
if(obstacle)
  add_test(NAME cuda_double COMMAND ${CMAKE_COMMAND} -E echo "Skipped, because ${obstacle}")
  set_tests_properties(cuda_double PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS cuda_double)
  return()
endif()

find_package(GTest REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cc)
add_library(cuda_double SHARED ${runtime_sources})
target_compile_features(cuda_double PUBLIC cxx_std_20)
target_include_directories(cuda_double PUBLIC ..)
target_include_directories(cuda_double SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(cuda_double PRIVATE -O1 -fno-semantic-interposition)
target_link_options(cuda_double PRIVATE LINKER:-Bsymbolic)
set_source_files_properties(runtime/accesses.cc runtime/block.cc PROPERTIES COMPILE_OPTIONS -O2)
foveal_set_warnings(cuda_double)

# Compiles .cu files with the host's compiler, and with the calls that runtime/accesses.cc takes.
function(add_kernels_for_double name)
  add_library(${name} OBJECT ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_link_libraries(${name} PUBLIC cuda_double)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_compile_options(${name} PRIVATE "SHELL:-include cuda_double/builtins.h"
    -Og -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-exceptions -fno-plt
    -fno-threadsafe-statics -Wno-psabi -fsanitize=thread,alignment,bounds -fno-sanitize-recover=all
    --param=tsan-instrument-func-entry-exit=0)
endfunction()

# The files that nvcc gets, but that a kernel's address comes with its parameters' types.
get_target_property(cuda_sources foveal_cuda SOURCES)
list(FILTER cuda_sources INCLUDE REGEX "/generated/.+\\.cu$")
foreach(source ${cuda_sources})
  get_filename_component(name ${source} NAME)
  file(READ ${source} code)
  string(REGEX REPLACE "return \\(const void\\*\\)([^;]+);" "return CODE_OF(\\1);" code "${code}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.new "${code}")
  file(COPY_FILE ${CMAKE_CURRENT_BINARY_DIR}/${name}.new ${CMAKE_CURRENT_BINARY_DIR}/${name} ONLY_IF_DIFFERENT)
  list(APPEND kernel_sources ${CMAKE_CURRENT_BINARY_DIR}/${name})
endforeach()
add_kernels_for_double(kernels_for_double ${kernel_sources})

# The kernels and the double come first, so the linker takes neither nvcc's kernels nor NVIDIA's
# runtime from their archives. A function that the double lacks is a "multiple definition" of others.
function(link_to_double name)
  target_link_libraries(${name} PRIVATE kernels_for_double cuda_double ${ARGN})
  target_link_options(${name} PRIVATE $<TARGET_FILE:cuda_double>)
endfunction()

add_executable(operators_on_double operators_main.cc $<TARGET_OBJECTS:operators_test>)
link_to_double(operators_on_double test_cases test_support)
foreach(shard RANGE 1)
  add_test(NAME operators_on_double_${shard} COMMAND operators_on_double --gtest_brief=1)
  set_tests_properties(operators_on_double_${shard} PROPERTIES LABELS cuda_double
    ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
endforeach()

if(TARGET _core)
  # A second package: links to the sources, and its own extension.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/python/foveal)
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/foveal
       ${PROJECT_SOURCE_DIR}/python/foveal/*.py ${PROJECT_SOURCE_DIR}/python/foveal/*/__init__.py)
  list(TRANSFORM modules REPLACE "/.*" "")
  foreach(module ${modules})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/foveal/${module} ${package}/${module} SYMBOLIC)
  endforeach()
  add_library(core_on_double MODULE $<TARGET_OBJECTS:_core>)
  get_target_property(libraries _core LINK_LIBRARIES)
  list(FILTER libraries EXCLUDE REGEX "^(::@|Python::)")
  link_to_double(core_on_double ${libraries})
  target_link_options(core_on_double PRIVATE $<TARGET_PROPERTY:_core,LINK_OPTIONS>)
  set_target_properties(core_on_double PROPERTIES
    OUTPUT_NAME _core PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${package})

  add_test(NAME python_on_double WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${Python_EXECUTABLE} -m pytest -q -k cuda tests/suites/test_devices.py
                   tests/suites/test_deformable_devices.py tests/suites/test_sparse_devices.py
                   tests/suites/test_deferred_checks.py tests/cuda_double)
  set_tests_properties(python_on_double PROPERTIES LABELS cuda_double
    ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}/python)
endif()
