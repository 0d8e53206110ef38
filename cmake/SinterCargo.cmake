# Defines the target sinter-cargo, which builds the Rust code into the static library `cargo_archive`.

set(SINTER_CARGO_PROFILE dist CACHE STRING "The cargo profile that builds the library: dist, release or dev")
set(SINTER_CARGO_TARGET "" CACHE STRING "Rust's name for the platform to build for, if it is not this machine's")
set(SINTER_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo keeps what it builds")

find_program(SINTER_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" DOC "Rust's build tool")
if(NOT SINTER_CARGO)
    message(FATAL_ERROR "Building sinter from source needs Rust, and cargo was not found. Install Rust, set "
        "SINTER_CARGO, or unpack a built sinter and use find_package(sinter CONFIG).")
endif()
if(CMAKE_CROSSCOMPILING AND NOT SINTER_CARGO_TARGET)
    message(FATAL_ERROR "To cross-compile sinter, set SINTER_CARGO_TARGET to Rust's name for the platform, such as "
        "aarch64-unknown-linux-gnu.")
endif()

# Cargo names a profile's folder after it, but for these.
string(REGEX REPLACE "^(dev|test)$" debug folder "${SINTER_CARGO_PROFILE}")
string(REGEX REPLACE "^bench$" release folder "${folder}")
set(archive_name "${CMAKE_STATIC_LIBRARY_PREFIX}sinter${CMAKE_STATIC_LIBRARY_SUFFIX}")
get_filename_component(cargo_archive "${SINTER_CARGO_TARGET_DIR}/${SINTER_CARGO_TARGET}/${folder}/${archive_name}"
    ABSOLUTE)

# This runs in every build, since cargo alone knows whether the library is out of date.
add_custom_target(sinter-cargo
    COMMAND "${SINTER_CARGO}" build --lib --locked --profile "${SINTER_CARGO_PROFILE}"
            --target-dir "${SINTER_CARGO_TARGET_DIR}" "$<$<BOOL:${SINTER_CARGO_TARGET}>:--target=${SINTER_CARGO_TARGET}>"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    BYPRODUCTS "${cargo_archive}"
    COMMAND_EXPAND_LISTS USES_TERMINAL VERBATIM)
