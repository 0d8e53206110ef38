//! The tables behind handles.
//!
//! An id is a type tag in the top byte and a serial number that is never used again, so a stale or mistyped handle
//! is always told from a live one.

use std::mem::ManuallyDrop;

use parking_lot::{RwLock, RwLockReadGuard};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::capture::CaptureEntry;
use super::closure::ClosureEntry;
use super::kernel::KernelEntry;
use super::types::*;
use crate::error::{Error, Result, error};
use crate::reserve::Reserve;
use crate::runtime::{Buffer, Graph, Plan, Pool, Range, Run};

const KINDS: [&str; 12] = [
    "pool",
    "buffer",
    "kernel",
    "graph",
    "plan",
    "run",
    "closure",
    "semaphore",
    "image",
    "sampler",
    "parameter",
    "capture",
];
const FIRST_TAG: u64 = 0x51;

pub struct Table<T> {
    /// An index into [`KINDS`].
    kind: usize,
    entries: RwLock<Entries<T>>,
}

struct Entries<T> {
    last_serial: u64,
    /// The live objects by id. It has room for one more for each [`Vacancy`].
    objects: FxHashMap<u64, T>,
    vacancies: usize,
}

pub static POOLS: Table<Pool> = Table::new(0);
pub static BUFFERS: Table<Buffer> = Table::new(1);
pub static KERNELS: Table<std::sync::Arc<KernelEntry>> = Table::new(2);
pub static GRAPHS: Table<Graph> = Table::new(3);
pub static PLANS: Table<Plan> = Table::new(4);
pub static RUNS: Table<Run> = Table::new(5);
pub static CLOSURES: Table<std::sync::Arc<ClosureEntry>> = Table::new(6);
pub static SEMAPHORES: Table<crate::runtime::Semaphore> = Table::new(7);
pub static IMAGES: Table<crate::runtime::Image> = Table::new(8);
pub static SAMPLERS: Table<crate::kernel::Sampler> = Table::new(9);
pub static PARAMETERS: Table<crate::runtime::Parameter> = Table::new(10);
pub static CAPTURES: Table<std::sync::Arc<CaptureEntry>> = Table::new(11);

impl<T: Clone> Table<T> {
    const fn new(kind: usize) -> Self {
        let entries = Entries { last_serial: 0, objects: FxHashMap::with_hasher(FxBuildHasher), vacancies: 0 };
        Self { kind, entries: RwLock::new(entries) }
    }

    pub fn insert(&self, object: T) -> Result<u64> {
        Ok(self.vacancy()?.fill(object))
    }

    /// Makes room for a handle, ahead of a call that cannot be undone.
    pub fn vacancy(&self) -> Result<Vacancy<'_, T>> {
        let entries = &mut *self.entries.write();
        entries.objects.room_for(entries.vacancies + 1, "the table of handles")?;
        entries.vacancies += 1;
        Ok(Vacancy(self))
    }

    pub fn get(&self, id: u64) -> Result<T> {
        self.lend().get(id).cloned()
    }

    /// Lends the objects, which is cheaper than cloning them. No handle of the kind can be made or released meanwhile,
    /// so this is for short calls that wait for no device, and use the table only through the loan.
    pub fn lend(&self) -> Loan<'_, T> {
        Loan { table: self, entries: self.entries.read() }
    }

    /// Gives a handle another object, unless it has been released. The old one is dropped outside the lock.
    pub fn replace(&self, id: u64, mut object: T) {
        self.entries.write().objects.entry(id).and_modify(|old| std::mem::swap(old, &mut object));
    }

    /// Drops an object, outside the lock. Null is accepted.
    pub fn release(&self, id: u64) -> Result<()> {
        let object = self.entries.write().objects.remove(&id);
        if object.is_some() || id == 0 { Ok(()) } else { Err(self.refusal(id)) }
    }

    #[cold]
    fn refusal(&self, id: u64) -> Error {
        let wanted = KINDS[self.kind];
        let one = |kind: &str| format!("{} {kind}", if kind == "image" { "an" } else { "a" });
        match (id >> 56).checked_sub(FIRST_TAG).and_then(|kind| KINDS.get(kind as usize)) {
            _ if id == 0 => error!(Handle, "the {wanted} handle is null; pass a live {wanted}"),
            Some(&kind) if kind == wanted => {
                error!(Handle, "the {wanted} handle {id:#x} has been released; pass a live {wanted}")
            }
            Some(kind) => error!(Handle, "the handle {id:#x} is {}'s, not {1}'s; pass {1}", one(kind), one(wanted)),
            None => error!(Handle, "{id:#x} is no handle of sinter's; pass a live {wanted}"),
        }
    }
}

pub struct Vacancy<'t, T>(&'t Table<T>);

impl<T> Vacancy<'_, T> {
    /// Gives the object's id.
    pub fn fill(self, object: T) -> u64 {
        let table = ManuallyDrop::new(self).0;
        let entries = &mut *table.entries.write();
        (entries.last_serial, entries.vacancies) = (entries.last_serial + 1, entries.vacancies - 1);
        let id = (FIRST_TAG + table.kind as u64) << 56 | entries.last_serial;
        entries.objects.insert(id, object);
        id
    }
}

impl<T> Drop for Vacancy<'_, T> {
    fn drop(&mut self) {
        self.0.entries.write().vacancies -= 1;
    }
}

pub struct Loan<'t, T> {
    table: &'t Table<T>,
    entries: RwLockReadGuard<'t, Entries<T>>,
}

impl<T: Clone> Loan<'_, T> {
    #[inline]
    pub fn get(&self, id: u64) -> Result<&T> {
        self.entries.objects.get(&id).ok_or_else(|| self.table.refusal(id))
    }
}

pub fn range(range: sinter_range) -> Result<Range> {
    Ok(Range { buffer: BUFFERS.get(range.buffer.id)?, offset: range.offset, size: range.size })
}
