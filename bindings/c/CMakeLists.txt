# Defines foveal::c, the C API. It is a library of its own so that its soname can outlive foveal's,
# which changes with each minor version, and so that it asks no C++ of its users.

find_path(FOVEAL_C_DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${FOVEAL_DLPACK_INCLUDE_DIR}
          NO_CMAKE_FIND_ROOT_PATH DOC "A folder with dlpack/dlpack.h, 0.6 or newer")
set(dlpack_header ${FOVEAL_C_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h)
set(is_new_enough "")
if(EXISTS ${dlpack_header})
  file(STRINGS ${dlpack_header} is_new_enough REGEX kDLCUDAManaged) # 0.6 added it.
endif()
if(NOT is_new_enough)
  unset(FOVEAL_C_DLPACK_INCLUDE_DIR CACHE) # So that the advice works in this build folder.
  set(advice "Install libdlpack-dev (apt) or dlpack (conda-forge), or set FOVEAL_DLPACK_INCLUDE_DIR.")
  if(FOVEAL_BUILD_TESTS)
    message(FATAL_ERROR "The tests need dlpack/dlpack.h, 0.6 or newer. ${advice}")
  endif()
  message(STATUS "Building foveal without its C API, which needs dlpack/dlpack.h, 0.6 or newer. ${advice}")
  return()
endif()
# Only that file: its folder may be the host's /usr/include in a cross build.
set(third_party ${CMAKE_CURRENT_BINARY_DIR}/include/foveal/third_party)
configure_file(${dlpack_header} ${third_party}/dlpack.h COPYONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(foveal_c ${sources})
add_library(foveal::c ALIAS foveal_c)
target_include_directories(foveal_c
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(foveal_c SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>)
target_link_libraries(foveal_c PRIVATE foveal::foveal)
# It only passes arguments on, and takes twice as long to compile at -O3.
target_compile_options(foveal_c PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(foveal_c PROPERTIES EXPORT_NAME c SOVERSION 1 INSTALL_RPATH $ORIGIN
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
foveal_set_warnings(foveal_c)

if(NOT BUILD_SHARED_LIBS)
  # A project that has only C links with the C compiler, which leaves these out.
  set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
  list(TRANSFORM runtime REPLACE "(.+)" "$<$<LINK_LANGUAGE:C>:\\1>")
  target_link_libraries(foveal_c INTERFACE ${runtime})
endif()

install(TARGETS foveal_c EXPORT foveal)
install(FILES ${PROJECT_SOURCE_DIR}/include/foveal/c_api.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/foveal)
install(DIRECTORY ${third_party} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/foveal)
