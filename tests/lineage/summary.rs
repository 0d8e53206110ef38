//! What explanations open with, and how they fold repetition.

use serde_json::{Value, json};
use sinter::{Binding, BufferDesc, Dispatch, Format, Graph, KernelDesc, Plan, PlanOptions, Submit};

use crate::picture::{apply, map, named};
use crate::support::*;

const WORDS: u64 = 1 << 18;
/// Such a plan compiles nothing, and finds the same obstacles.
const UNCOMPILED: PlanOptions = PlanOptions { no_compile: true, ..DEFAULT };

fn parsed(plan: &Plan) -> Value {
    plan.explain(Format::Json).unwrap().parse().unwrap()
}

fn changes(graph: &Graph) -> Vec<Value> {
    parsed(&graph.plan(UNCOMPILED).unwrap())["changes"].as_array().unwrap().clone()
}

/// A step that stores each element, and then one that loads `value`.
fn pair(value: &str) -> Graph {
    let (graph, [a, b, c]) = (POOL.graph(""), ["a", "b", "c"].map(|label| named(label, WORDS)));
    apply(&graph, &map("first.wgsl", "input[i] + 1u"), &a, &b);
    apply(&graph, &map("second.wgsl", value), &b, &c);
    graph
}

#[test]
fn times_are_those_of_the_last_measured_run() {
    let plan = pair("input[input[i]]").plan(UNFUSED).unwrap();
    finished(plan.submit(&[]).unwrap());
    assert_eq!(parsed(&plan)["devices"][0]["is_measured"], false);
    assert!(plan.explain(Format::Text).unwrap().contains("a rough prediction"));
    for _ in 0..2 {
        let run = finished(plan.submit_with(&Submit { measure: true, ..Submit::default() }).unwrap());
        let (device, text) = (parsed(&plan)["devices"][0].take(), plan.explain(Format::Text).unwrap());
        let times =
            Vec::from_iter(run.telemetry().unwrap().launches.iter().map(|it| it.timing.gpu_ns + it.timing.overhead_ns));
        assert_eq!(
            [0, 1].map(|launch| device["launches"][launch]["time_ns"].as_f64().unwrap()),
            [0, 1].map(|it| times[it].round())
        );
        let longest =
            text.lines().skip_while(|line| !line.contains("(measured, one launch at a time)")).nth(1).expect(&text);
        assert!(longest.contains(if times[1] > times[0] { "second.wgsl" } else { "first.wgsl" }), "{text}");
    }
}

#[test]
fn a_change_has_its_lines_and_following_it_saves_a_launch() {
    let graph = pair("input[262143u - i]");
    let [change] = &changes(&graph)[..] else { panic!("{:#?}", changes(&graph)) };
    let places = json!([{ "source": "first.wgsl", "line": 5 }, { "source": "second.wgsl", "line": 5 }]);
    assert_eq!((&change["reason"]["code"], &change["reason"]["places"]), (&json!("hazard"), &places));
    let plan = graph.plan(UNCOMPILED).unwrap();
    let later = parsed(&plan)["devices"][0]["launches"][1].take();
    assert!(
        (later["overhead_ns"].as_f64()..=later["time_ns"].as_f64()).contains(&change["gain_ns"].as_f64()),
        "{change} {later}"
    );
    let text = plan.explain(Format::Text).unwrap();
    let opening = Vec::from_iter(text.lines().take(24)).join("\n");
    assert!(opening.contains("1. gain about") && opening.contains("where: first.wgsl:5 and second.wgsl:5"), "{text}");
    assert_eq!([&graph, &pair("input[i]")].map(|it| it.plan(EAGER).unwrap().stats().launches), [2, 1]);
}

#[test]
fn a_temporary_is_advised_to_be_scratch_and_is_then_never_stored() {
    let explained = |scratch, is_read| {
        let (graph, [a, c]) = (POOL.graph(""), ["a", "c"].map(|label| named(label, WORDS)));
        let b = POOL.buffer_with(&BufferDesc { label: "b", size: 4 * WORDS, scratch, ..Default::default() }).unwrap();
        apply(&graph, &map("first.wgsl", "input[i] + 1u"), &a, &b);
        apply(&graph, &map("second.wgsl", "input[i]"), &b, &c);
        if is_read {
            graph.read(&b.range(0, 4)).unwrap();
        }
        parsed(&graph.plan(EAGER).unwrap())
    };
    let [stored, scratch, read] = [explained(false, false), explained(true, false), explained(false, true)];
    let reason = &stored["changes"][0]["reason"];
    assert_eq!(
        (&reason["code"], &reason["places"]),
        (&json!("temporary"), &json!([{ "source": "first.wgsl", "line": 5 }]))
    );
    assert_eq!(scratch["devices"][0]["launches"][0]["never_stored"], json!(["b"]));
    assert_eq!([&scratch["changes"], &read["changes"]], [&json!([]); 2]);
}

