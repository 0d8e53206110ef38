//! An explanation as one web page. It has no script and fetches nothing, and all text goes through [`Escaped`].

mod graph;
mod time_line;

use std::fmt::{self, Write};

use super::folds::{Fold, Folds};
use super::summary::{NO_CHANGES, Summary, subtitle, title};
use super::text::{INCOMPLETE, case_lines, device_lines, fold_lines, plan_lines};
use super::times::Nanoseconds;
use super::{Explanation, Facts};
use crate::plan::names::counted;

/// Shows a value as text, in an element or in a quoted attribute.
struct Escaped<T>(T);

impl<T: fmt::Display> fmt::Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}

/// The class that gives a fold its colour.
fn class(fold: &Fold<'_>) -> &'static str {
    if let Facts::Launch(launch) = &fold.first.facts { launch.kind } else { "repeat" }
}

/// Writes a heading and its lines as a box that links can lead to.
fn card(f: &mut fmt::Formatter<'_>, attributes: fmt::Arguments<'_>, lines: &[String]) -> fmt::Result {
    write!(f, "<article {attributes}><h4>{}</h4>", Escaped(&lines[0]))?;
    lines[1..].iter().try_for_each(|line| write!(f, "<p>{}</p>", Escaped(line)))?;
    writeln!(f, "</article>")
}

pub struct Html<'a>(pub &'a Explanation<'a>, pub &'a Folds<'a>);

impl Html<'_> {
    fn summary(&self, f: &mut fmt::Formatter<'_>, summary: &Summary<'_>) -> fmt::Result {
        writeln!(f, "<div class=\"opening\"><section><h2>Where the time goes</h2>")?;
        writeln!(f, "<p>{}; {}.</p><table>", Escaped(summary.heading()), summary.overhead())?;
        let mut row = |time: f64, class: &str, what: String| {
            let percent = summary.percent(time);
            write!(f, "<tr><td>{percent:.0}%<td>{}<td>{what}", Nanoseconds(time))?;
            writeln!(f, "<div class=\"bar {class}\" style=\"width:{percent:.1}%\"></div>")
        };
        for &(place, fold) in &summary.longest {
            let (title, subtitle) = (Escaped(title(fold)), subtitle(fold));
            row(
                fold.time.total(),
                class(fold),
                format!("<a href=\"#fold-{place}\">{title}</a> <small>{subtitle}</small>"),
            )?;
        }
        if let (count @ 1.., time) = summary.rest {
            row(time, "transfer", counted(count as u64, "other launch", "other launches"))?;
        }
        writeln!(f, "</table></section><section><h2>What to change</h2><ol>")?;
        for change in &summary.changes {
            let (gain, advice, place) = (summary.gain(change), Escaped(change.advice()), Escaped(change.place()));
            let place =
                change.case.map_or_else(|| place.to_string(), |case| format!("<a href=\"#case-{case}\">{place}</a>"));
            write!(f, "<li><b>Gain {gain}:</b> {advice}<br>{place}")?;
            writeln!(f, "<br><small>{}</small>", Escaped(&change.reason.fact))?;
        }
        let none = if summary.changes.is_empty() { format!("<p>{NO_CHANGES}.</p>") } else { String::new() };
        writeln!(f, "</ol>{none}</section></div>")
    }

    fn details(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(plan, folds) = *self;
        if !plan.unfused.cases.is_empty() {
            writeln!(f, "<h2>Why steps are not fused</h2>")?;
        }
        for (number, case) in plan.unfused.cases.iter().enumerate() {
            card(f, format_args!("id=\"case-{number}\" class=\"case\""), &case_lines(case))?;
        }
        if !plan.unfused.is_complete() {
            writeln!(f, "<p>{INCOMPLETE}</p>")?;
        }
        writeln!(f, "<h2>Launches</h2>")?;
        for (part, device) in plan.devices.iter().enumerate() {
            card(f, format_args!("class=\"device\""), &device_lines(plan.buffers, device))?;
            for (place, fold) in folds.list.iter().enumerate().filter(|it| it.1.part == part) {
                let (class, lines) = (class(fold), fold_lines(plan.buffers, folds, fold));
                card(
                    f,
                    format_args!("id=\"fold-{place}\" class=\"{class}\" style=\"margin-left:{}em\"", 2 * fold.depth),
                    &lines,
                )?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(plan, folds) = *self;
        let lines = plan_lines(plan);
        let (heading, style) = (Escaped(&lines[0]), include_str!("page.css"));
        writeln!(f, "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">")?;
        writeln!(
            f,
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        )?;
        writeln!(f, "<meta name=\"viewport\" content=\"width=device-width\"><title>{heading}</title>")?;
        writeln!(f, "<style>\n{style}</style>\n<h1>{heading}</h1>")?;
        lines[1..].iter().try_for_each(|line| writeln!(f, "<p>{}</p>", Escaped(line)))?;
        if !folds.list.is_empty() {
            self.summary(f, &Summary::new(plan, folds))?;
            writeln!(
                f,
                "<h2>Time line</h2><p>Each device's launches in their order, end to end. A row is one program.</p>"
            )?;
            time_line::write(f, plan, folds)?;
            writeln!(f, "<h2>Graph</h2><p>An arrow leads to work that waits. A red one has a reason: click it.</p>")?;
            graph::write(f, plan, folds)?;
        }
        self.details(f)?;
        writeln!(f, "</html>")
    }
}
