//! Takes the reports of a pool's checked runs to the log or to a file, whether or not anyone waits for the runs.

use std::ffi::CStr;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::{ErrorKind, Result, bail, error};
use crate::kernel::Checks;
use crate::key::Key;
use crate::reuse::Counted;
use crate::runtime::device::{Diagnostics, Level};
use crate::runtime::submit::{SharedQueue, Tracked};

const VARIABLE: &str = "SINTER_CHECK";
/// The most faults whose repeats are counted from run to run. Beyond it the counts start again.
const MOST_REMEMBERED: usize = 1 << 16;
/// How long the release of a pool waits for the reports of its runs.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a report is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReportKind {
    /// An index outside a buffer, an image or an array.
    Bounds,
    /// Two invocations access one place, at least one writes it, and nothing orders them.
    Race,
    /// A barrier that only some invocations of a workgroup reach.
    Barrier,
    /// The run's first store of a NaN or an infinity.
    NotFinite,
    /// A result that differs between the fused plan and the unfused one.
    Fusion,
    /// What a kernel has printed. It is no fault.
    Print,
}

/// One line of text. A NUL follows it in memory, so that C can be given its address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReportText(String);

impl ReportText {
    /// Control characters are spelled out, so that no label or name can start a line of its own.
    pub(in crate::runtime) fn of(text: &str) -> Self {
        let mut line = String::with_capacity(text.len() + 1);
        for c in text.chars() {
            if c.is_control() && c != '\t' { line.extend(c.escape_default()) } else { line.push(c) }
        }
        Self(line + "\0")
    }

    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}

impl Deref for ReportText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0[..self.0.len() - 1]
    }
}

impl fmt::Display for ReportText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// A fault that the checks have found in a run, with all its repeats, or a line that a kernel has printed.
#[derive(Clone, Debug)]
pub struct Report {
    /// What it is about.
    pub kind: ReportKind,
    /// The number of the step in which it first happened. Inside a repeat it is that of the repeat.
    pub step: u32,
    /// How often it happened in the run. For a fused result, the number of words that differ.
    pub count: u64,
    /// The source's file, or else the kernel's label. It is empty for a fused result.
    pub file: ReportText,
    /// The line in that, or 0 if it is not known.
    pub line: u32,
    /// The variable, the buffer of a fused result, or nothing.
    pub variable: ReportText,
    /// All of this and the rest, for a person.
    pub message: ReportText,
    /// It is the same for the same fault in another run.
    pub(in crate::runtime) identity: Key,
}

/// Makes the reports from some runs that have finished.
pub type Decode = Box<dyn Fn(&[Counted<Tracked>]) -> Result<Vec<Report>> + Send + Sync>;

/// A submit of a checked plan.
pub struct CheckedRun {
    runs: Vec<Counted<Tracked>>,
    decode: Decode,
    reports: OnceLock<Result<Vec<Report>>>,
    /// The number of the caller's own reads.
    pub slots: u32,
}

#[derive(Default)]
struct State {
    /// Those that have not been seen to end.
    pending: Vec<Arc<CheckedRun>>,
    /// For each fault, the runs that have had it and its count in all of them.
    seen: FxHashMap<Key, (u64, u64)>,
}

pub struct Reporter {
    pub checks: Checks,
    /// With one, the log and the runs' statuses are left alone.
    file: Option<File>,
    diagnostics: Arc<Diagnostics>,
    state: Mutex<State>,
}

/// Adds the checks in a value of the environment's variable, and gives the file that it names.
fn read_setting<'a>(value: &'a str, checks: &mut Checks) -> Result<Option<&'a Path>> {
    let (words, path) = value.split_once("file=").map_or((value, None), |(words, path)| (words, Some(Path::new(path))));
    let mut words = words.split(',').map(str::trim).filter(|word| !word.is_empty()).peekable();
    if words.peek().is_none() && path.is_some() {
        *checks = Checks::ALL;
    }
    for word in words {
        match word {
            "0" => {}
            "1" | "all" => *checks = Checks::ALL,
            "bounds" => checks.bounds = true,
            "races" => checks.races = true,
            "floats" => checks.floats = true,
            "fusion" => checks.fusion = true,
            "print" => checks.print = true,
            _ => bail!(
                Argument,
                "{VARIABLE} has {word:?}; give it all, or some of bounds, races, floats, fusion and print with commas \
                 between them, and last of all file=PATH if you want that"
            ),
        }
    }
    Ok(path)
}

