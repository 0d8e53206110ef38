// sinter-info: what sinter finds on this machine, and whether it works there.
#include "self_test.h"

#include <inttypes.h>
#include <sinter.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: sinter-info [--list | DEVICES...]\n"
    "Lists sinter's devices, says why a back end has none, and runs a self-test on each device.\n\n"
    "  DEVICES   test a pool of these instead, such as cuda:0, cuda:0,wgpu:1 or all\n"
    "  --list    run no test\n"
    "  --help    show this text\n\n"
    "The exit status is 1 if there is no device or a test fails.\n";

static const struct {
    uint32_t bit;
    const char *name;
} features[] = {
    {SINTER_FEATURE_F16, "f16"},
    {SINTER_FEATURE_F64, "f64"},
    {SINTER_FEATURE_INT16, "i16"},
    {SINTER_FEATURE_INT64, "i64"},
    {SINTER_FEATURE_INT64_ATOMICS, "i64-atomics"},
    {SINTER_FEATURE_F32_ATOMICS, "f32-atomics"},
    {SINTER_FEATURE_SUBGROUPS, "subgroups"},
};

static void require(sinter_status status) {
    if (status != SINTER_OK) {
        fprintf(stderr, "sinter-info: %s\n", sinter_last_error());
        exit(1);
    }
}

static sinter_device_info device_info(uint32_t index) {
    sinter_device_info info = {.struct_size = sizeof info};
    require(sinter_device_get_info(index, &info));
    return info;
}

static uint64_t mebibytes(uint64_t bytes) { return (bytes + (1 << 19)) >> 20; }

static void print_device(sinter_device_info device) {
    const char *kind = device.kind == SINTER_DEVICE_DISCRETE     ? "discrete GPU"
                       : device.kind == SINTER_DEVICE_INTEGRATED ? "integrated GPU"
                                                                 : "software, on the CPU";
    printf("\n%s: %s\n  kind        %s\n", device.id, device.name, kind);
    if (device.memory_size) {
        printf("  memory      %" PRIu64 " MiB\n", mebibytes(device.memory_size));
    }
    printf("  buffers     up to %" PRIu64 " MiB, bound up to %" PRIu64 " MiB at a time\n",
           mebibytes(device.max_buffer_size), mebibytes(device.max_binding_size));
    const uint32_t *size = device.max_workgroup_size;
    printf("  workgroups  up to %" PRIu32 " x %" PRIu32 " x %" PRIu32 ", with %" PRIu32 " invocations and %" PRIu64
           " bytes of memory\n",
           size[0], size[1], size[2], device.max_workgroup_invocations, device.max_workgroup_memory);
    printf("  features   %s", device.features ? "" : " none");
    for (size_t i = 0; i < sizeof features / sizeof *features; i++) {
        if (device.features & features[i].bit) {
            printf(" %s", features[i].name);
        }
    }
    putchar('\n');
}

static void explain_absence(uint32_t backend) {
    if (sinter_backend_check(backend) != SINTER_OK) {
        const char *message = sinter_last_error(), *after_function = strstr(message, ": ");
        printf("\n%s\n", after_function ? after_function + 2 : message);
    }
}

int main(int argc, char **argv) {
    bool list_only = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            fputs(usage, stdout);
            return 0;
        }
        list_only = argc == 2 && strcmp(argv[i], "--list") == 0;
        if (!list_only && argv[i][0] == '-') {
            fprintf(stderr, "sinter-info: \"%s\" is not expected here\n%s", argv[i], usage);
            return 2;
        }
    }

    uint32_t major, minor, patch, count;
    require(sinter_version(&major, &minor, &patch));
    printf("sinter %" PRIu32 ".%" PRIu32 ".%" PRIu32 "\n", major, minor, patch);
    require(sinter_device_count(&count));
    for (uint32_t i = 0; i < count; i++) {
        print_device(device_info(i));
    }
    explain_absence(SINTER_BACKEND_CUDA);
    explain_absence(SINTER_BACKEND_WGPU);
    const char *chosen = getenv("SINTER_DEVICES");
    if (chosen && *chosen) {
        printf("\nSINTER_DEVICES is \"%s\", so a pool opens that by default.\n", chosen);
    }

    bool good = count > 0;
    if (good && !list_only) {
        putchar('\n');
        for (int i = 1; i < argc; i++) {
            good &= self_test(argv[i]);
        }
        for (uint32_t i = 0; argc == 1 && i < count; i++) {
            const sinter_device_info device = device_info(i);
            good &= self_test(device.id);
        }
    }
    return !good;
}
