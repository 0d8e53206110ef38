// Tells a conditional graph node whether to run its body once more. It runs before the node and after each turn.

// The driver supplies this when it loads the kernel.
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

struct Params {
    u64 handle, condition, counter;
    // The most turns before the first one, and zero afterwards.
    u32 most, padding[3];
    u64 alarm;
};

extern "C" __global__ void __launch_bounds__(1) sinter_loop_test(const __grid_constant__ Params params) {
    const u32 condition = *w::global<u32>(params.condition);
    const u32 left = params.most != 0 ? params.most : *w::global<u32>(params.counter) - 1;
    *w::global<u32>(params.counter) = left;
    const bool is_cancelled = left % 256 == 255 && w::is_alarm_on(params.alarm);
    cudaGraphSetConditional(params.handle, condition != 0 && left != 0 && !is_cancelled);
}
