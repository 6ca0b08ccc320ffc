# `cmake --install`, and CPack's .deb and .tar.gz.
include(GNUInstallDirs)

# Part of the runner's own target, so that whatever built the runner can be installed.
add_custom_command(
  TARGET runner POST_BUILD
  COMMAND ${CMAKE_COMMAND} -DRUNNER=$<TARGET_FILE:runner> -DVERSION=${PROJECT_VERSION}
          -P ${PROJECT_SOURCE_DIR}/packaging/manual.cmake
  BYPRODUCTS runner.1)
set_property(TARGET runner PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/packaging/manual.cmake
                                                 ${PROJECT_SOURCE_DIR}/packaging/runner.1.in)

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
