//! Runs in the engine's command buffers: their flags, their barriers, and how they finish.

use ash::vk::{self, PipelineStageFlags as Stage};
use sinter::ffi::*;

use crate::calls::call;
use crate::engine::{Commands, Memory, Timeline};
use crate::handles::*;
use crate::host::*;
use crate::spy::{self, Event, count};
use crate::support::{MIX, mix, skip};

const OWN_BARRIERS: u64 = SINTER_VULKAN_RECORD_OWN_BARRIERS;
const INLINE: u64 = SINTER_VULKAN_RECORD_INLINE;

#[test]
fn every_flag_works_on_cold_and_hot_plans_and_a_hot_one_is_not_encoded_again() {
    const STEPS: usize = 30;
    let Some(host) = Host::new(WITH_QUEUE) else { return };
    for flags in [0, OWN_BARRIERS, INLINE, OWN_BARRIERS | INLINE] {
        let mut mixer = Mixer::new(&host.pool, 700, STEPS);
        for frame in 0..6 {
            let (mut commands, words) = (host.device.begin(), [frame; 3]);
            let writes = [mixer.buffers[1].change(40, &words)];
            spy::events();
            let run = mixer.plan.record(&sinter_vulkan_record_desc { flags, ..into(&commands, 0, &writes) }).unwrap();
            let events = spy::events();
            let is_reused = count(&events, Event::Execute) > 0
                && count(&events, Event::Dispatch) < STEPS
                && !events.contains(&Event::Kept);
            match frame {
                _ if flags & INLINE != 0 => assert_eq!(count(&events, Event::Execute), 0),
                0 => assert!(!is_reused),
                _ => assert!(is_reused || frame < 4, "{events:?}"),
            }
            let stops_all = events.contains(&Event::Barrier([Stage::ALL_COMMANDS; 2]));
            assert_eq!(stops_all, flags & OWN_BARRIERS == 0);
            commands.run();
            host.pool.finished(0);
            mixer.model[1][10..13].fill(frame);
            mixer.check(&run);
        }
        mixer.submit_and_check();
        spy::events();
        mixer.submit_and_check();
        let events = spy::events();
        assert!(count(&events, Event::Dispatch) < STEPS && !events.contains(&Event::Kept));
    }
}

#[test]
fn runs_in_one_command_buffer_each_have_their_own_arguments() {
    let Some(host) = Host::new(NO_QUEUE) else { return };
    for flags in [0, INLINE] {
        let mut model = [1, 2, 3].map(|step| Vec::from_iter((0..300).map(|it| it * step)));
        let (buffers, graph) = (model.each_ref().map(|words| host.pool.buffer(words)), host.pool.graph());
        let [src, dst] = [0, 1].map(|it| host.pool.parameter(buffers[it].whole()));
        add_mix(&graph, &host.pool.kernel(MIX).unwrap(), 300, dst.1.whole(), src.1.whole());
        graph.read(dst.1.whole());
        let plan = graph.plan(0).unwrap();
        for frame in 0..12 {
            let (mut commands, mut runs) = (host.device.begin(), Vec::new());
            for [from, to] in (frame..frame + 4).map(|turn| [turn % 3, (turn + 1 + frame % 2) % 3]) {
                let arguments = [(&src, from), (&dst, to)].map(|((parameter, _), it)| sinter_argument {
                    parameter: parameter.0,
                    value: sinter_value { range: buffers[it].whole(), ..Default::default() },
                });
                let (arguments, source) = (arguments.as_ptr(), model[from].clone());
                let desc = sinter_vulkan_record_desc { flags, arguments, argument_count: 2, ..into(&commands, 0, &[]) };
                mix(&mut model[to], &source);
                runs.push((plan.record(&desc).unwrap(), model[to].clone()));
            }
            commands.run();
            host.pool.finished(0);
            assert!(runs.iter().all(|(run, words)| run.words(0) == words), "frame {frame} differs from its model");
        }
    }
}

#[test]
fn a_trace_has_the_launches_of_recorded_runs() {
    let Some(host) = Host::new(WITH_QUEUE) else { return };
    let (mut mixer, file) = (Mixer::new(&host.pool, 700, 4), tempfile::NamedTempFile::new().unwrap());
    call!(sinter_pool_begin_trace(host.pool.0));
    for flags in [0, OWN_BARRIERS | INLINE] {
        let mut commands = host.device.begin();
        let run = mixer.plan.record(&sinter_vulkan_record_desc { flags, ..into(&commands, 0, &[]) }).unwrap();
        commands.run();
        host.pool.finished(0);
        mixer.check(&run);
    }
    let path = std::ffi::CString::new(file.path().to_str().unwrap()).unwrap();
    call!(sinter_pool_end_trace(host.pool.0, path.as_ptr(), SINTER_FOREVER));
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
    let launches = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["args"]["steps"].is_string());
    assert!(
        launches.filter(|it| it["dur"].as_f64() > Some(0.0)).count() as u64 >= 2 * mixer.plan.launches(),
        "{trace}"
    );
}

