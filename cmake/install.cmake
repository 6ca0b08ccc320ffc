# `cmake --install`, and CPack's .deb and .tar.gz.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Part of the runner's own target, so that whatever built the runner can be installed.
add_custom_command(
  TARGET runner POST_BUILD
  COMMAND ${CMAKE_COMMAND} -DRUNNER=$<TARGET_FILE:runner> "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
          -DVERSION=${PROJECT_VERSION}
          -P ${PROJECT_SOURCE_DIR}/packaging/manual.cmake
  BYPRODUCTS runner.1 VERBATIM)
set_property(TARGET runner PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/packaging/manual.cmake
                                                 ${PROJECT_SOURCE_DIR}/packaging/runner.1.in)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(data ${CMAKE_INSTALL_DATADIR})
install(TARGETS runner)
install(FILES ${PROJECT_BINARY_DIR}/runner.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/runner.bash DESTINATION ${data}/bash-completion/completions RENAME runner)
install(FILES packaging/runner.fish DESTINATION ${data}/fish/vendor_completions.d)
# Debian's zsh reads the first folder under /usr, and every zsh reads the second under /usr/local.
install(FILES packaging/runner.zsh DESTINATION ${data}/zsh/vendor-completions RENAME _runner)
install(FILES packaging/runner.zsh DESTINATION ${data}/zsh/site-functions RENAME _runner)
install(DIRECTORY models DESTINATION ${data}/runner FILES_MATCHING REGEX "/(digits|seven)\\.")
install(FILES README.md TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC OPTIONAL)
install(DIRECTORY packaging/notices TYPE DOC)

# The library comes with the archives that it was built against, so that a program needs only a compiler to use it.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
get_property(archives GLOBAL PROPERTY runner_archives)
list(TRANSFORM archives REPLACE ".*/" "" OUTPUT_VARIABLE archive_names)
install(TARGETS runner_library)
install(FILES ${archives} DESTINATION ${CMAKE_INSTALL_LIBDIR}/runner)
install(CODE "
  set(pending tasks/predictor.h formats/load.h runtime/batch/device_pool.h)
  set(source \"${PROJECT_SOURCE_DIR}\")
  cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${CMAKE_INSTALL_INCLUDEDIR}\" runner OUTPUT_VARIABLE destination)
  include(\"${PROJECT_SOURCE_DIR}/packaging/headers.cmake\")")
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/runner)
configure_package_config_file(packaging/runner-config.cmake.in package/runner-config.cmake INSTALL_DESTINATION ${package}
                              PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(package/runner-config-version.cmake COMPATIBILITY ExactVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package})

set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} runner program /)
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The runner project")
set(CPACK_PACKAGE_DESCRIPTION "It needs only a Vulkan 1.2 driver, and reads pictures, NumPy arrays and whole datasets.")
set(CPACK_PACKAGE_FILE_NAME runner-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS libvulkan1) # Opened at run time, so no tool finds it.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "mesa-vulkan-drivers | vulkan-icd")
include(CPack)
