// Every handle may be used from any thread, and each thread has its own last error.
#define _POSIX_C_SOURCE 200809L
#include "harness.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, ROUNDS = 25 };

static void on_threads(void *(*function)(void *), void *argument) {
    pthread_t threads[THREADS];
    int started = 0;
    while (started < THREADS && pthread_create(&threads[started], NULL, function, argument) == 0) {
        started++;
    }
    CHECK(started == THREADS);
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
}

static void *fail_on_pears(void *fixture) {
    const Fixture *f = fixture;
    CHECK(strcmp(sinter_last_error(), "") == 0);
    REFUSED(sinter_buffer_write(f->pears, BYTES, "word", 4), RANGE, "pears");
    return NULL;
}

static void the_last_error_is_per_thread_and_outlives_successes(Fixture *f) {
    REFUSED(sinter_buffer_write(f->apples, BYTES, "word", 4), RANGE, "apples");
    const char *message = sinter_last_error();
    on_threads(fail_on_pears, f);
    OK(sinter_buffer_write(f->apples, 0, "word", 4));
    CHECK(strstr(message, "apples") && strcmp(message, sinter_last_error()) == 0);
}

static void *run_own_frames(void *fixture) {
    const sinter_pool pool = ((const Fixture *)fixture)->pool;
    for (int round = 0; round < ROUNDS; round++) {
        const Fixture own = fixture_create(pool);
        uint32_t slot = 0;
        OK(record_scale(&own, whole(own.apples), whole(own.pears)));
        OK(record_scale(&own, whole(own.pears), whole(own.apples)));
        OK(sinter_graph_read(own.graph, whole(own.apples), &slot));
        const sinter_run run = submit_graph(own.graph);
        fixture_release(own);
        CHECK(run_counts(run, slot, 4, 9));
    }
    return NULL;
}

static void threads_share_a_pool(Fixture *f) { on_threads(run_own_frames, f); }

static void *submit_and_wait(void *plan) {
    for (int round = 0; round < ROUNDS; round++) {
        sinter_run run = {0};
        OK(sinter_plan_submit(*(sinter_plan *)plan, NULL, &run));
        OK(sinter_run_wait(run, SINTER_FOREVER));
        OK(sinter_run_release(run));
    }
    return NULL;
}

// Each run adds 1 to every word in two steps, so a run that is lost or interleaved with another shows in the total.
static void threads_share_a_plan(Fixture *f) {
    const uint32_t add_one[] = {1, 1};
    sinter_plan plan = {0};
    OK(sinter_graph_dispatch(f->graph,
                             DESC(dispatch, .kernel = f->scale, .groups = {1, 1, 1},
                                  BINDINGS(bind_range("input", whole(f->apples)), bind_range("output", whole(f->pears)),
                                           {.name = "params", .data = add_one, .data_size = sizeof add_one}))));
    OK(sinter_graph_copy(f->graph, whole(f->apples), whole(f->pears)));
    OK(sinter_plan_create(f->graph, NULL, &plan));
    on_threads(submit_and_wait, &plan);
    CHECK(range_counts(whole(f->apples), THREADS * ROUNDS, 1));
    OK(sinter_plan_release(plan));
}

typedef struct {
    const Fixture *fixture;
    sinter_plan plan;
    sinter_parameter input, params;
    sinter_kernel twin;
} Changing;

// Runs the plan on a buffer and a bias of its own, and resizes that and a buffer of the plan's meanwhile.
static void *change_and_submit(void *shared) {
    const Changing *c = shared;
    const Fixture own = fixture_create(c->fixture->pool);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        const uint32_t params[] = {2, (uint32_t)own.apples.id % 1000 + round};
        const sinter_argument arguments[] = {{c->input, {.range = part(own.apples, 0, BYTES)}},
                                             {c->params, {.data = params, .size = sizeof params}}};
        sinter_run run = {0};
        OK(sinter_plan_submit(c->plan, DESC(submit, .arguments = arguments, .argument_count = 2), &run));
        OK(sinter_buffer_resize(round % 5 ? own.apples : c->fixture->pears, BYTES + 4 * round));
        CHECK(run_counts(run, 0, params[1], 2));
        // Another thread may have replaced that kernel already.
        const sinter_status status = round % 2 ? sinter_plan_replace_kernel(c->plan, c->fixture->scale, c->twin)
                                               : sinter_plan_replace_kernel(c->plan, c->twin, c->fixture->scale);
        CHECK(status == SINTER_OK || status == SINTER_ERROR_ARGUMENT);
    }
    fixture_release(own);
    return NULL;
}

