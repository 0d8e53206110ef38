//! Cold buffers leave a device that is over its budget, and come back intact.

use sinter::{Binding, Buffer, ErrorKind, Format, Plan, Pool, Write};

use crate::support::*;
use crate::{MIB, pool_with, stats};

/// Two buffers, their model, and a plan that mixes the first into the second.
struct Pair {
    buffers: [Buffer; 2],
    model: [Vec<u32>; 2],
    plan: Plan,
}

impl Pair {
    fn new(pool: &Pool, random: &mut fastrand::Rng, words: usize) -> Self {
        let model = [(); 2].map(|()| (0..words).map(|_| random.u32(..)).collect::<Vec<_>>());
        let (buffers, graph) = (model.each_ref().map(|words| buffer(pool, words)), pool.graph("pair"));
        let bindings = [Binding::range("src", buffers[0].whole()), Binding::range("dst", buffers[1].whole())];
        graph.run(&kernel(pool, MIX), [words.div_ceil(64) as u32, 1, 1], &bindings).unwrap();
        graph.read(&buffers[1].range(0, 4)).unwrap();
        Self { buffers, model, plan: graph.plan(if random.bool() { DEFAULT } else { EAGER }).unwrap() }
    }

    /// Does something at random, and gives a run with what its first slot must hold.
    fn act(&mut self, random: &mut fastrand::Rng) -> (sinter::Run, Vec<u32>) {
        let (side, words) = (random.usize(..2), self.model[0].len());
        let start = random.usize(..words);
        let range = start..start + random.usize(..=(words - start).min([8, usize::MAX][start % 2]));
        let new = &mut self.model[side][range.clone()];
        new.fill_with(|| random.u32(..));
        let (buffer, offset, data) = (&self.buffers[side], 4 * start as u64, bytemuck::cast_slice(new));
        if random.bool() {
            buffer.write(offset, data).unwrap();
            return (buffer.whole().read().unwrap(), self.model[side].clone());
        }
        let run = self.plan.submit(&[Write { buffer, offset, data }]).unwrap();
        let [src, dst] = &mut self.model;
        mix(dst, src);
        (run, vec![dst[0]])
    }
}

fn churn(pool: &Pool, seed: u64, steps: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let new = |random: &mut fastrand::Rng| {
        let words = *random.choice(&[1, 900, 3000, 40_000, 100_000]).unwrap();
        Pair::new(pool, random, words)
    };
    let (mut pairs, mut pending) = (Vec::from_iter((0..16).map(|_| new(&mut random))), Vec::new());
    for step in 0..steps {
        let index = random.usize(..pairs.len());
        if step % 16 == 0 {
            pairs[index] = new(&mut random);
        }
        pending.push(pairs[index].act(&mut random));
    }
    for (step, (run, expected)) in pending.into_iter().enumerate() {
        assert!(result(&finished(run), 0) == expected, "step {step}");
    }
    assert!(pairs.iter().all(|pair| pair.buffers.iter().map(contents).eq(pair.model.iter().cloned())));
}

#[test]
fn a_working_set_over_the_budget_gives_the_same_results() {
    let pool = pool_with(Some(MIB), None);
    churn(&pool, 1, 300);
    assert!(stats(&pool).iter().any(|it| it.evictions > 20));
    for it in stats(&pool) {
        assert!(it.peak_allocated <= MIB && it.budget == Some(MIB), "{it:?}");
        assert_eq!((it.used, it.evicted), (0, 0), "everything has been released");
    }
}

#[test]
fn threads_share_a_budget_that_fits_only_one_of_them() {
    let pool = &pool_with(Some(MIB), None);
    std::thread::scope(|scope| (2..5).for_each(|seed| _ = scope.spawn(move || churn(pool, seed, 60))));
    assert!(stats(pool).iter().all(|it| it.peak_allocated <= MIB));
}

#[test]
fn the_coldest_buffers_go_and_a_frame_that_fits_moves_nothing() {
    let (pool, mut random) = (logical_devices(1), fastrand::Rng::with_seed(6));
    let mut pairs = Vec::from_iter((0..3).map(|_| Pair::new(&pool, &mut random, 1 << 18)));
    let before = pairs[1].plan.stats();
    pool.set_memory_budget(0, Some(5 * MIB)).unwrap();
    let frame = |pairs: &mut [Pair]| {
        for pair in pairs.iter_mut().step_by(2) {
            let [src, dst] = &mut pair.model;
            mix(dst, src);
            assert_eq!(result(&finished(pair.plan.submit(&[]).unwrap()), 0), [dst[0]]);
        }
        pool.memory_stats(0).unwrap()
    };
    let first = frame(&mut pairs);
    assert!(first.allocated <= 5 * MIB && first.evicted == 2 * MIB, "{first:?}");
    assert!((0..5).all(|_| frame(&mut pairs).evictions == first.evictions));
    assert_eq!(pairs[1].plan.stats(), before);
    assert!(pairs[1].plan.explain(Format::Text).unwrap().contains("pair"));
    assert!(pairs[1].buffers.iter().map(contents).eq(pairs[1].model.iter().cloned()));
}

#[test]
fn what_cannot_fit_is_refused_with_the_sizes() {
    let pool = logical_devices(1);
    pool.set_memory_budget(0, Some(MIB)).unwrap();
    let fault = pool.buffer("terrain", 2 * MIB, None).err().unwrap();
    assert!(
        fault.kind == ErrorKind::Memory
            && ["terrain", "2097152", "1048576"].iter().all(|it| fault.message.contains(it)),
        "{fault}"
    );

    let (graph, halves) = (pool.graph("level"), [7, 8].map(|word| buffer(&pool, &vec![word; 150_000])));
    graph.copy(&halves[0].whole(), &halves[1].whole()).unwrap();
    let fault = graph.plan(DEFAULT).err().unwrap();
    assert!(
        fault.kind == ErrorKind::Memory && ["level", "1200128", "1048576"].iter().all(|it| fault.message.contains(it)),
        "{fault}"
    );
    assert_eq!(halves.each_ref().map(|half| contents(half)[149_999]), [7, 8]);

    pool.set_memory_budget(0, None).unwrap();
    run(&graph, DEFAULT);
    assert_eq!(contents(&halves[0])[149_999], 8);
    assert_eq!(pool.memory_stats(1).unwrap_err().kind, ErrorKind::Argument);
}
