//! What all of a pool's objects share: its devices, its queue, its budgets and its trace.

mod background;
mod budget;
mod chrome;
mod core;
mod device_clock;
mod reports;
mod resident_plan;
mod state;
mod trace;
mod tuning_cache;

pub use self::core::Core;
pub use background::{Job, Leave};
pub use budget::{MemoryStats, memory_stats, set_memory_budget, within_budget};
pub use reports::{CheckedRun, Report, ReportKind, ReportText, Reporter};
pub use resident_plan::ResidentPlan;
pub use state::{Context, ExactFrame, SubmitWatcher};
