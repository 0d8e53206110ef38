//! Writes, reads, copies and clears, against a model that keeps each level as plain bytes.

use std::time::Duration;

use fastrand::Rng;
use sinter::{Binding, Dispatch, ErrorKind, Image, ImageDesc, ImageFormat, ImageKind, ImageRegion, Pitch, PoolOptions};

use crate::common::*;
use crate::support::*;

/// An image, and the bytes that each of its levels should have.
struct Modelled {
    image: Image,
    levels: Vec<Vec<u8>>,
}

fn side(format: ImageFormat) -> [u32; 3] {
    if format.is_compressed() { [4, 4, 1] } else { [1; 3] }
}

/// Texels in blocks, if the format has those.
fn elements(format: ImageFormat, texels: [u32; 3]) -> [usize; 3] {
    [0, 1, 2].map(|axis| texels[axis].div_ceil(side(format)[axis]) as usize)
}

impl Modelled {
    fn new(desc: &ImageDesc<'_>) -> Self {
        let image = POOL.image(desc).unwrap();
        let bytes =
            |level| elements(desc.format, image.size(level)).iter().product::<usize>() * desc.format.bytes() as usize;
        Self { levels: (0..desc.levels).map(|level| vec![0; bytes(level)]).collect(), image }
    }

    fn any_region(&self, random: &mut Rng) -> ImageRegion {
        let (level, side) = (random.u32(..self.image.levels()), side(self.image.format()));
        let all = self.image.size(level);
        let origin = [0, 1, 2].map(|axis| random.u32(..all[axis]) / side[axis] * side[axis]);
        let size = [0, 1, 2]
            .map(|it| random.u32(1..=all[it] - origin[it]).next_multiple_of(side[it]).min(all[it] - origin[it]));
        ImageRegion { image: self.image.clone(), level, origin, size }
    }

    /// For each row of a region: its bytes in its level, and in memory that has a pitch.
    fn rows(&self, region: &ImageRegion, pitch: Pitch) -> Vec<[std::ops::Range<usize>; 2]> {
        let (format, bytes) = (self.image.format(), self.image.format().bytes() as usize);
        let [[x, y, z], [width, height, depth], [columns, lines, _]] =
            [region.origin, region.size, self.image.size(region.level)].map(|it| elements(format, it));
        let row = |(slice, line): (usize, usize)| {
            let own = (((z + slice) * lines + y + line) * columns + x) * bytes;
            [own, (slice * pitch.rows as usize + line) * pitch.row as usize].map(|start| start..start + width * bytes)
        };
        (0..depth).flat_map(|slice| (0..height).map(move |line| (slice, line))).map(row).collect()
    }

    fn any_pitch(&self, region: &ImageRegion, random: &mut Rng) -> (Pitch, usize) {
        let [width, height, _] = elements(self.image.format(), region.size).map(|it| it as u32);
        let pitch =
            Pitch { row: (width + random.u32(..3)) * self.image.format().bytes(), rows: height + random.u32(..2) };
        (pitch, self.rows(region, pitch).last().unwrap()[1].end)
    }

    fn written(&mut self, region: &ImageRegion, data: &[u8], pitch: Pitch) {
        for [own, given] in self.rows(region, pitch) {
            self.levels[region.level as usize][own].copy_from_slice(&data[given]);
        }
    }

    fn read_into(&self, region: &ImageRegion, pitch: Pitch, mut memory: Vec<u8>) -> Vec<u8> {
        for [own, wanted] in self.rows(region, pitch) {
            memory[wanted].copy_from_slice(&self.levels[region.level as usize][own]);
        }
        memory
    }

    fn check(&self) {
        for (level, bytes) in (0..).zip(&self.levels) {
            assert!(texels(&self.image.region(level)) == *bytes, "level {level} of {}", self.image);
        }
    }
}

/// One format for each size of texel and block, in each kind of image.
fn shapes() -> Vec<ImageDesc<'static>> {
    let shape =
        |label, kind, size, levels| ImageDesc { label, kind, size, levels, ..ImageDesc::new(format(label), [1, 1]) };
    vec![
        shape("r8unorm", ImageKind::D2, [13, 7, 3], 3),
        shape("rg8sint", ImageKind::D3, [9, 6, 5], 4),
        shape("bgra8unorm-srgb", ImageKind::Cube, [5, 5, 6], 2),
        shape("rg32uint", ImageKind::D1, [37, 1, 2], 5),
        shape("rgba32uint", ImageKind::D2, [18, 9, 1], 1),
        shape("bc1-rgba-unorm", ImageKind::D2, [20, 12, 2], 5),
        shape("bc7-rgba-unorm", ImageKind::D2, [8, 8, 1], 2),
        ImageDesc { atomic: true, ..shape("r32uint", ImageKind::D3, [6, 5, 4], 2) },
    ]
}

