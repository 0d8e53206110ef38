//! Writes, copies, fills and reads, against a model that is a vector of bytes.

use sinter::{Buffer, Run, Write};

use crate::support::*;

/// A range of a buffer of `size` bytes, in multiples of `unit`: mostly short, sometimes most of it.
fn some_range(random: &mut fastrand::Rng, size: usize, unit: usize) -> std::ops::Range<usize> {
    let (units, longest) = (size / unit, *random.choice(&[4, 100, 100, 9000, usize::MAX]).unwrap());
    let length = random.usize(0..=units.min(longest));
    // Most ranges crowd together near the start, so that they overlap.
    let latest = *random.choice(&[200, 200, usize::MAX]).unwrap();
    let start = random.usize(0..=(units - length).min(latest));
    start * unit..(start + length) * unit
}

fn of(buffer: &Buffer, range: &std::ops::Range<usize>) -> sinter::Range {
    buffer.range(range.start as u64, range.len() as u64)
}

#[test]
fn any_sequence_of_transfers_matches_the_model() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut model: Vec<Vec<u8>> = [13, 700, 20_000, 400_000].map(|size| vec![0; size]).into();
    let mut buffers: Vec<Buffer> =
        model.iter().map(|bytes| POOL.buffer("", bytes.len() as u64, None).unwrap()).collect();
    let mut pending: Vec<(Run, Vec<Vec<u8>>)> = Vec::new();
    for _ in 0..1500 {
        let n = random.usize(..model.len());
        let unit = if random.bool() { 1 } else { 4 };
        let range = some_range(&mut random, model[n].len(), unit);
        match random.u32(..40) {
            0 => {
                // The new buffer may get the memory of an old one that still has writes on their way.
                buffers[n] = POOL.buffer("", model[n].len() as u64, None).unwrap();
                model[n].fill(0);
            }
            1 | 2 => pending.push((of(&buffers[n], &range).read().unwrap(), vec![model[n][range].to_vec()])),
            5 => {
                let some = |_| {
                    let (n, unit) = (random.usize(..model.len()), [1, 4, 16][random.usize(..3)]);
                    let range = some_range(&mut random, model[n].len(), unit);
                    (of(&buffers[n], &range), model[n][range].to_vec())
                };
                let (ranges, expected): (Vec<_>, _) = (0..[0, 2, 9, 90][n]).map(some).unzip();
                pending.push((POOL.read(&ranges).unwrap(), expected));
            }
            3 | 4 => {
                random.fill(&mut model[n][range.clone()]);
                let data = model[n][range.clone()].to_vec();
                let (graph, expected) = random_graph(&mut random, &buffers, &mut model);
                let write = Write { buffer: &buffers[n], offset: range.start as u64, data: &data };
                pending.push((
                    graph.plan(if random.bool() { DEFAULT } else { EAGER }).unwrap().submit(&[write]).unwrap(),
                    expected,
                ));
            }
            _ => {
                random.fill(&mut model[n][range.clone()]);
                buffers[n].write(range.start as u64, &model[n][range]).unwrap();
            }
        }
    }
    for (index, (run, expected)) in pending.into_iter().enumerate() {
        let run = finished(run);
        for (slot, expected) in (0..).zip(expected) {
            let got = run.result(slot).unwrap();
            assert!(got == expected && got.as_ptr().addr().is_multiple_of(16), "run {index}, slot {slot}");
        }
    }
}