/// Has the engine fill a buffer, a run mix it into another, and the engine copy that, with no barrier of the engine's.
fn between_transfers(flags: u64) {
    let Some(host) = Host::new(NO_QUEUE) else { return };
    let [src, dst, seen] = [(); 3].map(|()| Memory::new(&host.device, &[0; 50_000]));
    let [from, to] = [&src, &dst].map(|it| host.pool.wrap(&it.desc(0, SINTER_WHOLE_SIZE)).unwrap());
    let (graph, mut model) = (host.pool.graph(), vec![0; 50_000]);
    add_mix(&graph, &host.pool.kernel(MIX).unwrap(), model.len(), to.whole(), from.whole());
    let plan = graph.plan(0).unwrap();
    for frame in 1..6 {
        let mut commands = host.device.begin();
        commands.fill((src.raw, 0), src.size, frame);
        plan.record(&sinter_vulkan_record_desc { flags, ..into(&commands, 0, &[]) }).unwrap();
        commands.copy((dst.raw, 0), &seen);
        commands.run();
        host.pool.finished(0);
        mix(&mut model, &[frame; 50_000]);
        assert!(seen.words() == model);

        // A software device needs no barriers, so they are looked for too.
        let mut events = spy::events();
        events.retain(|event| *event != Event::Kept);
        let covers = |stages: Stage| {
            stages.contains(Stage::ALL_COMMANDS) || stages.contains(Stage::TRANSFER | Stage::COMPUTE_SHADER)
        };
        let orders = |event: &Event| matches!(*event, Event::Barrier(sides) if sides.into_iter().all(covers));
        let last = events.iter().rposition(|it| matches!(it, Event::Dispatch | Event::Execute)).unwrap();
        assert!(orders(&events[0]) && events[last..].iter().any(orders), "{events:?}");
    }
}

#[test]
fn a_run_is_ordered_against_the_commands_round_it() {
    between_transfers(0);
}

#[test]
fn with_own_barriers_a_run_is_still_ordered_against_transfers() {
    between_transfers(OWN_BARRIERS);
}

#[test]
fn inline_runs_go_in_a_secondary_command_buffer() {
    let Some(host) = Host::new(NO_QUEUE) else { return };
    let mut mixer = Mixer::new(&host.pool, 300, 4);
    let mut secondary = Commands::new(&host.device, host.device.family, vk::CommandBufferLevel::SECONDARY);
    let desc = sinter_vulkan_record_desc { flags: INLINE, ..into(&secondary, 1, &[]) };
    let (runs, mut commands) = ([(); 5].map(|()| mixer.plan.record(&desc).unwrap()), host.device.begin());
    commands.execute(&mut secondary);
    commands.run();
    host.pool.finished(1);
    runs.iter().for_each(|run| mixer.check(run));
}

#[test]
fn a_run_finishes_only_when_its_own_semaphore_or_call_says_so() {
    let Some(host) = Host::new(NO_QUEUE) else { return };
    let (timeline, mut mixer, mut commands) =
        (Timeline::new(&host.device), Mixer::new(&host.pool, 100, 2), host.device.begin());
    let (semaphore, none) = (host.pool.semaphore(&timeline).unwrap(), sinter_semaphore::default());
    let runs = [(semaphore.0, 5), (none, 5), (semaphore.0, 3), (none, 3)].map(|(semaphore, value)| {
        mixer.plan.record(&sinter_vulkan_record_desc { semaphore, ..into(&commands, value, &[]) }).unwrap()
    });
    drop(semaphore);
    commands.run();
    let have_finished = || runs.each_ref().map(|run| run.status() == SINTER_OK);
    assert_eq!(have_finished(), [false; 4]);
    host.pool.finished(4);
    assert_eq!(have_finished(), [false, false, false, true]);
    timeline.signal(4);
    assert_eq!(have_finished(), [false, false, true, true]);
    host.pool.finished(u64::MAX);
    assert_eq!(have_finished(), [false, true, true, true]);
    timeline.signal(5);
    runs.iter().for_each(|run| mixer.check(run));
}

