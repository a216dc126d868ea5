# The README's C++ example is built and run as it stands there.
foveal_extract_example(README.md cpp readme_example.cc expected)

add_executable(readme_example ${CMAKE_CURRENT_BINARY_DIR}/readme_example.cc)
target_link_libraries(readme_example PRIVATE foveal::foveal)
foveal_set_warnings(readme_example)
add_test(NAME readme_example COMMAND readme_example)
set_tests_properties(readme_example PROPERTIES PASS_REGULAR_EXPRESSION "^${expected}\n$")