#[test]
fn calls_write_and_read_any_region_with_any_pitch() {
    let mut random = Rng::with_seed(1);
    for desc in shapes() {
        let mut it = Modelled::new(&desc);
        it.check();
        for _ in 0..6 {
            let region = it.any_region(&mut random);
            let (pitch, size) = it.any_pitch(&region, &mut random);
            let data = noise(random.u64(..), size);
            sinter::write_image(&region, &data, pitch).unwrap();
            it.written(&region, &data, pitch);

            let region = it.any_region(&mut random);
            let (pitch, size) = it.any_pitch(&region, &mut random);
            let found = finished(sinter::read_image(&region, pitch).unwrap());
            assert_eq!(found.result(0).unwrap(), it.read_into(&region, pitch, vec![0; size]), "{}", it.image);
        }
        it.check();
    }
}

#[test]
fn a_capture_keeps_every_level_and_layer_and_the_writes_of_its_frame() {
    let mut random = Rng::with_seed(3);
    for desc in shapes() {
        let (mut it, graph) = (Modelled::new(&desc), POOL.graph(""));
        for level in 0..desc.levels {
            it.levels[level as usize] = noise(random.u64(..), it.levels[level as usize].len());
            sinter::write_image(&it.image.region(level), &it.levels[level as usize], TIGHT).unwrap();
        }
        for _ in 0..3 {
            let region = it.any_region(&mut random);
            let (pitch, size) = it.any_pitch(&region, &mut random);
            let data = noise(random.u64(..), size);
            graph.write_image(&region, &data, pitch).unwrap();
            it.written(&region, &data, pitch);
        }
        let (capture, mut expected) = (captured(&POOL, &graph.plan(UNFUSED).unwrap()), flate2::Crc::new());
        run(capture.graph(), UNFUSED);
        expected.update(&it.levels.concat());
        assert_eq!(capture.checksum(std::time::Duration::MAX).unwrap(), expected.sum(), "{}", it.image);
    }
}

#[test]
fn steps_copy_between_images_and_buffers_in_order() {
    let mut random = Rng::with_seed(2);
    for (desc, options) in shapes().into_iter().zip([DEFAULT, EAGER, UNFUSED].into_iter().cycle()) {
        let (mut first, mut second, graph) = (Modelled::new(&desc), Modelled::new(&desc), POOL.graph("copies"));
        let mut expected = Vec::new();
        for _ in 0..2 {
            let region = first.any_region(&mut random);
            let (pitch, size) = first.any_pitch(&region, &mut random);
            let data = noise(random.u64(..), 16 + size);
            let source = POOL.buffer("source", data.len() as u64, Some(&data)).unwrap();
            graph.copy_to_image(&region, &source.range(16, u64::MAX), pitch).unwrap();
            first.written(&region, &data[16..], pitch);

            let same = ImageRegion { image: second.image.clone(), ..region.clone() };
            graph.copy_image(&same, &region).unwrap();
            second.written(&same, &data[16..], pitch);

            let (pitch, size) = second.any_pitch(&same, &mut random);
            let before = noise(random.u64(..), size + 5);
            let destination = POOL.buffer("destination", before.len() as u64, Some(&before)).unwrap();
            graph.copy_from_image(&destination.whole(), &same, pitch).unwrap();
            graph.read(&destination.whole()).unwrap();
            graph.read_image(&same, pitch).unwrap();
            expected.extend([before, vec![0; size]].map(|memory| second.read_into(&same, pitch, memory)));
        }
        let found = run(&graph, options);
        for (slot, bytes) in (0..).zip(expected) {
            assert_eq!(found.result(slot).unwrap(), bytes, "slot {slot} of {}", first.image);
        }
        [first, second].iter().for_each(Modelled::check);
    }
}

#[test]
fn a_clear_rounds_as_a_store_does_and_keeps_to_its_region() {
    let value = [1.0f32, 0.5, -3.0, 0.2].map(f32::to_bits);
    let cases: [(&str, [u32; 4], &[u8]); 4] = [
        ("rgba8unorm", value, &[255, 128, 0, 51]),
        ("bgra8unorm-srgb", value, &[0, 188, 255, 51]),
        ("rg16float", value, &[0, 0x3c, 0, 0x38]),
        ("r16sint", [-2i32 as u32; 4], &[0xfe, 0xff]),
    ];
    for (name, value, texel) in cases {
        let image = image(&POOL, name, [3, 2], &[]);
        sinter::clear_image(&ImageRegion { origin: [1, 1, 0], ..image.region(0) }, value).unwrap();
        assert_eq!(texels(&image.region(0)), [&vec![0; 4 * texel.len()], texel, texel].concat(), "{name}");
    }
}

#[test]
fn a_write_that_takes_several_plans_arrives_whole() {
    let data = noise(3, 16 * 1100 * 1000);
    assert!(texels(&image(&POOL, "rgba32uint", [1100, 1000], &data).region(0)) == data);
}

