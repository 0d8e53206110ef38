//! Parameters: each kind, what they cost in schedules and compiles, and what is refused.

use std::time::Duration;

use sinter::{
    Argument, Binding, Buffer, BufferDesc, ErrorKind, Graph, ImageDesc, ImageFormat, Level, Parameter, ParameterDesc,
    Pitch, Plan, Pool, PoolOptions, Run, Submit, Value, Write,
};

use crate::support::*;

const ADD: &str = "
    @group(0) @binding(0) var<uniform> term: u32;
    @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        dst[id.x] = dst[id.x] * 2u + term + arrayLength(&dst);
    }";

fn add(dst: &mut [u32], term: u32) {
    let length = dst.len() as u32;
    dst.iter_mut().for_each(|word| *word = word.wrapping_mul(2).wrapping_add(term + length));
}

pub fn parameter(pool: &Pool, label: &str, value: Value<'_>) -> Parameter {
    pool.parameter(&ParameterDesc { label, value, max_size: None }).unwrap()
}

pub fn all_of(buffer: &Buffer) -> Value<'_> {
    Value::Range(buffer, 0, u64::MAX)
}

pub fn bound<'a>(name: &'a str, parameter: &Parameter) -> Binding<'a> {
    Binding::range(name, parameter.buffer().unwrap().whole())
}

