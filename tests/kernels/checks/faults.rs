//! Bounds, floats and barriers, and frames that have no fault.

use sinter::{Dispatch, ImageDesc, ImageFormat, Repeat};

use super::*;

#[test]
fn indices_outside_buffers_and_arrays_are_reported_and_change_nothing() {
    let source = "
        struct Item { tag: u32, parts: array<u32, 3> }
        @group(0) @binding(0) var<storage> items: array<Item>;
        @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
        @group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>>;
        const TABLE = array(5u, 6u, 7u, 8u, 9u, 10u, 11u);
        fn tag(i: i32) -> u32 {
            return items[i].tag; // before
        }
        @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
            let i = id.x;
            let unused = &dst[i + 100u];
            var own = array(1u, 2u, 3u, 4u, 5u, 6u);
            var sum = tag(i32(i));
            sum += tag(i32(i) - 1); // caller
            sum += items[i].parts[i / 7u * 3u]; // inner
            let item = &items[i + 1u]; // pointer
            sum += (*item).tag;
            sum += own[i]; // local
            sum += TABLE[i]; // constant
            if i < 2u && items[i + 6u].tag == 0u { sum += 1u; }
            sum += select(select(0u, 2u * items[i - 2u].tag, i > 0u), 1u, i == 1u);
            sum += select(0u, items[i - 2u].tag, i > 0u); // chosen
            atomicAdd(&counts[i], 1u); // atomic
            dst[i] = sum; // after
        }";
    let items = Vec::from_iter(1..=32);
    let run_in = |pool: &Pool| {
        let (items, dst, counts, graph) = (buffer(pool, &items), zeros(pool, 7), zeros(pool, 7), pool.graph(""));
        let bindings =
            [("items", &items), ("dst", &dst), ("counts", &counts)].map(|it| Binding::range(it.0, it.1.whole()));
        graph.fill(&dst.whole(), 0).unwrap();
        graph.dispatch(&Dispatch { label: Some("süm\n"), ..direct(&kernel(pool, source), [1; 3], &bindings) }).unwrap();
        graph.read(&dst.whole()).unwrap();
        let run = graph.plan(DEFAULT).unwrap().submit(&[]).unwrap();
        let found = reports(&run);
        assert!(run.result(1).unwrap_err().message.contains("the run has 1 reads"));
        (found, result(&run, 0).to_vec())
    };
    let ((found, checked), (none, unchecked)) = (run_in(&CHECKED), run_in(&POOL));
    assert_eq!((checked, none.len(), found.len()), (unchecked, 0, 8), "{found:#?}");

    let caller = format!("(called from test.wgsl:{})", line_with(source, "// caller"));
    let expected: [(&str, &str, u64, &[&str]); 8] = [
        ("// before", "items", 1, &[&caller, "(0, 0, 0) reads `items[-1].tag`", "index -1 is outside a length of 8"]),
        ("// inner", "items", 1, &["(7, 0, 0) reads `items[7].parts[3]`", "index 3 is outside a length of 3"]),
        ("// local", "own", 2, &["outside a length of 6", "2 times"]),
        ("// constant", "TABLE", 1, &["reads `TABLE[7]`"]),
        ("// chosen", "items", 1, &["(1, 0, 0) reads `items[4294967295].tag`"]),
        ("// pointer", "items", 1, &[", used at test.wgsl:", "reads `items[8].tag`"]),
        ("// atomic", "counts", 1, &["writes `counts[7]`"]),
        ("// after", "dst", 1, &["step 1 (dispatch \"süm\\n\"): test.wgsl:", "writes `dst[7]`", "length of 7"]),
    ];
    for (mark, variable, count, texts) in expected {
        let report = find(&found, ReportKind::Bounds, line_with(source, mark), texts);
        assert_eq!((&*report.variable, report.count, report.step, &*report.file), (variable, count, 1, "test.wgsl"));
    }
}

#[test]
fn texels_are_checked_at_the_line_of_their_operation() {
    let source = "
        @group(0) @binding(0) var src: texture_2d<f32>;
        @group(0) @binding(1) var dst: texture_storage_2d<rgba16float, write>;
        @compute @workgroup_size(4, 2) fn main(@builtin(global_invocation_id) id: vec3u) {
            let p = vec2i(id.xy);
            let own = textureLoad(src, p, 0);
            let left = textureLoad(src, p - vec2(i32(all(p == vec2(0, 1))), 0), 0); // outside
            textureStore(dst, p, own + left + select(0.0, 3e38, all(p == vec2(2, 1))) * (own.x + 4.0)); // too large
            if p.x == 3 { textureStore(dst, vec2(3, 0), own); } // race
        }";
    let desc = ImageDesc::new(ImageFormat::from_name("rgba16float").unwrap(), [4, 2]);
    let bindings = ["src", "dst"].map(|name| Binding::image(name, CHECKED.image(&desc).unwrap().whole()));
    let found = reports_of(&kernel(&CHECKED, source), [1; 3], &bindings);
    let line = |mark| line_with(source, mark);
    find(
        &found,
        ReportKind::Bounds,
        line("// outside"),
        &["(0, 1, 0) reads texel (-1, 1, 0) of `src`", "is (4, 2, 1)"],
    );
    find(&found, ReportKind::NotFinite, line("// too large"), &["stores an infinity in texel (2, 1) of `dst`"]);
    let races = Vec::from_iter(found.iter().filter(|it| it.kind == ReportKind::Race));
    assert!(races.iter().any(|it| it.message.contains(&format!("test.wgsl:{}", line("// race")))), "{found:#?}");
    assert!(races.iter().all(|it| it.message.contains("writes texel (3, 0) of `dst`")), "{found:#?}");
    assert_eq!(found.len(), 2 + races.len());
}

