// A host whose locale writes 1.5 as "1,5" gets the same plans and the same results.
#include "harness.h"

#include <locale.h>
#include <stdio.h>

static const char wgsl[] = "override gain = 0.5;\n"
                           "@group(0) @binding(0) var<storage, read_write> x: array<f32>;\n"
                           "@compute @workgroup_size(16) fn main(@builtin(global_invocation_id) id: vec3u) {\n"
                           "    x[id.x] = x[id.x] * gain + max(f32(id.x) * 0.25, 1.125e0);\n"
                           "}\n";

typedef struct {
    char formats[4][1 << 14];
} Explanations;

// A new pool has compiled nothing.
static void run_frame(const char *device, Explanations *explanations) {
    sinter_pool pool = {0};
    OK(sinter_pool_create(DESC(pool, .devices = device), &pool));
    const Fixture f = fixture_create(pool);
    const sinter_constant gain = {"gain", 2.5};
    sinter_kernel kernel = {0};
    OK(sinter_kernel_create(pool, DESC(kernel, .wgsl = wgsl, .constants = &gain, .constant_count = 1), &kernel));
    for (int step = 0; step < 2; step++) {
        OK(sinter_graph_dispatch(
            f.graph, DESC(dispatch, .kernel = kernel, .groups = {1, 1, 1}, BINDINGS(bind_range("x", whole(f.pears))))));
    }
    OK(sinter_graph_read(f.graph, whole(f.pears), &(uint32_t){0}));
    sinter_plan plan = {0};
    OK(sinter_plan_create(f.graph, NULL, &plan));
    for (uint32_t format = 0; format < COUNT(explanations->formats); format++) {
        OK(sinter_plan_explain(plan, format, explanations->formats[format], sizeof *explanations->formats,
                               &(size_t){0}));
    }

    sinter_run run = {0};
    const void *data = NULL;
    OK(sinter_plan_submit(plan, NULL, &run));
    OK(sinter_run_wait(run, SINTER_FOREVER));
    OK(sinter_run_result(run, 0, &data, NULL));
    for (int i = 0; data && i < WORDS; i++) {
        CHECK(((const float *)data)[i] == 3.5f * (i < 5 ? 1.125f : i * 0.25f));
    }
    OK(sinter_run_release(run));
    OK(sinter_plan_release(plan));
    OK(sinter_kernel_release(kernel));
    fixture_release(f);
    OK(sinter_pool_release(pool));
}

static void a_decimal_comma_changes_nothing(Fixture *f) {
    if (!setlocale(LC_NUMERIC, "de_DE")) {
        puts("skipped: there is no locale de_DE; make one with localedef, and name its folder in LOCPATH");
        return;
    }
    static Explanations with_comma, with_point;
    sinter_device_info device = SIZED(sinter_device_info);
    OK(sinter_pool_get_device_info(f->pool, 0, &device));
    run_frame(device.id, &with_comma);
    CHECK(strcmp(localeconv()->decimal_point, ",") == 0);
    setlocale(LC_NUMERIC, "C");
    run_frame(device.id, &with_point);
    CHECK(memcmp(&with_comma, &with_point, sizeof with_point) == 0);
}

const Test locale_tests[] = {
    TEST(a_decimal_comma_changes_nothing),
    {NULL, NULL},
};
