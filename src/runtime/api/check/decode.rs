//! From the counts and the log of an instrumented frame to reports.

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::kernel::{CURSORS, Entry, Fault, KernelRef};
use crate::key::Key;
use crate::runtime::context::{Report, ReportKind, ReportText};
use crate::runtime::submit::Progress;

/// The bytes in an element of the log.
pub const ELEMENT: u64 = 16;

/// The sites of the dispatches that have one kernel and the same labels.
pub struct SiteGroup {
    /// The number of the kernel's first site among those of the frame.
    pub first: u32,
    pub kernel: KernelRef,
    pub label: String,
    pub source: String,
}

pub struct Sites {
    pub groups: Vec<SiteGroup>,
    /// That of the counts. The faults and any prints come next.
    pub first_slot: u32,
    pub has_prints: bool,
}

/// An entry with its group and its step.
type Found<'a> = (&'a SiteGroup, u32, Entry<'a>);

/// `run` starts its message, and `ending` ends it.
fn report(run: &str, (group, step, entry): &Found<'_>, count: u64, ending: &str) -> Report {
    let kind = match entry.own_site().fault {
        Fault::Bounds => ReportKind::Bounds,
        Fault::Race(_) => ReportKind::Race,
        Fault::Barrier => ReportKind::Barrier,
        Fault::NotFinite => ReportKind::NotFinite,
        Fault::Print(..) => ReportKind::Print,
    };
    let (position, label) = (entry.position(), &group.label);
    Report {
        kind,
        step: *step,
        count,
        file: ReportText::of(position.file),
        line: position.line,
        variable: ReportText::of(entry.variable()),
        message: ReportText::of(&format!("{run}step {step} (dispatch \"{label}\"): {}{ending}", entry.text())),
        identity: Key::of("a fault", (group.kernel.key, label, entry.sites())),
    }
}

impl Sites {
    /// The whole entries in a part of the log. Each is an invocation, a site, a step and the site's values.
    fn entries<'a>(&'a self, mut log: &'a [u32]) -> impl Iterator<Item = Found<'a>> {
        std::iter::from_fn(move || {
            let &[x, y, z, site, step, ..] = log else { return None };
            let group = self.groups[..self.groups.partition_point(|it| it.first <= site)].last()?;
            let site = (site - group.first) as usize;
            let length = group.kernel.checked.as_ref()?.sites.get(site)?.length as usize;
            let values = &log.split_off(..4 * length)?[5..];
            Some((
                group,
                step,
                Entry { kernel: &group.kernel, label: &group.source, site, invocation: [x, y, z], values },
            ))
        })
    }

    /// The faults of a run that has finished in the order in which they first happened, and then its prints.
    pub fn reports(&self, name: &str, run: &Progress) -> Result<Vec<Report>> {
        let words = |slot| run.result(self.first_slot + slot).map(bytemuck::cast_slice::<u8, u32>);
        let counts = &words(0)?[CURSORS as usize..];
        // The two sides of a race are one fault, and so are all the stores that a NaN spreads to.
        let (mut faults, mut places) = (Vec::<(Found<'_>, u64)>::new(), FxHashMap::default());
        for found @ (group, _, _) in self.entries(words(1)?) {
            let (entry, count) = (&found.2, u64::from(counts[group.first as usize + found.2.site]));
            let is_float = matches!(entry.own_site().fault, Fault::NotFinite);
            let place = *places.entry((!is_float).then(|| (group.first, entry.sites()))).or_insert(faults.len());
            if place == faults.len() { faults.push((found, count)) } else { faults[place].1 += count }
        }
        let with_count = |(found, count): &(Found<'_>, u64)| {
            let ending = match (count, &found.2.own_site().fault) {
                (1, _) => String::new(),
                (_, Fault::NotFinite) => format!(" ({count} such stores in this run)"),
                _ => format!(" ({count} times in this run)"),
            };
            report(name, found, *count, &ending)
        };
        let mut reports = Vec::from_iter(faults.iter().map(with_count));
        if self.has_prints {
            let sites = self.groups.iter().flat_map(|it| &it.kernel.checked).flat_map(|it| &it.sites);
            let prints = sites.zip(counts).filter(|it| matches!(it.0.fault, Fault::Print(..)));
            let kept = Vec::from_iter(self.entries(words(2)?));
            let lost = prints.map(|it| u64::from(*it.1)).sum::<u64>().saturating_sub(kept.len() as u64);
            let last = format!(" (and {lost} more prints that there was no room for; print from fewer invocations)");
            let ending = |number| if lost > 0 && number == kept.len() { last.as_str() } else { "" };
            reports.extend((1..).zip(&kept).map(|(number, found)| report(name, found, 1, ending(number))));
        }
        Ok(reports)
    }
}
