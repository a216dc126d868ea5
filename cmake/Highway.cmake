# Sets FOVEAL_HIGHWAY to "installed", "downloaded" or nothing, and defines foveal_use_highway()
# and foveal_bundle_highway().

set(highway_version 1.4.0)
set(highway_sha256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
set(FOVEAL_HIGHWAY_URL "https://github.com/google/highway/archive/refs/tags/${highway_version}.tar.gz"
    CACHE STRING "Where to download Highway from")
set(highway_root ${PROJECT_BINARY_DIR}/highway-${highway_version})

set(FOVEAL_HIGHWAY "")
find_package(hwy 1.0.3 CONFIG QUIET)
if(hwy_FOUND)
  set(FOVEAL_HIGHWAY installed)
elseif(FOVEAL_DOWNLOAD_HIGHWAY)
  if(NOT EXISTS ${highway_root}/hwy/highway.h)
    foveal_download(${FOVEAL_HIGHWAY_URL} ${highway_sha256} ${PROJECT_BINARY_DIR})
  endif()
  if(EXISTS ${highway_root}/hwy/highway.h)
    set(FOVEAL_HIGHWAY downloaded)
  endif()
endif()

if(NOT FOVEAL_HIGHWAY)
  set(advice "Install Highway 1.0.3 or newer: libhwy-dev (apt), libhwy (conda-forge) or highway (brew).")
  if(FOVEAL_REQUIRE_HIGHWAY)
    message(FATAL_ERROR "foveal needs Highway. ${advice}")
  endif()
  message(WARNING "Building foveal without Highway, so with the slow reference backend alone. ${advice}")
endif()

function(foveal_use_highway target)
  # Left out: targets whose code would be the same as another's (0xFF is the variants of AVX-512, which
  # 1.0.3 has no names for), and those whose vectors have no size at compile time.
  set(disabled "0xFF|HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV")
  target_compile_definitions(${target} PRIVATE FOVEAL_HAS_HIGHWAY "HWY_DISABLED_TARGETS=(${disabled})")
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    # Every such core has NEON, and the kernels use none of its extensions. Under Highway's target
    # attributes, gcc could not compile the implicit constructor of a struct of vectors. The last
    # definition is what turns them off in 1.0.3.
    target_compile_definitions(${target} PRIVATE
      HWY_COMPILE_ONLY_STATIC HWY_DISABLE_ATTR TOOLCHAIN_MISS_SYS_AUXV_H)
  endif()
  if(FOVEAL_HIGHWAY STREQUAL installed)
    target_link_libraries(${target} PRIVATE hwy::hwy)
  else()
    # Dispatch is all that foveal needs of the library, so those files become part of foveal.
    add_library(foveal_highway OBJECT ${highway_root}/hwy/targets.cc ${highway_root}/hwy/abort.cc
                ${highway_root}/hwy/per_target.cc)
    set_target_properties(foveal_highway PROPERTIES CXX_VISIBILITY_PRESET hidden CXX_STANDARD 20)
    foreach(user foveal_highway ${target})
      target_include_directories(${user} SYSTEM PRIVATE ${highway_root})
      target_compile_definitions(${user} PRIVATE HWY_STATIC_DEFINE)
    endforeach()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:foveal_highway>)
  endif()
endfunction()

# Installs a shared Highway beside `module`, so that a wheel needs none on the system. A static or
# downloaded one is inside the module already.
function(foveal_bundle_highway module destination)
  if(NOT FOVEAL_HIGHWAY STREQUAL installed)
    return()
  endif()
  get_target_property(type hwy::hwy TYPE)
  if(NOT type STREQUAL SHARED_LIBRARY)
    return()
  endif()
  find_program(FOVEAL_PATCHELF patchelf)
  if(APPLE OR NOT FOVEAL_PATCHELF)
    message(WARNING "This wheel will work only where Highway is installed: bundling it needs Linux and patchelf.")
    return()
  endif()

  # Under its own name, the copy would stand in for the Highway of other packages in the process.
  set(name libfoveal_hwy.so)
  add_custom_command(TARGET ${module} POST_BUILD VERBATIM
    COMMAND ${FOVEAL_PATCHELF} --set-soname ${name} --output ${name} $<TARGET_FILE:hwy::hwy>
    # Its search path is the build machine's, and could lead to another libstdc++ than Python's.
    COMMAND ${FOVEAL_PATCHELF} --remove-rpath ${name}
    COMMAND ${FOVEAL_PATCHELF} --replace-needed $<TARGET_SONAME_FILE_NAME:hwy::hwy> ${name}
            $<TARGET_FILE:${module}>)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${destination})
endfunction()