#[test]
fn images_move_to_the_host_and_back_under_a_budget() {
    let (pool, _) = logging_pool(PoolOptions { memory_budget: Some(3 << 20), ..PoolOptions::default() });
    let desc = ImageDesc { levels: 2, ..ImageDesc::new(format("rg8uint"), [512, 512]) };
    let data = |number: u64, level: u32| noise(2 * number + u64::from(level), (2 * 512 * 512) >> (2 * level));
    let images = Vec::from_iter((0..6).map(|number| {
        let image = pool.image(&desc).unwrap();
        (0..2).for_each(|level| sinter::write_image(&image.region(level), &data(number, level), TIGHT).unwrap());
        image
    }));
    for (number, image) in (0..).zip(&images) {
        (0..2).for_each(|level| assert!(texels(&image.region(level)) == data(number, level), "{number}, {level}"));
    }
    let stats = pool.memory_stats(0).unwrap();
    assert!(stats.evictions > 0 && stats.peak_allocated <= 3 << 20, "{stats:?}");
}

#[test]
fn an_image_that_fills_most_of_a_budget_can_be_written() {
    let (pool, _) = logging_pool(PoolOptions { memory_budget: Some(3 << 19), ..PoolOptions::default() });
    let data = noise(6, 1 << 20);
    let last_rows = ImageRegion { origin: [0, 448, 0], ..image(&pool, "r32uint", [512, 512], &data).region(0) };
    assert!(texels(&last_rows) == data[448 * 2048..]);
}

#[test]
fn an_image_follows_its_steps_from_device_to_device() {
    let wgsl = "
        @group(0) @binding(0) var source: texture_2d<f32>;
        @group(0) @binding(1) var nearest: sampler;
        @group(0) @binding(2) var destination: texture_storage_2d<rgba8unorm, write>;
        @compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
            let place = (vec2f(id.yx) + 0.5) / 24.0;
            textureStore(destination, id.xy, textureSampleLevel(source, nearest, place, 0.0).gbar);
        }";
    let (pool, mut expected) = (logical_devices(2), noise(4, 4 * 24 * 24));
    let images = [image(&pool, "rgba8unorm", [24, 24], &expected), image(&pool, "rgba8unorm", [24, 24], &[])];
    let (kernel, graph) = (kernel(&pool, wgsl), pool.graph("turns"));
    for turn in 0..2 {
        let bindings = [
            Binding::image("source", images[turn].whole()),
            Binding::sampler("nearest", Default::default()),
            Binding::image("destination", images[1 - turn].whole()),
        ];
        graph.dispatch(&Dispatch { device: Some(turn as u32), ..direct(&kernel, [3, 3, 1], &bindings) }).unwrap();
    }
    let plan = graph.plan(DEFAULT).unwrap();
    for _ in 0..3 {
        plan.submit(&[]).unwrap().wait(Duration::MAX).unwrap();
        expected.chunks_mut(4).for_each(|texel| texel.rotate_left(2));
        assert_eq!(texels(&images[0].region(0)), expected);
    }
}

#[test]
fn regions_that_do_not_fit_are_refused_with_their_numbers() {
    let (plain, blocks) = (image(&POOL, "rgba8unorm", [8, 4], &[]), image(&POOL, "bc1-rgba-unorm", [8, 8], &[]));
    let (graph, whole, memory) = (POOL.graph("frame"), plain.region(0), zeros(&POOL, 32));
    let cases = [
        (sinter::clear_image(&plain.region(1), [0; 4]), ErrorKind::Range, "image \"rgba8unorm\" has 1 levels"),
        (
            sinter::clear_image(&ImageRegion { size: [9, 0, 0], ..whole.clone() }, [0; 4]),
            ErrorKind::Range,
            "[9, 4, 1] texels",
        ),
        (sinter::write_image(&whole, &[0; 127], TIGHT), ErrorKind::Argument, "takes 128 bytes, and the data has 127"),
        (sinter::write_image(&whole, &[0; 256], Pitch { row: 34, rows: 0 }), ErrorKind::Argument, "34 bytes"),
        (
            sinter::write_image(&ImageRegion { origin: [2, 0, 0], ..blocks.region(0) }, &[0; 32], TIGHT),
            ErrorKind::Range,
            "whole blocks",
        ),
        (sinter::clear_image(&blocks.region(0), [0; 4]), ErrorKind::Unsupported, "is compressed"),
        (graph.copy_image(&whole, &whole), ErrorKind::Range, "graph \"frame\": step 0 (image copy)"),
        (graph.copy_image(&whole, &blocks.region(0)), ErrorKind::Range, "same size and format"),
        (graph.copy_to_image(&whole, &memory.range(4, 124), TIGHT), ErrorKind::Range, "which takes 128"),
    ];
    for (outcome, kind, text) in cases {
        let fault = outcome.unwrap_err();
        assert!(fault.kind == kind && fault.message.contains(text), "{fault}");
    }
    assert_eq!(graph.plan(DEFAULT).unwrap().stats().launches, 0);
}
