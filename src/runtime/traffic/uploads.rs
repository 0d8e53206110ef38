//! Host writes on their way to one device.
//!
//! A large write is a copy command, queued at once. Small and unaligned ones collect as masked 64-byte lines, and a
//! kernel scatters those at the front of the next submission. Lines therefore land after every copy, so a copy first
//! cancels the bytes of earlier lines that it replaces.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::table::{LARGEST_KEPT, Table, place};
use crate::backend::{Heap, Launch, Need, Submission, Ticket};
use crate::error::Result;
use crate::kernel::LINES_PER_SCATTER_GROUP;
use crate::reserve::{Reserve, out_of_memory};
use crate::runtime::build::encode::Encoder;
use crate::runtime::device::OpenDevice;
use crate::runtime::resident::memory::Block;

const LINE: u64 = 64;
/// From this size on, the host spends less on a copy command than on lines.
const WORTH_A_COPY: usize = 8192;
/// Scattering takes a copy and a launch, so this many small writes before each submission are simply copied.
const FEW_COPIES: u32 = 2;
/// The most lines that are held back.
const MOST_LINES: usize = LARGEST_KEPT as usize / size_of::<Line>();

/// The record that `scatter.wgsl` reads.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Line {
    mask: u64,
    index: u32,
    destination: u32,
    bytes: [u8; LINE as usize],
}

/// A part of a heap that one binding can hold, and how many lines go to it.
struct Destination {
    heap: Heap,
    start: u64,
    lines: usize,
}

/// The staging and the lines that some writes take at the most.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    bytes: u64,
    lines: u64,
}

impl Demand {
    /// A smaller write takes the same whether its buffer is cold or not.
    pub const LARGE: usize = WORTH_A_COPY;

    /// Counts a write. One that `may_be_cold` may go to a buffer on the host, which only lines reach.
    pub fn add(&mut self, size: usize, may_be_cold: bool) {
        let in_lines = if size < WORTH_A_COPY || may_be_cold { size as u64 } else { 0 };
        self.lines += if size == 0 { 0 } else { in_lines / LINE + 2 };
        self.bytes += if size == 0 || in_lines > 0 { 0 } else { size as u64 + Need::PADDING };
    }

    pub fn staging(self) -> u64 {
        self.bytes + self.lines * size_of::<Line>() as u64 + self.lines.div_ceil(MOST_LINES as u64) * Need::PADDING
    }
}

#[derive(Default)]
pub struct Uploads {
    destinations: Vec<Destination>,
    /// The number of each destination by its heap and start, and of each line by its destination and index.
    by_window: FxHashMap<(usize, u64), u32>,
    by_index: FxHashMap<u64, u32>,
    lines: Vec<Line>,
    small_copies: u32,
    table: Table,
    /// Room for a submission's lines in the order of their destinations, and for its launches.
    sorted: Vec<Line>,
    launches: Vec<Launch>,
}

fn key(destination: u32, index: u32) -> u64 {
    u64::from(destination) << 32 | u64::from(index)
}

/// The size of a destination.
fn window(device: &OpenDevice) -> u64 {
    1 << device.target().max_binding_size.min(1 << 31).ilog2()
}

/// The bits for those bytes of the line at `start` that lie in `range`.
fn mask(start: u64, range: &Range<u64>) -> u64 {
    let below =
        |end: u64| u64::MAX.checked_shl(end.saturating_sub(start).min(LINE) as u32).map_or(u64::MAX, |above| !above);
    below(range.end) & !below(range.start)
}

impl Uploads {
    /// Makes room for writes, so that none fails halfway, and gives the staging that they and the held lines need.
    pub fn reserve(&mut self, device: &OpenDevice, demand: Demand) -> Result<u64> {
        let all = self.lines.len() as u64 + demand.lines;
        let most = all.min(MOST_LINES as u64) as usize;
        if most > self.sorted.capacity() {
            self.table.fit(device, (most * size_of::<Line>()) as u64)?;
            self.lines.room_for(most - self.lines.len(), "small writes")?;
            self.by_index.room_for(most - self.lines.len(), "small writes")?;
            self.sorted.try_reserve_exact(most).map_err(|_| out_of_memory::<Line>(most as u128, "small writes"))?;
        }
        Ok(Demand { lines: all, ..demand }.staging())
    }

    pub fn write(&mut self, device: &OpenDevice, block: &Block, offset: u64, data: &[u8]) -> Result<()> {
        let (heap, offset) = (&block.heap, block.offset + offset);
        let (head, rest) = data.split_at(data.len().min((offset.wrapping_neg() % 4) as usize));
        let (words, tail) = rest.split_at(rest.len() & !3);
        let one_of_few = words.len() == data.len() && self.lines.is_empty() && self.small_copies < FEW_COPIES;
        if heap.on_host || words.is_empty() || data.len() < WORTH_A_COPY && !one_of_few {
            return self.hold(device, heap, offset, data);
        }
        let start = offset + head.len() as u64;
        let end = start + words.len() as u64;
        device.driver.write(heap, start, words)?;
        self.small_copies += u32::from(data.len() < WORTH_A_COPY);
        self.cancel(device, heap, start..end);
        self.hold(device, heap, offset, head)?;
        self.hold(device, heap, end, tail)
    }

