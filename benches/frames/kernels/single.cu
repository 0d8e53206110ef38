// The algorithms of scale.wgsl, matmul.wgsl and nbody.wgsl.

extern "C" __global__ void scale(const float *__restrict__ src, float *__restrict__ dst, unsigned n, float gain) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    if (x < n) {
        unsigned i = blockIdx.y * n + x;
        dst[i] = src[i] * gain;
    }
}

extern "C" __global__ void matmul(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c,
                                  unsigned n) {
    const unsigned tile = 16;
    __shared__ float tile_a[tile][tile], tile_b[tile][tile];
    unsigned x = blockIdx.x * tile + threadIdx.x, y = blockIdx.y * tile + threadIdx.y;
    float sum = 0.0f;
    for (unsigned start = 0; start < n; start += tile) {
        tile_a[threadIdx.y][threadIdx.x] = a[y * n + start + threadIdx.x];
        tile_b[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * n + x];
        __syncthreads();
        for (unsigned k = 0; k < tile; k++) {
            sum += tile_a[threadIdx.y][k] * tile_b[k][threadIdx.x];
        }
        __syncthreads();
    }
    c[y * n + x] = sum;
}

// Told that one block on a multiprocessor will do, ptxas overlaps the loads of several turns. sinter tells it the same.
extern "C" __global__ void __launch_bounds__(256, 1)
    nbody(const float4 *__restrict__ bodies, float4 *__restrict__ velocities, float4 *__restrict__ moved, unsigned n,
          float dt, float softening) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) {
        return;
    }
    float4 body = bodies[i];
    float3 pull = {0.0f, 0.0f, 0.0f};
    for (unsigned j = 0; j < n; j++) {
        float4 other = bodies[j];
        float3 d = {other.x - body.x, other.y - body.y, other.z - body.z};
        float inverse = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + softening);
        float strength = other.w * inverse * inverse * inverse;
        pull.x += d.x * strength;
        pull.y += d.y * strength;
        pull.z += d.z * strength;
    }
    float4 v = velocities[i];
    v = make_float4(v.x + pull.x * dt, v.y + pull.y * dt, v.z + pull.z * dt, 0.0f);
    velocities[i] = v;
    moved[i] = make_float4(body.x + v.x * dt, body.y + v.y * dt, body.z + v.z * dt, body.w);
}