static void threads_change_a_plan(Fixture *f) {
    const uint32_t first[] = {1, 0};
    Changing c = {.fixture = f};
    sinter_buffer input = {0}, params = {0};
    uint32_t slot = 0;
    OK(sinter_kernel_create(
        f->pool, DESC(kernel, .wgsl = scale_wgsl, .flags = SINTER_KERNEL_PRECISE | SINTER_KERNEL_DEFERRED), &c.twin));
    OK(sinter_parameter_create(
        f->pool, DESC(parameter, .kind = SINTER_PARAMETER_RANGE, .value.range = whole(f->apples)), &c.input));
    OK(sinter_parameter_create(
        f->pool, DESC(parameter, .kind = SINTER_PARAMETER_BYTES, .value = {.data = first, .size = sizeof first}),
        &c.params));
    OK(sinter_parameter_get_buffer(c.input, &input));
    OK(sinter_parameter_get_buffer(c.params, &params));
    OK(sinter_graph_dispatch(f->graph,
                             DESC(dispatch, .kernel = f->scale, .groups = {1, 1, 1},
                                  BINDINGS(bind_range("input", whole(input)), bind_range("output", whole(f->pears)),
                                           bind_range("params", whole(params))))));
    OK(sinter_graph_read(f->graph, part(f->pears, 0, BYTES), &slot));
    OK(sinter_plan_create(f->graph, DESC(plan, .flags = SINTER_PLAN_BACKGROUND), &c.plan));
    on_threads(change_and_submit, &c);
    OK(sinter_plan_wait(c.plan, SINTER_FOREVER));
    OK(sinter_plan_release(c.plan));
    OK(sinter_kernel_release(c.twin));
    OK(sinter_buffer_release(input));
    OK(sinter_buffer_release(params));
    OK(sinter_parameter_release(c.input));
    OK(sinter_parameter_release(c.params));
}

static void *record_steps(void *fixture) {
    const Fixture *f = fixture;
    for (int round = 0; round < ROUNDS; round++) {
        OK(record_scale(f, whole(f->apples), whole(f->pears)));
    }
    return NULL;
}

static void threads_share_a_graph(Fixture *f) {
    on_threads(record_steps, f);
    CHECK(step_count(f->graph) == THREADS * ROUNDS);
}

static void *wait_for_last_word(void *run) {
    const void *data = NULL;
    size_t size = 0;
    OK(sinter_run_wait(*(sinter_run *)run, SINTER_FOREVER));
    OK(sinter_run_result(*(sinter_run *)run, 0, &data, &size));
    CHECK(size == BYTES && ((const uint32_t *)data)[WORDS - 1] == WORDS - 1);
    return NULL;
}

static void threads_share_a_run(Fixture *f) {
    sinter_run run = {0};
    OK(sinter_buffer_read(whole(f->apples), &run));
    on_threads(wait_for_last_word, &run);
    OK(sinter_run_release(run));
}

static void *run_frames_in_own_pool(void *unused) {
    Fixture own = {0};
    OK(sinter_pool_create(NULL, &own.pool));
    run_own_frames(&own);
    OK(sinter_pool_release(own.pool));
    return unused;
}

// The build sets STACK_KIB. Under a checker, which takes stack of its own, SINTER_TEST_STACK_KIB gives more.
static void a_small_stack_is_enough(Fixture *f) {
    const char *given = getenv("SINTER_TEST_STACK_KIB");
    const long size = 1024 * (given ? atol(given) : STACK_KIB);
    pthread_attr_t small;
    pthread_t thread;
    CHECK(pthread_attr_init(&small) == 0 &&
          pthread_attr_setstacksize(&small, size < PTHREAD_STACK_MIN ? PTHREAD_STACK_MIN : size) == 0);
    CHECK(pthread_create(&thread, &small, run_frames_in_own_pool, f) == 0 && pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&small);
}

const Test thread_tests[] = {
    TEST(the_last_error_is_per_thread_and_outlives_successes),
    TEST(threads_share_a_pool),
    TEST(threads_share_a_plan),
    TEST(threads_change_a_plan),
    TEST(threads_share_a_graph),
    TEST(threads_share_a_run),
    TEST(a_small_stack_is_enough),
    {NULL, NULL},
};
