//! An explanation in Graphviz's DOT language.

use std::fmt;

use super::folds::Folds;
use super::text::{INCOMPLETE, case_lines, device_lines, fold_lines, plan_lines};
use super::{Explanation, Facts};

/// The most characters in a line of a label.
const WIDTH: usize = 64;

/// A label of lines that are set flush left. Long ones are broken, after a space if there is one.
fn label(lines: &[String]) -> String {
    let mut pieces = Vec::new();
    for line in lines {
        let mut rest = line.as_str();
        while !rest.is_empty() {
            let after_space = |(full, _)| rest[..full].rfind(' ').map_or(full, |space| space + 1);
            let (piece, next) = rest.split_at(rest.char_indices().nth(WIDTH).map_or(rest.len(), after_space));
            let indent = if rest.len() < line.len() { "    " } else { "" };
            // Graphviz reads HTML entities in every label.
            let text = piece.trim_end().replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            pieces.push(format!("\"{indent}{text}\\l\""));
            rest = next;
        }
    }
    // One string may not be longer than Graphviz's scanner allows.
    pieces.join(" + ")
}

fn colour(kind: &str) -> &'static str {
    match kind {
        "chain" => "#d5e8d4",
        "tiles" => "#ffe6cc",
        "megakernel" => "#dae8fc",
        "batch" => "#e1d5e7",
        "transfer" => "#eeeeee",
        _ => "#ffffff",
    }
}

pub struct Dot<'a>(pub &'a Explanation<'a>, pub &'a Folds<'a>);

impl Dot<'_> {
    /// Writes the folds of a subgraph that are directly `inside` a fold of repeats, or inside none.
    fn folds(&self, f: &mut fmt::Formatter<'_>, part: usize, inside: Option<usize>) -> fmt::Result {
        let Self(plan, folds) = *self;
        for (place, fold) in folds.inside(part, inside) {
            let (id, label) = (fold.first.id, label(&fold_lines(plan.buffers, folds, fold)));
            if let Facts::Launch(launch) = &fold.first.facts {
                writeln!(f, "    \"{id}\" [fillcolor=\"{}\", label={label}];", colour(launch.kind))?;
            } else {
                writeln!(f, "    subgraph \"cluster {id}\" {{\n    label=\"\"; style=dashed;")?;
                writeln!(f, "    \"{id}\" [style=rounded, label={label}];")?;
                self.folds(f, part, Some(place))?;
                writeln!(f, "    }}")?;
            }
            for earlier in fold.after.iter().copied().chain(inside.filter(|_| fold.first.after.is_empty())) {
                writeln!(f, "    \"{}\" -> \"{id}\";", folds.list[earlier].first.id)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plan, font) = (self.0, "fontname=\"Helvetica\", fontsize=11");
        let mut heading = plan_lines(plan);
        heading.extend((!plan.unfused.is_complete()).then(|| INCOMPLETE.to_owned()));
        writeln!(f, "digraph plan {{\n  graph [{font}, labelloc=t, labeljust=l, label={}];", label(&heading))?;
        writeln!(f, "  node [{font}, shape=box, style=filled, margin=\"0.2,0.08\"];")?;
        for (index, device) in plan.devices.iter().enumerate() {
            let heading = label(&device_lines(plan.buffers, device));
            writeln!(f, "  subgraph \"cluster {index}\" {{\n    label={heading};")?;
            self.folds(f, index, None)?;
            writeln!(f, "  }}")?;
        }
        for (number, case) in plan.unfused.cases.iter().enumerate() {
            let [earlier, later] = [case.earlier.id, case.later.id].map(|id| self.1.list[self.1.of(id)].first.id);
            let note = format!("\"unfused {number}\"");
            writeln!(f, "  {note} [shape=note, fillcolor=\"#fff2cc\", label={}];", label(&case_lines(case)))?;
            writeln!(f, "  \"{earlier}\" -> {note} -> \"{later}\" [style=dotted, arrowhead=none];")?;
        }
        writeln!(f, "}}")
    }
}
