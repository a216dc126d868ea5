# Sets FOVEAL_ONNXRUNTIME_HEADERS to the folder of onnxruntime_c_api.h, installed or downloaded, or
# to a false value. The plug-in needs nothing else of onnxruntime.

# The header is the same on every platform.
set(onnxruntime_package onnxruntime-cpp-1.20.1-h641f3bf_0_cpu)
set(onnxruntime_sha256 7f922be30f5aa09c14ca836f69dc31114d20fbcc44271eb7b4ee4a73c3693541)
set(FOVEAL_ONNXRUNTIME_URL "https://conda.anaconda.org/conda-forge/linux-64/${onnxruntime_package}.conda"
    CACHE STRING "Where to download onnxruntime's header from")

function(foveal_is_onnxruntime_new_enough result folder)
  file(STRINGS ${folder}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 17)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(foveal_find_onnxruntime_header)
  set(root ${PROJECT_BINARY_DIR}/${onnxruntime_package})
  set(downloaded ${root}/include/onnxruntime/core/session)
  find_path(FOVEAL_ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
    HINTS ${onnxruntime_ROOT}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session
    NO_CMAKE_FIND_ROOT_PATH)
  set(headers ${FOVEAL_ONNXRUNTIME_INCLUDE_DIR})
  if(headers)
    foveal_is_onnxruntime_new_enough(headers ${headers})
  endif()
  if(NOT headers AND FOVEAL_DOWNLOAD_ONNXRUNTIME)
    if(NOT EXISTS ${downloaded}/onnxruntime_c_api.h)
      foveal_download(${FOVEAL_ONNXRUNTIME_URL} ${onnxruntime_sha256} ${root})
      set(contents ${root}/pkg-${onnxruntime_package}.tar.zst)
      if(EXISTS ${contents})
        file(ARCHIVE_EXTRACT INPUT ${contents} DESTINATION ${root} PATTERNS "include/*/session/*")
        file(REMOVE ${contents})
      endif()
    endif()
    if(EXISTS ${downloaded}/onnxruntime_c_api.h)
      set(headers ${downloaded})
    endif()
  endif()
  set(FOVEAL_ONNXRUNTIME_HEADERS ${headers} PARENT_SCOPE)
endfunction()

foveal_find_onnxruntime_header()
if(NOT FOVEAL_ONNXRUNTIME_HEADERS)
  message(WARNING "Building foveal without its onnxruntime plug-in, which needs the C header of "
    "onnxruntime 1.17 or newer. Install onnxruntime-cpp (conda-forge), or set onnxruntime_ROOT.")
endif()
