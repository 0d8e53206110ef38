//! The table of what is held after many frames of making, resizing and releasing buffers and plans.

use std::time::Duration;

use sinter::{Binding, Buffer, KernelDesc, PlanOptions, Pool, Write};

use crate::platform::Platform;
use crate::report::{Report, header, row};
use crate::workloads::Settings;

const COUNT: &str = "
    @group(0) @binding(0) var<storage, read_write> words: array<u32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { words[id.x] += 1u; }";

pub fn print(platform: &Platform, settings: &Settings, report: &mut Report) {
    println!("KiB held while every frame resizes a buffer and makes a new plan.\n");
    header(&[
        "After frame",
        "Resident set",
        "Least heap in use",
        "Device memory",
        "In use, beyond the buffers",
        "Staging",
    ]);
    let what = format!("{}, churn", platform.backend.name());
    let rows = report.attempt(&what, || churn(&platform.device.id, settings.size(100_000, 50)));
    // The first fifth warms up. The heap's own slack is allowed for.
    let slack = [2048, 256, 0, 64, 64];
    let is_flat = rows.map(|rows| (0..slack.len()).all(|column| rows[4][column] <= rows[0][column] + slack[column]));
    println!("\nFlat: {}\n", report.verdict(is_flat));
}

/// In bytes, on Linux.
fn resident_set() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The bytes that glibc has handed out, to drivers too. The resident set also has the free memory that glibc keeps.
fn heap_in_use() -> Option<u64> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: it has no conditions.
        let heap = unsafe { libc::mallinfo2() };
        Some((heap.uordblks + heap.hblkhd) as u64)
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    None
}

fn churn(device: &str, frames: u32) -> Vec<[u64; 5]> {
    let (pool, mut random) = (Pool::new(Some(device)).unwrap(), fastrand::Rng::with_seed(11));
    let kernel = pool.kernel(&KernelDesc { wgsl: COUNT, ..KernelDesc::default() }).unwrap();
    // Each buffer, and how often its words have been counted up.
    let mut buffers: Vec<(Buffer, u32)> = (0..8).map(|_| (pool.buffer("", 256, None).unwrap(), 0)).collect();
    let (mut rows, mut least_heap) = (Vec::new(), u64::MAX);
    for frame in 1..=frames {
        let size = 256 + 4 * random.u64(..if frame % 64 == 0 { 4 << 20 } else { 1 << 16 });
        let (graph, resized, new) =
            (pool.graph("frame"), random.usize(..8), pool.buffer("resized", size, None).unwrap());
        graph.copy(&new.range(0, 256), &buffers[resized].0.range(0, 256)).unwrap();
        buffers[resized].0 = new;
        for (buffer, count) in buffers.iter_mut().filter(|_| random.bool()) {
            graph.run(&kernel, [1; 3], &[Binding::range("words", buffer.whole())]).unwrap();
            *count += 1;
        }
        let (buffer, count) = &buffers[resized];
        graph.read(&buffer.range(0, 4 + 4 * random.u64(..60))).unwrap();
        let write = Write { buffer, offset: size - 3, data: &[1] };
        let run = graph.plan(PlanOptions::default()).unwrap().submit(&[write]).unwrap();
        run.wait(Duration::from_secs(120)).unwrap();
        assert_eq!(run.result(0).unwrap()[..4], count.to_le_bytes(), "wrong result in frame {frame}");
        // The graph holds the buffer that was replaced.
        drop((run, graph));

        // A software device's buffers are on the heap, but a leak raises even the least of a fifth's second half.
        if (frame - 1) % (frames / 5) >= frames / 10 {
            least_heap = least_heap.min(heap_in_use().unwrap_or(0));
        }

        if frame % (frames / 5) == 0 {
            // Large buffers come and go, so the figures are taken without them. Small ones share arenas, in which only
            // the bytes in use show a slow leak.
            let sizes = buffers.iter().map(|(buffer, _)| buffer.size().next_multiple_of(256));
            let (large, all) = (sizes.clone().filter(|&size| size > 8 << 20).sum::<u64>(), sizes.sum());
            let (stats, resident) = (pool.memory_stats(0).unwrap(), resident_set().unwrap_or(0));
            let heap = std::mem::replace(&mut least_heap, u64::MAX);
            let figures = [resident, heap, stats.allocated - large, stats.used.saturating_sub(all), stats.staging]
                .map(|it| it >> 10);
            let cells = Vec::from_iter([frame.into()].iter().chain(&figures).map(u64::to_string));
            row(&Vec::from_iter(cells.iter().map(String::as_str)));
            rows.push(figures);
        }
    }
    rows
}
