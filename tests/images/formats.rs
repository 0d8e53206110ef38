//! Every format is loaded, sampled and stored as plain wgpu does it.

use sinter::{ImageFormat, ImageKind, Sampler};
use wgpu::TextureUsages;

use crate::case::{Case, Image, Resource, Step, View};
use crate::common::*;
use crate::plain_wgpu::Gpu;
use crate::support::skip;

const SIZE: [u32; 3] = [16, 8, 1];
const TEXELS: u64 = 16 * 8;

/// The type of a format's channels.
fn scalar(format: ImageFormat) -> &'static str {
    [("uint", "u32"), ("sint", "i32"), ("", "f32")].into_iter().find(|it| format.name().ends_with(it.0)).unwrap().1
}

/// Adds a dispatch and a read of a value for each texel `p` of a view `t`, which may use a sampler `s`.
fn add_values(case: &mut Case, view: View, value: &str, sampler: Sampler) {
    let scalar = scalar(case.images[view.image].format);
    let wgsl = format!(
        "@group(0) @binding(0) var t: texture_2d<{scalar}>;
        @group(0) @binding(1) var s: sampler;
        @group(0) @binding(2) var<storage, read_write> out: array<vec4<{scalar}>>;
        @compute @workgroup_size(16, 8) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let p = id.xy;
            out[p.y * 16u + p.x] = {value};
        }}"
    );
    let out = case.zeros("out", 16 * TEXELS);
    dispatch(
        case,
        &wgsl,
        [1; 3],
        &[("t", Resource::View(view)), ("s", Resource::Sampler(sampler)), ("out", Resource::Range(out))],
    );
    case.steps.push(Step::Read(out));
}

/// The formats that plain wgpu can fill, and use in some way.
fn formats_for(usage: TextureUsages) -> Vec<ImageFormat> {
    let all = ImageFormat::all().filter(|it| !it.name().starts_with("depth"));
    let (usable, others): (Vec<_>, Vec<_>) = all.partition(|&it| Gpu::first().usages(it).contains(usage));
    if usage == TextureUsages::TEXTURE_BINDING && !others.is_empty() {
        skip(format!("plain wgpu lacks {others:?}"));
    }
    usable
}

