//! Moves bytes from one device to another: directly between peers, and else through the host's memory.

use std::sync::Arc;
use std::time::Duration;

use super::group::DeviceGroup;
use crate::backend::HeapCopy;
use crate::error::Result;
use crate::order::Order;
use crate::plan::Span;
use crate::reuse::{Reused, Spares};
use crate::runtime::device::Submitted;
use crate::runtime::residency::{Replica, Residency, Storage, read_replicas, span_of};

/// The most bytes in one piece of a transfer, and roughly in one submission.
const LARGEST: u64 = 64 << 20;

/// Words of a buffer that a replica lacks.
#[derive(Clone)]
pub struct Request {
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

/// Requested words that have one source, which must not be freed before their copy is queued.
struct Piece {
    request: Request,
    source: Option<Arc<Replica>>,
    route: Route,
}

impl Piece {
    fn source(&self) -> &Replica {
        self.source.as_ref().expect("only zeros have no source")
    }
}

impl Request {
    fn divide(&self, group: &DeviceGroup, pieces: &mut Vec<Piece>) -> Result<()> {
        let (replicas, to) = (self.storage.replicas.lock(), self.to.device);
        self.storage.require_intact(&replicas, self.words)?;
        for (source, words) in replicas.sources(self.words) {
            let route = match source {
                None => Route::Zeros,
                Some(it) if group.has_peer_access(to, it.device) && !it.is_cold() && self.storage.image.is_none() => {
                    Route::Direct { to, from: it.device }
                }
                Some(it) => Route::Staged { from: it.device },
            };
            let piece = |start: u64| {
                let request = Request { words: span_of(start..words.end().min(start + LARGEST)), ..self.clone() };
                Piece { request, source: source.cloned(), route }
            };
            pieces.extend((words.offset..words.end()).step_by(LARGEST as usize).map(piece));
        }
        Ok(())
    }

    fn mark_received(&self) {
        self.storage.replicas.lock().received(&self.to, self.words);
    }
}

fn copy_from_peer(residency: &mut Residency, to: usize, from: usize, pieces: &[Piece]) -> Result<()> {
    static SPARE: Spares<Vec<HeapCopy>> = Spares::new();
    let copy = |piece: &Piece| {
        let (from, Request { to, words, .. }) = (piece.source(), &piece.request);
        HeapCopy {
            from: from.block.heap.clone(),
            from_offset: from.locate(words.offset),
            to: to.block.heap.clone(),
            to_offset: to.locate(words.offset),
            size: words.size,
        }
    };
    let mut copies = Reused::new(&SPARE);
    copies.extend(pieces.iter().map(copy));
    [to, from].into_iter().try_for_each(|device| residency.queues[device].flush())?;
    let (to, from) = (&residency.devices[to], &residency.devices[from]);
    to.driver.pull(&*from.driver, &copies).map_err(|fault| fault.at(to.info()))
}

/// Words that are leaving one device through the host's memory.
pub struct StagedTransfer {
    readback: Submitted,
    /// One for each slot.
    requests: Reused<Request>,
}

impl StagedTransfer {
    /// Sets words on their way, and adds to `staged`. Those that can be copied directly count as having arrived at
    /// once.
    pub fn start(
        residency: &mut Residency,
        group: &mut DeviceGroup,
        mut requests: impl Iterator<Item = Request>,
        staged: &mut Vec<Self>,
    ) -> Result<()> {
        static SPARE: Spares<Vec<Piece>> = Spares::new();
        let mut pieces = Reused::new(&SPARE);
        residency.version += 1;
        requests.try_for_each(|request| request.divide(group, &mut pieces))?;
        pieces.order_in_place(|piece| piece.route);
        for pieces in pieces.chunk_by(|a, b| a.route == b.route) {
            match pieces[0].route {
                Route::Zeros => {}
                Route::Direct { to, from } => copy_from_peer(residency, to, from, pieces)?,
                Route::Staged { from } => {
                    Self::stage(residency, group, from, pieces, staged)?;
                    continue;
                }
            }
            pieces.iter().for_each(|piece| piece.request.mark_received());
        }
        Ok(())
    }

    fn stage(
        residency: &mut Residency,
        group: &mut DeviceGroup,
        device: usize,
        mut pieces: &[Piece],
        staged: &mut Vec<Self>,
    ) -> Result<()> {
        static SPARE: Spares<Vec<Request>> = Spares::new();
        while !pieces.is_empty() {
            let (mut requests, mut size) = (Reused::new(&SPARE), 0);
            let fills = |piece: &Piece| {
                size += piece.request.words.size;
                size >= LARGEST
            };
            let some;
            (some, pieces) = pieces.split_at(pieces.iter().position(fills).map_or(pieces.len(), |last| last + 1));
            requests.extend(some.iter().map(|piece| piece.request.clone()));
            let readback =
                read_replicas(residency, device, some.iter().map(|piece| (piece.source(), piece.request.words)))?;
            group.watch(&readback, None);
            staged.push(Self { readback, requests });
        }
        Ok(())
    }

    /// Hands the words to their new devices, if they have reached the host.
    pub fn try_to_finish(&self, residency: &mut Residency) -> Result<bool> {
        if !self.readback.fence.wait(Duration::ZERO)? {
            return Ok(false);
        }
        residency.version += 1;
        for (request @ Request { to, words, .. }, slot) in self.requests.iter().zip(self.readback.slots.iter()) {
            let bytes = slot.bytes(self.readback.fence.output());
            residency.queues[to.device].write(&to.block, words.offset - to.bytes.start, bytes)?;
            request.mark_received();
        }
        Ok(true)
    }
}
