include_guard()
include(CheckLinkerFlag)

# Isolates a module that another program loads, and that exports only `entry_point`.
#
# A process has one shared libstdc++, the first that is asked for, and in a conda environment there
# are two to choose from. A module must neither need the newer one nor load the older one.
function(foveal_isolate_module target entry_point)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
    return()
  endif()
  # Unlike a RUNPATH, an RPATH leaves the program's own library folders in the search.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  if(BUILD_SHARED_LIBS) # The module then shares its C++ runtime and types with libfoveal.
    return()
  endif()
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ${entry_point}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  # A private copy. libgcc_s stays shared, as glibc unwinds exiting threads with that one.
  check_linker_flag(CXX -static-libstdc++ FOVEAL_HAS_STATIC_LIBSTDCXX)
  if(FOVEAL_HAS_STATIC_LIBSTDCXX)
    target_link_options(${target} PRIVATE -static-libstdc++)
  endif()
endfunction()
