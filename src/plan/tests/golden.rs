//! The trees that a GPU gets for some typical frames. A change in them is not a fault, but should be meant.
//! `UPDATE_EXPECT=1 cargo test --lib golden` rewrites them.

use expect_test::expect;

use super::fixtures::{device, kernel};
use crate::kernel::{Addressing, Recipe, Target, all_features};
use crate::plan::memo::Memo;
use crate::plan::*;

/// A CUDA card.
pub fn target() -> Target {
    Target {
        addressing: Addressing::Flat,
        features: all_features(),
        max_invocations: 1024,
        max_workgroup_size: [1024, 1024, 64],
        max_workgroup_memory: 48 << 10,
        max_cluster: 16,
        max_views: u32::MAX,
        ..Target::minimal()
    }
}

/// A recording, and the words that the host has written to the buffers that hold uniforms.
#[derive(Default)]
pub struct Frame {
    pub recording: Recording,
    words: Vec<Vec<u32>>,
    tuning: Tuning,
}

impl Frame {
    /// Adds a kernel that has `id`, `lane` and `group`. Those of the `declarations` that are buffers get bindings.
    pub fn kernel(&mut self, name: &str, declarations: &[&str], size: &str, body: &str) -> u32 {
        let declare = |(number, line): (usize, &&str)| {
            let is_binding = line.starts_with("var<storage") || line.starts_with("var<uniform");
            if is_binding { format!("@group(0) @binding({number}) {line};") } else { line.to_string() }
        };
        self.recording.kernels.push(kernel(&format!(
            "{} @compute @workgroup_size({size})
            fn {name}(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32,
                      @builtin(workgroup_id) group: vec3u) {{ {body} }}",
            String::from_iter(declarations.iter().enumerate().map(declare))
        )));
        self.recording.kernels.len() as u32 - 1
    }

    pub fn array(&mut self, words: u32) -> Source {
        let size = 4 * u64::from(words);
        self.recording.buffers.push(BufferFacts { size, devices: !0, scratch: false, ..Default::default() });
        self.words.push(Vec::new());
        Source::Buffer(Span { buffer: self.words.len() as u32 - 1, offset: 0, size })
    }

    fn uniform(&mut self, words: &[u32]) -> Source {
        let source = self.array(words.len() as u32);
        self.words.last_mut().unwrap().extend(words);
        source
    }

    pub fn inline(&mut self, words: &[u32]) -> Source {
        let start = self.recording.inline.len();
        self.recording.inline.extend(bytemuck::cast_slice::<_, u8>(words));
        Source::Inline(start..self.recording.inline.len())
    }

    pub fn run(&mut self, kernel: u32, groups: [u32; 3], sources: &[Source]) {
        self.recording.dispatch(kernel, 1, sources.iter().cloned()).groups = groups;
    }

    fn schedule(&self, target: &Target) -> Schedule {
        let host_word = &|buffer: u32, offset: u64| self.words[buffer as usize].get(offset as usize / 4).copied();
        let (all, tuning) = (&self.recording, &self.tuning);
        let device = DeviceView { tuning, host_word, spare_memory: 1 << 30, ..device(target) };
        *schedule(all, &all.portions(), &device, PlanOptions::default(), &mut Memo::default()).unwrap()
    }

    /// The same with a knob set for all the kernels, each of which must have asked for it.
    fn tuned(mut self, knob: Knob, value: u32) -> Self {
        let kernels = Vec::from_iter(self.recording.kernels.iter().map(|kernel| kernel.id));
        let consulted = self.schedule(&target()).consulted;
        assert!(kernels.iter().all(|kernel| consulted[kernel].contains(knob)));
        self.tuning = self.tuning.with(&kernels, knob, Some(value));
        self
    }

    pub fn recipes(&self) -> Vec<Recipe> {
        self.schedule(&target()).launches().map(|launch| launch.recipe.clone()).collect()
    }

    fn trees(&self) -> String {
        self.recipes().iter().inspect(|recipe| recipe.verify().unwrap()).map(Recipe::to_string).collect()
    }
}

pub const SRC: &str = "var<storage, read> src: array<f32>";
pub const DST: &str = "var<storage, read_write> dst: array<f32>";
const COUNT: &str = "var<uniform> count: u32";

/// A kernel on `src` and `dst`, which have a word for each cell, and on the grid's `size`.
fn stencil(name: &str, helper: &str, workgroup: [u32; 3], size: [u32; 3], body: &str) -> Frame {
    let (mut frame, cells, [x, y, z]) = (Frame::default(), size.iter().product(), workgroup);
    let kernel = frame.kernel(name, &[SRC, DST, "var<uniform> size: vec3u", helper], &format!("{x}, {y}, {z}"), body);
    let sources = [frame.array(cells), frame.array(cells), frame.uniform(&size)];
    frame.run(kernel, [0, 1, 2].map(|axis| size[axis].div_ceil(workgroup[axis])), &sources);
    frame
}

