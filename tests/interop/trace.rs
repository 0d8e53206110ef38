//! Traces and the log.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use sinter::{Binding, Dispatch, ErrorKind, Level, Pool, PoolOptions, Write};

use crate::support::*;

/// A label that must stay text.
const ODD: &str = "\"wind\" \\ \u{e9}\n";

#[test]
fn a_trace_has_a_track_for_each_device_and_the_users_labels() {
    let (pool, folder) = (logical_devices(2), tempfile::tempdir().unwrap());
    let (path, long) = (folder.path().join("a trace \u{e9}.json"), Duration::from_secs(600));
    assert_eq!(pool.end_trace(&path, long).unwrap_err().kind, ErrorKind::Argument);
    pool.begin_trace().unwrap();
    assert_eq!(pool.begin_trace().unwrap_err().kind, ErrorKind::Argument);

    let (graph, kernel, pairs) =
        (pool.graph("frame"), kernel(&pool, MIX), [(); 2].map(|()| [(); 2].map(|()| zeros(&pool, 64))));
    for (device, (label, [src, dst])) in (0..).zip(["gravity", ODD].into_iter().zip(&pairs)) {
        let bindings = &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
        let (label, device) = (Some(label), Some(device));
        graph.dispatch(&Dispatch { label, device, ..direct(&kernel, [1; 3], bindings) }).unwrap();
    }
    graph.read(&pairs[0][1].whole()).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    (0..3).for_each(|_| _ = plan.submit(&[Write { buffer: &pairs[0][0], offset: 0, data: &[1; 12] }]).unwrap());
    assert_eq!(contents(&pairs[1][1])[1], 13);
    assert!(pool.end_trace(&folder.path().join("missing/trace.json"), long).unwrap_err().message.contains("missing"));
    pool.end_trace(&path, long).unwrap();

    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let track_of = |slice: &Value| {
        let thread = events.iter().find(|it| it["name"] == "thread_name" && it["tid"] == slice["tid"]);
        thread.unwrap()["args"]["name"].as_str().unwrap()
    };
    let slices = Vec::from_iter(events.iter().filter(|event| event["ph"] == "X"));
    let named = |name: &str, track: &str| {
        slices.iter().filter(|it| it["name"] == name && track_of(it).starts_with(track)).count()
    };
    assert_eq!([named("gravity", "device 0: "), named(ODD, "device 1: ")], [3, 3]);
    assert_eq!([named("write zeros", "host: transfers"), named("read zeros", "host: transfers")], [3, 1]);
    let tracks = ["device 0: runs", "device 1: runs", "host: submits", "host: planning"];
    assert_eq!(tracks.map(|track| named("plan \"frame\"", track)), [3, 3, 3, 1]);
    assert_eq!(slices.iter().filter_map(|it| it["args"]["readback_bytes"].as_u64()).sum::<u64>(), 3 * 256);
    assert!(slices.iter().any(|it| track_of(it) == "host: compiling"));
    for (index, later) in slices.iter().enumerate() {
        let end = |slice: &Value| slice["ts"].as_f64().unwrap() + slice["dur"].as_f64().unwrap();
        let mut earlier = slices[..index].iter().filter(|it| it["tid"] == later["tid"]);
        assert!(earlier.all(|it| end(it) <= later["ts"].as_f64().unwrap() + 1e-6), "slices of a track overlap");
    }
}

