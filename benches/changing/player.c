// Plays a script of changing frames through sinter.h.
#define _POSIX_C_SOURCE 200809L
#include "script.h"

#include <sinter.h>

#define DESC(kind, ...) (&(sinter_##kind##_desc){.struct_size = sizeof(sinter_##kind##_desc), __VA_ARGS__})

static const uint64_t *script;
static sinter_pool pool;
static sinter_buffer buffers[MOST_OBJECTS];
static sinter_kernel kernels[MOST_OBJECTS];
static sinter_parameter parameters[MOST_OBJECTS];
static sinter_graph graphs[2];
static sinter_plan plans[2];
static double began;

static void require(sinter_status status) {
    if (status != SINTER_OK) {
        fprintf(stderr, "%s\n", sinter_last_error());
        exit(1);
    }
}

static void show_warning(void *user, uint32_t level, const char *line) {
    if (level == SINTER_LOG_WARNING) {
        fprintf(user, "%s\n", line);
    }
}

static sinter_value value_at(const uint64_t *w) {
    switch (w[0]) {
    case SINTER_PARAMETER_RANGE:
        return (sinter_value){.range = {buffers[w[1]], w[2], w[3]}};
    case SINTER_PARAMETER_BYTES:
        return (sinter_value){.data = bytes_at(script, w[1]), .size = w[2]};
    default:
        return (sinter_value){.counts = {(uint32_t)w[1], (uint32_t)w[2], (uint32_t)w[3]}};
    }
}

static void dispatch(const uint64_t *w, const uint64_t *end) {
    static sinter_binding bindings[MOST_VALUES];
    uint32_t count = 0;
    for (const uint64_t *next = w + 8; next < end; next += VALUE_WORDS, count++) {
        const sinter_value value = value_at(next);
        bindings[count] = (sinter_binding){NULL, 0, count, value.range, value.data, value.size};
    }
    require(sinter_graph_dispatch(graphs[w[0]],
                                  DESC(dispatch, .kernel = kernels[w[1]],
                                       .groups = {(uint32_t)w[2], (uint32_t)w[3], (uint32_t)w[4]},
                                       .counts = parameters[w[5]], .indirect = {buffers[w[6]], w[7], w[6] ? 12 : 0},
                                       .bindings = bindings, .binding_count = count)));
}

static void frame(const uint64_t *w, const uint64_t *end) {
    static sinter_argument arguments[MOST_VALUES];
    size_t count = 0;
    for (const uint64_t *next = w + 1; next < end; next += 1 + VALUE_WORDS) {
        arguments[count++] = (sinter_argument){parameters[next[0]], value_at(next + 1)};
    }
    sinter_run run;
    require(sinter_plan_submit(plans[w[0]], DESC(submit, .arguments = arguments, .argument_count = count), &run));
    const double submitted = microseconds();
    require(sinter_run_wait(run, SINTER_FOREVER));
    require(sinter_run_release(run));
    printf("frame %.2f %.2f\n", submitted - began, microseconds() - began);
    began = microseconds();
}

static void show_buffer(sinter_buffer buffer) {
    sinter_run run;
    const void *data;
    size_t size;
    require(sinter_buffer_read((sinter_range){buffer, 0, SINTER_WHOLE_SIZE}, &run));
    require(sinter_run_wait(run, SINTER_FOREVER));
    require(sinter_run_result(run, 0, &data, &size));
    print_words(data, size / 4);
    require(sinter_run_release(run));
}

static void play(uint64_t command, const uint64_t *w, const uint64_t *end) {
    switch (command) {
    case BUFFER:
        require(sinter_buffer_create(
            pool, DESC(buffer, .size = w[1], .data = bytes_at(script, w[2]), .flags = w[3] ? SINTER_BUFFER_SCRATCH : 0),
            &buffers[w[0]]));
        break;
    case KERNEL:
        require(sinter_kernel_create(pool,
                                     DESC(kernel, .wgsl = bytes_at(script, w[1]), .constant_count = w[2] != 0,
                                          .constants = &(sinter_constant){bytes_at(script, w[2]), (double)w[3]}),
                                     &kernels[w[0]]));
        break;
    case PARAMETER:
        require(sinter_parameter_create(
            pool, DESC(parameter, .max_size = w[1], .kind = (uint32_t)w[2], .value = value_at(w + 2)),
            &parameters[w[0]]));
        require(sinter_parameter_get_buffer(parameters[w[0]], &buffers[w[0]]));
        break;
    case GRAPH:
        require(sinter_graph_release(graphs[w[0]]));
        require(sinter_graph_create(pool, NULL, &graphs[w[0]]));
        break;
    case DISPATCH:
        dispatch(w, end);
        break;
    case SWITCH:
        require(sinter_graph_repeat(graphs[0], DESC(repeat, .flags = SINTER_REPEAT_FIXED, .body = graphs[1],
                                                    .max_count = 1, .counts = parameters[w[0]])));
        break;
    case PLAN: {
        // The old plan goes last, so that the pool keeps the programs that the two share.
        const sinter_plan old = plans[w[0]];
        require(sinter_plan_create(graphs[0], DESC(plan, .flags = w[1]), &plans[w[0]]));
        require(sinter_plan_release(old));
        break;
    }
    case FRAME:
        frame(w, end);
        break;
    case START:
        require(sinter_plan_wait(plans[0], SINTER_FOREVER));
        began = microseconds();
        break;
    default:
        show_buffer(buffers[w[0]]);
    }
}

int main(int argc, char **argv) {
    script = load_script(argc, argv);
    require(sinter_pool_create(DESC(pool, .log = show_warning, .log_user = stderr), &pool));
    for (const uint64_t *w = script + script[0], *end = script + script[1]; w < end; w += 2 + w[1]) {
        play(w[0], w + 2, w + 2 + w[1]);
    }
    return 0;
}
