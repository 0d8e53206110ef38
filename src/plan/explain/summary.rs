//! What an explanation opens with: where the time goes, and the changes that would gain most.

use std::fmt;

use rustc_hash::FxHashMap;

use super::folds::{Fold, Folds};
use super::reasons::{Reason, SourceLine};
use super::subjects::Subject;
use super::times::{LaunchTime, Nanoseconds};
use super::{Explanation, Facts};
use crate::order::Order;
use crate::plan::names::{counted, quoted};

/// How many folds and changes are shown.
const MOST_FOLDS: usize = 6;
const MOST_CHANGES: usize = 3;
/// The least share of the time that a change must gain to be shown.
const LEAST_GAIN: f64 = 0.005;
/// The most names in a title, and the most characters of each.
const MOST_NAMES: usize = 3;
const LONGEST_NAME: usize = 40;

pub const NO_CHANGES: &str = "sinter knows of no change to the code that would gain time";

/// A change to the user's code, which may help in several places.
pub struct Change<'e> {
    /// The two steps where it would first help, and their place among the cases if they are an unfused pair.
    steps: [Subject<'e>; 2],
    pub case: Option<usize>,
    pub reason: &'e Reason<'e>,
    pub gain: f64,
}

impl<'e> Change<'e> {
    /// All that gain anything, the best first.
    pub fn all(plan: &'e Explanation<'e>) -> Vec<Self> {
        let fusions = plan.unfused.cases.iter().enumerate().filter_map(|(number, it)| {
            let steps = [it.earlier.subject, it.later.subject];
            Some(Self { steps, case: Some(number), reason: it.remediable()?, gain: it.gain })
        });
        let stores = plan.temporaries.list.iter().map(|it| Self {
            steps: it.steps,
            case: None,
            reason: &it.reason,
            gain: it.gain,
        });
        let (mut all, mut places) = (Vec::<Self>::new(), FxHashMap::default());
        for change in fusions.chain(stores).filter(|it| it.gain > 0.0) {
            let place = *places.entry((change.advice(), &change.reason.places)).or_insert(all.len());
            match all.get_mut(place) {
                Some(same) => same.gain += change.gain,
                None => all.push(change),
            }
        }
        all.order_by(|a, b| b.gain.total_cmp(&a.gain));
        all
    }

    pub fn advice(&self) -> &'e str {
        self.reason.advice.as_deref().expect("a change is made from advice")
    }

    /// Where to make it: the lines or the kernels, and the first steps.
    pub fn place(&self) -> String {
        let line = |&(source, line): &SourceLine<'_>| {
            let source = source.escape_debug();
            line.map_or_else(|| source.to_string(), |line| format!("{source}:{line}"))
        };
        let (mut lines, [earlier, later]) = (Vec::from_iter(self.reason.places.iter().map(line)), self.steps);
        lines.dedup();
        if lines.is_empty() {
            format!("first at steps {} ({}) and {} ({})", earlier.step, earlier.name, later.step, later.name)
        } else {
            format!("{}, first at steps {} and {}", lines.join(" and "), earlier.step, later.step)
        }
    }
}

pub struct Summary<'e> {
    plan: &'e Explanation<'e>,
    pub total: LaunchTime,
    /// The folds that take longest, with their places.
    pub longest: Vec<(usize, &'e Fold<'e>)>,
    /// How many launches are in the other folds, and their time.
    pub rest: (usize, f64),
    pub changes: Vec<Change<'e>>,
}

/// The first few labels of the steps of a fold's first entry.
pub fn title(fold: &Fold<'_>) -> String {
    let steps = fold.first.facts.steps();
    let names = steps.iter().take(MOST_NAMES).map(|it| match it.name.label {
        "" => it.name.kind.to_owned(),
        label => quoted(&shortened(label, LONGEST_NAME)),
    });
    let more = (steps.len() > MOST_NAMES).then(|| format!("{} more", steps.len() - MOST_NAMES));
    Vec::from_iter(names.chain(more)).join(" + ")
}

