//! Plans with choices that tuning might make. Which of them is fastest depends on timings, so no test asks that.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use super::support::{card, counting_pool, scripted_pool};
use crate::plan::{Knob, Tuning};
use crate::runtime::exec::Hints;
use crate::*;

const LONG: Duration = Duration::from_secs(600);
const EAGER: PlanOptions =
    PlanOptions { eager: true, no_fusion: false, no_compile: false, frozen: false, in_background: false };
const WIDTH: usize = 70;
const HEIGHT: usize = 45;

/// A kernel whose invocations have this many words of `dst` each.
fn kernel(pool: &Pool, label: &str, size: &str, words: usize, body: &str) -> Kernel {
    let wgsl = &format!(
        "@group(0) @binding(0) var<storage, read> src: array<u32>;
         @group(0) @binding(1) var<storage, read_write> dst: array<array<u32, {words}>>;
         var<workgroup> row: array<u32, 32>;
         @compute @workgroup_size({size}) fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {body} }}"
    );
    pool.kernel(&KernelDesc { label, wgsl, ..KernelDesc::default() }).unwrap()
}

/// A stencil, a kernel with a barrier and a chain on structs, each result of which is read. Gives those too.
fn frame(pool: &Pool) -> (Graph, Vec<Vec<u32>>) {
    let stencil = format!(
        "if i < {WIDTH} && id.y < {HEIGHT} {{
             dst[id.y * {WIDTH} + i][0] = 3 * src[id.y * {WIDTH} + min(i + 1, {WIDTH} - 1)] + src[(max(id.y, 1) - 1) * {WIDTH} + i];
         }}"
    );
    let stencil = kernel(pool, "stencil", "8, 8", 1, &stencil);
    let mirror =
        kernel(pool, "mirror", "32", 1, "row[i % 32] = src[i]; workgroupBarrier(); dst[i][0] = row[31 - i % 32];");
    let pairs = kernel(pool, "pairs", "64", 2, "dst[i] = array(dst[i][1] + src[i], dst[i][0] + i);");

    let cells = WIDTH * HEIGHT;
    let start = Vec::from_iter((0..cells as u32).map(|cell| cell * cell % 1009));
    let at = |x: usize, y: usize| start[y * WIDTH + x.min(WIDTH - 1)];
    let blurred = (0..cells).map(|it| (it % WIDTH, it / WIDTH)).map(|(x, y)| 3 * at(x + 1, y) + at(x, y.max(1) - 1));
    let blurred = Vec::from_iter(blurred);
    let mirrored = Vec::from_iter((0..cells).map(|cell| blurred.get(cell ^ 31).copied().unwrap_or(0)));
    let paired = (0..).zip(&mirrored).flat_map(|(cell, value)| [cell + value; 2]).collect();

    let (graph, mut src) =
        (pool.graph(""), pool.buffer("", 4 * cells as u64, Some(bytemuck::cast_slice(&start))).unwrap());
    let line = |size: usize| [cells.div_ceil(size) as u32, 1, 1];
    let stages = [(stencil, [9, 6, 1], 1), (mirror, line(32), 1), (pairs, line(64), 2)];
    let results = stages.map(|(kernel, groups, words)| {
        let dst = pool.buffer("", 4 * (words * cells) as u64, None).unwrap();
        let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
        (0..words).for_each(|_| graph.run(&kernel, groups, &bindings).unwrap());
        src = dst.clone();
        dst
    });
    results.iter().for_each(|result| _ = graph.read(&result.whole()).unwrap());
    (graph, vec![blurred, mirrored, paired])
}

fn check(plan: &Plan, wanted: &[Vec<u32>]) {
    let run = plan.submit(&[]).unwrap();
    run.wait(LONG).unwrap();
    for (slot, wanted) in (0..).zip(wanted) {
        let is_right = run.result(slot).unwrap() == bytemuck::cast_slice::<_, u8>(wanted);
        assert!(is_right, "slot {slot} of {}", plan.explain(Format::Text).unwrap());
    }
}

/// The same values for all of a plan's kernels.
fn tuning(plan: &Plan, values: &[(Knob, u32)]) -> Tuning {
    let kernels = Vec::from_iter(plan.resident().unwrap().source.frame().kernels.iter().map(|kernel| kernel.code.id));
    values.iter().fold(Tuning::default(), |tuning, &(knob, value)| tuning.with(&kernels, knob, Some(value)))
}

fn tuned(plan: &Plan) -> Value {
    plan.explain(Format::Json).unwrap().parse::<Value>().unwrap()["tuned"].take()
}

#[test]
fn every_value_of_every_knob_gives_the_same_results() {
    let pool = scripted_pool(&card(64), &PoolOptions::default(), &[Default::default()]);
    // These leave most other knobs without effect, so they are turned off one after another.
    let (first, last) = ([Knob::Megakernels], [Knob::Megakernels, Knob::Chains, Knob::Reshaping]);
    let others = Vec::from_iter(Knob::all().filter(|knob| !last.contains(knob)));
    let rounds = others.iter().map(|knob| knob.values().len()).max().unwrap();
    let cases = (0..rounds).flat_map(|round| [(round, &[][..]), (round, &first)]).chain([(0, &last[..2]), (1, &last)]);
    for (round, off) in cases {
        let (graph, wanted) = frame(&pool);
        let plan = graph.plan(PlanOptions { no_compile: true, ..EAGER }).unwrap();
        let values = others.iter().map(|&knob| (knob, knob.values()[round % knob.values().len()]));
        let tuning = tuning(&plan, &Vec::from_iter(values.chain(off.iter().map(|&knob| (knob, 0))))).into();
        let hints = Hints { tuning, may_compile: true, ..Hints::default() };
        plan.resident()
            .unwrap()
            .replace(plan.resident().unwrap().source.compile(pool.context.queue.allocator(), &hints).unwrap(), hints);
        check(&plan, &wanted);
    }
}

