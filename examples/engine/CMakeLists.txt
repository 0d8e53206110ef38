include(EmbedKernels)
include(Portable)

# The scene as plain data. It needs no device, and the engine benchmark shares it.
add_library(engine-scene STATIC scene.cpp)
target_include_directories(engine-scene PUBLIC .)
embed_kernels(engine-scene kernels)

find_static_png()
if(NOT TARGET PNG::PNG)
    message(STATUS "Skipping the engine example: no libpng was found. `scripts/setup.sh` installs it.")
    return()
endif()
add_executable(engine main.cpp simulation.cpp compare.cpp picture.cpp canvas.cpp)
target_link_libraries(engine PRIVATE engine-scene sinter::sinter PNG::PNG)
link_static_cxx_runtime(engine)

# 30 patches of 13 dispatches, and 6 for the sparks, of which 160 start in each frame.
add_output_test(engine
    OUTPUT "Device: .*frame +12 of 12: +1920 sparks.*unfused +396 +396 .*\nfused +396 +[1-9][0-9]? .*the same state"
    PNG engine-test.png
    COMMAND engine --patches 30 --frames 12 --unfused-frames 2 --cache "kernel cache" --output engine-test.png)
add_output_test(engine-help OUTPUT "^usage: engine .*--patches" COMMAND engine --help)
add_output_test(engine-bad-option STATUS 2 ERRORS "--frames needs a number .*\"-3\".*usage: " COMMAND engine --frames -3)
add_output_test(engine-bad-output STATUS 1 ERRORS "cannot write \"no-such-folder/engine.png\""
    COMMAND engine --patches 1 --frames 1 --output no-such-folder/engine.png)
