// A plug-in that uses sinter, for reload.c.
#include "harness.h"

// Runs a frame in a new pool, and leaves a failure's message and a pending run behind. Returns the failed checks.
int plugin_run(void) {
    sinter_pool pool = {0};
    uint32_t slot = 0;
    OK(sinter_pool_create(NULL, &pool));
    const Fixture f = fixture_create(pool);
    OK(record_scale(&f, whole(f.apples), whole(f.pears)));
    OK(sinter_graph_read(f.graph, whole(f.pears), &slot));
    CHECK(run_counts(submit_graph(f.graph), slot, 1, 3));
    REFUSED(sinter_buffer_write(f.apples, BYTES, "word", 4), RANGE, "apples");
    OK(sinter_run_release(submit_graph(f.graph)));
    fixture_release(f);
    OK(sinter_pool_release(pool));
    return failed_checks();
}
