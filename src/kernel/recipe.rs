//! Recipes: everything that shapes a program's code. Counts, addresses, lengths and inline bytes are not among it:
//! they reach a program when it is launched, in a [`Row`](super::Row).

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{BindingInfo, Kernel, Target};

/// A kernel that is compared by identity.
#[derive(Clone, Debug)]
pub struct KernelRef(pub Arc<Kernel>);

impl std::ops::Deref for KernelRef {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl PartialEq for KernelRef {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for KernelRef {}

impl Hash for KernelRef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// How a launch's workgroups learn which recorded workgroup they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// The launch has the recorded grid, or a box of it. The row is among the parameters.
    Direct,
    /// Each line of a 2D launch has its own row in a table, and runs consecutive workgroups of that row's dispatch.
    Batch,
    /// The counts are in memory, and the row's are an upper bound. The launch has some other grid: under `Flat`
    /// its workgroups loop over the recorded ones, and under `Windows` it is folded [`FOLD`] wide and high.
    Indirect,
}

/// The width and height of the grid that an indirect launch is folded into.
pub const FOLD: u32 = 1 << 15;
/// The most workgroups in one dispatch.
pub const MAX_GROUPS: u64 = (1 << 31) - 1;

/// Where a program finds a port's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Home {
    Memory,
    /// Under `Flat`: in memory, at an address that is relative to the submission's output.
    Output,
    /// In the row itself. The code only reads them, at constant offsets.
    Row,
    /// In memory, where each invocation touches one element that no other writes. It keeps that in registers.
    Registers {
        /// Whether the element's index is `global_invocation_id.x`. If not, the row says how to work it out.
        at_global_x: bool,
        /// A bit for each word of the element that is loaded before the first stage. The others are when needed.
        preloaded: u32,
    },
    /// As [`Self::Registers`], but nowhere else: the element starts as zeros, and is not stored.
    Local {
        at_global_x: bool,
    },
    /// In memory, from where they are copied to this many bytes of workgroup memory, and back if they are written.
    Workgroup {
        capacity: u32,
    },
}

impl Home {
    /// Whether the port needs an address and a window.
    pub fn is_in_memory(self) -> bool {
        !matches!(self, Self::Row | Self::Local { .. })
    }
}

/// A range that a program reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub home: Home,
    /// Which of the launch's windows holds it, under `Windows`. Windows are numbered in the order of their first use.
    pub window: u32,
    /// Whether the program may write any of its bytes, through this port or another.
    pub written: bool,
    /// Whether every index into its run-time-sized array has been proved to be in bounds.
    pub in_bounds: bool,
    /// Whether it has only some elements of its array. The others count as out of bounds.
    pub clipped: bool,
    /// The first stage that uses it, and the binding through which it does.
    pub first_use: (u16, u16),
}

/// One run of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub kernel: KernelRef,
    /// For each of the kernel's bindings, its port.
    pub ports: SmallVec<[u16; 8]>,
}

/// How the stages of a megakernel run: one workgroup does all the workgroups of each, with a barrier in between.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mega {
    pub invocations: u32,
    /// Whether no stage has more invocations than that.
    pub single_pass: bool,
    /// The runs of stages that are repeated, as often as the row says.
    pub loops: Vec<Range<u16>>,
}

/// A word of an inline binding that a kernel compares something with, in a later stage of that kernel than its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RepeatedCount {
    pub port: u16,
    /// The port of the same binding in the first stage.
    pub first: u16,
    pub word: u16,
}

/// What a program does for one recorded dispatch, or for several that are fused.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Body {
    pub stages: Vec<Stage>,
    pub ports: Vec<Port>,
    pub repeated_counts: Vec<RepeatedCount>,
    /// Without this the stages are a chain: they have one grid, and each invocation runs them all in turn.
    pub mega: Option<Mega>,
}

