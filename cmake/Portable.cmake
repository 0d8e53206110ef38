# Lets a program be copied, beside the sinter library, to a machine that has little but the C library.

# Defines PNG::PNG if there is a libpng, from the static libpng and zlib where the system has them.
function(find_static_png)
    list(PREPEND CMAKE_FIND_LIBRARY_SUFFIXES "${CMAKE_STATIC_LIBRARY_SUFFIX}")
    find_package(PNG QUIET)
endfunction()

function(link_static_cxx_runtime target)
    target_link_options(${target} PRIVATE "$<$<PLATFORM_ID:Linux>:-static-libstdc++;-static-libgcc>")
endfunction()
