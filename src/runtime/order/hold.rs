//! Keeps submits from blocking while another thread loads a kernel.
//!
//! CUDA's driver waits for the card to be idle before it loads code, and meanwhile blocks every thread that would queue
//! work there. So the calls of all pools on that card stand in their backlogs, and the loading thread then sends them on.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::queue::Queue;
use crate::backend::{Backend, DeviceInfo, Opaque};
use crate::runtime::device::OpenDevice;

/// A device of an open pool.
struct Member {
    card: (Backend, u32),
    number: usize,
    queue: Weak<Mutex<Queue>>,
}

static MEMBERS: Mutex<Vec<Member>> = Mutex::new(Vec::new());

/// Makes a new pool's queue known.
pub fn enlist(queue: &Arc<Mutex<Queue>>, devices: &[OpenDevice]) {
    let mut members = MEMBERS.lock();
    members.retain(|member| member.queue.strong_count() > 0);
    for (number, info) in devices.iter().map(OpenDevice::info).enumerate() {
        members.push(Member { card: (info.backend, info.index), number, queue: Arc::downgrade(queue) });
    }
}

/// Holds back the calls of one pool, for one of its devices. They go on even if the pool is released meanwhile.
struct Hold(Arc<Mutex<Queue>>, usize);

impl Hold {
    /// Once it has the pool's lock, no call is on its way into the driver.
    fn new(queue: Arc<Mutex<Queue>>, device: usize) -> Self {
        queue.lock().lines.devices[device].loads.fetch_add(1, Ordering::Relaxed);
        Self(queue, device)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut queue = self.0.lock();
        queue.lines.devices[self.1].loads.fetch_sub(1, Ordering::Relaxed);
        queue.advance();
    }
}

/// Holds back every pool that has a card.
pub fn hold_back(card: &DeviceInfo) -> Opaque {
    let own = |member: &Member| {
        (member.card == (card.backend, card.index)).then(|| Some((member.queue.upgrade()?, member.number)))?
    };
    let members: Vec<_> = MEMBERS.lock().iter().filter_map(own).collect();
    Opaque::new(Vec::from_iter(members.into_iter().map(|(queue, device)| Hold::new(queue, device))))
}

impl OpenDevice {
    pub fn is_held_back(&self) -> bool {
        self.loads.load(Ordering::Relaxed) > 0
    }
}

pub fn is_held_back(devices: &[OpenDevice]) -> bool {
    devices.iter().any(OpenDevice::is_held_back)
}
