# Turns the .cl files under src/backends/gpu into sources: strings for OpenCL and files for nvcc,
# from the same text. A file that defines a KERNEL is a program. src/backends/gpu/common/prelude.cl
# describes the dialect.

set(gpu_dir ${PROJECT_SOURCE_DIR}/src/backends/gpu)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(GLOB kernel_files CONFIGURE_DEPENDS ${gpu_dir}/*/*.cl ${PROJECT_SOURCE_DIR}/src/math/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})

# Sets kernel_programs to names such as nms_nms; for each of them PROGRAM_path, PROGRAM_family and
# PROGRAM_types; and kernel_entries to "KERNEL TYPE SPECIALIZATION PROGRAM", sorted by kernel.
foreach(path ${kernel_files})
  get_filename_component(name ${path} NAME_WE)
  get_filename_component(family ${path} DIRECTORY)
  get_filename_component(family ${family} NAME)
  set(program ${family}_${name})
  set(variants Float32)
  file(READ ${path} text)
  string(REGEX MATCHALL "\nKERNEL [a-z0-9_]+|\n// Variants: [A-Za-z0-9<,> ]+" lines "\n${text}")
  foreach(line ${lines})
    if(line MATCHES "Variants: (.+)")
      string(REPLACE " " ";" variants ${CMAKE_MATCH_1})
    elseif(line MATCHES "KERNEL (.+)")
      set(kernel ${CMAKE_MATCH_1})
      foreach(variant ${variants})
        string(REGEX MATCHALL "[A-Za-z0-9]+" numbers ${variant})
        list(POP_FRONT numbers type)
        list(APPEND numbers 0)  # Every variant has this specialization.
        list(TRANSFORM numbers REPLACE ".+" "${kernel} ${type} \\0 ${program}")
        list(APPEND kernel_entries ${numbers})
        list(APPEND ${program}_types ${type})
      endforeach()
      list(APPEND kernel_programs ${program})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES ${program}_types)
  file(RELATIVE_PATH ${program}_path ${PROJECT_SOURCE_DIR}/src ${path})
  set(${program}_family ${family})
endforeach()
list(REMOVE_DUPLICATES kernel_programs)
list(REMOVE_DUPLICATES kernel_entries)
list(SORT kernel_entries)

# Sets `text` to the files under src/ that follow `pattern`, with each include that matches the
# pattern replaced by its file, once.
function(expand_includes pattern)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE text)
  list(JOIN text "" text)
  set(seen "")
  while(text MATCHES "#include \"(${pattern})\"")
    set(path ${CMAKE_MATCH_1})
    string(FIND "${text}" "${CMAKE_MATCH_0}" begin)
    string(LENGTH "${CMAKE_MATCH_0}" length)
    math(EXPR end "${begin} + ${length}")
    string(SUBSTRING "${text}" 0 ${begin} before)
    string(SUBSTRING "${text}" ${end} -1 after)
    set(included "")
    if(NOT path IN_LIST seen)
      list(APPEND seen ${path})
      file(READ ${PROJECT_SOURCE_DIR}/src/${path} included)
    endif()
    set(text "${before}${included}${after}")
  endwhile()
  string(REPLACE "#pragma once" "" text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

# Leaves an unchanged file alone, so that it is not compiled again.
function(add_generated target name content)
  file(WRITE ${generated_dir}/${name}.new "${content}")
  file(COPY_FILE ${generated_dir}/${name}.new ${generated_dir}/${name} ONLY_IF_DIFFERENT)
  target_sources(${target} PRIVATE ${generated_dir}/${name})
endfunction()

# Defines a driver's kernel_entries(). In `code`, \1 to \4 are the words of an entry.
function(add_kernel_entries target driver declarations code)
  list(TRANSFORM kernel_entries REPLACE "^(.+) (.+) (.+) (.+)$" "  {{\"\\1\", DType::\\2, \\3}, ${code}},\n"
       OUTPUT_VARIABLE rows)
  list(JOIN rows "" rows)
  add_generated(${target} ${driver}_kernels.cc "#include \"backends/gpu/driver.h\"
namespace foveal::${driver} {
${declarations}
std::span<const gpu::KernelEntry> kernel_entries() {
  static const gpu::KernelEntry entries[] = {\n${rows}  };
  return entries;
}
}\n")
endfunction()

function(add_opencl_kernels target)
  expand_includes("math/[a-z_]+\\.h|backends/[a-z_/]+\\.cl"
                  backends/gpu/opencl/dialect.cl backends/gpu/common/prelude.cl)
  set(sources "extern const char kPrelude[] = R\"cl(${text})cl\";\n")
  foreach(program ${kernel_programs})
    expand_includes("[^\"]+\\.cl" ${${program}_path})
    string(APPEND sources "static const char ${program}[] = R\"cl(${text})cl\";\n")
  endforeach()
  add_kernel_entries(${target} opencl "${sources}" "\\4")
endfunction()

# One file per family, because nvcc has a large fixed cost per file.
function(add_cuda_kernels target)
  set(declarations "")
  foreach(program ${kernel_programs})
    set(family ${${program}_family})
    list(APPEND families ${family})
    expand_includes("[^\"]+\\.cl" backends/gpu/common/prelude.cl ${${program}_path})
    foreach(type ${${program}_types})
      set(space foveal::gpu::${program}_${type})
      string(TOUPPER ${type} number)
      string(APPEND ${family}_code "#define VARIANT ${number}\nnamespace ${space} {\n${text}}\n#undef VARIANT\n")
      foreach(entry ${kernel_entries})
        if(entry MATCHES "^(.+) ${type} (.+) ${program}$")
          set(getter "const void* ${CMAKE_MATCH_1}_${type}_${CMAKE_MATCH_2}()")
          string(APPEND declarations "${getter};\n")
          string(APPEND ${family}_code
            "namespace foveal::cuda { ${getter} { return (const void*)${space}::${CMAKE_MATCH_1}<${CMAKE_MATCH_2}>; } }\n")
        endif()
      endforeach()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES families)
  foreach(family ${families})
    add_generated(${target} ${family}.cu "#include \"backends/gpu/common/dialect.h\"\n${${family}_code}")
  endforeach()
  add_kernel_entries(${target} cuda "${declarations}" "\\1_\\2_\\3()")
endfunction()

# Compiles all but the drivers as one translation unit, because most of their compile time is their
# headers. foveal_gpu_sources is never built: it lists the files for clang-tidy and editors.
function(add_launchers target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${gpu_dir}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/driver\\.cc$")
  add_library(foveal_gpu_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(foveal_gpu_sources PRIVATE ${target})
  target_include_directories(foveal_gpu_sources PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  list(TRANSFORM sources REPLACE "^.*/src/(backends/gpu/.+)$" "#include \"\\1\"\n")
  list(JOIN sources "" code)
  add_generated(${target} gpu.cc "${code}")
endfunction()
