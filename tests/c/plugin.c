// A plug-in that uses sinter, for reload.c.
#include "harness.h"

// sinter keeps closed devices for later pools, so it holds as many as were ever open at once. A device whose last run
// is pending overlaps with the next round's, and that must not look like growth.
static void open_the_most_devices(void) {
    sinter_pool pools[3] = {{0}};
    for (size_t i = 0; i < COUNT(pools); i++) {
        OK(sinter_pool_create(NULL, &pools[i]));
    }
    for (size_t i = 0; i < COUNT(pools); i++) {
        OK(sinter_pool_release(pools[i]));
    }
}

// Runs a frame in a new pool. It leaves a failure's message behind, and in odd rounds a pending run. Returns the number
// of failed checks.
int plugin_run(int round) {
    if (round == 0) {
        open_the_most_devices();
    }
    sinter_pool pool = {0};
    uint32_t slot = 0;
    OK(sinter_pool_create(NULL, &pool));
    const Fixture f = fixture_create(pool);
    OK(record_scale(&f, whole(f.apples), whole(f.pears)));
    OK(sinter_graph_read(f.graph, whole(f.pears), &slot));
    CHECK(run_counts(submit_graph(f.graph), slot, 1, 3));
    REFUSED(sinter_buffer_write(f.apples, BYTES, "word", 4), RANGE, "apples");
    if (round % 2) {
        OK(sinter_run_release(submit_graph(f.graph)));
    }
    fixture_release(f);
    OK(sinter_pool_release(pool));
    return failed_checks();
}
