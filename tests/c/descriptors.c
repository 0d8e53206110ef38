// Null pointers, and the rules by which descriptors grow: struct_size, unknown fields and unknown flags.
#include "harness.h"

// Any descriptor, with room for the fields of a later version behind it.
typedef union {
    sinter_pool_desc pool;
    sinter_buffer_desc buffer;
    sinter_kernel_desc kernel;
    sinter_graph_desc graph;
    sinter_dispatch_desc dispatch;
    sinter_plan_desc plan;
    sinter_submit_desc submit;
    unsigned char bytes[256];
} AnyDesc;

typedef enum { POOL, BUFFER, KERNEL, GRAPH, DISPATCH, PLAN, SUBMIT, KINDS } Kind;

static const uint32_t sizes[KINDS] = {
    sizeof(sinter_pool_desc),     sizeof(sinter_buffer_desc), sizeof(sinter_kernel_desc), sizeof(sinter_graph_desc),
    sizeof(sinter_dispatch_desc), sizeof(sinter_plan_desc),   sizeof(sinter_submit_desc),
};

// All descriptors start with struct_size, so any member of the union can set it.
static AnyDesc blank(uint32_t struct_size) {
    AnyDesc desc = {.bytes = {0}};
    desc.pool.struct_size = struct_size;
    return desc;
}

// Fills in the fields that have no default, makes the call, and releases what it made.
static sinter_status call_with(const Fixture *f, Kind kind, AnyDesc desc) {
    const sinter_binding bindings[] = {bind_range("input", whole(f->apples)), bind_range("output", whole(f->pears)),
                                       bind_params()};
    Fixture made = {0};
    sinter_plan plan = {0};
    sinter_status status;
    switch (kind) {
    case POOL:
        status = sinter_pool_create(&desc.pool, &made.pool);
        break;
    case BUFFER:
        status = sinter_buffer_create(f->pool, &desc.buffer, &made.apples);
        break;
    case KERNEL:
        desc.kernel.wgsl = scale_wgsl;
        status = sinter_kernel_create(f->pool, &desc.kernel, &made.scale);
        break;
    case GRAPH:
        status = sinter_graph_create(f->pool, &desc.graph, &made.graph);
        break;
    case DISPATCH:
        desc.dispatch.kernel = f->scale;
        desc.dispatch.bindings = bindings;
        desc.dispatch.binding_count = COUNT(bindings);
        status = sinter_graph_dispatch(f->graph, &desc.dispatch);
        break;
    case PLAN:
        status = sinter_plan_create(f->graph, &desc.plan, &plan);
        break;
    default:
        OK(sinter_plan_create(f->graph, NULL, &plan));
        status = sinter_plan_submit(plan, &desc.submit, NULL);
    }
    fixture_release(made);
    OK(sinter_pool_release(made.pool));
    OK(sinter_plan_release(plan));
    return status;
}

static void zeros_mean_the_defaults(Fixture *f) {
    for (Kind kind = 0; kind < KINDS; kind++) {
        OK(call_with(f, kind, blank(sizes[kind])));
    }
}

static void a_short_struct_size_is_refused(Fixture *f) {
    for (Kind kind = 0; kind < KINDS; kind++) {
        REFUSED(call_with(f, kind, blank(0)), ARGUMENT, "struct_size");
        REFUSED(call_with(f, kind, blank(sizes[kind] - 8)), ARGUMENT, "struct_size");
    }
    sinter_plan plan = {0};
    OK(sinter_plan_create(f->graph, NULL, &plan));
    REFUSED(sinter_plan_get_stats(plan, &(sinter_plan_stats){0}), ARGUMENT, "struct_size");
    REFUSED(sinter_device_get_info(0, &(sinter_device_info){0}), ARGUMENT, "struct_size");
    REFUSED(sinter_pool_get_device_info(f->pool, 0, &(sinter_device_info){0}), ARGUMENT, "struct_size");
    REFUSED(sinter_kernel_get_info(f->scale, &(sinter_kernel_info){0}), ARGUMENT, "struct_size");
    REFUSED(sinter_kernel_get_binding(f->scale, 0, &(sinter_binding_info){0}), ARGUMENT, "struct_size");
    OK(sinter_plan_release(plan));
}

static void a_later_versions_fields_must_be_zero(Fixture *f) {
    for (Kind kind = 0; kind < KINDS; kind++) {
        const uint32_t size = sizes[kind] + 16;
        OK(call_with(f, kind, blank(size)));
        AnyDesc first = blank(size), last = blank(size), beyond = blank(size);
        first.bytes[sizes[kind]] = last.bytes[size - 1] = beyond.bytes[size] = 1;
        REFUSED(call_with(f, kind, first), ARGUMENT, "version");
        REFUSED(call_with(f, kind, last), ARGUMENT, "version");
        OK(call_with(f, kind, beyond));
    }
}

