//! An explanation as text. The picture and the web page have the same lines.

use std::fmt;

use super::folds::{Fold, Folds};
use super::pairs::{Case, Side};
use super::reasons::UNSHARE;
use super::rewritten::{RenamedBuffer, Rewritten};
use super::summary::Summary;
use super::times::Nanoseconds;
use super::{Buffers, DeviceFacts, Entry, Explanation, Facts};
use crate::kernel::{Over, Tree};
use crate::order::Order;
use crate::plan::context::Assumption;
use crate::plan::knobs::{Knob, Settings};
use crate::plan::names::{Numbers, counted, listed, quoted};
use crate::plan::operations::{Extent, Region};

pub const INCOMPLETE: &str = "there are too many dependent pairs to look at them all, so the counts are too low";

fn buffer_list(buffers: Buffers<'_>, all: &[u32]) -> String {
    listed(all.iter().map(|&buffer| buffers.name(Region::Buffer(buffer))))
}

/// A heading for the plan, and what it dropped.
pub fn plan_lines(plan: &Explanation<'_>) -> Vec<String> {
    let steps = counted(plan.recording.steps.len() as u64, "step", "steps");
    let launches = counted(plan.launches as u64, "launch", "launches");
    let mut lines = vec![format!("plan {}: {steps} in {launches}", quoted(plan.label))];
    if !plan.dropped.is_empty() {
        lines.push(format!("dropped, as nothing can observe their output: {}", listed(&plan.dropped)));
    }
    if !plan.tuned.is_empty() {
        let kernel = |(source, settings): &(&str, Settings)| {
            let knobs = Knob::all().filter_map(|knob| Some(format!("{} {}", knob.name(), settings.get(knob)?)));
            let measured =
                settings.measured.map(|it| format!("measured at {:.2} times its predicted time", it.slowdown));
            format!("{} ({})", quoted(source), Vec::from_iter(knobs.chain(measured)).join(", "))
        };
        lines.push(format!("tuned: {}", listed(plan.tuned.iter().map(kernel))));
    }
    lines
}

/// A heading for a device, and what is to be said beside its launches.
pub fn device_lines(buffers: Buffers<'_>, device: &DeviceFacts<'_>) -> Vec<String> {
    let mut lines = vec![format!("device {}: {}", device.number, device.name)];
    if !device.replicated.is_empty() {
        lines.push(format!("keeps a copy, shared with other devices, of {}", buffer_list(buffers, &device.replicated)));
    }
    if device.gathered > 0 {
        lines.push(format!("gathers {} bytes for the host", device.gathered));
    }
    if !device.downloads.is_empty() {
        let download =
            |&Extent { region, offset, size }: &Extent| format!("{size} bytes at {offset} of {}", buffers.name(region));
        lines.push(format!("downloads {}", listed(device.downloads.iter().map(download))));
    }
    let Rewritten { renamed, spares, narrowed, overwritten } = &device.rewritten;
    if !renamed.is_empty() {
        let one = |it: &RenamedBuffer| {
            let (uses, name) = (counted(it.uses, "use", "uses"), buffers.name(Region::Buffer(it.buffer)));
            if it.blocks < it.uses {
                format!("{uses} of {name}, which take turns in {}", counted(it.blocks, "block", "blocks"))
            } else {
                format!("{uses} of {name}")
            }
        };
        lines.push(format!("renames {}", listed(renamed.iter().map(one))));
    }
    if !narrowed.is_empty() {
        lines.push(format!("takes dependencies from the elements touched in {}", buffer_list(buffers, narrowed)));
    }
    if !spares.is_empty() {
        lines.push(format!("has spare memory for tiles to store to: {}", buffer_list(buffers, spares)));
    }
    if !overwritten.is_empty() {
        lines.push(format!("leaves out, as nothing reads what they store: {}", listed(overwritten)));
    }
    if device.scratch > 0 {
        lines.push(format!("keeps its scratch buffers in {} bytes", device.scratch));
    }
    if !device.hiding.is_empty() {
        let hiding = buffer_list(buffers, &device.hiding);
        lines.push(format!("proves nothing from the words in {hiding}, which other code shares; {UNSHARE}"));
    }
    if !device.assumptions.is_empty() {
        let assumption = |&Assumption { buffer, offset, least, most }: &Assumption| {
            let bounds = if least == most { least.to_string() } else { format!("from {least} to {most}") };
            format!("the word at byte {offset} of {} is {bounds}", buffers.name(Region::Buffer(buffer)))
        };
        lines.push(format!("assumes that {}", listed(device.assumptions.iter().map(assumption))));
        lines.push("a run for which that does not hold takes a fallback schedule, which is ready".to_owned());
    }
    lines
}

