//! Staging stays within its budget, and a call that it has no room for changes nothing.

use sinter::{ErrorKind, Pool, PoolOptions, Write};

use crate::support::*;
use crate::{MIB, pool_with, stats};

/// Calls again for as long as the staging is full of work that ends by itself.
fn persist<T>(mut call: impl FnMut() -> sinter::Result<T>) -> T {
    loop {
        match call() {
            Err(fault) if fault.kind == ErrorKind::StagingFull => std::thread::yield_now(),
            outcome => return outcome.unwrap(),
        }
    }
}

#[test]
fn results_that_are_held_fill_the_staging_and_a_refused_submit_writes_nothing() {
    let devices = POOL.devices()[0].id();
    let pool = Pool::with_options(&PoolOptions {
        devices: Some(&devices),
        staging_budget: Some(MIB),
        ..PoolOptions::default()
    })
    .unwrap();
    let (words, graph) = (zeros(&pool, 55_000), pool.graph("frame"));
    graph.read(&words.whole()).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    let submit =
        |frame: u32| plan.submit(&[Write { buffer: &words, offset: 4 * u64::from(frame), data: &[1, 0, 0, 0] }]);
    let runs = Vec::from_iter((0..4).map(|frame| persist(|| submit(frame))));
    let runs = Vec::from_iter(runs.into_iter().map(finished));
    let fault = submit(9).err().unwrap();
    assert!(fault.kind == ErrorKind::StagingFull && fault.message.contains("of 1048576"), "{fault}");
    assert_eq!(words.whole().read().err().unwrap().kind, ErrorKind::StagingFull);

    for (frame, run) in runs.into_iter().enumerate() {
        assert_eq!(result(&run, 0).iter().sum::<u32>(), frame as u32 + 1);
    }
    let last = finished(persist(|| plan.submit(&[])));
    assert_eq!(result(&last, 0).iter().sum::<u32>(), 4);
    assert!(stats(&pool).iter().all(|it| it.peak_staging <= MIB), "{:?}", stats(&pool));
}

#[test]
fn a_flood_of_writes_and_unwanted_results_stays_within_the_budget() {
    let (pool, mut random) = (pool_with(None, Some(MIB)), fastrand::Rng::with_seed(3));
    let (mut model, graph) = (vec![0u8; 400_000], pool.graph(""));
    let bytes = pool.buffer("", model.len() as u64, None).unwrap();
    graph.read(&bytes.range(0, 100_000)).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    for step in 0..3000 {
        let start = random.usize(..model.len());
        let length = random.usize(..[300, 300, 9000, 400_000][step % 4]).min(model.len() - start);
        random.fill(&mut model[start..][..length]);
        persist(|| bytes.write(start as u64, &model[start..][..length]));
        if step % 100 == 0 {
            persist(|| plan.submit(&[]));
        }
    }
    assert!(finished(persist(|| bytes.whole().read())).result(0).unwrap() == model);
    assert!(stats(&pool).iter().all(|it| it.peak_staging <= MIB), "{:?}", stats(&pool));
}

#[test]
fn a_transfer_over_the_whole_budget_is_told_from_a_full_one() {
    let pool = pool_with(None, Some(MIB));
    let large = pool.buffer("large", 2 * MIB, None).unwrap();
    for fault in [large.write(0, &vec![1; 2 << 20]).unwrap_err(), large.whole().read().err().unwrap()] {
        assert!(fault.kind == ErrorKind::Memory && fault.message.contains("budget is 1048576"), "{fault}");
    }
    assert_eq!(result(&finished(large.range(0, 8).read().unwrap()), 0), [0, 0]);
    let tiny = PoolOptions { staging_budget: Some(100), ..PoolOptions::default() };
    assert_eq!(Pool::with_options(&tiny).err().unwrap().kind, ErrorKind::Argument);
}

#[test]
fn bulk_writes_of_many_blocks_arrive_whole_on_an_idle_device_and_a_busy_one() {
    let words = Vec::from_iter((0..43 << 20).map(|word: u32| word.wrapping_mul(0x9e37_79b9)));
    let (pool, bytes) = (pool_with(None, None), bytemuck::cast_slice::<_, u8>(&words));
    let all = zeros(&pool, words.len() + 2);
    // Each write but the first finds the read of the one before still running.
    let write_and_read = |(offset, skipped): (u64, usize)| {
        let data = &bytes[skipped..];
        all.write(offset, data).unwrap();
        (all.range(offset, data.len() as u64).read().unwrap(), data)
    };
    for (run, data) in [(4, 0), (3, 4), (0, 100 << 20)].map(write_and_read) {
        assert!(finished(run).result(0).unwrap() == data);
    }
    let (run, data) = write_and_read((8, 12));
    assert!(finished(run).result(0).unwrap() == data);
}

#[test]
fn results_of_several_shares_count_together() {
    let devices = [POOL.devices()[0].id(), POOL.devices()[0].id()].join(",");
    let pool = Pool::with_options(&PoolOptions {
        devices: Some(&devices),
        staging_budget: Some(MIB),
        ..PoolOptions::default()
    })
    .unwrap();
    let on = |device| pool.buffer_with(&sinter::BufferDesc { size: 600_000, device, ..Default::default() }).unwrap();
    let ([first, between, second], graph) = ([Some(0), None, Some(1)].map(on), pool.graph(""));
    graph.read(&first.whole()).unwrap();
    for (to, from) in [(&between, &first), (&second, &between), (&between, &second), (&first, &between)] {
        graph.copy(&to.range(0, 4), &from.range(0, 4)).unwrap();
    }
    graph.read(&first.whole()).unwrap();
    let fault = graph.plan(UNFUSED).unwrap().submit(&[]).err().unwrap();
    assert_eq!(fault.kind, ErrorKind::Memory, "waiting would never help: {fault}");
}

#[test]
fn small_writes_arrive_whole_and_need_no_more_staging_while_each_frame_is_awaited() {
    let (pool, mut random) = (logical_devices(1), fastrand::Rng::with_seed(8));
    let (bytes, graph) = (pool.buffer("", 100_000, None).unwrap(), pool.graph(""));
    graph.read(&bytes.whole()).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    let mut submit = || {
        let mut data = vec![0; 100_000];
        random.fill(&mut data);
        (plan.submit(&[Write { buffer: &bytes, offset: 0, data: &data }]).unwrap(), data)
    };
    let check = |(run, data)| assert!(finished(run).result(0).unwrap() == Vec::as_slice(&data));
    (0..3).for_each(|_| check(submit()));
    let before = stats(&pool)[0].peak_staging;
    (0..200).for_each(|_| check(submit()));
    assert!(stats(&pool)[0].peak_staging < before + MIB, "{before} bytes became {:?}", stats(&pool));

    // The end of one run must not free the staging of the next.
    let last = (0..200).fold(submit(), |earlier, _| (submit(), check(earlier)).0);
    check(last);
}
