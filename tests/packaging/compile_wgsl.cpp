// Compiles the WGSL on its standard input. Its argument is the entry point.
#include <iostream>
#include <sinter.hpp>

int main(int argc, char **argv) {
    sinter_kernel_desc options{};
    options.entry_point = argc > 1 ? argv[1] : nullptr;
    const std::string wgsl(std::istreambuf_iterator<char>(std::cin), {});
    const auto kernel = sinter::Pool::open()->kernel(wgsl, options);
    std::cerr << kernel.message();
    return !kernel;
}