#[test]
fn traced_runs_keep_their_programs_and_their_slices_follow_the_dependencies() {
    let ((pool, lines), file) = (logging_pool(PoolOptions::default()), tempfile::NamedTempFile::new().unwrap());
    let (graph, body, kernel) = (pool.graph("frame"), pool.graph("loop"), kernel(&pool, MIX));
    let ([a, b, c], always) = ([(); 3].map(|()| zeros(&pool, 4096)), buffer(&pool, &[1]));
    let steps = [("first", &a, &b), ("left", &b, &a), ("right", &b, &c), ("last", &a, &c), ("", &c, &a)];
    for (label, src, dst) in steps {
        let bindings = &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
        let into = if label.is_empty() { &body } else { &graph };
        into.dispatch(&Dispatch { label: Some(label), ..direct(&kernel, [64, 1, 1], bindings) }).unwrap();
    }
    graph.repeat(&sinter::Repeat { label: None, body: &body, most: 2, condition: always.whole() }).unwrap();
    let plan = graph.plan(UNFUSED).unwrap();
    let logged = lines.lock().unwrap().len();
    pool.begin_trace().unwrap();
    (0..3).for_each(|_| _ = plan.submit(&[]).unwrap());
    pool.end_trace(file.path(), Duration::from_secs(600)).unwrap();
    assert_eq!(lines.lock().unwrap()[logged..], [], "nothing is compiled for a trace");
    let (mut model, turns) = ([(); 3].map(|()| vec![0; 4096]), [(0, 1), (1, 0), (1, 2), (0, 2), (2, 0), (2, 0)]);
    for (src, dst) in turns.repeat(3) {
        let src = model[src].clone();
        mix(&mut model[dst], &src);
    }
    assert_eq!(contents(&a), model[0]);

    let trace: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let span = |name: &str, run: u64, track: &str| {
        let is_on_track = |slice: &Value| {
            events
                .iter()
                .any(|it| it["tid"] == slice["tid"] && it["args"]["name"].as_str().is_some_and(|it| it.contains(track)))
        };
        let slice =
            events.iter().find(|it| it["name"] == name && it["args"]["number"] == run && is_on_track(it)).expect(name);
        let [start, length] = ["ts", "dur"].map(|key| (1e3 * slice[key].as_f64().unwrap()).round() as u64);
        [start, start + length]
    };
    let mut last_end = 0;
    for run in 0..3 {
        let [first, left, right, last, repeat] =
            ["first", "left", "right", "last", "loop"].map(|it| span(it, run, "device 0"));
        let [submit, whole] = ["submits", "runs"].map(|track| span("plan \"frame\"", run, track));
        // A device's times are rounded to nanoseconds.
        assert!(submit[0] <= whole[0] && last_end <= whole[0] + 2, "{trace}");
        let order = [[whole[0]; 2], first, [left[0].min(right[0]), left[1].max(right[1])], last, repeat, [whole[1]; 2]];
        assert!(order.as_flattened().is_sorted() && first[0] < last[1], "{order:?}");
        last_end = whole[1];
    }
}

#[test]
fn the_log_tells_of_devices_compiles_and_evictions() {
    let (lines, devices) = (Arc::new(Mutex::new(Vec::new())), POOL.devices()[0].id());
    let sink = lines.clone();
    let log: sinter::Log = Arc::new(move |level, line: &str| sink.lock().unwrap().push((level, line.to_owned())));
    let options =
        PoolOptions { devices: Some(&devices), memory_budget: Some(1 << 20), log: Some(log), ..PoolOptions::default() };
    let pool = Pool::with_options(&options).unwrap();
    let _kept = (kernel(&pool, MIX), ["old", "new"].map(|label| pool.buffer(label, 600_000, None).unwrap()));
    let has = |level, text: &str| lines.lock().unwrap().iter().any(|line| line.0 == level && line.1.contains(text));
    assert!(has(Level::Info, &format!("opened {devices}")) && has(Level::Info, "compiled "));
    assert!(has(Level::Warning, "buffer \"old\" of 600064 bytes moves to the host"), "{lines:?}");
}

#[test]
fn a_trace_holds_no_memory_that_a_later_frame_needs() {
    let devices = POOL.devices()[0].id();
    let (memory_budget, staging_budget) = (Some(1 << 20), Some(1 << 20));
    let pool = Pool::with_options(&PoolOptions {
        devices: Some(&devices),
        memory_budget,
        staging_budget,
        ..PoolOptions::default()
    })
    .unwrap();
    pool.begin_trace().unwrap();
    let plans = [3, 4].map(|word| {
        let (graph, words) = (pool.graph(""), zeros(&pool, 150_000));
        graph.fill(&words.whole(), word).unwrap();
        graph.read(&words.whole()).unwrap();
        (word, graph.plan(DEFAULT).unwrap())
    });
    for (word, plan) in plans.iter().cycle().take(5) {
        assert_eq!(result(&finished(plan.submit(&[]).unwrap()), 0)[149_999], *word);
    }
}
