//! Recordings and devices for the planner's tests, which need no GPU.

use std::sync::{Arc, LazyLock};

use crate::kernel::{Kernel, KernelDesc, KernelRef, Target};
use crate::plan::compile::Compiler;
use crate::plan::context::DeviceView;
use crate::plan::cost::Model;
use crate::plan::knobs::Tuning;
use crate::plan::recording::{Dispatch, Recording, Source, Step, Text};
use crate::plan::spread::Portion;

pub const GPU: Model = Model {
    launch: 1000.0,
    independent_launch: 1000.0,
    units: 100.0,
    resident_threads: 1024.0,
    longest_launch: 50e6,
    groups_per_ns: 1.65,
    operations_per_ns: 400.0,
    bytes_per_ns: 25.0,
    double_ratio: 2.0,
    latency: 400.0,
    ns_per_operation: 1.5,
    ns_per_sector: 0.5,
    compiler: Compiler::GPU,
};
const MOST_BUFFERS: usize = 1 << 14;

pub fn kernel(wgsl: &str) -> KernelRef {
    KernelRef(Arc::new(Kernel::parse(&KernelDesc { wgsl, ..Default::default() }).unwrap()))
}

/// A GPU that has every program, and all buffers whole in one heap. It knows no word that the host wrote.
pub fn device(target: &Target) -> DeviceView<'_> {
    static HELD: [std::ops::Range<u64>; MOST_BUFFERS] = [const { 0..u64::MAX }; MOST_BUFFERS];
    static UNTUNED: LazyLock<Tuning> = LazyLock::new(Tuning::default);
    let (heaps, held) = (&[0; MOST_BUFFERS], &HELD);
    DeviceView {
        target,
        model: GPU,
        heaps,
        held,
        has_program: &|_| true,
        usual: None,
        host_word: &|_, _| None,
        spare_memory: 1 << 20,
        tuning: &UNTUNED,
    }
}

impl Recording {
    /// Adds a direct dispatch that any device can run, and gives it to be changed.
    pub fn dispatch(&mut self, kernel: u32, groups: u32, sources: impl IntoIterator<Item = Source>) -> &mut Dispatch {
        self.steps.push(Step::Dispatch(Dispatch {
            kernel,
            groups: [groups, 1, 1],
            sources: self.sources.len(),
            indirect: None,
            counts: None,
            when: Default::default(),
            open: 0,
            devices: !0,
            bindable: !0,
            alone: false,
            note: 0,
            label: Text::default(),
            source: Text::default(),
        }));
        self.sources.extend(sources);
        let Some(Step::Dispatch(dispatch)) = self.steps.last_mut() else { unreachable!("it has just been added") };
        dispatch
    }

    /// Every step, whole.
    pub fn portions(&self) -> Vec<Portion> {
        (0..self.steps.len() as u32).map(|step| Portion { step, piece: None }).collect()
    }
}