/// Records some steps and applies them to the model. Gives the graph, and what its reads must see.
fn random_graph(
    random: &mut fastrand::Rng,
    buffers: &[Buffer],
    model: &mut [Vec<u8>],
) -> (sinter::Graph, Vec<Vec<u8>>) {
    let (graph, mut expected) = (POOL.graph(""), Vec::new());
    for _ in 0..random.usize(..20) {
        let (n, other) = (random.usize(..model.len()), random.usize(..model.len()));
        let words = some_range(random, model[n].len(), 4);
        match random.u32(..3) {
            0 => {
                let word = random.u32(..);
                graph.fill(&of(&buffers[n], &words), word).unwrap();
                model[n][words].chunks_mut(4).for_each(|bytes| bytes.copy_from_slice(&word.to_le_bytes()));
            }
            1 if words.len() <= model[other].len() => {
                let start = random.usize(0..=(model[other].len() - words.len()) / 4) * 4;
                let to = start..start + words.len();
                let overlaps = n == other && to.start.max(words.start) < to.end.min(words.end);
                assert_eq!(graph.copy(&of(&buffers[other], &to), &of(&buffers[n], &words)).is_err(), overlaps);
                if !overlaps {
                    let bytes = model[n][words].to_vec();
                    model[other][to].copy_from_slice(&bytes);
                }
            }
            _ => {
                let bytes = some_range(random, model[n].len(), 1);
                graph.read(&of(&buffers[n], &bytes)).unwrap();
                expected.push(model[n][bytes].to_vec());
            }
        }
    }
    (graph, expected)
}

#[test]
fn runs_in_flight_keep_their_own_results() {
    let (counter, graph) = (zeros(&POOL, 64), POOL.graph(""));
    (0..8).for_each(|word| _ = graph.read(&counter.range(4 * word, 4)).unwrap());
    let plan = graph.plan(DEFAULT).unwrap();
    let submit =
        |frame: u32| plan.submit(&[Write { buffer: &counter, offset: 20, data: &frame.to_le_bytes() }]).unwrap();
    // Every third run is released while it is pending, and its memory goes to a later one.
    let runs: Vec<(u32, Run)> =
        (0..90).map(|frame| (frame, submit(frame))).filter(|(frame, _)| frame % 3 != 0).collect();
    for (frame, run) in runs.into_iter().rev() {
        assert_eq!(result(&finished(run), 5), [frame]);
    }
}

#[test]
fn more_small_writes_than_are_held_back_all_arrive() {
    let words = zeros(&POOL, 16 * 40_000);
    (0..40_000u32).for_each(|n| words.write(64 * u64::from(n), &n.to_le_bytes()).unwrap());
    assert!(contents(&words).chunks(16).zip(0..).all(|(line, n)| line[0] == n && line[1..] == [0; 15]));
}

#[test]
fn small_writes_to_few_or_many_large_buffers_find_their_own() {
    let mut random = fastrand::Rng::with_seed(12);
    let buffers = [(); 6].map(|()| POOL.buffer("large", 9 << 20, None).unwrap());
    let mut models = [[0u8; 2000]; 6];
    for count in [1, 2, 3, 6] {
        for _ in 0..200 {
            let (which, range) = (random.usize(..count), some_range(&mut random, 2000, 1));
            random.fill(&mut models[which][range.clone()]);
            buffers[which].write(range.start as u64, &models[which][range]).unwrap();
        }
        let run = finished(POOL.read(&buffers.each_ref().map(|buffer| buffer.range(0, 2000))).unwrap());
        (0..6).for_each(|which| assert!(run.result(which as u32).unwrap() == models[which], "{which} of {count}"));
    }
}

#[test]
fn long_writes_of_odd_sizes_arrive_whole_and_in_order() {
    const MIB: usize = 1 << 20;
    let (mut model, mut noise) = (vec![0u8; 44 * MIB], vec![0u8; 44 * MIB]);
    fastrand::Rng::with_seed(8).fill(&mut noise);
    let bytes = POOL.buffer("long", model.len() as u64, None).unwrap();
    let writes =
        [(3, 43 * MIB + 77), (MIB, 2 * MIB), (64, 8 * MIB), (9 * MIB + 4, 7 * MIB + 60), (20 * MIB, 19 * MIB + 4)];
    for (turn, (offset, size)) in writes.into_iter().enumerate() {
        bytes.write(offset as u64, &noise[turn..][..size]).unwrap();
        model[offset..][..size].copy_from_slice(&noise[turn..][..size]);
    }
    assert!(finished(bytes.whole().read().unwrap()).result(0).unwrap() == model);
}

