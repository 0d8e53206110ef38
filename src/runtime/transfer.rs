//! Moves bytes from one device to another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::lines::Lines;
use super::replicas::{Replica, span_of};
use super::storage::Storage;
use crate::backend::{Download, HeapCopy, Submission, Ticket};
use crate::error::Result;
use crate::plan::Span;

/// The most bytes in one piece of a fetch, and roughly in one submission.
const LARGEST: u64 = 64 << 20;

/// Downloads from one device, one after another in the output.
#[derive(Default)]
struct Downloads(Vec<Download>);

impl Downloads {
    fn size(&self) -> u64 {
        self.0.last().map_or(0, |last| last.output_offset + last.size)
    }

    /// Gives the place of the words in the output.
    fn add(&mut self, from: &Replica, words: Span) -> u64 {
        let (heap, output_offset) = (from.block.heap.clone(), self.size());
        self.0.push(Download { heap, offset: from.locate(words.offset), size: words.size, output_offset });
        output_offset
    }

    fn submit(&self, lines: &mut Lines, device: usize) -> Result<Ticket> {
        lines.submit(device, Submission { downloads: &self.0, output_size: self.size(), ..Submission::default() })
    }
}

/// Words of a buffer that a replica lacks.
#[derive(Clone)]
pub struct Want {
    pub storage: Arc<Storage>,
    pub to: Arc<Replica>,
    pub words: Span,
}

/// Words that are leaving one device through the host's memory.
pub struct Fetch {
    ticket: Ticket,
    /// In the order of the output.
    wants: Vec<Want>,
}

impl Fetch {
    /// Sets words on their way. Those that can be copied directly count as having arrived at once.
    pub fn start(lines: &mut Lines, wants: Vec<Want>) -> Result<Vec<Self>> {
        lines.version += 1;
        let mut direct = BTreeMap::<(usize, usize), (Vec<HeapCopy>, Vec<Want>)>::new();
        let mut staged = Vec::<(usize, Downloads, Vec<Want>)>::new();
        // The sources must not be freed before their copies are queued.
        let mut sources = Vec::new();
        for want in wants {
            // No copy command reaches a cold buffer, so it comes back first.
            let (found, _) = want.storage.replicas.lock().sources(want.words);
            let cold: Vec<_> = found
                .into_iter()
                .filter(|(from, _)| from.is_cold())
                .map(|(from, _)| (from.device, from.bytes.clone()))
                .collect();
            for (device, bytes) in cold {
                sources.push(want.storage.provide(lines, device, bytes)?);
            }
            let mut replicas = want.storage.replicas.lock();
            let (found, zeros) = replicas.sources(want.words);
            zeros.into_iter().for_each(|words| replicas.received(&want.to, words));
            for (from, words) in found {
                if lines.can_pull(want.to.device, from.device) {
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
                        let open =
                            staged.iter().rposition(|(device, all, _)| *device == from.device && all.size() < LARGEST);
                        let index = open.unwrap_or(staged.len());
                        staged.extend(open.is_none().then(|| (from.device, Downloads::default(), Vec::new())));
                        let words = span_of(start..words.end().min(start + LARGEST));
                        staged[index].1.add(&from, words);
                        staged[index].2.push(Want { words, ..want.clone() });
                    }
                }
                sources.push(from);
            }
        }
        for ((to, from), (copies, wants)) in direct {
            lines.pull(to, from, &copies)?;
            wants.iter().for_each(|want| want.storage.replicas.lock().received(&want.to, want.words));
        }
        let submit = |(device, downloads, wants): (usize, Downloads, Vec<Want>)| {
            let ticket = downloads.submit(lines, device)?;
            lines.watch(device, ticket.clone(), None);
            Ok(Self { ticket, wants })
        };
        staged.into_iter().map(submit).collect()
    }

    /// Hands the words to their new devices, if they have reached the host.
    pub fn land(&self, lines: &mut Lines) -> Result<bool> {
        if !self.ticket.wait(Duration::ZERO)? {
            return Ok(false);
        }
        let mut output = self.ticket.output();
        lines.version += 1;
        for Want { storage, to, words } in &self.wants {
            let (bytes, rest) = output.split_at(words.size as usize);
            lines.write(to.device, &to.block, words.offset - to.bytes.start, bytes)?;
            storage.replicas.lock().received(to, *words);
            output = rest;
        }
        Ok(true)
    }
}