static void a_later_versions_info_is_not_overrun(Fixture *f) {
    struct {
        sinter_kernel_info info;
        uint64_t later_field, neighbour;
    } later = {.info.struct_size = sizeof later.info + sizeof later.later_field, .neighbour = 77};
    OK(sinter_kernel_get_info(f->scale, &later.info));
    CHECK(later.info.binding_count == 3 && later.later_field == 0 && later.neighbour == 77);
}

static void unknown_flags_and_reserved_fields_are_refused(Fixture *f) {
    for (Kind kind = 0; kind < KINDS; kind++) {
        AnyDesc flagged = blank(sizes[kind]), reserved = blank(sizes[kind]);
        // The others start like a pool's descriptor. A dispatch's has `reserved` last, and a buffer's has none.
        *(kind == DISPATCH ? &flagged.dispatch.flags : &flagged.pool.flags) = UINT64_C(1) << 63;
        REFUSED(call_with(f, kind, flagged), ARGUMENT, "flag");
        if (kind != BUFFER) {
            *(kind == DISPATCH ? &reserved.dispatch.reserved : &reserved.pool.reserved) = 1;
            REFUSED(call_with(f, kind, reserved), ARGUMENT, "reserved");
        }
    }
    CHECK(step_count(f->graph) == 0);
}

static void null_descriptors_and_arrays_are_refused(Fixture *f) {
    sinter_kernel kernel = {0};
    sinter_plan plan = {0};
    REFUSED(sinter_buffer_create(f->pool, NULL, &(sinter_buffer){0}), ARGUMENT, "NULL");
    REFUSED(sinter_buffer_write(f->apples, 0, NULL, 4), ARGUMENT, "data", "NULL");
    OK(sinter_buffer_write(f->apples, 0, NULL, 0));
    REFUSED(sinter_kernel_create(f->pool, NULL, &kernel), ARGUMENT, "NULL");
    REFUSED(sinter_kernel_create(f->pool, DESC(kernel, .wgsl = NULL), &kernel), ARGUMENT, "wgsl", "NULL");
    REFUSED(sinter_kernel_create(f->pool, DESC(kernel, .wgsl = scale_wgsl, .constant_count = 1), &kernel), ARGUMENT,
            "constants", "NULL");
    const sinter_constant nameless = {NULL, 1};
    REFUSED(sinter_kernel_create(f->pool, DESC(kernel, .wgsl = scale_wgsl, .constants = &nameless, .constant_count = 1),
                                 &kernel),
            ARGUMENT, "constant 0", "name");
    REFUSED(sinter_graph_dispatch(f->graph, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_graph_dispatch(f->graph, DESC(dispatch, .kernel = f->scale, .binding_count = 3)), ARGUMENT,
            "bindings", "NULL");
    OK(sinter_plan_create(f->graph, NULL, &plan));
    REFUSED(sinter_plan_submit(plan, DESC(submit, .write_count = 1), NULL), ARGUMENT, "writes", "NULL");
    const sinter_write dataless = {f->apples, 0, NULL, 4};
    REFUSED(sinter_plan_submit(plan, DESC(submit, .writes = &dataless, .write_count = 1), NULL), ARGUMENT, "data",
            "NULL");
    OK(sinter_plan_release(plan));
    CHECK(kernel.id == 0);
}

static void null_outputs_are_refused(Fixture *f) {
    sinter_plan plan = {0};
    REFUSED(sinter_device_count(NULL), ARGUMENT, "NULL");
    REFUSED(sinter_device_get_info(0, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_pool_create(NULL, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_pool_get_device_count(f->pool, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_pool_get_device_info(f->pool, 0, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_buffer_create(f->pool, DESC(buffer, .size = 4), NULL), ARGUMENT, "NULL");
    REFUSED(sinter_buffer_read(whole(f->apples), NULL), ARGUMENT, "NULL");
    REFUSED(sinter_kernel_create(f->pool, DESC(kernel, .wgsl = scale_wgsl), NULL), ARGUMENT, "NULL");
    REFUSED(sinter_kernel_get_info(f->scale, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_kernel_get_binding(f->scale, 0, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_graph_create(f->pool, NULL, NULL), ARGUMENT, "NULL");
    REFUSED(sinter_graph_read(f->graph, whole(f->apples), NULL), ARGUMENT, "NULL");
    REFUSED(sinter_plan_create(f->graph, NULL, NULL), ARGUMENT, "NULL");
    OK(sinter_plan_create(f->graph, NULL, &plan));
    REFUSED(sinter_plan_get_stats(plan, NULL), ARGUMENT, "NULL");
    OK(sinter_plan_release(plan));
    CHECK(step_count(f->graph) == 0);
}

const Test descriptor_tests[] = {
    TEST(zeros_mean_the_defaults),
    TEST(a_short_struct_size_is_refused),
    TEST(a_later_versions_fields_must_be_zero),
    TEST(a_later_versions_info_is_not_overrun),
    TEST(unknown_flags_and_reserved_fields_are_refused),
    TEST(null_descriptors_and_arrays_are_refused),
    TEST(null_outputs_are_refused),
    {NULL, NULL},
};
