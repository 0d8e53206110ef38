//! Frames that are hard to reach through a real device.

pub mod fixtures;
pub mod golden;
mod tiles;

use std::cell::Cell;

use serde_json::{Value, json};

use super::compile::Code;
use super::memo::Memo;
use super::*;
use crate::kernel::{KernelRef, Recipe, Target};
use fixtures::{GPU, device, kernel};

const EAGER: PlanOptions =
    PlanOptions { no_fusion: false, no_compile: false, eager: true, frozen: false, in_background: false };

fn map(workgroup_size: u32, body: &str) -> KernelRef {
    kernel(&format!(
        "@group(0) @binding(0) var<storage, read> src: array<u32>;
        @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
        @compute @workgroup_size({workgroup_size})
        fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {body} }}"
    ))
}

fn recording(kernels: &[KernelRef], buffers: usize, size: u64) -> Recording {
    let buffers = vec![BufferFacts { size, devices: !0, scratch: false, ..Default::default() }; buffers];
    Recording { kernels: kernels.into(), buffers, ..Recording::default() }
}

/// Adds a dispatch from all of one buffer to all of another.
fn apply(all: &mut Recording, kernel: u32, buffers: [u32; 2]) -> &mut Dispatch {
    let size = all.buffers[0].size;
    let groups = size as u32 / 4 / all.kernels[kernel as usize].invocations();
    all.dispatch(kernel, groups, buffers.map(|buffer| Source::Buffer(Span { buffer, offset: 0, size })))
}

fn planned(all: &Recording, device: &DeviceView<'_>, options: PlanOptions) -> Schedule {
    *schedule(all, &all.portions(), device, options, &mut Memo::default()).unwrap()
}

fn explained(schedule: &Schedule) -> Explained<'_> {
    let (name, replicated) = Default::default();
    Explained {
        number: 0,
        name,
        schedule,
        replicated,
        shared: &[],
        model: GPU,
        host_word: &|_, _| None,
        measured: None,
    }
}

#[test]
fn narrow_megakernels_after_a_wide_barrier_stay_under_the_loop_limit() {
    const INVOCATIONS: u32 = 8192;
    let kernels = [
        map(1024, "workgroupBarrier(); dst[i] = src[i];"),
        map(64, "var x = src[i * 3u]; for (var k = 0u; k < 100u; k++) { x = x * 5u + k; } dst[i] = x;"),
    ];
    let mut all = recording(&kernels, 2, 4 * u64::from(INVOCATIONS));
    (0..800).for_each(|step| _ = apply(&mut all, step.min(1), [step % 2, 1 - step % 2]));
    let (max_workgroup_size, loop_limit) = ([1024; 3], Some(65_000));
    let target = &Target { max_invocations: 1024, max_workgroup_size, loop_limit, ..Target::minimal() };
    let schedule = planned(&all, &DeviceView { model: Model { units: 2.0, ..GPU }, ..device(target) }, EAGER);
    for launch in schedule.launches() {
        assert!(launch.recipe.body.is_megakernel());
        let width = launch.recipe.body.threads[0];
        let stages = schedule.task(&launch.tasks[0]).operations().len() as u32;
        assert!(stages * INVOCATIONS.div_ceil(width) * 100 < 65_000, "{stages} stages in a workgroup of {width}");
    }
}

#[test]
fn a_program_may_fail_on_another_thread_during_planning() {
    let mut all = recording(&[map(64, "dst[i] = src[i];")], 6, 256);
    for buffers in [[0, 1], [1, 2], [3, 4], [4, 5]] {
        apply(&mut all, 0, buffers);
    }
    for answers in 0..10 {
        let (left, target) = (Cell::new(answers), &Target::minimal());
        let has_program = &|_: &Recipe| left.replace(left.get() - 1) > 0;
        let schedule = planned(&all, &DeviceView { has_program, ..device(target) }, EAGER);
        assert_eq!(schedule.steps_of(schedule.launches()).unwrap(), [0, 1, 2, 3]);
    }
}

#[test]
fn many_launches_take_over_all_the_scratch_of_one_batch() {
    const ISLANDS: u32 = 1000;
    let mut all = recording(&[map(64, "dst[i] = src[i];")], 4 * ISLANDS as usize, 256);
    for first in (0..ISLANDS).map(|island| 4 * island) {
        [1, 3].into_iter().for_each(|buffer| all.buffers[(first + buffer) as usize].scratch = true);
        (0..3).for_each(|stage| apply(&mut all, 0, [first + stage, first + stage + 1]).alone = stage == 2);
    }
    let (has_program, target) = (&|recipe: &Recipe| !recipe.body.is_fused(), &Target::minimal());
    let schedule = planned(&all, &DeviceView { has_program, ..device(target) }, PlanOptions::default());
    assert_eq!(schedule.scratch.size, 256 * u64::from(ISLANDS));
}