pub fn submit(plan: &Plan, arguments: &[(&Parameter, Value<'_>)]) -> sinter::Result<Run> {
    let arguments = &Vec::from_iter(arguments.iter().map(|&(parameter, value)| Argument { parameter, value }));
    plan.submit_with(&Submit { arguments, ..Submit::default() })
}

fn lines_with(lines: &Lines, words: &str) -> Vec<(Level, String)> {
    lines.lock().unwrap().iter().filter(|it| it.1.contains(words)).cloned().collect()
}

#[test]
fn buffers_are_swapped_with_no_compile_and_runs_in_flight_keep_theirs() {
    let (pool, lines) = logging_pool(PoolOptions::default());
    let mut model = [Vec::from_iter(0..200), vec![5; 200]];
    let (kernel, buffers, graph) = (kernel(&pool, MIX), model.each_ref().map(|it| buffer(&pool, it)), pool.graph(""));
    let [src, dst] = [0, 1].map(|it| parameter(&pool, "side", all_of(&buffers[it])));
    (0..3).for_each(|_| graph.run(&kernel, [4, 1, 1], &[bound("src", &src), bound("dst", &dst)]).unwrap());
    graph.read(&dst.buffer().unwrap().range(0, 16)).unwrap();
    let plan = graph.plan(EAGER).unwrap();
    let (compiles, mut runs) = (lines_with(&lines, "compiled").len(), Vec::new());
    for frame in 0..40 {
        let (from, to) = (frame % 2, 1 - frame % 2);
        let source = model[from].clone();
        (0..3).for_each(|_| mix(&mut model[to], &source));
        let run = submit(&plan, &[(&src, all_of(&buffers[from])), (&dst, all_of(&buffers[to]))]).unwrap();
        runs.push((run, model[to][..4].to_vec()));
        assert_eq!(plan.stats().launches, 1);
        (frame == 20).then(|| plan.wait(Duration::MAX).unwrap());
    }
    runs.into_iter().for_each(|(run, expected)| assert_eq!(result(&finished(run), 0), expected));
    assert_eq!(buffers.each_ref().map(contents), model);
    assert_eq!((lines_with(&lines, "compiled").len(), lines_with(&lines, "scheduled again")), (compiles, Vec::new()));
}

#[test]
fn objects_come_and_go_and_change_size_in_one_launch() {
    let (pool, lines) = logging_pool(PoolOptions::default());
    let (kernel, graph, idle) = (kernel(&pool, ADD), pool.graph(""), zeros(&pool, 1));
    let slots = Vec::from_iter((0..6).map(|_| {
        let data =
            pool.parameter(&ParameterDesc { label: "data", value: all_of(&idle), max_size: Some(4 * 640) }).unwrap();
        let [is_on, groups] = [[0; 3], [1; 3]].map(|it| parameter(&pool, "", Value::Counts(it)));
        let (term, body) = (parameter(&pool, "term", Value::Bytes(&[0; 4])), pool.graph(""));
        let bindings = &[bound("term", &term), bound("dst", &data)];
        (0..2).for_each(|_| body.dispatch_counted(&direct(&kernel, [10, 1, 1], bindings), &[], Some(&groups)).unwrap());
        graph.repeat_counted(None, &body, (1, &is_on), None, None).unwrap();
        [data, is_on, groups, term]
    }));
    let (plan, mut random) = (graph.plan(EAGER).unwrap(), fastrand::Rng::with_seed(1));
    let (compiles, mut objects) = (lines_with(&lines, "compiled").len(), Vec::from_iter(slots.iter().map(|_| None)));
    for frame in 0..30u32 {
        let number = random.usize(..slots.len());
        let ([data, is_on, groups, term], length) = (&slots[number], random.usize(1..=640));
        if let Some((old, words, _)) = objects[number].take() {
            assert_eq!(contents(&old), words);
            submit(&plan, &[(is_on, Value::Counts([0; 3])), (data, all_of(&idle))]).unwrap();
        } else {
            let (new, counts) = (zeros(&pool, length), Value::Counts([length.div_ceil(64) as u32, 1, 1]));
            let bytes = Value::Bytes(bytemuck::bytes_of(&frame));
            submit(&plan, &[(is_on, Value::Counts([1; 3])), (data, all_of(&new)), (groups, counts), (term, bytes)])
                .unwrap();
            objects[number] = Some((new, vec![0; length], frame));
        }
        objects.iter_mut().flatten().for_each(|(_, words, term)| (0..2).for_each(|_| add(words, *term)));
        assert!(plan.stats().launches <= 1);
    }
    objects.into_iter().flatten().for_each(|(buffer, words, _)| assert_eq!(contents(&buffer), words));
    assert_eq!(contents(&idle), [0]);
    assert_eq!((lines_with(&lines, "compiled").len(), lines_with(&lines, "scheduled again")), (compiles, Vec::new()));
}

#[test]
fn a_repeat_takes_its_count_whether_it_is_unrolled_or_a_loop() {
    let (kernel, is_going) = (kernel(&POOL, ADD), buffer(&POOL, &[1]));
    for condition in [None, Some(is_going.whole())] {
        let (data, turn, count) =
            (zeros(&POOL, 3), zeros(&POOL, 1), parameter(&POOL, "turns", Value::Counts([2, 0, 0])));
        let [graph, body] = [(); 2].map(|()| POOL.graph(""));
        body.run(&kernel, [1; 3], &[Binding::range("term", turn.whole()), Binding::range("dst", data.whole())])
            .unwrap();
        graph.repeat_counted(None, &body, (5, &count), condition.as_ref(), Some(&turn.whole())).unwrap();
        let (plan, mut model) = (graph.plan(DEFAULT).unwrap(), [0; 3]);
        for turns in [2, 0, 5, 1, 3] {
            submit(&plan, &[(&count, Value::Counts([turns, 0, 0]))]).unwrap();
            (0..turns).for_each(|turn| add(&mut model, turn));
            assert_eq!((contents(&data), contents(&turn)), (model.to_vec(), vec![turns]));
        }
        let fault = submit(&plan, &[(&count, Value::Counts([6, 0, 0]))]).err().unwrap();
        assert!(fault.message.contains("\"turns\" is 6") && fault.message.contains("of 5"), "{fault}");
    }
}

#[test]
fn images_are_swapped() {
    let desc = ImageDesc::new(ImageFormat::from_name("r32uint").unwrap(), [4, 4]);
    let (images, graph) = ([(); 2].map(|()| POOL.image(&desc).unwrap()), POOL.graph(""));
    let [from, to] = [0, 1].map(|it| parameter(&POOL, "side", Value::Image(&images[it])));
    let wgsl = "@group(0) @binding(0) var a: texture_2d<u32>;
        @group(0) @binding(1) var b: texture_storage_2d<r32uint, write>;
        @compute @workgroup_size(4, 4) fn main(@builtin(global_invocation_id) id: vec3u) {
            textureStore(b, id.xy, textureLoad(a, id.xy, 0) + id.x + 1u);
        }";
    let views = [("a", &from), ("b", &to)].map(|(name, it)| Binding::image(name, it.image().unwrap().whole()));
    graph.run(&kernel(&POOL, wgsl), [1; 3], &views).unwrap();
    graph.read_image(&to.image().unwrap().region(0), Pitch::default()).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    for frame in 0..4 {
        let [a, b] = [frame % 2, 1 - frame % 2].map(|it| Value::Image(&images[it]));
        let run = finished(submit(&plan, &[(&from, a), (&to, b)]).unwrap());
        assert_eq!(result(&run, 0), Vec::from_iter((0..16).map(|it| (frame as u32 + 1) * (it % 4 + 1))));
    }
    let other = POOL.image(&ImageDesc { size: [4, 5, 1], ..desc }).unwrap();
    let fault = submit(&plan, &[(&from, Value::Image(&other))]).err().unwrap();
    assert!(fault.kind == ErrorKind::Range && fault.message.contains("[4, 5, 1]"), "{fault}");
}

/// Mixes `a` into `b`, and apart from that `c` into `d`, where all four are parameters.
fn two_mixes(pool: &Pool, buffers: &[Buffer; 4]) -> (Graph, [Parameter; 4]) {
    let (kernel, graph) = (kernel(pool, MIX), pool.graph("mixes"));
    let all = [0, 1, 2, 3].map(|it| parameter(pool, &"abcd"[it..=it], all_of(&buffers[it])));
    all.chunks(2).for_each(|it| graph.run(&kernel, [2, 1, 1], &[bound("src", &it[0]), bound("dst", &it[1])]).unwrap());
    (graph, all)
}

#[test]
fn a_value_that_makes_a_new_dependency_is_right_and_is_logged_once() {
    let (pool, lines) = logging_pool(PoolOptions::default());
    let mut model = [1, 2, 3, 4].map(|it| vec![it; 100]);
    let buffers = model.each_ref().map(|it| buffer(&pool, it));
    let (graph, [_, _, c, _]) = two_mixes(&pool, &buffers);
    let plan = graph.plan(EAGER).unwrap();
    for source in [1, 2, 1, 0, 1] {
        submit(&plan, &[(&c, all_of(&buffers[source]))]).unwrap();
        for (from, to) in [(0, 1), (source, 3)] {
            let words = model[from].clone();
            mix(&mut model[to], &words);
        }
    }
    assert_eq!(buffers.each_ref().map(contents), model);
    let [(Level::Warning, line)] = &lines_with(&lines, "scheduled again")[..] else { panic!("{lines:?}") };
    assert!(line.contains("plan \"mixes\"") && line.contains("overlaps another range"), "{line}");
}

#[test]
fn bytes_that_break_a_proof_are_right_and_are_logged_once() {
    let (pool, lines) = logging_pool(PoolOptions::default());
    let wgsl = "@group(0) @binding(0) var<uniform> shift: u32;
        @group(0) @binding(1) var<storage> src: array<u32>;
        @group(0) @binding(2) var<storage, read_write> dst: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { dst[id.x] = src[id.x + shift]; }";
    let (mut words, graph) = (vec![0; 256], pool.graph(""));
    let ([ones, data, out], shift) =
        ([1, 0, 0].map(|it| buffer(&pool, &[it; 256])), parameter(&pool, "shift", Value::Bytes(&[0; 4])));
    graph
        .run(
            &kernel(&pool, MIX),
            [4, 1, 1],
            &[Binding::range("src", ones.whole()), Binding::range("dst", data.whole())],
        )
        .unwrap();
    let bindings = [bound("shift", &shift), Binding::range("src", data.whole()), Binding::range("dst", out.whole())];
    graph.run(&kernel(&pool, wgsl), [4, 1, 1], &bindings).unwrap();
    let plan = graph.plan(EAGER).unwrap();
    for by in [0u32, 70, 0, 3, 0] {
        submit(&plan, &[(&shift, Value::Bytes(bytemuck::bytes_of(&by)))]).unwrap();
        mix(&mut words, &[1; 256]);
        assert_eq!(contents(&out), [&words[by as usize..], &vec![0; by as usize]].concat());
        // The schedule that comes after 70 relies on no shift, or else 3 would be logged too.
        plan.wait(Duration::from_secs(600)).unwrap();
    }
    let [(_, line)] = &lines_with(&lines, "fallback")[..] else { panic!("{lines:?}") };
    assert!(line.contains("offset 0 of parameter \"shift\" is 70"), "{line}");
}

#[test]
fn an_argument_that_does_not_fit_refuses_the_submit_and_changes_nothing() {
    let mut model = [1, 2, 3, 4].map(|it| vec![it; 100]);
    let (buffers, large) = (model.each_ref().map(|it| buffer(&POOL, it)), zeros(&POOL, 200));
    let (graph, [a, b, c, _]) = two_mixes(&POOL, &buffers);
    let (counts, bytes) = (parameter(&POOL, "n", Value::Counts([1; 3])), parameter(&POOL, "t", Value::Bytes(&[0; 4])));
    let (adder, bindings) = (kernel(&POOL, ADD), [bound("term", &bytes), Binding::range("dst", large.range(0, 4))]);
    graph.dispatch_counted(&direct(&adder, [2, 1, 1], &bindings), &[], Some(&counts)).unwrap();
    let scratch = POOL.buffer_with(&BufferDesc { size: 400, scratch: true, ..BufferDesc::default() }).unwrap();
    let (plan, foreign, stand_in) =
        (graph.plan(DEFAULT).unwrap(), zeros(&logical_devices(1), 100), a.buffer().unwrap());
    for (wrong, kind, words) in [
        ((&b, all_of(&large)), ErrorKind::Range, "parameter \"b\" is given 800 bytes, and has 400"),
        ((&b, Value::Range(&large, 404, 400)), ErrorKind::Range, "do not fit"),
        (
            (&b, Value::Range(&large, 2, 400)),
            ErrorKind::Range,
            "step 0 (dispatch \"test.wgsl\"): it would start at offset 2",
        ),
        ((&b, all_of(&buffers[0])), ErrorKind::Range, "would overlap parameter \"a\""),
        ((&b, all_of(&scratch)), ErrorKind::Argument, "scratch"),
        ((&b, all_of(&stand_in)), ErrorKind::Argument, "no memory of its own"),
        ((&b, all_of(&foreign)), ErrorKind::Handle, "another pool"),
        ((&b, Value::Counts([1; 3])), ErrorKind::Argument, "another kind"),
        ((&counts, Value::Counts([3, 1, 1])), ErrorKind::Range, "at most [2, 1, 1]"),
        ((&counts, Value::Counts([1, 0, 1])), ErrorKind::Argument, "set an unused dimension to 1"),
        ((&bytes, Value::Bytes(&[0; 8])), ErrorKind::Range, "is given 8 bytes, and has 4"),
    ] {
        let fitting = [(&c, all_of(&buffers[0])), (&bytes, Value::Bytes(&[9; 4])), wrong];
        let arguments = &fitting.map(|(parameter, value)| Argument { parameter, value });
        let writes = &[Write { buffer: &buffers[0], offset: 0, data: &[7; 8] }];
        let fault = plan.submit_with(&Submit { arguments, writes, ..Submit::default() }).err().unwrap();
        assert!(fault.kind == kind && fault.message.contains(words), "{fault:?}");
    }
    plan.submit(&[]).unwrap();
    mix(&mut model[1], &[1; 100]);
    mix(&mut model[3], &[3; 100]);
    assert_eq!((buffers.each_ref().map(contents), contents(&large)[0]), (model, 1));
}

#[test]
fn a_stand_in_is_only_for_graphs() {
    let (bytes, graph) = (parameter(&POOL, "t", Value::Bytes(&[0; 4])), POOL.graph(""));
    let mut stand_in = bytes.buffer().unwrap();
    let faults =
        [stand_in.write(0, &[1]), stand_in.whole().read().map(drop), stand_in.resize(8), bytes.image().map(drop)];
    faults.into_iter().for_each(|it| assert!(it.unwrap_err().message.contains("parameter \"t\"")));
    graph.fill(&stand_in.whole(), 1).unwrap();
    assert_eq!(graph.plan(DEFAULT).err().unwrap().kind, ErrorKind::Binding);
}

#[test]
fn values_come_back_from_the_host_under_a_budget_and_old_ones_are_let_go() {
    const WORDS: usize = 1 << 18;
    let (pool, _) = logging_pool(PoolOptions { memory_budget: Some(5 << 20), ..PoolOptions::default() });
    let (buffers, graph) = (Vec::from_iter((0..8).map(|_| zeros(&pool, WORDS))), pool.graph(""));
    let data = parameter(&pool, "data", all_of(&buffers[0]));
    graph.run(&kernel(&pool, ADD), [1; 3], &[Binding::inline("term", &[0; 4]), bound("dst", &data)]).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    (0..24).for_each(|frame| _ = submit(&plan, &[(&data, all_of(&buffers[frame % 8]))]).unwrap());
    buffers.iter().for_each(|buffer| assert_eq!(contents(buffer)[63..65], [7 * WORDS as u32, 0]));
    assert!(pool.memory_stats(0).unwrap().evictions > 0);
    drop(buffers);
    let held = || pool.memory_stats(0).map(|it| it.used + it.evicted).unwrap();
    (0..100).for_each(|_| _ = plan.submit(&[]).unwrap());
    // The parameter's first value, and its last.
    assert!(comes_to_hold(|| held() < 3 << 20), "{}", held());
}

#[test]
fn a_capture_has_the_values_of_the_moment() {
    let desc = ImageDesc::new(ImageFormat::from_name("r32uint").unwrap(), [2, 1]);
    let (images, buffers) =
        ([(); 2].map(|()| POOL.image(&desc).unwrap()), [[1; 4], [2; 4]].map(|it| buffer(&POOL, &it)));
    let (dst, term) =
        (parameter(&POOL, "dst", Value::Range(&buffers[0], 0, 8)), parameter(&POOL, "", Value::Bytes(&[0; 4])));
    let (target, turns) =
        (parameter(&POOL, "", Value::Image(&images[0])), parameter(&POOL, "", Value::Counts([3, 1, 1])));
    let [graph, body] = [(); 2].map(|()| POOL.graph(""));
    body.run(&kernel(&POOL, ADD), [1; 3], &[bound("term", &term), bound("dst", &dst)]).unwrap();
    graph.repeat_counted(None, &body, (3, &turns), None, None).unwrap();
    graph.copy_to_image(&target.image().unwrap().region(0), &dst.buffer().unwrap().whole(), Pitch::default()).unwrap();
    let slots = images.each_ref().map(|it| graph.read_image(&it.region(0), Pitch::default()).unwrap());
    let (plan, mut model) = (graph.plan(DEFAULT).unwrap(), [2; 2]);
    let values = [
        Value::Range(&buffers[1], 8, 8),
        Value::Bytes(&[7, 0, 0, 0]),
        Value::Image(&images[1]),
        Value::Counts([2, 1, 1]),
    ];
    submit(&plan, &Vec::from_iter([&dst, &term, &target, &turns].into_iter().zip(values))).unwrap();
    let replayed = finished(captured(&POOL, &plan).graph().plan(DEFAULT).unwrap().submit(&[]).unwrap());
    (0..4).for_each(|_| add(&mut model, 7));
    assert_eq!(slots.map(|slot| result(&replayed, slot)), [[0; 2], model]);
}

#[test]
fn the_checks_follow_the_values() {
    let checks = sinter::Checks { bounds: true, fusion: true, ..Default::default() };
    let (pool, _) = logging_pool(PoolOptions { checks, ..PoolOptions::default() });
    let (words, graph, mut model) = (zeros(&pool, 64), pool.graph(""), vec![0; 64]);
    let desc = ParameterDesc { label: "dst", value: all_of(&words), max_size: Some(256) };
    let (dst, term) = (pool.parameter(&desc).unwrap(), parameter(&pool, "term", Value::Bytes(&[0; 4])));
    (0..2).for_each(|_| graph.run(&kernel(&pool, ADD), [1; 3], &[bound("term", &term), bound("dst", &dst)]).unwrap());
    let plan = graph.plan(DEFAULT).unwrap();
    for (length, number) in [64, 60, 64, 8, 60].into_iter().zip(1u8..) {
        let values = [(&dst, Value::Range(&words, 0, 4 * length)), (&term, Value::Bytes(&[number, 0, 0, 0]))];
        let fault = submit(&plan, &values).unwrap().wait(Duration::from_secs(60)).err();
        assert_eq!(
            fault.map(|it| it.message.contains(&format!("a length of {length}"))),
            (length < 64).then_some(true)
        );
        (0..2).for_each(|_| add(&mut model[..length as usize], number.into()));
    }
    assert_eq!(contents(&words), model);
}
