//! Frames whose parameters change from run to run, and whose buffers grow, while earlier runs are in flight and the plan is
//! perhaps being completed in the background.
//!
//! The interpreter runs each frame as it would be recorded with its values. Simulations are too large for it, so theirs are
//! recorded so and run unfused.

mod draw;
mod record;

use std::sync::Mutex;
use std::time::Duration;

use sinter::{Buffer, ErrorKind, Format, Graph, PlanOptions, Pool, Result, Run};

use crate::case::{Case, Frame, Outcome, Shader, Step};
use crate::generate::{self, Dice};
use crate::oracle::{self, Fault};
use crate::{DEFAULT_CASES, Totals, check_seeds, compare_outcomes, device, setting, simulations};
use draw::{Changing, Node, Setting};
use record::Recorded;

const GRAPHS_PER_CASE: u64 = 10;
const GRAPHS_PER_SIMULATION: u64 = 32;
const FRAMES: usize = 6;
/// After so many runs with the same values, the background makes them a schedule of their own.
const STEADY_FRAMES: usize = 9;
const PATIENCE: Duration = Duration::from_secs(300);

/// What runs a frame in place of the plan that has parameters.
trait Reference<P> {
    /// Gives the reads, unless it has left everything as it was because the frame has a fault.
    fn run(
        &mut self,
        case: &Case<P>,
        changing: &Changing,
        frame: &Frame,
        setting: &Setting,
    ) -> std::result::Result<Vec<Vec<u8>>, Fault>;
    fn buffers(self) -> Vec<Vec<u32>>;
}

fn turns(most: u32, count: Option<usize>, setting: &Setting) -> u32 {
    count.map_or(most, |it| setting.counts[it][0])
}

/// The numbers of the steps that are not switched off.
fn switched_on(nodes: &[Node], setting: &Setting) -> Vec<usize> {
    let steps = |node: &Node| match node {
        Node::Step(number) => vec![*number],
        Node::Repeat { most, count, condition: None, .. } if turns(*most, *count, setting) == 0 => Vec::new(),
        Node::Repeat { body, .. } => switched_on(body, setting),
    };
    nodes.iter().flat_map(steps).collect()
}

struct Interpreter(Vec<Vec<u32>>);

fn interpret(
    (case, changing, setting): (&Case, &Changing, &Setting),
    nodes: &[Node],
    buffers: &mut [Vec<u32>],
    slots: &mut Vec<Vec<u8>>,
) -> std::result::Result<(), Fault> {
    for node in nodes {
        match node {
            &Node::Step(number) => match changing.concrete(case, number, setting) {
                // Its bound is zero, which to the oracle means that it has none.
                Step::Dispatch(step) if step.groups[0] == 0 && changing.counts.contains_key(&number) => {}
                step => oracle::step(&step, buffers, slots)?,
            },
            Node::Repeat { most, count, condition, body } => {
                for _ in 0..turns(*most, *count, setting) {
                    if condition
                        .map(|it| changing.place(it, false, setting))
                        .is_some_and(|it| buffers[it.buffer][it.start] == 0)
                    {
                        break;
                    }
                    interpret((case, changing, setting), body, buffers, slots)?;
                }
            }
        }
    }
    Ok(())
}

impl Reference<std::rc::Rc<crate::case::Program>> for Interpreter {
    fn run(
        &mut self,
        case: &Case,
        changing: &Changing,
        frame: &Frame,
        setting: &Setting,
    ) -> std::result::Result<Vec<Vec<u8>>, Fault> {
        let overlaps = |number| match changing.concrete(case, number, setting) {
            Step::Dispatch(step) => oracle::overlaps(&step),
            Step::Copy { to, from } => to.overlaps(from),
            _ => false,
        };
        if switched_on(&changing.nodes, setting).into_iter().any(overlaps) {
            return Err(Fault::Overlap);
        }
        let (mut buffers, mut slots) = (self.0.clone(), Vec::new());
        for (number, words) in buffers.iter_mut().enumerate() {
            words.truncate(if case.scratch[number] { 0 } else { words.len() });
            words.resize(setting.lengths[number], 0);
        }
        for write in frame.before.iter().chain(&frame.with) {
            bytemuck::cast_slice_mut(&mut buffers[write.buffer])[write.offset..][..write.bytes.len()]
                .copy_from_slice(&write.bytes);
        }
        interpret((case, changing, setting), &changing.nodes, &mut buffers, &mut slots)?;
        self.0 = buffers;
        Ok(slots)
    }

