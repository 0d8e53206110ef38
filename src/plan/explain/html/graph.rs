//! Draws the folds as boxes in rows, each below those that its first entry follows.
//!
//! An arrow that leads back, as where launches take turns, goes round the left side. One that would pass behind the
//! boxes of its own column goes round the right.

use std::collections::BTreeMap;
use std::fmt;

use super::{Escaped, class};
use crate::plan::explain::Explanation;
use crate::plan::explain::folds::Folds;
use crate::plan::explain::summary::{shortened, subtitle, title};
use crate::plan::explain::times::Nanoseconds;

/// In pixels.
const WIDTH: usize = 300;
const HEIGHT: usize = 40;
const GAPS: [usize; 2] = [70, 34];
const MARGIN: usize = 60;
const TITLE_CHARACTERS: usize = 32;

/// The arrows by the folds at their ends, each with the first case of unfused pairs between those.
fn arrows(plan: &Explanation<'_>, folds: &Folds<'_>) -> BTreeMap<[usize; 2], Option<usize>> {
    let mut all = BTreeMap::new();
    for (place, fold) in folds.list.iter().enumerate() {
        let start = fold.inside.filter(|_| fold.first.after.is_empty());
        all.extend(fold.after.iter().copied().chain(start).map(|earlier| ([earlier, place], None)));
    }
    for (number, case) in plan.unfused.cases.iter().enumerate().rev() {
        all.entry([case.earlier.id, case.later.id].map(|id| folds.of(id))).and_modify(|it| *it = Some(number));
    }
    all
}

pub fn write(f: &mut fmt::Formatter<'_>, plan: &Explanation<'_>, folds: &Folds<'_>) -> fmt::Result {
    let arrows = arrows(plan, folds);
    let (mut rows, mut filled) = (vec![0; folds.list.len()], vec![0; folds.list.len()]);
    for &[earlier, later] in arrows.keys().filter(|[earlier, later]| earlier < later) {
        rows[later] = rows[later].max(rows[earlier] + 1);
    }
    let corner = |&row: &usize| {
        filled[row] += 1;
        [MARGIN + (filled[row] - 1) * (WIDTH + GAPS[0]), 2 + row * (HEIGHT + GAPS[1])]
    };
    let corners = Vec::from_iter(rows.iter().map(corner));
    let [right, bottom] = [0, 1].map(|axis| corners.iter().map(|it| it[axis]).max().unwrap_or(0));
    writeln!(f, "<figure><svg width=\"{}\" height=\"{}\">", right + WIDTH + MARGIN, bottom + HEIGHT + 4)?;
    writeln!(
        f,
        "<marker id=\"tip\" viewBox=\"0 -4 8 8\" refX=\"8\" orient=\"auto\" markerWidth=\"5\" markerHeight=\"5\">"
    )?;
    writeln!(f, "<path d=\"M0 -4L8 0L0 4z\" fill=\"context-stroke\"/></marker>")?;
    for (&[earlier, later], case) in &arrows {
        let ([x, y], [to_x, to_y]) = (corners[earlier], corners[later]);
        let bulge = (20 + 6 * rows[earlier].abs_diff(rows[later])).min(MARGIN);
        let path = if rows[later] == rows[earlier] + 1 || earlier < later && x != to_x {
            let (x, y, to_x, bend) = (x + WIDTH / 2, y + HEIGHT, to_x + WIDTH / 2, GAPS[1]);
            format!("M{x} {y}C{x} {} {to_x} {} {to_x} {to_y}", y + bend / 2, to_y - bend)
        } else {
            let side = |x: usize| if earlier < later { [x + WIDTH, x + WIDTH + bulge] } else { [x, x - bulge] };
            let ([x, out], [to_x, to_out], y, to_y) = (side(x), side(to_x), y + HEIGHT - 10, to_y + 10);
            format!("M{x} {y}C{out} {y} {to_out} {to_y} {to_x} {to_y}")
        };
        match case {
            None => writeln!(f, "<path class=\"arrow\" d=\"{path}\"/>")?,
            Some(number) => {
                let reason = Escaped(&plan.unfused.cases[*number].chain.fact);
                writeln!(
                    f,
                    "<a href=\"#case-{number}\"><title>{reason}</title><path class=\"arrow unfused\" d=\"{path}\"/></a>"
                )?;
            }
        }
    }
    for (place, (fold, [x, y])) in folds.list.iter().zip(corners).enumerate() {
        let title = title(fold);
        write!(f, "<a href=\"#fold-{place}\" transform=\"translate({x} {y})\"><title>{}</title>", Escaped(&title))?;
        write!(f, "<rect class=\"{}\" width=\"{WIDTH}\" height=\"{HEIGHT}\" rx=\"5\"/>", class(fold))?;
        write!(f, "<text x=\"8\" y=\"16\">{}</text>", Escaped(shortened(&title, TITLE_CHARACTERS)))?;
        if fold.first.id.kind == "launch" {
            write!(f, "<text class=\"end\" x=\"{}\" y=\"16\">{}</text>", WIDTH - 8, Nanoseconds(fold.time.total()))?;
        }
        writeln!(f, "<text class=\"dim\" x=\"8\" y=\"32\">{}</text></a>", subtitle(fold))?;
    }
    writeln!(f, "</svg></figure>")
}
