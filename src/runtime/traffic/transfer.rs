//! Moves bytes from one device to another.

use std::sync::Arc;
use std::time::Duration;

use super::gather::read_replicas;
use crate::backend::HeapCopy;
use crate::error::Result;
use crate::plan::Span;
use crate::reserve::{Reserve, TryExtend};
use crate::reuse::{Reused, Spares};
use crate::runtime::order::lines::Lines;
use crate::runtime::resident::replicas::{Replica, span_of};
use crate::runtime::resident::storage::Storage;
use crate::runtime::run::Ran;

/// The most bytes in one piece of a fetch, and roughly in one submission.
const LARGEST: u64 = 64 << 20;
pub const WHAT: &str = "the transfers between devices";

/// Words of a buffer that a replica lacks.
#[derive(Clone)]
pub struct Want {
    pub storage: Arc<Storage>,
    pub to: Arc<Replica>,
    pub words: Span,
}

/// How words reach a replica. They are set on their way in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    /// They have never been written, so it has them already.
    Zeros,
    Direct {
        to: usize,
        from: usize,
    },
    Staged {
        from: usize,
    },
}

/// Wanted words that have one source, which must not be freed before their copy is queued.
struct Piece {
    want: Want,
    source: Option<Arc<Replica>>,
    route: Route,
}

impl Piece {
    fn source(&self) -> &Replica {
        self.source.as_ref().expect("only zeros have no source")
    }
}

impl Want {
    fn divide(&self, lines: &Lines, pieces: &mut Vec<Piece>) -> Result<()> {
        let (replicas, to) = (self.storage.replicas.lock(), self.to.device);
        self.storage.require_intact(&replicas, self.words)?;
        for (source, words) in replicas.sources(self.words) {
            let route = match source {
                None => Route::Zeros,
                Some(it) if lines.can_pull(to, it.device) && !it.is_cold() => Route::Direct { to, from: it.device },
                Some(it) => Route::Staged { from: it.device },
            };
            let piece = |start: u64| {
                let want = Want { words: span_of(start..words.end().min(start + LARGEST)), ..self.clone() };
                Piece { want, source: source.cloned(), route }
            };
            pieces.try_extend((words.offset..words.end()).step_by(LARGEST as usize).map(piece), WHAT)?;
        }
        Ok(())
    }

    fn arrive(&self) {
        self.storage.replicas.lock().received(&self.to, self.words);
    }
}

fn pull(lines: &mut Lines, to: usize, from: usize, pieces: &[Piece]) -> Result<()> {
    static SPARE: Spares<Vec<HeapCopy>> = Spares::new();
    let copy = |piece: &Piece| {
        let (from, Want { to, words, .. }) = (piece.source(), &piece.want);
        HeapCopy {
            from: from.block.heap.clone(),
            from_offset: from.locate(words.offset),
            to: to.block.heap.clone(),
            to_offset: to.locate(words.offset),
            size: words.size,
        }
    };
    let mut copies = Reused::new(&SPARE);
    copies.try_extend(pieces.iter().map(copy), WHAT)?;
    lines.pull(to, from, &copies)
}

/// Words that are leaving one device through the host's memory.
pub struct Fetch {
    ran: Ran,
    /// One for each slot.
    wants: Reused<Want>,
}

impl Fetch {
    /// Sets words on their way, and adds to `fetches`. Those that can be copied directly count as having arrived at once.
    pub fn start(lines: &mut Lines, mut wants: impl Iterator<Item = Want>, fetches: &mut Vec<Self>) -> Result<()> {
        static SPARE: Spares<Vec<Piece>> = Spares::new();
        let mut pieces = Reused::new(&SPARE);
        lines.version += 1;
        wants.try_for_each(|want| want.divide(lines, &mut pieces))?;
        pieces.sort_unstable_by_key(|piece| piece.route);
        for pieces in pieces.chunk_by(|a, b| a.route == b.route) {
            match pieces[0].route {
                Route::Zeros => {}
                Route::Direct { to, from } => pull(lines, to, from, pieces)?,
                Route::Staged { from } => {
                    Self::stage(lines, from, pieces, fetches)?;
                    continue;
                }
            }
            pieces.iter().for_each(|piece| piece.want.arrive());
        }
        Ok(())
    }

    fn stage(lines: &mut Lines, device: usize, mut pieces: &[Piece], fetches: &mut Vec<Self>) -> Result<()> {
        static SPARE: Spares<Vec<Want>> = Spares::new();
        while !pieces.is_empty() {
            let (mut wants, mut size) = (Reused::new(&SPARE), 0);
            let fills = |piece: &Piece| {
                size += piece.want.words.size;
                size >= LARGEST
            };
            let some;
            (some, pieces) = pieces.split_at(pieces.iter().position(fills).map_or(pieces.len(), |last| last + 1));
            wants.try_extend(some.iter().map(|piece| piece.want.clone()), WHAT)?;
            fetches.room_for(1, WHAT)?;
            let ran = read_replicas(lines, device, some.iter().map(|piece| (piece.source(), piece.want.words)))?;
            lines.watch(device, ran.ticket.clone(), None);
            fetches.push(Self { ran, wants });
        }
        Ok(())
    }

    /// Hands the words to their new devices, if they have reached the host.
    pub fn land(&self, lines: &mut Lines) -> Result<bool> {
        if !self.ran.ticket.wait(Duration::ZERO)? {
            return Ok(false);
        }
        lines.version += 1;
        for (want @ Want { to, words, .. }, slot) in self.wants.iter().zip(self.ran.slots.iter()) {
            let bytes = slot.bytes(self.ran.ticket.output());
            lines.write(to.device, &to.block, words.offset - to.bytes.start, bytes)?;
            want.arrive();
        }
        Ok(true)
    }
}
