//! Tests of pools whose devices fail, hang or are lost.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::support::faulty_pool;
use crate::backend::faulty::Call;
use crate::*;

const LONG: Duration = Duration::from_secs(600);
const WORDS: usize = 4096;
const DEFAULT: PlanOptions =
    PlanOptions { no_fusion: false, no_compile: false, eager: false, frozen: false, in_background: false };
const EAGER: PlanOptions = PlanOptions { eager: true, ..DEFAULT };
const SHIFT: &str = "
    @group(0) @binding(0) var<storage, read> src: array<u32>;
    @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { dst[id.x] = src[id.x + 1u] + 1u; }";

fn words(run: Result<Run>) -> Result<Vec<u32>> {
    let run = run?;
    run.wait(LONG)?;
    Ok(bytemuck::pod_collect_to_vec(run.result(0)?))
}

fn buffer(pool: &Pool, label: &str, words: &[u32], device: Option<u32>) -> Result<Buffer> {
    let data = Some(bytemuck::cast_slice(words));
    pool.buffer_with(&BufferDesc { label, size: 4 * words.len() as u64, data, device, ..BufferDesc::default() })
}

fn shifted(words: &[u32]) -> Vec<u32> {
    words.iter().skip(1).chain([&0]).map(|word| word + 1).collect()
}

/// Shifts the first buffer into the second and back, and reads the first.
fn shifting(pool: &Pool, [a, b]: &[Buffer; 2]) -> Result<Graph> {
    let (graph, kernel) = (pool.graph("frame"), pool.kernel(&KernelDesc { wgsl: SHIFT, ..KernelDesc::default() })?);
    for [src, dst] in [[a, b], [b, a]] {
        graph.run(
            &kernel,
            [WORDS as u32 / 64, 1, 1],
            &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())],
        )?;
    }
    graph.read(&a.whole()).map(|_| graph)
}

/// Makes buffers and a plan, runs frames with writes, and pushes the buffers off the device in between.
fn scenario(pool: &Pool, mut attempt: impl FnMut(&mut dyn FnMut() -> Result<()>) -> Result<()>) -> Result<()> {
    let (mut model, mut pair, mut plan) = (Vec::from_iter(0..WORDS as u32), None, None);
    attempt(&mut || {
        buffer(pool, "a", &model, None)
            .and_then(|a| Ok([a, buffer(pool, "b", &model, None)?]))
            .map(|it| pair = Some(it))
    })?;
    let pair = pair.unwrap();
    attempt(&mut || shifting(pool, &pair)?.plan(EAGER).map(|it| plan = Some(it)))?;
    for frame in 0..2u32 {
        let (data, mut run) = (frame.to_le_bytes(), None);
        let writes = [5, 700, 4000].map(|word| Write { buffer: &pair[0], offset: 4 * word, data: &data });
        attempt(&mut || plan.as_ref().unwrap().submit(&writes).map(|it| run = Some(it)))?;
        [5, 700, 4000].into_iter().for_each(|word| model[word] = frame);
        model = shifted(&shifted(&model));
        assert!(words(Ok(run.unwrap()))? == model, "frame {frame}");
        attempt(&mut || pool.buffer("large", 1 << 20, None).map(drop))?;
        attempt(&mut || words(pair[0].whole().read()).map(|got| assert!(got == model)))?;
    }
    Ok(())
}

fn assert_nothing_is_held(pool: &Pool) {
    // The read ends after the backlog has let go of its plans.
    _ = pool.read(&[]).and_then(|run| run.wait(LONG));
    for stats in (0..pool.devices().len() as u32).map(|device| pool.memory_stats(device).unwrap()) {
        assert_eq!((stats.used, stats.evicted), (0, 0));
    }
}

#[test]
fn a_call_that_lacks_memory_or_a_compiler_changes_nothing() {
    let (pool, scripts) = faulty_pool(1, Some(1 << 20));
    for call in [Call::Compile, Call::Allocate, Call::Prepare, Call::Reserve] {
        let fails_in_turn = (0..).take_while(|&passed| {
            // A pool compiles each program once.
            let (pool, scripts) =
                if call == Call::Compile { faulty_pool(1, Some(1 << 20)) } else { (pool.clone(), scripts.clone()) };
            *scripts[0].doom.lock() = Some((call, passed));
            let again = |work: &mut dyn FnMut() -> Result<()>| {
                work().or_else(|fault| {
                    let kind = if call == Call::Compile { ErrorKind::Internal } else { ErrorKind::Memory };
                    assert!(fault.kind == kind && fault.message.contains("injected"), "{call:?} {passed}: {fault}");
                    work()
                })
            };
            scenario(&pool, again).unwrap_or_else(|fault| panic!("{call:?} {passed}: {fault}"));
            assert_nothing_is_held(&pool);
            scripts[0].doom.lock().take().is_none()
        });
        assert!(fails_in_turn.count() >= 2, "{call:?}");
    }
}

