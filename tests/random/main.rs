//! Runs random race-free graphs and random control flow under eager, default and unfused plans, and compares every read
//! and every buffer with an interpreter that shares no code with the library.
//!
//! `SINTER_RANDOM_CASES` sets the number of graphs, and `SINTER_RANDOM_SEED` the first seed. A case depends on nothing
//! but its seed. The summary shows with `cargo test --test random -- --nocapture`.

mod case;
mod device;
mod false_deps;
mod generate;
mod language;
mod megakernels;
mod merging;
mod oracle;
mod parameters;
mod reshaping;
mod simulations;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{env, panic, thread};

use sinter::{PlanOptions, Pool, PoolOptions};

use case::{Case, Outcome, Step};

const DEFAULT_CASES: u64 = 192;

/// A case of control flow shares no kernel with any other, so it takes as long to compile as several graphs.
const GRAPHS_PER_FLOW_CASE: u64 = 8;
const GRAPHS_PER_SCATTER_CASE: u64 = 16;
const GRAPHS_PER_REPLAY: u64 = 32;

/// No further cases start after this many have failed.
const MAX_FAILURES: usize = 5;

/// The plainest comes first, so that a failure names the simplest plan that has it.
fn modes() -> [(&'static str, PlanOptions); 3] {
    [
        ("unfused", PlanOptions { no_fusion: true, ..Default::default() }),
        ("default", PlanOptions::default()),
        ("eager", PlanOptions { eager: true, ..Default::default() }),
    ]
}

#[derive(Default)]
struct Totals {
    cases: usize,
    frames: usize,
    steps: usize,
    dispatches: usize,
    repeats: usize,
    launches: [u64; 3],
    log: Vec<String>,
}

impl Totals {
    fn count<P>(&mut self, case: &Case<P>) {
        self.cases += 1;
        self.frames += case.frames.len();
        self.repeats += case.repeats.len();
        self.steps += case.steps.len();
        self.dispatches += case.steps.iter().filter(|step| matches!(step, Step::Dispatch(_))).count();
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}; give a number")))
}

fn compare(place: &str, got: &[u8], wanted: &[u8]) -> Result<(), String> {
    if got.len() != wanted.len() {
        return Err(format!("{place} has {} bytes, not {}", got.len(), wanted.len()));
    }
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    let mut wrong = got.chunks(4).zip(wanted.chunks(4)).enumerate().filter(|(_, (got, wanted))| got != wanted);
    wrong.next().map_or(Ok(()), |(index, (got, wanted))| {
        let (got, wanted, more) = (word(got), word(wanted), wrong.count());
        Err(format!("word {index} of {place} is {got:#010x}, not {wanted:#010x}, and {more} more are wrong"))
    })
}

fn compare_outcomes(got: &Outcome, wanted: &Outcome) -> Result<(), String> {
    for (frame, slots) in wanted.reads.iter().enumerate() {
        for (slot, wanted) in slots.iter().enumerate() {
            compare(&format!("slot {slot} in frame {frame}"), &got.reads[frame][slot], wanted)?;
        }
    }
    wanted.buffers.iter().enumerate().try_for_each(|(buffer, wanted)| {
        let got = bytemuck::cast_slice(&got.buffers[buffer]);
        compare(&format!("b{buffer} after the last frame"), got, bytemuck::cast_slice(wanted))
    })
}

/// A failure's first line says what is wrong, and the others list the case.
fn check(pool: &Pool, (case, wanted): (Case, Outcome), totals: &Mutex<Totals>) -> Result<(), String> {
    for (number, (mode, options)) in modes().into_iter().enumerate() {
        let failure = |what: String| format!("{mode} plan: {what}\n{case}");
        let (got, launches) = device::run(pool, &case, options).map_err(|error| failure(error.to_string()))?;
        compare_outcomes(&got, &wanted).map_err(failure)?;
        totals.lock().unwrap().launches[number] += launches;
    }
    totals.lock().unwrap().count(&case);
    Ok(())
}

#[test]
fn plans_agree_with_the_oracle() {
    let (totals, pool) = check_all(generate::case, setting("SINTER_RANDOM_CASES", DEFAULT_CASES));
    // One case may have nothing to fuse, and a split across devices adds launches.
    let ([unfused, _, eager], devices) = (totals.launches, pool.devices().len());
    assert!(totals.cases < 16 || devices > 1 || eager < unfused, "nothing was fused, so the cases prove little");
}

#[test]
fn replays_agree_with_the_oracle() {
    check_seeds(setting("SINTER_RANDOM_CASES", DEFAULT_CASES).div_ceil(GRAPHS_PER_REPLAY), |pool, seed, _| {
        let (case, wanted) = generate::case(seed);
        let got = device::replayed(pool, &case, modes()[0].1).map_err(|error| format!("{error}\n{case}"))?;
        let mut reads = got.iter().zip(&wanted.reads[0]);
        reads.try_for_each(|(got, wanted)| compare("a read", got, wanted)).map_err(|what| format!("{what}\n{case}"))
    });
}

#[test]
fn control_flow_agrees_with_the_oracle() {
    check_all(generate::flow::case, setting("SINTER_RANDOM_CASES", DEFAULT_CASES).div_ceil(GRAPHS_PER_FLOW_CASE));
}

#[test]
fn scattered_atomics_agree_with_the_oracle() {
    let count = setting("SINTER_RANDOM_CASES", DEFAULT_CASES).div_ceil(GRAPHS_PER_SCATTER_CASE);
    let (totals, _) = check_all(generate::scatter::case, count);
    let target = Pool::new(None).unwrap().devices().swap_remove(0).target;
    let native = target.features.contains(naga::valid::Capabilities::SHADER_FLOAT32_ATOMIC);
    let possible = [native, target.has_small_subgroups, target.has_small_subgroups];
    for (rewrite, possible) in ["float adds made native", "atomics combined", "atomics transposed"].iter().zip(possible)
    {
        let programs = totals.log.iter().filter(|line| line.contains(rewrite)).count();
        println!("{programs} programs had {rewrite}");
        assert!(programs > 0 || !possible || totals.cases < 16, "no program had {rewrite}, so the cases prove little");
    }
}

/// Gives the totals, and the pool, which has their programs.
fn check_all(generate: fn(u64) -> (Case, Outcome), count: u64) -> (Totals, Pool) {
    check_seeds(count, |pool, seed, totals| check(pool, generate(seed), totals))
}

fn check_seeds(count: u64, check: impl Fn(&Pool, u64, &Mutex<Totals>) -> Result<(), String> + Sync) -> (Totals, Pool) {
    let first = setting("SINTER_RANDOM_SEED", 0);
    let end = first + count;
    let unwritable = Arc::new(Mutex::new(Vec::new()));
    let lines = unwritable.clone();
    let totals = Arc::new(Mutex::<Totals>::default());
    let logged = totals.clone();
    let log = move |_, line: &str| {
        logged.lock().unwrap().log.push(line.to_owned());
        if ["invalid code", "naga cannot write"].iter().any(|words| line.contains(words)) {
            lines.lock().unwrap().push(line.to_owned());
        }
    };
    let pool = Pool::with_options(&PoolOptions { log: Some(Arc::new(log)), ..Default::default() }).unwrap();
    let (next, failures) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let work = || loop {
        let seed = next.fetch_add(1, Ordering::Relaxed);
        if seed >= end || failures.lock().unwrap().len() >= MAX_FAILURES {
            break;
        }
        let result = panic::catch_unwind(panic::AssertUnwindSafe(|| check(&pool, seed, &totals)));
        if let Err(failure) = result.unwrap_or_else(|_| Err("panicked".into())) {
            failures.lock().unwrap().push((seed, failure));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });

    let totals @ Totals { cases, frames, steps, dispatches, repeats, launches, .. } =
        std::mem::take(&mut *totals.lock().unwrap());
    let devices: Vec<_> = pool.devices().into_iter().map(|device| device.name).collect();
    println!("{cases} cases of seeds {first}..{end} passed on {devices:?}");
    println!("{frames} frames, {steps} steps, {dispatches} dispatches, {repeats} repeats");
    for ((mode, _), launches) in modes().into_iter().zip(launches) {
        println!("{mode}: {launches} launches");
    }

    let failures = failures.into_inner().unwrap();
    if let Some((seed, shortest)) = failures.iter().min_by_key(|(_, failure)| failure.len()) {
        println!("\nseed {seed}, {shortest}");
        for (seed, failure) in &failures {
            println!("seed {seed}, {}", failure.lines().next().unwrap());
        }
        panic!("{} cases failed; repeat one with SINTER_RANDOM_SEED={seed} SINTER_RANDOM_CASES=1", failures.len());
    }
    // A plan does without a fusion that cannot be compiled, so only the log tells of one that sinter got wrong.
    assert_eq!(*unwritable.lock().unwrap(), Vec::<String>::new());
    (totals, pool)
}
