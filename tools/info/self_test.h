#ifndef SELF_TEST_H
#define SELF_TEST_H

#include <stdbool.h>

// Runs a frame on a pool of `devices`, unfused and fused, checks it against the CPU, and prints the verdict.
bool self_test(const char *devices);

#endif
