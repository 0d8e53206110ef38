//! Chooses the arrays of large structs that go through workgroup memory.
//!
//! Where each invocation has a struct of its own, every access by a subgroup touches as many cache lines as it has
//! invocations, and most stores fill only part of a sector. The structs of a tile are one block of memory, though, which
//! the workgroup can copy in and out with whole lines.

use crate::kernel::{Addressing, Body, Evaluator, Location, MemRefId, Storage, Test, Tree};
use crate::order::Order;
use crate::plan::context::{Context, OperationValues};
use crate::plan::knobs::Knob;
use crate::plan::operations::OperationId;
use crate::plan::task::TaskView;

/// The smallest elements that gain, in bytes, if they are written and if they are only read.
const SMALLEST_WRITTEN: u32 = 48;
const SMALLEST_READ: u32 = 64;
/// The most workgroup memory that a tile takes. With more, too few would share a unit.
const ROOM: u32 = 32 << 10;

/// MemRefs whose elements are copied to workgroup memory, a tile at a time.
pub struct Staging {
    memrefs: Vec<MemRefId>,
    /// The invocations in a tile.
    pub threads: u32,
}

/// Whether a task's elements can be written back whole. Its grid must have one axis, so that each is in one tile, and
/// no other dispatch may run at the same time on the bytes that it does not change.
pub fn may_stage(context: &Context<'_>, task: TaskView<'_>) -> bool {
    let size = context.operation(task.operations()[0]).kernel.workgroup_size;
    let arguments = |&index: &OperationId| {
        let operation = context.operation(index);
        let bindings = (operation.arguments..).zip(&operation.kernel.bindings);
        bindings.filter(|(_, binding)| binding.writes).map(|(argument, _)| argument)
    };
    [task.groups(), size].iter().all(|sides| sides[1..] == [1, 1])
        && task.operations().iter().flat_map(arguments).all(|argument| context.operations.narrowed(argument).is_none())
}

impl Staging {
    /// `None` if no memref gains. The grid has one axis, and the stages' workgroups can be taken apart.
    pub fn of(context: &Context<'_>, body: &Body, task: TaskView<'_>) -> Option<Self> {
        let (target, eager) = (context.device.target, context.options.eager);
        // For each memref, the bytes of its own element that an invocation loads and stores, if it touches no other.
        let mut moved = vec![Some(0.0); body.memrefs.len()];
        for (stage, &operation) in body.stages.iter().zip(task.operations()) {
            let values =
                OperationValues::new(context.operations, context.operation(operation), context.device.host_word);
            let mut evaluator = Evaluator::new(&stage.kernel, &values)?;
            for (binding, &memref) in stage.memrefs.iter().enumerate() {
                moved[memref] = moved[memref].zip(evaluator.bytes_of_own_element(binding)).map(|(a, b)| a + b);
            }
        }
        let is_forced = eager || context.switch(Knob::Staging, task.operations()[0]) == Some(true);
        let gains = |&id: &MemRefId| {
            let (memref, layout) = (&body.memrefs[id], body.layout(&body.memrefs[id]));
            let least = match (memref.written, target.addressing) {
                _ if is_forced => 8,
                (true, _) => SMALLEST_WRITTEN,
                (false, Addressing::Flat) => SMALLEST_READ,
                // On Vulkan the workgroup memory for that costs more occupancy than the loads gain.
                (false, Addressing::Windows) => return false,
            };
            memref.location == Location::Memory
                && layout.is_plain_words()
                && layout.min_size == 0
                && layout.stride >= least
                && moved[id].is_some_and(|bytes| 2.0 * bytes >= f64::from(layout.stride))
                && !memref.is_aliased
                && !(memref.written && layout.granule > 1 && target.whole_vector_stores)
        };
        let mut memrefs: Vec<MemRefId> = (0..body.memrefs.len()).map(MemRefId::new).filter(gains).collect();
        memrefs.order_by_key(|&memref| !body.memrefs[memref].written);

        let bytes = |memref: MemRefId| Storage::staged_stride(body.layout(&body.memrefs[memref]));
        let room = target.max_workgroup_memory.min(ROOM);
        let wanted = memrefs.iter().map(|&memref| u64::from(bytes(memref))).sum::<u64>() + 1;
        let threads = if eager {
            16
        } else if wanted * 128 <= room.into() {
            128
        } else {
            64
        };
        let mut left = u64::from(room);
        // Each has one more granule, of zeros.
        memrefs.retain(|&memref| {
            left.checked_sub(u64::from(bytes(memref)) * u64::from(threads) + 16).map(|it| left = it).is_some()
        });
        memrefs.order();
        (!memrefs.is_empty()).then_some(Self { memrefs, threads })
    }

    /// Keeps the memrefs round a part of a tree, which then has them in registers no longer.
    pub fn keep(self, mut child: Tree) -> Tree {
        child.each_mut(&mut |node| {
            if let Tree::Keep(kept, inner) = node {
                kept.retain(|(memref, _)| !self.memrefs.contains(memref));
                *node = Tree::keeping(std::mem::take(kept), Tree::clone(inner));
            }
            if let Tree::Split(assumed, _) = node
                && let Test::Elements(_) = assumed.test
            {
                assumed.in_bounds.retain(|memref| !self.memrefs.contains(memref));
            }
        });
        Tree::keeping(self.memrefs.into_iter().map(|memref| (memref, Storage::Staged)).collect(), child)
    }
}
