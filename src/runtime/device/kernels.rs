//! A pool's kernels, by the digest of their source.
//!
//! A kernel is *released* when no handle, graph or plan has it. It then stays for a short while, since a program may
//! create the same kernel for every frame. After that it is evicted, with all that was compiled and planned for it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::kernel_source::KernelSource;
use super::open::OpenDevice;
use crate::backend::Backend;
use crate::error::{ErrorKind, Result};
use crate::guard::on_large_stack;
use crate::kernel::{Form, Kernel, KernelForm, KernelRef, Recipe};
use crate::key::Key;
use crate::order::Order;
use crate::runtime::named::Named;

/// For how long a released kernel stays, and how many do when a new one is added.
pub const GRACE: Duration = Duration::from_secs(10);
pub const MOST_RELEASED: usize = 32;

/// A parsed kernel, and the devices that can run it, as bits. Whoever holds it keeps the kernel from being evicted.
pub struct Loaded {
    pub code: KernelRef,
    pub devices: u64,
    pub key: Key,
    /// All the forms of a kernel share it.
    pub source: Arc<KernelSource>,
    /// If it is a form of another kernel: that one's key, and the form.
    pub form: Option<(Key, KernelForm)>,
    /// Set for the caller's kernels in a pool that checks.
    pub checked: OnceLock<CheckedForms>,
}

/// What to load.
pub struct Wanted<'a> {
    pub key: Key,
    pub label: &'a str,
    pub form: Option<(Key, KernelForm)>,
    /// Whether compiling is left to the first plan that needs it.
    pub is_deferred: bool,
}

impl<'a> Wanted<'a> {
    /// One that is no other's form, and is compiled at once.
    pub fn now(key: Key, label: &'a str) -> Self {
        Self { key, label, form: None, is_deferred: false }
    }
}

/// What the checks run in place of a kernel, where that is not the kernel itself.
pub struct CheckedForms {
    /// It reports its faults and its prints.
    pub instrumented: Option<Arc<Loaded>>,
    /// It rounds alike whether it is fused or not.
    pub precise: Option<Arc<Loaded>>,
    /// Whether two runs may differ by the order of its atomic operations. Only the fusion check works that out.
    pub depends_on_order: bool,
}

struct Entry {
    loaded: Arc<Loaded>,
    /// When it was first seen to be released.
    released: Option<Instant>,
    /// Whether it stays for as long as the pool does.
    is_permanent: bool,
}

/// A kernel that is made again from the same source is the same: it compiles nothing, and batches with the first.
#[derive(Default)]
pub struct KernelCache(Mutex<FxHashMap<Key, Entry>>);

impl KernelCache {
    /// The kernel that has a key. A new one is parsed by `parse`, and compiled unfused for the devices that can run it.
    pub fn find_or_load(
        &self,
        wanted: Wanted<'_>,
        devices: &[Arc<OpenDevice>],
        parse: impl FnOnce() -> Result<(Kernel, Arc<KernelSource>)> + Send,
    ) -> Result<Arc<Loaded>> {
        let key = wanted.key;
        match self.find(key) {
            Some(loaded) => Ok(loaded),
            None => Ok(self.add(key, on_large_stack(|| load(parse()?, wanted, devices))?, devices)),
        }
    }

    /// Never lets go of one of sinter's own kernels, which calls may need again at any time.
    pub fn keep(&self, loaded: &Loaded) {
        self.0.lock().entry(loaded.key).and_modify(|entry| entry.is_permanent = true);
    }

    fn find(&self, key: Key) -> Option<Arc<Loaded>> {
        let mut entries = self.0.lock();
        let entry = entries.get_mut(&key)?;
        entry.released = None;
        Some(entry.loaded.clone())
    }