#[test]
fn a_loss_at_any_point_is_reported_and_gives_no_wrong_bytes() {
    for (devices, call) in [1, 2]
        .into_iter()
        .flat_map(|count| [Call::Write, Call::Copy, Call::Submit, Call::Wait].map(|call| (count, call)))
    {
        // Opening several devices is slow, so they try fewer points.
        let fails_in_turn = (0..).step_by(if devices == 1 { 1 } else { 5 }).take_while(|&passed| {
            let (pool, scripts) = faulty_pool(devices, Some(1 << 20));
            *scripts[0].doom.lock() = Some((call, passed));
            let outcome = scenario(&pool, |work| work());
            let has_failed = scripts[0].doom.lock().take().is_none();
            match outcome {
                Err(fault) => assert!(has_failed && fault.kind == ErrorKind::Device, "{call:?} {passed}: {fault}"),
                Ok(()) => assert!(!has_failed || devices > 1, "{call:?} {passed}: the loss went unreported"),
            }
            pool.context.devices[0].poll_health();
            match scenario(&pool, |work| work()) {
                Err(fault) => assert!(devices == 1 && fault.kind == ErrorKind::Device, "{call:?} {passed}: {fault}"),
                Ok(()) => assert!(devices > 1 || !has_failed),
            }
            assert_nothing_is_held(&pool);
            has_failed
        });
        assert!(fails_in_turn.count() >= 1, "{call:?} on {devices}");
    }
}

#[test]
fn a_failure_names_the_plan_and_its_steps_briefly() {
    let (pool, scripts) = faulty_pool(1, None);
    let (graph, buffer) = (pool.graph("frame"), pool.buffer("", 4, None).unwrap());
    for word in 0..100 {
        graph.fill(&buffer.whole(), word).unwrap();
        graph.read(&buffer.whole()).unwrap();
    }
    let plan = graph.plan(PlanOptions { no_fusion: true, ..DEFAULT }).unwrap();
    let run = plan.submit(&[]).unwrap();
    *scripts[0].doom.lock() = Some((Call::Wait, 0));
    let message = || run.wait(LONG).unwrap_err().message;
    assert_eq!(message(), "plan \"frame\": steps 0-198 by 2 (fill), steps 1-199 by 2 (read): an injected loss");
    drop(plan);
    assert_eq!(message(), "plan \"frame\": an injected loss");
}

#[test]
fn what_is_current_elsewhere_survives_a_loss_and_the_rest_says_so() {
    // If the loss is seen before the first device has begun, all that the run was to write is lost.
    assert!((0..20).any(|_| lose_a_device_in_mid_run() > 0));
}

/// Gives the number of the run's parts that can still be read.
fn lose_a_device_in_mid_run() -> u32 {
    let (pool, scripts) = faulty_pool(2, None);
    let start = Vec::from_iter(0..WORDS as u32);
    let pair = ["a", "b"].map(|label| buffer(&pool, label, &start, None).unwrap());
    let [safe, pinned] = [0, 1].map(|device| buffer(&pool, "pinned", &[1, 2, 3], Some(device)).unwrap());
    let graph = shifting(&pool, &pair).unwrap();
    let plan = graph.plan(PlanOptions { frozen: true, ..EAGER }).unwrap();
    let once = shifted(&shifted(&start));
    assert!(words(plan.submit(&[])).unwrap() == once && plan.stats().devices_used == 2);

    // The second device has the upper half of the work, and is lost between the two steps of the next run.
    *scripts[1].doom.lock() = Some((Call::Wait, 1));
    let fault = words(plan.submit(&[])).unwrap_err();
    assert!(fault.kind == ErrorKind::Device && fault.message.contains("plan \"frame\""), "{fault}");
    assert_eq!(words(safe.whole().read()).unwrap(), [1, 2, 3]);
    let twice = [shifted(&shifted(&once)), shifted(&once)];
    let mut outcomes = [0; 2];
    for (buffer, model) in pair.iter().zip(&twice) {
        for (part, expected) in (0..).zip(model.chunks(64)) {
            let outcome = words(buffer.range(256 * part, 256).read());
            outcomes[usize::from(outcome.is_ok())] += 1;
            match outcome {
                Ok(got) => assert!(got == expected, "stale bytes in part {part}"),
                Err(fault) => {
                    assert!(fault.kind == ErrorKind::Device && fault.message.contains("were lost"), "{fault}")
                }
            }
        }
    }
    assert!(outcomes[0] > 0, "nothing was lost");
    assert!(words(pinned.whole().read()).unwrap_err().message.contains("were lost"));
    assert_eq!(pinned.write(0, &[0; 4]).unwrap_err().kind, ErrorKind::Device);
    assert!(plan.submit(&[]).err().unwrap().message.contains("plan the graph again"));

    let plan = graph.plan(EAGER).unwrap();
    assert!(words(plan.submit(&[])).unwrap_err().message.contains("were lost"));
    pair[0].write(4 * WORDS as u64 - 3, &[7]).unwrap();
    assert!(words(pair[0].range(4 * WORDS as u64 - 4, 4).read()).is_err(), "part of a word does not revive it");
    pair.iter().for_each(|buffer| buffer.write(0, bytemuck::cast_slice(&start)).unwrap());
    assert!(words(plan.submit(&[])).unwrap() == once && plan.stats().devices_used == 1);
    outcomes[1]
}