/// The key of a compiled program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    pub body: Arc<Body>,
    pub form: Form,
    /// Whether it does nothing while a word in memory is zero.
    pub gated: bool,
    /// Whether it counts, in a sample of its workgroups, the invocations and those that write something.
    pub counted: bool,
    /// Whether it may start before the launches that it follows have ended, and waits for them itself.
    pub overlapped: bool,
}

/// Memory that a launch reaches beside its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// A batch's table, or indirect counts.
    Source,
    Gate,
    Counters,
}

impl Extra {
    pub const ALL: [Self; 3] = [Self::Source, Self::Gate, Self::Counters];
}

impl Body {
    /// One stage with a window for each port, which may be given any ranges.
    pub fn plain(kernel: &KernelRef) -> Self {
        let port = |(index, binding): (u16, &BindingInfo)| Port {
            home: if binding.by_value { Home::Row } else { Home::Memory },
            window: index.into(),
            written: binding.writes,
            in_bounds: false,
            clipped: false,
            first_use: (0, index),
        };
        let stage = Stage { kernel: kernel.clone(), ports: (0..kernel.bindings.len() as u16).collect() };
        Self {
            stages: vec![stage],
            ports: (0..).zip(&kernel.bindings).map(port).collect(),
            repeated_counts: Vec::new(),
            mega: None,
        }
    }

    /// Whether the device has enough views for each port to have a window of its own, in any launch.
    pub fn has_window_per_port(&self, target: &Target) -> bool {
        let views = self.ports.iter().filter(|port| port.home.is_in_memory()).map(|port| self.layout(port).views.len());
        views.sum::<usize>() + Extra::ALL.len() <= target.max_views as usize
    }

    /// A variable that is bound to a port. All that are have the same layout.
    pub fn layout(&self, port: &Port) -> &BindingInfo {
        &self.stages[usize::from(port.first_use.0)].kernel.bindings[usize::from(port.first_use.1)]
    }

    pub fn workgroup_size(&self) -> [u32; 3] {
        self.mega.as_ref().map_or(self.stages[0].kernel.workgroup_size, |mega| [mega.invocations, 1, 1])
    }

    /// Whether it does the work of more than one dispatch.
    pub fn is_fused(&self) -> bool {
        self.stages.len() > 1 || self.mega.is_some()
    }

    /// Whether it has inline bytes in its row, or leaves out checks.
    pub fn is_specialised(&self) -> bool {
        self.ports.iter().any(|port| port.home == Home::Row && !self.layout(port).by_value || port.in_bounds)
    }

    /// The names of its kernels, each once.
    pub fn label(&self) -> String {
        let mut names: Vec<&str> = Vec::new();
        for stage in &self.stages {
            if !names.contains(&stage.kernel.name.as_str()) {
                names.push(&stage.kernel.name);
            }
        }
        names.join("+")
    }
}

impl Recipe {
    pub fn new(body: Arc<Body>, form: Form) -> Self {
        Self { body, form, gated: false, counted: false, overlapped: false }
    }

    pub fn plain(kernel: &KernelRef, form: Form) -> Self {
        Self::new(Arc::new(Body::plain(kernel)), form)
    }

    /// Whether a plan could do without it.
    pub fn is_optional(&self) -> bool {
        self.form == Form::Batch || self.overlapped || self.body.is_fused() || self.body.is_specialised()
    }

    pub fn has(&self, extra: Extra) -> bool {
        match extra {
            Extra::Source => self.form != Form::Direct,
            Extra::Gate => self.gated,
            Extra::Counters => self.counted,
        }
    }

    /// The window that holds an extra. They follow the ports'.
    pub fn window_of(&self, extra: Extra) -> u32 {
        let ports = self.body.ports.iter().filter(|port| port.home.is_in_memory()).map(|port| port.window + 1).max();
        ports.unwrap_or(0) + Extra::ALL[..extra as usize].iter().filter(|&&earlier| self.has(earlier)).count() as u32
    }
}
