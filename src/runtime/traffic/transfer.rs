//! Moves bytes from one device to another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::gather::read_replicas;
use crate::backend::HeapCopy;
use crate::error::Result;
use crate::plan::Span;
use crate::runtime::order::lines::Lines;
use crate::runtime::resident::replicas::{Replica, span_of};
use crate::runtime::resident::storage::Storage;
use crate::runtime::run::Ran;

/// The most bytes in one piece of a fetch, and roughly in one submission.
const LARGEST: u64 = 64 << 20;

/// Words of a buffer that a replica lacks.
#[derive(Clone)]
pub struct Want {
    pub storage: Arc<Storage>,
    pub to: Arc<Replica>,
    pub words: Span,
}

/// One submission of a fetch.
#[derive(Default)]
struct Staged {
    device: usize,
    size: u64,
    sources: Vec<(Arc<Replica>, Span)>,
    wants: Vec<Want>,
}

/// Words that are leaving one device through the host's memory.
pub struct Fetch {
    ran: Ran,
    /// One for each slot.
    wants: Vec<Want>,
}

impl Fetch {
    /// Sets words on their way. Those that can be copied directly count as having arrived at once.
    pub fn start(lines: &mut Lines, wants: Vec<Want>) -> Result<Vec<Self>> {
        lines.version += 1;
        let mut direct = BTreeMap::<(usize, usize), (Vec<HeapCopy>, Vec<Want>)>::new();
        let mut staged = Vec::<Staged>::new();
        // The sources must not be freed before their copies are queued.
        let mut sources = Vec::new();
        for want in wants {
            let mut replicas = want.storage.replicas.lock();
            want.storage.require_intact(&replicas, want.words)?;
            let (found, zeros) = replicas.sources(want.words);
            zeros.into_iter().for_each(|words| replicas.received(&want.to, words));
            for (from, words) in found {
                if lines.can_pull(want.to.device, from.device) && !from.is_cold() {
                    let (copies, wants) = direct.entry((want.to.device, from.device)).or_default();
                    copies.push(HeapCopy {
                        from: from.block.heap.clone(),
                        from_offset: from.locate(words.offset),
                        to: want.to.block.heap.clone(),
                        to_offset: want.to.locate(words.offset),
                        size: words.size,
                    });
                    wants.push(Want { words, ..want.clone() });
                } else {
                    for start in (words.offset..words.end()).step_by(LARGEST as usize) {
                        let open = staged.iter().rposition(|it| it.device == from.device && it.size < LARGEST);
                        let (index, words) =
                            (open.unwrap_or(staged.len()), span_of(start..words.end().min(start + LARGEST)));
                        staged.extend(open.is_none().then(|| Staged { device: from.device, ..Staged::default() }));
                        staged[index].size += words.size;
                        staged[index].sources.push((from.clone(), words));
                        staged[index].wants.push(Want { words, ..want.clone() });
                    }
                }
                sources.push(from);
            }
        }
        for ((to, from), (copies, wants)) in direct {
            lines.pull(to, from, &copies)?;
            wants.iter().for_each(|want| want.storage.replicas.lock().received(&want.to, want.words));
        }
        let submit = |Staged { device, sources, wants, .. }| {
            let ran = read_replicas(lines, device, &sources)?;
            lines.watch(device, ran.ticket.clone(), None);
            Ok(Self { ran, wants })
        };
        staged.into_iter().map(submit).collect()
    }

    /// Hands the words to their new devices, if they have reached the host.
    pub fn land(&self, lines: &mut Lines) -> Result<bool> {
        if !self.ran.ticket.wait(Duration::ZERO)? {
            return Ok(false);
        }
        lines.version += 1;
        for (Want { storage, to, words }, slot) in self.wants.iter().zip(self.ran.slots.iter()) {
            let bytes = slot.bytes(self.ran.ticket.output());
            lines.write(to.device, &to.block, words.offset - to.bytes.start, bytes)?;
            storage.replicas.lock().received(to, *words);
        }
        Ok(true)
    }
}
