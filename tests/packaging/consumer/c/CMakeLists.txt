# A user's project that has no C++. It takes foveal from an install.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

find_package(foveal 0.1 REQUIRED)

add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE foveal::c)
