add_executable(minimal minimal.c)
target_link_libraries(minimal PRIVATE sinter::sinter)

add_executable(frame frame.cpp)
target_link_libraries(frame PRIVATE sinter::sinter)

add_executable(conjugate_gradient conjugate_gradient.c)
target_link_libraries(conjugate_gradient PRIVATE sinter::sinter m)

add_subdirectory(engine)
add_subdirectory(interop)
add_subdirectory(mpi)

add_output_test(minimal OUTPUT "^1 4 9 16\n$" COMMAND minimal)
add_output_test(frame OUTPUT "^1 4 9 16\n2 8 18 32\n6 24 54 96\n$" COMMAND frame)

# It must stop by itself after 100 to 199 iterations, with a true residual below 2e-5.
add_output_test(conjugate-gradient
    OUTPUT "^iterations: 1[0-9][0-9] of at most 250\n.*CPU: (1\\.[0-9]e-05|[1-9]\\.[0-9]e-06)\n$"
    COMMAND conjugate_gradient)
