find_package(GTest REQUIRED)
if(BUILD_SHARED_LIBS)
  message(FATAL_ERROR "The tests reach foveal's internals, so they need BUILD_SHARED_LIBS=OFF.")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources} ../fuzz/arguments.cc)
target_include_directories(test_support PUBLIC . .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC foveal::foveal GTest::gmock)
target_compile_definitions(test_support PRIVATE FOVEAL_HAS_HIGHWAY=$<BOOL:${FOVEAL_HIGHWAY}>
  PUBLIC FOVEAL_HAS_DEVICES=$<OR:${FOVEAL_HAS_CUDA},${FOVEAL_HAS_OPENCL}>)
# Tests take longer to optimise than to run.
target_compile_options(test_support INTERFACE -O0 -ffp-contract=off)
foveal_set_warnings(test_support)

# Objects, since a linker would drop the catalogue's entries from an archive.
file(GLOB case_sources CONFIGURE_DEPENDS ../cases/*.cc)
add_library(test_cases OBJECT ${case_sources})
target_link_libraries(test_cases PUBLIC test_support)
foveal_set_warnings(test_cases)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main)
  foveal_set_warnings(${name})
endfunction()

# These fork, replace operator new or change the process's settings, so each is a program.
file(GLOB separate_sources CONFIGURE_DEPENDS
     core/*_test.cc gpu/*_test.cc released/*_test.cc ../suites/*_test.cc)
list(FILTER separate_sources EXCLUDE REGEX "/(parity|device)_test.cc$")
foreach(source ${separate_sources})
  get_filename_component(name ${source} NAME_WE)
  add_test_program(${name} ${source})
  if(source MATCHES "/suites/[^/]*$")
    target_link_libraries(${name} PRIVATE test_cases)
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endforeach()
target_sources(released_fields_test PRIVATE released/backend_fields.cc released/later_fields.cc)
target_compile_definitions(opencl_queue_test PRIVATE FOVEAL_HAS_OPENCL=${FOVEAL_HAS_OPENCL})

# The parity suite and the families' own tests are one program. It runs on the host and on each GPU
# backend (see support/platform.h), in shards that ctest can run in parallel.
file(GLOB operator_sources CONFIGURE_DEPENDS */*_test.cc ../suites/parity_test.cc)
list(REMOVE_ITEM operator_sources ${separate_sources})
add_test_program(operators_test ${operator_sources})
target_link_libraries(operators_test PRIVATE test_cases)
foreach(device host cuda opencl)
  string(TOUPPER ${device} upper)
  if(device STREQUAL host)
    set(variable "")
  elseif(FOVEAL_HAS_${upper})
    set(variable FOVEAL_TEST_DEVICE=${device})
  else()
    continue()
  endif()
  foreach(shard RANGE 3)
    add_test(NAME operators_on_${device}_${shard} COMMAND operators_test --gtest_brief=1)
    set_tests_properties(operators_on_${device}_${shard} PROPERTIES SKIP_RETURN_CODE 77 LABELS ${device}
      ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard};${variable}")
  endforeach()
endforeach()
