find_package(GTest REQUIRED)
if(BUILD_SHARED_LIBS)
  message(FATAL_ERROR "The tests reach foveal's internals, so they need BUILD_SHARED_LIBS=OFF.")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC foveal::foveal GTest::gtest_main GTest::gmock)
target_compile_definitions(test_support PRIVATE FOVEAL_HAS_HIGHWAY=$<BOOL:${FOVEAL_HIGHWAY}>
  PUBLIC FOVEAL_HAS_DEVICES=$<OR:${FOVEAL_HAS_CUDA},${FOVEAL_HAS_OPENCL}>)
# Tests take longer to optimise than to run.
target_compile_options(test_support INTERFACE -O0 -ffp-contract=off)
foveal_set_warnings(test_support)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  foveal_set_warnings(${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endforeach()

target_compile_definitions(opencl_queue_test PRIVATE FOVEAL_HAS_OPENCL=${FOVEAL_HAS_OPENCL})

# These run once more for each GPU backend, with the same cases: see support/devices.h.
set(device_tests box_clip yolo_decode roi_align im2sequence nms sparse_rulebook sparse_pool
    yolo_preprocess yolo_postprocess sparse_grouping sparse_conv sparse_dense boxes every_kernel)
foreach(device cuda opencl)
  string(TOUPPER ${device} upper)
  if(NOT FOVEAL_HAS_${upper})
    continue()
  endif()
  foreach(name device ${device_tests})
    add_test(NAME ${name}_test_on_${device} COMMAND ${name}_test --gtest_brief=1)
    set_tests_properties(${name}_test_on_${device} PROPERTIES
      ENVIRONMENT FOVEAL_TEST_DEVICE=${device} SKIP_RETURN_CODE 77 LABELS ${device})
  endforeach()
endforeach()