#[test]
fn only_the_first_nan_of_a_run_is_reported_though_it_comes_in_a_later_turn() {
    let source = "
        struct Body { position: vec3f, id: f32 }
        @group(0) @binding(0) var<storage, read_write> bodies: array<Body>;
        @group(0) @binding(1) var<storage> turn: u32;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
            bodies[i].id = bitcast<f32>(~i);
            bodies[i].position *= 2.0; // spreads
            let gap = f32(i + 10u * turn) - 12.0;
            bodies[i].position.y = (bodies[i].position.y + gap) / gap; // first
        }";
    let (bodies, turn, go) = (zeros(&CHECKED, 16), zeros(&CHECKED, 1), buffer(&CHECKED, &[1]));
    let (body, graph) = (CHECKED.graph(""), CHECKED.graph(""));
    let bindings = [Binding::range("bodies", bodies.whole()), Binding::range("turn", turn.whole())];
    body.run(&kernel(&CHECKED, source), [1; 3], &bindings).unwrap();
    let repeat = Repeat { label: None, body: &body, most: 3, condition: go.whole() };
    graph.repeat_numbered(&repeat, Some(&turn.whole())).unwrap();
    let found = reports_of_graph(&graph);
    let texts = ["invocation (2, 0, 0) stores an infinity in `bodies[2].position.y`", "3 such stores"];
    find(&found, ReportKind::NotFinite, line_with(source, "// first"), &texts);
    assert_eq!(found.len(), 1);
}

#[test]
fn a_barrier_that_some_invocations_miss_is_reported() {
    let source = "
        @group(0) @binding(0) var<storage, read_write> dst: array<u32>;
        var<workgroup> turns: u32;
        @compute @workgroup_size(16) fn main(@builtin(global_invocation_id) id: vec3u, @builtin(workgroup_id) group: vec3u) {
            if id.x % 16u == 0u { turns = group.x + 1u; }
            for (var left = workgroupUniformLoad(&turns); left > 0u; left--) { workgroupBarrier(); }
            if id.x >= arrayLength(&dst) { return; }
            workgroupBarrier(); // divergent
            dst[id.x] = 1u;
        }";
    let run = |words| {
        reports_of(&kernel(&CHECKED, source), [3, 1, 1], &[Binding::range("dst", zeros(&CHECKED, words).whole())])
    };
    assert!(run(48).is_empty());
    let found = run(37);
    let texts = ["only 5 of the 16 invocations of workgroup (2, 0, 0)"];
    assert_eq!(
        (find(&found, ReportKind::Barrier, line_with(source, "// divergent"), &texts).count, found.len()),
        (5, 1)
    );
}

#[test]
fn the_fusion_check_leaves_results_alone_and_passes_over_what_atomics_decide() {
    let append = "
        @group(0) @binding(0) var<storage, read_write> count: atomic<u32>;
        @group(0) @binding(1) var<storage, read_write> list: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            list[atomicAdd(&count, 1u) % 256u] = id.x;
        }";
    let (pool, lines) = checking(Checks { fusion: true, ..Checks::default() });
    let (mut a, mut b) = (Vec::from_iter(0..256), vec![7; 256]);
    let (first, second, graph) = (buffer(&pool, &a), buffer(&pool, &b), pool.graph("mixing"));
    for (dst, src) in [(&second, &first), (&first, &second)] {
        let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
        graph.run(&kernel(&pool, MIX), [4, 1, 1], &bindings).unwrap();
    }
    let [count, list] =
        [("count", 4), ("list", 1024)].map(|it| Binding::range(it.0, pool.buffer(it.0, it.1, None).unwrap().whole()));
    graph.run(&kernel(&pool, append), [4, 1, 1], &[count, list]).unwrap();
    graph.read(&first.whole()).unwrap();
    let plan = graph.plan(EAGER).unwrap();
    for start in [100u32, 200] {
        let run = plan.submit(&[sinter::Write { buffer: &first, offset: 0, data: &start.to_le_bytes() }]).unwrap();
        a[0] = start;
        mix(&mut b, &a);
        mix(&mut a, &b);
        assert_eq!((reports(&run).len(), result(&run, 0)), (0, &a[..]));
    }
    let note = "without buffer \"count\", buffer \"list\", where the order of atomic operations may show";
    assert_eq!(lines.lock().unwrap().iter().filter(|line| line.1.contains(note)).count(), 1);
}
