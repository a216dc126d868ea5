# A project of its own, built against an installed foveal, onnxruntime and stb:
#   cmake -S examples/ocr -B build-ocr -DCMAKE_PREFIX_PATH="<foveal's prefix>;<onnxruntime's>"
#   cmake --build build-ocr
cmake_minimum_required(VERSION 3.22)
project(foveal_ocr_example LANGUAGES CXX)

find_package(foveal REQUIRED)
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME onnxruntime REQUIRED)
find_path(STB_INCLUDE stb_image.h REQUIRED PATH_SUFFIXES stb)
find_library(STB stb REQUIRED)

add_executable(read_page read_page.cc)
target_include_directories(read_page SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE} ${STB_INCLUDE})
target_link_libraries(read_page PRIVATE foveal::foveal ${ONNXRUNTIME} ${STB})
