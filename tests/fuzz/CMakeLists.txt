# The sources have a target in every build, so that clang-tidy reads them.
file(GLOB fuzz_sources CONFIGURE_DEPENDS *.cc)
add_library(fuzz_calls OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_include_directories(fuzz_calls PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz_calls PUBLIC foveal::foveal)
foveal_set_warnings(fuzz_calls)

if(FOVEAL_BUILD_FUZZER)
  # Coverage of the harness itself would reward inputs that teach nothing about foveal.
  target_compile_options(fuzz_calls PRIVATE -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_calls)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=posix_memalign)

  add_test(NAME fuzz
           COMMAND fuzz -seed=1 -runs=8000 -max_len=256 -len_control=0 -entropic=0 -verbosity=0)
  set_tests_properties(fuzz PROPERTIES FAIL_REGULAR_EXPRESSION "never gave a result")
endif()
