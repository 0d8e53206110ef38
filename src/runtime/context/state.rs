//! What each of a pool's objects holds, so that the pool lasts until the last of them is released.

use std::ops::Deref;
use std::sync::Arc;

use super::background::Background;
use super::core::Core;

/// A pool's core, and the threads that work on it in the background. Those end first.
pub struct Context {
    pub background: Background,
    core: Arc<Core>,
}

impl Context {
    pub fn new(core: Core) -> Arc<Self> {
        let core = Arc::new(core);
        Arc::new(Self { background: Background::new(&core), core })
    }
}

impl Deref for Context {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        &self.core
    }
}
