//! Buffers of other types than `u32` in fused stages, and the bits of floats.

use half::f16;
use naga::valid::Capabilities;
use sinter::{Backend, Binding, PlanOptions};

use crate::pair::{LARGE, assert_words, line, noise};
use crate::support::*;

/// Runs a stage for each body on `a: array<element>`. Gives its words and the launches.
fn stages(element: &str, bodies: &[&str], count: usize, words: &[u32], options: PlanOptions) -> (Vec<u32>, u64) {
    let (data, graph) = (buffer(&POOL, words), POOL.graph("types"));
    let enable = match element {
        "f16" => "enable f16;",
        "f64" => "enable wgpu_f64;",
        _ => "",
    };
    for body in bodies {
        let wgsl = &format!(
            "{enable} @group(0) @binding(0) var<storage, read_write> a: array<{element}>;
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {body} }}"
        );
        graph.run(&kernel(&POOL, wgsl), line(count), &[Binding::range("a", data.whole())]).unwrap();
    }
    let plan = graph.plan(options).unwrap();
    plan.submit(&[]).unwrap();
    (contents(&data), plan.stats().launches)
}

/// `bodies` turn each scalar x into 2x + 1, as a chain and as a megakernel. `make` is exact for small numbers.
fn doubles_and_adds<T: bytemuck::Pod>(element: &str, scalars: usize, bodies: [&str; 2], make: fn(u16) -> T) {
    // A stage that touches another invocation's element cannot be chained, even if it never does so.
    let stray = format!("if i > 1000u {{ let i = 0u; {} }}", bodies[0]);
    for (count, bodies) in [(LARGE + 1, &bodies[..]), (100, &[bodies[0], &stray, bodies[1]])] {
        let words = |map: fn(u16) -> u16| -> Vec<u32> {
            bytemuck::pod_collect_to_vec(&(0..count * scalars).map(|i| make(map((i % 499) as u16))).collect::<Vec<_>>())
        };
        let (got, launches) = stages(element, bodies, count, &words(|x| x), EAGER);
        assert_words(&got, &words(|x| 2 * x + 1));
        assert_eq!(launches, 1, "{count} of {element}");
    }
}

#[test]
fn halves() {
    if has(Capabilities::SHADER_FLOAT16) {
        doubles_and_adds("f16", 1, ["a[i] *= 2.0h;", "a[i] += 1.0h;"], |x| f16::from_f32(x.into()).to_bits());
    }
}

#[test]
fn doubles() {
    if has(Capabilities::FLOAT64) {
        doubles_and_adds("f64", 1, ["a[i] *= 2.0lf;", "a[i] += 1.0lf;"], f64::from);
    }
}

#[test]
fn matrices() {
    doubles_and_adds(
        "mat2x2f",
        4,
        ["a[i] = a[i] * 2.0;", "a[i][0] += vec2f(1); a[i][1].x += 1; a[i][1].y += 1;"],
        f32::from,
    );
}

#[test]
fn atomics() {
    doubles_and_adds("atomic<u32>", 1, ["atomicAdd(&a[i], atomicLoad(&a[i]));", "atomicAdd(&a[i], 1u);"], u32::from);
}

#[test]
fn floats_keep_their_bits_on_cuda() {
    if POOL.devices()[0].backend != Backend::Cuda {
        return skip("only CUDA promises the same bits");
    }
    let words: Vec<u32> = noise(4 * LARGE, 3).iter().map(|bits| 0x3f80_0000 | bits >> 9).collect();
    let functions = "let v = a[i]; a[i] = vec4f(inverseSqrt(v.x), exp(v.y), sin(v.z), 1.7 / v.w);";
    let others = "let v = a[i]; a[i] = vec4f(pow(v.x, v.y), log(v.y), tanh(v.z), v.x / v.w);";
    let constant = "a[i] = vec4f(0.3, 1.1, 2.9, 0.7);";
    // In the last, a product and a sum could become one instruction.
    for bodies in [[constant, functions], [constant, others], ["a[i] = a[i] * a[i].yzwx;", "a[i] += vec4f(0.1);"]] {
        let [(unfused, _), (fused, launches)] =
            [UNFUSED, EAGER].map(|options| stages("vec4f", &bodies, LARGE, &words, options));
        assert_words(&fused, &unfused);
        assert_eq!(launches, 1);
    }
}

/// With no bounds check in the way, a compiler can carry the constants from one stage into the next.
#[test]
fn constants_at_fixed_offsets_keep_their_bits_on_cuda() {
    if POOL.devices()[0].backend != Backend::Cuda {
        return skip("only CUDA promises the same bits");
    }
    let kernels = [
        "a = array(0.3, 1.1, 2.9, 0.7, 0.3, 2.9);",
        "a = array(inverseSqrt(a[0]), exp(a[1]), sin(a[2]), 1.7 / a[3], pow(a[4], a[1]), tanh(a[5]));",
    ]
    .map(|body| {
        let wgsl = format!(
            "@group(0) @binding(0) var<storage, read_write> a: array<f32, 6>;
            @compute @workgroup_size(1) fn main() {{ {body} }}"
        );
        kernel(&POOL, &wgsl)
    });
    let (data, graph) = (zeros(&POOL, 6), POOL.graph("constants"));
    kernels.iter().for_each(|kernel| graph.run(kernel, [1; 3], &[Binding::range("a", data.whole())]).unwrap());
    let slot = graph.read(&data.whole()).unwrap();
    assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 1);
    assert_words(result(&run(&graph, EAGER), slot), result(&run(&graph, UNFUSED), slot));
}
