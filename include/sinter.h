/* SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * sinter fuses, places and replays frames of WGSL compute kernels on CUDA and wgpu.
 *
 * Open a pool of devices, and make buffers, images and kernels in it. Record a frame's dispatches, copies, fills and
 * reads in a graph, and plan the graph. Then, every frame, submit the plan, wait for the run and take its
 * results.
 *
 * Results    A plan gives what running its steps one after another could give, for kernels that are free of data
 *            races and divergent barriers. Calls on one pool take effect in call order. New buffers read as zero.
 * Errors     Every function but sinter_last_error returns a status. A call that is refused changes nothing, its
 *            outputs included, and the pool goes on working. sinter never prints.
 * Handles    Zero is null. A null, released or mistyped handle gives SINTER_ERROR_HANDLE, except that releasing null
 *            does nothing. Objects keep alive what they use, so any order of release works.
 * Structs    Zero a descriptor, then set struct_size and the fields that you need: zero means the default. A field
 *            or flag that the library does not know is refused unless it is zero.
 * Pointers   A pointer is NULL where its comment allows that, or else points to what its type and its count say.
 *            Strings are UTF-8. sinter copies what it is given, so everything is yours again when a call returns.
 * Threads    Every function may be called on any thread, with any handle, at any time.
 */

#ifndef SINTER_H
#define SINTER_H

/* Generated from src/ffi by cbindgen. Run scripts/header.sh in place of editing it. */

#include <stddef.h>
#include <stdint.h>

/**
 * The major version of this header. `sinter_version` gives the library's.
 */
#define SINTER_VERSION_MAJOR 0

/**
 * The minor version of this header.
 */
#define SINTER_VERSION_MINOR 1

/**
 * The patch version of this header.
 */
#define SINTER_VERSION_PATCH 0

/**
 * As a range's size: from its offset to the end of its buffer.
 */
#define SINTER_WHOLE_SIZE UINT64_MAX

/**
 * As a timeout: wait for as long as it takes.
 */
#define SINTER_FOREVER UINT64_MAX

/**
 * Back end: NVIDIA's driver, with NVRTC.
 */
#define SINTER_BACKEND_CUDA 1

/**
 * Back end: Vulkan, Metal or Direct3D 12, through wgpu.
 */
#define SINTER_BACKEND_WGPU 2

/**
 * Device kind: a GPU with memory of its own.
 */
#define SINTER_DEVICE_DISCRETE 1

/**
 * Device kind: a GPU that shares the host's memory, or is virtual.
 */
#define SINTER_DEVICE_INTEGRATED 2

/**
 * Device kind: a driver that runs on the CPU.
 */
#define SINTER_DEVICE_SOFTWARE 3

/**
 * Device feature: `f16`.
 */
#define SINTER_FEATURE_F16 1

/**
 * Device feature: `f64`.
 */
#define SINTER_FEATURE_F64 2

/**
 * Device feature: `i16` and `u16`.
 */
#define SINTER_FEATURE_INT16 4

/**
 * Device feature: `i64` and `u64`.
 */
#define SINTER_FEATURE_INT64 8

/**
 * Device feature: every operation on `atomic<i64>` and `atomic<u64>`.
 */
#define SINTER_FEATURE_INT64_ATOMICS 16

/**
 * Device feature: `atomic<f32>`.
 */
#define SINTER_FEATURE_F32_ATOMICS 32

/**
 * Device feature: subgroup built-ins.
 */
#define SINTER_FEATURE_SUBGROUPS 64

/**
 * Log level: something that takes time, such as opening a device or a compile, or a line that a kernel has printed.
 */
#define SINTER_LOG_INFO 1

/**
 * Log level: something that makes frames slower than they could be, the failure of a device, or a fault that the
 * checks have found.
 */
#define SINTER_LOG_WARNING 2

/**
 * Buffer flag: it reads as zero at the start of each run, and nothing in it is kept afterwards. So it can share memory
 * with others, or need none. It takes no `data`, and only a graph's steps can read or write it.
 */
#define SINTER_BUFFER_SCRATCH 1

/**
 * Buffer flag: your own CUDA code uses it too, through `sinter_buffer_get_cuda_pointer`. It stays on the device that it
 * is pinned to, or else on the pool's first, and is never moved to the host.
 */
#define SINTER_BUFFER_CUDA_POINTER 2

/**
 * Buffer flag: your own Vulkan device uses it too, through `sinter_buffer_export`. It stays put in the same way.
 */
#define SINTER_BUFFER_EXPORTED 4

/**
 * Buffer flag, in a pool on your Vulkan device: your own commands use it too, through `sinter_vulkan_buffer_get`. It is
 * never moved to the host.
 */
#define SINTER_BUFFER_VULKAN 8

/**
 * `r8unorm`.
 */
#define SINTER_FORMAT_R8UNORM 9

/**
 * `r8snorm`.
 */
#define SINTER_FORMAT_R8SNORM 10

/**
 * `r8uint`.
 */
#define SINTER_FORMAT_R8UINT 13

/**
 * `r8sint`.
 */
#define SINTER_FORMAT_R8SINT 14

/**
 * `rg8unorm`.
 */
#define SINTER_FORMAT_RG8UNORM 16

/**
 * `rg8snorm`.
 */
#define SINTER_FORMAT_RG8SNORM 17

/**
 * `rg8uint`.
 */
#define SINTER_FORMAT_RG8UINT 20

/**
 * `rg8sint`.
 */
#define SINTER_FORMAT_RG8SINT 21

/**
 * `rgba8unorm`.
 */
#define SINTER_FORMAT_RGBA8UNORM 37

/**
 * `rgba8snorm`.
 */
#define SINTER_FORMAT_RGBA8SNORM 38

/**
 * `rgba8uint`.
 */
#define SINTER_FORMAT_RGBA8UINT 41

/**
 * `rgba8sint`.
 */
#define SINTER_FORMAT_RGBA8SINT 42

/**
 * `rgba8unorm-srgb`.
 */
#define SINTER_FORMAT_RGBA8UNORM_SRGB 43

/**
 * `bgra8unorm`.
 */
#define SINTER_FORMAT_BGRA8UNORM 44

/**
 * `bgra8unorm-srgb`.
 */
#define SINTER_FORMAT_BGRA8UNORM_SRGB 50

/**
 * `rgb10a2unorm`.
 */
#define SINTER_FORMAT_RGB10A2UNORM 64

/**
 * `rgb10a2uint`.
 */
#define SINTER_FORMAT_RGB10A2UINT 68

/**
 * `r16unorm`.
 */
#define SINTER_FORMAT_R16UNORM 70

/**
 * `r16snorm`.
 */
#define SINTER_FORMAT_R16SNORM 71

/**
 * `r16uint`.
 */
#define SINTER_FORMAT_R16UINT 74

/**
 * `r16sint`.
 */
#define SINTER_FORMAT_R16SINT 75

/**
 * `r16float`.
 */
#define SINTER_FORMAT_R16FLOAT 76

/**
 * `rg16unorm`.
 */
#define SINTER_FORMAT_RG16UNORM 77

/**
 * `rg16snorm`.
 */
#define SINTER_FORMAT_RG16SNORM 78

/**
 * `rg16uint`.
 */
#define SINTER_FORMAT_RG16UINT 81

/**
 * `rg16sint`.
 */
#define SINTER_FORMAT_RG16SINT 82

/**
 * `rg16float`.
 */
#define SINTER_FORMAT_RG16FLOAT 83

/**
 * `rgba16unorm`.
 */
#define SINTER_FORMAT_RGBA16UNORM 91

/**
 * `rgba16snorm`.
 */
#define SINTER_FORMAT_RGBA16SNORM 92

/**
 * `rgba16uint`.
 */
#define SINTER_FORMAT_RGBA16UINT 95

/**
 * `rgba16sint`.
 */
#define SINTER_FORMAT_RGBA16SINT 96

/**
 * `rgba16float`.
 */
#define SINTER_FORMAT_RGBA16FLOAT 97

/**
 * `r32uint`.
 */
#define SINTER_FORMAT_R32UINT 98

/**
 * `r32sint`.
 */
#define SINTER_FORMAT_R32SINT 99

/**
 * `r32float`.
 */
#define SINTER_FORMAT_R32FLOAT 100

/**
 * `rg32uint`.
 */
#define SINTER_FORMAT_RG32UINT 101

/**
 * `rg32sint`.
 */
#define SINTER_FORMAT_RG32SINT 102

/**
 * `rg32float`.
 */
#define SINTER_FORMAT_RG32FLOAT 103

/**
 * `rgba32uint`.
 */
#define SINTER_FORMAT_RGBA32UINT 107

/**
 * `rgba32sint`.
 */
#define SINTER_FORMAT_RGBA32SINT 108

/**
 * `rgba32float`.
 */
#define SINTER_FORMAT_RGBA32FLOAT 109

/**
 * `rg11b10ufloat`.
 */
#define SINTER_FORMAT_RG11B10UFLOAT 122

/**
 * `rgb9e5ufloat`.
 */
#define SINTER_FORMAT_RGB9E5UFLOAT 123

/**
 * `depth16unorm`.
 */
#define SINTER_FORMAT_DEPTH16UNORM 124

/**
 * `depth32float`.
 */
#define SINTER_FORMAT_DEPTH32FLOAT 126

/**
 * `bc1-rgba-unorm`.
 */
#define SINTER_FORMAT_BC1_RGBA_UNORM 133

/**
 * `bc1-rgba-unorm-srgb`.
 */
#define SINTER_FORMAT_BC1_RGBA_UNORM_SRGB 134

/**
 * `bc2-rgba-unorm`.
 */
#define SINTER_FORMAT_BC2_RGBA_UNORM 135

/**
 * `bc2-rgba-unorm-srgb`.
 */
#define SINTER_FORMAT_BC2_RGBA_UNORM_SRGB 136

/**
 * `bc3-rgba-unorm`.
 */
#define SINTER_FORMAT_BC3_RGBA_UNORM 137

/**
 * `bc3-rgba-unorm-srgb`.
 */
#define SINTER_FORMAT_BC3_RGBA_UNORM_SRGB 138

/**
 * `bc4-r-unorm`.
 */
#define SINTER_FORMAT_BC4_R_UNORM 139

/**
 * `bc4-r-snorm`.
 */
#define SINTER_FORMAT_BC4_R_SNORM 140

/**
 * `bc5-rg-unorm`.
 */
#define SINTER_FORMAT_BC5_RG_UNORM 141

/**
 * `bc5-rg-snorm`.
 */
#define SINTER_FORMAT_BC5_RG_SNORM 142

/**
 * `bc6h-rgb-ufloat`.
 */
#define SINTER_FORMAT_BC6H_RGB_UFLOAT 143

/**
 * `bc6h-rgb-float`.
 */
#define SINTER_FORMAT_BC6H_RGB_FLOAT 144

/**
 * `bc7-rgba-unorm`.
 */
#define SINTER_FORMAT_BC7_RGBA_UNORM 145

/**
 * `bc7-rgba-unorm-srgb`.
 */
#define SINTER_FORMAT_BC7_RGBA_UNORM_SRGB 146

/**
 * Kind of image: 2D, or an array of 2D layers.
 */
#define SINTER_IMAGE_2D 0

/**
 * Kind of image: 1D, or an array of 1D layers.
 */
#define SINTER_IMAGE_1D 1

/**
 * Kind of image: 3D.
 */
#define SINTER_IMAGE_3D 2

/**
 * Kind of image: six square layers for each cube, in the order +x, -x, +y, -y, +z, -z. It can be bound as 2D too.
 */
#define SINTER_IMAGE_CUBE 3

/**
 * Image flag: as `SINTER_BUFFER_SCRATCH`. It cannot be sampled, and a kernel sees one level of it at a time.
 */
#define SINTER_IMAGE_SCRATCH 1

/**
 * Image flag, for `r32uint`, `r32sint` and `r32float`: kernels may use atomics on it. It has the same two limits.
 */
#define SINTER_IMAGE_ATOMIC 2

/**
 * Sampler flag: blend texels where the image is magnified.
 */
#define SINTER_SAMPLER_LINEAR_MAG 1

/**
 * Sampler flag: blend texels where it is minified.
 */
#define SINTER_SAMPLER_LINEAR_MIN 2

/**
 * Sampler flag: blend two mip levels.
 */
#define SINTER_SAMPLER_LINEAR_MIP 4

/**
 * Sampler flag: all three.
 */
#define SINTER_SAMPLER_LINEAR 7

/**
 * Sampler flag: `max_lod` counts. Without it there is no limit.
 */
#define SINTER_SAMPLER_MAX_LOD 8

/**
 * Outside the image: the nearest texel of the edge.
 */
#define SINTER_ADDRESS_CLAMP 0

/**
 * Outside the image: the image again.
 */
#define SINTER_ADDRESS_REPEAT 1

/**
 * Outside the image: the image again, mirrored each time.
 */
#define SINTER_ADDRESS_MIRROR 2

