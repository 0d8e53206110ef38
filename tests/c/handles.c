// Stale and foreign handles, and the order of release. refusals.py passes wrong handles to every function.
#include "harness.h"

typedef enum { POOL, BUFFER, KERNEL, GRAPH, PLAN, RUN, KINDS } Kind;

static sinter_status release(Kind kind, uint64_t id) {
    switch (kind) {
    case POOL:
        return sinter_pool_release((sinter_pool){id});
    case BUFFER:
        return sinter_buffer_release((sinter_buffer){id});
    case KERNEL:
        return sinter_kernel_release((sinter_kernel){id});
    case GRAPH:
        return sinter_graph_release((sinter_graph){id});
    case PLAN:
        return sinter_plan_release((sinter_plan){id});
    default:
        return sinter_run_release((sinter_run){id});
    }
}

// Makes a new pool with one handle of each kind. Its run is pending, and reads 1, 4, 7... into slot 0.
static void create_one_of_each(uint64_t ids[KINDS]) {
    sinter_pool pool = {0};
    sinter_plan plan = {0};
    sinter_run run = {0};
    OK(sinter_pool_create(NULL, &pool));
    const Fixture f = fixture_create(pool);
    OK(record_scale(&f, whole(f.apples), whole(f.pears)));
    OK(sinter_graph_read(f.graph, whole(f.pears), &(uint32_t){0}));
    OK(sinter_buffer_release(f.apples));
    OK(sinter_plan_create(f.graph, NULL, &plan));
    OK(sinter_plan_submit(plan, NULL, &run));
    memcpy(ids, (uint64_t[KINDS]){pool.id, f.pears.id, f.scale.id, f.graph.id, plan.id, run.id}, KINDS * sizeof *ids);
}

static void release_all(const uint64_t ids[KINDS]) {
    for (Kind kind = 0; kind < KINDS; kind++) {
        OK(release(kind, ids[kind]));
    }
}

static void released_handles_stay_stale_when_new_objects_follow(Fixture *f) {
    (void)f;
    uint64_t stale[KINDS], fresh[KINDS];
    create_one_of_each(stale);
    release_all(stale);
    create_one_of_each(fresh);
    for (Kind kind = 0; kind < KINDS; kind++) {
        CHECK(release(kind, stale[kind]) == SINTER_ERROR_HANDLE);
    }
    release_all(fresh);
}

static void handles_of_another_pool_are_refused(Fixture *f) {
    uint64_t ids[KINDS];
    create_one_of_each(ids);
    const sinter_range foreign = whole((sinter_buffer){ids[BUFFER]});
    REFUSED(record_scale(f, whole(f->apples), foreign), HANDLE, "harvest", "pears", "pool");
    REFUSED(sinter_graph_copy(f->graph, foreign, whole(f->apples)), HANDLE, "pears", "pool");
    REFUSED(sinter_graph_copy(f->graph, whole(f->apples), foreign), HANDLE, "pears", "pool");
    REFUSED(sinter_graph_fill(f->graph, foreign, 0), HANDLE, "pears", "pool");
    REFUSED(sinter_graph_read(f->graph, foreign, &(uint32_t){0}), HANDLE, "pears", "pool");
    REFUSED(sinter_graph_dispatch(f->graph, DESC(dispatch, .kernel = f->scale, .indirect = part(foreign.buffer, 0, 12),
                                                 BINDINGS(bind_range("input", whole(f->apples)),
                                                          bind_range("output", whole(f->pears)), bind_params()))),
            HANDLE, "pears", "pool");
    const Fixture mixed = {.graph = f->graph, .scale = {ids[KERNEL]}};
    REFUSED(record_scale(&mixed, whole(f->apples), whole(f->pears)), HANDLE, "scale.wgsl", "pool");
    const sinter_write write = {f->apples, 0, "word", 4};
    REFUSED(sinter_plan_submit((sinter_plan){ids[PLAN]}, DESC(submit, .writes = &write, .write_count = 1), NULL),
            HANDLE, "apples", "pool");
    CHECK(step_count(f->graph) == 0);
    CHECK(range_counts(whole(f->apples), 0, 1));
    release_all(ids);
}

// Each kind in turn is the last one left, with the others released forwards and backwards, and must still work.
static void any_order_of_release_works(Fixture *f) {
    (void)f;
    for (int round = 0; round < 2 * KINDS; round++) {
        const Kind last = round % KINDS;
        const int stride = round < KINDS ? 1 : KINDS - 1;
        uint64_t ids[KINDS];
        create_one_of_each(ids);
        for (int i = 1; i < KINDS; i++) {
            const Kind kind = (last + i * stride) % KINDS;
            OK(release(kind, ids[kind]));
        }
        const uint64_t id = ids[last];
        sinter_run run = {0};
        switch (last) {
        case POOL:
            fixture_release(fixture_create((sinter_pool){id}));
            break;
        case BUFFER:
            CHECK(range_counts(whole((sinter_buffer){id}), 1, 3));
            break;
        case KERNEL:
            OK(sinter_kernel_get_info((sinter_kernel){id}, &SIZED(sinter_kernel_info)));
            break;
        case GRAPH:
            CHECK(run_counts(submit_graph((sinter_graph){id}), 0, 1, 3));
            break;
        case PLAN:
            OK(sinter_plan_submit((sinter_plan){id}, NULL, &run));
            CHECK(run_counts(run, 0, 1, 3));
            break;
        default:
            CHECK(run_counts((sinter_run){id}, 0, 1, 3)); // This releases the run.
            continue;
        }
        OK(release(last, id));
    }
}

const Test handle_tests[] = {
    TEST(released_handles_stay_stale_when_new_objects_follow),
    TEST(handles_of_another_pool_are_refused),
    TEST(any_order_of_release_works),
    {NULL, NULL},
};
