//! What the CUDA back end does in code, or has to order by itself. Most of it holds on any device.

use sinter::{AddressMode, Backend, Binding, ErrorKind, Format, ImageDesc, ImageKind, Sampler};

use crate::case::View;
use crate::common::*;
use crate::recorded::Recorded;
use crate::samplers::{DIRECTION, LINEAR, NEAREST, Samples, samplers};
use crate::support::*;

/// Near whole levels, since devices approximate the level that a gradient gives.
const TEXELS: &str = "exp2(round(p.w) + 0.125)";

fn is_on_cuda() -> bool {
    let is_on_cuda = POOL.devices().iter().all(|it| it.backend == Backend::Cuda);
    if !is_on_cuda {
        skip("the pool is not all on CUDA");
    }
    is_on_cuda
}

#[test]
fn compressed_levels_that_end_inside_a_block() {
    let mut all = Samples::default();
    let flat = all.image("bc7-rgba-unorm", ImageKind::D2, [20, 12, 3], 5);
    let part = View { levels: (1, 4), layers: (1, 2), ..flat };
    for sampler in samplers() {
        for view in [flat, part] {
            all.add(
                ("2d_array<f32>", view),
                sampler,
                "textureSampleLevel(t, s, p.xy + 0.001, layer, p.w, vec2(1, -2))",
            );
        }
        all.add(("2d_array<f32>", part), sampler, "textureGather(3, t, s, p.xy + 0.001, layer, vec2(-7, 3))");
    }
    let gradients = format!("vec2({TEXELS} / 20.0, 0.0), vec2(0.0, {TEXELS} / 12.0)");
    let one_level = Sampler { linear_mip: false, ..LINEAR };
    all.add(("2d_array<f32>", flat), one_level, &format!("textureSampleGrad(t, s, p.xy, layer, {gradients})"));
    let cubes = all.image("bc7-rgba-unorm-srgb", ImageKind::Cube, [12, 12, 12], 2);
    all.add(("cube_array<f32>", cubes), LINEAR, &format!("textureSampleLevel(t, s, {DIRECTION}, layer, p.w)"));
    all.check(&on_plain_wgpu(&all.0));
}

/// A direction near another that meets its face at an odd 16th. In the middle of a texel, a gather may take either side.
fn off_the_middles(place: &str) -> String {
    let (d, size) = (format!("({place})"), format!("abs({place})"));
    let on_face = format!("{d} / max({size}.x, max({size}.y, {size}.z))");
    format!("select((floor(8.0 * {on_face}) + 0.5) / 8.0, sign{d}, abs({on_face}) > vec3(0.9999))")
}

#[test]
fn small_cubes_blend_across_every_edge_and_corner() {
    let mut all = Samples::default();
    let cube = all.image("rgba16float", ImageKind::Cube, [5, 5, 6], 3);
    for level in 0..3 {
        for place in ["p.xyz - 0.3", "0.3 - p.yzx", "sign(p.xyz - 0.3) + 0.1 * p.xyz"] {
            let view = View { levels: (level, 1), ..cube };
            all.add(("cube<f32>", view), LINEAR, &format!("textureSampleLevel(t, s, {place}, 0.0)"));
            all.add(("cube<f32>", view), LINEAR, &format!("textureGather(0, t, s, {})", off_the_middles(place)));
        }
    }
    all.check(&on_plain_wgpu(&all.0));
}

#[test]
fn gradients_on_cubes_and_in_views_of_odd_levels() {
    let (mut all, one_level) = (Samples::default(), Sampler { linear_mip: false, ..LINEAR });
    // The view's first level has 3x3 texels, which is much less than a quarter of 15.
    let later = View { levels: (2, 2), ..all.image("rgba16float", ImageKind::D2, [15, 15, 1], 4) };
    let gradients = "vec2(exp2(0.3) / 3.0, 0.0), vec2(0.0, exp2(0.3) / 3.0)";
    all.add(("2d<f32>", later), one_level, &format!("textureSampleGrad(t, s, p.xy, {gradients})"));
    // A face is two units across.
    let cube = all.image("rgba16float", ImageKind::Cube, [16, 16, 6], 4);
    let gradients = format!("vec3(0.0, {TEXELS} / 4.0, 0.0), vec3(0.0, 0.0, {TEXELS} / 4.0)");
    all.add(("cube<f32>", cube), one_level, &format!("textureSampleGrad(t, s, vec3(-2.0, 0.5 * p.xy), {gradients})"));
    let mut expected = on_plain_wgpu(&all.0);
    // NVIDIA's Vulkan driver gives another level there than the specification's formula, which CUDA's code follows.
    if POOL.devices()[0].backend == Backend::Cuda {
        let mut exact = Samples::default();
        let later = View { levels: (2, 2), ..exact.image("rgba16float", ImageKind::D2, [15, 15, 1], 4) };
        exact.add(("2d<f32>", later), one_level, "textureSampleLevel(t, s, p.xy, 0.0)");
        expected[0] = on_plain_wgpu(&exact.0).remove(0);
    }
    all.check(&expected);
}

