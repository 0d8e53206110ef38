//! The words of a linked schedule's tables that parameters fill, and their upload before a run.
//!
//! The tables are in device memory, and are changed by writes in the device's queue. So a run that is in flight keeps its
//! own values, and the back end's replay stays as it is.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::kernel::{Body, ROW_FIRST, ROW_GROUPS};
use crate::order::Order;
use crate::plan::{Recording, Varying, When, volume};
use crate::runtime::device::{Block, DeviceQueue};
use crate::runtime::residency::Replica;

/// Changes are noted and uploaded in lines of so many words.
const LINE: usize = 16;
/// One copy takes less time than the lines do if at least one in so many of those that it covers has changed.
const DENSE: usize = 8;

/// The value of a parameter, as launches see it.
#[derive(Clone, Default)]
pub struct Argument {
    /// The address and the size of a range, or [`pack_counts`].
    pub words: [u64; 2],
    /// The memory that a range is in, which this keeps where it is.
    pub replica: Option<Arc<Replica>>,
}

/// By the numbers of a frame's buffers. Only those that stand for parameters count.
pub type Arguments = Vec<Argument>;

pub fn pack_counts([x, y, z]: [u32; 3]) -> [u64; 2] {
    [u64::from(y) << 32 | u64::from(x), z.into()]
}

pub fn unpack_counts([low, z]: [u64; 2]) -> [u32; 3] {
    [low as u32, (low >> 32) as u32, z as u32]
}

/// The same word in each of a task's rows.
#[derive(Clone, Copy)]
pub struct Column {
    pub first: u32,
    pub rows: u32,
    pub stride: u32,
}

impl Column {
    pub fn word(first: usize) -> Self {
        Self { first: first as u32, rows: 1, stride: 0 }
    }

    pub fn plus(self, words: usize) -> Self {
        Self { first: self.first + words as u32, ..self }
    }
}

/// What is written to a column.
pub enum Patch {
    /// The address of a byte of a range, in so many words.
    Address { parameter: u32, offset: u64, words: u8 },
    /// The number of elements of an array that starts at a byte of a range.
    Length { parameter: u32, start: u64, stride: u32, most: u32 },
    /// The counts at the start of a batch's row, and its total of workgroups. `end` is as in [`Row`](crate::kernel::Row).
    Counts { varying: Varying, bound: [u32; 3], body: Arc<Body>, end: Option<u32> },
    /// The bound on an indirect dispatch's counts.
    Bound { varying: Varying, bound: [u32; 3] },
    /// One if a switch is on, and else zero.
    IsOn(When),
}

/// Gathers patches while a schedule is linked.
#[derive(Default)]
pub struct PatchList {
    patches: Vec<(Column, Patch)>,
    /// The parameters that reach something other than a table, and so cannot change.
    pub unpatchable: Vec<u32>,
}

/// The parameters that decide whether an operation runs, and on how many workgroups.
pub fn deciding(recording: &Recording, varying: Varying) -> impl Iterator<Item = u32> {
    recording.switches_of(varying.when).map(|switch| switch.parameter).chain(varying.counts)
}

impl PatchList {
    pub fn add(&mut self, column: Column, patch: Patch) {
        self.patches.push((column, patch));
    }

    /// `constants` are those that the device has been given.
    pub fn finish(self, recording: &Arc<Recording>, constants: Vec<u32>) -> Option<Patches> {
        let mut users = FxHashMap::<u32, Vec<u32>>::default();
        for (number, (_, patch)) in (0..).zip(&self.patches) {
            let mut add = |parameter| users.entry(parameter).or_default().push(number);
            match *patch {
                Patch::Address { parameter, .. } | Patch::Length { parameter, .. } => add(parameter),
                Patch::Counts { varying, .. } | Patch::Bound { varying, .. } => {
                    deciding(recording, varying).for_each(add)
                }
                Patch::IsOn(when) => deciding(recording, Varying { when, ..Varying::default() }).for_each(add),
            }
        }
        let mut users = Vec::from_iter(users);
        users.order();
        let (applied, changed) = (vec![None; users.len()], vec![0; constants.len().div_ceil(64 * LINE)]);
        let (bytes, table) = (4 * constants.len(), Mutex::new(Table { words: constants, changed, applied }));
        (!users.is_empty()).then(|| Patches {
            recording: recording.clone(),
            patches: self.patches,
            users,
            bytes,
            table,
        })
    }
}

