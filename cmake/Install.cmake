include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/foveal)
get_target_property(FOVEAL_LIBRARY_TYPE foveal TYPE)

# So that the shared library finds a Highway from outside the system's folders, such as conda's.
set_target_properties(foveal PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS foveal EXPORT foveal)
install(DIRECTORY include/foveal TYPE INCLUDE PATTERN c_api.h EXCLUDE) # It goes with its library.
install(EXPORT foveal NAMESPACE foveal:: FILE foveal-targets.cmake DESTINATION ${package_dir})
configure_package_config_file(cmake/foveal-config.cmake.in foveal-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(foveal-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/foveal-config.cmake ${PROJECT_BINARY_DIR}/foveal-config-version.cmake
        DESTINATION ${package_dir})
