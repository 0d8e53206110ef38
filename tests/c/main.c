// Tests sinter's C ABI on the devices that SINTER_DEVICES names. Usage: c-abi-test [SUITE]
#include "harness.h"

#include <stdio.h>

static const struct {
    const char *name;
    const Test *tests;
} suites[] = {
    {"bindings", binding_tests}, {"descriptors", descriptor_tests}, {"devices", device_tests},
    {"floats", float_tests},     {"fusion", fusion_tests},          {"handles", handle_tests},
    {"kernels", kernel_tests},   {"locale", locale_tests},          {"ranges", range_tests},
    {"runs", run_tests},         {"threads", thread_tests},
};

static void check_pool_works(sinter_pool pool) {
    const Fixture fixture = fixture_create(pool);
    uint32_t slot = 0;
    OK(record_scale(&fixture, whole(fixture.apples), whole(fixture.pears)));
    OK(sinter_graph_read(fixture.graph, whole(fixture.pears), &slot));
    CHECK(run_counts(submit_graph(fixture.graph), slot, 1, 3));
    fixture_release(fixture);
}

// Whatever a test had refused, the pool must still run a frame afterwards.
static void run_test(sinter_pool pool, const char *suite, const Test *test) {
    const int failed_before = failed_checks();
    Fixture fixture = fixture_create(pool);
    test->run(&fixture);
    fixture_release(fixture);
    check_pool_works(pool);
    printf("%s %s: %s\n", failed_checks() == failed_before ? "ok  " : "FAIL", suite, test->name);
    fflush(stdout);
}

int main(int argc, char **argv) {
    sinter_pool pool;
    if (sinter_pool_create(NULL, &pool) != SINTER_OK) {
        fprintf(stderr, "%s\n", sinter_last_error());
        return 1;
    }
    int tests = 0;
    for (size_t i = 0; i < COUNT(suites); i++) {
        if (argc < 2 || strcmp(argv[1], suites[i].name) == 0) {
            for (const Test *test = suites[i].tests; test->name; test++, tests++) {
                run_test(pool, suites[i].name, test);
            }
        }
    }
    OK(sinter_pool_release(pool));
    if (tests == 0) {
        fprintf(stderr, "there is no suite \"%s\"\n", argv[1]);
        return 2;
    }
    printf("%d tests, %d failed checks\n", tests, failed_checks());
    return failed_checks() != 0;
}
