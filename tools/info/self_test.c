#include "self_test.h"

#include <inttypes.h>
#include <sinter.h>
#include <stdio.h>

#define DESC(kind, ...) (&(sinter_##kind##_desc){.struct_size = sizeof(sinter_##kind##_desc), __VA_ARGS__})

enum { GROUP = 64, WORDS = 64 * GROUP, ROUNDS = 4 };
static const uint64_t timeout_ns = UINT64_C(60000000000);

static const char wgsl[] = "@group(0) @binding(0) var<storage, read_write> words: array<u32>;\n"
                           "@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;\n"
                           "var<workgroup> partial: atomic<u32>;\n"
                           "@compute @workgroup_size(64)\n"
                           "fn stir(@builtin(global_invocation_id) id: vec3u) {\n"
                           "    words[id.x] = (words[id.x] ^ id.x) * 1664525u + 1013904223u;\n"
                           "}\n"
                           "@compute @workgroup_size(64)\n"
                           "fn sum(@builtin(global_invocation_id) id: vec3u) {\n"
                           "    atomicAdd(&partial, words[id.x]);\n"
                           "    workgroupBarrier();\n"
                           "    if id.x % 64u == 0u { atomicAdd(&total, atomicLoad(&partial)); }\n"
                           "}\n";

// Handles stay null until they are made, and releasing null does nothing.
typedef struct {
    sinter_pool pool;
    sinter_buffer buffer; // WORDS words, and their sum.
    sinter_kernel stir, sum;
    sinter_graph graph;
} Frame;

static bool ok(sinter_status status) {
    if (status != SINTER_OK) {
        printf("FAILED: %s\n", sinter_last_error());
    }
    return status == SINTER_OK;
}

static bool dispatch(const Frame *frame, sinter_kernel kernel) {
    const sinter_binding bindings[] = {{.name = "words", .range = {frame->buffer, 0, 4 * WORDS}},
                                       {.name = "total", .range = {frame->buffer, 4 * WORDS, 4}}};
    return ok(sinter_graph_dispatch(frame->graph, DESC(dispatch, .kernel = kernel, .groups = {WORDS / GROUP, 1, 1},
                                                       .bindings = bindings, .binding_count = 2)));
}

static bool record(Frame *frame, const char *devices) {
    bool good =
        ok(sinter_pool_create(DESC(pool, .devices = devices), &frame->pool)) &&
        ok(sinter_buffer_create(frame->pool, DESC(buffer, .size = 4 * (WORDS + 1)), &frame->buffer)) &&
        ok(sinter_kernel_create(frame->pool, DESC(kernel, .wgsl = wgsl, .entry_point = "stir"), &frame->stir)) &&
        ok(sinter_kernel_create(frame->pool, DESC(kernel, .wgsl = wgsl, .entry_point = "sum"), &frame->sum)) &&
        ok(sinter_graph_create(frame->pool, NULL, &frame->graph)) &&
        ok(sinter_graph_fill(frame->graph, (sinter_range){frame->buffer, 4 * WORDS, 4}, 0));
    for (int round = 0; round < ROUNDS; round++) {
        good = good && dispatch(frame, frame->stir);
    }
    return good && dispatch(frame, frame->sum) &&
           ok(sinter_graph_read(frame->graph, (sinter_range){frame->buffer, 0, SINTER_WHOLE_SIZE}, &(uint32_t){0}));
}

static bool matches_the_cpu(const uint32_t *input, const uint32_t *output) {
    uint32_t total = 0;
    for (uint32_t i = 0; i <= WORDS; i++) {
        uint32_t expected = i < WORDS ? input[i] : total;
        for (int round = 0; i < WORDS && round < ROUNDS; round++) {
            expected = (expected ^ i) * 1664525u + 1013904223u;
        }
        if (output[i] != expected) {
            printf("FAILED: word %" PRIu32 " is %" PRIu32 ", but the CPU gives %" PRIu32 "\n", i, output[i], expected);
            return false;
        }
        total += expected;
    }
    return true;
}

// The input depends on `flags`, so that one plan cannot pass on what another left behind.
static bool run_plan(const Frame *frame, uint64_t flags, sinter_plan_stats *stats) {
    uint32_t input[WORDS];
    for (uint32_t i = 0; i < WORDS; i++) {
        input[i] = i * 7 + (uint32_t)flags;
    }
    const sinter_write write = {frame->buffer, 0, input, sizeof input};
    sinter_plan plan = {0};
    sinter_run run = {0};
    const void *output = NULL;
    const bool good = ok(sinter_plan_create(frame->graph, DESC(plan, .flags = flags, .label = "self-test"), &plan)) &&
                      ok(sinter_plan_get_stats(plan, stats)) &&
                      ok(sinter_plan_submit(plan, DESC(submit, .writes = &write, .write_count = 1), &run)) &&
                      ok(sinter_run_wait(run, timeout_ns)) && ok(sinter_run_result(run, 0, &output, NULL)) &&
                      matches_the_cpu(input, output);
    sinter_run_release(run);
    sinter_plan_release(plan);
    return good;
}

bool self_test(const char *devices) {
    printf("Self-test on %s: ", devices);
    fflush(stdout); // If a driver crashes, this says which.
    Frame frame = {0};
    sinter_plan_stats stats = {.struct_size = sizeof stats};
    const bool good = record(&frame, devices) && run_plan(&frame, SINTER_PLAN_NO_FUSION, &stats) &&
                      run_plan(&frame, SINTER_PLAN_EAGER, &stats);
    if (good) {
        printf("passed (dispatches: %" PRIu64 ", launches: %" PRIu64 ")\n", stats.dispatches, stats.launches);
    }
    sinter_graph_release(frame.graph);
    sinter_kernel_release(frame.sum);
    sinter_kernel_release(frame.stir);
    sinter_buffer_release(frame.buffer);
    sinter_pool_release(frame.pool);
    return good;
}
