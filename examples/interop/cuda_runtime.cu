// A CUDA runtime program whose own kernels run before and after sinter's frame, on the same memory and with no wait.

#include <cuda_runtime.h>
#include <sinter.hpp>

#include <iostream>
#include <vector>

constexpr unsigned count = 1 << 22, frames = 100, width = 256;

const char *wgsl = R"(
    @group(0) @binding(0) var<storage, read> theirs: array<u32>;
    @group(0) @binding(1) var<storage, read_write> ours: array<u32>;
    @compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {
        ours[id.x] = ours[id.x] * 3u + theirs[id.x];
    })";

__global__ void produce(unsigned *input, unsigned frame) {
    const unsigned index = blockIdx.x * width + threadIdx.x;
    input[index] = index ^ frame;
}

__global__ void consume(const unsigned *state, unsigned *sums) {
    const unsigned index = blockIdx.x * width + threadIdx.x;
    sums[index] += state[index];
}

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}

int run() {
    cudaStream_t stream;
    unsigned *input, *sums;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&input, 4 * count));
    check(cudaMalloc(&sums, 4 * count));
    check(cudaMemsetAsync(sums, 0, 4 * count, stream));

    auto pool = sinter::Pool::open("cuda:0").value();
    sinter::Options<sinter_buffer_desc> wrapped("input"), exposed("state");
    wrapped.cuda_pointer = input;
    exposed.flags = SINTER_BUFFER_CUDA_POINTER;
    auto theirs = pool.zeros<unsigned>(count, wrapped).value(), ours = pool.zeros<unsigned>(count, exposed).value();
    const unsigned *state = ours.cuda_pointer().value();

    auto graph = pool.graph().value();
    graph.dispatch(pool.kernel(wgsl, "mix").value(), count / width, {{"theirs", theirs}, {"ours", ours}}).value();
    auto plan = graph.plan().value();

    const sinter_rendezvous own = sinter::cuda_stream(stream);
    for (unsigned frame = 0; frame < frames; frame++) {
        produce<<<count / width, width, 0, stream>>>(input, frame);
        plan.submit_between(own, own).value();
        consume<<<count / width, width, 0, stream>>>(state, sums);
    }
    std::vector<unsigned> got(count);
    check(cudaMemcpyAsync(got.data(), sums, 4 * count, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));

    unsigned right = 0;
    for (unsigned index = 0; index < count; index++) {
        unsigned value = 0, sum = 0;
        for (unsigned frame = 0; frame < frames; frame++) {
            sum += value = value * 3 + (index ^ frame);
        }
        right += got[index] == sum;
    }
    std::cout << right << " of " << count << " sums are right after " << frames << " frames\n";
    check(cudaFree(input));
    check(cudaFree(sums));
    check(cudaStreamDestroy(stream));
    return right == count ? 0 : 1;
}

int main() {
    try {
        return run();
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
