//! Measured runs and tuning. No time has a limit to meet.

use std::time::Duration;

use sinter::{Binding, ErrorKind, Plan, Run, Submit, Telemetry};

use crate::pair::{LARGE, Pair, assert_words, line, source};
use crate::repeats::{count_down, mixer, repeat};
use crate::support::*;

fn measured(plan: &Plan) -> (Run, Telemetry) {
    let run = finished(plan.submit_with(&Submit { measure: true, ..Submit::default() }).unwrap());
    let found = run.telemetry().unwrap().clone();
    for timing in found.steps.iter().chain(found.launches.iter().map(|launch| &launch.timing)) {
        assert!([timing.gpu_ns, timing.overhead_ns].iter().all(|time| time.is_finite() && *time >= 0.0), "{timing:?}");
        assert!((0.0..=1.0).contains(&timing.frontier_density), "{timing:?}");
    }
    (run, found)
}

#[test]
fn a_measured_run_has_the_same_results_and_names_its_steps() {
    for (length, options, launches) in
        [(LARGE, EAGER, &[&[0, 1][..]][..]), (100, EAGER, &[&[0, 1]]), (100, UNFUSED, &[&[0], &[1]])]
    {
        let (mut pair, graph) = mixer(length);
        graph.read(&pair.buffers[0].range(0, 40)).unwrap();
        let plan = graph.plan(options).unwrap();
        let (run, found) = measured(&plan);
        pair.advance(2, mix);
        pair.check();
        assert_words(result(&run, 0), &pair.model[0][..10]);
        let steps = found.launches.iter().map(|launch| &launch.steps[..]).filter(|steps| *steps != [2]);
        assert_eq!(steps.collect::<Vec<_>>(), launches);
        assert_eq!(found.steps.iter().map(|step| step.readback_bytes).collect::<Vec<_>>(), [0, 0, 40]);
        assert_eq!(finished(plan.submit(&[]).unwrap()).telemetry().unwrap_err().kind, ErrorKind::Argument);
    }
}

#[test]
fn a_counted_read_is_charged_the_bytes_that_it_moved() {
    let (graph, count, elements) = (POOL.graph(""), buffer(&POOL, &[3]), zeros(&POOL, 1000));
    graph.read_counted("", &elements.whole(), &count.whole(), 8).unwrap();
    let found = measured(&graph.plan(DEFAULT).unwrap()).1;
    assert_eq!(found.steps[0].readback_bytes, 24);
    assert_eq!(found.launches.iter().map(|launch| launch.timing.readback_bytes).sum::<u64>(), 24 + 4, "and the count");
}

#[test]
fn density_is_the_share_of_invocations_with_work() {
    for (condition, share) in
        [("lane < 32u", 0.5), ("group.x < 512u", 0.5), ("group.x % 2u == 0u", 0.5), ("id.y > 0u", 0.0)]
    {
        let (pair, graph) = (Pair::new(&POOL, 65_536), POOL.graph("idle"));
        let kernel = kernel(&POOL, &source("64", &format!("if {condition} {{ dst[id.x] = 1u; }}")));
        graph.run(&kernel, line(65_536), &[Binding::range("dst", pair.buffers[0].whole())]).unwrap();
        let density = measured(&graph.plan(DEFAULT).unwrap()).1.steps[0].frontier_density;
        assert!((density - share).abs() < 0.1, "{condition}: {density}");
    }
}

#[test]
fn a_measured_repeat_is_one_step() {
    let ((mut pair, body), graph, left) = (mixer(128), POOL.graph("outer"), zeros(&POOL, 1));
    count_down(&body, &left);
    graph.fill(&left.whole(), 3).unwrap();
    repeat(&graph, &body, 5, left.whole()).unwrap();
    let (_, found) = measured(&graph.plan(UNFUSED).unwrap());
    pair.advance(6, mix);
    pair.check();
    assert_eq!(found.launches.iter().filter(|launch| launch.steps == [1]).count(), 3);
    assert_eq!((found.steps.len(), found.steps[1].frontier_density), (2, 1.0));
}

#[test]
fn tuning_changes_neither_buffers_nor_results() {
    let (mut pair, graph) = mixer(1001);
    graph.read(&pair.buffers[0].whole()).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    plan.submit(&[]).unwrap();
    pair.advance(2, mix);
    let stats = plan.tune(Duration::from_secs(600)).unwrap();
    assert!(stats.after_ns.is_finite() && stats.changed == (stats.after_ns < stats.before_ns), "{stats:?}");
    pair.check();
    pair.advance(2, mix);
    assert_words(result(&finished(plan.submit(&[]).unwrap()), 0), &pair.model[0]);
}

#[test]
fn tuning_without_time_leaves_everything_as_it_was() {
    let (mut pair, graph) = mixer(LARGE);
    let plan = graph.plan(DEFAULT).unwrap();
    let before = plan.stats();
    assert_eq!(plan.tune(Duration::ZERO).map_err(|fault| fault.kind), Err(ErrorKind::Timeout));
    assert_eq!(plan.stats(), before);
    plan.submit(&[]).unwrap();
    pair.advance(2, mix);
    pair.check();
}
