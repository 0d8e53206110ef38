# Installs a tree that can be moved: every path in it is relative to the file that holds it.

include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(sinter-info sinter-replay PROPERTIES
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${bin_to_lib}")
install(TARGETS sinter-info sinter-replay)
install(TARGETS sinter sinter-static EXPORT sinter INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES "${archive}" TYPE LIB)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/sinter")

set(folder "${CMAKE_INSTALL_LIBDIR}/cmake/sinter")
write_basic_package_version_file(sinter-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT sinter FILE sinter-targets.cmake NAMESPACE sinter:: DESTINATION "${folder}")
install(FILES cmake/sinter-config.cmake "${PROJECT_BINARY_DIR}/sinter-config-version.cmake" DESTINATION "${folder}")

file(RELATIVE_PATH pc_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM system_libraries PREPEND -l REGEX "^[^-]" OUTPUT_VARIABLE pc_libraries)
list(JOIN pc_libraries " " pc_libraries)
configure_file(cmake/sinter.pc.in sinter.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/sinter.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# The target `package` packs that tree. A project that adds sinter has its own use for CPack.
if(top_level)
    set(CPACK_GENERATOR TGZ)
    set(CPACK_SYSTEM_NAME "${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
    set(CPACK_STRIP_FILES ON)
    include(CPack)
endif()
