//! What launches take, by the cost model or as a run has measured it. Times are in nanoseconds.

use std::fmt;
use std::ops::Add;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::plan::context::OperationValues;
use crate::plan::cost::{Estimate, Model};
use crate::plan::operations::{Extent, OperationId, Region};
use crate::plan::schedule::{Launch, Schedule};
use crate::plan::task::TaskView;

/// The time of a launch, in all its turns if it is repeated.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchTime {
    /// What an empty launch would take in its place.
    pub overhead: f64,
    pub work: f64,
}

impl LaunchTime {
    pub(super) fn total(self) -> f64 {
        self.overhead + self.work
    }
}

impl Add for LaunchTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { overhead: self.overhead + other.overhead, work: self.work + other.work }
    }
}

/// Shows a time with three digits.
pub struct Nanoseconds(pub f64);

impl fmt::Display for Nanoseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
        let Some((size, unit)) = units.into_iter().find(|unit| self.0 >= 0.9995 * unit.0) else {
            return f.pad(&format!("{:.0} ns", self.0));
        };
        let value = self.0 / size;
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// What the operations have in common that are given one estimate: the kernel, the counts and the ranges' sizes, and the
/// places of those small ranges that a loop's bound is likely to come from.
type Likeness = (u64, [u32; 3], bool, SmallVec<[(u64, Option<(Region, u64)>); 4]>);

/// The largest range whose words can make an estimate differ.
const LARGEST_PARAMETERS: u64 = 1024;

pub struct Predictor<'a> {
    schedule: &'a Schedule,
    model: Model,
    host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
    known: FxHashMap<Likeness, Estimate>,
}

impl<'a> Predictor<'a> {
    pub fn new(schedule: &'a Schedule, model: Model, host_word: &'a dyn Fn(u32, u64) -> Option<u32>) -> Self {
        Self { schedule, model, host_word, known: FxHashMap::default() }
    }

    fn estimate(&mut self, operation: OperationId) -> Estimate {
        let all = &self.schedule.operations;
        let operation = &all.list[operation];
        let has_words = operation.kernel.accesses.as_ref().is_some_and(|it| !it.words().is_empty());
        let range =
            |it: &Extent| (it.size, (has_words && it.size <= LARGEST_PARAMETERS).then_some((it.region, it.offset)));
        let ranges = all.arguments_of(operation).iter().map(range).collect();
        let likeness = (operation.kernel.id, operation.workgroups().1, operation.indirect.is_some(), ranges);
        let estimate = || Estimate::of(operation, &OperationValues::new(all, operation, self.host_word), 1.0);
        self.known.entry(likeness).or_insert_with(estimate).clone()
    }

    /// One turn of a launch. It `is_dependent` unless it can start together with the launch before it.
    pub fn launch(&mut self, launch: &Launch, is_dependent: bool) -> LaunchTime {
        let (schedule, model, first) = (self.schedule, self.model, &launch.tasks[0]);
        let estimates = schedule.tasks(launch).flat_map(TaskView::operations).map(|&it| self.estimate(it));
        let work = if first.is_mega {
            let threads = f64::from(launch.recipe.body.threads.iter().product::<u32>());
            let stages = estimates.map(|it| model.as_stage(&it.of_block(first.blocks), threads, 0.5));
            let members = launch.tasks.len() as f64;
            stages.sum::<f64>() / members * (members * f64::from(first.blocks) / model.units).ceil()
        } else {
            model.side_by_side(Vec::from_iter(estimates).iter())
        };
        LaunchTime { overhead: if is_dependent { model.launch } else { model.independent_launch }, work }
    }

    /// The share of an operation's work that it would be spared if so many bytes stayed in registers.
    pub fn share_of_moving(&mut self, operation: OperationId, bytes: u64) -> f64 {
        let estimate = self.estimate(operation);
        let spared = Estimate { bytes: (estimate.bytes - bytes as f64).max(0.0), ..estimate.clone() };
        let [before, after] = [estimate, spared].map(|it| self.model.side_by_side([&it].into_iter()));
        1.0 - after / before.max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Nanoseconds;

    #[test]
    fn times_have_three_digits() {
        let shown = [0.0, 999.4, 999.6, 12_345.0, 99_960.0, 4.4e9].map(|time| Nanoseconds(time).to_string());
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "12.3 µs", "100 µs", "4.40 s"]);
    }
}
