//! Draws the launches along an axis of time, with a row for each fold.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use super::{Escaped, class};
use crate::plan::explain::folds::Folds;
use crate::plan::explain::summary::{shortened, subtitle, title};
use crate::plan::explain::times::Nanoseconds;
use crate::plan::explain::{Explanation, Facts};

/// In pixels.
const LABELS: f64 = 290.0;
const AXIS: f64 = 800.0;
const TOTALS: f64 = 70.0;
const ROW: usize = 20;
/// Bars with less between them are drawn as one, which bounds the size of a row.
const LEAST_GAP: f64 = 0.5;
const LABEL_CHARACTERS: usize = 40;
const TICKS: u32 = 4;

/// Where each launch starts and ends, by its number, and the latest end.
fn lay_out(plan: &Explanation<'_>, folds: &Folds<'_>) -> (Vec<[f64; 2]>, f64) {
    let mut launches = vec![(0, 0.0); plan.launches];
    for fold in &folds.list {
        for entry in fold.all() {
            if let Facts::Launch(launch) = &entry.facts {
                launches[entry.id.number] = (plan.devices[fold.part].number, launch.time.total());
            }
        }
    }
    let mut ends = FxHashMap::<usize, f64>::default();
    let span = |(device, time): (usize, f64)| {
        let end = ends.entry(device).or_default();
        [std::mem::replace(end, *end + time), *end]
    };
    let spans = launches.into_iter().map(span).collect();
    (spans, ends.into_values().fold(1.0, f64::max))
}

pub fn write(f: &mut fmt::Formatter<'_>, plan: &Explanation<'_>, folds: &Folds<'_>) -> fmt::Result {
    let (spans, end) = lay_out(plan, folds);
    let rows = Vec::from_iter(folds.list.iter().enumerate().filter(|it| it.1.first.id.kind == "launch"));
    let (width, height) = (LABELS + AXIS + TOTALS, ROW * (rows.len() + 1));
    writeln!(f, "<figure><svg viewBox=\"0 0 {width} {height}\" width=\"{width}\">")?;
    for share in (0..=TICKS).map(|tick| f64::from(tick) / f64::from(TICKS)) {
        let (x, time) = (LABELS + share * AXIS, Nanoseconds(share * end));
        writeln!(
            f,
            "<path class=\"tick\" d=\"M{x} 16V{height}\"/><text class=\"middle dim\" x=\"{x}\" y=\"12\">{time}</text>"
        )?;
    }
    for (row, (place, fold)) in (1..).zip(rows) {
        let mut bars = Vec::<[f64; 2]>::new();
        for [start, stop] in fold.all().map(|entry| spans[entry.id.number].map(|time| LABELS + AXIS * time / end)) {
            match bars.last_mut() {
                Some(last) if start - last[1] < LEAST_GAP => last[1] = stop,
                _ => bars.push([start, stop]),
            }
        }
        let (top, mut path) = (row * ROW + 3, String::new());
        for [start, stop] in bars {
            write!(path, "M{start:.1} {top}h{:.1}v14H{start:.1}z", (stop - start).max(LEAST_GAP))?;
        }
        let (title, y, time) = (title(fold), top + 11, Nanoseconds(fold.time.total()));
        write!(f, "<a href=\"#fold-{place}\"><title>{}\n{}</title>", Escaped(&title), subtitle(fold))?;
        write!(f, "<text y=\"{y}\">{}</text>", Escaped(shortened(&title, LABEL_CHARACTERS)))?;
        write!(f, "<path class=\"bar {}\" d=\"{path}\"/>", class(fold))?;
        writeln!(f, "<text class=\"end dim\" x=\"{width}\" y=\"{y}\">{time}</text></a>")?;
    }
    writeln!(f, "</svg></figure>")
}
