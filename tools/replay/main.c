// sinter-replay: runs a captured frame, and times, explains, tunes or compiles it.
#include "options.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DESC(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

// A plan has its final form, such as a CUDA graph, after so many runs.
enum { WARM_UPS = 3 };

typedef struct {
    sinter_pool pool;
    sinter_capture capture;
    sinter_capture_info info;
    sinter_graph graph;
} Frame;

// What a run leaves: a hash of its reads, and the checksum of the buffers and images.
typedef struct {
    uint32_t reads, contents;
} Outcome;

// Lists the reports of one run, and tells whether it had no fault.
static bool check(sinter_plan plan) {
    sinter_run run;
    uint32_t count;
    progress("checking it");
    require(sinter_plan_submit(plan, NULL, &run));
    const sinter_status status = sinter_run_wait(run, SINTER_FOREVER);
    require(status == SINTER_ERROR_CHECK ? SINTER_OK : status);
    require(sinter_run_get_report_count(run, &count));
    for (uint32_t i = 0; i < count; i++) {
        sinter_report report = {.struct_size = sizeof report};
        require(sinter_run_get_report(run, i, &report));
        print_text(stdout, report.message);
        putchar('\n');
    }
    puts(status == SINTER_OK ? "the checks found no fault" : "the checks found faults");
    require(sinter_run_release(run));
    return status == SINTER_OK;
}

static Frame load(const Options *options) {
    Frame frame = {.info = {.struct_size = sizeof frame.info}};
    progress("opening the devices");
    // Nothing is to be evicted from a cache that is being filled.
    require(sinter_pool_create(DESC(sinter_pool_desc, .flags = options->check ? SINTER_POOL_CHECK_ALL : 0,
                                    .devices = options->devices, .cache_folder = options->cache,
                                    .cache_limit = UINT64_MAX, .log = show_log),
                               &frame.pool));
    progress("loading %s", options->file);
    require(sinter_capture_open(
        frame.pool, DESC(sinter_capture_desc, .path = options->file, .limit = options->limit_mebibytes << 20),
        &frame.capture));
    require(sinter_capture_get_info(frame.capture, &frame.info));
    require(sinter_capture_get_graph(frame.capture, &frame.graph));
    fputs("frame \"", stdout);
    print_text(stdout, frame.info.label);
    printf("\", with %" PRIu64 " bytes of contents, saved by ", frame.info.contents_size);
    print_text(stdout, frame.info.made_by);
    putchar('\n');
    if (frame.info.left_out) {
        printf("%" PRIu64 " of its buffers and images could not be read, and hold zeros\n", frame.info.left_out);
    }
    return frame;
}

// The program that saved it may have compiled its fusions earlier, so here they may always be compiled.
static sinter_plan make_plan(const Frame *frame, bool fused) {
    const uint64_t flags = frame->info.plan_flags & (SINTER_PLAN_EAGER | SINTER_PLAN_FROZEN);
    sinter_plan plan;
    progress("planning it %s", fused ? "fused" : "unfused");
    require(sinter_capture_restore(frame->capture, SINTER_FOREVER));
    require(sinter_plan_create(frame->graph, DESC(sinter_plan_desc, .flags = fused ? flags : SINTER_PLAN_NO_FUSION),
                               &plan));
    return plan;
}

static uint64_t launches(sinter_plan plan) {
    sinter_plan_stats stats = {.struct_size = sizeof stats};
    require(sinter_plan_get_stats(plan, &stats));
    return stats.launches + stats.transfer_launches;
}

// Runs the frame from its saved contents. Gives the finished run, and the seconds from its submit to its end.
static sinter_run run_once(const Frame *frame, sinter_plan plan, uint64_t flags, double *seconds) {
    sinter_run run;
    require(sinter_capture_restore(frame->capture, SINTER_FOREVER));
    const double start = now();
    require(sinter_plan_submit(plan, DESC(sinter_submit_desc, .flags = flags), &run));
    require(sinter_run_wait(run, SINTER_FOREVER));
    *seconds = now() - start;
    return run;
}