/// A heading for an entry, and its details.
fn entry_lines(buffers: Buffers<'_>, Entry { id, facts, .. }: &Entry<'_>) -> Vec<String> {
    match facts {
        Facts::Join => vec![id.to_string()],
        Facts::Repeat { step, most, condition, .. } => {
            let (step, offset, buffer) = (listed(step), condition.offset, buffers.name(condition.region));
            vec![format!("{id}: {step}, up to {most} times while the word at byte {offset} of {buffer} is not zero")]
        }
        Facts::Launch(launch) => {
            let members = if launch.members > 1 { format!(" x {}", launch.members) } else { String::new() };
            let groups = launch
                .workgroups
                .map_or_else(|| "indirect workgroups".to_owned(), |count| counted(count, "workgroup", "workgroups"));
            let invocations: u32 = launch.workgroup_size.iter().product();
            let mut lines =
                vec![format!("{id}: {}{members}, {groups} of {invocations}", launch.kind), listed(&launch.steps)];
            if let workgroups @ 2.. = launch.recipe.body.cluster() {
                lines.push(format!("spans a cluster: {workgroups} workgroups share their barriers and their memory"));
            }
            if let Some([x, y, z]) = launch.recipe.body.tile() {
                lines.push(format!("reshaped: a workgroup runs {x} by {y} by {z} recorded invocations"));
            }
            if let Some([[x, y, z], [w, h, d]]) = launch.tile {
                lines.push(format!(
                    "a workgroup stores {x} by {y} by {z} cells, and works on {w} by {h} by {d} with their halo"
                ));
            }
            let body = &launch.recipe.body;
            let names = |tree: &Tree| {
                let mut stages = Vec::from_iter(tree.stages());
                stages.order();
                stages.dedup();
                listed(stages.into_iter().map(|stage| quoted(&body.stages[stage].kernel.name)))
            };
            let dealt = body.tree.nodes().filter(|node| matches!(node, Tree::Loop(Over::Dealt(_), _)));
            lines.extend(dealt.map(|node| format!("each workgroup runs its own part of {}", names(node))));
            lines.extend(body.tail().map(|[_, tail]| format!("the last workgroup to finish runs {}", names(tail))));
            for (place, kept) in [
                ("registers", &launch.registers),
                ("registers only", &launch.never_stored),
                ("workgroup memory", &launch.workgroup_memory),
            ] {
                lines.extend((!kept.is_empty()).then(|| format!("in {place}: {}", buffer_list(buffers, kept))));
            }
            lines
        }
    }
}

