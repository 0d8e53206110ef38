# Defines sinter::sinter and sinter::static. CMake links the shared library itself, from cargo's static one, so that
# its soname, its links and its installation are those of any other CMake target.

include(GNUInstallDirs)
include(SinterCargo)

set(header "${PROJECT_SOURCE_DIR}/include/sinter.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
file(READ "${header}" exports)
string(REGEX MATCHALL "sinter_[a-z0-9_]+\\(" exports "${exports}")
list(TRANSFORM exports REPLACE "\\(" "")

# Each platform sets the archive, what it needs from the system, and the options that export the API from it.
set(archive "${cargo_archive}")
set(empty_source "${PROJECT_BINARY_DIR}/empty.c")
file(CONFIGURE OUTPUT "${empty_source}" CONTENT "#include <sinter.h>\n")
add_library(sinter SHARED "${empty_source}")
if(WIN32)
    set(system_libraries kernel32 ntdll userenv ws2_32 dbghelp)
    list(JOIN exports "\n" lines)
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/sinter.def" CONTENT "EXPORTS\n${lines}\n")
    target_sources(sinter PRIVATE "${PROJECT_BINARY_DIR}/sinter.def")
    set_target_properties(sinter PROPERTIES ARCHIVE_OUTPUT_NAME sinter.dll)
elseif(APPLE)
    set(system_libraries CoreFoundation CoreGraphics Foundation Metal QuartzCore)
    list(TRANSFORM system_libraries PREPEND "-Wl,-framework,")
    list(APPEND system_libraries objc iconv)
    list(TRANSFORM exports PREPEND "LINKER:-exported_symbol,_" OUTPUT_VARIABLE options)
    target_link_options(sinter PRIVATE ${options} LINKER:-dead_strip)
else()
    # Unloading Rust code while its thread-local destructors are registered crashes the host when a thread ends.
    set(system_libraries pthread dl m rt util -Wl,-z,nodelete)
    list(TRANSFORM exports PREPEND "--undefined=" OUTPUT_VARIABLE roots)
    target_link_options(sinter PRIVATE LINKER:--undefined=sinter_version,--gc-sections,-z,relro,-z,now)

    # One object whose only global symbols are the API's, so that it cannot clash with a host's other Rust code.
    # The linker leaves the imports of what it dropped, and no longer as weak, so they go. Rust's own names stay.
    set(archive "${PROJECT_BINARY_DIR}/${archive_name}")
    add_custom_command(OUTPUT "${archive}"
        COMMAND "${CMAKE_LINKER}" -r --gc-sections ${roots} "${cargo_archive}" -o sinter.o
        COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=sinter_*" -R .group -R .llvmbc -R .llvmcmd
                "--strip-unneeded-symbol=*" "--keep-symbol=sinter_*" "--keep-symbol=_R*" "--keep-symbol=_ZN*"
                "$<$<STREQUAL:${SINTER_CARGO_PROFILE},dist>:--strip-debug>" sinter.o
        COMMAND "${CMAKE_COMMAND}" -E rm -f "${archive}"
        COMMAND "${CMAKE_AR}" rcs "${archive}" sinter.o
        COMMAND "${CMAKE_COMMAND}" -E rm sinter.o
        DEPENDS "${cargo_archive}"
        COMMAND_EXPAND_LISTS VERBATIM)
endif()
add_custom_target(sinter-archive DEPENDS "${archive}")
add_dependencies(sinter-archive sinter-cargo)

add_library(sinter-static INTERFACE)
add_dependencies(sinter-static sinter-archive)
target_link_libraries(sinter-static INTERFACE "$<BUILD_INTERFACE:${archive}>"
    "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/${archive_name}>" ${system_libraries})
set_target_properties(sinter-static PROPERTIES EXPORT_NAME static)

target_link_libraries(sinter PRIVATE "$<BUILD_INTERFACE:sinter-static>")
set_target_properties(sinter PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} BUILD_RPATH "")

foreach(target sinter sinter-static)
    target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endforeach()
add_library(sinter::sinter ALIAS sinter)
add_library(sinter::static ALIAS sinter-static)
