// What every test of the C ABI shares: checks, and a pool with a few objects in it.
#ifndef HARNESS_H
#define HARNESS_H

#include <sinter.h>
#include <stdbool.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// A pointer to a descriptor or an info struct, with its struct_size set.
#define DESC(kind, ...) (&(sinter_##kind##_desc){.struct_size = sizeof(sinter_##kind##_desc), __VA_ARGS__})
#define SIZED(type) ((type){.struct_size = sizeof(type)})

// Designators for a dispatch's bindings.
#define BINDINGS(...)                                                                                                  \
    .bindings = (sinter_binding[]){__VA_ARGS__}, .binding_count = COUNT(((sinter_binding[]){__VA_ARGS__}))

// A failed check reports its place, and the test goes on. All of them may be used from any thread.
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) check_status(call, SINTER_OK, (const char *[]){NULL}, __FILE__, __LINE__)
// The call must return SINTER_ERROR_<kind>, with a message that holds each of the strings.
#define REFUSED(call, kind, ...)                                                                                       \
    check_status(call, SINTER_ERROR_##kind, (const char *[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)

void check(bool passed, const char *text, const char *file, int line);
void check_status(sinter_status got, sinter_status expected, const char **parts, const char *file, int line);
int failed_checks(void);

enum { WORDS = 16, BYTES = 4 * WORDS };

typedef struct {
    sinter_pool pool;
    sinter_buffer apples; // "apples": WORDS words, counting from 0.
    sinter_buffer pears;  // "pears": WORDS zeros.
    sinter_kernel scale;  // "scale.wgsl": output[i] = input[i] * params.factor + params.bias, for WORDS invocations.
    sinter_graph graph;   // "orchard": empty.
} Fixture;

extern const char scale_wgsl[];

Fixture fixture_create(sinter_pool pool);
// Releases all but the pool.
void fixture_release(Fixture fixture);

sinter_range whole(sinter_buffer buffer);
sinter_range part(sinter_buffer buffer, uint64_t offset, uint64_t size);
sinter_binding bind_range(const char *name, sinter_range range);
// Binds `params` to a factor of 3 and a bias of 1.
sinter_binding bind_params(void);
// Records the dispatch "harvest", of the fixture's kernel with those params, into the fixture's graph.
sinter_status record_scale(const Fixture *fixture, sinter_range input, sinter_range output);

uint64_t step_count(sinter_graph graph);
// Plans the graph and submits it once.
sinter_run submit_graph(sinter_graph graph);
// Waits for the run, compares word i of a result with first + i * step, and releases the run.
bool run_counts(sinter_run run, uint32_t slot, uint32_t first, uint32_t step);
bool range_counts(sinter_range range, uint32_t first, uint32_t step);

typedef struct {
    const char *name;
    void (*run)(Fixture *fixture);
} Test;

#define TEST(function)                                                                                                 \
    { #function, function }

// Each suite ends with an entry whose name is NULL.
extern const Test binding_tests[], descriptor_tests[], device_tests[], float_tests[], fusion_tests[], handle_tests[],
    kernel_tests[], locale_tests[], range_tests[], run_tests[], thread_tests[];

#endif
