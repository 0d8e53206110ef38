// What the tests of sinter.hpp share.
#ifndef WRAPPER_SUPPORT_H
#define WRAPPER_SUPPORT_H

#include <sinter.hpp>

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

using sinter::Inline;
using Words = std::vector<uint32_t>;

inline int checks, failures;

inline void check(bool passed, const char *text, const char *file, int line) {
    checks++;
    if (!passed) {
        failures++;
        std::printf("%s:%d: %s\n", file, line, text);
    }
}

inline bool fails(const sinter::Result<> &result, sinter_status status, const char *part) {
    return !result && result.status() == status && result.message().find(part) != std::string::npos;
}

template <typename T> std::vector<T> values_of(const sinter::Span<T> &span) { return {span.begin(), span.end()}; }

template <typename T> std::vector<T> finish(const sinter::Run &run, sinter::Slot<T> slot) {
    run.wait().value();
    return values_of(run.result(slot).value());
}

template <typename From> auto contents(const From &from) {
    return finish(sinter::read(from).value(), sinter::Slot<typename From::Element>());
}

inline const char *add_wgsl = "struct Params { amount: u32 }\n"
                              "override times = 1u;\n"
                              "@group(0) @binding(0) var<storage, read_write> x: array<u32>;\n"
                              "@group(1) @binding(2) var<uniform> params: Params;\n"
                              "@compute @workgroup_size(1)\n"
                              "fn add(@builtin(global_invocation_id) id: vec3u) { x[id.x] += params.amount * times; }";

struct Params {
    uint32_t amount;
};

void test_images(const sinter::Pool &pool);
void test_lifetimes(const sinter::Pool &pool);
void test_parameters(const sinter::Pool &pool);
void test_element_sizes(const sinter::Pool &pool);

#endif
