include(CMakePackageConfigHelpers)

# The programs find their modules in ../lib, so that folder's name is not for the user to choose.
set(installed podring podring-executor podring_library podring_parquet podring_torch)
set_target_properties(${installed} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib"
                                              INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS podring podring-executor podring_parquet podring_torch
        RUNTIME DESTINATION bin LIBRARY DESTINATION lib)

set(package lib/cmake/podring)
configure_package_config_file(cmake/podringConfig.cmake.in podringConfig.cmake
                              INSTALL_DESTINATION ${package})
# Later releases keep the API.
write_basic_package_version_file(podringConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS podring_library EXPORT podringTargets
        LIBRARY DESTINATION lib COMPONENT development
        FILE_SET HEADERS DESTINATION include COMPONENT development)
install(EXPORT podringTargets NAMESPACE podring:: DESTINATION ${package} COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/podringConfig.cmake
              ${PROJECT_BINARY_DIR}/podringConfigVersion.cmake
        DESTINATION ${package} COMPONENT development)

# The tarball leaves this out, and brings its own Abseil.
file(CONFIGURE OUTPUT podringAbseil.cmake CONTENT "set(podring_abseil [[@absl_DIR@]])\n" @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/podringAbseil.cmake DESTINATION ${package})
