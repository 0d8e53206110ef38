//! Prints Markdown tables row by row, and keeps the failures for the end.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::measure::Timing;

pub struct Report {
    /// Whether the sizes are those that the targets are for.
    judged: bool,
    pub failures: Vec<String>,
}

impl Report {
    pub fn new(judged: bool) -> Self {
        Self { judged, failures: vec![] }
    }

    /// Runs `work`. If it panics, notes that `what` failed and returns `None`.
    pub fn attempt<T>(&mut self, what: &str, work: impl FnOnce() -> T) -> Option<T> {
        let note = |panic: Box<dyn std::any::Any + Send>| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            self.failures.push(format!("{what}: {}", message.unwrap_or("a panic")));
        };
        catch_unwind(AssertUnwindSafe(work)).map_err(note).ok()
    }

    pub fn verdict(&self, met: Option<bool>) -> &'static str {
        match met.filter(|_| self.judged) {
            Some(true) => "met",
            Some(false) => "**missed**",
            None => "",
        }
    }
}

pub const FAILED: &str = "**failed**";

pub fn header(columns: &[&str]) {
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

/// Standard output flushes at the end of each line.
pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// The cells for a median and a 99th percentile, or for a measurement that failed.
pub fn cells(timing: Option<Timing>) -> [String; 2] {
    let Some(timing) = timing else { return [FAILED.to_owned(), String::new()] };
    [timing.median, timing.p99].map(|time| format!("{time:.*}", usize::from(time < 100.0)))
}
