//! 32 dispatches of `x[i] = x[i] * a + y[i]`.

use super::{Frame, Settings, Workload, all_floats, dispatch, random};
use crate::case::Case;
use crate::cuda::{Argument, Launch, Program, sources};

/// `chain_fused` in chain.cu has the same number.
const STEPS: usize = 32;
/// Near enough to 1 that every step shows in the result, and below it so that replays stay finite.
const A: f32 = 0.97;

pub fn small(settings: &Settings) -> Workload {
    workload(settings.size(65_536, 1000), None)
}

pub fn large(settings: &Settings) -> Workload {
    workload(settings.size(33_554_432, 16_384), Some(settings.size(32_768, 16)))
}

/// `row` is the number of workgroups at which plain wgpu folds its grid, if it has to.
fn workload(n: u32, row: Option<u32>) -> Workload {
    let (mut values, addends) = (random(1, n), random(2, n));
    let mut case = Case::default();
    let (x, y) = (case.buffer("x", &values), case.buffer("y", &addends));
    for (values, addends) in values.chunks_mut(1024).zip(addends.chunks(1024)) {
        for _ in 0..STEPS {
            values.iter_mut().zip(addends).for_each(|(x, y)| *x = *x * A + y);
        }
    }
    let blank = Frame::once(case, vec![x], all_floats(values, 1e-4));
    let frame = |wgsl: &str, grid, dispatches| {
        let mut frame = blank.clone();
        let kernel = frame.case.kernel("chain", wgsl);
        let step = dispatch(kernel, grid, Some(("params", &[n, A.to_bits()])), &[("x", x), ("y", y)]);
        frame.case.steps = vec![step; dispatches];
        frame
    };
    let groups = n.div_ceil(256);
    let folded = |steps: usize| {
        let row = row.unwrap_or(groups);
        let wgsl = include_str!("../kernels/chain_wgpu.wgsl")
            .replace("ROW", &format!("{}u", row * 256))
            .replace("STEPS", &"value = value * a + add;\n".repeat(steps));
        frame(&wgsl, [row, groups.div_ceil(row), 1], STEPS / steps)
    };
    let cuda = |function, launches| {
        let arguments = vec![Argument::Out(x), Argument::In(y), Argument::Word(A.to_bits()), Argument::Word(n)];
        Program::graph(
            sources::CHAIN,
            vec![Launch { function, grid: [groups, 1], block: [256, 1], arguments }; launches],
        )
    };
    Workload {
        stock_wgpu: row.map(|_| folded(1)),
        tuned_wgpu: Some(folded(STEPS)),
        stock_cuda: Some(cuda("chain_step", STEPS)),
        tuned_cuda: Some((blank.clone(), cuda("chain_fused", 1))),
        ..Workload::new(frame(include_str!("../kernels/chain.wgsl"), [groups, 1, 1], STEPS))
    }
}