pub fn difference() -> Frame {
    let body = "if id.x < size.x { dst[id.x] = src[min(id.x + 1u, size.x - 1u)] - src[id.x]; }";
    stencil("difference", "", [64, 1, 1], [120_000, 1, 1], body)
}

pub fn chain(count: u32) -> Frame {
    let mut frame = Frame::default();
    let [force, velocity, position] = [(); 3].map(|()| frame.array(count));
    let kernel = frame.kernel("integrate", &[SRC, DST, COUNT], "64", "if id.x < count { dst[id.x] += src[id.x]; }");
    for (src, dst) in [(force, velocity.clone()), (velocity, position)] {
        let sources = [src, dst, frame.inline(&[count])];
        frame.run(kernel, [count.div_ceil(64), 1, 1], &sources);
    }
    frame
}

/// Particles of 48 bytes, in so many dispatches of so many workgroups.
fn particles(dispatches: u32, groups: u32, workgroup: u32) -> Frame {
    let mut frame = Frame::default();
    let declarations = [
        "struct Particle { position: vec3f, velocity: vec3f, colour: vec4f }",
        "var<storage, read_write> particles: array<Particle>",
    ];
    let body = "particles[id.x].position += particles[id.x].velocity;";
    let kernel = frame.kernel("advance", &declarations, &workgroup.to_string(), body);
    for _ in 0..dispatches {
        let sources = [frame.array(12 * groups * workgroup)];
        frame.run(kernel, [groups, 1, 1], &sources);
    }
    frame
}

pub fn large_structs() -> Frame {
    particles(1, 4096, 64)
}

