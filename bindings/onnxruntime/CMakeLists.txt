include(${PROJECT_SOURCE_DIR}/cmake/Module.cmake)

file(GLOB nodes CONFIGURE_DEPENDS *.cc)
add_library(foveal_onnxruntime MODULE ${nodes})
target_include_directories(foveal_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(foveal_onnxruntime SYSTEM PRIVATE ${FOVEAL_ONNXRUNTIME_HEADERS})
target_link_libraries(foveal_onnxruntime PRIVATE foveal::foveal)
target_compile_options(foveal_onnxruntime PRIVATE -ffp-contract=off)
# Or else gcc keeps the branches of an IoU, and does not vectorise a loop over it.
set_source_files_properties(standard_nms.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
set_target_properties(foveal_onnxruntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
foveal_set_warnings(foveal_onnxruntime)
foveal_isolate_module(foveal_onnxruntime RegisterCustomOps)
# onnxruntime closes the library with the options that loaded it, but it holds cached memory.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(foveal_onnxruntime PRIVATE LINKER:-z,nodelete)
endif()

if(SKBUILD)
  install(TARGETS foveal_onnxruntime LIBRARY DESTINATION foveal/onnx)
  foveal_bundle_highway(foveal_onnxruntime foveal/onnx)
  return()
endif()
if(FOVEAL_BUILD_PYTHON)
  set_target_properties(foveal_onnxruntime PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/foveal/onnx)
endif()
set_target_properties(foveal_onnxruntime PROPERTIES
  EXPORT_NAME onnxruntime INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS foveal_onnxruntime EXPORT foveal LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
