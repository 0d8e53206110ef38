//! Frames that only move bytes: scattered writes of 64 bytes, and one long write or read.

use std::rc::Rc;

use super::{Frame, Settings, Workload, random, readback};
use crate::case::{Case, Range, Submission, Write};

fn bulk_values(settings: &Settings) -> u32 {
    settings.size(64 << 20, 1 << 12)
}

/// A frame without steps that puts random bytes in some ranges. The bytes between them must stay as they were.
fn writing(case: Case, ranges: Vec<Range>) -> Workload {
    let write = |(range, seed): (&Range, u64)| {
        let data = bytemuck::cast_slice(&random(seed, range.size as u32 / 4)).to_vec();
        Write { buffer: range.buffer, offset: range.offset, data }
    };
    let writes: Vec<Write> = ranges.iter().zip(0..).map(write).collect();
    let mut expected: Vec<_> = case.buffers.iter().flat_map(|buffer| buffer.init.as_deref()).map(Vec::from).collect();
    for Write { buffer, offset, data } in &writes {
        expected[*buffer][*offset as usize..][..data.len()].copy_from_slice(data);
    }
    let check = move |outputs: &[Vec<u8>]| if outputs == expected { Ok(()) } else { Err("other bytes arrived".into()) };
    let case = Case { submissions: vec![Submission { writes, expect: vec![] }], ..case };
    Workload::of_copies(Frame { outputs: case.whole_buffers(), case, check: Rc::new(check) })
}

pub fn scattered_writes(settings: &Settings) -> Workload {
    let (case, count, supply) = readback::scattered(settings, 6);
    let mut ranges = Vec::<Range>::new();
    for new in supply {
        // A batch of copies has no order, so none may overlap.
        if ranges.iter().all(|old| old.buffer != new.buffer || old.offset.abs_diff(new.offset) >= new.size) {
            ranges.push(new);
        }
        if ranges.len() == count {
            break;
        }
    }
    writing(case, ranges)
}

pub fn bulk_write(settings: &Settings) -> Workload {
    let mut case = Case::default();
    let all = case.buffer("state", &vec![0.0f32; bulk_values(settings) as usize]);
    writing(case, vec![all])
}

pub fn bulk_read(settings: &Settings) -> Workload {
    let mut case = Case::default();
    let all = case.buffer("state", &random(1, bulk_values(settings)));
    Workload::of_copies(readback::reading(&case, vec![all]))
}
