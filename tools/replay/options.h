// The command line of sinter-replay.
#ifndef OPTIONS_H
#define OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

// What was not given is NULL, 0 or false.
typedef struct {
    const char *file, *devices, *html, *json, *trace, *code, *cache;
    uint64_t frames, tune_seconds, limit_mebibytes;
    bool check, time, explain, unfused, quiet;
} Options;

// Ends the process if the arguments are not valid, or ask for help.
Options parse_options(int argc, char **argv);

#endif
