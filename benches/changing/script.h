// Reads the scripts that benches/workloads/script.py writes, where their format is described.
#ifndef SCRIPT_H
#define SCRIPT_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BUFFER, KERNEL, PARAMETER, GRAPH, DISPATCH, SWITCH, PLAN, FRAME, START, READ };
enum { MOST_OBJECTS = 4096, MOST_VALUES = 1024, VALUE_WORDS = 4 };

// All of the one file that a player is given.
static inline const uint64_t *load_script(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    void *bytes = size > 0 ? malloc((size_t)size) : NULL;
    if (!bytes || fseek(file, 0, SEEK_SET) != 0 || fread(bytes, (size_t)size, 1, file) != 1) {
        fprintf(stderr, "usage: %s SCRIPT\n", argv[0]);
        exit(2);
    }
    fclose(file);
    return (const uint64_t *)bytes;
}

static inline const char *bytes_at(const uint64_t *script, uint64_t offset) {
    return offset ? (const char *)script + offset : NULL;
}

static inline double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static inline void print_words(const uint32_t *words, size_t count) {
    printf("read");
    for (size_t index = 0; index < count; index++) {
        printf(" %u", (unsigned)words[index]);
    }
    printf("\n");
}

#endif