#[test]
fn the_writes_of_a_dropped_frame_land_once_with_the_next_runs() {
    let Some(host) = Host::new(NO_QUEUE) else { return };
    let (mut mixer, dropped) = (Mixer::new(&host.pool, 5000, 2), host.device.begin());
    let writes = [mixer.buffers[0].change(0, &[5u32; 4000]), mixer.buffers[0].change(9, &[1u8])];
    let lost = mixer.plan.record(&into(&dropped, 1, &writes)).unwrap();
    mixer.model[0][..4000].fill(5);
    mixer.model[0][2] = 0x105;
    // All three have the writes, and the last is the first to run.
    let mut frames = [(); 3].map(|()| host.device.begin());
    let runs = frames.each_ref().map(|commands| mixer.plan.record(&into(commands, 2, &[])).unwrap());
    frames.iter_mut().rev().for_each(|commands| commands.submit(&[], &[]));
    frames.iter_mut().for_each(Commands::wait);
    host.pool.finished(2);
    refused(
        attempt!(sinter_run_result(lost.0, 0, &mut std::ptr::null(), &mut 0)),
        SINTER_ERROR_CANCELLED,
        "has not run",
    );
    runs.iter().rev().for_each(|run| mixer.check(run));
}

#[test]
fn a_run_keeps_what_it_uses_when_every_handle_has_gone() {
    let Some(host) = Host::new(NO_QUEUE) else { return };
    let (mut mixer, mut commands) = (Mixer::new(&host.pool, 3000, 3), host.device.begin());
    for _ in 0..4 {
        call!(sinter_vulkan_record(mixer.plan.0, &into(&commands, 1, &[]), std::ptr::null_mut()));
        mixer.advance();
    }
    let (run, expected) = (mixer.plan.record(&into(&commands, 1, &[])).unwrap(), mixer.advance());
    drop(mixer);
    // It would get the same memory, and it runs first.
    let mut other = Mixer::new(&host.pool, 3000, 2);
    other.record_and_check(&host);
    commands.run();
    host.pool.finished(1);
    assert!(run.words(0) == expected);
    other.record_and_check(&host);
}

#[test]
fn threads_record_at_once() {
    let Some(host) = Host::new(WITH_QUEUE) else { return };
    let (pool, device, common) = (&host.pool, &host.device, host.pool.buffer(&[0]));
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>; @compute @workgroup_size(1) fn main() { x[0] += 1u; }";
    let graph = pool.graph();
    graph.dispatch(&pool.kernel(wgsl).unwrap(), 1, &[(c"x", common.whole())]);
    let counting = graph.plan(0).unwrap();
    let work = || {
        let (timeline, mut mixer, mut commands) = (Timeline::new(device), Mixer::new(pool, 500, 3), device.begin());
        let semaphore = pool.semaphore(&timeline).unwrap();
        for frame in 1..=40u32 {
            let desc = sinter_vulkan_record_desc { semaphore: semaphore.0, ..into(&commands, frame.into(), &[]) };
            mixer.buffers[0].write(4 * frame as usize, &[frame]).unwrap();
            mixer.model[0][frame as usize] = frame;
            let runs = [&counting, &mixer.plan].map(|plan| plan.record(&desc).unwrap());
            commands.submit(&[], &[(&timeline, frame.into())]);
            mixer.check(&runs[1]);
            if frame % 8 == 0 {
                mixer.submit_and_check();
            }
            commands.restart();
        }
    };
    std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap()));
    assert_eq!(host.contents(&common), [4 * 40]);
}

#[test]
fn a_loop_that_lavapipe_cuts_short_fails_its_run_even_if_a_later_one_ran_first() {
    let Some(host) = Host::new(WITH_QUEUE) else { return };
    if !host.device.card.properties.device_name_as_c_str().unwrap().to_bytes().starts_with(b"llvmpipe") {
        return skip("only lavapipe ends loops early");
    }
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
                @compute @workgroup_size(1) fn main() { for (var i = 0u; i < x[1]; i++) { x[0] = x[0] * 3u + i; } }";
    let (graph, words, mut commands) = (host.pool.graph(), host.pool.buffer(&[0, 100_000]), host.device.begin());
    graph.dispatch(&host.pool.kernel(wgsl).unwrap(), 1, &[(c"x", words.whole())]);
    let run = graph.plan(0).unwrap().record(&into(&commands, 1, &[])).unwrap();
    words.read().unwrap().wait();
    commands.run();
    host.pool.finished(1);
    refused(attempt!(sinter_run_wait(run.0, 0)), SINTER_ERROR_UNSUPPORTED, "65535 turns");
    Mixer::new(&host.pool, 100, 2).record_and_check(&host);
}
