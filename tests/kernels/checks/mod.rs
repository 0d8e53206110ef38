//! The checking mode, printing, and the positions in reports. Each faulty line is marked in its source by a comment.

mod delivery;
mod faults;
mod positions;
mod printing;
mod races;

use std::sync::LazyLock;
use std::time::Duration;

use sinter::{Binding, Checks, ErrorKind, Graph, Kernel, Pool, PoolOptions, Report, ReportKind, Run};

use crate::support::*;

/// It leaves out the check of fusion, which compiles each kernel once more.
static CHECKED: LazyLock<Pool> = LazyLock::new(|| checking(Checks { fusion: false, ..Checks::ALL }).0);

fn checking(checks: Checks) -> (Pool, Lines) {
    logging_pool(PoolOptions { checks, ..PoolOptions::default() })
}

/// Waits for a run, whose status must tell whether it has faults.
fn reports(run: &Run) -> Vec<Report> {
    let status = run.wait(Duration::from_secs(600));
    let reports = run.reports().unwrap_or_else(|fault| panic!("{fault}")).to_vec();
    let faults = Vec::from_iter(reports.iter().filter(|it| it.kind != ReportKind::Print));
    match status {
        Ok(()) => assert!(faults.is_empty(), "{faults:?}"),
        Err(status) => {
            assert_eq!((status.kind, faults.is_empty()), (ErrorKind::Check, false), "{status}");
            assert!(faults.iter().all(|it| status.message.contains(&*it.message)), "{status}");
        }
    }
    reports
}

fn reports_of_graph(graph: &Graph) -> Vec<Report> {
    reports(&graph.plan(DEFAULT).unwrap().submit(&[]).unwrap())
}

fn reports_of(kernel: &Kernel, groups: [u32; 3], bindings: &[Binding<'_>]) -> Vec<Report> {
    let graph = CHECKED.graph("");
    graph.run(kernel, groups, bindings).unwrap();
    reports_of_graph(&graph)
}

/// The number of the only line that has a text.
fn line_with(source: &str, text: &str) -> u32 {
    let lines = Vec::from_iter((1..).zip(source.lines()).filter(|it| it.1.contains(text)));
    assert_eq!(lines.len(), 1, "{text}");
    lines[0].0
}

/// The only report of a kind on a line, whose message must have some texts.
fn find<'a>(reports: &'a [Report], kind: ReportKind, line: u32, texts: &[&str]) -> &'a Report {
    let found = Vec::from_iter(reports.iter().filter(|it| (it.kind, it.line) == (kind, line)));
    assert_eq!(found.len(), 1, "{kind:?} on line {line} among {reports:#?}");
    texts.iter().for_each(|text| assert!(found[0].message.contains(text), "{text:?} is not in {}", found[0].message));
    found[0]
}
