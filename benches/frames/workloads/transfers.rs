//! Frames that only move bytes: scattered writes of 64 bytes, and one long write or read.

use fastrand::Rng;

use super::{Frame, Settings, Workload, random};
use crate::case::{Case, Range, Submission, Write};
use crate::cuda::{Program, Schedule, sources};

const WRITE_SIZE: u64 = 64;

fn bulk_values(settings: &Settings) -> u32 {
    settings.size(64 << 20, 1 << 12)
}

fn with_copies(plain: Frame) -> Workload {
    let copies = Program { source: sources::READBACK, launches: vec![], schedule: Schedule::BatchedCopies };
    Workload { stock_cuda: Some(copies), ..Workload::new(plain) }
}

/// A frame without steps that puts random bytes in some ranges, none of which overlap.
fn writing(case: Case, ranges: Vec<Range>) -> Workload {
    let write = |(range, seed): (&Range, u64)| {
        let data = bytemuck::cast_slice(&random(seed, range.size as u32 / 4)).to_vec();
        Write { buffer: range.buffer, offset: range.offset, data }
    };
    let writes: Vec<Write> = ranges.iter().zip(0..).map(write).collect();
    let expected: Vec<Vec<u8>> = writes.iter().map(|write| write.data.clone()).collect();
    let check = move |outputs: &[Vec<u8>]| if outputs == expected { Ok(()) } else { Err("other bytes arrived".into()) };
    let case = Case { submissions: vec![Submission { writes, expect: vec![] }], ..case };
    with_copies(Frame { case, outputs: ranges, check: std::rc::Rc::new(check) })
}

pub fn scattered_writes(settings: &Settings) -> Workload {
    let (buffers, values, writes) = settings.size((100, 1 << 18, 1000), (5, 1 << 12, 40));
    let (mut case, mut rng) = (Case::default(), Rng::with_seed(6));
    let buffers: Vec<_> = (0..buffers).map(|n| case.buffer("state", &random(100 + n, values))).collect();
    let mut ranges = Vec::<Range>::new();
    while ranges.len() < writes {
        let buffer = buffers[rng.usize(..buffers.len())];
        let new = buffer.part(16 * rng.u64(..=(buffer.size - WRITE_SIZE) / 16), WRITE_SIZE);
        if ranges.iter().all(|old| old.buffer != new.buffer || old.offset.abs_diff(new.offset) >= WRITE_SIZE) {
            ranges.push(new);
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
    with_copies(super::readback::reading(&case, vec![all]))
}
