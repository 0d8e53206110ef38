// What sinter-replay tells its user: progress and failures on the standard error, and results in files.
#ifndef REPORT_H
#define REPORT_H

#include <sinter.h>
#include <stdbool.h>
#include <stdio.h>

// Seconds on a steady clock.
double now(void);

// Starts the clock that lines of progress have. If `quiet`, only warnings are shown.
void start_progress(bool quiet);
void progress(const char *format, ...);
// The same for one of many rounds, but only if there has been no line for a second.
void progress_in(const char *what, uint64_t done, uint64_t all);
// A sinter_log_callback.
void show_log(void *user, uint32_t level, const char *line);

// Prints a file's text without its control characters, which a terminal would obey.
void print_text(FILE *to, const char *text);

// These end the process if they fail.
void require(sinter_status status);
void *allocate(size_t size);
void write_file(const char *path, const void *data, size_t size);

#endif
