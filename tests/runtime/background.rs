//! Planning in the background, and kernels that are replaced there.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use sinter::{Binding, Buffer, ErrorKind, Graph, Kernel, KernelDesc, Log, PlanOptions, Pool, PoolOptions};

use crate::support::*;

const BACKGROUND: PlanOptions = PlanOptions { in_background: true, ..EAGER };

/// Is told of each compile on another thread than the one that made the pool, and holds that thread up until it may go on.
struct Compiles(Receiver<()>, Sender<()>);

fn watched_pool() -> (Pool, Compiles) {
    let ((tell, told), (allow, allowed)) = (channel(), channel());
    let (pool, _) = logging_pool(PoolOptions::default());
    let (allowed, is_open, own) = (Mutex::new(allowed), Arc::new(Mutex::new(false)), thread::current().id());
    let watches = is_open.clone();
    let log: Log = Arc::new(move |_, line| {
        // Threads that parse or link for a call of the test's have no name, or the parser's.
        let is_background = thread::current().name() == Some("sinter driver") && thread::current().id() != own;
        if line.starts_with("compiled") && is_background && *watches.lock().unwrap() {
            _ = tell.send(());
            _ = allowed.lock().unwrap().recv();
        }
    });
    let devices = Some(&*pool.devices()[0].id());
    let pool = Pool::with_options(&PoolOptions { devices, log: Some(log), ..PoolOptions::default() }).unwrap();
    *is_open.lock().unwrap() = true;
    (pool, Compiles(told, allow))
}

/// Two chains of different lengths, each of which mixes ones into a buffer.
fn chains(pool: &Pool, kernel: &Kernel) -> (Graph, [Buffer; 2]) {
    let (graph, ones, all) = (pool.graph("chains"), buffer(pool, &[1; 128]), [(); 2].map(|()| zeros(pool, 128)));
    for (dst, length) in all.iter().zip([2, 3]) {
        let bindings = [Binding::range("src", ones.whole()), Binding::range("dst", dst.whole())];
        (0..length).for_each(|_| graph.run(kernel, [2, 1, 1], &bindings).unwrap());
    }
    (graph, all)
}

fn mixed(times: usize) -> Vec<u32> {
    let mut words = vec![0; 128];
    (0..times).for_each(|_| mix(&mut words, &[1; 128]));
    words
}

#[test]
fn a_plan_runs_while_its_programs_are_compiled_and_then_moves_to_them() {
    let (pool, Compiles(told, allow)) = watched_pool();
    let (graph, buffers) = chains(&pool, &kernel(&pool, MIX));
    let plan = graph.plan(BACKGROUND).unwrap();
    told.recv().unwrap();
    assert_eq!((plan.wait(Duration::ZERO).unwrap_err().kind, plan.stats().launches), (ErrorKind::Timeout, 5));
    finished(plan.submit(&[]).unwrap());
    drop(allow);
    plan.wait(Duration::MAX).unwrap();
    assert_eq!(plan.stats().launches, graph.plan(EAGER).unwrap().stats().launches);
    assert!(plan.stats().launches <= 2);
    plan.submit(&[]).unwrap();
    assert_eq!(buffers.each_ref().map(contents), [mixed(4), mixed(6)]);
}

