//! Works out what a case must give by running its steps one after another on the CPU. It uses nothing from sinter.

mod arithmetic;
mod machine;
mod races;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::case::{Case, Dispatch, Outcome, Repeat, Source, Span, Step};

/// The most invocations in one indirect dispatch.
const MAX_INVOCATIONS: u128 = 20_000;
/// A generator chooses direct counts itself, and needs so many to reach blocks.
const MAX_DIRECT_INVOCATIONS: u128 = 1 << 17;

/// Why a dispatch is no use as a test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Its result depends on the order of its invocations.
    Race,
    /// A binding that it writes overlaps another.
    Overlap,
    /// It has too many invocations, or they loop for too long.
    TooLong,
}

/// Fails with the number of the first step that has a fault in any frame.
pub fn run(case: &Case) -> Result<Outcome, (usize, Fault)> {
    // Overlaps are refused when a step is recorded, even if it never runs.
    if let Some(number) = case.steps.iter().position(|step| matches!(step, Step::Dispatch(step) if overlaps(step))) {
        return Err((number, Fault::Overlap));
    }
    let (mut buffers, mut reads) = (case.buffers.clone(), Vec::new());
    let scratch = || (0..case.buffers.len()).filter(|&buffer| case.scratch[buffer]);
    for frame in &case.frames {
        scratch().for_each(|buffer| buffers[buffer].fill(0));
        for write in frame.before.iter().chain(&frame.with) {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut buffers[write.buffer]);
            bytes[write.offset..][..write.bytes.len()].copy_from_slice(&write.bytes);
        }
        let mut slots = Vec::new();
        steps(case, 0..case.steps.len(), &case.repeats, &mut buffers, &mut slots)?;
        reads.push(slots);
    }
    scratch().for_each(|buffer| buffers[buffer].clear());
    Ok(Outcome { reads, buffers })
}

fn steps(
    case: &Case,
    numbers: Range<usize>,
    repeats: &[Repeat],
    buffers: &mut [Vec<u32>],
    slots: &mut Vec<Vec<u8>>,
) -> Result<(), (usize, Fault)> {
    if let [repeat, inner @ ..] = repeats {
        steps(case, numbers.start..repeat.steps.start, &[], buffers, slots)?;
        for _ in 0..repeat.most {
            if buffers[repeat.condition.buffer][repeat.condition.start] == 0 {
                break;
            }
            steps(case, repeat.steps.clone(), inner, buffers, slots)?;
        }
        return steps(case, repeat.steps.end..numbers.end, &[], buffers, slots);
    }
    numbers
        .into_iter()
        .try_for_each(|number| step(&case.steps[number], buffers, slots).map_err(|fault| (number, fault)))
}

/// Runs one step. A read adds a slot.
pub fn step(step: &Step, buffers: &mut [Vec<u32>], slots: &mut Vec<Vec<u8>>) -> Result<(), Fault> {
    match step {
        Step::Dispatch(step) => dispatch(step, buffers)?,
        Step::Copy { to, from } => {
            let words = buffers[from.buffer][from.words()].to_vec();
            buffers[to.buffer][to.words()].copy_from_slice(&words);
        }
        Step::Fill { to, word } => buffers[to.buffer][to.words()].fill(*word),
        Step::Read { buffer, bytes } => {
            slots.push(bytemuck::cast_slice::<_, u8>(&buffers[*buffer])[bytes.clone()].to_vec());
        }
    }
    Ok(())
}

/// The bindings that are buffers: each one's number, its span, and whether it is written.
fn spans(dispatch: &Dispatch) -> Vec<(usize, Span, bool)> {
    let spans = dispatch.program.kernel.bindings().zip(&dispatch.sources).enumerate();
    let spans = spans.filter_map(|(number, (variable, source))| match source {
        Source::Span(span) => Some((number, *span, variable.written)),
        Source::Inline(_) => None,
    });
    spans.collect()
}

pub fn overlaps(dispatch: &Dispatch) -> bool {
    let spans = spans(dispatch);
    spans.iter().any(|&(number, span, written)| {
        written && spans.iter().any(|other| other.0 != number && other.1.overlaps(span))
    })
}

fn dispatch(dispatch: &Dispatch, buffers: &mut [Vec<u32>]) -> Result<(), Fault> {
    let (kernel, spans) = (&dispatch.program.kernel, spans(dispatch));
    let written = || spans.iter().filter(|(.., written)| *written);
    let groups = dispatch.indirect.map_or(dispatch.groups, |counts| {
        let bound = if dispatch.groups == [0; 3] { [u32::MAX; 3] } else { dispatch.groups };
        [0, 1, 2].map(|axis| buffers[counts.buffer][counts.start + axis].min(bound[axis]))
    });
    let sides = groups.iter().chain(&kernel.workgroup_size);
    let most = if dispatch.indirect.is_some() { MAX_INVOCATIONS } else { MAX_DIRECT_INVOCATIONS };
    if sides.map(|&side| u128::from(side.max(1))).product::<u128>() > most {
        return Err(Fault::TooLong);
    }

    // Written bindings overlap nothing, so each binding can work on a copy of its words.
    let contents = dispatch.sources.iter().map(|source| match source {
        Source::Span(span) => buffers[span.buffer][span.words()].to_vec(),
        Source::Inline(words) => words.clone(),
    });
    let contents = machine::run(kernel, groups, contents.collect())?;
    for (number, span, _) in written() {
        buffers[span.buffer][span.words()].copy_from_slice(&contents[*number]);
    }
    Ok(())
}
