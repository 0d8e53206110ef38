//! Cancels a pool's runs, and tells which of them a cancel has touched.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::loss::noting_loss;
use crate::backend::Backend;
use crate::error::{Result, bail};
use crate::runtime::device::OpenDevice;
use crate::runtime::pool::Pool;

#[derive(Default)]
pub struct Cancels {
    /// Rises when a cancel begins and again when it has the pool's lock, so it is odd in between.
    count: AtomicU64,
    one_at_a_time: Mutex<()>,
}

impl Cancels {
    /// What a run notes as it is submitted.
    pub fn stamp(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }

    /// Whether no cancel was under way when a stamp was taken, and none has begun since.
    pub fn has_spared(&self, stamp: u64) -> bool {
        stamp.is_multiple_of(2) && self.stamp() == stamp
    }
}

impl Pool {
    /// Cancels all the runs that have been submitted.
    pub(in crate::runtime) fn cancel(&self) -> Result<()> {
        let (devices, cancels) = (self.open_devices(), self.cancels());
        if devices.iter().all(|device| device.info().backend != Backend::Cuda) {
            bail!(
                Unsupported,
                "only CUDA can end a kernel early, and the pool has {}; bound the kernel's loops",
                devices[0].info()
            );
        }
        // Another thread may hold the pool's lock while the driver makes it wait for the very work that is to end.
        // A run that it submits meanwhile finds the count odd, and is cancelled too.
        let _alone = cancels.one_at_a_time.lock();
        cancels.count.fetch_add(1, Ordering::SeqCst);
        devices.iter().for_each(|device| device.driver.start_cancelling());
        let mut queue = self.queue();
        cancels.count.fetch_add(1, Ordering::SeqCst);
        queue.cancel_backlog();
        let stop = |outcome: Result<()>, device: &OpenDevice| outcome.and(device.driver.stop_cancelling());
        noting_loss(devices, devices.iter().filter(|device| device.check().is_ok()).fold(Ok(()), stop))
    }
}