/// The host's copy of the constants.
struct Table {
    words: Vec<u32>,
    /// A bit for each line that the device does not have yet.
    changed: Vec<u64>,
    /// For each of [`Patches::users`], the value that the words have.
    applied: Vec<Option<[u64; 2]>>,
}

impl Table {
    #[inline]
    fn set<const N: usize>(&mut self, Column { first, rows, stride }: Column, new: [u32; N]) {
        if self.words[first as usize..][..N] == new {
            return;
        }
        for at in (0..rows).map(|row| (first + row * stride) as usize) {
            self.words[at..][..N].copy_from_slice(&new);
            for line in [at / LINE, (at + N - 1) / LINE] {
                self.changed[line / 64] |= 1 << (line % 64);
            }
        }
    }

    /// The runs of lines that have changed.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.changed.iter().enumerate().flat_map(|(word, &(mut bits))| {
            std::iter::from_fn(move || {
                let first = (bits != 0).then(|| bits.trailing_zeros())?;
                let end = first + (bits >> first).trailing_ones();
                bits &= u64::MAX.unbounded_shl(end);
                Some(64 * word + first as usize..64 * word + end as usize)
            })
        })
    }
}

pub struct Patches {
    recording: Arc<Recording>,
    patches: Vec<(Column, Patch)>,
    /// Each parameter, and the patches that it bears on.
    users: Vec<(u32, Vec<u32>)>,
    /// The most that an upload takes.
    pub bytes: usize,
    table: Mutex<Table>,
}

impl Patches {
    #[inline]
    fn is_on(&self, when: When, arguments: &[Argument]) -> bool {
        self.recording.switches_of(when).all(|it| arguments[it.parameter as usize].words[0] as u32 > it.turn)
    }

    /// An operation's counts in this run, unless it does nothing.
    #[inline]
    fn counts(&self, varying: Varying, bound: [u32; 3], arguments: &[Argument]) -> Option<[u32; 3]> {
        let counts = varying.counts.map_or(bound, |it| unpack_counts(arguments[it as usize].words));
        (counts[0] > 0 && self.is_on(varying.when, arguments)).then_some(counts)
    }

    #[inline]
    fn apply(&self, &(column, ref patch): &(Column, Patch), arguments: &[Argument], table: &mut Table) {
        match *patch {
            Patch::Address { parameter, offset, words } => {
                match (arguments[parameter as usize].words[0] + offset, words) {
                    (address, 1) => table.set(column, [address as u32]),
                    (address, _) => table.set(column, [address as u32, (address >> 32) as u32]),
                }
            }
            Patch::Length { parameter, start, stride, most } => {
                let length = arguments[parameter as usize].words[1].saturating_sub(start) / u64::from(stride);
                table.set(column, [length.min(most.into()) as u32]);
            }
            Patch::Counts { varying, bound, ref body, end } => {
                let counts = self.counts(varying, bound, arguments);
                table.set(column.plus(ROW_FIRST + 1), [counts.map_or(0, |it| volume(body.real_grid(it)) as u32)]);
                for (word, counts) in
                    [ROW_GROUPS].into_iter().chain(end.map(|it| it as usize)).zip(counts.into_iter().cycle())
                {
                    table.set(column.plus(word), counts);
                }
            }
            Patch::Bound { varying, bound } => {
                table.set(column, self.counts(varying, bound, arguments).unwrap_or([0; 3]))
            }
            Patch::IsOn(when) => table.set(column, [self.is_on(when, arguments).into()]),
        }
    }

    /// Queues the writes to the `constants` that give the next run these arguments.
    pub fn upload(&self, arguments: &[Argument], queue: &mut DeviceQueue, constants: &Block) -> Result<()> {
        let table = &mut *self.table.lock();
        for (place, (parameter, patches)) in self.users.iter().enumerate() {
            let value = Some(arguments[*parameter as usize].words);
            if std::mem::replace(&mut table.applied[place], value) != value {
                patches.iter().for_each(|&patch| self.apply(&self.patches[patch as usize], arguments, table));
            }
        }
        let Some((all, lines)) =
            table.runs().map(|run| (run.clone(), run.len())).reduce(|a, b| (a.0.start..b.0.end, a.1 + b.1))
        else {
            return Ok(());
        };
        let mut write = |lines: Range<usize>| {
            let words = &table.words[LINE * lines.start..table.words.len().min(LINE * lines.end)];
            queue.write(constants, (4 * LINE * lines.start) as u64, bytemuck::cast_slice(words))
        };
        if lines * DENSE >= all.len() { write(all) } else { table.runs().try_for_each(write) }?;
        table.changed.fill(0);
        Ok(())
    }
}
