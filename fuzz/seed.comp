#version 450
// A little of everything that sinter rewrites in SPIR-V, for the fuzzer to start from.
layout(local_size_x_id = 1) in;
layout(constant_id = 0) const int N = 2;
layout(push_constant) uniform Push { mat2 turn; int count; } push;
layout(binding = 0, row_major) buffer Cells { mat2x3 m; int v[]; } cells;
shared int sums[N * 2];

int step_of(inout int x) {
    for (int i = 0; i < push.count; i++) {
        switch (x % 3) {
        default: x >>= 1;
        case 1: x += bitCount(x); break;
        case 2: return i;
        }
    }
    return isnan(push.turn[1].x) ? 1 : x;
}

void main() {
    int i = int(gl_GlobalInvocationID.x);
    sums[i] = step_of(cells.v[i]);
    barrier();
    atomicMax(cells.v[0], sums[1]);
    cells.m *= inverse(push.turn);
}
