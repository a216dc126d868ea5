# A project of its own, built against an installed foveal and onnxruntime:
#   cmake -S examples/lidar -B build-lidar -DCMAKE_PREFIX_PATH="<foveal's prefix>;<onnxruntime's>"
#   cmake --build build-lidar
cmake_minimum_required(VERSION 3.22)
project(foveal_lidar_example LANGUAGES CXX)

find_package(foveal REQUIRED)
if(NOT TARGET foveal::onnxruntime)
  message(FATAL_ERROR "foveal was installed without its onnxruntime plug-in")
endif()
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME onnxruntime REQUIRED)

add_executable(detect_sweep detect_sweep.cc)
target_compile_features(detect_sweep PRIVATE cxx_std_17)
target_include_directories(detect_sweep SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
# The plug-in is not linked: onnxruntime loads it.
target_compile_definitions(detect_sweep PRIVATE FOVEAL_PLUGIN="$<TARGET_FILE:foveal::onnxruntime>")
target_link_libraries(detect_sweep PRIVATE ${ONNXRUNTIME})