#[test]
fn releasing_the_plan_or_the_pool_ends_the_work_after_one_program() {
    for releases_pool in [false, true] {
        let (pool, Compiles(told, allow)) = watched_pool();
        let (graph, buffers) = chains(&pool, &kernel(&pool, MIX));
        let (mut plan, mut pool) = (Some(graph.plan(BACKGROUND).unwrap()), Some(pool));
        told.recv().unwrap();
        if releases_pool {
            pool = None
        } else {
            plan = None
        }
        drop(allow);
        if let Some(plan) = &plan {
            assert_eq!(plan.wait(Duration::MAX).unwrap_err().kind, ErrorKind::Cancelled);
            plan.submit(&[]).unwrap();
            assert_eq!(buffers.each_ref().map(contents), [mixed(2), mixed(3)]);
        }
        // The last handle waits for the thread.
        drop((plan, pool, graph, buffers));
        assert_eq!(told.try_iter().count(), 0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_threads_are_few_and_give_way() {
    if !is_alone() {
        return;
    }
    let (pool, Compiles(told, allow)) = watched_pool();
    let source = |number| MIX.replace("* 3u", &format!("* {number}u"));
    let plans = Vec::from_iter((4..9).map(|it| chains(&pool, &kernel(&pool, &source(it))).0.plan(BACKGROUND).unwrap()));
    told.recv().unwrap();
    let niceness = |task: std::path::PathBuf| {
        let line = std::fs::read_to_string(task.join("stat")).ok().filter(|it| it.contains("(sinter driver)"))?;
        line.rsplit(')').next()?.split_whitespace().nth(16)?.parse::<i32>().ok()
    };
    let all = Vec::from_iter(std::fs::read_dir("/proc/self/task").unwrap().filter_map(|it| niceness(it.ok()?.path())));
    let usual = *all.iter().min().unwrap();
    assert!(usual == 19 || (1..=2).contains(&all.iter().filter(|&&it| it > usual).count()), "{all:?}");
    drop((plans, allow));
}

fn deferred(pool: &Pool, wgsl: &str) -> Kernel {
    pool.deferred_kernel(&KernelDesc { label: "new.wgsl", wgsl, ..KernelDesc::default() }).unwrap()
}

#[test]
fn a_kernel_is_replaced_between_two_submits() {
    let (pool, Compiles(told, allow)) = watched_pool();
    let old = kernel(&pool, MIX);
    let (graph, buffers) = chains(&pool, &old);
    let plan = graph.plan(EAGER).unwrap();
    // It does without `src`, which the one after it uses again.
    let new = deferred(&pool, &MIX.replace("dst[id.x] * 3u + src[id.x] + id.x", "dst[id.x] + 1000u"));
    new.replace(&old, &plan).unwrap();
    told.recv().unwrap();
    plan.submit(&[]).unwrap();
    drop(allow);
    plan.wait(Duration::MAX).unwrap();
    plan.submit(&[]).unwrap();
    let mut model = [2, 3].map(|it| Vec::from_iter(mixed(it).iter().map(|word| word + 1000 * it as u32)));
    assert_eq!((buffers.each_ref().map(contents), plan.stats().launches <= 2), (model.clone(), true));

    old.replace(&new, &plan).unwrap();
    plan.wait(Duration::MAX).unwrap();
    plan.submit(&[]).unwrap();
    model.iter_mut().zip([2, 3]).for_each(|(words, times)| (0..times).for_each(|_| mix(words, &[1; 128])));
    assert_eq!(buffers.each_ref().map(contents), model);
}

#[test]
fn a_kernel_that_does_not_fit_what_was_recorded_is_refused_at_once() {
    let old = kernel(&POOL, MIX);
    let (graph, buffers) = chains(&POOL, &old);
    let plan = graph.plan(UNFUSED).unwrap();
    for (wgsl, words) in [
        (MIX.replace("size(64)", "size(32)"), "workgroups of [32, 1, 1]"),
        (MIX.replace("src", "input"), "uses `input`, which it does not bind"),
        (MIX.replace("src: array<u32>", "src: array<u32, 500>"), "needs 2000 bytes"),
    ] {
        let fault = deferred(&POOL, &wgsl).replace(&old, &plan).unwrap_err();
        assert!(fault.message.starts_with("plan \"chains\"") && fault.message.contains(words), "{fault}");
    }
    let unused = deferred(&POOL, &MIX.replace("* 3u", "* 4u"));
    assert!(old.replace(&unused, &plan).unwrap_err().message.contains("does not run kernel \"new.wgsl\""));
    plan.wait(Duration::ZERO).unwrap();
    plan.submit(&[]).unwrap();
    assert_eq!(buffers.each_ref().map(contents), [mixed(2), mixed(3)]);
}
