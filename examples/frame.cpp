#include <iostream>
#include <sinter.hpp>

const char *wgsl = R"(
    @group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @group(0) @binding(1) var<uniform> factor: f32;
    @compute @workgroup_size(4)
    fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= factor; })";

int main() {
    auto pool = sinter::Pool::open().value();
    auto x = pool.buffer<float>({1, 4, 9, 16}).value();
    auto factor = pool.zeros<float>(1).value();
    auto scale = pool.kernel(wgsl, "scale.wgsl").value();

    auto graph = pool.graph().value(); // Record the frame and plan it, once.
    graph.dispatch(scale, 1, {{"x", x}, {"factor", factor}}).value();
    auto slot = graph.read(x).value();
    auto plan = graph.plan().value();

    for (float now : {1.0f, 2.0f, 3.0f}) { // Submit it, every frame.
        auto run = plan.submit({{factor, now}}).value();
        run.wait().value();
        sinter::Span<float> y = run.result(slot).value();
        std::cout << y[0] << ' ' << y[1] << ' ' << y[2] << ' ' << y[3] << '\n';
    }
}
