//! Chooses how reads reach the host: merged across gaps, and then each copied by a command or gathered by a kernel.

use crate::error::Result;
use crate::kernel::BYTES_PER_MOVE_GROUP;
use crate::reserve::{Reserve, refill};
use crate::solve::{Interval, View, check_transfers, coalesce};

/// The nanoseconds of one copy command, and of one workgroup of a gather.
pub const COPY_COMMAND: f64 = 2500.0;
const GATHER_GROUP: f64 = 2.0;
/// The bytes that reach the host in a nanosecond, by a command and by a kernel.
const COPY_RATE: f64 = 25.0;
const GATHER_RATE: f64 = 20.0;
/// The gaps that take no longer to move than a second command does, and a second row of a gather.
const COPY_GAP: u64 = (COPY_COMMAND * COPY_RATE) as u64;
const GATHER_GAP: u64 = 128;

/// What a copy command can do for a source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copying {
    Direct,
    /// Commands run after the last launch, so a kernel has to set the bytes aside for them.
    FromSnapshot,
    Impossible,
}

/// Whole words of a source, and their place in the output, which is a multiple of 16.
#[derive(Clone, Copy, Debug, Default)]
pub struct Move {
    pub source: u64,
    pub offset: u64,
    pub size: u64,
    pub output_offset: u64,
    pub gathered: bool,
}

/// Some reads, and then the moves that serve them. Clearing it keeps its memory.
#[derive(Default)]
pub struct Reads {
    /// In whole words. Reads merge only if their offsets agree modulo 16, which keeps each result aligned, so the low
    /// bits of a handle hold that remainder.
    requests: Vec<Interval>,
    copies: Vec<Interval>,
    views: Vec<View>,
    pub moves: Vec<Move>,
    pub output_size: u64,
}

impl Reads {
    pub fn clear(&mut self) {
        self.requests.clear();
    }

    /// Adds a read. Those of one `source`, which is below 2^60, see the same bytes.
    pub fn add(&mut self, source: u64, offset: u64, size: u64) -> Result<()> {
        self.requests.room_for(1, "the reads")?;
        let (first, end) = (offset & !3, (offset + size).next_multiple_of(4));
        let size = if size == 0 { 0 } else { end - first };
        self.requests.push(Interval { handle: source << 4 | (offset % 16), offset: first, size });
        Ok(())
    }

    /// Works out the moves, which go to the output from `start` on. `launch` is what a gather costs at the least.
    pub fn choose(&mut self, start: u64, launch: f64, copying: impl Fn(u64) -> Copying) -> Result<()> {
        let by_gather =
            |size: u64| size.div_ceil(BYTES_PER_MOVE_GROUP) as f64 * GATHER_GROUP + size as f64 / GATHER_RATE;
        let by_copy = |copy: &Interval| {
            let command = COPY_COMMAND + copy.size as f64 / COPY_RATE;
            match copying(copy.handle >> 4) {
                Copying::Direct => command,
                Copying::FromSnapshot => command + launch,
                Copying::Impossible => f64::INFINITY,
            }
        };
        self.merge(GATHER_GAP)?;
        let mixed = launch + self.copies.iter().map(|it| by_copy(it).min(by_gather(it.size))).sum::<f64>();
        let bridged = self.copies.chunk_by(|a, b| a.handle == b.handle && b.offset - a.offset - a.size <= COPY_GAP);
        let spanning = |run: &[Interval]| {
            let last = run[run.len() - 1];
            by_copy(&Interval { size: last.offset + last.size - run[0].offset, ..run[0] })
        };
        let only_copies = bridged.map(spanning).sum::<f64>() <= mixed;
        if only_copies && self.copies.len() > 1 {
            self.merge(COPY_GAP)?;
        }

        self.moves.clear();
        self.moves.room_for(self.copies.len(), "the reads' copies")?;
        self.output_size = start;
        for copy @ &Interval { handle, offset, size } in &self.copies {
            let gathered = !only_copies && by_gather(size) < by_copy(copy);
            self.moves.push(Move { source: handle >> 4, offset, size, output_offset: self.output_size, gathered });
            self.output_size += size.next_multiple_of(16);
        }
        Ok(())
    }

    fn merge(&mut self, gap: u64) -> Result<()> {
        refill(&mut self.copies, self.requests.len(), Interval::default(), "the reads' copies")?;
        refill(&mut self.views, self.requests.len(), View::default(), "the reads' views")?;
        let merged = coalesce(&self.requests, gap, &mut self.copies, &mut self.views)?;
        self.copies.truncate(merged.copy_count);
        check_transfers(&self.requests, &self.copies, &self.views, merged.bytes)
    }

    /// The move that serves a read, and where the read's first byte is in the output. `None` if the read is empty.
    pub fn place(&self, read: usize) -> Option<(usize, u64)> {
        let (View { copy, offset, size }, skew) = (self.views[read], self.requests[read].handle % 4);
        (size > 0).then(|| (copy as usize, self.moves[copy as usize].output_offset + offset + skew))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The moves for reads of one source, as sizes and whether each is gathered.
    fn moves(reads: impl IntoIterator<Item = (u64, u64)>, launch: f64, copying: Copying) -> Vec<(u64, bool)> {
        let mut all = Reads::default();
        reads.into_iter().for_each(|(offset, size)| all.add(0, offset, size).unwrap());
        all.choose(0, launch, |_| copying).unwrap();
        all.moves.iter().map(|it| (it.size, it.gathered)).collect()
    }

    #[test]
    fn the_cheapest_way_is_taken() {
        let spaced = |count: u64, step: u64| (0..count).map(move |index| (index * step, 64));
        assert_eq!(moves(spaced(3, 1024), 4000.0, Copying::Direct), [(2112, false)], "a bridged gap");
        assert_eq!(moves(spaced(1000, 1 << 20), 4000.0, Copying::Direct), [(64, true); 1000]);
        assert_eq!(moves(spaced(1000, 64), 1000.0, Copying::FromSnapshot), [(64_000, true)], "reads that touch");
        assert_eq!(moves([(0, 1 << 24), (64, 1 << 20)], 1000.0, Copying::Direct), [(1 << 24, false)]);
        assert_eq!(moves([(0, 1 << 24)], 1000.0, Copying::Impossible), [(1 << 24, true)]);
    }

    #[test]
    fn every_read_finds_its_bytes_aligned() {
        let mut random = fastrand::Rng::with_seed(5);
        for case in 0..500 {
            let (mut all, launch) = (Reads::default(), [1000.0, 1e9][case % 2]);
            let read = |_| (random.u64(..3), random.u64(..2000), random.u64(..60));
            let wanted: Vec<_> = (0..case % 40).map(read).collect();
            wanted.iter().for_each(|&(source, offset, size)| all.add(source, offset, size).unwrap());
            all.choose(32, launch, |_| Copying::Direct).unwrap();
            let mut output = vec![None; all.output_size as usize];
            for it in &all.moves {
                for byte in 0..it.size {
                    assert_eq!(output[(it.output_offset + byte) as usize].replace((it.source, it.offset + byte)), None);
                }
            }
            for (index, &(source, offset, size)) in wanted.iter().enumerate() {
                let at = all.place(index).map_or(0, |(_, at)| at);
                assert!((0..size).all(|byte| output[(at + byte) as usize] == Some((source, offset + byte))));
                assert!(offset % 4 != 0 || at % 16 == 0);
            }
        }
    }
}
