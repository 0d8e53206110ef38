//! The alarm that makes kernels leave their loops. CUDA has no call that ends a kernel.
//!
//! It is two words of host memory, and is on while they differ. The host raises the first at once, and the stream
//! makes the second equal when it has got through the work that was queued by then.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::driver::call;
use super::pinned::Block;
use super::queue::Queue;
use crate::backend::{Node, Work};
use crate::error::Result;
use crate::kernel::PARAM_ALARM;

pub struct Alarm(Block);

impl Alarm {
    pub fn new(queue: &Arc<Queue>) -> Result<Self> {
        let block = Block::new(queue, 8, None)?;
        // SAFETY: the block has eight bytes, which nothing else knows of yet.
        unsafe { block.host.0.cast::<u64>().write(0) };
        Ok(Self(block))
    }

    pub fn address(&self) -> u64 {
        self.0.address
    }

    fn raised(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and lives as long as the block, and the device only reads it.
        unsafe { AtomicU32::from_ptr(self.0.host.0.cast()) }
    }

    pub fn raise(&self) {
        self.raised().fetch_add(1, Ordering::SeqCst);
    }

    /// Queues the end of the alarm.
    pub fn lower(&self) -> Result<()> {
        let (current, count) = (self.0.queue.enter()?, self.raised().load(Ordering::SeqCst));
        // SAFETY: the word lies in the block, which is not freed before the stream has done with it.
        unsafe { call!(current.driver, cuStreamWriteValue32_v2(current.stream, self.address() + 4, count, 0)) }
    }

    /// Tells each launch where it is.
    pub fn give_to(&self, nodes: &mut [Node]) {
        for node in nodes {
            match &mut node.work {
                Work::Join => {}
                Work::Launch(launch) => {
                    launch.params[PARAM_ALARM..][..2]
                        .copy_from_slice(&[self.address() as u32, (self.address() >> 32) as u32]);
                }
                Work::Loop(repeat) => self.give_to(&mut repeat.body),
            }
        }
    }
}
