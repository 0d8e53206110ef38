//! Which steps' data can reach some bytes, or some steps, within one run.
//!
//! One sweep from the last step to the first carries the set of bytes that are still *needed*. A step that may write
//! one of them is in the lineage, and what it reads is needed in turn.

use super::bytes::Bytes;
use super::host_memory::{Job, Size};
use super::recording::{Dispatch, Recording, Source, Span, Step, When, volume};
use crate::error::Result;

/// Those of `steps` that are `seeds`, or whose data can reach a seed or the bytes of `at_end` after the last step.
/// All three lists rise.
pub fn lineage(recording: &Recording, steps: &[u32], seeds: &[u32], at_end: Option<Span>) -> Result<Vec<u32>> {
    Job::Searching.require_memory(Size::of_recording(recording))?;
    let (mut needed, mut found) = (Bytes::default(), steps.to_vec());
    at_end.into_iter().for_each(|span| needed.insert(span));
    sweep(recording, &mut found, needed, |index, _| seeds.binary_search(&index).is_ok());
    Ok(found)
}

/// Removes from `steps` those whose output neither a read nor the buffers that are kept after the frame can show.
/// Repeats stay, and so do dispatches that are kept out of fusion.
pub fn drop_unobservable(recording: &Recording, steps: &mut Vec<u32>) {
    let stays = |step: &Step| match step {
        Step::Dispatch(dispatch) => dispatch.alone,
        Step::Copy { .. } | Step::Fill { .. } => false,
        Step::Read { .. } | Step::Repeat { .. } => true,
    };
    let step = |index: &u32| &recording.steps[*index as usize];
    let mut scratch = (0..).zip(&recording.buffers).filter(|(_, facts)| facts.scratch).peekable();
    if scratch.peek().is_some() || steps.iter().map(step).any(|it| matches!(it, Step::Copy { .. } | Step::Fill { .. }))
    {
        let mut kept = Bytes::everything();
        scratch.for_each(|(buffer, _)| _ = kept.remove(Span { buffer, offset: 0, size: u64::MAX }));
        sweep(recording, steps, kept, |_, step| stays(step));
    } else {
        // Nothing is overwritten for certain, so every byte that is written can be observed.
        steps.retain(|index| match step(index) {
            Step::Dispatch(dispatch) if !dispatch.alone => written(recording, dispatch).next().is_some(),
            _ => true,
        });
    }
}

fn sweep(recording: &Recording, steps: &mut Vec<u32>, mut needed: Bytes, is_seed: impl Fn(u32, &Step) -> bool) {
    steps.reverse();
    steps.retain(|&index| {
        let step = &recording.steps[index as usize];
        step_back(recording, step, is_seed(index, step), &mut needed)
    });
    steps.reverse();
}

/// The ranges of buffers that a dispatch binds, and whether it reads and whether it writes each.
fn bound<'r>(recording: &'r Recording, dispatch: &Dispatch) -> impl Iterator<Item = (Span, bool, bool)> + use<'r> {
    let (bindings, runs) = (&recording.kernels[dispatch.kernel as usize].bindings, volume(dispatch.groups) > 0);
    recording.sources_of(dispatch).iter().zip(bindings).filter_map(move |(source, binding)| match *source {
        Source::Buffer(span) if runs && span.size > 0 => Some((span, binding.reads, binding.writes)),
        _ => None,
    })
}

fn written<'r>(recording: &'r Recording, dispatch: &Dispatch) -> impl Iterator<Item = Span> + use<'r> {
    bound(recording, dispatch).filter_map(|(span, _, writes)| writes.then_some(span))
}

/// Turns what is needed after a step into what is needed before it, and says whether the step is in the lineage. A
/// `seed` is, and needs all that it reads.
fn step_back(recording: &Recording, step: &Step, seed: bool, needed: &mut Bytes) -> bool {
    match *step {
        // It may write any byte of its written ranges, but need not, so what was there before can still show.
        Step::Dispatch(ref dispatch) => {
            let reaches = seed || written(recording, dispatch).any(|span| needed.overlaps(span));
            if reaches {
                let read = bound(recording, dispatch).filter_map(|(span, reads, _)| reads.then_some(span));
                read.chain(dispatch.indirect).for_each(|span| needed.insert(span));
            }
            reaches
        }
        Step::Fill { to, when: When::ALWAYS, .. } => needed.remove(to) || seed,
        Step::Fill { to, .. } => needed.overlaps(to) || seed,
        Step::Copy { to, from, when } => {
            let parts: Vec<_> = needed.within(to).collect();
            if when == When::ALWAYS {
                needed.remove(to);
            }
            for part in if seed { std::slice::from_ref(&to) } else { &parts } {
                needed.insert(Span { offset: from.offset + (part.offset - to.offset), size: part.size, ..from });
            }
            seed || !parts.is_empty()
        }
        Step::Read { .. } => {
            if seed {
                recording.visit_spans(step, &mut |span, _| needed.insert(span));
            }
            seed
        }
        // Any turn may be the last, so nothing stops being needed. Each turn back follows only the bytes that are new.
        Step::Repeat { ref body, most, condition, .. } => {
            let (mut new, mut reaches) = (Bytes::default(), seed);
            recording.visit_spans(step, &mut |span, writes| {
                if writes {
                    needed.within(span).for_each(|part| new.insert(part));
                }
            });
            for _ in 0..most {
                let back = |reaches, inner| step_back(recording, inner, seed, &mut new) || reaches;
                if !body.iter().rev().fold(false, back) {
                    break;
                }
                reaches = true;
                new.insert(condition);
                // A seed's first turn has needed all that it reads.
                let Some(newer) = needed.absorb(new).filter(|_| !seed) else { break };
                new = newer;
            }
            reaches
        }
    }
}
