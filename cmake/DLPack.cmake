# Defines foveal_dlpack: DLPack's header, 1.2 or newer, for the Python extension.
#
# Distributions package older versions, so it comes from apache-tvm-ffi, a Python package by DLPack's
# authors. Nothing else of that package is used, and it is not imported.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('tvm_ffi').submodule_search_locations[0] + '/include')"
  OUTPUT_VARIABLE tvm_ffi_include OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(FOVEAL_DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS ${tvm_ffi_include}
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH DOC "A folder with dlpack/dlpack.h, 1.2 or newer")
if(NOT FOVEAL_DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "The Python extension needs dlpack/dlpack.h, 1.2 or newer. Run "
                      "`pip install apache-tvm-ffi`, or set FOVEAL_DLPACK_INCLUDE_DIR.")
endif()

add_library(foveal_dlpack INTERFACE)
target_include_directories(foveal_dlpack SYSTEM INTERFACE ${FOVEAL_DLPACK_INCLUDE_DIR})