    /// Adds a kernel that has been compiled for `devices`. If another thread has added the same one, gives that.
    fn add(&self, key: Key, loaded: Loaded, devices: &[Arc<OpenDevice>]) -> Arc<Loaded> {
        let (id, mut entries) = (loaded.code.id, self.0.lock());
        let entry =
            entries.entry(key).or_insert(Entry { loaded: Arc::new(loaded), released: None, is_permanent: false });
        entry.released = None;
        let kept = entry.loaded.clone();
        drop(entries);
        if kept.code.id != id {
            forget(&[id], devices);
        }
        self.evict(Instant::now(), MOST_RELEASED, devices);
        kept
    }

    /// Evicts the kernels whose time is up at `now`.
    pub fn expire(&self, now: Instant, devices: &[Arc<OpenDevice>]) {
        self.evict(now, usize::MAX, devices);
    }

    /// The same, and also all but the `most` that were released last.
    fn evict(&self, now: Instant, most: usize, devices: &[Arc<OpenDevice>]) {
        let (mut entries, mut count, mut expired) = (self.0.lock(), 0usize, 0);
        for entry in entries.values_mut().filter(|entry| Arc::strong_count(&entry.loaded) == 1 && !entry.is_permanent) {
            count += 1;
            expired += usize::from(now - *entry.released.get_or_insert(now) >= GRACE);
        }
        let going = expired.max(count.saturating_sub(most));
        if going == 0 {
            return;
        }
        let age = |(&key, entry): (&Key, &Entry)| Some((entry.released?, entry.loaded.code.id, key));
        let mut oldest = Vec::from_iter(entries.iter().filter_map(age));
        oldest.order_by_key(|&(released, id, _)| (released, id));
        let evicted = Vec::from_iter(oldest[..going].iter().filter_map(|(.., key)| entries.remove(key)));
        drop(entries);
        let mut ids = Vec::from_iter(evicted.iter().map(|entry| entry.loaded.code.id));
        ids.order();
        forget(&ids, devices);
    }
}

/// Compiles a kernel unfused for every device that can run it. At least one must.
fn load(
    (code, source): (Kernel, Arc<KernelSource>),
    Wanted { key, label, form, is_deferred }: Wanted<'_>,
    open: &[Arc<OpenDevice>],
) -> Result<Loaded> {
    let code = KernelRef(Arc::new(code));
    let prepare = |device: &Arc<OpenDevice>| {
        code.check_target(device.target()).map_err(|fault| fault.at(device.info()))?;
        // With more bindings than the device has, the code depends on which of them share a heap.
        let plain = Recipe::plain(&code, Form::Direct);
        // With images, it depends on those.
        if plain.body.has_window_per_memref(device.target()) && code.images.is_empty() && !is_deferred {
            device.program(&plain)?;
        }
        Ok(())
    };
    let support: Vec<Result<()>> = open.iter().map(prepare).collect();
    let devices = support.iter().rev().fold(0, |bits, outcome| bits << 1 | u64::from(outcome.is_ok()));
    // A fault in the code says most, and a device that could not have run such a kernel anyway says least.
    let faults = support.iter().zip(open).filter_map(|(outcome, device)| {
        let (fault, is_foreign) = (outcome.as_ref().err()?, code.is_native() && device.info().backend != Backend::Cuda);
        Some((fault, (fault.kind == ErrorKind::Unsupported, is_foreign)))
    });
    let worst = faults.min_by_key(|&(_, rank)| rank).map(|(fault, _)| fault);
    match worst.filter(|fault| devices == 0 || fault.kind != ErrorKind::Unsupported) {
        Some(fault) => {
            forget(&[code.id], open);
            Err(fault.clone().at(format_args!("{}, entry point `{}`", Named("kernel", label), code.entry_point)))
        }
        None => Ok(Loaded { code, devices, key, form, source, checked: OnceLock::new() }),
    }
}

/// Drops what the devices have compiled and planned for the kernels with these `ids`, which are sorted.
fn forget(ids: &[u64], devices: &[Arc<OpenDevice>]) {
    for device in devices {
        device.programs.remove_kernels(ids);
        // The memo's entries refer to one another by number, so none can be taken out alone.
        device.memo.lend(|memo| *memo = Default::default());
    }
}
