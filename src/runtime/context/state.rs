//! What each of a pool's objects holds, so that the pool lasts until the last of them is released.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::background::Background;
use super::core::Core;
use crate::error::Result;
use crate::runtime::exec::Frame;
use crate::runtime::submit::Change;

/// Gives a run's frame as it would be recorded with the values that its parameters have.
pub type ExactFrame<'a> = &'a dyn Fn() -> Result<Arc<Frame>>;

/// Is told of each run of a caller's plan, before its writes are applied. The pool's lock is not held.
pub trait SubmitWatcher: Send + Sync {
    fn before_submit(&self, context: &Arc<Context>, frame: &Frame, exact: ExactFrame<'_>, writes: &[Change<'_>]);
}

/// A pool's core, and the threads that work on it in the background. Those end first.
pub struct Context {
    pub background: Background,
    /// Set if the environment asks for a capture.
    pub watcher: OnceLock<Box<dyn SubmitWatcher>>,
    core: Arc<Core>,
}

impl Context {
    pub fn new(core: Core) -> Arc<Self> {
        let core = Arc::new(core);
        Arc::new(Self { background: Background::new(&core), watcher: OnceLock::new(), core })
    }
}

impl Deref for Context {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        &self.core
    }
}
