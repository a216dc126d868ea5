# Adds to a wheel the notices of the code that is compiled into it, as their licences require.

set(notice "")
if(FOVEAL_HIGHWAY)
  string(APPEND notice
    "This package includes Highway (https://github.com/google/highway), copyright Google LLC and\n"
    "its other authors, under the Apache License 2.0, whose text is in LICENSE.\n\n")
endif()

file(GLOB_RECURSE nanobind_licenses ${NB_DIR}/../nanobind-*.dist-info/LICENSE)
foreach(path ${nanobind_licenses})
  file(READ ${path} text)
  string(APPEND notice "This package includes nanobind:\n\n${text}\n")
endforeach()

# robin-map has its licence only in the comment that opens each header.
file(GLOB robin_map_headers ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)
foreach(path ${robin_map_headers})
  file(READ ${path} text)
  string(FIND "${text}" "*/" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  string(APPEND notice "This package includes robin-map:\n\n${text}*/\n")
endforeach()

file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/NOTICE "${notice}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/NOTICE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