    /// Says that many small writes are coming, so that not even the first is worth a command of its own.
    pub fn expect(&mut self, writes: usize) {
        self.small_copies = self.small_copies.max(if writes > FEW_COPIES as usize { FEW_COPIES } else { 0 });
    }

    /// Makes a new block read as zero.
    pub fn clear(&mut self, device: &OpenDevice, block: &Block) -> Result<()> {
        if block.recycled {
            device.driver.clear(&block.heap, block.offset, block.size)?;
            self.cancel(device, &block.heap, block.offset..block.offset + block.size);
        }
        Ok(())
    }

    fn hold(&mut self, device: &OpenDevice, heap: &Heap, mut offset: u64, mut data: &[u8]) -> Result<()> {
        let window = window(device);
        let mut known = None;
        while !data.is_empty() {
            if self.lines.len() == MOST_LINES {
                known = self.flush(device).map(|_| None)?;
            }
            let (start, within) = (offset & !(window - 1), (offset % LINE) as usize);
            let (_, destination) = *known.insert(
                known.filter(|&(last, _)| last == start).unwrap_or_else(|| (start, self.destination(heap, start))),
            );
            let (index, next) = (((offset - start) / LINE) as u32, self.lines.len() as u32);
            let line = *self.by_index.entry(key(destination, index)).or_insert(next);
            if line == next {
                self.destinations[destination as usize].lines += 1;
                self.lines.push(Line { index, destination, ..Line::zeroed() });
            }
            let (part, rest) = data.split_at(data.len().min(LINE as usize - within));
            let line = &mut self.lines[line as usize];
            line.bytes[within..][..part.len()].copy_from_slice(part);
            line.mask |= u64::MAX >> (LINE as usize - part.len()) << within;
            (offset, data) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }

    fn destination(&mut self, heap: &Heap, start: u64) -> u32 {
        *self.by_window.entry((heap.raw.id(), start)).or_insert_with(|| {
            self.destinations.push(Destination { heap: heap.clone(), start, lines: 0 });
            self.destinations.len() as u32 - 1
        })
    }

    fn cancel(&mut self, device: &OpenDevice, heap: &Heap, range: Range<u64>) {
        let window = window(device);
        for start in (range.start & !(window - 1)..range.end).step_by(window as usize) {
            let Some(&destination) = self.by_window.get(&(heap.raw.id(), start)) else { continue };
            let [first, end] =
                [range.start, range.end + LINE - 1].map(|at| at.saturating_sub(start).min(window) / LINE);
            let cancel = |line: &mut Line| line.mask &= !mask(start + u64::from(line.index) * LINE, &range);
            if end - first < self.lines.len() as u64 {
                let held = (first..end).filter_map(|index| self.by_index.get(&key(destination, index as u32)));
                held.for_each(|&line| cancel(&mut self.lines[line as usize]));
            } else {
                self.lines.iter_mut().filter(|line| line.destination == destination).for_each(cancel);
            }
        }
    }

    /// Submits the lines that were held back, and tells whether there were any.
    pub fn flush(&mut self, device: &OpenDevice) -> Result<bool> {
        if self.lines.is_empty() { Ok(false) } else { self.submit(device, Submission::default()).map(|_| true) }
    }

    /// Submits `work` behind the lines that were held back. If that fails, they stay held.
    pub fn submit(&mut self, device: &OpenDevice, work: Submission<'_>) -> Result<Ticket> {
        self.small_copies = 0;
        if self.lines.is_empty() {
            return device.driver.submit(&work);
        }
        let (encoder, bytes) =
            (Encoder::new(device, device.scatter.clone())?, |lines| (lines * size_of::<Line>()) as u64);
        let (table, mut end) = (self.table.fit(device, bytes(self.lines.len()))?, 0);
        // A counting sort, after which each destination's count has turned into the place of its first line.
        for to in &mut self.destinations {
            let window = place(&to.heap, to.start, window(device).min(to.heap.size - to.start));
            let (lines, groups) =
                (place(&table, bytes(end), bytes(to.lines)), to.lines.div_ceil(LINES_PER_SCATTER_GROUP));
            encoder.direct([groups as u32, 1, 1], &[lines, window], |launch| self.launches.push(launch));
            end += to.lines;
            to.lines = end;
        }
        self.sorted.resize(self.lines.len(), Line::zeroed());
        for line in &self.lines {
            let next = &mut self.destinations[line.destination as usize].lines;
            *next -= 1;
            self.sorted[*next] = *line;
        }
        let written = device.driver.write(&table, 0, bytemuck::cast_slice(&self.sorted));
        let ticket = written.and_then(|()| device.driver.submit(&Submission { prologue: &self.launches, ..work }));
        self.sorted.clear();
        self.launches.clear();
        if ticket.is_ok() {
            self.destinations.clear();
            self.by_window.clear();
            self.by_index.clear();
            self.lines.clear();
        } else {
            self.destinations.iter_mut().for_each(|to| to.lines = 0);
            self.lines.iter().for_each(|line| self.destinations[line.destination as usize].lines += 1);
        }
        ticket
    }
}