#[test]
fn a_new_plan_splits_its_steps_over_the_devices_that_are_left() {
    for lost in 0..3 {
        let (pool, scripts) = faulty_pool(3, None);
        let doomed = buffer(&pool, "doomed", &[1], Some(lost)).unwrap();
        *scripts[lost as usize].doom.lock() = Some((Call::Wait, 0));
        assert_eq!(words(doomed.whole().read()).unwrap_err().kind, ErrorKind::Device);

        let start = Vec::from_iter(0..WORDS as u32);
        let graph = shifting(&pool, &["a", "b"].map(|label| buffer(&pool, label, &start, None).unwrap())).unwrap();
        let mut wanted = start;
        for options in [EAGER, DEFAULT] {
            let plan = graph.plan(options).unwrap();
            let stats = plan.stats();
            assert!(!options.eager || stats.devices_used == 2);
            assert!(
                (0..stats.launches + stats.transfer_launches).all(|it| plan.launch(it as u32).unwrap().device != lost)
            );
            for _ in 0..3 {
                wanted = shifted(&shifted(&wanted));
                assert!(words(plan.submit(&[])).unwrap() == wanted);
            }
        }
    }
}

#[test]
fn images_are_made_on_the_devices_that_are_left() {
    let (pool, scripts) = faulty_pool(2, None);
    let desc = ImageDesc::new(ImageFormat::from_name("r32uint").unwrap(), [1, 1]);
    let read = |image: &Image| words(read_image(&image.region(0), Pitch::default()));
    let (doomed, pinned, graph) =
        (pool.image(&desc).unwrap(), buffer(&pool, "", &[7], Some(0)).unwrap(), pool.graph(""));
    graph.copy_to_image(&doomed.region(0), &pinned.whole(), Pitch::default()).unwrap();
    graph.plan(DEFAULT).unwrap().submit(&[]).unwrap().wait(LONG).unwrap();
    *scripts[0].doom.lock() = Some((Call::Wait, 0));
    assert!(words(pinned.whole().read()).is_err());

    assert_eq!(read(&pool.image(&desc).unwrap()).unwrap(), [0]);
    assert_eq!(pool.image(&ImageDesc { device: Some(0), ..desc }).err().unwrap().kind, ErrorKind::Device);
    let fault = read(&doomed).unwrap_err();
    assert!(fault.message.ends_with("lost in an earlier failure; make a new image"), "{fault}");
}

#[test]
fn a_hung_run_times_out_and_holds_up_no_release() {
    for devices in [1, 2] {
        let (pool, scripts) = faulty_pool(devices, None);
        let start = Vec::from_iter(0..WORDS as u32);
        let pair = ["a", "b"].map(|label| buffer(&pool, label, &start, None).unwrap());
        let (plan, hangs) = (shifting(&pool, &pair).unwrap().plan(EAGER).unwrap(), &scripts[0].hangs);
        hangs.store(true, Ordering::SeqCst);
        let run = plan.submit(&[]).unwrap();
        for timeout in [0, 3].map(Duration::from_millis) {
            assert_eq!([run.wait(timeout).unwrap_err().kind, run.result(0).unwrap_err().kind], [ErrorKind::Timeout; 2]);
        }
        hangs.store(false, Ordering::SeqCst);
        assert!(words(Ok(run)).unwrap() == shifted(&shifted(&start)));

        hangs.store(true, Ordering::SeqCst);
        drop((plan.submit(&[]).unwrap(), plan, pair, pool));
        assert!(Arc::strong_count(&scripts[0]) > 1, "the device is kept while it has work");
        hangs.store(false, Ordering::SeqCst);
    }
}

