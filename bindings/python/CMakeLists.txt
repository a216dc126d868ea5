find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/DLPack.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Module.cmake)

file(GLOB_RECURSE bindings CONFIGURE_DEPENDS *.cc)
if(NOT SKBUILD)
  set(keep_symbols NOSTRIP)  # for profilers
endif()
# In a domain of its own, no other extension's exceptions reach this one's C++ runtime.
# STABLE_ABI takes effect where pyproject.toml asks for it.
nanobind_add_module(_core NB_DOMAIN foveal STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${keep_symbols}
                    ${bindings})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE foveal::foveal Python::NumPy foveal_dlpack)
target_compile_definitions(_core PRIVATE FOVEAL_HAS_HIGHWAY=$<BOOL:${FOVEAL_HIGHWAY}>)
foveal_set_warnings(_core)
foveal_isolate_module(_core PyInit__core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION foveal)
  foveal_bundle_highway(_core foveal)
  include(${PROJECT_SOURCE_DIR}/cmake/Notices.cmake)
else()
  # Beside the sources, so that PYTHONPATH=python imports this build.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/foveal)
  nanobind_add_stub(_core_stub MODULE _core DEPENDS _core PYTHON_PATH $<TARGET_FILE_DIR:_core>
    OUTPUT ${PROJECT_SOURCE_DIR}/python/foveal/_core.pyi
    PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt)
endif()
