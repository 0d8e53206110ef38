#define _POSIX_C_SOURCE 200809L
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef _WIN32
#include <windows.h>
#endif

static bool is_quiet;
static double started, last_line;

double now(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#endif
}

static char visible(char byte) { return (unsigned char)byte < ' ' || byte == 0x7f ? ' ' : byte; }

void print_text(FILE *to, const char *text) {
    for (; *text; text++) {
        fputc(visible(*text), to);
    }
}

// It makes one call, so that the lines of several threads do not mix.
static void show(const char *prefix, const char *text) {
    char line[1024];
    snprintf(line, sizeof line, "%s", text);
    for (char *byte = line; *byte; byte++) {
        *byte = visible(*byte);
    }
    fprintf(stderr, "[%6.1f s] %s%s\n", now() - started, prefix, line);
}

void start_progress(bool quiet) {
    is_quiet = quiet;
    started = now();
}

void progress(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fflush(stdout);
    last_line = now();
    if (!is_quiet) {
        show("", line);
    }
}

void progress_in(const char *what, uint64_t done, uint64_t all) {
    if (now() - last_line >= 1) {
        progress("  %s %" PRIu64 " of %" PRIu64, what, done + 1, all);
    }
}

void show_log(void *user, uint32_t level, const char *line) {
    (void)user;
    if (level != SINTER_LOG_INFO || !is_quiet) {
        show(level == SINTER_LOG_INFO ? "  " : "warning: ", line);
    }
}

void require(sinter_status status) {
    if (status != SINTER_OK) {
        fputs("sinter-replay: ", stderr);
        print_text(stderr, sinter_last_error());
        fputc('\n', stderr);
        exit(1);
    }
}

void *allocate(size_t size) {
    void *memory = malloc(size + 1);
    if (!memory) {
        fprintf(stderr, "sinter-replay: there is no memory for %zu bytes\n", size);
        exit(1);
    }
    return memory;
}

void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
        fprintf(stderr, "sinter-replay: \"%s\" cannot be written: %s\n", path, strerror(errno));
        exit(1);
    }
}