    fn buffers(self) -> Vec<Vec<u32>> {
        self.0
    }
}

struct Unfused<'a>(&'a Pool, Vec<Buffer>, &'a [bool]);

impl Unfused<'_> {
    fn record<P: Shader + Clone>(
        &self,
        graph: &Graph,
        nodes: &[Node],
        all @ (case, changing, setting): (&Case<P>, &Changing, &Setting),
    ) -> Result<Vec<u32>> {
        let mut slots = Vec::new();
        for node in nodes {
            match node {
                &Node::Step(number) => match changing.concrete(case, number, setting) {
                    Step::Dispatch(step) if step.groups[0] == 0 && changing.counts.contains_key(&number) => {}
                    step => slots.extend(device::record(self.0, graph, &[step], &self.1)?),
                },
                Node::Repeat { most, count, condition, body: inside } => {
                    let (body, most) = (&self.0.graph(""), turns(*most, *count, setting));
                    self.record(body, inside, all)?;
                    match condition.map(|it| changing.place(it, false, setting)) {
                        None => graph.repeat_fixed(None, body, most, None)?,
                        Some(word) => {
                            let condition = self.1[word.buffer].range(word.bytes().start as u64, 4);
                            graph.repeat(&sinter::Repeat { label: None, body, most, condition })?
                        }
                    }
                }
            }
        }
        Ok(slots)
    }
}

fn contents(buffers: &[Buffer], scratch: &[bool]) -> Vec<Vec<u32>> {
    let words = |buffer: &Buffer| {
        bytemuck::pod_collect_to_vec(&device::results(&buffer.whole().read().unwrap(), &[0]).unwrap()[0])
    };
    buffers
        .iter()
        .zip(scratch)
        .map(|(buffer, &is_scratch)| if is_scratch { Vec::new() } else { words(buffer) })
        .collect()
}

impl<P: Shader + Clone> Reference<P> for Unfused<'_> {
    fn run(
        &mut self,
        case: &Case<P>,
        changing: &Changing,
        frame: &Frame,
        setting: &Setting,
    ) -> std::result::Result<Vec<Vec<u8>>, Fault> {
        let graph = self.0.graph("");
        let slots = self.record(&graph, &changing.nodes, (case, changing, setting)).unwrap();
        frame
            .before
            .iter()
            .chain(&frame.with)
            .for_each(|it| self.1[it.buffer].write(it.offset as u64, &it.bytes).unwrap());
        let plan = graph.plan(PlanOptions { no_fusion: true, ..PlanOptions::default() }).unwrap();
        Ok(device::results(&plan.submit(&[]).unwrap(), &slots).unwrap())
    }

    fn buffers(self) -> Vec<Vec<u32>> {
        contents(&self.1, self.2)
    }
}

