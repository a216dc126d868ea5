# The sources have targets in every build, so that clang-tidy reads them.
add_library(fuzz_trials OBJECT EXCLUDE_FROM_ALL trials.cc c_api.cc)
target_link_libraries(fuzz_trials PUBLIC foveal::c test_support)
target_link_options(fuzz_trials INTERFACE LINKER:--wrap=posix_memalign)
foveal_set_warnings(fuzz_trials)

add_executable(fuzz EXCLUDE_FROM_ALL guided.cc)
add_executable(seeded_fuzz EXCLUDE_FROM_ALL seeded.cc)
foreach(target fuzz seeded_fuzz)
  target_link_libraries(${target} PRIVATE fuzz_trials test_cases)
  foveal_set_warnings(${target})
endforeach()

if(FOVEAL_BUILD_FUZZER)
  # Coverage of the harness itself would reward inputs that teach nothing about foveal.
  foreach(target fuzz fuzz_trials test_support test_cases)
    target_compile_options(${target} PRIVATE -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  endforeach()
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz seeded_fuzz PROPERTIES EXCLUDE_FROM_ALL OFF)
  add_test(NAME seeded_fuzz COMMAND seeded_fuzz)
endif()