/// Those of a fold's first entry, and what is to be said of the others. Each reason against merging is given once.
pub fn fold_lines(buffers: Buffers<'_>, folds: &Folds<'_>, fold: &Fold<'_>) -> Vec<String> {
    let (mut lines, is_launch) = (entry_lines(buffers, fold.first), fold.first.id.kind == "launch");
    if !fold.others.is_empty() {
        let numbers = Numbers::new(&Vec::from_iter(fold.others.iter().map(|entry| entry.id.number as u32)));
        let (count, numbers, steps) = (fold.others.len() as u64, listed(&numbers.0), listed(fold.other_steps()));
        let others = match is_launch {
            true => counted(count, "more launch runs this program", "more launches run this program"),
            false => counted(count, "more repeat is like it", "more repeats are like it"),
        };
        lines.push(format!("{others} ({numbers}): {steps}"));
    }
    let mut seen = Vec::new();
    for entry in fold.all() {
        let Facts::Launch(launch) = &entry.facts else { continue };
        for (attempt, reason) in &launch.misses {
            if !seen.contains(&(*attempt, reason.code)) {
                seen.push((*attempt, reason.code));
                let which = if fold.others.is_empty() { String::new() } else { format!("{} is ", entry.id) };
                lines.push(format!("{which}{}: {reason}", attempt.missed()));
            }
        }
    }
    let together = if fold.others.is_empty() { "" } else { " together" };
    lines.extend(is_launch.then(|| format!("time{together}: {}", Nanoseconds(fold.time.total()))));
    let earlier = |&place: &usize| match &folds.list[place] {
        Fold { first, others, .. } if others.is_empty() => first.id.to_string(),
        Fold { first, .. } => format!("{} or its like", first.id),
    };
    lines.extend((!fold.after.is_empty()).then(|| format!("after {}", listed(fold.after.iter().map(earlier)))));
    lines
}

/// A heading for a case, and its reasons.
pub fn case_lines(Case { earlier, later, chain, megakernel, tiles, .. }: &Case<'_>) -> Vec<String> {
    let side = |side: &Side<'_>| format!("step {} ({}) in {}", side.subject.step, side.subject.name, side.id);
    let mut lines = vec![format!("not fused: {}, then {}", side(earlier), side(later))];
    if earlier.steps.len() > 1 {
        let [first, second] = [earlier, later].map(|side| Numbers::new(&side.steps));
        lines.push(format!("{} pairs are like this: {first}, then {second}", earlier.steps.len()));
    }
    if chain.fact == megakernel.fact {
        lines.push(format!("no chain or megakernel: {}", if chain.advice.is_some() { chain } else { megakernel }));
    } else {
        lines.extend([format!("no chain: {chain}"), format!("no megakernel: {megakernel}")]);
    }
    lines.extend(tiles.iter().map(|reason| format!("no tiles: {reason}")));
    lines
}

pub struct Text<'a>(pub &'a Explanation<'a>, pub &'a Folds<'a>);

/// Writes a heading at some depth, and the other lines one deeper.
fn section(f: &mut fmt::Formatter<'_>, depth: usize, lines: &[String]) -> fmt::Result {
    let indent = |index: usize| 2 * (depth + index.min(1));
    lines.iter().enumerate().try_for_each(|(index, line)| writeln!(f, "{:1$}{line}", "", indent(index)))
}

impl Text<'_> {
    /// Writes the folds of a subgraph that are directly `inside` a fold of repeats, or inside none.
    fn folds(&self, f: &mut fmt::Formatter<'_>, part: usize, inside: Option<usize>) -> fmt::Result {
        let Self(plan, folds) = *self;
        for (place, fold) in folds.inside(part, inside) {
            section(f, 1 + fold.depth, &fold_lines(plan.buffers, folds, fold))?;
            if let Facts::Repeat { .. } = fold.first.facts {
                self.folds(f, part, Some(place))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(plan, folds) = *self;
        section(f, 0, &plan_lines(plan))?;
        write!(f, "{}", Summary::new(plan, folds))?;
        for (part, device) in plan.devices.iter().enumerate() {
            section(f, 0, &device_lines(plan.buffers, device))?;
            self.folds(f, part, None)?;
        }
        plan.unfused.cases.iter().try_for_each(|case| section(f, 0, &case_lines(case)))?;
        if plan.unfused.is_complete() { Ok(()) } else { writeln!(f, "{INCOMPLETE}") }
    }
}