/// The text, or its start and an ellipsis in so many characters.
pub fn shortened(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        text.to_owned()
    } else {
        text.chars().take(most - 1).chain(['…']).collect()
    }
}

/// What a fold is, and which entries it has.
pub fn subtitle(fold: &Fold<'_>) -> String {
    let kind = match &fold.first.facts {
        Facts::Launch(launch) => launch.kind.to_owned(),
        Facts::Repeat { most, .. } => format!("up to {}", counted((*most).into(), "turn", "turns")),
        Facts::Join => unreachable!("joins are in no fold"),
    };
    match fold.others.len() {
        0 => format!("{kind}, {}", fold.first.id),
        more => format!("{kind}, {} and {more} like it", fold.first.id),
    }
}

impl<'e> Summary<'e> {
    pub fn new(plan: &'e Explanation<'e>, folds: &'e Folds<'e>) -> Self {
        let mut longest = Vec::from_iter(folds.list.iter().enumerate().filter(|it| it.1.first.id.kind == "launch"));
        longest.order_by(|a, b| b.1.time.total().total_cmp(&a.1.time.total()));
        let rest = longest.split_off(longest.len().min(MOST_FOLDS));
        let rest = rest.iter().fold((0, 0.0), |sum, (_, it)| (sum.0 + 1 + it.others.len(), sum.1 + it.time.total()));
        let mut changes = Change::all(plan);
        changes.retain(|change| change.gain >= LEAST_GAIN * plan.time.total());
        changes.truncate(MOST_CHANGES);
        Self { plan, total: plan.time, longest, rest, changes }
    }

    pub fn percent(&self, time: f64) -> f64 {
        100.0 * time / self.total.total().max(1.0)
    }

    /// The total, and where the figures come from.
    pub fn heading(&self) -> String {
        let parts = &self.plan.devices;
        let source = match parts.iter().filter(|it| it.is_measured).count() {
            0 if self.plan.repeats > 0 => "a rough prediction for all turns; measure a run with SINTER_SUBMIT_MEASURE",
            0 => "a rough prediction; measure a run with SINTER_SUBMIT_MEASURE",
            count if count < parts.len() => "partly measured and partly predicted",
            _ => "measured, one launch at a time",
        };
        let together =
            if parts.iter().any(|it| it.number != parts[0].number) { " on all devices together" } else { "" };
        format!("{}{together} ({source})", Nanoseconds(self.total.total()))
    }

    pub fn overhead(&self) -> String {
        format!("starting launches takes {:.0}% of the time", self.percent(self.total.overhead))
    }

    pub fn gain(&self, change: &Change<'_>) -> String {
        format!("about {} ({:.0}%)", Nanoseconds(change.gain), self.percent(change.gain))
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.longest.is_empty() {
            return Ok(());
        }
        writeln!(f, "\nwhere the time goes: {}", self.heading())?;
        let mut row =
            |time, what: String| writeln!(f, "  {:3.0}% {:>8}  {what}", self.percent(time), Nanoseconds(time));
        for (_, fold) in &self.longest {
            row(fold.time.total(), format!("{} ({})", title(fold), subtitle(fold)))?;
        }
        if let (count @ 1.., time) = self.rest {
            row(time, counted(count as u64, "other launch", "other launches"))?;
        }
        writeln!(f, "  {}\n\nwhat to change:", self.overhead())?;
        for (number, change) in (1..).zip(&self.changes) {
            writeln!(f, "  {number}. gain {}: {}", self.gain(change), change.advice())?;
            writeln!(f, "     where: {}\n     why: {}", change.place(), change.reason.fact)?;
        }
        if self.changes.is_empty() {
            writeln!(f, "  {NO_CHANGES}")?;
        }
        writeln!(f)
    }
}