#[test]
fn the_pieces_of_a_range_that_no_device_binds_are_explained_as_pieces() {
    let mut all = recording(&[map(64, "dst[i] = src[i];")], 3, 1 << 20);
    for buffers in [[0, 1], [1, 2]] {
        apply(&mut all, 0, buffers).bindable = 0;
    }
    let (target, steps) = (&Target { max_binding_size: 1 << 19, ..Target::minimal() }, &[0, 1]);
    let rates = Rates { alone: 1.0, together: 1.0, latency: 1.0, bytes_per_ns: 1.0 };
    let members = &[Member { target, rates, queued: 0.0, memory: 1 << 30, free: 1 << 30 }; 2];
    let machine = &Machine { members, alive: 3, holders: &|_| 1, host_word: &|_, _| None };
    let subgraphs = spread(&all, steps, machine, EAGER).unwrap().subgraphs;
    let schedule = &schedule(&all, &subgraphs[0].portions, &device(target), EAGER, &mut Memo::default()).unwrap();

    let mut explanation = Explanation::new("", &all, EAGER, &[""; 3], steps).unwrap();
    explanation.add(explained(schedule)).unwrap();
    let plan: Value = serde_json::from_str(&explanation.write(Format::Json).unwrap()).unwrap();
    let found = json!([plan["devices"][0]["launches"][0]["workgroups"], plan["unfused"][0]["chain"]["code"]]);
    assert_eq!(found, json!([4096 / subgraphs.len(), "limit"]));
}

const UNTIL_ODD: &str = "var x = src[i]; while x % 2u == 0u { x = x / 2u + src[x]; } dst[i] = x;";

/// So many dispatches, each of which reads what the one before wrote.
fn ping_pong(kernel: KernelRef, dispatches: u32, words: u64) -> Recording {
    let mut all = recording(&[kernel], 2, 4 * words);
    (0..dispatches).for_each(|step| _ = apply(&mut all, 0, [step % 2, 1 - step % 2]));
    all
}

fn launch_count(all: &Recording, options: PlanOptions) -> u32 {
    planned(all, &device(&Target::minimal()), options).launch_count
}

#[test]
fn few_dependent_dispatches_of_unknown_length_share_a_launch() {
    let own_element = "var x = src[i]; while x % 2u == 0u { x = x / 2u + 3u; } dst[i] = x;";
    // A megakernel's thread takes four turns at the second size, and the third is for chains.
    for (body, words, launches) in [(UNTIL_ODD, 64, 250), (UNTIL_ODD, 1024, 1000), (own_element, 1 << 20, 250)] {
        let all = ping_pong(map(64, body), 2000, words);
        assert_eq!(launch_count(&all, EAGER), launches, "{words} words");
        assert!(launch_count(&all, PlanOptions::default()) >= launches);
    }
}

#[test]
fn a_batch_of_unknown_length_fills_the_device_only_a_few_times() {
    let independent = |body: &str, words: u64| {
        let mut all = recording(&[map(64, body)], 4000, 4 * words);
        (0..2000).for_each(|step| _ = apply(&mut all, 0, [2 * step, 2 * step + 1]));
        launch_count(&all, PlanOptions::default())
    };
    assert_eq!(independent(UNTIL_ODD, 64), 1);
    assert_eq!(independent(UNTIL_ODD, 1 << 18), 250);
    assert_eq!(independent("dst[i] = src[i];", 1 << 18), 1);
}

#[test]
fn long_loops_of_known_length_are_spread_over_launches() {
    let churn = |turns: u32| {
        let body =
            format!("var x = src[i ^ 1u]; for (var k = 0u; k < {turns}u; k++) {{ x = x * 5u + k; }} dst[i] = x;");
        launch_count(&ping_pong(map(64, &body), 2000, 64), EAGER)
    };
    assert_eq!([churn(10), churn(100_000_000)], [1, 250]);
}

#[test]
fn a_long_fusion_assumes_the_word_that_bounds_its_loops() {
    let kernel = kernel(
        "@group(0) @binding(0) var<uniform> n: u32;
        @group(0) @binding(1) var<storage, read_write> a: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            for (var k = 0u; k < n; k++) { a[id.x] = a[id.x] * 5u + k; }
        }",
    );
    let (target, host_word) = (&Target::minimal(), &|buffer, _| (buffer == 0).then_some(3));
    for (dispatches, is_assumed) in [(8, false), (400, true)] {
        let mut all = recording(std::slice::from_ref(&kernel), 2, 256);
        let sources = [(0, 4), (1, 256)].map(|(buffer, size)| Source::Buffer(Span { buffer, offset: 0, size }));
        (0..dispatches).for_each(|_| _ = all.dispatch(0, 1, sources.clone()));
        let schedule = planned(&all, &DeviceView { host_word, ..device(target) }, EAGER);
        assert_eq!((schedule.launch_count, !schedule.assumptions().is_empty()), (1, is_assumed));
        assert_eq!(launch_count(&all, EAGER), dispatches / 8);
    }
}