#[test]
fn a_run_without_steps_ends_only_after_its_writes() {
    for devices in [1, 2] {
        let (pool, scripts) = faulty_pool(devices, None);
        let (word, plan) = (buffer(&pool, "word", &[1], Some(0)).unwrap(), pool.graph("").plan(DEFAULT).unwrap());
        scripts[0].hangs.store(true, Ordering::SeqCst);
        let run = plan.submit(&[Write { buffer: &word, offset: 1, data: &[1] }]).unwrap();
        assert_eq!(run.wait(Duration::from_millis(3)).unwrap_err().kind, ErrorKind::Timeout);
        scripts[0].hangs.store(false, Ordering::SeqCst);
        run.wait(LONG).unwrap();
    }
}

#[test]
fn bytes_that_other_code_may_have_written_are_lost_with_their_device() {
    let (pool, scripts) = faulty_pool(2, None);
    let desc = BufferDesc { size: 8, device: Some(1), sharing: Some(Sharing::Exported), ..BufferDesc::default() };
    let Ok(shared) = pool.buffer_with(&desc) else { return crate::skip("the device exports no memory") };
    *scripts[1].doom.lock() = Some((Call::Wait, 0));
    assert_eq!(words(shared.whole().read()).unwrap_err().kind, ErrorKind::Device);
    assert!(words(shared.whole().read()).unwrap_err().message.contains("were lost"));
}

#[test]
fn a_run_whose_fallback_placement_failed_leaves_no_stale_bytes() {
    let wgsl = "
        @group(0) @binding(0) var<uniform> width: u32;
        @group(0) @binding(1) var<storage, read_write> cells: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { cells[id.y * width + id.x] = 7u; }";
    let ((pool, scripts), mut failed_runs) = (faulty_pool(2, None), 0);
    let kernel = pool.kernel(&KernelDesc { wgsl, ..KernelDesc::default() }).unwrap();
    for (script, passed) in scripts.iter().flat_map(|script| (0..12).map(move |passed| (script, passed))) {
        let [width, cells] = [&[64][..], &[0; WORDS + 1]].map(|words| buffer(&pool, "", words, None).unwrap());
        let (graph, bound) = (pool.graph(""), cells.range(0, 4 * WORDS as u64));
        let bindings = [Binding::range("width", width.whole()), Binding::range("cells", bound)];
        graph.run(&kernel, [1, WORDS as u32 / 64, 1], &bindings).unwrap();
        *script.doom.lock() = Some((Call::Prepare, passed));
        let plan = graph.plan(PlanOptions { frozen: true, ..EAGER });
        *script.doom.lock() = None;
        let Ok(plan) = plan else { continue };

        let run = plan.submit(&[Write { buffer: &width, offset: 0, data: &1u32.to_le_bytes() }]).unwrap();
        let (outcome, first) = (run.wait(LONG), words(cells.range(0, 4).read()));
        failed_runs += u32::from(outcome.is_err());
        match outcome {
            Ok(()) => assert_eq!(first.unwrap(), [7]),
            Err(_) => assert!(first.unwrap_err().message.contains("were lost")),
        }
        assert_eq!(words(cells.range(4 * WORDS as u64, 4).read()).unwrap(), [0]);
    }
    assert!(failed_runs > 0);
}

#[test]
fn tuning_saves_an_empty_buffer_on_no_wrong_device() {
    let (pool, _) = faulty_pool(2, None);
    let graph = pool.graph("");
    for words in [&[][..], &[1]] {
        graph.fill(&buffer(&pool, "", words, Some(1)).unwrap().whole(), 7).unwrap();
    }
    graph.plan(DEFAULT).unwrap().tune(LONG).unwrap();
}

#[test]
fn only_the_caller_and_threads_that_can_be_kept_call_a_driver() {
    let (pool, scripts) = faulty_pool(2, None);
    scenario(&pool, |step| step()).unwrap();
    buffer(&pool, "long", &vec![1; 4 << 20], Some(0)).unwrap();
    let expected = [std::thread::current().name(), Some("sinter driver")].map(|name| name.map(str::to_owned));
    assert_eq!(*scripts[0].callers.lock(), expected.into());
}