/**
 * Outside the image: the border's colour.
 */
#define SINTER_ADDRESS_BORDER 3

/**
 * Border: all zeros.
 */
#define SINTER_BORDER_TRANSPARENT 0

/**
 * Border: zeros, and an alpha of one.
 */
#define SINTER_BORDER_BLACK 1

/**
 * Border: all ones.
 */
#define SINTER_BORDER_WHITE 2

/**
 * Comparison: nothing passes. Each of these is 1 more than the same `VkCompareOp`.
 */
#define SINTER_COMPARE_NEVER 1

/**
 * Comparison: the reference is less than the depth.
 */
#define SINTER_COMPARE_LESS 2

/**
 * Comparison: it is equal.
 */
#define SINTER_COMPARE_EQUAL 3

/**
 * Comparison: it is less or equal.
 */
#define SINTER_COMPARE_LESS_EQUAL 4

/**
 * Comparison: it is greater.
 */
#define SINTER_COMPARE_GREATER 5

/**
 * Comparison: it is not equal.
 */
#define SINTER_COMPARE_NOT_EQUAL 6

/**
 * Comparison: it is greater or equal.
 */
#define SINTER_COMPARE_GREATER_EQUAL 7

/**
 * Comparison: everything passes.
 */
#define SINTER_COMPARE_ALWAYS 8

/**
 * Parameter kind: a range of a buffer.
 */
#define SINTER_PARAMETER_RANGE 1

/**
 * Parameter kind: an image. All its values have the same format, size, levels and flags.
 */
#define SINTER_PARAMETER_IMAGE 2

/**
 * Parameter kind: bytes for variables that are only read. All its values have the same size.
 */
#define SINTER_PARAMETER_BYTES 3

/**
 * Parameter kind: the workgroups of dispatches, or the count of repeats.
 */
#define SINTER_PARAMETER_COUNTS 4

/**
 * Binding access: the entry point reads the variable.
 */
#define SINTER_ACCESS_READ 1

/**
 * Binding access: the entry point writes the variable.
 */
#define SINTER_ACCESS_WRITE 2

/**
 * Kernel flag: on CUDA, round division and `sqrt` correctly, use CUDA's precise functions and keep subnormals. On wgpu,
 * act as SPIR-V's `precise`. Without it, floats are as accurate as WGSL asks, which is faster.
 */
#define SINTER_KERNEL_PRECISE 1

/**
 * Kernel flag: the call only parses and checks it. The first plan that needs it compiles it, which
 * `sinter_plan_replace_kernel` does in the background.
 */
#define SINTER_KERNEL_DEFERRED 2

/**
 * The group at which a SPIR-V kernel's push constants are bound, with binding 0.
 */
#define SINTER_PUSH_CONSTANT_GROUP 4294967295

/**
 * Kind of variable, beside those of images: a texel buffer.
 */
#define SINTER_VARIABLE_TEXEL_BUFFER 4

/**
 * Kind of variable: a sampler.
 */
#define SINTER_VARIABLE_SAMPLER 5

/**
 * Use of a variable: its coordinates include a layer.
 */
#define SINTER_USE_LAYERS 1

/**
 * Use of a variable: it is a storage image.
 */
#define SINTER_USE_STORAGE 2

/**
 * Use of a variable: the code reads it with a sampler.
 */
#define SINTER_USE_SAMPLED 4

/**
 * Use of a variable: the code has atomic operations on it.
 */
#define SINTER_USE_ATOMIC 8

/**
 * Use of a sampler: the code compares depths with it.
 */
#define SINTER_USE_COMPARISON 16

/**
 * CUDA kernel flag: the source is PTX, and not CUDA C++.
 */
#define SINTER_CUDA_KERNEL_PTX 1

/**
 * Dispatch flag: give this dispatch a launch of its own.
 */
#define SINTER_DISPATCH_NO_FUSION 1

/**
 * Repeat flag: the body runs exactly `max_count` times, and `condition` is null. If that makes at most 16,384 steps,
 * each of them becomes a step of the graph, and they fuse across turns.
 */
#define SINTER_REPEAT_FIXED 1

/**
 * Plan flag: give every dispatch a launch of its own, drop no step, and rename no temporary.
 */
#define SINTER_PLAN_NO_FUSION 1

/**
 * Plan flag: use only the fused kernels that the pool has compiled already, so that planning causes no hitch.
 */
#define SINTER_PLAN_NO_COMPILE 2

/**
 * Plan flag, for tests: fuse and spread over devices wherever that is legal, even where it does not pay.
 */
#define SINTER_PLAN_EAGER 4

/**
 * Plan flag: no work changes devices once the plan has been made.
 */
#define SINTER_PLAN_FROZEN 8

/**
 * Plan flag: start as with `SINTER_PLAN_NO_COMPILE`, and compile the rest on a thread of low priority. The plan moves to
 * its full schedule between two submits, and `sinter_plan_wait` tells when.
 */
#define SINTER_PLAN_BACKGROUND 16

/**
 * Submit flag: run the launches one at a time and measure each, for `sinter_run_get_launch_timing`. The results are
 * the same, but the run is slower, and a plan's first such submit compiles its kernels again.
 */
#define SINTER_SUBMIT_MEASURE 1

/**
 * Wrapped buffer flag: it is exclusive, and `owner_family` owns it between runs. Each run of a plan whose graph names it
 * acquires the range from that family first, and releases it to that family last. You record the other halves of both.
 * Only a graph's steps can then read or write it.
 */
#define SINTER_VULKAN_BUFFER_OWNED_ELSEWHERE 1

/**
 * Record flag: sinter's barriers cover only the compute and transfer stages and indirect dispatches. You put barriers
 * between the run and your own commands in any other stage, so those that do not depend on it can overlap it.
 */
#define SINTER_VULKAN_RECORD_OWN_BARRIERS 1

/**
 * Record flag: execute no secondary command buffer. Recording then takes time for every launch, but the command buffer
 * may itself be secondary, queries may be active, and what is bound for graphics stays bound.
 */
#define SINTER_VULKAN_RECORD_INLINE 2

/**
 * Pool flag: report indices outside buffers, images and arrays.
 *
 * With any of these flags, plans run unfused and far more slowly. Each fault is a warning in the log, and makes the
 * wait for its run return `SINTER_ERROR_CHECK`. Kernels in CUDA C++ and PTX are not checked, nor is a run with
 * `SINTER_SUBMIT_MEASURE`.
 *
 * The environment's `SINTER_CHECK` adds to the flags of every pool. It is `all`, or a list such as `bounds,races` of
 * `bounds`, `races`, `floats`, `fusion` and `print`. If it ends with `file=PATH`, the reports are appended to that file,
 * and neither the log nor the waits tell of them.
 */
#define SINTER_POOL_CHECK_BOUNDS 1

/**
 * Pool flag: report data races between invocations, and barriers that only some invocations reach.
 */
#define SINTER_POOL_CHECK_RACES 2

/**
 * Pool flag: report each run's first store of a NaN or an infinity.
 */
#define SINTER_POOL_CHECK_FLOATS 4

/**
 * Pool flag: also run each submit fused and unfused on copies of its buffers, and report results that differ.
 */
#define SINTER_POOL_CHECK_FUSION 8

/**
 * Pool flag: send what kernels print to the log, as `SINTER_LOG_INFO`. SPIR-V prints with `debugPrintf`, and WGSL with
 * a comment such as `// #printf("x is %f", x)`. A plan that prints runs unfused.
 */
#define SINTER_POOL_PRINT 16

/**
 * Pool flags: all the checks, and printing.
 */
#define SINTER_POOL_CHECK_ALL 31

/**
 * Report kind: an index outside a buffer, an image or an array.
 */
#define SINTER_REPORT_BOUNDS 1

/**
 * Report kind: two invocations access one place, at least one writes it, and nothing orders them.
 */
#define SINTER_REPORT_RACE 2

/**
 * Report kind: a barrier that only some invocations of a workgroup reach.
 */
#define SINTER_REPORT_BARRIER 3

/**
 * Report kind: the run's first store of a NaN or an infinity.
 */
#define SINTER_REPORT_NOT_FINITE 4

/**
 * Report kind: a result that differs between the fused plan and the unfused one.
 */
#define SINTER_REPORT_FUSION 5

/**
 * Report kind: what a kernel has printed. It is no fault.
 */
#define SINTER_REPORT_PRINT 6

/**
 * Format of an explanation: text for people. Repetition is folded, and long lists are cut short.
 */
#define SINTER_EXPLAIN_TEXT 0

/**
 * Format of an explanation: JSON.
 */
#define SINTER_EXPLAIN_JSON 1

/**
 * Format of an explanation: Graphviz's DOT language, folded as the text is.
 */
#define SINTER_EXPLAIN_DOT 2

/**
 * Format of an explanation: one web page that needs no other file, with a time line and the graph.
 */
#define SINTER_EXPLAIN_HTML 3

/**
 * Language of a launch's code: CUDA C++, in UTF-8 and without a NUL.
 */
#define SINTER_CODE_CUDA 0

/**
 * Language of a launch's code: PTX, likewise.
 */
#define SINTER_CODE_PTX 1

/**
 * Language of a launch's code: a SPIR-V module.
 */
#define SINTER_CODE_SPIRV 2

/**
 * Partition flag: take the items by falling cost and then by rising id, and give each to the device with the least
 * load, or to the lowest id among equals. Speeds then count only in the stats.
 */
#define SINTER_PARTITION_GREEDY 1

/**
 * What a call returns: `SINTER_OK`, `SINTER_TIMEOUT` or a `SINTER_ERROR_*`.
 */
typedef int32_t sinter_status;

/**
 * The description of a device.
 */
typedef struct sinter_device_info {
    /**
     * Set this to `sizeof(sinter_device_info)` before the call.
     */
    uint32_t struct_size;
    /**
     * A `SINTER_BACKEND_*`.
     */
    uint32_t backend;
    /**
     * A `SINTER_DEVICE_*`.
     */
    uint32_t kind;
    /**
     * `SINTER_FEATURE_*` bits.
     */
    uint32_t features;
    /**
     * How a device list names it, such as `"cuda:0"`.
     */
    char id[16];
    /**
     * The driver's name for it, ending with a NUL.
     */
    char name[256];
    /**
     * Its memory in bytes, or 0 where the driver does not tell.
     */
    uint64_t memory_size;
    /**
     * The largest buffer, in bytes.
     */
    uint64_t max_buffer_size;
    /**
     * The largest range that a kernel can be given, in bytes.
     */
    uint64_t max_binding_size;
    /**
     * The largest `@workgroup_size`, per dimension.
     */
    uint32_t max_workgroup_size[3];
    /**
     * The most invocations in a workgroup.
     */
    uint32_t max_workgroup_invocations;
    /**
     * The most bytes of `workgroup` variables in a kernel.
     */
    uint64_t max_workgroup_memory;
    /**
     * The UUID that CUDA and Vulkan both know the card by, or zeros.
     */
    uint8_t uuid[16];
} sinter_device_info;

/**
 * Receives one line of a pool's log, in UTF-8 and valid during the call, with its `SINTER_LOG_*`. It is called on any
 * thread, sinter's own included, until the pool and all that was made from it have been released. It must neither
 * call sinter nor throw.
 */
typedef void (*sinter_log_callback)(void *user, uint32_t level, const char *line);

/**
 * Options for `sinter_pool_create`.
 */
typedef struct sinter_pool_desc {
    /**
     * `sizeof(sinter_pool_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_POOL_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * `"all"` for every hardware GPU once, or a list such as `"cuda:0,wgpu:1"`. Naming a device twice opens it
     * twice. NULL takes the environment's `SINTER_DEVICES`, else the best GPU, else a software adapter.
     */
    const char *devices;
    /**
     * A folder in which kernels that are compiled for CUDA or Vulkan, and the choices of `sinter_plan_tune`, are kept for
     * later processes, in UTF-8. NULL keeps none. Processes may share it, and it may be read-only. The log is warned of
     * the first entry that cannot be written.
     */
    const char *cache_folder;
    /**
     * The most bytes to allocate on each device, as for `sinter_pool_set_memory_budget`. 0 sets no limit.
     */
    uint64_t memory_budget;
    /**
     * The most bytes of host memory for each device's transfers, at least 65,536. A call that would need more returns
     * `SINTER_ERROR_STAGING_FULL`. With 0, a call of any size is let through until 4 GiB are held.
     */
    uint64_t staging_budget;
    /**
     * NULL, or a function that is told of devices, compiles, fallbacks and evictions.
     */
    sinter_log_callback log;
    /**
     * The first argument of `log`.
     */
    void *log_user;
    /**
     * The most bytes that sinter's files in `cache_folder` may take. Beyond it, those that were used longest ago are
     * removed, and the log is warned once. 0 means 256 MiB. Fill a cache that you will ship with `UINT64_MAX`.
     */
    uint64_t cache_limit;
} sinter_pool_desc;

/**
 * A set of devices, with the memory and the compiled code on them.
 */
