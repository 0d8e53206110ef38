# Defines sinter::sinter, the shared library, and sinter::static. Both bring sinter.h and sinter.hpp.
include("${CMAKE_CURRENT_LIST_DIR}/sinter-targets.cmake")
