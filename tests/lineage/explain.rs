//! What explanations say.

use serde_json::{Value, json};
use sinter::{Binding, Dispatch, Format, Graph, KernelDesc, Plan, PlanOptions, Repeat, Submit};

use crate::picture::{apply, frame, map, named, render};
use crate::support::*;

fn parsed(plan: &Plan) -> Value {
    serde_json::from_str(&plan.explain(Format::Json).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn launches(plan: &Value) -> Vec<&Value> {
    list(&plan["devices"]).iter().flat_map(|device| list(&device["launches"])).collect()
}

fn numbers(steps: &Value) -> Vec<u32> {
    let ranges = list(steps).iter().flat_map(|namesakes| list(&namesakes["ranges"]));
    let bounds = ranges.map(|range| ["first", "last", "stride"].map(|key| range[key].as_u64().unwrap() as u32));
    let mut all = Vec::from_iter(bounds.flat_map(|[first, last, stride]| (first..=last).step_by(stride as usize)));
    all.sort_unstable();
    all
}

/// The codes of the reasons against a chain and a megakernel, for each case.
fn codes(graph: &Graph, options: PlanOptions) -> Value {
    let plan = parsed(&graph.plan(options).unwrap());
    list(&plan["unfused"]).iter().map(|case| json!([case["chain"]["code"], case["megakernel"]["code"]])).collect()
}

#[test]
fn fusions_and_hazards_are_described() {
    let plan = parsed(&frame(EAGER));
    let of_kind = |kind| launches(&plan).into_iter().find(|launch| launch["kind"] == kind).unwrap();
    let (chain, mega) = (of_kind("chain"), of_kind("megakernel"));
    assert_eq!(numbers(&chain["steps"]), [0, 1]);
    assert_eq!(chain["registers"], json!(["velocities"]));
    // The workgroups are the real ones, whose tiles together cover the recorded grid.
    let tile = chain["schedule"].as_str().unwrap().lines().find_map(|line| line.strip_prefix("  tile ")).unwrap();
    assert_eq!(chain["workgroups"], (4096 * 64u32).div_ceil(tile.parse().unwrap()));
    assert_eq!((numbers(&mega["steps"]), &mega["members"]), (Vec::from_iter(3..99), &json!(16)));
    assert_eq!(mega["workgroup_memory"][0], "cloth");
    assert_eq!(plan["devices"][0]["downloads"], json!([{ "buffer": "density", "offset": 0, "size": 1 << 20 }]));

    let [case] = list(&plan["unfused"]) else { panic!("{plan:#}") };
    assert_eq!((&case["earlier"]["step"], &case["later"]["step"]), (&json!(1), &json!(2)));
    let places = json!([{ "source": "advance.wgsl", "line": 5 }, { "source": "mirror.wgsl", "line": 5 }]);
    assert_eq!((&case["chain"]["places"], &case["megakernel"]["code"]), (&places, &json!("too_much_work")));
    let text = case["chain"]["text"].as_str().unwrap();
    assert!(["writes `output`", "reads `input`", "buffer \"positions\""].iter().all(|it| text.contains(it)), "{text}");
}

#[test]
fn launches_are_numbered_as_in_telemetry() {
    let plan = frame(DEFAULT);
    let run = finished(plan.submit_with(&Submit { measure: true, ..Submit::default() }).unwrap());
    let (measured, explained) = (&run.telemetry().unwrap().launches, parsed(&plan));
    assert_eq!(measured.len(), launches(&explained).len());
    for ((number, measured), explained) in (0..).zip(measured).zip(launches(&explained)) {
        assert_eq!(plan.launch(number).unwrap().steps, measured.steps);
        assert_eq!((&explained["number"], &numbers(&explained["steps"])), (&json!(number), &measured.steps));
    }
}

#[test]
fn cases_that_are_alike_share_an_entry() {
    let (graph, first, second) = (POOL.graph(""), map("a", "input[i] + 7u"), map("b", "input[i + 7u]"));
    for island in 0..300 {
        let [a, b] = ["a", "b"].map(|name| named(&format!("{name} {island}"), 64));
        apply(&graph, &first, &a, &b);
        apply(&graph, &second, &b, &a);
    }
    let plan = graph.plan(PlanOptions { no_compile: true, ..DEFAULT }).unwrap();
    let explained = parsed(&plan);
    let [case] = list(&explained["unfused"]) else { panic!("{explained:#}") };
    assert_eq!((&case["count"], &case["megakernel"]["code"]), (&json!(300), &json!("not_compiled")));
    assert!(
        plan.explain(Format::Text)
            .unwrap()
            .contains("300 pairs are like this: steps 0-598 by 2, then steps 1-599 by 2")
    );
}

#[test]
fn legal_pairs_have_reasons_too() {
    let ([a, b, c, d], add) = (["a", "b", "c", "d"].map(|it| named(it, 64)), map("add", "output[i] + input[i]"));
    let pair = POOL.graph("pair");
    apply(&pair, &add, &a, &b);
    apply(&pair, &add, &b, &c);
    assert_eq!(codes(&pair, UNFUSED), json!([["fusion_off", "fusion_off"]]));
    assert_eq!(codes(&pair, EAGER), json!([]));

    // The last dispatch needs the first, and also the second, which is kept out of fusion.
    let graph = POOL.graph("");
    apply(&graph, &add, &a, &b);
    let bindings = &[Binding::range("input", a.whole()), Binding::range("output", c.whole())];
    graph.dispatch(&Dispatch { no_fusion: true, ..direct(&add, [1; 3], bindings) }).unwrap();
    apply(&graph, &add, &b, &c);
    assert_eq!(codes(&graph, DEFAULT).as_array().unwrap().last().unwrap(), &json!(["opted_out", "opted_out"]));

    let looped = POOL.graph("");
    looped.fill(&d.whole(), 1).unwrap();
    looped.repeat(&Repeat { label: None, body: &pair, most: 3, condition: d.whole() }).unwrap();
    assert_eq!(codes(&looped, UNFUSED), json!([["repeat", "repeat"], ["fusion_off", "fusion_off"]]));
    let plan = parsed(&looped.plan(EAGER).unwrap());
    assert_eq!(plan["devices"][0]["repeats"][0]["steps"][0]["label"], "pair");
    assert_eq!(
        (&launches(&plan)[1]["in_repeat"], &launches(&plan)[1]["steps"][0]["label"]),
        (&json!(0), &json!("add"))
    );
}

#[test]
fn a_step_that_gathers_from_many_must_wait() {
    let (graph, add) = (POOL.graph(""), map("add", "output[i] + input[i]"));
    let (source, parts, total) = (named("source", 64), named("parts", 64 * 40), named("total", 64));
    for part in 0..40 {
        let bindings =
            [Binding::range("input", source.whole()), Binding::range("output", parts.range(256 * part, 256))];
        graph.run(&add, [1; 3], &bindings).unwrap();
    }
    apply(&graph, &add, &parts, &total);
    let plan = parsed(&graph.plan(DEFAULT).unwrap());
    let waiting = list(&plan["unfused"]).iter().filter(|case| case["megakernel"]["code"] == "waits");
    assert_eq!(waiting.map(|case| case["count"].as_u64().unwrap()).sum::<u64>(), 40, "{plan:#}");
}

#[test]
fn assumptions_and_dropped_steps_are_listed() {
    let wgsl = "
        @group(0) @binding(0) var<uniform> shift: u32;
        @group(0) @binding(1) var<storage, read_write> data: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { data[id.x + shift] += 1u; }";
    let (graph, data) = (POOL.graph(""), named("data", 1 << 18));
    (0..2).for_each(|word| graph.fill(&data.whole(), word).unwrap());
    for shift in [named("first shift", 1), named("second shift", 1)] {
        let bindings = [Binding::range("shift", shift.whole()), Binding::range("data", data.whole())];
        graph.run(&kernel(&POOL, wgsl), [4096, 1, 1], &bindings).unwrap();
    }
    let plan = parsed(&graph.plan(EAGER).unwrap());
    assert_eq!(numbers(&plan["dropped"]), [0]);
    assert_eq!(
        plan["devices"][0]["assumptions"][0],
        json!({ "buffer": "first shift", "offset": 0, "least": 0, "most": 0 })
    );
    assert_eq!(plan["devices"][0]["has_fallback"], true);
}

#[test]
fn labels_stay_text() {
    let label = "q\"]; \\N \\\n&lt; <é> 布\\";
    let (graph, [a, b]) = (POOL.graph(label), [named(label, 64), named(label, 64)]);
    let kernel = POOL.kernel(&KernelDesc { label, wgsl: &MIX.replace("src[id.x]", "src[0]"), ..KernelDesc::default() });
    for (from, to) in [(&a, &b), (&b, &a)] {
        let bindings = [Binding::range("src", from.whole()), Binding::range("dst", to.whole())];
        graph.run(kernel.as_ref().unwrap(), [1; 3], &bindings).unwrap();
    }
    let plan = graph.plan(PlanOptions { no_compile: true, ..DEFAULT }).unwrap();
    let explained = parsed(&plan);
    assert_eq!(explained["label"], label);
    assert_eq!(launches(&explained)[0]["steps"][0]["label"], label);
    assert_eq!(explained["unfused"][0]["chain"]["places"][0]["source"], label);

    let shown = format!("step 0 (dispatch \"{}\")", label.replace('\n', "\\n"));
    assert!(plan.explain(Format::Text).unwrap().contains(&shown));
    let Some(drawn) = render(&plan, "json") else { return };
    let drawn: Value = serde_json::from_str(&drawn).unwrap();
    let objects = list(&drawn["objects"]);
    assert_eq!(objects.len(), 3, "a device, two launches of one program, and a note");
    assert!(objects.iter().flat_map(|it| list(&it["_ldraw_"])).any(|it| it["text"] == *shown), "{drawn:#}");
}
