//! Scattered reads of 64 bytes from many buffers.

use fastrand::Rng;

use super::{Frame, Settings, Workload, random};
use crate::case::{Case, Expect, Range, Step, Submission};
use crate::cuda::{Argument, Launch, Program, Schedule, sources};

const READ_SIZE: u64 = 64;

pub fn workload(settings: &Settings) -> Workload {
    let (buffers, values, reads) = settings.size((100, 1 << 18, 1000), (5, 1 << 12, 40));
    let mut case = Case::default();
    let buffers: Vec<_> = (0..buffers).map(|n| case.buffer("state", &random(100 + n, values))).collect();
    let mut rng = Rng::with_seed(5);
    let scattered = (0..reads).map(|_| {
        let buffer = buffers[rng.usize(..buffers.len())];
        buffer.part(16 * rng.u64(..=(buffer.size - READ_SIZE) / 16), READ_SIZE)
    });
    let plain = reading(&case, scattered.collect());
    let arguments = vec![Argument::ReadSources, Argument::ReadResults, Argument::Word(reads)];
    let gather = Launch { function: "gather", grid: [(4 * reads).div_ceil(256), 1], block: [256, 1], arguments };
    Workload {
        // A floor: as many bytes, in one copy.
        tuned_wgpu: Some(reading(&case, vec![buffers[0].part(0, u64::from(reads) * READ_SIZE)])),
        stock_cuda: Some(Program { source: sources::READBACK, launches: vec![], schedule: Schedule::BatchedCopies }),
        tuned_cuda: Some((plain.clone(), Program::graph(sources::READBACK, vec![gather]))),
        ..Workload::new(plain)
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
