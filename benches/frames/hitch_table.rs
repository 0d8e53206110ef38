//! The table of what submits cost on a device that is never idle, while another thread compiles.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use sinter::{Binding, KernelDesc, PlanOptions, Pool, Write};

use crate::platform::Platform;
use crate::report::{Report, header, row};
use crate::workloads::Settings;

const IN_FLIGHT: usize = 3;
const PATIENCE: Duration = Duration::from_secs(120);

/// Steps a random generator as often as the second word says.
fn source(term: u32) -> String {
    format!(
        "@group(0) @binding(0) var<storage, read_write> words: array<u32, 2>;
        @compute @workgroup_size(1) fn main() {{
            var state = words[0];
            for (var turn = words[1]; turn > 0u; turn--) {{ state = (state ^ (state >> 15u)) * 747796405u + {term}u; }}
            words[0] = state;
        }}"
    )
}

pub fn print(platform: &Platform, settings: &Settings, report: &mut Report) {
    println!("Microseconds in a submit, with {IN_FLIGHT} long frames in flight.\n");
    header(&["Another thread", "Frame", "Submits", "Median", "Longest", "Target", "Result"]);
    let what = format!("{}, hitches", platform.backend.name());
    report.attempt(&what, || measure(&platform.device.id, settings)).into_iter().flatten().for_each(
        |(work, frame, mut times)| {
            times.sort_by(f64::total_cmp);
            let figures = [frame, times.len() as f64, times[times.len() / 2], times[times.len() - 1]];
            let [a, b, c, d] = figures.map(|it| format!("{it:.0}"));
            row(&[work, &a, &b, &c, &d, "Under a tenth of a frame", report.verdict(Some(figures[3] < frame / 10.0))]);
        },
    );
    println!();
}

/// For each kind of other work: its name, the mean time of a frame, and that of each submit.
fn measure(device: &str, settings: &Settings) -> [(&'static str, f64, Vec<f64>); 2] {
    let (pool, turns) = (Pool::new(Some(device)).unwrap(), settings.size(1_000_000u32, 100));
    let kernel = |term| pool.kernel(&KernelDesc { wgsl: &source(term), ..KernelDesc::default() }).unwrap();
    let (words, graph) = (pool.buffer("words", 8, None).unwrap(), pool.graph("frame"));
    graph.run(&kernel(0), [1; 3], &[Binding::range("words", words.whole())]).unwrap();
    graph.read(&words.range(0, 4)).unwrap();
    let (plan, start) = (graph.plan(PlanOptions::default()).unwrap(), [7, turns]);
    let expected = (0..turns).fold(start[0], |state, _| (state ^ (state >> 15)).wrapping_mul(747_796_405));

    let mut runs = VecDeque::new();
    let mut frame = || {
        let began = Instant::now();
        runs.push_back(
            plan.submit(&[Write { buffer: &words, offset: 0, data: bytemuck::cast_slice(&start) }]).unwrap(),
        );
        let time = began.elapsed().as_secs_f64() * 1e6;
        if let Some(run) = (runs.len() == IN_FLIGHT).then(|| runs.pop_front()).flatten() {
            run.wait(PATIENCE).unwrap();
            assert_eq!(run.result(0).unwrap(), expected.to_le_bytes(), "wrong result");
        }
        time
    };
    (0..4 * IN_FLIGHT).for_each(|_| _ = frame());
    let sleep = || thread::sleep(Duration::from_millis(settings.size(1000, 1)));
    let compile = || (1..=settings.size(20, 2)).for_each(|term| drop(kernel(term)));
    let all: [(_, &(dyn Fn() + Sync)); 2] = [("Sleeps", &sleep), ("Creates kernels", &compile)];
    all.map(|(name, work)| {
        thread::scope(|scope| {
            let (began, other, mut times) = (Instant::now(), scope.spawn(work), vec![frame()]);
            while !other.is_finished() {
                times.push(frame());
            }
            (name, began.elapsed().as_secs_f64() * 1e6 / times.len() as f64, times)
        })
    })
}