static void run_often(const Frame *frame, sinter_plan plan, uint64_t flags, int times) {
    for (int i = 0; i < times; i++) {
        require(sinter_run_release(run_once(frame, plan, flags, &(double){0})));
    }
}

static Outcome outcome(const Frame *frame, sinter_plan plan) {
    const sinter_run run = run_once(frame, plan, 0, &(double){0});
    Outcome found = {.reads = 2166136261u}; // FNV-1a
    for (uint32_t slot = 0; slot < frame->info.slot_count; slot++) {
        const void *data;
        size_t size;
        require(sinter_run_result(run, slot, &data, &size));
        for (size_t i = 0; i < size; i++) {
            found.reads = (found.reads ^ ((const unsigned char *)data)[i]) * 16777619u;
        }
    }
    require(sinter_run_release(run));
    require(sinter_capture_checksum(frame->capture, SINTER_FOREVER, &found.contents));
    return found;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The two plans take turns, so that whatever else the machine does slows both alike.
static void time_both(const Frame *frame, const sinter_plan plans[2], size_t frames) {
    double *seconds = allocate(2 * frames * sizeof *seconds);
    progress("timing %zu frames of each", frames);
    const Outcome unfused = outcome(frame, plans[0]), fused = outcome(frame, plans[1]);
    for (size_t i = 0; i < 2; i++) {
        run_often(frame, plans[i], 0, WARM_UPS);
    }
    for (size_t i = 0; i < 2 * frames; i++) {
        progress_in("frame", i / 2, frames);
        require(sinter_run_release(run_once(frame, plans[i % 2], 0, &seconds[i % 2 * frames + i / 2])));
    }
    for (size_t i = 0; i < 2; i++) {
        double *own = seconds + i * frames;
        qsort(own, frames, sizeof *own, compare_times);
        printf("%-8s %" PRIu64 " launches, median %.3f ms, from %.3f to %.3f ms\n",
               i ? "fused:" : "unfused:", launches(plans[i]), 1e3 * own[frames / 2], 1e3 * own[0],
               1e3 * own[frames - 1]);
    }
    const bool is_same = fused.reads == unfused.reads && fused.contents == unfused.contents;
    printf("fused is %.2f times as fast, and gives %s\n", seconds[frames / 2] / seconds[frames + frames / 2],
           is_same ? "the same bits" : "other bits, as floats and the order of atomics may");
    free(seconds);
}

static void tune(const Frame *frame, sinter_plan plan, uint64_t seconds) {
    sinter_tune_stats stats = {.struct_size = sizeof stats};
    progress("tuning for up to %" PRIu64 " s", seconds);
    require(sinter_capture_restore(frame->capture, SINTER_FOREVER));
    require(sinter_plan_tune(plan, seconds * 1000000000, &stats));
    if (stats.changed) {
        printf("tuned from %.3f to %.3f ms\n", 1e-6 * stats.before_ns, 1e-6 * stats.after_ns);
    } else {
        puts("tuning found nothing faster in its time");
    }
}

// Without a path it goes to the standard output.
static void explain(sinter_plan plan, uint32_t format, const char *path) {
    size_t size;
    require(sinter_plan_explain(plan, format, NULL, 0, &size));
    char *text = allocate(size);
    require(sinter_plan_explain(plan, format, text, size, &size));
    if (path) {
        write_file(path, text, size - 1);
    } else {
        printf("\n%s", text);
    }
    free(text);
}

// The frames follow each other as in a program, each from the contents that the one before left.
static void trace(const Frame *frame, sinter_plan plan, uint64_t frames, const char *path) {
    sinter_run earlier = {0};
    progress("tracing %" PRIu64 " frames", frames);
    require(sinter_capture_restore(frame->capture, SINTER_FOREVER));
    require(sinter_pool_begin_trace(frame->pool));
    for (uint64_t i = 0; i < frames; i++) {
        sinter_run run;
        progress_in("frame", i, frames);
        require(sinter_plan_submit(plan, NULL, &run));
        require(i > 0 ? sinter_run_wait(earlier, SINTER_FOREVER) : SINTER_OK);
        require(sinter_run_release(earlier));
        earlier = run;
    }
    require(sinter_run_release(earlier));
    require(sinter_pool_end_trace(frame->pool, path, SINTER_FOREVER));
}

static void write_code(sinter_plan plan, const char *folder) {
    const size_t room = strlen(folder) + 32;
    char *path = allocate(room);
    const uint64_t count = launches(plan);
    progress("writing the launches' code");
    uint32_t launch = 0;
    // A batch of indirect dispatches counts as two launches in the figures, but has one number.
    for (; sinter_plan_get_launch(plan, launch, NULL, NULL, 0, &(size_t){0}) == SINTER_OK; launch++) {
        size_t size;
        uint32_t language;
        progress_in("launch", launch, count);
        require(sinter_plan_get_launch_code(plan, launch, &language, NULL, 0, &size));
        char *code = allocate(size);
        require(sinter_plan_get_launch_code(plan, launch, NULL, code, size, &size));
        const char *extension = language == SINTER_CODE_SPIRV ? "spv" : language == SINTER_CODE_PTX ? "ptx" : "cu";
        snprintf(path, room, "%s/launch-%" PRIu32 ".%s", folder, launch, extension);
        write_file(path, code, size);
        free(code);
    }
    printf("wrote the code of %" PRIu32 " launches to %s\n", launch, folder);
    free(path);
}

// Does all that the options ask for, but for checking.
static void replay(const Frame *frame, const Options *options, bool is_fused) {
    // The unfused plan and the fused one. A cache needs both, for a fusion that does not load.
    sinter_plan plans[2] = {{0}};
    for (int fused = 0; fused < 2; fused++) {
        if (fused == is_fused || options->time || options->cache) {
            plans[fused] = make_plan(frame, fused);
        }
    }
    const sinter_plan plan = plans[is_fused];
    if (options->tune_seconds) {
        tune(frame, plan, options->tune_seconds);
    }

    progress("running it");
    const Outcome found = outcome(frame, plan);
    printf("ran in %" PRIu64 " launches; checksums: %08" PRIx32 " for %" PRIu32 " reads, %08" PRIx32
           " for the buffers and images\n",
           launches(plan), found.reads, frame->info.slot_count, found.contents);
    if (options->time) {
        time_both(frame, plans, (size_t)options->frames);
    }
    if (options->trace) {
        trace(frame, plan, options->frames, options->trace);
    }
    if (options->explain || options->html || options->json) {
        progress("measuring it");
        run_often(frame, plan, SINTER_SUBMIT_MEASURE, WARM_UPS);
    }
    if (options->html) {
        explain(plan, SINTER_EXPLAIN_HTML, options->html);
    }
    if (options->json) {
        explain(plan, SINTER_EXPLAIN_JSON, options->json);
    }
    if (options->code) {
        write_code(plan, options->code);
    }
    if (options->explain) {
        explain(plan, SINTER_EXPLAIN_TEXT, NULL);
    }
    for (int fused = 0; fused < 2; fused++) {
        require(sinter_plan_release(plans[fused]));
    }
}

int main(int argc, char **argv) {
    const Options options = parse_options(argc, argv);
    start_progress(options.quiet);
    const Frame frame = load(&options);
    const bool is_fused = !options.unfused && !(frame.info.plan_flags & SINTER_PLAN_NO_FUSION);
    bool is_good = true;
    if (options.check) {
        const sinter_plan plan = make_plan(&frame, is_fused);
        is_good = check(plan);
        require(sinter_plan_release(plan));
    } else {
        replay(&frame, &options, is_fused);
    }
    require(sinter_graph_release(frame.graph));
    require(sinter_capture_release(frame.capture));
    require(sinter_pool_release(frame.pool));
    return fflush(stdout) != 0 || !is_good;
}
