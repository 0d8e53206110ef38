//! Times compute-bound frames on a pool of two devices beside each device alone, and checks their results.

mod slowdown;

use std::error::Error;
use std::time::{Duration, Instant};

use sinter::{Binding, Buffer, KernelDesc, Plan, PlanOptions, Pool};

const USAGE: &str = "\
usage: pools [--quick] [--slow-down] [--scale N] FIRST SECOND

Prints Markdown tables for the two devices, which are named as in SINTER_DEVICES. Fails if a result is wrong.

  --quick      small sizes, to check the results
  --scale N    N times the work, for a GPU
  --slow-down  also slow the second device to a third in mid-run. This needs Linux, two cores, taskset, and lavapipe
               with LP_NUM_THREADS=0";

const TURNS: u32 = 1000;
const SOURCE: &str = "
    override TURNS: u32;
    @group(0) @binding(0) var<storage, read_write> x: array<u32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        var v = x[id.x] + id.x;
        for (var turn = 0u; turn < TURNS; turn++) { v = (v ^ (v >> 13u)) * 2654435761u + 1u; }
        x[id.x] = v;
    }";

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Frame {
    plan: Plan,
    buffers: Vec<Buffer>,
    runs: u32,
}

impl Frame {
    /// A dispatch and a buffer for each number of workgroups.
    fn new(pool: &Pool, sizes: &[u32], pin: Option<u32>) -> Outcome<Self> {
        let constants = &[("TURNS", TURNS.into())];
        let kernel = pool.kernel(&KernelDesc { label: "hash", wgsl: SOURCE, constants, ..KernelDesc::default() })?;
        let (graph, mut buffers) = (pool.graph("frame"), Vec::new());
        for &groups in sizes {
            let size = 256 * u64::from(groups);
            let buffer =
                pool.buffer_with(&sinter::BufferDesc { label: "x", size, device: pin, ..Default::default() })?;
            graph.run(&kernel, [groups, 1, 1], &[Binding::range("x", buffer.whole())])?;
            buffers.push(buffer);
        }
        Ok(Self { plan: graph.plan(PlanOptions::default())?, buffers, runs: 0 })
    }

    /// Runs it once, and gives the milliseconds.
    fn run(&mut self) -> Outcome<f64> {
        let start = Instant::now();
        self.plan.submit(&[])?.wait(Duration::MAX)?;
        self.runs += 1;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    fn median(&mut self, frames: usize) -> Outcome<f64> {
        Ok(median((0..frames).map(|_| self.run()).collect::<Outcome<_>>()?))
    }

    /// Compares words from all over each buffer with the CPU's.
    fn check(&self) -> Outcome<()> {
        let frame = |v: u32, id: u32| {
            (0..TURNS).fold(v.wrapping_add(id), |v, _| (v ^ v >> 13).wrapping_mul(2_654_435_761).wrapping_add(1))
        };
        for buffer in &self.buffers {
            let run = buffer.whole().read()?;
            run.wait(Duration::MAX)?;
            let words: &[u32] = bytemuck::cast_slice(run.result(0)?);
            let mut sample = (0..words.len()).step_by(words.len().div_ceil(61));
            if let Some(id) = sample.find(|&id| words[id] != (0..self.runs).fold(0, |v, _| frame(v, id as u32))) {
                return Err(format!("word {id} is wrong after {} frames", self.runs).into());
            }
        }
        Ok(())
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Outcome<()> {
    let (mut arguments, mut devices, mut frames, mut scale, mut slows) =
        (std::env::args().skip(1), Vec::new(), 21, 16, false);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--bench" => {}
            "--quick" => (frames, scale) = (3, 1),
            "--slow-down" => slows = true,
            "--scale" => scale *= arguments.next().ok_or(USAGE)?.parse::<u32>()?,
            _ => devices.push(argument),
        }
    }
    let [first, second] = &devices[..] else {
        // Plain `cargo bench` comes here with no devices.
        println!("{USAGE}");
        std::process::exit(if devices.iter().all(|it| it == "--help") { 0 } else { 2 });
    };
    let [first_pool, second_pool, both] =
        [first, second, &format!("{first},{second}")].map(|list| Pool::new(Some(list)));
    let pools = [first_pool?, second_pool?, both?];
    let islands: Vec<u32> = (0..64).map(|island| scale * (1 + island % 7)).collect();
    let large = [("islands", &islands[..]), ("one dispatch", &[256 * scale])];

    println!("Milliseconds per frame.\n\n| Frame | {first} | {second} | Both | Devices used | Over the best alone |");
    println!("|---|---|---|---|---|---|");
    for (name, sizes) in large.into_iter().chain([("small", &[1, 2, 1, 2][..])]) {
        let mut all: Vec<Frame> = pools.iter().map(|pool| Frame::new(pool, sizes, None)).collect::<Outcome<_>>()?;
        // The pools take turns, so that a change in the machine's speed meets them all. The first frame of a turn does
        // not count, since a card takes a while to switch between drivers.
        let (mut times, turn) = ([(); 3].map(|()| Vec::new()), if name == "small" { 20 * frames } else { 3 });
        for _ in 0..frames / 3 {
            for (frame, times) in all.iter_mut().zip(&mut times) {
                times.push(frame.run().and_then(|_| frame.median(turn))?);
            }
        }
        all.iter().try_for_each(Frame::check)?;
        let ([a, b, both], used) = (times.map(median), all[2].plan.stats().devices_used);
        println!("| {name} | {a:.4} | {b:.4} | {both:.4} | {used} | {:.2}× |", a.min(b) / both);
    }
    if slows {
        slowdown::report(&pools[2], &large)?;
    }
    Ok(())
}