#[test]
fn anisotropy_takes_a_finer_level_along_a_gradient() {
    if !is_on_cuda() {
        return;
    }
    let [mut found, mut expected] = [(); 2].map(|()| Samples::default());
    let sampler = Sampler { address: [AddressMode::Repeat; 3], max_anisotropy: 8, ..LINEAR };
    // These have one texel across, so all the samples along x are the same.
    for (name, kind, size) in [("rgba16float", ImageKind::D2, [1, 32, 1]), ("rgba16float", ImageKind::D3, [1, 32, 2])] {
        let [a, b] = [&mut found, &mut expected].map(|it| it.image(name, kind, size, 6));
        let (ty, place, gradients) = match kind {
            ImageKind::D2 => ("2d<f32>", "p.xy", "vec2(8.0, 0.0), vec2(0.0, 1.0 / 16.0)"),
            _ => ("3d<f32>", "p.xyz", "vec3(8.0, 0.0, 0.0), vec3(0.0, 1.0 / 16.0, 0.0)"),
        };
        found.add((ty, a), sampler, &format!("textureSampleGrad(t, s, {place}, {gradients})"));
        expected.add(
            (ty, b),
            Sampler { max_anisotropy: 1, ..sampler },
            &format!("textureSampleLevel(t, s, {place}, 1.0)"),
        );
    }
    // Where the image is magnified, it changes nothing.
    let [a, b] = [&mut found, &mut expected].map(|it| it.image("rgba16float", ImageKind::D2, [16, 8, 1], 4));
    found.add(("2d<f32>", a), sampler, "textureSampleGrad(t, s, p.xy, vec2(1e-4, 0.0), vec2(0.0, 1e-4))");
    expected.add(("2d<f32>", b), Sampler { max_anisotropy: 1, ..sampler }, "textureSampleLevel(t, s, p.xy, 0.0)");
    found.check(&on_plain_wgpu(&expected.0));
}

/// The shim aborts if such a load could come from the first-level cache.
#[test]
fn a_launch_sees_its_own_stores_after_a_barrier() {
    let pool = logical_devices(1);
    let mix = kernel(
        &pool,
        "@group(0) @binding(0) var cells: texture_storage_2d<r32uint, read_write>;
        @group(0) @binding(1) var<storage> pairs: array<vec2u>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            let pair = pairs[id.x];
            let p = vec2(pair.x % 64u, pair.x / 64u);
            let q = vec2(pair.y % 64u, pair.y / 64u);
            let a = textureLoad(cells, p).x;
            let b = textureLoad(cells, q).x;
            textureStore(cells, p, vec4(3u * a + b));
            textureStore(cells, q, vec4(a ^ (b >> 1u)));
        }",
    );
    // The larger has more invocations than a workgroup has threads.
    for (rows, is_cluster) in [(4, false), (48, pool.devices()[0].target.max_cluster > 1)] {
        let start = noise(7, 256 * rows as usize);
        let (cells, graph) = (image(&pool, "r32uint", [64, rows], &start), pool.graph("solver"));
        let (mut model, mut random) = (bytemuck::pod_collect_to_vec::<_, u32>(&start), fastrand::Rng::with_seed(1));
        for _ in 0..10 {
            let mut pairs = Vec::from_iter(0..64 * rows);
            random.shuffle(&mut pairs);
            for &[p, q] in pairs.as_chunks().0 {
                let (a, b) = (model[p as usize], model[q as usize]);
                (model[p as usize], model[q as usize]) = (a.wrapping_mul(3).wrapping_add(b), a ^ b >> 1);
            }
            let bindings =
                [Binding::image("cells", cells.whole()), Binding::range("pairs", buffer(&pool, &pairs).whole())];
            graph.run(&mix, [rows / 2, 1, 1], &bindings).unwrap();
        }
        let plan = graph.plan(EAGER).unwrap();
        let text = plan.explain(Format::Text).unwrap();
        assert!(text.contains("spans a cluster") == is_cluster && (rows > 4 || plan.stats().launches == 1), "{text}");
        finished(plan.submit(&[]).unwrap());
        assert!(texels(&cells.region(0)) == bytemuck::cast_slice::<_, u8>(&model), "{text}");
    }
}

#[test]
fn an_image_outlasts_the_work_that_was_queued_on_it() {
    let pool = logical_devices(1);
    let sample = kernel(
        &pool,
        "@group(0) @binding(0) var t: texture_2d<f32>;
        @group(0) @binding(1) var s: sampler;
        @group(0) @binding(2) var<storage, read_write> sum: u32;
        @compute @workgroup_size(1) fn main() { sum += u32(round(255.0 * textureSampleLevel(t, s, vec2(0.5), 0.0).x)); }",
    );
    let sum = zeros(&pool, 1);
    for value in 0..100 {
        let (view, graph) = (image(&pool, "r8unorm", [1, 1], &[value]).whole(), pool.graph("sum"));
        let bindings = [Binding::image("t", view), Binding::sampler("s", NEAREST), Binding::range("sum", sum.whole())];
        graph.run(&sample, [1; 3], &bindings).unwrap();
        graph.plan(DEFAULT).unwrap().submit(&[]).unwrap();
    }
    assert_eq!(contents(&sum), [4950]);
}

#[test]
fn an_image_beyond_the_card_is_refused_with_the_limits() {
    if is_on_cuda() {
        let deep = ImageDesc { size: [4, 4, 4096], ..ImageDesc::new(format("r8unorm"), [4, 4]) };
        let fault = POOL.image(&deep).err().unwrap();
        assert!(fault.kind == ErrorKind::Unsupported && fault.to_string().contains("2048]"), "{fault}");
    }
}

#[test]
fn an_offset_beyond_the_card_is_refused() {
    if is_on_cuda() {
        let mut far = Samples::default();
        let view = far.image("r8unorm", ImageKind::D2, [16, 8, 1], 1);
        far.add(("2d<f32>", view), NEAREST, "textureSampleLevel(t, s, p.xy, 0.0, vec2(9, 0))");
        let fault = Recorded::new(&POOL, &far.0).and_then(|it| it.graph.plan(DEFAULT)).err().unwrap();
        assert!(fault.kind == ErrorKind::Unsupported && fault.to_string().contains("an offset of 9"), "{fault}");
    }
}
