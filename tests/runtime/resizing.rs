//! A buffer's size changes, under the graphs and plans that use it.

use sinter::{Binding, BufferDesc, ErrorKind, PoolOptions};

use crate::parameters::{all_of, bound, submit};
use crate::support::*;

fn bytes(buffer: &sinter::Buffer) -> Vec<u8> {
    finished(buffer.whole().read().unwrap()).result(0).unwrap().to_vec()
}

#[test]
fn the_bytes_that_both_sizes_have_stay_and_the_rest_are_zero() {
    let (mut buffer, mut model, mut random) =
        (POOL.buffer("", 0, None).unwrap(), Vec::new(), fastrand::Rng::with_seed(1));
    for size in [10, 16, 9, 13, 0, 7, 9 << 20, 70_001, 70_006, 3] {
        let (earlier, before) = (buffer.whole().read().unwrap(), model.clone());
        buffer.resize(size).unwrap();
        model.resize(size as usize, 0);
        assert!(bytes(&buffer) == model && finished(earlier).result(0).unwrap() == before, "at {size}");
        random.fill(&mut model);
        buffer.write(0, &model).unwrap();
    }
}

#[test]
fn plans_follow_with_whole_ranges_and_are_refused_while_another_does_not_fit() {
    let (mut src, mut dst, graph) = (buffer(&POOL, &[5; 100]), zeros(&POOL, 100), POOL.graph("frame"));
    let bindings = [Binding::range("src", src.range(0, 400)), Binding::range("dst", dst.whole())];
    graph.run(&kernel(&POOL, MIX), [4, 1, 1], &bindings).unwrap();
    let (plan, mut model) = (graph.plan(DEFAULT).unwrap(), Vec::new());
    for length in [100, 250, 30, 0, 64] {
        dst.resize(4 * length as u64).unwrap();
        src.resize(400 + 4 * length as u64).unwrap();
        src.write(400, &vec![1; 4 * length]).unwrap();
        model.resize(length, 0);
        // The graph follows too.
        [&plan, &graph.plan(DEFAULT).unwrap()].into_iter().for_each(|plan| _ = plan.submit(&[]).unwrap());
        (0..2).for_each(|_| mix(&mut model, &[5; 100]));
        assert_eq!(contents(&dst), model);
    }
    src.resize(396).unwrap();
    let fault = plan.submit(&[]).err().unwrap();
    assert_eq!(fault.kind, ErrorKind::Range);
    assert!(
        fault.message.contains("step 0")
            && fault.message.contains("needs 400 bytes of buffer \"words\", which has 396"),
        "{fault}"
    );
    src.resize(400).unwrap();
    plan.submit(&[]).unwrap();
    mix(&mut model, &[5; 99]);
    assert_eq!(contents(&dst), model);
}

#[test]
fn a_parameter_follows_its_value() {
    let (mut data, ones, graph) = (zeros(&POOL, 10), buffer(&POOL, &[1; 64]), POOL.graph(""));
    let dst =
        POOL.parameter(&sinter::ParameterDesc { label: "dst", value: all_of(&data), max_size: Some(160) }).unwrap();
    graph.run(&kernel(&POOL, MIX), [1; 3], &[Binding::range("src", ones.whole()), bound("dst", &dst)]).unwrap();
    let (plan, mut model) = (graph.plan(DEFAULT).unwrap(), vec![0; 40]);
    data.resize(160).unwrap();
    plan.submit(&[]).unwrap();
    data.resize(164).unwrap();
    assert!(plan.submit(&[]).err().unwrap().message.contains("takes at most 160"));
    submit(&plan, &[(&dst, sinter::Value::Range(&data, 0, 160))]).unwrap();
    (0..2).for_each(|_| mix(&mut model, &[1; 64]));
    assert_eq!(contents(&data)[..40], model);
}

#[test]
fn old_memory_goes_even_if_a_plan_is_never_submitted_again() {
    let (pool, _) = logging_pool(PoolOptions::default());
    let (mut data, graph) = (zeros(&pool, 1 << 20), pool.graph(""));
    graph.fill(&data.whole(), 1).unwrap();
    let _plan = graph.plan(DEFAULT).unwrap();
    (1..300).for_each(|it| data.resize(4 * it).unwrap());
    assert!(comes_to_hold(|| pool.memory_stats(0).unwrap().used < 1 << 20));
}

#[test]
fn a_failed_resize_changes_nothing_and_an_old_clone_is_told() {
    let mut data = buffer(&POOL, &[1, 2]);
    let old = data.clone();
    assert_eq!(data.resize(u64::MAX / 2).unwrap_err().kind, ErrorKind::Memory);
    assert_eq!(contents(&old), [1, 2]);
    data.resize(4).unwrap();
    assert_eq!(
        [old.write(0, &[1]), old.whole().read().map(drop)].map(|it| it.unwrap_err().kind),
        [ErrorKind::Stale; 2]
    );

    let mut scratch = POOL.buffer_with(&BufferDesc { size: 4, scratch: true, ..BufferDesc::default() }).unwrap();
    let graph = POOL.graph("");
    graph.fill(&scratch.whole(), 3).unwrap();
    scratch.resize(12).unwrap();
    graph.read(&scratch.whole()).unwrap();
    assert_eq!(result(&run(&graph, DEFAULT), 0), [3; 3]);
}