/// Runs some frames with changing values. Gives the explanation of the last of them whose values had just changed.
fn check<P: Shader>(
    pool: &Pool,
    (case, changing): (&Case<P>, &Changing),
    mut reference: impl Reference<P>,
    dice: &mut Dice,
) -> std::result::Result<String, String> {
    let options = PlanOptions { eager: dice.chance(80), in_background: dice.chance(25), ..PlanOptions::default() };
    let (mut recorded, graph) = Recorded::new(pool, case, changing).map_err(|it| it.to_string())?;
    let (plan, mut old) = (graph.plan(options).map_err(|it| it.to_string())?, changing.first_setting());
    let (mut runs, mut reads, mut explanation) = (Vec::<Run>::new(), Vec::new(), String::new());
    let mut history = String::new();
    let steady = if dice.chance(25) { STEADY_FRAMES } else { 0 };
    for number in 0..FRAMES + steady {
        let (frame, is_steady) = (&case.frames[number % case.frames.len()], number >= FRAMES);
        let new = if is_steady { old.clone() } else { changing.next_setting(&old, &case.scratch, dice) };
        let wanted = reference.run(case, changing, frame, &new);
        if matches!(wanted, Err(Fault::Race | Fault::TooLong)) || wanted.is_err() && new.lengths != old.lengths {
            continue;
        }
        for (buffer, &length) in recorded.buffers.iter_mut().zip(&new.lengths) {
            buffer.resize(4 * length as u64).map_err(|it| it.to_string())?;
        }
        if number == FRAMES / 2 || is_steady && number + 1 == FRAMES + steady {
            plan.wait(PATIENCE).map_err(|it| it.to_string())?;
        }
        match (recorded.submit(&plan, frame, [&old, &new]), wanted) {
            (Ok(run), Ok(wanted)) => {
                frame.wait.then(|| run.wait(PATIENCE));
                runs.push(run);
                reads.push(wanted);
                history += &format!("frame {number}: {new:?}\n");
                old = new;
            }
            (Err(fault), Err(Fault::Overlap)) if fault.kind == ErrorKind::Range => {}
            (Err(fault), _) => return Err(format!("frame {number}: {fault}")),
            (Ok(_), Err(_)) => return Err(format!("frame {number} has an overlap, and was not refused")),
        }
        if number + 1 == FRAMES {
            explanation = plan.explain(Format::Text).map_err(|it| it.to_string())?;
        }
    }
    let found = runs
        .iter()
        .map(|run| device::results(run, &recorded.slots))
        .collect::<Result<_>>()
        .map_err(|it| it.to_string())?;
    let mut buffers = reference.buffers();
    buffers.iter_mut().zip(&case.scratch).filter(|it| *it.1).for_each(|(words, _)| words.clear());
    let got = Outcome { reads: found, buffers: contents(&recorded.buffers, &case.scratch) };
    compare_outcomes(&got, &Outcome { reads, buffers })
        .map_err(|what| format!("{what}, with {options:?}\n{changing:?}\n{history}{explanation}"))?;
    Ok(explanation)
}

/// Checks so many seeds, and that some of their explanations have each of the `wanted` words.
fn check_many(
    count: u64,
    wanted: &[&str],
    one: impl Fn(&Pool, u64, &Mutex<Totals>) -> std::result::Result<String, String> + Sync,
) {
    let all = Mutex::new(Vec::new());
    let (_, pool) =
        check_seeds(count, |pool, seed, totals| one(pool, seed, totals).map(|text| all.lock().unwrap().push(text)));
    for words in wanted {
        let found = all.lock().unwrap().iter().filter(|text| text.contains(words)).count();
        println!("{found} cases had {words}");
        assert!(found > 0 || count < 8 || pool.devices().len() > 1, "no case had {words}, so they prove little");
    }
}

#[test]
fn changing_frames_agree_with_the_oracle() {
    use generate::{case, emitters, grids, reductions, reuse};
    let generators = [case, emitters::case, case, reuse::case, case, grids::solver, reductions::case];
    let count = setting("SINTER_RANDOM_CASES", DEFAULT_CASES).div_ceil(GRAPHS_PER_CASE);
    check_many(count, &[": batch", ": chain"], |pool, seed, totals| {
        let (mut case, dice) =
            (generators[seed as usize % generators.len()](seed).0, &mut Dice::new(("changes", seed)));
        let changing = Changing::new(&mut case, dice, true);
        totals.lock().unwrap().count(&case);
        check(pool, (&case, &changing), Interpreter(case.buffers.clone()), dice)
            .map_err(|what| format!("{what}\n{case}"))
    });
}

#[test]
fn changing_simulations_agree_with_unfused_plans() {
    let count = setting("SINTER_RANDOM_CASES", DEFAULT_CASES).div_ceil(GRAPHS_PER_SIMULATION);
    check_many(count, &["with their halo"], |pool, seed, totals| {
        let (mut case, dice) = (simulations::frame::case(seed).0, &mut Dice::new(("changes", seed)));
        let changing = Changing::new(&mut case, dice, false);
        let reference = Unfused(pool, device::buffers(pool, &case).unwrap(), &case.scratch);
        totals.lock().unwrap().count(&case);
        check(pool, (&case, &changing), reference, dice).map_err(|what| format!("{what}\n{case}"))
    });
}