#[test]
fn a_counted_read_gives_as_many_elements_as_a_kernel_says() {
    let set = kernel(
        &POOL,
        "@group(0) @binding(0) var<storage, read_write> state: array<u32>;
         @compute @workgroup_size(1) fn main() { state[1] = state[0]; }",
    );
    // The last range is copied in two parts, which meet inside an element.
    for (size, stride) in [(0, 4), (3, 4), (1000, 1), (1000, 7), (70_000, 48), (34 << 20, 12)] {
        let mut bytes = vec![0; size + 4];
        fastrand::Rng::with_seed(7).fill(&mut bytes);
        let (items, state) = (POOL.buffer("items", bytes.len() as u64, Some(&bytes)).unwrap(), zeros(&POOL, 2));
        let graph = POOL.graph("");
        graph.run(&set, [1; 3], &[sinter::Binding::range("state", state.whole())]).unwrap();
        let slot = graph.read_counted("live", &items.range(4, u64::MAX), &state.range(4, 4), stride).unwrap();
        graph.fill(&state.whole(), 1).unwrap();
        let (plan, most) = (graph.plan(DEFAULT).unwrap(), size as u32 / stride);
        for count in [0, 1, most / 2, (32 << 20) / stride + 1, most, u32::MAX] {
            let run =
                finished(plan.submit(&[Write { buffer: &state, offset: 0, data: &count.to_le_bytes() }]).unwrap());
            let length = (count.min(most) * stride) as usize;
            assert!(run.result(slot).unwrap() == &bytes[4..][..length], "{count} of {most} elements of {stride} bytes");
        }
    }
    let (graph, words) = (POOL.graph(""), zeros(&POOL, 4));
    for (offset, count_size, stride) in [(1, 4, 4), (0, 3, 4), (0, 4, 0)] {
        assert!(graph.read_counted("", &words.range(offset, 8), &words.range(0, count_size), stride).is_err());
    }
}

#[test]
fn reads_that_touch_move_together() {
    let (words, graph) = (buffer(&POOL, &Vec::from_iter(0..4000)), POOL.graph(""));
    (0..1000).rev().for_each(|read| _ = graph.read(&words.range(16 * read, 32.min(16_000 - 16 * read))).unwrap());
    let plan = graph.plan(DEFAULT).unwrap();
    let explanation: serde_json::Value = serde_json::from_str(&plan.explain(sinter::Format::Json).unwrap()).unwrap();
    let device = &explanation["devices"][0];
    let copied = device["downloads"].as_array().unwrap().iter().map(|copy| copy["size"].as_u64().unwrap());
    assert_eq!(device["gathered_bytes"].as_u64().unwrap() + copied.sum::<u64>(), 16_000);
    let run = finished(plan.submit(&[]).unwrap());
    assert!((0..1000).all(|slot| result(&run, slot)[0] == 4 * (999 - slot)));
}

#[test]
fn ranges_that_change_every_frame_are_read_without_a_plan() {
    let mut random = fastrand::Rng::with_seed(9);
    // Some buffers share an arena, and some have heaps of their own.
    let sizes = [1 << 20, 1 << 20, 3 << 20, 3 << 20];
    let buffers = sizes.map(|words: u32| buffer(&POOL, &Vec::from_iter((0..words).map(|word| word ^ words))));
    for count in [1, 3, 300, 30_000] {
        let wanted: Vec<_> = (0..count).map(|_| random.usize(..4)).collect();
        let wanted: Vec<_> =
            wanted.into_iter().map(|n| (n, random.u32(..sizes[n] - 700), random.u32(..700) / count.min(50))).collect();
        let range =
            |&(n, start, words): &(usize, u32, u32)| buffers[n].range(4 * u64::from(start), 4 * u64::from(words));
        let run = finished(POOL.read(&Vec::from_iter(wanted.iter().map(range))).unwrap());
        for (slot, (n, start, words)) in (0..).zip(wanted) {
            assert!(
                result(&run, slot).iter().copied().eq((start..start + words).map(|word| word ^ sizes[n])),
                "slot {slot}"
            );
        }
    }
}
