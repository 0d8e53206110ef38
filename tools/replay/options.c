#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: sinter-replay FILE [OPTION...]\n"
    "Runs a frame that sinter_plan_capture or SINTER_CAPTURE has saved, and prints checksums of its results.\n\n"
    "  --devices LIST   run on these, such as cuda:0 or wgpu:1, and not on the best device\n"
    "  --unfused        plan it without fusion\n"
    "  --check          only run it with all the checks, and list their reports\n"
    "  --time           time it fused and unfused, and say if the two give the same bits\n"
    "  --frames N       the frames to time or to trace; 20 by default\n"
    "  --tune SECONDS   tune it for so long, before the rest\n"
    "  --explain        measure a run, and print where the time goes and what to change\n"
    "  --html FILE      write that as a web page\n"
    "  --json FILE      write that as JSON\n"
    "  --trace FILE     write a trace of some frames in a row, for Perfetto\n"
    "  --code FOLDER    write each launch's generated code into a folder that exists\n"
    "  --cache FOLDER   use this kernel cache, and fill it with all that the frame needs, for shipping\n"
    "  --limit MIB      refuse a frame that needs more memory; 8192 by default\n"
    "  --quiet          show no progress\n"
    "  --help           show this text\n\n"
    "The exit status is 1 if anything fails, or a check finds a fault.\n"
    "A capture is a program: run only those that you trust.\n";

static void refuse(const char *argument, const char *why) {
    fprintf(stderr, "sinter-replay: \"%s\" %s\n%s", argument, why, usage);
    exit(2);
}

static uint64_t number(const char *text) {
    char *end;
    const unsigned long long value = strtoull(text, &end, 10);
    if (*end || value < 1 || value > 100000000) {
        refuse(text, "is no whole number from 1 to 100000000");
    }
    return value;
}

Options parse_options(int argc, char **argv) {
    Options options = {.frames = 20};
    // Each sets one of the three.
    const struct {
        const char *name;
        bool *flag;
        const char **text;
        uint64_t *number;
    } known[] = {
        {"--devices", .text = &options.devices},
        {"--unfused", .flag = &options.unfused},
        {"--check", .flag = &options.check},
        {"--time", .flag = &options.time},
        {"--frames", .number = &options.frames},
        {"--tune", .number = &options.tune_seconds},
        {"--explain", .flag = &options.explain},
        {"--html", .text = &options.html},
        {"--json", .text = &options.json},
        {"--trace", .text = &options.trace},
        {"--code", .text = &options.code},
        {"--cache", .text = &options.cache},
        {"--limit", .number = &options.limit_mebibytes},
        {"--quiet", .flag = &options.quiet},
    };
    const size_t count = sizeof known / sizeof *known;
    for (int i = 1; i < argc; i++) {
        size_t found = 0;
        while (found < count && strcmp(argv[i], known[found].name) != 0) {
            found++;
        }
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            fputs(usage, stdout);
            exit(0);
        } else if (found == count && (argv[i][0] == '-' || options.file)) {
            refuse(argv[i], "is not expected here");
        } else if (found == count) {
            options.file = argv[i];
        } else if (known[found].flag) {
            *known[found].flag = true;
        } else if (i + 1 == argc) {
            refuse(argv[i], "needs a value");
        } else if (known[found].text) {
            *known[found].text = argv[++i];
        } else {
            *known[found].number = number(argv[++i]);
        }
    }
    if (!options.file) {
        refuse("FILE", "is missing");
    }
    if (options.check && (options.time || options.tune_seconds || options.explain || options.html || options.json ||
                          options.trace || options.code || options.cache)) {
        refuse("--check", "changes the programs, so it goes only with --devices, --unfused, --limit and --quiet");
    }
    return options;
}