/// Compares each read of a case, within the tolerance that `allowed` gives for a format and the number of its read.
fn compare(case: &Case, formats: &[ImageFormat], allowed: impl Fn(&str, usize) -> f64) {
    let (found, expected) = (on_sinter(case), on_plain_wgpu(case));
    let each = found.len() / formats.len();
    let wrong = found.iter().zip(&expected).enumerate().filter_map(|(slot, (found, expected))| {
        let format = formats[slot / each];
        assert!(expected.iter().step_by(4).any(|&it| it != expected[0]), "{format} is blank");
        let why = match scalar(format) {
            "f32" => first_wrong(found, expected, allowed(format.name(), slot % each))?,
            _ => found.iter().zip(expected).find(|it| it.0 != it.1).map(|it| format!("{it:?}"))?,
        };
        Some(format!("{format}, read {}: {why}", slot % each))
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_format_is_loaded_and_sampled() {
    let (mut case, formats) = (Case::default(), formats_for(TextureUsages::TEXTURE_BINDING));
    let linear = Sampler { linear_mag: true, linear_min: true, ..Sampler::default() };
    for &format in &formats {
        let all = case.image(noisy(format, ImageKind::D2, SIZE, 5));
        // One level is loaded through a surface, and several through a texture.
        add_values(&mut case, View { levels: (0, 1), ..all }, "textureLoad(t, p, 0)", linear);
        add_values(
            &mut case,
            View { levels: (1, 4), ..all },
            "textureLoad(t, p >> vec2(p.x % 4u + 1u), p.x % 4u)",
            linear,
        );
        // Weights of a quarter are exact on any device.
        let sample = "textureSampleLevel(t, s, (vec2f(p) + vec2(0.25, 0.75)) / vec2(16.0, 8.0), 0.0)";
        add_values(&mut case, all, if scalar(format) == "f32" { sample } else { "textureLoad(t, p, 0)" }, linear);
    }
    compare(&case, &formats, |name, read| match name {
        // Decoders of blocks differ, and so do those of the sRGB curve.
        _ if name.starts_with("bc") => 0.02,
        _ if name.ends_with("srgb") => 0.006,
        _ if read == 2 => 0.01,
        _ => 2e-6,
    });
}

#[test]
fn every_storage_format_rounds_and_clamps() {
    let mut formats = formats_for(TextureUsages::STORAGE_BINDING);
    formats.retain(|it| !it.name().ends_with("srgb") && it.name() != "rgb9e5ufloat");
    let (mut case, mut random) = (Case::default(), fastrand::Rng::with_seed(3));
    for &format in &formats {
        let (scalar, name) = (scalar(format), format.name());
        // Vulkan does not say what becomes of an integer that does not fit.
        let bits = [32, 16, 8].into_iter().find(|it| name.contains(&it.to_string())).unwrap_or(2);
        let steps = |index: u64| match name {
            "rgb10a2unorm" => Some(if index % 4 == 3 { 3.0 } else { 1023.0 }),
            _ if name.ends_with("8unorm") => Some(255.0),
            _ => name.ends_with("8snorm").then_some(127.0),
        };
        // Vulkan may take either neighbour for a normalised value, and NVIDIA's cards take the lower a little past halfway.
        let off_ties = |value: f32, steps: f32| ((value * steps).round() * 0.4 + value * steps * 0.6) / steps;
        let value = |index| match scalar {
            "u32" => random.u32(..) >> (32 - bits),
            "i32" => (random.i32(..) >> (32 - bits)) as u32,
            _ => steps(index).into_iter().fold(random.f32() * 2.5 - 1.25, off_ties).to_bits(),
        };
        let values = case.buffer("values", &Vec::from_iter((0..4 * TEXELS).map(value)));
        let image = case.image(Image::flat(name, [16, 8], &[]));
        let wgsl = format!(
            "@group(0) @binding(0) var t: texture_storage_2d<{name}, write>;
            @group(0) @binding(1) var<storage> values: array<vec4<{scalar}>>;
            @compute @workgroup_size(16, 8) fn main(@builtin(global_invocation_id) id: vec3u) {{
                textureStore(t, id.xy, values[id.y * 16u + id.x]);
            }}"
        );
        dispatch(&mut case, &wgsl, [1; 3], &[("t", Resource::View(image)), ("values", Resource::Range(values))]);
        add_values(&mut case, image, "textureLoad(t, p, 0)", Sampler::default());
    }
    // A device may round a float down or to the nearest, and a tie either way.
    compare(&case, &formats, |name, _| match name {
        "rg11b10ufloat" => 1.0 / 32.0,
        _ if name.ends_with("16float") => 1.0 / 1024.0,
        _ if name.ends_with("32float") => 0.0,
        _ if name.contains("16") => 1.01 / 32767.0,
        _ => 2e-6,
    });
}

#[test]
fn texels_outside_a_view_load_as_zero_and_take_no_store() {
    let wgsl = "
        @group(0) @binding(0) var levels: texture_2d_array<f32>;
        @group(0) @binding(1) var one: texture_storage_2d_array<r32float, read_write>;
        @group(0) @binding(2) var<storage> places: array<vec4i>;
        @group(0) @binding(3) var<storage, read_write> out: array<vec4f>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            let p = places[id.x];
            out[id.x] = textureLoad(levels, p.xy, p.z, p.w);
            if p.w == 0 {
                out[id.x] += textureLoad(one, p.xy, p.z);
                textureStore(one, p.xy, p.z, vec4(9.0));
            }
        }";
    let places = [[-1, 0, 0, 0], [4, 0, 0, 0], [0, 3, 0, 0], [0, 0, 1, 0], [0, 0, -1, 0], [i32::MIN, 1 << 30, 0, 0]];
    let places = [&places[..], &[[2, 0, 0, 1], [0, 0, 0, 2], [0, 0, 0, -1], [0, 0, 0, 32]]].concat();
    let (mut case, image) = (Case::default(), noisy(format("r32float"), ImageKind::D2, [4, 3, 3], 3));
    let [levels, one] = [2, 1].map(|count| View { levels: (0, count), layers: (1, 1), ..case.image(image.clone()) });
    let (given, out) = (case.buffer("places", &places), case.buffer("out", &[1.0f32; 40]));
    let views = [("levels", Resource::View(levels)), ("one", Resource::View(one))];
    let buffers = [("places", Resource::Range(given)), ("out", Resource::Range(out))];
    dispatch(&mut case, wgsl, [10, 1, 1], &[views, buffers].concat());
    let recorded = crate::recorded::Recorded::new(&crate::support::POOL, &case).unwrap();
    crate::support::run(&recorded.graph, crate::support::DEFAULT);
    assert_eq!(crate::support::contents(&recorded.buffers[out.buffer]), [0; 40]);
    assert!((0..3).all(|level| texels(&recorded.images[one.image].region(level)) == image.levels[level as usize]));
}

#[test]
fn atomic_operations_on_texels_all_count() {
    for name in ["r32uint", "r32sint"] {
        let (mut case, scalar) = (Case::default(), scalar(format(name)));
        let image = case.image(Image { is_atomic: true, ..noisy(format(name), ImageKind::D2, SIZE, 1) });
        let operations = ["Add", "Min", "Max", "And", "Or", "Xor"].iter().enumerate();
        let calls = operations.map(|(row, it)| format!("textureAtomic{it}(t, vec2(id.x % 16u, {row}u), value);"));
        let wgsl = format!(
            "@group(0) @binding(0) var t: texture_storage_2d<{name}, atomic>;
            @compute @workgroup_size(16) fn main(@builtin(global_invocation_id) id: vec3u) {{
                let value = bitcast<{scalar}>(id.x * 2654435761u);
                {}
            }}",
            String::from_iter(calls)
        );
        dispatch(&mut case, &wgsl, [5, 1, 1], &[("t", Resource::View(image))]);
        add_values(&mut case, image, "textureLoad(t, p, 0)", Sampler::default());
        compare(&case, &[format(name)], |_, _| 0.0);
    }
}
