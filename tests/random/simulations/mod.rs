//! Random simulations on grids: several steps of stencils in the idioms that people use, and near misses that would go
//! wrong if they were run tile by tile.
//!
//! A kernel is a description (`kernel`), which `wgsl` writes out and `model` runs. The interpreter of the other random
//! tests would take too long over grids that are large enough for several tiles.

mod draw;
pub mod frame;
pub mod kernel;
mod model;
mod wgsl;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use sinter::{Format, Plan, Pool};

use crate::{DEFAULT_CASES, Totals, check_seeds, compare_outcomes, device, modes, setting};

/// One case in this many runs under every kind of plan. The others run under an eager one only.
const CASES_PER_FULL_CHECK: u64 = 8;

/// An idiom that so many families of cases have must be tiled in some.
const ENOUGH_FAMILIES: usize = 12;

/// The cases that have some idiom.
#[derive(Default)]
struct Count {
    cases: usize,
    families: BTreeSet<u64>,
    /// Those whose eager plan has tiles with a halo.
    tiled: usize,
}

/// By idiom. `all` has every case, and `no near miss` those that have none.
type Counts = BTreeMap<String, Count>;

fn check(pool: &Pool, seed: u64, totals: &Mutex<Totals>, counts: &Mutex<Counts>) -> Result<(), String> {
    let (case, wanted, idioms) = frame::case(seed);
    let mut is_tiled = false;
    for (number, (mode, options)) in modes().into_iter().enumerate() {
        if !options.eager && !seed.is_multiple_of(CASES_PER_FULL_CHECK) {
            continue;
        }
        let mut explanation = String::new();
        let explain = |plan: &Plan| plan.explain(Format::Text).map(|text| explanation = text);
        let result = device::run_after(pool, &case, options, explain);
        let failure = |what: String| format!("{mode} plan: {what}\n{idioms:?}\n{case}\n{explanation}");
        let (got, plan) = result.map_err(|error| failure(error.to_string()))?;
        compare_outcomes(&got, &wanted).map_err(failure)?;
        totals.lock().unwrap().launches[number] += plan.stats().launches;
        is_tiled |= options.eager && explanation.contains("with their halo");
    }
    totals.lock().unwrap().count(&case);
    let mut counts = counts.lock().unwrap();
    for idiom in idioms {
        let count = counts.entry(idiom).or_default();
        count.cases += 1;
        count.families.insert(frame::family(seed));
        count.tiled += usize::from(is_tiled);
    }
    Ok(())
}

#[test]
fn simulations_agree_with_the_model() {
    let counts = Mutex::default();
    check_seeds(setting("SINTER_RANDOM_CASES", DEFAULT_CASES), |pool, seed, totals| check(pool, seed, totals, &counts));
    println!("{:<40} {:>7} {:>11}", "idiom", "cases", "with a halo");
    let counts = counts.into_inner().unwrap();
    counts.iter().for_each(|(idiom, Count { cases, tiled, .. })| println!("{idiom:<40} {cases:>7} {tiled:>11}"));
    // On several devices, dispatches are cut into pieces, which are not tiled.
    let is_missed = |(idiom, count): &(&String, &Count)| {
        count.families.len() >= ENOUGH_FAMILIES && count.tiled == 0 && !idiom.starts_with("near miss")
    };
    let missed = Vec::from_iter(counts.iter().filter(is_missed).map(|(idiom, _)| idiom));
    assert!(missed.is_empty() || Pool::new(None).unwrap().devices().len() > 1, "never tiled: {missed:?}");
}
