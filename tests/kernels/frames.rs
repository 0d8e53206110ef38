//! Shaders fuse as WGSL does, and with it.

use sinter::{Binding, Format, Kernel};

use crate::glslang::*;
use crate::support::*;

const COUNT: usize = 200;

/// `dst[i] = dst[i] * 3 + src[i + SHIFT] + i` below a count, in both languages and in each way.
fn mixers(shift: u32) -> Vec<Kernel> {
    let glsl = format!(
        "{WORDS} layout(local_size_x = 64) in;
        layout(push_constant) uniform Push {{ uint count; }} push;
        uint mixed(uint i) {{ return dst.v[i] * 3 + src.v[i + {shift}] + i; }}
        void main() {{ int i = int(gl_GlobalInvocationID.x); if (i >= push.count) return; dst.v[i] = mixed(i); }}"
    );
    let hlsl = format!(
        "StructuredBuffer<uint> src : register(t0); RWStructuredBuffer<uint> dst : register(u1);
        struct Push {{ uint count; }}; [[vk::push_constant]] ConstantBuffer<Push> push;
        [numthreads(64, 1, 1)] void main(uint3 id : SV_DispatchThreadID) {{
            if (id.x >= push.count) return;
            dst[id.x] = dst[id.x] * 3 + src[id.x + {shift}] + id.x;
        }}"
    );
    [GLSL.map(|options| shader(&glsl, options)), HLSL.map(|options| shader(&hlsl, options))].concat()
}

/// Runs the kernels in turn between two buffers, checks the result, and gives the plan's launches and its explanation.
fn ping_pong(kernels: &[Kernel], shift: usize) -> (u64, String) {
    let mut model = [(0..COUNT as u32).collect::<Vec<_>>(), vec![7; COUNT]];
    let (buffers, graph) = (model.each_ref().map(|words| buffer(&POOL, words)), POOL.graph(""));
    for (turn, kernel) in kernels.iter().enumerate() {
        let (from, to, count) = (turn % 2, 1 - turn % 2, (COUNT as u32).to_le_bytes());
        let [src, dst] = [from, to].map(|index| buffers[index].whole());
        let bindings = [Binding::range("src", src), Binding::range("dst", dst), Binding::inline("push", &count)];
        graph.run(kernel, [4, 1, 1], &bindings).unwrap();
        let src = model[from][shift..].to_vec();
        mix(&mut model[to], &src);
    }
    let plan = graph.plan(EAGER).unwrap();
    finished(plan.submit(&[]).unwrap());
    assert_eq!(buffers.each_ref().map(contents), model);
    (plan.stats().launches, plan.explain(Format::Text).unwrap())
}

#[test]
fn glsl_hlsl_and_wgsl_form_one_chain() {
    let (launches, explanation) = ping_pong(&[mixers(0), vec![kernel(&POOL, MIX)]].concat(), 0);
    assert!(launches == 1 && explanation.contains("chain") && !explanation.contains("megakernel"), "{explanation}");
}

#[test]
fn stages_that_read_their_neighbours_form_a_megakernel() {
    let (launches, explanation) = ping_pong(&mixers(1), 1);
    assert!(launches == 1 && explanation.contains("megakernel"), "{explanation}");
}
