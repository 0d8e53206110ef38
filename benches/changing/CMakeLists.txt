include(Portable)

add_executable(changing-c player.c)
add_executable(changing-cpp player.cpp)
target_link_libraries(changing-c PRIVATE sinter::sinter)
target_link_libraries(changing-cpp PRIVATE sinter::sinter)
link_static_cxx_runtime(changing-cpp)