impl Reporter {
    /// For these checks and those that the environment asks for, if there are any.
    pub fn new(mut checks: Checks, diagnostics: &Arc<Diagnostics>) -> Result<Option<Self>> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        let value = value.to_str().ok_or_else(|| error!(Argument, "{VARIABLE} is {value:?}; write it in UTF-8"))?;
        let open = |path: &Path| {
            let file = File::options().append(true).create(true).open(path);
            file.map_err(|cause| {
                error!(Argument, "{VARIABLE} names the file {path:?}: {cause}; name one that can be written")
            })
        };
        let file = read_setting(value, &mut checks)?.map(open).transpose()?;
        let (diagnostics, state) = (diagnostics.clone(), Mutex::default());
        Ok((checks != Checks::default()).then_some(Self { checks, file, diagnostics, state }))
    }

    fn write(&self, level: Level, line: fmt::Arguments<'_>) {
        let Some(mut file) = self.file.as_ref() else { return self.diagnostics.log(level, line) };
        // One write keeps the line whole among those of other pools.
        if let Err(cause) = file.write_all(format!("{line}\n").as_bytes()) {
            self.diagnostics.log(level, format_args!("{line} (the file of {VARIABLE} cannot be written: {cause})"));
        }
    }

    /// Says once what the checks leave out.
    pub fn note(&self, line: fmt::Arguments<'_>) {
        let line = ReportText::of(&line.to_string());
        if self.state.lock().seen.insert(Key::of("a note", &*line), (1, 1)).is_none() {
            self.write(Level::Warning, format_args!("{line}"));
        }
    }

    /// Takes on some runs that have been submitted together.
    pub fn follow(&self, runs: Vec<Counted<Tracked>>, slots: u32, decode: Decode) -> Arc<CheckedRun> {
        let run = Arc::new(CheckedRun { runs, decode, reports: OnceLock::new(), slots });
        self.state.lock().pending.push(run.clone());
        run
    }

    /// Passes on the reports of the runs that finish within `timeout`.
    pub fn collect(&self, queue: &SharedQueue, timeout: Duration) {
        let (State { pending, seen }, start) = (&mut *self.state.lock(), Instant::now());
        pending.retain(|it| {
            let ended = it.runs.iter().try_for_each(|run| queue.wait(run, timeout.saturating_sub(start.elapsed())));
            if ended.as_ref().is_err_and(|fault| fault.kind == ErrorKind::Timeout) {
                return true;
            }
            let reports = it.reports.get_or_init(|| ended.and_then(|()| (it.decode)(&it.runs)));
            reports.iter().flatten().for_each(|report| self.pass_on(report, seen));
            false
        });
    }

    /// Passes on the last reports of a pool that is being released. A run in one of the caller's command buffers may
    /// never end, so a pool on the caller's device does not wait.
    pub fn close(&self, queue: &SharedQueue) {
        self.collect(queue, if queue.devices[0].driver.engine().is_some() { Duration::ZERO } else { PATIENCE });
    }

    /// A fault is written out for its first run, and then for its tenth, its hundredth and so on.
    fn pass_on(&self, Report { kind, count, message, identity, .. }: &Report, seen: &mut FxHashMap<Key, (u64, u64)>) {
        if *kind == ReportKind::Print {
            return self.write(Level::Info, format_args!("{message}"));
        } else if seen.len() >= MOST_REMEMBERED {
            seen.clear();
        }
        let (runs, total) = seen.entry(*identity).or_default();
        (*runs, *total) = (*runs + 1, *total + count);
        if *runs == 1 {
            self.write(Level::Warning, format_args!("{message}"));
        } else if 10u64.pow(runs.ilog10()) == *runs {
            self.write(Level::Warning, format_args!("{message}. That makes {total} times in {runs} runs"));
        }
    }

    /// The reports of a run, if it finishes within `timeout`.
    pub fn reports<'r>(&self, queue: &SharedQueue, run: &'r CheckedRun, timeout: Duration) -> Result<&'r [Report]> {
        let start = Instant::now();
        run.runs.iter().try_for_each(|run| queue.wait(run, timeout.saturating_sub(start.elapsed())))?;
        self.collect(queue, Duration::ZERO);
        run.reports.get().expect("it has ended, and so has been collected").as_deref().map_err(Clone::clone)
    }

    /// What the wait for a run with these reports returns.
    pub fn status(&self, reports: &[Report]) -> Result<()> {
        let faults = reports.iter().filter(|it| it.kind != ReportKind::Print && self.file.is_none());
        match &Vec::from_iter(faults.map(|it| &*it.message))[..] {
            [] => Ok(()),
            [only] => bail!(Check, "{only}"),
            all => bail!(Check, "the checks found {} faults:\n{}", all.len(), all.join("\n")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_lists_checks_and_then_a_file() {
        let read = |value| {
            let mut checks = Checks::default();
            read_setting(value, &mut checks).map(|path| (checks, path.and_then(Path::to_str)))
        };
        let two = Checks { bounds: true, print: true, ..Checks::default() };
        assert_eq!(read("").unwrap(), (Checks::default(), None));
        assert_eq!(read("0").unwrap(), (Checks::default(), None));
        assert_eq!(read("1").unwrap(), (Checks::ALL, None));
        assert_eq!(read("bounds, print,file=ä b,file=c").unwrap(), (two, Some("ä b,file=c")));
        assert_eq!(read("file=out.txt").unwrap(), (Checks::ALL, Some("out.txt")));
        assert!(read("bounds,rces").unwrap_err().message.contains("\"rces\""));
    }
}
