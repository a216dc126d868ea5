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
    -O1 -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-exceptions -fno-plt
    -fno-threadsafe-statics -Wno-psabi -fsanitize=thread,alignment,bounds -fno-sanitize-recover=all
    --param=tsan-instrument-func-entry-exit=0)
endfunction()

function(write_if_changed name content)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(WRITE ${path}.new "${content}")
  file(COPY_FILE ${path}.new ${path} ONLY_IF_DIFFERENT)
endfunction()

# The files that nvcc gets, but that a kernel's address comes with its parameters' types.
get_target_property(cuda_sources foveal_cuda SOURCES)
list(FILTER cuda_sources INCLUDE REGEX "/generated/.+\\.cu$")
foreach(source ${cuda_sources})
  get_filename_component(name ${source} NAME)
  file(READ ${source} code)
  string(REGEX REPLACE "return \\(const void\\*\\)([^;]+);" "return CODE_OF(\\1);" code "${code}")
  write_if_changed(${name} "${code}")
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

# The double's own tests.
foreach(program ${kernel_programs})
  list(APPEND programs ${${program}_path})
endforeach()
expand_includes("[^\"]+\\.cl" ${programs})
list(TRANSFORM kernel_entries REPLACE "^([^ ]+) .*" "{\"\\1\", host_sizes(foveal::gpu::\\1)}" OUTPUT_VARIABLE rows)
list(REMOVE_DUPLICATES rows)
list(JOIN rows ",\n" rows)
write_if_changed(host_parameters.cc "#include \"backends/gpu/common/dialect.h\"
#include \"cuda_double/host_parameters.h\"
namespace foveal::gpu {\n${text}}
std::map<std::string_view, std::vector<size_t>> cuda_double::host_parameters() { return {${rows}}; }\n")
add_kernels_for_double(planted_kernels planted.cu)
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cc)
add_executable(cuda_double_test ${test_sources} ${CMAKE_CURRENT_BINARY_DIR}/host_parameters.cc)
link_to_double(cuda_double_test planted_kernels test_support GTest::gtest_main)
foveal_set_warnings(cuda_double_test)
add_test(NAME cuda_double_test COMMAND cuda_double_test --gtest_brief=1)
set_tests_properties(cuda_double_test PROPERTIES LABELS cuda_double)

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

  # How to compile against the double, for torch_on_double/__init__.py.
  list(GET CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES 0 cuda_headers)
  set(words ${CMAKE_CXX_COMPILER} -std=c++20 -shared -fPIC -I${PROJECT_SOURCE_DIR}/tests
            -isystem${cuda_headers} $<TARGET_FILE:cuda_double> -Wl,-rpath,${CMAKE_CURRENT_BINARY_DIR})
  list(JOIN words "\n" lines)
  file(GENERATE OUTPUT compiler.txt CONTENT "${lines}")

  # The test that is left out has 278 MB of products, and would take half a minute.
  file(GLOB suites CONFIGURE_DEPENDS ../suites/test_*devices.py ../suites/test_deferred_checks.py)
  add_test(NAME python_on_double WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${Python_EXECUTABLE} -m pytest -q -k "cuda and not products_come_in_batches"
                   ${suites} tests/cuda_double --ignore tests/cuda_double/torch_on_double)
  set_tests_properties(python_on_double PROPERTIES LABELS cuda_double
    ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}/python)
endif()
