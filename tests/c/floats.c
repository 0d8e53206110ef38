// A host that rounds another way, or that traps floating-point faults, gets the same results as any other.
#define _GNU_SOURCE
#include "harness.h"

#include <fenv.h>
#include <stdio.h>

static const char constants[] = "@group(0) @binding(0) var<storage, read_write> x: array<f32>;\n"
                                "@compute @workgroup_size(1) fn main() { x[0] = 0.1; x[1] = 1f / 3f; }\n";
static const char overflow[] = "const large = 3e38f * 3e38f;\n"
                               "@compute @workgroup_size(1) fn main() {}\n";

// A pool of two devices has threads of its own, and measures speeds.
static void run_frame(const Fixture *outer) {
    sinter_device_info device = SIZED(sinter_device_info);
    OK(sinter_pool_get_device_info(outer->pool, 0, &device));
    char devices[2 * sizeof device.id];
    snprintf(devices, sizeof devices, "%s,%s", device.id, device.id);
    sinter_pool pool = {0};
    OK(sinter_pool_create(DESC(pool, .devices = devices), &pool));
    const Fixture f = fixture_create(pool);

    sinter_kernel kernel = {0};
    REFUSED(sinter_kernel_create(pool, DESC(kernel, .wgsl = overflow), &kernel), KERNEL, "1:15");
    OK(sinter_kernel_create(pool, DESC(kernel, .wgsl = constants), &kernel));
    OK(sinter_graph_dispatch(
        f.graph, DESC(dispatch, .kernel = kernel, .groups = {1, 1, 1}, BINDINGS(bind_range("x", whole(f.pears))))));
    OK(sinter_graph_read(f.graph, whole(f.pears), &(uint32_t){0}));
    const sinter_run run = submit_graph(f.graph);
    const void *data = NULL;
    OK(sinter_run_wait(run, SINTER_FOREVER));
    OK(sinter_run_result(run, 0, &data, NULL));
    // Both are rounded up, to the nearest.
    const uint32_t expected[] = {0x3dcccccd, 0x3eaaaaab};
    CHECK(data && memcmp(data, expected, sizeof expected) == 0);

    OK(sinter_run_release(run));
    OK(sinter_kernel_release(kernel));
    fixture_release(f);
    OK(sinter_pool_release(pool));
}

static void the_rounding_mode_changes_nothing(Fixture *f) {
    fesetround(FE_TOWARDZERO);
    run_frame(f);
    CHECK(fegetround() == FE_TOWARDZERO);
    fesetround(FE_TONEAREST);
}

static void no_trap_is_sprung(Fixture *f) {
#ifdef __GLIBC__
    feclearexcept(FE_ALL_EXCEPT);
    if (feenableexcept(FE_ALL_EXCEPT) != -1) {
        run_frame(f);
        CHECK(fedisableexcept(FE_ALL_EXCEPT) == FE_ALL_EXCEPT);
        return;
    }
#endif
    (void)f;
    puts("skipped: floating-point faults cannot be trapped here");
}

const Test float_tests[] = {
    TEST(the_rounding_mode_changes_nothing),
    TEST(no_trap_is_sprung),
    {NULL, NULL},
};
