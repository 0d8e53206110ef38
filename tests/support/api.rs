//! Short ways to say what every test needs.

#![allow(dead_code, reason = "each suite uses a part")]

use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use naga::valid::Capabilities;
use sinter::{Binding, Buffer, Dispatch, Graph, Kernel, KernelDesc, Level, Log, PlanOptions, Pool, PoolOptions, Run};

/// Shared, so that the tests also use one pool from several threads at once.
pub static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let pool = Pool::new(None).unwrap();
    if crate::COUNTS_LAUNCHES && pool.devices().len() > 1 {
        Pool::new(Some(&pool.devices()[0].id())).unwrap()
    } else {
        pool
    }
});

/// A new pool that has the shared pool's first device `count` times.
pub fn logical_devices(count: usize) -> Pool {
    Pool::new(Some(&vec![POOL.devices()[0].id(); count].join(","))).unwrap()
}

pub const DEFAULT: PlanOptions =
    PlanOptions { no_fusion: false, no_compile: false, eager: false, frozen: false, in_background: false };
pub const UNFUSED: PlanOptions = PlanOptions { no_fusion: true, ..DEFAULT };
pub const EAGER: PlanOptions = PlanOptions { eager: true, ..DEFAULT };

/// `dst[i] = dst[i] * 3 + src[i] + i`, in workgroups of 64.
pub const MIX: &str = "
    @group(0) @binding(0) var<storage, read> src: array<u32>;
    @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        dst[id.x] = dst[id.x] * 3u + src[id.x] + id.x;
    }";

/// What [`MIX`] does, given enough workgroups.
pub fn mix(dst: &mut [u32], src: &[u32]) {
    for (i, word) in dst.iter_mut().enumerate() {
        *word = word.wrapping_mul(3).wrapping_add(src.get(i).copied().unwrap_or(0)).wrapping_add(i as u32);
    }
}

pub fn kernel(pool: &Pool, wgsl: &str) -> Kernel {
    pool.kernel(&KernelDesc { label: "test.wgsl", wgsl, ..Default::default() }).unwrap()
}

pub fn buffer(pool: &Pool, words: &[u32]) -> Buffer {
    pool.buffer("words", 4 * words.len() as u64, Some(bytemuck::cast_slice(words))).unwrap()
}

pub fn zeros(pool: &Pool, words: usize) -> Buffer {
    pool.buffer("zeros", 4 * words as u64, None).unwrap()
}

/// What [`Graph::run`] records, for a test to change a field of.
pub fn direct<'a>(kernel: &'a Kernel, groups: [u32; 3], bindings: &'a [Binding<'a>]) -> Dispatch<'a> {
    Dispatch { label: None, kernel, bindings, groups, indirect: None, no_fusion: false, device: None }
}

pub fn finished(run: Run) -> Run {
    run.wait(Duration::from_secs(600)).unwrap();
    run
}

pub fn run(graph: &Graph, options: PlanOptions) -> Run {
    finished(graph.plan(options).unwrap().submit(&[]).unwrap())
}

pub fn result(run: &Run, slot: u32) -> &[u32] {
    bytemuck::cast_slice(run.result(slot).unwrap())
}

pub fn contents(buffer: &Buffer) -> Vec<u32> {
    result(&finished(buffer.whole().read().unwrap()), 0).to_vec()
}

/// Saves a plan's frame as it is now, and opens the file in a pool.
pub fn captured(pool: &Pool, plan: &sinter::Plan) -> sinter::Capture {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    sinter::Capture::save(plan, &file, Duration::from_secs(600)).unwrap();
    pool.open_capture(&file, None).unwrap()
}

/// Whether something comes to hold within two minutes.
pub fn comes_to_hold(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(120) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

pub type Lines = Arc<Mutex<Vec<(Level, String)>>>;

/// A new pool on the shared pool's first device, and the lines of its log.
pub fn logging_pool(options: PoolOptions<'_>) -> (Pool, Lines) {
    let (lines, device) = (Lines::default(), POOL.devices()[0].id());
    let kept = lines.clone();
    let log: Log = Arc::new(move |level, line| kept.lock().unwrap().push((level, line.to_owned())));
    (Pool::with_options(&PoolOptions { devices: Some(&device), log: Some(log), ..options }).unwrap(), lines)
}

const SKIPPED: &str = "skipped in ";

/// Writes a line past the harness, which hides what a passing test prints.
fn announce(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Says that the calling test, or a part of it, cannot run here.
pub fn skip(why: impl Display) {
    announce(&format!("{SKIPPED}{}: {why}", std::thread::current().name().unwrap_or("a test")));
}

/// Whether the first device has `features`. If not, says that the test is skipped.
pub fn has(features: Capabilities) -> bool {
    let device = &POOL.devices()[0];
    let missing = features - device.target.features;
    if !missing.is_empty() {
        skip(format!("{} lacks {missing:?}", device.name));
    }
    missing.is_empty()
}

/// Tells whether the calling test has its process to itself. If it has not, this runs it in one.
pub fn is_alone() -> bool {
    // It is told by an argument that names no test, since some tools keep new variables from a child process.
    const ALONE: &str = "alone";
    if std::env::args().any(|argument| argument == ALONE) {
        return true;
    }
    let (test, mut command) = (std::thread::current(), std::process::Command::new(std::env::current_exe().unwrap()));
    command.args([test.name().unwrap(), ALONE, "--exact", "--nocapture"]);
    // Debug builds of wgpu capture backtraces if they may, and a counting allocator's own capture would wait for that.
    let output = command.env("RUST_LIB_BACKTRACE", "0").output().unwrap();
    let [report, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    eprint!("{report}{notes}");
    notes.lines().filter(|line| line.starts_with(SKIPPED)).for_each(announce);
    // A crash or a leak that is found as the process ends comes after the report.
    assert!(output.status.success() && report.contains("ok. 1 passed"), "its process ended with {}", output.status);
    false
}
