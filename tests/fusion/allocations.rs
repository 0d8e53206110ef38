//! Recording and planning a large frame, while each of the allocations that grow with it fails in turn.

use std::collections::BTreeSet;

use sinter::{Binding, Buffer, BufferDesc, Dispatch, ErrorKind, Format, Graph, PlanOptions, Pool, Repeat, Result};

use crate::allocator::failing;
use crate::pair::source;
use crate::support::*;

/// Allocations of a fixed size are smaller than this, and a list with four bytes for each step is larger.
const LARGE_ALLOCATION: usize = 6000;
const ISLANDS: u64 = 800;

/// Tries a call, with its first large allocation failing, then its second, and so on until none has. Notes what each
/// failure was for.
fn persist<T>(purposes: &mut BTreeSet<String>, call: impl Fn() -> Result<T>) -> T {
    for doomed in 0.. {
        match failing(LARGE_ALLOCATION, doomed, &call) {
            (Ok(outcome), false) => return outcome,
            // A device that a share might have moved to can be done without.
            (Ok(_), true) => {}
            (Err(fault), _) => {
                let rest = fault.message.split_once(" bytes of host memory for ").map(|(_, rest)| rest);
                let (purpose, _way_out) = rest.and_then(|it| it.split_once("; ")).unwrap_or_else(|| panic!("{fault}"));
                assert_eq!(fault.kind, ErrorKind::Memory);
                purposes.insert(purpose.to_owned());
            }
        }
    }
    unreachable!()
}

type Call<'a> = &'a dyn Fn() -> Result<()>;

/// Records islands of many sizes through `attempt`. Each passes a part of `shared` through a scratch buffer.
fn record(pool: &Pool, shared: &Buffer, attempt: &mut dyn FnMut(Call<'_>)) -> Graph {
    let (graph, body, params) = (pool.graph("large"), pool.graph("body"), [0u32, 0, 0, 99]);
    let kernels = ["if id.x < params.count { mix_at(id.x); }", "dst[id.x] += src[id.x + 1u];"];
    let kernels = kernels.map(|body| kernel(pool, &source("64", body)));
    for island in 0..ISLANDS {
        let (size, label) = (4 + 4 * (island % 64), format!("island {island}"));
        let temporary = pool.buffer_with(&BufferDesc { size, scratch: true, ..BufferDesc::default() }).unwrap();
        let (own, other) = (shared.range(256 * island, size), zeros(pool, 64));
        let ranges = [own.clone(), temporary.whole(), other.whole()];
        for (stage, kernel) in kernels.iter().enumerate() {
            let [src, dst] = [stage, stage + 1].map(|at| ranges[at].clone());
            let params = Binding::inline("params", bytemuck::bytes_of(&params));
            let (label, bindings) = (Some(&*label), &[Binding::range("src", src), Binding::range("dst", dst), params]);
            let (groups, device) = ([1; 3], None);
            attempt(&|| {
                graph.dispatch(&Dispatch { label, kernel, bindings, groups, indirect: None, no_fusion: false, device })
            });
        }
        attempt(&|| graph.read(&other.range(0, 4)).map(drop));
        attempt(&|| body.fill(&own, 1));
    }
    // The plan makes the next step go into a copy of the recording.
    let _snapshot = graph.plan(DEFAULT).unwrap();
    attempt(&|| graph.repeat(&Repeat { label: None, body: &body, most: 1, condition: shared.range(0, 4) }));
    graph
}

fn each_failure_is_a_refusal(devices: usize, options: PlanOptions) -> BTreeSet<String> {
    let pool = Pool::new(Some(&vec![POOL.devices()[0].id(); devices].join(","))).unwrap();
    let (shared, mut purposes) = (buffer(&pool, &[2; 64 * ISLANDS as usize]), BTreeSet::new());
    let undisturbed = record(&pool, &shared, &mut |call| call().unwrap()).plan(options).unwrap();
    let graph = record(&pool, &shared, &mut |call| persist(&mut purposes, call));
    // A failure while scheduling costs the planner its memo. The second round finds one, and so other allocations.
    drop(persist(&mut purposes, || graph.plan(options)));
    let plan = persist(&mut purposes, || graph.plan(options));
    assert_eq!(plan.stats(), undisturbed.stats());
    assert!(plan.explain(Format::Json).unwrap() == undisturbed.explain(Format::Json).unwrap());
    let run = finished(plan.submit(&[]).unwrap());
    (0..ISLANDS as u32).for_each(|slot| assert_eq!(result(&run, slot), [if slot % 64 == 0 { 0 } else { 3 }]));
    purposes
}

#[test]
fn on_two_devices() {
    assert!(each_failure_is_a_refusal(2, PlanOptions { frozen: true, ..EAGER }).contains("the frame's shares"));
}

#[test]
fn without_fusion() {
    assert!(each_failure_is_a_refusal(1, UNFUSED).contains("the plan's launches"));
}

#[test]
fn on_one_device() {
    let purposes = each_failure_is_a_refusal(1, DEFAULT);
    for wanted in [
        "the graph's steps",
        "the graph's bindings",
        "the graph's inline bytes",
        "the graph's labels",
        "the graph's buffers",
        "a copy of the graph",
        "the frame's operations",
        "the graph of dependencies",
        "the planner's memo",
        "the search for fusions",
        "the scratch buffers' lifetimes",
        "the plan's inline bytes and tables",
    ] {
        assert!(purposes.contains(wanted), "{wanted} is not among {purposes:?}");
    }
}