#[test]
fn tuning_compiles_only_what_it_has_time_for() {
    let (pool, compiles) = counting_pool();
    let (graph, wanted) = frame(&pool);
    let plan = graph.plan(PlanOptions { no_compile: true, ..PlanOptions::default() }).unwrap();
    let before = compiles.load(Ordering::SeqCst);
    // No program is predicted to compile so quickly. A slow machine may not even time the plan as it is.
    let outcome = plan.tune(Duration::from_millis(140));
    assert!(
        outcome.as_ref().map_or_else(|fault| fault.kind == ErrorKind::Timeout, |stats| !stats.changed),
        "{outcome:?}"
    );
    assert_eq!(compiles.load(Ordering::SeqCst), before);
    let stats = plan.tune(LONG).unwrap();
    assert!(compiles.load(Ordering::SeqCst) > before);
    assert_eq!(stats.changed, stats.after_ns < stats.before_ns);
    check(&plan, &wanted);
}

fn pool_in(folder: &Path, card: &DeviceInfo) -> Pool {
    scripted_pool(card, &PoolOptions { cache_folder: Some(folder), ..PoolOptions::default() }, &[Default::default()])
}

/// Runs a kernel a few times, over so many workgroups.
fn small_plan(pool: &Pool, label: &str, groups: u32, steps: usize) -> Plan {
    let (graph, kernel) = (pool.graph(label), kernel(pool, label, "64", 1, "dst[i][0] += src[i];"));
    let [src, dst] = [(); 2].map(|()| pool.buffer(label, 256 * u64::from(groups), None).unwrap());
    let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
    (0..steps).for_each(|_| graph.run(&kernel, [groups, 1, 1], &bindings).unwrap());
    graph.plan(EAGER).unwrap()
}

#[test]
fn later_pools_know_a_kernel_that_has_images() {
    let (folder, card) = (tempfile::tempdir().unwrap(), card(64));
    let plan = |pool: &Pool| {
        let desc = ImageDesc::new(ImageFormat::from_name("r32uint").unwrap(), [8, 8]);
        let graph = pool.graph("");
        graph.clear_image(&pool.image(&desc).unwrap().region(0), [1; 4]).unwrap();
        graph.plan(EAGER).unwrap()
    };
    let pool = pool_in(folder.path(), &card);
    let first = plan(&pool);
    let choices = tuning(&first, &[(Knob::Merging, 0)]);
    pool.context.tuning_cache.as_ref().unwrap().put(first.resident().unwrap().source.frame(), &choices);
    assert_ne!(tuned(&plan(&pool_in(folder.path(), &card))), json!([]));
}

#[test]
fn later_pools_start_with_the_choices_for_their_device_and_structure() {
    let (folder, card) = (tempfile::tempdir().unwrap(), card(64));
    let open = || pool_in(folder.path(), &card);
    let first = open();
    let plan = small_plan(&first, "first", 4, 3);
    assert_eq!((plan.stats().launches, tuned(&plan)), (1, json!([])));
    let unfused = tuning(&plan, &[(Knob::Chains, 0), (Knob::Megakernels, 0), (Knob::Merging, 0)]);
    first.context.tuning_cache.as_ref().unwrap().put(plan.resident().unwrap().source.frame(), &unfused);

    let later = open();
    for pool in [&first, &later] {
        let plan = small_plan(pool, "relabelled", 5, 3);
        let expected = json!([{ "source": "relabelled", "settings": { "chains": 0, "megakernels": 0, "merging": 0 } }]);
        assert_eq!((plan.stats().launches, tuned(&plan)), (3, expected));
        assert!(
            plan.explain(Format::Text).unwrap().contains("tuned: \"relabelled\" (megakernels 0, merging 0, chains 0)")
        );
    }
    let other_card = pool_in(folder.path(), &DeviceInfo { name: "another".into(), ..card.clone() });
    for plan in [small_plan(&later, "", 40, 3), small_plan(&later, "", 4, 2), small_plan(&other_card, "", 4, 3)] {
        assert_eq!((plan.stats().launches, tuned(&plan)), (1, json!([])));
    }

    let inside = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let shelf = inside(folder.path()).find(|shelf| shelf.to_str().unwrap().ends_with("tuning")).unwrap();
    let [entry] = &Vec::from_iter(inside(&shelf))[..] else { panic!("one frame has one entry") };
    let mut damaged = fs::read(entry).unwrap();
    damaged[0] ^= 1;
    fs::write(entry, &damaged).unwrap();
    let plan = small_plan(&open(), "", 4, 3);
    assert_eq!((plan.stats().launches, tuned(&plan)), (1, json!([])));
    plan.tune(LONG).unwrap();
    assert_ne!(fs::read(entry).unwrap(), damaged);
    let again = small_plan(&open(), "", 4, 3);
    assert_eq!((again.stats(), tuned(&again)), (plan.stats(), tuned(&plan)));
}