#[test]
fn a_stencil_in_two_dimensions() {
    let at = "fn at(x: i32, y: i32) -> f32 {
        let cell = clamp(vec2(x, y), vec2(0), vec2i(size.xy) - 1);
        return src[u32(cell.y) * size.x + u32(cell.x)];
    }";
    let body = "if any(id.xy >= size.xy) { return; }
        let x = i32(id.x); let y = i32(id.y);
        dst[id.y * size.x + id.x] = (at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1)) / 4.0;";
    expect![[r#"
        launch on workgroups of 256
          tile 128x8
            split, first for the interior; no checks on src, dst; known words: 2
              loop over invocations on 128x2 threads, x fastest, in lockstep
                stage blur(src, dst, size)
              loop over invocations on 128x2 threads, x fastest, in lockstep
                stage blur(src, dst, size)
    "#]]
    .assert_eq(&stencil("blur", at, [8, 8, 1], [1920, 1080, 1], body).trees());
}

#[test]
fn a_stencil_in_three_dimensions_whose_last_axis_is_consecutive() {
    let index = "fn index(cell: vec3u) -> u32 { return (cell.x * size.y + cell.y) * size.z + cell.z; }";
    let body = "if any(id >= size) { return; }
        let next = (id + 1u) % size;
        dst[index(id)] = src[index(vec3(next.x, id.yz))] + src[index(vec3(id.xy, next.z))] - 2.0 * src[index(id)];";
    expect![[r#"
        launch on workgroups of 256
          tile 1x8x128
            split, first for the interior; no checks on src, dst; known words: 3; known divisors: 3
              loop over invocations on 1x2x128 threads, z fastest, in lockstep
                stage diffuse(src, dst, size)
              loop over invocations on 1x2x128 threads, z fastest, in lockstep
                stage diffuse(src, dst, size)
    "#]]
    .assert_eq(&stencil("diffuse", index, [4; 3], [128; 3], body).trees());
}

#[test]
fn an_elementwise_chain() {
    expect![[r#"
        launch on workgroups of 256
          tile 1024
            split, first for the interior; no checks on src, dst#1, dst#3
              loop over invocations on 256 threads, x fastest, in lockstep
                keep dst#1 in registers
                  sequence
                    stage integrate(src, dst#1, count#2 in the row)
                    stage integrate(dst#1, dst#3, count#4 in the row)
              loop over invocations on 256 threads, x fastest
                keep dst#1 in registers
                  sequence
                    stage integrate(src, dst#1, count#2 in the row)
                    stage integrate(dst#1, dst#3, count#4 in the row)
    "#]]
    .assert_eq(&chain(1 << 22).trees());
}

#[test]
fn a_batch() {
    let mut frame = Frame::default();
    let kernel = frame.kernel("scale", &[SRC, DST, COUNT], "64", "if id.x < count { dst[id.x] = 2.0 * src[id.x]; }");
    for count in (0..100).map(|object| 5000 + 70 * object) {
        let sources = [frame.array(count), frame.array(count), frame.inline(&[count])];
        frame.run(kernel, [count.div_ceil(64), 1, 1], &sources);
    }
    expect![[r#"
        parallel, a row for each dispatch, on workgroups of 256
          tile 1024
            loop over invocations on 256 threads, x fastest, in lockstep
              stage scale(src, dst, count in the row)
    "#]]
    .assert_eq(&frame.trees());
}

#[test]
fn a_coloured_solver() {
    let mut frame = Frame::default();
    let declarations = ["var<storage, read> links: array<vec2u>", "var<storage, read_write> points: array<vec4f>"];
    let body = "let link = links[id.x];
        let pull = (points[link.y] - points[link.x]) / 4.0;
        points[link.x] += pull; points[link.y] -= pull;";
    let (kernel, points) = (frame.kernel("relax", &declarations, "64", body), frame.array(4 * 256));
    let colours = [(); 2].map(|()| frame.array(2 * 128));
    for links in colours.iter().cycle().take(16) {
        frame.run(kernel, [2, 1, 1], &[links.clone(), points.clone()]);
    }
    expect![[r#"
        launch on workgroups of 256
          keep links#0, points, links#2 in workgroup memory
            sequence, workgroup barrier
              loop over turns
                sequence, workgroup barrier
                  loop over the grid, in one pass
                    stage relax(links#0, points)
                  loop over the grid, in one pass
                    stage relax(links#2, points)
    "#]]
    .assert_eq(&frame.trees());
}

#[test]
fn an_array_of_large_structs() {
    expect![[r#"
        launch on workgroups of 128
          tile 128
            keep particles in workgroup memory, a tile at a time
              split, first for the interior; no checks on particles
                loop over invocations on 128 threads, x fastest
                  stage advance(particles)
                loop over invocations on 128 threads, x fastest
                  stage advance(particles)
    "#]]
    .assert_eq(&large_structs().trees());
}

#[test]
fn a_kernel_with_barriers() {
    let body = "sums[lane] = src[id.x];
        for (var half = 32u; half > 0u; half /= 2u) {
            workgroupBarrier();
            if lane < half { sums[lane] += sums[lane + half]; }
        }
        if lane == 0u { dst[group.x] = sums[0] / f32(size.x); }";
    let frame = stencil("average", "var<workgroup> sums: array<f32, 64>;", [64, 1, 1], [1 << 22, 1, 1], body);
    expect![[r#"
        launch on workgroups of 64
          tile 256
            loop over recorded workgroups
              stage average(src, dst, size)
    "#]]
    .assert_eq(&frame.trees());
}

#[test]
fn a_line_of_a_batch_is_no_longer_than_the_device_allows() {
    // Staged structs have tiles that are smaller than these workgroups.
    let lengths = [1024, 8192].map(|groups| {
        let schedule = particles(2, groups, 1024).schedule(&target());
        let [launch] = schedule.launches().collect::<Vec<_>>()[..] else { panic!("they are not batched") };
        (launch.recipe.body.tile().is_some(), launch.width <= target().max_grid[0])
    });
    assert_eq!(lengths, [(true, true), (false, true)]);
}

/// Some steps of diffusion with clamped edges. Either the two fields take turns, or the result is copied back.
fn diffusion(side: u32, steps: usize, copies_back: bool) -> Frame {
    let at = "fn at(p: vec2i) -> f32 {
        let cell = vec2u(clamp(p, vec2(0), vec2i(size.xy) - 1));
        return src[cell.y * size.x + cell.x];
    }";
    let body = "let p = vec2i(id.xy);
        dst[id.y * size.x + id.x] = at(p + vec2(1, 0)) + at(p - vec2(1, 0)) + at(p + vec2(0, 1)) + at(p - vec2(0, 1));";
    let mut frame = Frame::default();
    let kernel = frame.kernel("diffuse", &[SRC, DST, "var<uniform> size: vec3u", at], "16, 16", body);
    let mut sources = [frame.array(side * side), frame.array(side * side), frame.uniform(&[side, side, 1])];
    for _ in 0..steps {
        frame.run(kernel, [side / 16, side / 16, 1], &sources);
        match sources {
            [Source::Buffer(to), Source::Buffer(from), _] if copies_back => {
                frame.recording.steps.push(Step::copy(to, from))
            }
            _ => sources.swap(0, 1),
        }
    }
    frame
}

#[test]
fn steps_of_a_stencil_share_tiles() {
    let mut recipes = diffusion(512, 32, false).recipes();
    let launches = recipes.len();
    recipes.dedup();
    expect![[r#"
        4 times launch on workgroups of 256
          tile and halo of 64x48 cells on 64x4 threads, with src, dst in registers
            loop over turns
              sequence
                loop over cells, after exchanging src through workgroup memory
                  stage diffuse(src, dst, size)
                loop over cells, after exchanging dst through workgroup memory
                  stage diffuse(dst, src, size)
    "#]]
    .assert_eq(&format!("{launches} times {}", String::from_iter(recipes.iter().map(Recipe::to_string))));
}

#[test]
fn a_copy_in_several_parts_joins_a_tile() {
    let mut recipes = diffusion(4096, 24, true).recipes();
    let launches = recipes.len();
    recipes.dedup();
    expect![[r#"
        4 times launch on workgroups of 512
          tile and halo of 64x64 cells on 64x8 threads, with src, dst in registers
            split, first for the interior
              loop over turns
                sequence
                  loop over cells, after exchanging src through workgroup memory
                    stage diffuse(src, dst, size)
                  loop over cells
                    stage sinter_copy(dst, src)
              loop over turns
                sequence
                  loop over cells, after exchanging src through workgroup memory
                    stage diffuse(src, dst, size)
                  loop over cells
                    stage sinter_copy(dst, src)
    "#]]
    .assert_eq(&format!("{launches} times {}", String::from_iter(recipes.iter().map(Recipe::to_string))));
}

/// Substeps of a cloth, each of which moves its vertices and then solves eight colours of edges.
fn cloth(vertices: u32, substeps: usize) -> Frame {
    let (mut frame, positions) = (Frame::default(), "var<storage, read_write> positions: array<vec4f>");
    let fall = frame.kernel("fall", &[positions], "64", "positions[id.x].y -= 0.01;");
    let body = "let edge = edges[first + id.x]; let a = positions[edge.x]; let b = positions[edge.y];
        let push = (b - a) * (1.0 - 0.1 / length(b - a));
        positions[edge.x] = a + push; positions[edge.y] = b - push;";
    let declarations = [positions, "var<storage, read> edges: array<vec2u>", "var<uniform> first: u32"];
    let solve = frame.kernel("solve", &declarations, "64", body);
    let (positions, edges) = (frame.array(4 * vertices), frame.array(8 * vertices));
    for _ in 0..substeps {
        frame.run(fall, [vertices / 64, 1, 1], std::slice::from_ref(&positions));
        for colour in 0..8 {
            let sources = [positions.clone(), edges.clone(), frame.inline(&[colour * vertices / 2])];
            frame.run(solve, [vertices / 128, 1, 1], &sources);
        }
    }
    frame
}

#[test]
fn a_solver_of_middle_size_spans_a_cluster() {
    expect![[r#"
        parallel, a row for each dispatch, on workgroups of 256, in a cluster of 16
          keep positions in the cluster's workgroup memory
            sequence, cluster barrier
              loop over turns
                sequence, cluster barrier
                  loop over the grid, in one pass
                    stage fall(positions)
                  loop over turns, with counts and inline bytes from a table
                    sequence, cluster barrier
                      loop over the grid, in one pass
                        stage solve(positions, edges, first in the row)
    "#]]
    .assert_eq(&cloth(3072, 10).trees());
}

#[test]
fn only_tuning_gives_a_cluster_to_other_solvers() {
    let clusters = |frame: &Frame, target: &Target| {
        let mut all = Vec::from_iter(frame.schedule(target).launches().map(|launch| launch.recipe.body.cluster()));
        all.dedup();
        all
    };
    for frame in [cloth(256, 10), cloth(8192, 10), cloth(3072, 2), cloth(3072, 10).tuned(Knob::Cluster, 0)] {
        assert_eq!(clusters(&frame, &target()), [1]);
    }
    for (vertices, substeps, workgroups) in [(8192, 10, 16), (65_536, 10, 16), (3072, 2, 8)] {
        let frame = cloth(vertices, substeps).tuned(Knob::Cluster, workgroups);
        assert_eq!(clusters(&frame, &target()), [workgroups]);
        assert_eq!(clusters(&frame, &Target { max_cluster: 1, ..target() }), [1]);
    }
}

#[test]
fn tuning_sets_the_size_of_blocks() {
    for invocations in [512, 4096] {
        let mut frame = Frame::default();
        let body = "let j = id.x ^ count; if j > id.x { let a = dst[id.x]; dst[id.x] = dst[j]; dst[j] = a + 1.0; }";
        let (kernel, values) = (frame.kernel("swap", &[DST, COUNT], "64", body), frame.array(1 << 17));
        for exponent in 0..8 {
            let sources = [values.clone(), frame.inline(&[1 << exponent])];
            frame.run(kernel, [1 << 11, 1, 1], &sources);
        }
        let schedule = frame.tuned(Knob::BlockInvocations, invocations).schedule(&target());
        let blocks = schedule.launches().map(|launch| schedule.task(&launch.tasks[0]).groups()[0]);
        assert_eq!(Vec::from_iter(blocks), [(1 << 17) / invocations]);
    }
}
