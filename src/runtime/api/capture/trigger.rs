//! Saves the run that the environment asks for, so that a program need not be built again for a capture.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::save::save;
use crate::error::{Result, error};
use crate::runtime::api::record::{Call, Note};
use crate::runtime::context::{Context, ExactFrame, SubmitWatcher};
use crate::runtime::device::Level;
use crate::runtime::exec::Frame;
use crate::runtime::submit::Change;

/// How long a submit waits for earlier runs and the contents. Those runs may be waiting for what its caller does next.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Trigger {
    path: PathBuf,
    /// The label of the plans whose runs count, if not all do.
    plan: Option<String>,
    /// The number of the run to save, and how many there have been.
    wanted: u64,
    runs: AtomicU64,
}

impl Trigger {
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let Some(path) = variable("SINTER_CAPTURE") else { return Ok(None) };
        let [plan, run] =
            ["SINTER_CAPTURE_PLAN", "SINTER_CAPTURE_RUN"].map(|it| Some(variable(it)?.to_string_lossy().into_owned()));
        let number = |run: String| {
            run.trim()
                .parse()
                .map_err(|_| error!(Argument, "SINTER_CAPTURE_RUN is {run:?}; set it to a run's number, from 0 up"))
        };
        Ok(Some(Self { path: path.into(), plan, wanted: run.map_or(Ok(0), number)?, runs: 0.into() }))
    }
}

/// Whether it runs a kernel of the caller's. The plans that sinter makes to write and read images do not.
fn has_kernel(frame: &Frame) -> bool {
    frame.recording.steps.iter().any(|step| {
        let mut found = false;
        step.visit_dispatches(1.0, &mut |dispatch, _| {
            found |= frame.recording.note::<Note>(dispatch).is_none_or(|note| matches!(note.call, Call::Dispatch(_)));
        });
        found
    })
}

impl SubmitWatcher for Trigger {
    fn before_submit(&self, context: &Arc<Context>, frame: &Frame, exact: ExactFrame<'_>, writes: &[Change<'_>]) {
        let counts = self.plan.as_ref().is_none_or(|label| **label == *frame.label) && has_kernel(frame);
        if counts
            && self.runs.fetch_add(1, Ordering::Relaxed) == self.wanted
            && let Err(fault) = exact().and_then(|frame| save(context, &frame, writes, &self.path, PATIENCE))
        {
            context.diagnostics.log(Level::Warning, format_args!("{fault}"));
        }
    }
}
