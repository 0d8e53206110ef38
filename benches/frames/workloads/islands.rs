//! Independent pairs of buffers, each smoothed by four ping-pong steps of a ring stencil.

use super::{Frame, Settings, Workload, all_floats, dispatch, random};
use crate::case::{Case, Range};
use crate::cuda::{Argument, Launch, Program, sources};

/// The dispatches of one island.
pub const STEPS: u32 = 4;

pub fn workload(settings: &Settings) -> Workload {
    of_size(settings.size(256, 6), settings.size(2048, 300))
}

/// `count` islands of `n` values.
pub fn of_size(count: u32, n: u32) -> Workload {
    let values = random(3, count * n);
    let check = all_floats(values.chunks(n as usize).flat_map(reference).collect(), 1e-5);
    let groups = n.div_ceil(256);
    let launch = |function, rows, (src, dst)| {
        let arguments = vec![Argument::In(src), Argument::Out(dst), Argument::Word(n)];
        Launch { function, grid: [groups, rows], block: [256, 1], arguments }
    };

    let (mut case, mut outputs, mut launches) = (Case::default(), vec![], vec![]);
    let kernel = case.kernel("ring", include_str!("../kernels/islands.wgsl"));
    for island in values.chunks(n as usize) {
        let front = case.buffer("front", island);
        for (src, dst) in ping_pong(front, case.zeros("back", front.size)) {
            case.steps.push(dispatch(kernel, [groups, 1, 1], None, &[("src", src), ("dst", dst)]));
            launches.push(launch("ring", 1, (src, dst)));
        }
        outputs.push(front);
    }

    let mut arena = Case::default();
    let kernel = arena.kernel("ring_batched", include_str!("../kernels/islands_batched.wgsl"));
    let front = arena.buffer("front", &values);
    let steps = ping_pong(front, arena.zeros("back", front.size));
    let step = |(src, dst)| dispatch(kernel, [groups, count, 1], Some(("n", &[n])), &[("src", src), ("dst", dst)]);
    arena.steps = steps.map(step).into();
    let batched = Program::graph(sources::ISLANDS, steps.map(|pair| launch("ring_batched", count, pair)).into());
    let arena = Frame::once(arena, vec![front], check.clone());

    Workload {
        tuned_wgpu: Some(arena.clone()),
        stock_cuda: Some(Program::graph(sources::ISLANDS, launches)),
        tuned_cuda: Some((arena, batched)),
        ..Workload::new(Frame::once(case, outputs, check))
    }
}

pub fn ping_pong(front: Range, back: Range) -> [(Range, Range); STEPS as usize] {
    [(front, back), (back, front), (front, back), (back, front)]
}

pub fn reference(island: &[f32]) -> Vec<f32> {
    let n = island.len();
    (0..STEPS).fold(island.to_vec(), |src, _| {
        (0..n).map(|i| 0.25 * src[(i + n - 1) % n] + 0.5 * src[i] + 0.25 * src[(i + 1) % n]).collect()
    })
}
