//! Turns programs into loaded kernels, for one device.

use std::sync::{Arc, OnceLock};
use std::thread;

use super::driver::Card;
use super::launch::Pipeline;
use super::loops;
use super::nvrtc::Nvrtc;
use super::queue::Queue;
use super::writer::{self, Source};
use crate::backend::Opaque;
use crate::error::{Result, error};
use crate::kernel::Program;

/// The stack that NVRTC gets for the back end's own small kernel, whatever the caller's is.
const COMPILER_STACK: usize = 8 << 20;

pub struct Compiler {
    card: &'static Card,
    nvrtc: &'static Nvrtc,
    /// Compiled for the first replay that has a loop.
    loop_test: OnceLock<Opaque>,
}

impl Compiler {
    pub fn new(nvrtc: &'static Nvrtc, card: &'static Card) -> Self {
        Self { card, nvrtc, loop_test: OnceLock::new() }
    }

    pub fn compile(&self, queue: &Arc<Queue>, program: &Program) -> Result<Opaque> {
        self.load(queue, &writer::write(program)?)
    }

    fn load(&self, queue: &Arc<Queue>, source: &Source) -> Result<Opaque> {
        let cubin = self.nvrtc.compile(&source.text, self.card.capability)?;
        Pipeline::load(queue, source, &cubin, self.card.info.units).map(Opaque::new)
    }

    /// The pipeline of [`loops::source`].
    pub fn loop_test(&self, queue: &Arc<Queue>) -> Result<Opaque> {
        if let Some(pipeline) = self.loop_test.get() {
            return Ok(pipeline.clone());
        }
        let pipeline = thread::scope(|scope| {
            let compiler = thread::Builder::new().stack_size(COMPILER_STACK);
            let compiling = compiler.spawn_scoped(scope, || self.load(queue, &loops::source()));
            let compiling = compiling.map_err(|cause| error!(Memory, "no thread could be started: {cause}"))?;
            compiling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        Ok(self.loop_test.get_or_init(|| pipeline).clone())
    }
}
