//! Real kernels: Vello's buffers-only stages run as one plan and agree with their CPU versions.

#[path = "../support/case.rs"]
mod case;
mod compare;
mod frame;
mod geometry;
mod scene;

use std::time::Duration;

use case::{Case, Grid, Step};
use frame::Frame;
use scene::Scene;
use sinter::{Binding, Dispatch, Graph, KernelDesc, PlanOptions, Pool, Resource, Variable};

const SMALL: Scene = Scene { shapes: 1500, corners: 9, width: 900, height: 600 };

/// Records `case` over new buffers, and then a read of each of them.
fn record(pool: &Pool, case: &Case, kernels: &[sinter::Kernel]) -> sinter::Result<Graph> {
    let buffers = case.buffers.iter().map(|buffer| pool.buffer(&buffer.name, buffer.size, buffer.init.as_deref()));
    let buffers = buffers.collect::<sinter::Result<Vec<_>>>()?;
    let range = |range: &case::Range| buffers[range.buffer].range(range.offset, range.size);
    let graph = pool.graph("vello");
    for step in &case.steps {
        match step {
            Step::Dispatch { kernel, grid, bindings } => {
                let bindings = bindings.iter().map(|(variable, resource)| Binding {
                    variable: match *variable {
                        case::Variable::Name(ref name) => Variable::Name(name),
                        case::Variable::Slot { group, binding } => Variable::Slot { group, binding },
                    },
                    resource: match resource {
                        case::Resource::Range(bytes) => Resource::Range(range(bytes)),
                        case::Resource::Inline(bytes) => Resource::Inline(bytes),
                    },
                });
                let (groups, indirect) = match grid {
                    Grid::Direct(groups) => (*groups, None),
                    Grid::Indirect(counts) => ([0; 3], Some(range(counts))),
                };
                let bindings = &bindings.collect::<Vec<_>>();
                graph.dispatch(&Dispatch {
                    label: None,
                    kernel: &kernels[*kernel],
                    bindings,
                    groups,
                    indirect,
                    no_fusion: false,
                    device: None,
                })?;
            }
            Step::Fill { to, word } => graph.fill(&range(to), *word)?,
            Step::Read(_) => unreachable!("Vello's frame has no reads"),
        }
    }
    for buffer in &buffers {
        graph.read(&buffer.whole())?;
    }
    Ok(graph)
}

/// Runs the frame under each kind of plan, twice: the second run starts from what the first left behind.
fn agrees_with_the_cpu(frame: &Frame, plans: &[(&str, PlanOptions)]) -> sinter::Result<()> {
    let (pool, case) = (Pool::new(None)?, frame.case());
    let compile =
        |it: &case::Kernel| pool.kernel(&KernelDesc { label: &it.name, wgsl: &it.wgsl, ..Default::default() });
    let kernels = case.kernels.iter().map(compile).collect::<sinter::Result<Vec<_>>>()?;
    for &(name, options) in plans {
        let plan = record(&pool, &case, &kernels)?.plan(options)?;
        for submission in 0..2 {
            let run = plan.submit(&[])?;
            run.wait(Duration::from_secs(600))?;
            let results = (0..case.buffers.len() as u32).map(|slot| run.result(slot).map(<[u8]>::to_vec));
            if let Err(why) = compare::check(frame, &results.collect::<sinter::Result<Vec<_>>>()?) {
                panic!("{name} plan, submission {submission}: {why}");
            }
        }
    }
    Ok(())
}

#[test]
fn every_kind_of_plan_agrees_with_the_cpu() -> sinter::Result<()> {
    let frame = Frame::new(SMALL);
    let counts = &frame.config.workgroup_counts;
    assert!(counts.clip_reduce.0 > 1 && !counts.use_large_path_scan);
    let plans = [
        ("unfused", PlanOptions { no_fusion: true, ..Default::default() }),
        ("default", PlanOptions::default()),
        ("eager", PlanOptions { eager: true, ..Default::default() }),
    ];
    agrees_with_the_cpu(&frame, &plans)
}

#[test]
fn a_scene_that_needs_the_large_path_scan_agrees_with_the_cpu() -> sinter::Result<()> {
    let frame = Frame::new(Scene { shapes: 4000, corners: 250, width: 1500, height: 1100 });
    assert!(frame.config.workgroup_counts.use_large_path_scan);
    agrees_with_the_cpu(&frame, &[("default", PlanOptions::default())])
}

/// The comparison forgives order and rounding. It must forgive nothing else.
#[test]
fn the_comparison_notices_damage_to_any_buffer() {
    let frame = Frame::new(Scene { shapes: 700, ..SMALL });
    let (case, memory) = (frame.case(), frame.initial_memory());
    frame.run_on_cpu("pathtag_reduce", "path_tiling", &memory);
    let mut buffers: Vec<Vec<u8>> = case.buffers.iter().map(|buffer| memory.get(&buffer.name)).collect();
    assert_eq!(compare::check(&frame, &buffers), Ok(()));
    let not_outputs = ["config", "scene", "path_reduced2", "path_reduced_scan"];
    for (n, buffer) in case.buffers.iter().enumerate().filter(|(_, it)| !not_outputs.contains(&&*it.name)) {
        // One word, raised by 1 as a float: a pixel in a coordinate, and far more in an integer.
        let at = if buffer.size > 8 { 8 } else { 4 };
        let intact = buffers[n].clone();
        let word = f32::from_le_bytes(intact[at..at + 4].try_into().unwrap());
        buffers[n][at..at + 4].copy_from_slice(&(word + 1.0).to_le_bytes());
        assert!(compare::check(&frame, &buffers).is_err(), "damage to {} went unnoticed", buffer.name);
        buffers[n] = intact;
    }
}
