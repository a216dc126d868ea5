# The source has a target in every build, so that clang-tidy reads it.
add_library(fuzz_main OBJECT EXCLUDE_FROM_ALL main.cc c_api.cc)
target_link_libraries(fuzz_main PUBLIC foveal::c test_support)
foveal_set_warnings(fuzz_main)

if(FOVEAL_BUILD_FUZZER)
  # Coverage of the harness itself would reward inputs that teach nothing about foveal.
  foreach(target fuzz_main test_support test_cases)
    target_compile_options(${target} PRIVATE -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  endforeach()
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_main test_cases)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=posix_memalign)

  add_test(NAME fuzz
           COMMAND fuzz -seed=1 -runs=8000 -max_len=256 -len_control=0 -entropic=0 -verbosity=0)
  set_tests_properties(fuzz PROPERTIES FAIL_REGULAR_EXPRESSION "never gave a result")
endif()
