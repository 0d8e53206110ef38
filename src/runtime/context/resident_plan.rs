//! A plan's frame and what has been compiled from it. A budget may evict that, and the next use compiles it again.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, RwLock};

use super::budget::within_budget;
use super::core::Core;
use crate::error::Result;
use crate::runtime::exec::Hints;
use crate::runtime::residency::{Evictable, Storage, check_apart};
use crate::runtime::submit::{CompiledPlan, PlacedFrame, PlanStats};

enum State {
    Resident(CompiledPlan),
    /// What it was like.
    Evicted(PlanStats),
}

pub struct ResidentPlan {
    pub source: PlacedFrame,
    used: AtomicU64,
    state: RwLock<State>,
    /// Those that tuning found best, in this process or in an earlier one.
    hints: Mutex<Hints>,
}

impl ResidentPlan {
    /// Compiles a frame, and makes it known to eviction.
    pub fn new(context: &Core, source: PlacedFrame, hints: &Hints) -> Result<(Arc<Self>, CompiledPlan)> {
        let state = RwLock::new(State::Evicted(PlanStats::default()));
        check_apart(&source.frame().buffers)?;
        let lasting =
            Mutex::new(Hints { tuning: hints.tuning.clone(), lacks: hints.lacks.clone(), ..Hints::default() });
        let plan = Arc::new(Self { source, used: AtomicU64::new(0), state, hints: lasting });
        context.queue.lock().residency().lru.add_plan(&plan);
        plan.compile(context, hints).map(|compiled| (plan, compiled))
    }

    /// What has been compiled, unless it has been evicted.
    #[inline]
    pub fn resident(&self) -> Option<CompiledPlan> {
        if let State::Resident(compiled) = &*self.state.read() { Some(compiled.clone()) } else { None }
    }

    /// Compiles it if it has been evicted, which brings its buffers back from the host.
    #[inline]
    pub fn compiled(&self, context: &Core) -> Result<CompiledPlan> {
        self.resident().map_or_else(|| self.compile(context, &self.hints()), Ok)
    }

    fn compile(&self, context: &Core, hints: &Hints) -> Result<CompiledPlan> {
        self.source.check_budgets(&context.devices)?;
        within_budget(context, self.buffers(), || {
            self.source.compile(context.queue.allocator(), hints).inspect(|compiled| self.set(compiled.clone()))
        })
    }

    pub fn hints(&self) -> Hints {
        self.hints.lock().clone()
    }

    fn set(&self, compiled: CompiledPlan) {
        let old = std::mem::replace(&mut *self.state.write(), State::Resident(compiled));
        drop(old);
    }

    /// Takes what tuning has compiled with some hints.
    pub fn replace(&self, compiled: CompiledPlan, hints: Hints) {
        *self.hints.lock() = hints;
        self.set(compiled);
    }

    pub fn stats(&self) -> PlanStats {
        match &*self.state.read() {
            State::Resident(compiled) => compiled.stats(),
            State::Evicted(stats) => *stats,
        }
    }
}

impl Evictable for ResidentPlan {
    fn used(&self) -> &AtomicU64 {
        &self.used
    }

    fn buffers(&self) -> &[Arc<Storage>] {
        &self.source.frame().buffers
    }

    fn evict(&self, device: usize) -> bool {
        let mut state = self.state.write();
        match &*state {
            State::Resident(compiled) if compiled.has_memory_on(device) => *state = State::Evicted(compiled.stats()),
            _ => return false,
        }
        true
    }
}
