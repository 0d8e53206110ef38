//! Scattered reads of 64 bytes from many buffers.

use fastrand::Rng;

use super::{Frame, Settings, Workload, random};
use crate::case::{Case, Expect, Range, Step, Submission};
use crate::cuda::{Argument, Launch, Program, sources};

/// The bytes of one scattered range.
const SIZE: u64 = 64;

/// Buffers of random values, how many scattered ranges a frame has, and an endless supply of those.
pub fn scattered(settings: &Settings, seed: u64) -> (Case, usize, impl Iterator<Item = Range> + use<>) {
    let (buffers, values, count) = settings.size((100, 1 << 18, 1000), (5, 1 << 12, 40));
    let (mut case, mut rng) = (Case::default(), Rng::with_seed(seed));
    let buffers: Vec<_> = (0..buffers).map(|n| case.buffer("state", &random(100 + n, values))).collect();
    let ranges = std::iter::repeat_with(move || {
        let buffer = buffers[rng.usize(..buffers.len())];
        buffer.part(16 * rng.u64(..=(buffer.size - SIZE) / 16), SIZE)
    });
    (case, count, ranges)
}

pub fn workload(settings: &Settings) -> Workload {
    let (case, count, ranges) = scattered(settings, 5);
    let (plain, reads) = (reading(&case, ranges.take(count).collect()), count as u32);
    let arguments = vec![Argument::ReadSources, Argument::ReadResults, Argument::Word(reads)];
    let gather = Launch { function: "gather", grid: [(4 * reads).div_ceil(256), 1], block: [256, 1], arguments };
    Workload {
        // A floor: as many bytes, in one copy.
        tuned_wgpu: Some(reading(&case, vec![Range { buffer: 0, offset: 0, size: u64::from(reads) * SIZE }])),
        tuned_cuda: Some((plain.clone(), Program::graph(sources::READBACK, vec![gather]))),
        ..Workload::of_copies(plain)
    }
}

pub fn reading(case: &Case, reads: Vec<Range>) -> Frame {
    let expect = reads.iter().map(|read| {
        let bytes = case.buffers[read.buffer].init.as_deref().expect("the buffers hold random data");
        Expect::Bytes(bytes[read.offset as usize..][..read.size as usize].to_vec())
    });
    let submissions = vec![Submission { writes: vec![], expect: expect.collect() }];
    Frame::self_checking(Case { steps: reads.into_iter().map(Step::Read).collect(), submissions, ..case.clone() })
}
