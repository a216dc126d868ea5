find_package(GTest REQUIRED)
add_test_program(c_api_test refusals_test.cc objects_test.cc allocation_failure_test.cc)
target_link_libraries(c_api_test PRIVATE foveal::c)
add_test(NAME c_api_test COMMAND c_api_test --gtest_brief=1)

function(add_c_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE foveal::c)
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wstrict-prototypes -pedantic-errors -Werror)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_c_program(c_consumer ../packaging/consumer/c/main.c)

foveal_extract_example(docs/c-api.md c c_api_example.c expected)
add_c_program(c_api_example ${CMAKE_CURRENT_BINARY_DIR}/c_api_example.c)
set_tests_properties(c_api_example PROPERTIES PASS_REGULAR_EXPRESSION "^${expected}\n$")

# For ctypes, in tests/python/test_c_api.py. Like the extension, it goes beside the sources.
if(FOVEAL_BUILD_PYTHON)
  add_library(c_api_module MODULE $<TARGET_OBJECTS:foveal_c>)
  target_link_libraries(c_api_module PRIVATE foveal::foveal)
  set_target_properties(c_api_module PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endif()
