find_package(Threads REQUIRED)

set(suites bindings descriptors devices floats fusion handles kernels locale ranges runs threads)
list(TRANSFORM suites APPEND .c OUTPUT_VARIABLE sources)
add_executable(c-abi-test main.c harness.c ${sources})
target_link_libraries(c-abi-test PRIVATE sinter::sinter m Threads::Threads)
# An unoptimised wgpu needs more than the 64 KiB that the guide promises.
target_compile_definitions(c-abi-test PRIVATE STACK_KIB=$<IF:$<STREQUAL:${SINTER_CARGO_PROFILE},dev>,96,64>)
foreach(suite IN LISTS suites)
    add_test(NAME c-abi-${suite} COMMAND c-abi-test ${suite})
endforeach()
add_test(NAME make-locale COMMAND localedef -i de_DE -f ISO-8859-1 "${CMAKE_CURRENT_BINARY_DIR}/de_DE")
set_tests_properties(make-locale PROPERTIES FIXTURES_SETUP locale)
set_tests_properties(c-abi-locale PROPERTIES
    FIXTURES_REQUIRED locale ENVIRONMENT "LOCPATH=${CMAKE_CURRENT_BINARY_DIR}" FAIL_REGULAR_EXPRESSION skipped)

# The header must compile by itself, and link, in each language that it promises.
add_executable(header-c99 header.c)
add_executable(header-cxx11 header.cpp)
add_executable(header-cxx17 header.cpp)
set_target_properties(header-cxx11 PROPERTIES CXX_STANDARD 11)
foreach(program header-c99 header-cxx11 header-cxx17)
    target_link_libraries(${program} PRIVATE sinter::sinter)
    add_output_test(${program} OUTPUT "^sinter [0-9]+\\.[0-9]+\\.[0-9]+\n$" COMMAND ${program})
endforeach()

add_executable(abrupt-exit abrupt_exit.c)
target_link_libraries(abrupt-exit PRIVATE sinter::sinter)
add_test(NAME abrupt-exit COMMAND abrupt-exit)

set(sources wrapper.cpp wrapper_elements.cpp wrapper_images.cpp wrapper_lifetimes.cpp wrapper_parameters.cpp)
add_executable(wrapper-test ${sources})
add_executable(wrapper-no-exceptions ${sources})
target_compile_options(wrapper-no-exceptions PRIVATE -fno-exceptions -fno-rtti)
foreach(program wrapper-test wrapper-no-exceptions)
    target_link_libraries(${program} PRIVATE sinter::sinter)
    # Engines often turn these on. Optimising would only slow the build.
    target_compile_options(${program} PRIVATE -Wconversion -Wshadow -Wold-style-cast -O0)
    add_test(NAME ${program} COMMAND ${program})
endforeach()

if(TARGET vulkan-plumbing)
    add_executable(vulkan-wrapper-test vulkan_wrapper.cpp)
    target_link_libraries(vulkan-wrapper-test PRIVATE sinter::sinter vulkan-plumbing)
    target_compile_options(vulkan-wrapper-test PRIVATE -Wconversion -Wshadow -Wold-style-cast -O0)
    add_test(NAME vulkan-wrapper-test COMMAND vulkan-wrapper-test)
endif()

add_output_test(info OUTPUT "^sinter [0-9.]+\n\n[a-z]+:0: .*Self-test on [a-z]+:0: passed" COMMAND sinter-info)
add_output_test(info-list OUTPUT "workgroups  up to [0-9]+ x" COMMAND sinter-info --list)
add_output_test(info-absent-device STATUS 1 OUTPUT "on wgpu:99: FAILED: .*no wgpu:99" COMMAND sinter-info wgpu:99)
add_output_test(info-bad-option STATUS 2 ERRORS "\"--lust\" is not expected.*usage: " COMMAND sinter-info --lust)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_output_test(info-no-drivers STATUS 1 OUTPUT "\ncuda is unavailable: .+\nwgpu is unavailable: .+"
        COMMAND sinter-info)
    set_tests_properties(info-no-drivers PROPERTIES ENVIRONMENT "CUDA_VISIBLE_DEVICES=-1;VK_ICD_FILENAMES=none.json")
endif()

add_test(NAME replay
    COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/replay.py" "$<TARGET_FILE:sinter-replay>"
            "${PROJECT_SOURCE_DIR}/tests/captures/version-1.sinter")

add_executable(soak-test soak.cpp)
target_include_directories(soak-test PRIVATE "${PROJECT_SOURCE_DIR}/examples/engine")
target_link_libraries(soak-test PRIVATE sinter::sinter Threads::Threads)
add_test(NAME soak COMMAND soak-test)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_library(host-state MODULE host_state.c)
    target_link_libraries(host-state PRIVATE m Threads::Threads)
    add_test(NAME refusals
        COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/refusals.py" "${PROJECT_SOURCE_DIR}/include/sinter.h"
                "$<TARGET_FILE:sinter>" "$<TARGET_FILE:host-state>")

    add_library(plugin MODULE plugin.c harness.c)
    target_link_libraries(plugin PRIVATE sinter::sinter Threads::Threads)
    add_executable(reload reload.c)
    target_link_libraries(reload PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
    add_test(NAME reload COMMAND reload "$<TARGET_FILE:plugin>")
    set_target_properties(host-state plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endif()

add_test(NAME abi COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/abi.py")