typedef struct sinter_pool {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_pool;

/**
 * Options for `sinter_buffer_create`.
 */
typedef struct sinter_buffer_desc {
    /**
     * `sizeof(sinter_buffer_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero, or 1 plus the number of the pool's device on which the buffer and every step that uses it must stay.
     */
    uint32_t pin;
    /**
     * `SINTER_BUFFER_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * The size in bytes. Any number, zero included.
     */
    uint64_t size;
    /**
     * `size` bytes to start with, or NULL for zeros.
     */
    const void *data;
    /**
     * NULL, or device memory of your own to use in place of new: `size` bytes, a multiple of 4, at a multiple of 16, in
     * the primary context of the card that the buffer is pinned to. It is not cleared. Keep it until the runs that
     * use the buffer have ended.
     */
    void *cuda_pointer;
} sinter_buffer_desc;

/**
 * Bytes that stay on a pool's devices from frame to frame.
 */
typedef struct sinter_buffer {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_buffer;

/**
 * Some bytes of a buffer.
 */
typedef struct sinter_range {
    /**
     * The buffer.
     */
    struct sinter_buffer buffer;
    /**
     * The first byte.
     */
    uint64_t offset;
    /**
     * The number of bytes, or `SINTER_WHOLE_SIZE`. Zero is an empty range.
     */
    uint64_t size;
} sinter_range;

/**
 * One submission of a plan or one read of a buffer, and then its results.
 */
typedef struct sinter_run {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_run;

/**
 * Options for `sinter_image_create`.
 */
typedef struct sinter_image_desc {
    /**
     * `sizeof(sinter_image_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero, or 1 plus the number of the pool's device on which the image and every step that uses it must stay.
     */
    uint32_t pin;
    /**
     * `SINTER_IMAGE_SCRATCH` and `SINTER_IMAGE_ATOMIC` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * A `SINTER_FORMAT_*`, which has the number of the same `VkFormat`.
     */
    uint32_t format;
    /**
     * `SINTER_IMAGE_2D`, `_1D`, `_3D` or `_CUBE`.
     */
    uint32_t kind;
    /**
     * The width, the height, and the depth or the number of layers. Zero means 1 for the last two.
     */
    uint32_t size[3];
    /**
     * The number of mip levels. Zero means 1.
     */
    uint32_t levels;
} sinter_image_desc;

/**
 * Texels that stay on a pool's devices from frame to frame.
 */
typedef struct sinter_image {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_image;

/**
 * A box of texels in one level of an image. In a compressed image it is whole blocks, or ends at the edge.
 */
typedef struct sinter_image_region {
    /**
     * The image.
     */
    struct sinter_image image;
    /**
     * The mip level.
     */
    uint32_t level;
    /**
     * The first texel. The third axis is the depth, or else the layers.
     */
    uint32_t origin[3];
    /**
     * The texels along each axis. Zero means the rest of that axis.
     */
    uint32_t size[3];
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_image_region;

/**
 * How a region's texels lie in a buffer or in your memory. For a compressed format, a row is a row of blocks.
 */
typedef struct sinter_pitch {
    /**
     * The bytes from the start of one row to that of the next, in whole texels. Zero means that there is no gap.
     */
    uint32_t row_bytes;
    /**
     * The rows from the start of one layer or slice to that of the next. Zero means that there is no gap.
     */
    uint32_t rows;
} sinter_pitch;

/**
 * Options for `sinter_sampler_create`. The default takes the nearest texel of the nearest level, and clamps.
 */
typedef struct sinter_sampler_desc {
    /**
     * `sizeof(sinter_sampler_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero, or a `SINTER_COMPARE_*` for a comparison sampler.
     */
    uint32_t compare;
    /**
     * `SINTER_SAMPLER_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * A `SINTER_ADDRESS_*` for each axis.
     */
    uint32_t address[3];
    /**
     * A `SINTER_BORDER_*`.
     */
    uint32_t border;
    /**
     * The least level of detail.
     */
    float min_lod;
    /**
     * With `SINTER_SAMPLER_MAX_LOD`: the greatest.
     */
    float max_lod;
    /**
     * The most samples along a gradient, up to 16. Zero means 1. More need both linear filters, and may be ignored.
     */
    uint32_t max_anisotropy;
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_sampler_desc;

/**
 * How a kernel filters an image.
 */
typedef struct sinter_sampler {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_sampler;

/**
 * The value of a parameter. Only the fields for its kind are looked at.
 */
typedef struct sinter_value {
    /**
     * For a range. It is not of a scratch buffer.
     */
    struct sinter_range range;
    /**
     * For an image. It is not scratch.
     */
    struct sinter_image image;
    /**
     * For bytes: `size` of them.
     */
    const void *data;
    /**
     * The number of bytes at `data`.
     */
    size_t size;
    /**
     * For counts: those along x, y and z. A repeat looks only at the first.
     */
    uint32_t counts[3];
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_value;

/**
 * Options for `sinter_parameter_create`.
 */
typedef struct sinter_parameter_desc {
    /**
     * `sizeof(sinter_parameter_desc)`.
     */
    uint32_t struct_size;
    /**
     * A `SINTER_PARAMETER_*`.
     */
    uint32_t kind;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * What it is in each plan until a submit sets it. The parameter keeps that buffer or image alive.
     */
    struct sinter_value value;
    /**
     * For a range: the most bytes that it will have, or 0 if all its values have the same size. Bindings and fills of
     * `SINTER_WHOLE_SIZE` follow the size of the value, and every other use must fit in it.
     */
    uint64_t max_size;
} sinter_parameter_desc;

/**
 * What a graph records in place of a range, an image, bytes or counts that each submit may set anew.
 */
typedef struct sinter_parameter {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_parameter;

/**
 * The value of a WGSL `override`, or of a specialisation constant of SPIR-V.
 */
typedef struct sinter_constant {
    /**
     * Its name, or its id in decimal.
     */
    const char *name;
    /**
     * Converted to its type.
     */
    double value;
} sinter_constant;

/**
 * Options for `sinter_kernel_create`.
 */
typedef struct sinter_kernel_desc {
    /**
     * `sizeof(sinter_kernel_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_KERNEL_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL. Errors in the source are reported as `label:line:column`.
     */
    const char *label;
    /**
     * The source, in UTF-8. NULL if there is `spirv`.
     */
    const char *wgsl;
    /**
     * The length of `wgsl` in bytes, or 0 if it ends with a NUL.
     */
    size_t wgsl_size;
    /**
     * The name of a `@compute` function. May be NULL if the source has only one.
     */
    const char *entry_point;
    /**
     * `constant_count` values for overrides or specialisation constants.
     */
    const struct sinter_constant *constants;
    /**
     * The length of `constants`.
     */
    size_t constant_count;
    /**
     * A SPIR-V module for Vulkan, in place of `wgsl`. It need not be aligned.
     */
    const void *spirv;
    /**
     * The length of `spirv` in bytes.
     */
    size_t spirv_size;
} sinter_kernel_desc;

/**
 * One compute entry point, with its overrides set.
 */
typedef struct sinter_kernel {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_kernel;

/**
 * What a kernel's entry point declares.
 */
typedef struct sinter_kernel_info {
    /**
     * Set this to `sizeof(sinter_kernel_info)` before the call.
     */
    uint32_t struct_size;
    /**
     * Its `@workgroup_size`, with overrides applied.
     */
    uint32_t workgroup_size[3];
    /**
     * The bytes of `workgroup` variables that it uses.
     */
    uint32_t workgroup_memory;
    /**
     * The number of buffers that a dispatch must bind.
     */
    uint32_t binding_count;
    /**
     * The entry point's name. Valid until the kernel is released.
     */
    const char *entry_point;
} sinter_kernel_info;

/**
 * A variable that a dispatch must bind.
 */
typedef struct sinter_binding_info {
    /**
     * Set this to `sizeof(sinter_binding_info)` before the call.
     */
    uint32_t struct_size;
    /**
     * Its `@group`.
     */
    uint32_t group;
    /**
     * Its `@binding`.
     */
    uint32_t binding;
    /**
     * `SINTER_ACCESS_*` bits, from what the code does. Zero if it takes only the `arrayLength`.
     */
    uint32_t access;
    /**
     * The variable's name. Valid until the kernel is released.
     */
    const char *name;
    /**
     * The smallest range that can be bound, in bytes.
     */
    uint64_t min_size;
    /**
     * What the range's offset must be a multiple of.
     */
    uint32_t alignment;
    /**
     * The element stride of its run-time-sized array, or 0 if it has none.
     */
    uint32_t stride;
} sinter_binding_info;

/**
 * An image, a texel buffer or a sampler that a dispatch must bind. A combined image sampler is two of one name.
 */
typedef struct sinter_image_variable {
    /**
     * Its name. Valid until the kernel is released.
     */
    const char *name;
    /**
     * Its `@group`.
     */
    uint32_t group;
    /**
     * Its `@binding`.
     */
    uint32_t binding;
    /**
     * `SINTER_IMAGE_2D`, `_1D`, `_3D` or `_CUBE`, or a `SINTER_VARIABLE_*`.
     */
    uint32_t kind;
    /**
     * The length of the array, or 0 if it is none.
     */
    uint32_t count;
    /**
     * `SINTER_ACCESS_*` bits, from what the code does.
     */
    uint32_t access;
    /**
     * `SINTER_USE_*` bits.
     */
    uint32_t uses;
    /**
     * The `SINTER_FORMAT_*` that its image must have, with or without the sRGB curve. Zero if several will do.
     */
    uint32_t format;
    /**
     * The format of the values that the code sees: `SINTER_FORMAT_RGBA32FLOAT`, `_RGBA32UINT` or `_RGBA32SINT`.
     */
    uint32_t value_format;
} sinter_image_variable;

/**
 * One parameter of a CUDA kernel. A dispatch binds it by its name, or at group 0 with its position as the binding.
 */
typedef struct sinter_cuda_argument {
    /**
     * Any name, or NULL.
     */
    const char *name;
    /**
     * For a pointer, the `SINTER_ACCESS_*` bits of all that the kernel does through it. Zero for an argument that is
     * passed by value, which is bound to inline bytes.
     */
    uint32_t access;
    /**
     * The size of a value in bytes. For a pointer, the size of an element: a range is whole elements, and is aligned
     * to the largest power of two up to 16 that divides the size. 0 takes any bytes at a multiple of 4.
     */
    uint32_t size;
} sinter_cuda_argument;

/**
 * Options for `sinter_kernel_create_cuda`.
 */
typedef struct sinter_cuda_kernel_desc {
    /**
     * `sizeof(sinter_cuda_kernel_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_CUDA_KERNEL_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * The source, in UTF-8.
     */
    const char *source;
    /**
     * The length of `source` in bytes, or 0 if it ends with a NUL.
     */
    size_t source_size;
    /**
     * The name of a `__global__` function, such as `"physics::step<float>"`, or of a PTX `.entry`.
     */
    const char *entry_point;
    /**
     * Every parameter of the kernel, in order.
     */
    const struct sinter_cuda_argument *arguments;
    /**
     * The length of `arguments`.
     */
    size_t argument_count;
    /**
     * Options for NVRTC, such as `"-DSTEPS=4"`. sinter sets the architecture. PTX takes none.
     */
    const char *const *options;
    /**
     * The length of `options`.
     */
    size_t option_count;
    /**
     * The threads of a block. None is zero.
     */
    uint32_t block[3];
    /**
     * The bytes of dynamic shared memory that each block gets.
     */
    uint32_t shared_memory;
} sinter_cuda_kernel_desc;

/**
 * Options for `sinter_graph_create`.
 */
typedef struct sinter_graph_desc {
    /**
     * `sizeof(sinter_graph_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
} sinter_graph_desc;

/**
 * A frame's steps, in the order in which they were recorded.
 */
typedef struct sinter_graph {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_graph;

/**
 * What one `storage` or `uniform` variable of a kernel refers to: a range, or inline bytes.
 */
typedef struct sinter_binding {
    /**
     * The WGSL variable. NULL selects it by `group` and `binding`.
     */
    const char *name;
    /**
     * The variable's `@group`, when `name` is NULL.
     */
    uint32_t group;
    /**
     * The variable's `@binding`, when `name` is NULL.
     */
    uint32_t binding;
    /**
     * The bytes of a buffer. The offset needs only the alignment of the variable's type.
     */
    struct sinter_range range;
    /**
     * In place of `range`: bytes that are frozen into the plan, for a variable that the kernel only reads.
     */
    const void *data;
    /**
     * The number of bytes at `data`.
     */
    size_t data_size;
} sinter_binding;

/**
 * Some levels and layers of an image, as a kernel sees them.
 */
typedef struct sinter_image_view {
    /**
     * The image.
     */
    struct sinter_image image;
    /**
     * The level that the kernel sees as level 0.
     */
    uint32_t first_level;
    /**
     * Zero means the rest of them, or one for a storage image.
     */
    uint32_t level_count;
    /**
     * The layer that the kernel sees as layer 0. A 3D image has one layer.
     */
    uint32_t first_layer;
    /**
     * Zero means the rest of them, or one image or cube for a variable that is no array of layers.
     */
    uint32_t layer_count;
} sinter_image_view;

/**
 * What one image, texel buffer or sampler of a kernel refers to. A combined image sampler takes a view and a sampler.
 */
typedef struct sinter_image_binding {
    /**
     * The variable. NULL selects it by `group` and `binding`.
     */
    const char *name;
    /**
     * The variable's `@group`, when `name` is NULL.
     */
    uint32_t group;
    /**
     * The variable's `@binding`, when `name` is NULL.
     */
    uint32_t binding;
    /**
     * For an image. Without `image` it is ignored.
     */
    struct sinter_image_view view;
    /**
     * For a sampler, or null.
     */
    struct sinter_sampler sampler;
    /**
     * In place of `view`, for a texel buffer or a 1D image that is not sampled: its elements. The offset is a multiple
     * of 4 and of their size.
     */
    struct sinter_range texels;
    /**
     * With `texels`: their `SINTER_FORMAT_*`.
     */
    uint32_t texel_format;
    /**
     * Which element is meant, if the variable is an array. One that is not bound reads as zero, and drops its stores.
     */
    uint32_t element;
} sinter_image_binding;

/**
 * One dispatch, for `sinter_graph_dispatch`.
 */
typedef struct sinter_dispatch_desc {
    /**
     * `sizeof(sinter_dispatch_desc)`.
     */
    uint32_t struct_size;
    /**
     * The number of workgroups along x, y and z. An x of 0 does nothing; otherwise y and z must not be 0.
     * With `indirect`, an upper bound that the counts are cut down to, or all zeros for no bound.
     */
    uint32_t groups[3];
    /**
     * `SINTER_DISPATCH_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL for the kernel's.
     */
    const char *label;
    /**
     * The kernel to run.
     */
    struct sinter_kernel kernel;
    /**
     * One entry for each variable that the entry point uses, in any order. Other entries are ignored.
     */
    const struct sinter_binding *bindings;
    /**
     * The length of `bindings`.
     */
    size_t binding_count;
    /**
     * Optional: three `uint32_t` counts, read on the device just before the dispatch starts.
     */
    struct sinter_range indirect;
    /**
     * Zero, or 1 plus the number of the pool's device that must run the dispatch.
     */
    uint32_t pin;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * NULL, or for each of the `bindings` the `sizeof` of your element type, or 0 if it has none. One that is bound to
     * an array must be a multiple or a divisor of the array's stride, unless one element holds the whole variable.
     */
    const size_t *element_sizes;
    /**
     * One entry for each image and sampler that the entry point uses, in any order. Other entries are ignored.
     */
    const struct sinter_image_binding *images;
    /**
     * The length of `images`.
     */
    size_t image_count;
    /**
     * Null, or a parameter whose counts take the place of `groups` in each run. `groups` is then the most that they may be.
     */
    struct sinter_parameter counts;
} sinter_dispatch_desc;

/**
 * One read whose length a kernel decides, for `sinter_graph_read_counted`.
 */
typedef struct sinter_counted_read_desc {
    /**
     * `sizeof(sinter_counted_read_desc)`.
     */
    uint32_t struct_size;
    /**
     * The bytes of one element.
     */
    uint32_t element_size;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * All the elements that there can be. The offset is a multiple of 4.
     */
    struct sinter_range from;
    /**
     * A `uint32_t` that says how many of them to read, from the first on. A larger one reads them all.
     */
    struct sinter_range count;
} sinter_counted_read_desc;

/**
 * One repeat, for `sinter_graph_repeat`.
 */
typedef struct sinter_repeat_desc {
    /**
     * `sizeof(sinter_repeat_desc)`.
     */
    uint32_t struct_size;
    /**
     * The most times that the body runs. 1 makes the repeat an `if`.
     */
    uint32_t max_count;
    /**
     * `SINTER_REPEAT_FIXED` or zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL for the body's.
     */
    const char *label;
    /**
     * A graph without reads, whose steps are copied as they are now.
     */
    struct sinter_graph body;
    /**
     * A `uint32_t` that is tested on the device before each turn. Zero ends the repeat.
     */
    struct sinter_range condition;
    /**
     * Null, or a `uint32_t` that has each turn's number, from 0 up, and afterwards the number of turns that ran. The
     * body may read it, but not write it. A fill sets it, which is a step of its own.
     */
    struct sinter_range turn;
    /**
     * Null, or a parameter whose first count takes the place of `max_count` in each run, which is then the most that it may
     * be. With `SINTER_REPEAT_FIXED` and a `max_count` of 1, it switches the body's steps on and off.
     */
    struct sinter_parameter counts;
} sinter_repeat_desc;

/**
 * Options for `sinter_plan_create`.
 */
typedef struct sinter_plan_desc {
    /**
     * `sizeof(sinter_plan_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_PLAN_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL for the graph's.
     */
    const char *label;
} sinter_plan_desc;

/**
 * A graph that has been fused, placed and prepared, ready to be submitted any number of times.
 */
typedef struct sinter_plan {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_plan;

/**
 * What planning made of a graph.
 */
typedef struct sinter_plan_stats {
    /**
     * Set this to `sizeof(sinter_plan_stats)` before the call.
     */
    uint32_t struct_size;
    /**
     * The number of devices that were given work when the plan was made.
     */
    uint32_t devices_used;
    /**
     * The recorded dispatches, copies, fills, reads and repeats.
     */
    uint64_t steps;
    /**
     * The launches that run your kernels, with those of a repeated body counted once.
     */
    uint64_t launches;
    /**
     * The recorded dispatches, with those of a repeated body counted once.
     */
    uint64_t dispatches;
    /**
     * The launches that sinter adds for copies, fills, reads and indirect counts.
     */
    uint64_t transfer_launches;
} sinter_plan_stats;

/**
 * Bytes to copy into a buffer when a run starts.
 */
typedef struct sinter_write {
    /**
     * The buffer.
     */
    struct sinter_buffer buffer;
    /**
     * The first byte to replace. It needs no alignment.
     */
    uint64_t offset;
    /**
     * `size` bytes. May be NULL when `size` is 0.
     */
    const void *data;
    /**
     * The number of bytes.
     */
    size_t size;
} sinter_write;

/**
 * A Vulkan timeline semaphore of yours, which one of a pool's devices can wait for and signal.
 */
typedef struct sinter_semaphore {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_semaphore;

/**
 * Work of your own that a run comes after, or before: a value of a semaphore, or else a CUDA stream.
 */
typedef struct sinter_rendezvous {
    /**
     * The semaphore, or null for a stream.
     */
    struct sinter_semaphore semaphore;
    /**
     * The semaphore's value to wait for, or to signal.
     */
    uint64_t value;
    /**
     * A live `cudaStream_t` of the card's primary context. NULL is its default stream.
     */
    void *stream;
    /**
     * For a stream: the number of the pool's device on that card.
     */
    uint32_t device;
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_rendezvous;

/**
 * A new value for a parameter.
 */
typedef struct sinter_argument {
    /**
     * The parameter. It is passed over if the plan does not use it.
     */
    struct sinter_parameter parameter;
    /**
     * Its value from this run on.
     */
    struct sinter_value value;
} sinter_argument;

/**
 * Options for `sinter_plan_submit`.
 */
typedef struct sinter_submit_desc {
    /**
     * `sizeof(sinter_submit_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_SUBMIT_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL for the plan's.
     */
    const char *label;
    /**
     * `write_count` writes, applied in order before the run's first step.
     */
    const struct sinter_write *writes;
    /**
     * The length of `writes`.
     */
    size_t write_count;
    /**
     * `after_count` pieces of your own work. The device of each waits for it before the writes and the run.
     */
    const struct sinter_rendezvous *after;
    /**
     * The length of `after`.
     */
    size_t after_count;
    /**
     * `before_count` semaphores to signal, and streams to hold up, until their device has done its part of the run.
     */
    const struct sinter_rendezvous *before;
    /**
     * The length of `before`.
     */
    size_t before_count;
    /**
     * `argument_count` new values for parameters, set in order. The plan keeps them for later submits.
     */
    const struct sinter_argument *arguments;
    /**
     * The length of `arguments`.
     */
    size_t argument_count;
} sinter_submit_desc;

/**
 * What a pool holds of one device's memory, and of the host's for it. All are bytes but `evictions`.
 */
typedef struct sinter_memory_stats {
    /**
     * Set this to `sizeof(sinter_memory_stats)` before the call.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * The limit on `allocated`, or 0 for none.
     */
    uint64_t budget;
    /**
     * Allocated from the device for buffers and plans.
     */
    uint64_t allocated;
    /**
     * The most that `allocated` has been.
     */
    uint64_t peak_allocated;
    /**
     * The part of `allocated` that is in use.
     */
    uint64_t used;
    /**
     * Cold buffers that are on the host.
     */
    uint64_t evicted;
    /**
     * How often a buffer has been moved to the host.
     */
    uint64_t evictions;
    /**
     * The limit on `staging`.
     */
    uint64_t staging_budget;
    /**
     * Host memory for transfers: writes on their way, results, and blocks that are kept for the next.
     */
    uint64_t staging;
    /**
     * The most that `staging` has been.
     */
    uint64_t peak_staging;
} sinter_memory_stats;

/**
 * What Vulkan needs to import a buffer's memory. The buffer starts at offset 0 of it.
 */
typedef struct sinter_exported_memory {
    /**
     * Set this to `sizeof(sinter_exported_memory)` before the call.
     */
    uint32_t struct_size;
    /**
     * A new file descriptor of the type `OPAQUE_FD`. It is yours: Vulkan takes it over when it imports it.
     */
    int32_t fd;
    /**
     * The `allocationSize`. The allocation is not dedicated.
     */
    uint64_t allocation_size;
    /**
     * A bit for each `memoryTypeIndex` that may be used. Take the first that is device-local and suits your buffer.
     */
    uint32_t memory_type_bits;
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_exported_memory;

/**
 * Options for `sinter_semaphore_import`.
 */
typedef struct sinter_semaphore_desc {
    /**
     * `sizeof(sinter_semaphore_desc)`.
     */
    uint32_t struct_size;
    /**
     * The number of the pool's device that is to use it. It is the card that the semaphore was made on.
     */
    uint32_t device;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * From `vkGetSemaphoreFdKHR`, of the type `OPAQUE_FD`. It stays yours to close.
     */
    int32_t fd;
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_semaphore_desc;

/**
 * A Vulkan function, as `PFN_vkVoidFunction`.
 */
typedef void (*sinter_vulkan_function)(void);

/**
 * Takes or gives back your lock for a queue. It must neither call sinter nor throw.
 */
typedef void (*sinter_vulkan_lock)(void *user);

/**
 * Your Vulkan device, for `sinter_vulkan_pool_create`.
 */
typedef struct sinter_vulkan_desc {
    /**
     * `sizeof(sinter_vulkan_desc)`.
     */
    uint32_t struct_size;
    /**
     * The `apiVersion` that the instance was made with: `VK_API_VERSION_1_1` or later.
     */
    uint32_t api_version;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * Your `vkGetInstanceProcAddr`, or NULL for that of the system's loader.
     */
    sinter_vulkan_function get_instance_proc_addr;
    /**
     * The `VkInstance`.
     */
    void *instance;
    /**
     * The `VkPhysicalDevice`. `sinter_vulkan_query` reads no field after this one.
     */
    void *physical_device;
    /**
     * The `VkDevice`.
     */
    void *device;
    /**
     * The `VkDeviceCreateInfo` that made the device, or an equal one. sinter uses only what that enables.
     */
    const void *device_create_info;
    /**
     * The family of `queue`, and of every command buffer that sinter records into. It need have no graphics.
     */
    uint32_t queue_family;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * NULL, and sinter never touches a queue: runs can then only be recorded. Or the `VkQueue` that you submit those
     * command buffers to, and sinter can also submit, read and tune. That needs the feature `timelineSemaphore`.
     */
    void *queue;
    /**
     * With a `queue`: sinter calls this before one or more calls of `vkQueueSubmit`, on any thread. Do not call sinter
     * while you hold the lock.
     */
    sinter_vulkan_lock lock_queue;
    /**
     * With a `queue`: sinter calls this afterwards, on the same thread.
     */
    sinter_vulkan_lock unlock_queue;
    /**
     * The argument of both.
     */
    void *queue_user;
} sinter_vulkan_desc;

/**
 * What sinter can use of a physical device. The strings last for as long as the library is loaded.
 */
typedef struct sinter_vulkan_needs {
    /**
     * Set this to `sizeof(sinter_vulkan_needs)` before the call.
     */
    uint32_t struct_size;
    /**
     * The number of `extensions`.
     */
    uint32_t extension_count;
    /**
     * The number of `features`.
     */
    uint32_t feature_count;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * The device extensions that those features need.
     */
    const char *extensions[16];
    /**
     * The features, by their names in Vulkan's structs. Only a pool with a queue needs any, namely `timelineSemaphore`.
     * Without one of the others, a kernel that needs it is refused.
     */
    const char *features[32];
} sinter_vulkan_needs;

/**
 * Options for `sinter_vulkan_buffer_wrap`.
 */
typedef struct sinter_vulkan_buffer_desc {
    /**
     * `sizeof(sinter_vulkan_buffer_desc)`.
     */
    uint32_t struct_size;
    /**
     * The `usage` that the `VkBuffer` was made with. It has the bits for a storage buffer, and for a transfer's source
     * and destination.
     */
    uint32_t usage;
    /**
     * `SINTER_VULKAN_BUFFER_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * The `VkDevice` that it was made on.
     */
    void *device;
    /**
     * The `VkBuffer`, which is bound to memory.
     */
    uint64_t buffer;
    /**
     * The `size` that it was made with.
     */
    uint64_t buffer_size;
    /**
     * The first byte of the range: a multiple of 16 and of `minStorageBufferOffsetAlignment`.
     */
    uint64_t offset;
    /**
     * The bytes in the range, a multiple of 4, or `SINTER_WHOLE_SIZE`.
     */
    uint64_t size;
    /**
     * With `SINTER_VULKAN_BUFFER_OWNED_ELSEWHERE`: the queue family that owns it between runs.
     */
    uint32_t owner_family;
    /**
     * Zero.
     */
    uint32_t reserved;
} sinter_vulkan_buffer_desc;

/**
 * One of your `VkImage`s, for `sinter_vulkan_image_wrap`.
 */
typedef struct sinter_vulkan_image_desc {
    /**
     * `sizeof(sinter_vulkan_image_desc)`.
     */
    uint32_t struct_size;
    /**
     * The `usage` that it was made with. Kernels can sample it if that has the sampled bit, and write it, or fuse their
     * loads, if it has the storage bit.
     */
    uint32_t usage;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * The `VkDevice` that it was made on.
     */
    void *device;
    /**
     * The `VkImage`. It is bound to memory, has optimal tiling and one sample, and the pool's queue family can use it.
     */
    uint64_t image;
    /**
     * The `VkImageLayout` that all of it is in when a run starts. The undefined layout discards its contents.
     */
    int32_t layout_before;
    /**
     * The `VkImageLayout` that a run leaves all of it in.
     */
    int32_t layout_after;
} sinter_vulkan_image_desc;

/**
 * Where one of sinter's buffers is.
 */
typedef struct sinter_vulkan_range {
    /**
     * Set this to `sizeof(sinter_vulkan_range)` before the call.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * The `VkBuffer`. Its other bytes may be other buffers'.
     */
    uint64_t buffer;
    /**
     * The first byte. It is a multiple of 256, unless the buffer is wrapped.
     */
    uint64_t offset;
    /**
     * The number of bytes.
     */
    uint64_t size;
} sinter_vulkan_range;

/**
 * Options for `sinter_vulkan_semaphore_wrap`.
 */
typedef struct sinter_vulkan_semaphore_desc {
    /**
     * `sizeof(sinter_vulkan_semaphore_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * The `VkDevice` that it was made on.
     */
    void *device;
    /**
     * The `VkSemaphore`, which is a timeline.
     */
    uint64_t semaphore;
} sinter_vulkan_semaphore_desc;

/**
 * Options for `sinter_vulkan_record`.
 */
typedef struct sinter_vulkan_record_desc {
    /**
     * `sizeof(sinter_vulkan_record_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_VULKAN_RECORD_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL for the plan's.
     */
    const char *label;
    /**
     * A primary `VkCommandBuffer` of the pool's queue family, which is recording and outside any render pass.
     */
    void *command_buffer;
    /**
     * `write_count` writes, applied in order before the run's first step.
     */
    const struct sinter_write *writes;
    /**
     * The length of `writes`.
     */
    size_t write_count;
    /**
     * A semaphore that has not reached `value`, and will once the device has finished with the command buffer. Or null,
     * and you call `sinter_vulkan_finished` then.
     */
    struct sinter_semaphore semaphore;
    /**
     * The value for either, such as the number of your frame.
     */
    uint64_t value;
    /**
     * `argument_count` new values for parameters, set in order. The plan keeps them for later runs, so submit its command
     * buffers in the order in which they were recorded.
     */
    const struct sinter_argument *arguments;
    /**
     * The length of `arguments`.
     */
    size_t argument_count;
} sinter_vulkan_record_desc;

/**
 * A fault that the checks have found in a run, with all its repeats, or a line that a kernel has printed. Its texts
 * are in UTF-8, never NULL, and valid until the run is released.
 */
typedef struct sinter_report {
    /**
     * Set this to `sizeof(sinter_report)` before the call.
     */
    uint32_t struct_size;
    /**
     * A `SINTER_REPORT_*`.
     */
    uint32_t kind;
    /**
     * The number of the step in which it first happened. Inside a repeat it is that of the repeat.
     */
    uint32_t step;
    /**
     * The line in `file`, or 0 if it is not known.
     */
    uint32_t line;
    /**
     * How often it happened in the run. For a fused result, the number of words that differ.
     */
    uint64_t count;
    /**
     * The source's file, or else the kernel's label. It is empty for a fused result.
     */
    const char *file;
    /**
     * The variable, the buffer of a fused result, or empty.
     */
    const char *variable;
    /**
     * All of this on one line, with the step's label, the indices, the bound and the invocations.
     */
    const char *message;
} sinter_report;

/**
 * What a launch took in a measured run, or a step's share of the launches that it is in.
 */
typedef struct sinter_timing {
    /**
     * Set this to `sizeof(sinter_timing)` before the call.
     */
    uint32_t struct_size;
    /**
     * The number in the pool of the device that ran it.
     */
    uint32_t device;
    /**
     * Nanoseconds on the device, beyond the overhead. A repeated launch has the sum of its turns.
     */
    double gpu_ns;
    /**
     * What an empty launch took in the same run, for each time that it was launched.
     */
    double overhead_ns;
    /**
     * The bytes that it hands to the host.
     */
    uint64_t readback_bytes;
    /**
     * The share of the launched invocations that wrote to a buffer, from a sample of the workgroups.
     */
    double frontier_density;
    /**
     * For a launch, the `step_count` recorded steps that it runs, in rising order. Valid until the run is released.
     */
    const uint32_t *steps;
    /**
     * The length of `steps`, which is 0 for a step.
     */
    size_t step_count;
} sinter_timing;

/**
 * What `sinter_plan_tune` found.
 */
typedef struct sinter_tune_stats {
    /**
     * Set this to `sizeof(sinter_tune_stats)` before the call.
     */
    uint32_t struct_size;
    /**
     * 1 if the plan has a new schedule, else 0.
     */
    uint32_t changed;
    /**
     * The time of a frame with the old schedule, in nanoseconds.
     */
    double before_ns;
    /**
     * The same with the schedule that the plan has now.
     */
    double after_ns;
} sinter_tune_stats;

/**
 * What `sinter_capture_open` reads.
 */
typedef struct sinter_capture_desc {
    /**
     * `sizeof(sinter_capture_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * The file, in UTF-8.
     */
    const char *path;
    /**
     * The most bytes that its buffers, images and kernels may take, or 0 for 8 GiB.
     */
    uint64_t limit;
} sinter_capture_desc;

/**
 * A frame from a file: its buffers, images and kernels, and a graph of its steps.
 */
typedef struct sinter_capture {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_capture;

/**
 * What a capture says about itself. The strings last until the capture is released.
 */
typedef struct sinter_capture_info {
    /**
     * Set this to `sizeof(sinter_capture_info)` before the call.
     */
    uint32_t struct_size;
    /**
     * The number of its reads.
     */
    uint32_t slot_count;
    /**
     * The `SINTER_PLAN_*` bits that the plan was made with.
     */
    uint64_t plan_flags;
    /**
     * The plan's label.
     */
    const char *label;
    /**
     * For people: sinter's version and the devices, when it was saved.
     */
    const char *made_by;
    /**
     * The bytes of the contents that it has.
     */
    uint64_t contents_size;
    /**
     * The number of its buffers and images that hold zeros, since their contents could not be read.
     */
    uint64_t left_out;
} sinter_capture_info;

/**
 * A device, and the work that it has already.
 */
typedef struct sinter_device_load {
    /**
     * Any number that no other device has.
     */
    uint64_t id;
    /**
     * The cost of the work in its queue.
     */
    uint64_t queued_cost;
    /**
     * The cost that it gets through in a unit of time: finite and positive. 0 means 1.
     */
    double speed;
} sinter_device_load;

/**
 * A piece of work that can run on any device.
 */
typedef struct sinter_work_item {
    /**
     * Any number that no other item has.
     */
    uint64_t id;
    /**
     * At least 1.
     */
    uint64_t cost;
} sinter_work_item;

/**
 * The devices and the work for `sinter_partition`.
 */
typedef struct sinter_partition_desc {
    /**
     * `sizeof(sinter_partition_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * `SINTER_PARTITION_*` bits.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * `device_count` devices.
     */
    const struct sinter_device_load *devices;
    /**
     * At least 1.
     */
    size_t device_count;
    /**
     * `item_count` items.
     */
    const struct sinter_work_item *items;
    /**
     * The length of `items`.
     */
    size_t item_count;
} sinter_partition_desc;

/**
 * How good a partition is. A device's time is its load, with what was queued, over its speed.
 */
typedef struct sinter_partition_stats {
    /**
     * Set this to `sizeof(sinter_partition_stats)` before the call.
     */
    uint32_t struct_size;
    /**
     * Set to zero.
     */
    uint32_t reserved;
    /**
     * The longest time of any device.
     */
    double makespan;
    /**
     * No partition has a makespan below this.
     */
    double lower_bound;
} sinter_partition_stats;

/**
 * The candidates for `sinter_fusion_pressure`.
 *
 * The last three fields are telemetry. If all are zero, only the costs count. Otherwise a NULL array counts as zeros.
 */
typedef struct sinter_pressure_desc {
    /**
     * `sizeof(sinter_pressure_desc)`.
     */
    uint32_t struct_size;
    /**
     * The number of steps of the relaxation. With none, every pressure is 0.
     */
    uint32_t steps;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * `count` costs, finite and not negative.
     */
    const double *cost_ns;
    /**
     * The number of candidates.
     */
    size_t count;
    /**
     * The size of a step, finite and not negative. More than 1 counts as 1.
     */
    double dt;
    /**
     * NULL, or `count` shares from 0 to 1: how many of the launched invocations or workgroups have work.
     */
    const double *frontier_density;
    /**
     * NULL, or `count` numbers of bytes that are read back.
     */
    const uint64_t *readback_bytes;
    /**
     * The cost of one launch, finite and not negative.
     */
    double launch_overhead_ns;
} sinter_pressure_desc;

/**
 * Some bytes of whatever `handle` names.
 */
typedef struct sinter_interval {
    /**
     * Any number. Intervals of different handles never merge.
     */
    uint64_t handle;
    /**
     * The first byte.
     */
    uint64_t offset;
    /**
     * The number of bytes.
     */
    uint64_t size;
} sinter_interval;

/**
 * The requests for `sinter_coalesce`.
 */
typedef struct sinter_coalesce_desc {
    /**
     * `sizeof(sinter_coalesce_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * `request_count` requests, in any order. It is fastest by handle and offset.
     */
    const struct sinter_interval *requests;
    /**
     * The length of `requests`.
     */
    size_t request_count;
    /**
     * The most unwanted bytes that a copy may take in to join two requests.
     */
    uint64_t max_gap;
} sinter_coalesce_desc;

/**
 * Where a request's bytes are found. All zeros for an empty request.
 */
typedef struct sinter_view {
    /**
     * The index of the copy.
     */
    uint64_t copy;
    /**
     * The first byte, from the start of the copy.
     */
    uint64_t offset;
    /**
     * The number of bytes.
     */
    uint64_t size;
} sinter_view;

/**
 * Says that item `from` is upstream of item `to`. Items are numbered from 0.
 */
typedef struct sinter_edge {
    /**
     * The item that data comes from.
     */
    uint32_t from;
    /**
     * The item that it goes to.
     */
    uint32_t to;
} sinter_edge;

/**
 * The graph for `sinter_closure_create`.
 */
typedef struct sinter_closure_desc {
    /**
     * `sizeof(sinter_closure_desc)`.
     */
    uint32_t struct_size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Zero.
     */
    uint64_t flags;
    /**
     * A name for messages, or NULL.
     */
    const char *label;
    /**
     * The tag of each item: any number. Items may share one.
     */
    const uint64_t *tags;
    /**
     * The length of `tags`.
     */
    size_t item_count;
    /**
     * `edge_count` edges, in any order. They may repeat, and form cycles.
     */
    const struct sinter_edge *edges;
    /**
     * The length of `edges`.
     */
    size_t edge_count;
    /**
     * The pool on one of whose devices the sets are merged, or null for the CPU.
     */
    struct sinter_pool pool;
    /**
     * With a pool, the most nanoseconds that the call may take, or 0 for no limit.
     */
    uint64_t timeout_ns;
} sinter_closure_desc;

/**
 * For each item of a graph, the set of tags that are upstream of it.
 */
typedef struct sinter_closure {
    /**
     * Opaque. Zero is null.
     */
    uint64_t id;
} sinter_closure;

/**
 * The call succeeded.
 */
#define SINTER_OK 0

/**
 * The run has not finished yet.
 */
#define SINTER_TIMEOUT 1

/**
 * An argument or a descriptor field is not valid.
 */
#define SINTER_ERROR_ARGUMENT 2

/**
 * A handle is null, released, of another type or from another pool.
 */
#define SINTER_ERROR_HANDLE 3

/**
 * Bytes lie outside their buffer, are misaligned, or overlap where they must not.
 */
#define SINTER_ERROR_RANGE 4

/**
 * A binding is missing, repeated or too small.
 */
#define SINTER_ERROR_BINDING 5

/**
 * The kernel's source is not valid.
 */
#define SINTER_ERROR_KERNEL 6

/**
 * The request is valid, but beyond sinter or the device.
 */
#define SINTER_ERROR_UNSUPPORTED 7

/**
 * No device matches the request.
 */
#define SINTER_ERROR_NO_DEVICE 8

/**
 * Device or host memory ran out.
 */
#define SINTER_ERROR_MEMORY 9

/**
 * The device or its driver failed.
 */
#define SINTER_ERROR_DEVICE 10

/**
 * A fault in sinter or in a library that it uses. Please report it.
 */
#define SINTER_ERROR_INTERNAL 11

/**
 * The staging budget is used up. Nothing was done: wait for earlier runs, release them, and call again.
 */
#define SINTER_ERROR_STAGING_FULL 12

/**
 * The run has ended, but was cancelled, or its command buffer never ran. It has no results.
 */
#define SINTER_ERROR_CANCELLED 13

/**
 * The run has finished and has its results, but the pool's checks have found faults in it.
 */
#define SINTER_ERROR_CHECK 14

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The message of this thread's last call that did not return `SINTER_OK`, in UTF-8, or `""` if there was none.
 *
 * Never NULL. Valid until this thread's next such call.
 */
const char *sinter_last_error(void);

/**
 * Gives the version of the library that is loaded. Any of the pointers may be NULL.
 */
sinter_status sinter_version(uint32_t *major, uint32_t *minor, uint32_t *patch);

/**
 * Gives the number of devices on this machine, which may be 0. A card that both back ends see counts twice.
 *
 * The first call loads the drivers. The list does not change afterwards.
 */
sinter_status sinter_device_count(uint32_t *count);

/**
 * Describes one of the machine's devices. They are numbered from 0, CUDA's first.
 */
sinter_status sinter_device_get_info(uint32_t index, struct sinter_device_info *info);

/**
 * Checks that a `SINTER_BACKEND_*` has a device.
 *
 * Returns `SINTER_ERROR_NO_DEVICE` if it has none, and `sinter_last_error` then says why.
 */
sinter_status sinter_backend_check(uint32_t backend);

/**
 * Opens the devices that `desc` names. `desc` may be NULL for the defaults.
 *
 * Returns `SINTER_ERROR_NO_DEVICE`, with the reason, if one of them is not there.
 */
sinter_status sinter_pool_create(const struct sinter_pool_desc *desc, struct sinter_pool *out);

/**
 * Gives the number of devices in `pool`.
 */
sinter_status sinter_pool_get_device_count(struct sinter_pool pool, uint32_t *count);

/**
 * Describes one of the devices of `pool`. They are numbered from 0, in the order in which they were named.
 */
sinter_status sinter_pool_get_device_info(struct sinter_pool pool, uint32_t index, struct sinter_device_info *info);

/**
 * Releases the handle. The devices close once everything made from the pool has been released too.
 */
sinter_status sinter_pool_release(struct sinter_pool pool);

/**
 * Makes a buffer. It holds `desc->data`, or else zeros.
 *
 * Returns `SINTER_ERROR_MEMORY` if no device of the pool has room for it.
 */
sinter_status sinter_buffer_create(struct sinter_pool pool,
                                   const struct sinter_buffer_desc *desc,
                                   struct sinter_buffer *out);

/**
 * Copies `size` bytes into `buffer`, starting at byte `offset`, without waiting. Neither needs any alignment.
 *
 * Runs submitted earlier see the old contents. `data` may be NULL when `size` is 0.
 *
 * Returns `SINTER_ERROR_RANGE` if the bytes do not fit.
 */
sinter_status sinter_buffer_write(struct sinter_buffer buffer, uint64_t offset, const void *data, size_t size);

/**
 * Gives `buffer` another size, without waiting. It keeps its handle and the bytes that both sizes have, and any more are
 * zero. Runs submitted earlier see it as it was. For a moment the device needs room for both sizes.
 *
 * Graphs and plans follow it. Their bindings and fills of `SINTER_WHOLE_SIZE` reach to its new end, and their other ranges
 * stay as they are. A plan is scheduled again at its next submit, which is refused for as long as a range does not fit.
 *
 * A buffer that other code shares cannot be resized. On your Vulkan device, first submit the command buffers that use it.
 */
sinter_status sinter_buffer_resize(struct sinter_buffer buffer,
                                   uint64_t size);

/**
 * Starts to read `from` as it is after all earlier calls, without waiting. The range needs no alignment.
 *
 * Wait for the run, then take the bytes from its slot 0.
 */
sinter_status sinter_buffer_read(struct sinter_range from, struct sinter_run *out);

/**
 * Starts to read `count` ranges of buffers of `pool` as they are after all earlier calls, without waiting. Range n
 * becomes slot n of the run.
 *
 * They move together, as a graph's reads do, but need no plan. So use this for addresses that change from frame to frame.
 */
sinter_status sinter_pool_read(struct sinter_pool pool,
                               const struct sinter_range *ranges,
                               size_t count,
                               struct sinter_run *out);

/**
 * Releases the handle. The memory is freed once no graph or plan uses it, and goes back to the device within about a
 * second of the end of its last run, with no further call.
 */
sinter_status sinter_buffer_release(struct sinter_buffer buffer);

/**
 * Makes an image whose bits are all zero. The first of each size of texel compiles two small programs.
 *
 * Returns `SINTER_ERROR_UNSUPPORTED` if a device that it may be on cannot have that format or size, and
 * `SINTER_ERROR_MEMORY` if none has room for it.
 */
sinter_status sinter_image_create(struct sinter_pool pool,
                                  const struct sinter_image_desc *desc,
                                  struct sinter_image *out);

/**
 * Copies texels into a region, without waiting for the device. Runs submitted earlier see the old contents.
 *
 * This and the next two calls each plan and submit a small graph. For every frame, record the same step in your own.
 */
sinter_status sinter_image_write(struct sinter_image_region to,
                                 const void *data,
                                 size_t size,
                                 struct sinter_pitch pitch);

/**
 * Starts to read a region as it is after all earlier calls. Its texels become slot 0 of the run, with zeros in the gaps.
 */
sinter_status sinter_image_read(struct sinter_image_region from,
                                struct sinter_pitch pitch,
                                struct sinter_run *out);

/**
 * Sets every texel of a region that is not compressed, without waiting. `value` is NULL for zeros, or points to the
 * four `float`, `uint32_t` or `int32_t` that a kernel would store.
 */
sinter_status sinter_image_clear(struct sinter_image_region to, const void *value);

/**
 * Releases the handle. The memory is freed once no graph, plan or run uses the image.
 */
sinter_status sinter_image_release(struct sinter_image image);

/**
 * Makes a sampler. `desc` may be NULL for the defaults.
 */
sinter_status sinter_sampler_create(struct sinter_pool pool,
                                    const struct sinter_sampler_desc *desc,
                                    struct sinter_sampler *out);

/**
 * Releases the handle. Graphs and plans that use the sampler are not affected.
 */
sinter_status sinter_sampler_release(struct sinter_sampler sampler);

/**
 * Makes a parameter: something that graphs record in place of a value, and that a submit can set with no new plan and no
 * compile. Each plan has its own value for it, which lasts until another submit sets it.
 *
 * Record a range, an image or bytes through `sinter_parameter_get_buffer` or `sinter_parameter_get_image`. Record counts as
 * the `counts` of a dispatch or a repeat.
 */
sinter_status sinter_parameter_create(struct sinter_pool pool,
                                      const struct sinter_parameter_desc *desc,
                                      struct sinter_parameter *out);

/**
 * Gives a new handle of the buffer that stands for a parameter, to be released as any other. Record it wherever a range can
 * go. It has no memory, so the host can neither write nor read it. For counts it has three `uint32_t`.
 */
sinter_status sinter_parameter_get_buffer(struct sinter_parameter parameter,
                                          struct sinter_buffer *out);

/**
 * The same for a parameter that is an image.
 */
sinter_status sinter_parameter_get_image(struct sinter_parameter parameter, struct sinter_image *out);

/**
 * Releases the handle. Plans keep the values that they have for it.
 */
sinter_status sinter_parameter_release(struct sinter_parameter parameter);

/**
 * Parses a kernel and compiles it, unfused, for each of the pool's devices that can run it. This takes a while; a
 * source that the pool still has, with the same entry point, constants and flags, is not compiled again. A kernel
 * that has images is compiled when it is planned.
 *
 * Returns `SINTER_ERROR_KERNEL` for a fault in the source, and `SINTER_ERROR_UNSUPPORTED` if no device can run it.
 */
sinter_status sinter_kernel_create(struct sinter_pool pool,
                                   const struct sinter_kernel_desc *desc,
                                   struct sinter_kernel *out);

/**
 * Describes a kernel's entry point.
 */
sinter_status sinter_kernel_get_info(struct sinter_kernel kernel, struct sinter_kernel_info *info);

/**
 * Describes one of the buffers that a dispatch of `kernel` must bind. `index` is below its `binding_count`.
 */
sinter_status sinter_kernel_get_binding(struct sinter_kernel kernel, uint32_t index, struct sinter_binding_info *info);

/**
 * Lists the images and samplers that a dispatch of `kernel` must bind, and writes their number to `count`.
 *
 * With a `capacity` of 0 `variables` may be NULL, and only `count` is written. Returns `SINTER_ERROR_RANGE` if any other
 * `capacity` is too small.
 */
sinter_status sinter_kernel_get_images(struct sinter_kernel kernel,
                                       struct sinter_image_variable *variables,
                                       size_t capacity,
                                       size_t *count);

/**
 * Releases the handle. Once no graph or plan uses the kernel either, its compiled code is freed: after ten seconds, or
 * sooner if new kernels are made and 32 others have been released since. Until then, creating it again compiles
 * nothing.
 */
sinter_status sinter_kernel_release(struct sinter_kernel kernel);

/**
 * Compiles a kernel in CUDA C++ or PTX for each of the pool's CUDA devices. Its dispatches are ordered by the declared
 * access, stay on those devices, and are never fused, batched or split. They cannot be indirect.
 *
 * Nothing checks the kernel's memory accesses. It must keep within the ranges that are bound, and to the declared
 * access. A stray access can change any buffer, or end CUDA for the process.
 *
 * Returns `SINTER_ERROR_KERNEL`, with the compiler's log, for a fault in the source. It does so too for arguments
 * that do not match the kernel's parameters in number and size. Returns
 * `SINTER_ERROR_UNSUPPORTED` if no device can run the kernel.
 */
sinter_status sinter_kernel_create_cuda(struct sinter_pool pool,
                                        const struct sinter_cuda_kernel_desc *desc,
                                        struct sinter_kernel *out);

/**
 * Makes an empty graph. `desc` may be NULL for the defaults.
 */
sinter_status sinter_graph_create(struct sinter_pool pool,
                                  const struct sinter_graph_desc *desc,
                                  struct sinter_graph *out);

/**
 * Records a dispatch.
 *
 * Which bindings it reads and writes is taken from the kernel's code. Outside a bound range, loads and atomics give
 * zero and stores are dropped. Indirect counts that come to more than 2^31 - 1 workgroups run nothing.
 *
 * The same holds for texels outside a view. The code for images depends on their formats, so the first dispatch of a
 * kernel with each set of formats parses it again.
 *
 * Returns `SINTER_ERROR_BINDING` if a variable is not bound, is bound twice, or is given too few bytes or elements of
 * the wrong size, and `SINTER_ERROR_RANGE` if a range is misaligned or overlaps another while the kernel writes either.
 */
sinter_status sinter_graph_dispatch(struct sinter_graph graph, const struct sinter_dispatch_desc *desc);

/**
 * Records a copy. The ranges have the same size, are whole 4-byte words, and do not overlap.
 */
sinter_status sinter_graph_copy(struct sinter_graph graph, struct sinter_range to, struct sinter_range from);

/**
 * Records that every word of `to` is set to `word`. The range is whole 4-byte words.
 */
sinter_status sinter_graph_fill(struct sinter_graph graph, struct sinter_range to, uint32_t word);

/**
 * Records a read of `from` as it is at this point of the frame. The range needs no alignment.
 *
 * `slot` receives the number to pass to `sinter_run_result`. A graph's reads are numbered from 0.
 */
sinter_status sinter_graph_read(struct sinter_graph graph, struct sinter_range from, uint32_t *slot);

/**
 * Records a read of as many elements as `desc->count` says at this point of the frame, such as the live particles.
 * Only those bytes move, and the size of the result tells how many they are. `slot` is as for `sinter_graph_read`.
 */
sinter_status sinter_graph_read_counted(struct sinter_graph graph,
                                        const struct sinter_counted_read_desc *desc,
                                        uint32_t *slot);

/**
 * Records that the steps of `desc->body` run up to `desc->max_count` times, for as long as the word at
 * `desc->condition` is not zero. The whole repeat is one step, and runs on one device with no trip to the host.
 *
 * Without a loop of its own, as on wgpu, a device still launches the turns that are left when the word has become
 * zero, and each of those launches ends at once. So give the lowest `max_count` that will do.
 */
sinter_status sinter_graph_repeat(struct sinter_graph graph, const struct sinter_repeat_desc *desc);

/**
 * Releases the handle. Plans made from the graph are not affected.
 */
sinter_status sinter_graph_release(struct sinter_graph graph);

/**
 * Records a copy between regions of the same size and format, in different images, levels or layers. One format may be
 * the other with the sRGB curve. This and the next four take a step for each layer of a compressed image.
 */
sinter_status sinter_graph_copy_image(struct sinter_graph graph,
                                      struct sinter_image_region to,
                                      struct sinter_image_region from);

/**
 * Records a copy of texels from a buffer. The range's offset is a multiple of 4 and of the size of a texel.
 */
sinter_status sinter_graph_copy_to_image(struct sinter_graph graph,
                                         struct sinter_image_region to,
                                         struct sinter_range from,
                                         struct sinter_pitch pitch);

/**
 * Records a copy of texels to such a range. The bytes in the gaps stay as they are.
 */
sinter_status sinter_graph_copy_from_image(struct sinter_graph graph,
                                           struct sinter_range to,
                                           struct sinter_image_region from,
                                           struct sinter_pitch pitch);

/**
 * Records that a region is given these texels, which are frozen into the plan. For texels that change from frame to
 * frame, write a buffer when you submit, and record a copy from that.
 */
sinter_status sinter_graph_write_image(struct sinter_graph graph,
                                       struct sinter_image_region to,
                                       const void *data,
                                       size_t size,
                                       struct sinter_pitch pitch);

/**
 * Records a read of a region as it is at this point of the frame, with zeros in the gaps. It counts as a copy to a
 * buffer and then a read. `slot` is as for `sinter_graph_read`.
 */
sinter_status sinter_graph_read_image(struct sinter_graph graph,
                                      struct sinter_image_region from,
                                      struct sinter_pitch pitch,
                                      uint32_t *slot);

/**
 * Records what `sinter_image_clear` does.
 */
sinter_status sinter_graph_clear_image(struct sinter_graph graph, struct sinter_image_region to, const void *value);

/**
 * Plans the steps recorded in `graph` so far; later ones do not change the plan. `desc` may be NULL for the defaults.
 *
 * It compiles the fused kernels that the pool does not have, unless `SINTER_PLAN_NO_COMPILE` is set. Even then a kernel
 * is compiled once more when it is first dispatched indirectly, repeated on a device without loops, bound at wgpu's
 * limit on bindings, or cut into pieces of a range that a device cannot bind whole.
 */
sinter_status sinter_plan_create(struct sinter_graph graph,
                                 const struct sinter_plan_desc *desc,
                                 struct sinter_plan *out);

/**
 * Tells what planning made of the graph. Here and in the launches and the explanation, that is the schedule which a run
 * would take now: the fallback, while a word that the usual one relies on has changed.
 */
sinter_status sinter_plan_get_stats(struct sinter_plan plan, struct sinter_plan_stats *out);

/**
 * Applies the writes in `desc` and starts a run of `plan`, without waiting. Runs may be in flight together.
 *
 * If a write or an argument is refused, none is applied and nothing runs. `desc` may be NULL for no writes, and `out` may be NULL if
 * the run will not be waited for.
 *
 * It does wait in three cases. Over a memory budget it plans again, and may wait for other threads' planning. In a pool of
 * several devices, a stream in `before` makes it, and the pool's other calls, wait until all have been given the run. And
 * while CUDA loads a kernel, it waits for that if it has `after` or `before`, writes a shared buffer or needs new staging.
 *
 * With a stream in `before` it also waits until the semaphores in its own `after`, and in that of earlier submits, have
 * their values. If that takes over five seconds it returns `SINTER_TIMEOUT`, and nothing is done.
 *
 * Returns `SINTER_ERROR_STAGING_FULL` if the staging has no room for the writes and the results.
 */
sinter_status sinter_plan_submit(struct sinter_plan plan,
                                 const struct sinter_submit_desc *desc,
                                 struct sinter_run *out);

/**
 * Waits until nothing is left to be planned or compiled for `plan` in the background, for at most `timeout_ns`
 * nanoseconds. Zero asks without waiting. The plan can be submitted all the while.
 *
 * Returns `SINTER_TIMEOUT` if work is left. If some has failed, the next call returns its error, and the plan stays as it
 * was. That is `SINTER_ERROR_CANCELLED` if releasing the pool has ended the work.
 */
sinter_status sinter_plan_wait(struct sinter_plan plan,
                               uint64_t timeout_ns);

/**
 * Has `to` take the place of `from` in `plan`, to reload a kernel. It returns at once. The plan is compiled again in the
 * background, runs `from` until then, and moves between two submits. `sinter_plan_wait` tells when.
 *
 * The two have the same workgroup size, images and samplers. Each buffer that `to` uses gets what was recorded for the
 * variable of that name, which must fit. Create `to` with `SINTER_KERNEL_DEFERRED`, and this thread compiles nothing.
 */
sinter_status sinter_plan_replace_kernel(struct sinter_plan plan,
                                         struct sinter_kernel from,
                                         struct sinter_kernel to);

/**
 * Releases the handle. Runs of the plan go on, and its work in the background ends.
 */
sinter_status sinter_plan_release(struct sinter_plan plan);

/**
 * Waits until `run` has finished, for at most `timeout_ns` nanoseconds. 0 polls.
 *
 * Returns `SINTER_TIMEOUT` if the run is still going, and `SINTER_ERROR_DEVICE` if a device that it uses has failed.
 * In a pool that checks, it returns `SINTER_ERROR_CHECK` if the run had faults. Its results can still be taken.
 */
sinter_status sinter_run_wait(struct sinter_run run, uint64_t timeout_ns);

/**
 * Gives the bytes of one of a finished run's reads. They are aligned to 16, and valid until the run is released.
 * `size` may be NULL.
 *
 * Returns `SINTER_TIMEOUT`, without waiting, if the run has not finished.
 */
sinter_status sinter_run_result(struct sinter_run run, uint32_t slot, const void **data, size_t *size);

/**
 * Cancels `run`, unless it has finished, and with it every other run of its pool that has not finished. It does
 * not wait. WGSL and SPIR-V kernels on CUDA leave their loops within moments, even endless ones.
 *
 * The waits of those runs return `SINTER_ERROR_CANCELLED` once the work has ended, and the bytes that they write are
 * unspecified. Writes, runs that had finished and runs that are submitted afterwards are not affected.
 *
 * Returns `SINTER_ERROR_UNSUPPORTED` if the pool has no CUDA device: wgpu cannot end a kernel.
 */
sinter_status sinter_run_cancel(struct sinter_run run);

/**
 * Releases the handle and the results. A run that is still going is neither cancelled nor waited for.
 */
sinter_status sinter_run_release(struct sinter_run run);

/**
 * Gives the memory figures of one of the devices of `pool`.
 */
sinter_status sinter_pool_get_memory_stats(struct sinter_pool pool, uint32_t device, struct sinter_memory_stats *out);

/**
 * Limits what `pool` allocates on one of its devices to `bytes`, or with 0 lifts the limit. Cold buffers move to the
 * host until the pool is within it, and come back when a plan that uses them is next submitted.
 *
 * Lowering it gives the freed memory back to the device. The call waits up to a second for the work that still uses
 * that memory, and after that it goes back in the background.
 *
 * Returns `SINTER_ERROR_MEMORY`, and keeps the old budget, if what cannot move is more than that.
 */
sinter_status sinter_pool_set_memory_budget(struct sinter_pool pool, uint32_t device, uint64_t bytes);

/**
 * Gives the device address of a buffer that was made with `SINTER_BUFFER_CUDA_POINTER`, `SINTER_BUFFER_EXPORTED` or a
 * `cuda_pointer`, on a CUDA device. It is valid in the card's primary context until the buffer is released.
 *
 * It waits until the new buffer has its zeros or its `data`, which come after the work that was submitted before it.
 */
sinter_status sinter_buffer_get_cuda_pointer(struct sinter_buffer buffer, void **pointer);

/**
 * Exports the memory of a buffer that was made with `SINTER_BUFFER_EXPORTED`. Import it on the Vulkan device that has
 * the `uuid` of the buffer's device. The memory lives for as long as either side has it.
 *
 * It waits until the new buffer has its zeros or its `data`, which come after the work that was submitted before it.
 */
sinter_status sinter_buffer_export(struct sinter_buffer buffer, struct sinter_exported_memory *out);

/**
 * Imports a Vulkan timeline semaphore, for the `after` and `before` of a submit. A run may be submitted before the
 * work that signals it: the run, and the pool's later writes, reads and runs, stay on the host until it has the value.
 *
 * Returns `SINTER_ERROR_UNSUPPORTED`, with the name of what is missing, if the driver cannot.
 */
sinter_status sinter_semaphore_import(struct sinter_pool pool,
                                      const struct sinter_semaphore_desc *desc,
                                      struct sinter_semaphore *out);

/**
 * Releases the handle. Waits and signals that have been submitted go on.
 */
sinter_status sinter_semaphore_release(struct sinter_semaphore semaphore);

/**
 * Tells which extensions and features to enable on a device that sinter is to use. Call it before `vkCreateDevice`.
 *
 * `features` may be NULL, or your `VkPhysicalDeviceFeatures2` with its chain. The features are then turned on in every
 * struct of it that has them, and nothing else in it changes.
 */
sinter_status sinter_vulkan_query(const struct sinter_vulkan_desc *desc,
                                  void *features,
                                  struct sinter_vulkan_needs *out);

/**
 * Opens a pool on your own Vulkan device. `options` may be NULL for the defaults, and names no `devices`.
 *
 * In such a pool, a write and a new buffer's first bytes reach the device with the next run, recorded or submitted.
 * sinter destroys none of your handles. Keep them until `sinter_vulkan_pool_close` has succeeded.
 *
 * Returns `SINTER_ERROR_UNSUPPORTED`, with its name, if something that it needs was not enabled.
 */
sinter_status sinter_vulkan_pool_create(const struct sinter_vulkan_desc *desc,
                                        const struct sinter_pool_desc *options,
                                        struct sinter_pool *out);

/**
 * Releases a pool on your Vulkan device and destroys all that sinter has made there, so that you can destroy the device.
 * It waits for sinter's own submissions. The device must have finished with your command buffers that have its runs.
 *
 * Returns `SINTER_ERROR_ARGUMENT`, and keeps the handle, if anything that was made from the pool has not been released.
 * That check is all that it adds to `sinter_pool_release`.
 */
sinter_status sinter_vulkan_pool_close(struct sinter_pool pool);

/**
 * Makes a buffer of a range of your own `VkBuffer`, whose bytes stay as they are. The planner cannot see the words in it,
 * so keep sizes and counts in inline bytes or in an ordinary buffer.
 *
 * Keep the `VkBuffer` until you have released the buffer and its graphs and plans, and their runs have finished. A write
 * to it travels with every run that starts before one of them has finished on the device, so wait for all those too.
 */
sinter_status sinter_vulkan_buffer_wrap(struct sinter_pool pool,
                                        const struct sinter_vulkan_buffer_desc *desc,
                                        struct sinter_buffer *out);

/**
 * Makes an image of your own 2D, 3D or cube-compatible `VkImage`, whose texels stay as they are. `desc` says what that
 * was made with, and has no flags.
 *
 * Each run of a plan whose graph names it takes it from `layout_before` and leaves it in `layout_after`, and so does
 * each call that writes, reads or clears it. Keep the `VkImage` until you have released the image and its graphs and
 * plans, and their runs have finished.
 */
sinter_status sinter_vulkan_image_wrap(struct sinter_pool pool,
                                       const struct sinter_image_desc *desc,
                                       const struct sinter_vulkan_image_desc *vulkan,
                                       struct sinter_image *out);

/**
 * Gives the place of a buffer that was made with `SINTER_BUFFER_VULKAN`, or wrapped. One of sinter's can be a vertex,
 * index, indirect, uniform, storage or texel buffer and be copied, in any queue family of the device with no transfer of
 * ownership. Use it only after a run that follows its creation, and keep it until your own commands have finished.
 */
sinter_status sinter_vulkan_buffer_get(struct sinter_buffer buffer,
                                       struct sinter_vulkan_range *out);

/**
 * Gives a handle to your own timeline semaphore, for `sinter_vulkan_record` and for the `after` and `before` of a submit.
 * sinter reads its value from any thread, so keep the `VkSemaphore` until the pool has closed.
 */
sinter_status sinter_vulkan_semaphore_wrap(struct sinter_pool pool,
                                           const struct sinter_vulkan_semaphore_desc *desc,
                                           struct sinter_semaphore *out);

/**
 * Applies the writes in `desc`, and records a run of `plan` with its reads into your command buffer. `out` may be NULL.
 *
 * Barriers order the run after all commands before it and before all commands after it. Afterwards no pipeline,
 * descriptor set, push constant, vertex buffer or dynamic state is bound. Runs may share a command buffer. Where a write
 * comes between two runs, or a new plan that writes a buffer of the first, submit them in that order. That includes a
 * later run that sinter submits itself.
 *
 * The run finishes when its `semaphore` or `sinter_vulkan_finished` says so, and sinter keeps all that it uses until then.
 * If the command buffer was never submitted, its wait then returns `SINTER_ERROR_CANCELLED`, and its writes land with
 * the next run that does reach the device.
 *
 * comes between two runs, or a new plan that writes a buffer of the first, submit them in that order. That includes a
 * later run that sinter submits itself.
 */
sinter_status sinter_vulkan_record(struct sinter_plan plan,
                                   const struct sinter_vulkan_record_desc *desc,
                                   struct sinter_run *out);

/**
 * Says that the device has finished with the command buffers of the runs recorded so far that have no semaphore, and a
 * `value` of at most this one. Those that you will never submit count as finished.
 */
sinter_status sinter_vulkan_finished(struct sinter_pool pool, uint64_t value);

/**
 * Gives the number of reports of a finished run. It is 0 for a run that was not checked.
 *
 * This and the next return `SINTER_TIMEOUT`, without waiting, if the run has not finished.
 */
sinter_status sinter_run_get_report_count(struct sinter_run run, uint32_t *count);

/**
 * Gives one of them. They are numbered from 0: the faults in kernels as they first happened, then the prints, and then
 * the fused results.
 */
sinter_status sinter_run_get_report(struct sinter_run run, uint32_t index, struct sinter_report *report);

/**
 * Starts to record the launches, transfers, plans and compiles of `pool`. Until the trace ends, the device takes
 * timestamps round every launch. Runs keep their programs, and their launches overlap as usual.
 */
sinter_status sinter_pool_begin_trace(struct sinter_pool pool);

/**
 * Waits for the traced runs, for at most `timeout_ns`, and writes the trace to the file `path`, which is in UTF-8. It
 * has Chrome's JSON format, which Perfetto opens. If the call fails, the trace goes on.
 */
sinter_status sinter_pool_end_trace(struct sinter_pool pool, const char *path, uint64_t timeout_ns);

/**
 * Gives the number of launches in a finished run that was submitted with `SINTER_SUBMIT_MEASURE`, those for
 * transfers included.
 *
 * This and the next two return `SINTER_TIMEOUT`, without waiting, if the run has not finished.
 */
sinter_status sinter_run_get_launch_count(struct sinter_run run, uint32_t *count);

/**
 * Tells what one launch of a measured run took. Launches are numbered from 0, device by device, in running order.
 */
sinter_status sinter_run_get_launch_timing(struct sinter_run run, uint32_t launch, struct sinter_timing *timing);

/**
 * Tells what one recorded step took in a measured run. Steps are numbered from 0, in the order of their recording.
 * The time of a launch is divided among its steps by what the cost model expects of each.
 */
sinter_status sinter_run_get_step_timing(struct sinter_run run, uint32_t step, struct sinter_timing *timing);

/**
 * Searches for a faster schedule by timing the frame under others, and keeps one only if it is clearly faster. Nothing
 * else ever changes the fusion of a plan that exists. `stats` may be NULL.
 *
 * The trials run on the buffers as they are now, and leave them so; other threads may go on using the pool. The call
 * compiles and waits, and needs room for a copy of the buffers that the frame writes. A buffer that your own GPU code
 * shares is only read, once: the trials run on a further copy of it.
 *
 * If the pool has a `cache_folder`, the choices are kept there, on every back end. A plan of the same kernels, steps
 * and rough sizes on the same devices then starts tuned, in this pool and in pools that are opened later.
 *
 * The search tries what is predicted to fit into `timeout_ns`, so more time may find more. Returns `SINTER_TIMEOUT`,
 * with the plan as it was, if the trials that it began have not finished by then.
 */
sinter_status sinter_plan_tune(struct sinter_plan plan, uint64_t timeout_ns, struct sinter_tune_stats *stats);

/**
 * Writes the recorded steps that a launch runs to `steps`, rising, their number to `count`, and the number in the pool
 * of its device to `device`, which may be NULL.
 *
 * Steps are numbered from 0 in the order of their recording, and a repeat is one step. Launches are numbered from 0,
 * device by device, in running order; there are `launches + transfer_launches` of `sinter_plan_stats`.
 *
 * Here and in the queries of lineage, `steps` has room for `capacity` numbers. With a `capacity` of 0 it may be NULL, and is
 * not written. They return `SINTER_ERROR_RANGE` if any other `capacity` is too small.
 */
sinter_status sinter_plan_get_launch(struct sinter_plan plan,
                                     uint32_t launch,
                                     uint32_t *device,
                                     uint32_t *steps,
                                     size_t capacity,
                                     size_t *count);

/**
 * Gives the code that the driver compiles for a launch, and its `SINTER_CODE_*` in `language`, which may be NULL. Each call
 * generates it again. Returns `SINTER_ERROR_UNSUPPORTED` on Metal and Direct3D 12.
 *
 * `code`, `capacity` and `size` count in bytes, and are as `steps`, `capacity` and `count` above.
 */
sinter_status sinter_plan_get_launch_code(struct sinter_plan plan,
                                          uint32_t launch,
                                          uint32_t *language,
                                          char *code,
                                          size_t capacity,
                                          size_t *size);

/**
 * Gives a launch's own steps, and those whose data can reach one of them within a run, rising.
 */
sinter_status sinter_plan_get_launch_lineage(struct sinter_plan plan,
                                             uint32_t launch,
                                             uint32_t *steps,
                                             size_t capacity,
                                             size_t *count);

/**
 * Gives the read that has `slot`, and the steps whose data can reach it within a run, rising.
 */
sinter_status sinter_plan_get_slot_lineage(struct sinter_plan plan,
                                           uint32_t slot,
                                           uint32_t *steps,
                                           size_t capacity,
                                           size_t *count);

/**
 * Gives the steps whose data can be in `range` at the end of a run, rising.
 */
sinter_status sinter_plan_get_range_lineage(struct sinter_plan plan,
                                            struct sinter_range range,
                                            uint32_t *steps,
                                            size_t capacity,
                                            size_t *count);

/**
 * The same for some levels and layers of an image.
 */
sinter_status sinter_plan_get_image_lineage(struct sinter_plan plan,
                                            struct sinter_image_view view,
                                            uint32_t *steps,
                                            size_t capacity,
                                            size_t *count);

/**
 * Says where the plan's time goes and which changes would gain most. It then describes the devices, launches, transfers
 * and dropped steps, and says why dependent steps are left unfused. `format` is a `SINTER_EXPLAIN_*`.
 *
 * The times are those of the last run with `SINTER_SUBMIT_MEASURE` that you have waited for, or else predictions.
 *
 * Writes UTF-8 and a NUL to `text`, which has room for `capacity` bytes, and their number, with the NUL, to `size`.
 * With a `capacity` of 0 `text` may be NULL, and only `size` is written.
 * Returns `SINTER_ERROR_RANGE` if any other `capacity` is too small.
 */
sinter_status sinter_plan_explain(struct sinter_plan plan, uint32_t format, char *text, size_t capacity, size_t *size);

/**
 * Saves the plan's steps with their kernels, samplers, buffers and images to the file `path`, which is in UTF-8.
 * `sinter-replay` runs such a file on any device.
 *
 * The contents are those after all earlier calls, so call it just before the submit that you want to see again, with that
 * one's writes made. It waits for the devices for at most `timeout_ns`. No other thread may change the contents meanwhile.
 * If the call fails, a file at `path` stays as it was.
 */
sinter_status sinter_plan_capture(struct sinter_plan plan,
                                  const char *path,
                                  uint64_t timeout_ns);

/**
 * Makes a capture's buffers, images and kernels in `pool`, and records its steps, all with the checks that your own calls
 * get. It compiles, and waits until the devices have the contents. The file stays open until the release.
 *
 * Returns `SINTER_ERROR_ARGUMENT` for a damaged file, `SINTER_ERROR_MEMORY` for one over the limit, and
 * `SINTER_ERROR_UNSUPPORTED` for a newer format.
 */
sinter_status sinter_capture_open(struct sinter_pool pool,
                                  const struct sinter_capture_desc *desc,
                                  struct sinter_capture *out);

/**
 * Tells what a capture says about itself.
 */
sinter_status sinter_capture_get_info(struct sinter_capture capture, struct sinter_capture_info *out);

/**
 * Gives a new handle of the capture's graph, which is yours to release. Its steps have the numbers and the slots that they
 * had.
 */
sinter_status sinter_capture_get_graph(struct sinter_capture capture,
                                       struct sinter_graph *out);

/**
 * Gives the capture's buffers and images the contents in its file again, and waits for at most `timeout_ns` until the
 * devices have them. If it fails, only some may have them.
 */
sinter_status sinter_capture_restore(struct sinter_capture capture, uint64_t timeout_ns);

/**
 * Gives the CRC-32 of what the capture's buffers and images hold after all earlier calls, to compare runs by. It waits for
 * at most `timeout_ns`.
 */
sinter_status sinter_capture_checksum(struct sinter_capture capture,
                                      uint64_t timeout_ns,
                                      uint32_t *out);

/**
 * Releases the handle. The capture's graph and its plans are not affected.
 */
sinter_status sinter_capture_release(struct sinter_capture capture);

/**
 * Assigns items to devices so that the last device finishes early. Opens no device.
 *
 * By default a bounded search improves on `SINTER_PARTITION_GREEDY`, and is never worse. The same input always gives
 * the same result. `device_index_of_item` has room for `desc->item_count` indices into `desc->devices`, and overlaps
 * no input. `stats` may be NULL.
 *
 * Returns `SINTER_ERROR_ARGUMENT` for no devices, a duplicate id, a cost of zero, a bad speed or an overflowing load.
 */
sinter_status sinter_partition(const struct sinter_partition_desc *desc,
                               uint32_t *device_index_of_item,
                               struct sinter_partition_stats *stats);

/**
 * Says how strongly each candidate asks to be fused, from 0 to 1. Needs no device.
 *
 * `pressure` has room for `desc->count` numbers, and overlaps no input.
 */
sinter_status sinter_fusion_pressure(const struct sinter_pressure_desc *desc, double *pressure);

/**
 * Merges the requests of one handle that overlap, touch or lie within `max_gap` into copies. Needs no device.
 *
 * `copies` and `views` each have room for `desc->request_count` entries, and overlap nothing else. The first
 * `*copy_count` copies are written, sorted by handle and offset, and one view for each request, in their order.
 *
 * Returns `SINTER_ERROR_RANGE` if the end of a request, or the sum of the copies' sizes, overflows.
 */
sinter_status sinter_coalesce(const struct sinter_coalesce_desc *desc,
                              struct sinter_interval *copies,
                              size_t *copy_count,
                              struct sinter_view *views);

/**
 * Finds, for each item, its own tag and the tags of all items with a path to it.
 *
 * The result takes a bit for each pair of an item and a distinct tag.
 * Returns `SINTER_ERROR_MEMORY` if that is too much, and `SINTER_TIMEOUT` if a pool has not finished in time.
 */
sinter_status sinter_closure_create(const struct sinter_closure_desc *desc, struct sinter_closure *out);

/**
 * Writes the tags of `item` to `tags`, rising and each once, and their number to `count`.
 *
 * `tags` has room for `capacity` of them. With a `capacity` of 0 it may be NULL, and only `count` is written.
 * Returns `SINTER_ERROR_RANGE` if any other `capacity` is too small.
 */
sinter_status sinter_closure_get(struct sinter_closure closure,
                                 uint32_t item,
                                 uint64_t *tags,
                                 size_t capacity,
                                 size_t *count);

/**
 * Releases the handle and the sets.
 */
sinter_status sinter_closure_release(struct sinter_closure closure);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SINTER_H */