fn large_gpu() -> Target {
    Target { max_invocations: 1024, max_workgroup_size: [1024; 3], max_workgroup_memory: 48 << 10, ..Target::minimal() }
}

#[test]
fn gathers_through_memory_stay_out_of_megakernels_once_they_fill_a_workgroup() {
    let kernel =
        map(64, "let a = src[2u * i]; let b = src[2u * i + 1u]; let d = dst[a] - dst[b]; dst[a] -= d; dst[b] += d;");
    let target = &large_gpu();
    for launch in [1000.0, 3000.0] {
        let launches = |groups: u32, size: u64| {
            let mut all = recording(std::slice::from_ref(&kernel), 15, size);
            for colour in (0..140).map(|step| 1 + step % 14) {
                all.dispatch(0, groups, [colour, 0].map(|buffer| Source::Buffer(Span { buffer, offset: 0, size })));
            }
            let device = DeviceView { model: Model { launch, ..GPU }, ..device(target) };
            planned(&all, &device, PlanOptions::default()).launch_count
        };
        assert_eq!([launches(1, 1024), launches(40, 160_000)], [1, 140], "with launches of {launch} ns");
    }
}

#[test]
fn a_plan_has_a_bounded_time_for_compiling() {
    let (kernels, mut rng) =
        ([1, 2].map(|bit| map(64, &format!("dst[i] = src[i ^ {bit}u];"))), fastrand::Rng::with_seed(2));
    let (mut all, target) = (recording(&kernels, 2, 256), &large_gpu());
    (0..5000).for_each(|step| _ = apply(&mut all, rng.u32(..2), [step % 2, 1 - step % 2]));
    for compiler in [Compiler::GPU, Compiler::SOFTWARE] {
        let device = DeviceView { model: Model { compiler, ..GPU }, ..device(target) };
        let schedule = planned(&all, &device, PlanOptions::default());
        let bodies: std::collections::HashSet<_> = schedule.launches().map(|launch| &launch.recipe.body).collect();
        let time = |body: &&crate::kernel::Body| {
            let code = body.stages.iter().fold(Code::default(), |code, stage| code.plus(Code::of(&stage.kernel), 1.0));
            compiler.time(code, true)
        };
        let fused: f64 =
            bodies.iter().map(|body| &***body).filter(|body| body.is_fused()).map(|body| time(&body)).sum();
        assert!(fused > 0.0 && fused < 1.6e9, "{} programs take {fused} ns", bodies.len());

        let mut explanation =
            Explanation::new("", &all, PlanOptions::default(), &[""; 2], &Vec::from_iter(0..5000)).unwrap();
        explanation.add(explained(&schedule)).unwrap();
        assert!(explanation.write(Format::Json).unwrap().contains(r#""code": "compile_time""#));
    }
}

#[test]
fn a_chain_of_many_loops_is_cut_into_pieces_that_share_a_program() {
    let kernel = map(64, "var x = src[i]; for (var k = 0u; k < 9u; k++) { x = x * 3u + k; } dst[i] = x;");
    let (all, target) = (ping_pong(kernel, 48, 1 << 20), &Target::minimal());
    let device = DeviceView { model: Model { compiler: Compiler::SOFTWARE, ..GPU }, ..device(target) };
    let schedule = planned(&all, &device, PlanOptions::default());
    let bodies: std::collections::HashSet<_> = schedule.launches().map(|launch| &launch.recipe.body).collect();
    assert!(bodies.iter().all(|body| body.stages.len() <= 8) && bodies.len() <= 2 && schedule.launch_count <= 12);
}

#[test]
fn a_megakernel_takes_in_a_chain_that_was_chosen_first() {
    let kernels = [map(64, "dst[i] += src[i];"), map(64, "dst[i] = src[i ^ 1u];")];
    let mut all = recording(&kernels, 42, 256);
    // Twenty chains are one family, which gains more than the one megakernel that has a tail as well.
    for first in (0..40).step_by(2) {
        (0..3).for_each(|_| _ = apply(&mut all, 0, [first, first + 1]));
    }
    apply(&mut all, 1, [1, 40]);
    apply(&mut all, 1, [40, 41]);
    let has_program = &|recipe: &Recipe| {
        !recipe.body.is_megakernel() || recipe.body.stages.iter().any(|stage| stage.kernel == kernels[1])
    };
    let schedule = planned(&all, &DeviceView { has_program, ..device(&large_gpu()) }, EAGER);
    let tasks = || schedule.launches().flat_map(|launch| schedule.tasks(launch)).map(|task| task.operations().len());
    assert_eq!([3, 5].map(|stages| tasks().filter(|&it| it == stages).count()), [19, 1]);
}