#[test]
fn nothing_is_advised_where_a_step_needs_all_of_another() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read> input: array<u32>;
        @group(0) @binding(1) var<storage, read_write> output: array<atomic<u32>>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            atomicAdd(&output[input[id.x] % 256u], 1u);
        }";
    let (histogram, clear, [values, bins]) =
        (kernel(&POOL, wgsl), map("clear", "0u"), [WORDS, 256].map(|it| named("", it)));
    let cleared = [true, false].map(|by_fill| {
        let (graph, bindings) =
            (POOL.graph(""), [Binding::range("input", values.whole()), Binding::range("output", bins.whole())]);
        if by_fill {
            graph.fill(&bins.whole(), 0).unwrap()
        } else {
            apply(&graph, &clear, &values, &bins)
        }
        graph.run(&histogram, [WORDS as u32 / 64, 1, 1], &bindings).unwrap();
        graph
    });
    for graph in cleared.into_iter().chain(["input[input[i]]", "input[0]", "input[i] + input[262143u - i]"].map(pair)) {
        for options in [UNCOMPILED, UNFUSED] {
            let plan = graph.plan(options).unwrap();
            let text = plan.explain(Format::Json).unwrap();
            assert!(text.contains("\"advice\": null") && !text.contains("\"advice\": \""), "{text}");
            assert_eq!(parsed(&plan)["changes"], json!([]));
        }
    }
}

#[test]
fn changes_are_ranked_by_how_often_they_would_help() {
    let graph = pair("input[262143u - i]");
    let ([a, b], add) = (["a", "b"].map(|label| named(label, WORDS)), map("add.wgsl", "output[i] + input[i]"));
    for _ in 0..9 {
        let bindings = &[Binding::range("input", a.whole()), Binding::range("output", b.whole())];
        graph.dispatch(&Dispatch { no_fusion: true, ..direct(&add, [WORDS as u32 / 64, 1, 1], bindings) }).unwrap();
    }
    assert_eq!(Vec::from_iter(changes(&graph).iter().map(|it| it["reason"]["code"].clone())), ["opted_out", "hazard"]);
}

#[test]
fn ten_thousand_launches_fold_into_a_page() {
    let (graph, buffers) = (POOL.graph(""), ["a", "b"].map(|label| named(label, 64)));
    let kernels = [map("even.wgsl", "input[input[i]]"), map("odd.wgsl", "input[0]")];
    (0..10_000).for_each(|step| apply(&graph, &kernels[step % 2], &buffers[step % 2], &buffers[1 - step % 2]));
    let plan = graph.plan(UNFUSED).unwrap();
    let text = plan.explain(Format::Text).unwrap();
    let others = "4999 more launches run this program (3-9999 by 2): steps 3-9999 by 2 (dispatch \"odd.wgsl\")";
    assert!(text.lines().count() < 40 && text.contains(others), "{text}");
    assert!(plan.explain(Format::Html).unwrap().len() < 100_000);
}

#[test]
fn repeats_fold_whatever_their_labels() {
    let (graph, body, [a, b]) = (POOL.graph(""), POOL.graph(""), ["a", "b"].map(|label| named(label, 64)));
    apply(&body, &map("relax.wgsl", "output[i] + input[i]"), &a, &b);
    for island in 0..30 {
        let label = format!("island {island}");
        graph.repeat(&sinter::Repeat { label: Some(&label), body: &body, most: 2, condition: a.whole() }).unwrap();
    }
    let text = graph.plan(UNFUSED).unwrap().explain(Format::Text).unwrap();
    let lines = ["\n    29 more repeats are like it (1-29)", "\n      29 more launches run this program (1-29)"];
    assert!(text.lines().count() < 30 && lines.iter().all(|line| text.contains(line)), "{text}");
}

#[test]
fn labels_stay_text_in_the_page() {
    // The page is the same for both labels but for their text, so neither has added an element or an attribute.
    let [plain, odd] = ["plain", "</title></style></svg><img src=x onerror='a\"'>&lt;\u{e9}"].map(|label| {
        let (graph, [a, b]) = (POOL.graph(label), [(); 2].map(|()| named(label, WORDS)));
        let wgsl = &MIX.replace("src[id.x]", "src[262143u - id.x]");
        let kernel = POOL.kernel(&KernelDesc { label, wgsl, ..KernelDesc::default() }).unwrap();
        for (from, to) in [(&a, &b), (&b, &a)] {
            let bindings = [Binding::range("src", from.whole()), Binding::range("dst", to.whole())];
            graph.run(&kernel, [WORDS as u32 / 64, 1, 1], &bindings).unwrap();
        }
        graph.plan(UNCOMPILED).unwrap().explain(Format::Html).unwrap()
    });
    let tags =
        |page: &str| Vec::from_iter(page.split('<').skip(1).map(|rest| rest.split_once('>').unwrap().0.to_owned()));
    assert_eq!(tags(&plain), tags(&odd));
    assert!(
        odd.contains("&#60;img src=x onerror=&#39;a&#34;&#39;&#62;&#38;lt;\u{e9}") && odd.contains("<li><b>Gain"),
        "{odd}"
    );
    for target in odd.split("href=\"").skip(1).map(|rest| rest.split_once('"').unwrap().0) {
        assert!(odd.contains(&format!("id=\"{}\"", target.strip_prefix('#').unwrap())), "{target}");
    }
}
