//! Captures: what a file keeps, and which files are refused. The suites of random frames replay some of theirs too.

use std::path::Path;
use std::time::Duration;

use sinter::{
    AddressMode, Binding, Buffer, BufferDesc, Capture, Code, Dispatch, ErrorKind, Graph, ImageDesc, ImageFormat,
    ImageRegion, KernelDesc, Level, Pitch, Pool, PoolOptions, Repeat, Result, Run, Sampler, Write,
};

use crate::repack::{pack, unpack};
use crate::support::*;

const LONG: Duration = Duration::from_secs(600);
/// A label that must stay text.
const ODD: &str = "\"wind\" \\ \u{e9}\n";
/// [`frame`], with 10 for its first square, in the first version of the format. This file is never replaced.
const VERSION_1: &[u8] = include_bytes!("../captures/version-1.sinter");

const KERNELS: &str = "\u{feff}override factor = 1u;\r
    @group(0) @binding(0) var<storage, read_write> data: array<u32>;
    @group(0) @binding(1) var<uniform> term: u32;
    @group(0) @binding(2) var<storage, read_write> state: array<u32, 4>;
    @group(1) @binding(0) var numbers: texture_2d<u32>;
    @group(1) @binding(1) var shades: texture_2d<f32>;
    @group(1) @binding(2) var tiling: sampler;
    @compute @workgroup_size(64) fn scale(@builtin(global_invocation_id) id: vec3u) {
        data[id.x] = data[id.x] * factor + term;
    }
    @compute @workgroup_size(1) fn count() { state[0] -= 1u; state[1] += data[state[0]]; }
    @compute @workgroup_size(1) fn look() {
        state[2] = textureLoad(numbers, vec2(3, 1), 0).x;
        state[3] = u32(round(255.0 * textureSampleLevel(shades, tiling, vec2(1.25, 0.5), 0.0).x));
    }";

/// A frame with a step of every kind, and its buffer of squares.
fn frame(pool: &Pool) -> Result<(Graph, Buffer)> {
    let kernel = |entry_point, constants| {
        pool.kernel(&KernelDesc {
            label: "all.wgsl",
            wgsl: KERNELS,
            entry_point: Some(entry_point),
            constants,
            ..Default::default()
        })
    };
    let (graph, body, squares) = (pool.graph(ODD), pool.graph("countdown"), Vec::from_iter((0..64u32).map(|i| i * i)));
    let (data, counts, state) = (
        pool.buffer(ODD, 256, Some(bytemuck::cast_slice(&squares)))?,
        buffer(pool, &[1; 3]),
        buffer(pool, &[3, 0, 0, 0]),
    );
    let ranges = [Binding::range("data", data.whole()), Binding::range("state", state.whole())];
    let (scale, bindings) =
        (kernel("scale", &[("factor", 3.0)])?, [ranges[0].clone(), Binding::inline("term", &[2, 0, 0, 0])]);
    graph.dispatch(&Dispatch {
        indirect: Some(counts.whole()),
        no_fusion: true,
        ..direct(&scale, [0; 3], &bindings)
    })?;
    body.run(&kernel("count", &[])?, [1; 3], &ranges)?;
    graph.repeat(&Repeat { label: None, body: &body, most: 5, condition: state.range(0, 4) })?;
    let scratch = pool.buffer_with(&BufferDesc { size: 16, scratch: true, ..Default::default() })?;
    graph.copy(&scratch.range(0, 8), &data.range(8, 8))?;
    graph.fill(&scratch.range(8, 4), 7)?;
    graph.read(&scratch.whole())?;
    graph.read_counted("", &data.whole(), &counts.range(0, 4), 8)?;

    let image = |name, size| pool.image(&ImageDesc::new(ImageFormat::from_name(name).unwrap(), size));
    let [numbers, shades, canvas] = [image("r32uint", [4, 2])?, image("r8unorm", [2, 1])?, image("r32uint", [4, 2])?];
    let tight = Pitch::default();
    sinter::write_image(&numbers.region(0), bytemuck::cast_slice(&squares[..8]), tight)?;
    sinter::write_image(&shades.region(0), &[40, 200], tight)?;
    let tiling = Binding::sampler("tiling", Sampler { address: [AddressMode::Repeat; 3], ..Sampler::default() });
    let bindings = [
        ranges[1].clone(),
        Binding::image("numbers", numbers.whole()),
        Binding::image("shades", shades.whole()),
        tiling,
    ];
    graph.run(&kernel("look", &[])?, [1; 3], &bindings)?;
    graph.read(&state.whole())?;
    let part =
        |image: &sinter::Image, x, y, width| ImageRegion { origin: [x, y, 0], size: [width, 1, 1], ..image.region(0) };
    graph.clear_image(&canvas.region(0), [9; 4])?;
    graph.write_image(&part(&canvas, 1, 0, 1), &[6, 0, 0, 0], tight)?;
    graph.copy_image(&part(&canvas, 0, 1, 2), &part(&numbers, 1, 0, 2))?;
    graph.copy_to_image(&part(&canvas, 3, 0, 1), &data.range(4, 4), tight)?;
    graph.read_image(&canvas.region(0), tight)?;

    let (spirv, pairs) = (include_bytes!("../kernels/shaders/slang_raw_store_float.spv"), zeros(pool, 4));
    graph.run(
        &pool.kernel(&KernelDesc { spirv, ..Default::default() })?,
        [1; 3],
        &[Binding::range("Out", pairs.whole())],
    )?;
    graph.read(&pairs.whole())?;
    Ok((graph, data))
}

/// Checks the results of [`frame`], whose first square was replaced by `first`.
fn check(run: &Run, first: u32) {
    let data = [first, 1, 4, 9].map(|square| 3 * square + 2);
    let expected: [&[u32]; 5] = [
        &[data[2], data[3], 7, 0],
        &data[..2],
        &[0, data[..3].iter().sum(), 49, 40],
        &[9, 6, 9, data[1], 1, 4, 9, 9],
        &[1.5f32.to_bits(), 0, 1.5f32.to_bits(), 1],
    ];
    assert_eq!([0, 1, 2, 3, 4].map(|slot| result(run, slot)), expected);
}

fn open(file: &[u8], limit: Option<u64>) -> Result<Capture> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("given.sinter");
    std::fs::write(&path, file).unwrap();
    POOL.open_capture(&path, limit)
}

fn refusal(file: &[u8], limit: Option<u64>) -> (ErrorKind, String) {
    let fault = open(file, limit).err().expect("it is refused");
    assert!(fault.message.contains("given.sinter"), "{fault}");
    (fault.kind, fault.message)
}

#[test]
fn a_replay_starts_from_the_saved_contents() {
    let ((graph, data), folder) = (frame(&POOL).unwrap(), tempfile::tempdir().unwrap());
    let (plan, path) = (graph.plan(UNFUSED).unwrap(), folder.path().join("a frame \u{e9}.sinter"));
    data.write(0, &[10, 0, 0, 0]).unwrap();
    let fault = Capture::save(&plan, &folder.path().join("missing/frame"), LONG).unwrap_err();
    assert!(fault.kind == ErrorKind::Argument && fault.message.contains("missing"), "{fault}");
    Capture::save(&plan, &path, LONG).unwrap();
    check(&finished(plan.submit(&[]).unwrap()), 10);

    let capture = POOL.open_capture(&path, None).unwrap();
    let (info, replay) = (capture.info(), capture.graph().plan(UNFUSED).unwrap());
    assert_eq!((&*info.label, info.slots, info.options.no_fusion, info.left_out), (ODD, 5, true, 0));
    assert_eq!(replay.explain(sinter::Format::Text).unwrap(), plan.explain(sinter::Format::Text).unwrap());
    let mut saved = flate2::Crc::new();
    saved.update(&unpack(&std::fs::read(&path).unwrap())["contents"]);
    for _ in 0..2 {
        assert_eq!(capture.checksum(LONG).unwrap(), saved.sum());
        check(&finished(replay.submit(&[]).unwrap()), 10);
        assert_ne!(capture.checksum(LONG).unwrap(), saved.sum());
        capture.restore(LONG).unwrap();
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn version_1_is_still_read() {
    check(&run(open(VERSION_1, None).unwrap().graph(), DEFAULT), 10);
}

#[test]
fn large_contents_move_in_pieces_through_little_staging() {
    let (pool, _) = logging_pool(PoolOptions { staging_budget: Some(2 << 20), ..PoolOptions::default() });
    let words = Vec::from_iter((0..800_001u32).map(|i| i / 1000));
    let (graph, data) = (pool.graph(""), zeros(&pool, words.len()));
    let image = pool.image(&ImageDesc::new(ImageFormat::from_name("r32uint").unwrap(), [300, 300])).unwrap();
    sinter::write_image(&image.region(0), bytemuck::cast_slice(&words[..90_000]), Pitch::default()).unwrap();
    for (at, part) in (0..).step_by(400_000).zip(words.chunks(100_000)) {
        data.write(at, bytemuck::cast_slice(part)).unwrap();
        finished(data.range(at, 4).read().unwrap());
    }
    graph.read(&data.range(4 * 799_999, 8)).unwrap();
    graph.read_image(&ImageRegion { origin: [299, 299, 0], ..image.region(0) }, Pitch::default()).unwrap();
    let capture = captured(&pool, &graph.plan(DEFAULT).unwrap());
    let replayed = run(capture.graph(), DEFAULT);
    assert_eq!([result(&replayed, 0), result(&replayed, 1)], [&[799, 800][..], &[89]]);
    let mut expected = flate2::Crc::new();
    [&words[..], &words[..90_000]].iter().for_each(|part| expected.update(bytemuck::cast_slice(part)));
    assert_eq!(capture.checksum(LONG).unwrap(), expected.sum());
}

#[test]
fn the_environment_picks_a_run_and_its_writes_are_saved() {
    if !is_alone() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (path, _) = (folder.path().join("frame"), &*POOL);
    // SAFETY: the test has its process to itself, and sinter's idle threads do not read the environment.
    let set = |name, value: &Path| unsafe { std::env::set_var(name, value) };
    [("SINTER_CAPTURE", &*path), ("SINTER_CAPTURE_RUN", "second".as_ref())].iter().for_each(|it| set(it.0, it.1));
    assert!(Pool::new(None).err().unwrap().message.contains("SINTER_CAPTURE_RUN is \"second\""));
    [("SINTER_CAPTURE_RUN", "1"), ("SINTER_CAPTURE_PLAN", "wanted")].iter().for_each(|it| set(it.0, it.1.as_ref()));
    let (pool, lines) = logging_pool(PoolOptions::default());
    let (graph, [src, dst]) = (pool.graph(""), [buffer(&pool, &[5, 6]), zeros(&pool, 2)]);
    graph
        .run(&kernel(&pool, MIX), [1; 3], &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())])
        .unwrap();
    graph.read(&dst.whole()).unwrap();
    let (mut model, mut results) = ([0; 2], Vec::new());
    for (word, label) in (1..).zip(["wanted", "other", "wanted", "wanted"]) {
        graph.plan_as(label, DEFAULT).unwrap().submit(&[Write { buffer: &src, offset: 4, data: &[word] }]).unwrap();
        mix(&mut model, &[5, word.into()]);
        results.push(model);
    }
    assert_eq!(contents(&dst), model);
    assert_eq!(result(&run(POOL.open_capture(&path, None).unwrap().graph(), DEFAULT), 0), results[2]);
    assert_eq!(lines.lock().unwrap().iter().filter(|it| it.0 == Level::Info && it.1.starts_with("saved")).count(), 1);
}

#[test]
fn a_damaged_file_is_refused_or_gives_the_same_frame() {
    let (mut random, sound) = (fastrand::Rng::with_seed(4), open(VERSION_1, None).unwrap());
    let (checksum, mut refused) = (sound.checksum(LONG).unwrap(), 0);
    for _ in 0..60 {
        assert_eq!(refusal(&VERSION_1[..random.usize(..VERSION_1.len())], None).0, ErrorKind::Argument);
        let mut file = VERSION_1.to_vec();
        file[random.usize(..VERSION_1.len())] ^= random.u8(1..);
        match open(&file, None) {
            // Dates and other fields of the archive are no part of the frame.
            Ok(capture) => assert_eq!((capture.checksum(LONG).unwrap(), &*capture.info().label), (checksum, ODD)),
            Err(fault) => refused += u32::from(fault.kind != ErrorKind::Internal),
        }
    }
    assert!(refused >= 40, "only {refused} were refused");
    assert!(POOL.open_capture(Path::new("."), None).err().unwrap().message.contains("no ordinary file"));
}

#[test]
fn changed_steps_meet_the_checks_that_a_callers_do() {
    let (mut random, sound, _compiled) =
        (fastrand::Rng::with_seed(5), unpack(VERSION_1), open(VERSION_1, None).unwrap());
    let mut kinds = Vec::new();
    for _ in 0..80 {
        let mut members = sound.clone();
        let steps = members.get_mut("frame").unwrap();
        let at = random.usize(steps.len() / 3..steps.len());
        steps[at] = random.u8(..10);
        kinds.extend(
            open(&pack(&members), Some(1 << 22)).err().map(|fault| (fault.kind, fault.message.contains("step "))),
        );
    }
    assert!(!kinds.iter().any(|it| matches!(it.0, ErrorKind::Internal | ErrorKind::Device)), "{kinds:?}");
    assert!([ErrorKind::Range, ErrorKind::Binding].iter().all(|&kind| kinds.contains(&(kind, true))), "{kinds:?}");
}

#[test]
fn other_versions_and_oversized_files_are_refused() {
    let with =
        |name: &str, bytes: &[u8]| pack(&unpack(VERSION_1).into_iter().chain([(name.into(), bytes.into())]).collect());
    let (kind, message) = refusal(&with("format", b"sinter capture 2\n"), None);
    assert!(kind == ErrorKind::Unsupported && message.contains("version 2"), "{message}");
    let (kind, message) = refusal(VERSION_1, Some(1000));
    assert!(kind == ErrorKind::Memory && message.contains("the limit is 1000"), "{message}");
    assert!(refusal(&with("contents", &[0; 4]), None).1.contains("4 bytes of contents"));
    // Two empty strings, four options, no source or kernel, and one unlabelled buffer of 2^42 bytes.
    let huge = [&[0; 8][..], &[1, 0], &[0x80; 6], &[1, 0], &[0, 0]].concat();
    assert_eq!(refusal(&with("frame", &huge), None).0, ErrorKind::Memory);
    // No buffer or image, and 2^42 steps.
    assert_eq!(refusal(&with("frame", &[&[0; 10][..], &[0x80; 6], &[1]].concat()), None).0, ErrorKind::Argument);
}

#[test]
fn a_launchs_code_is_what_its_driver_takes() {
    let (graph, [src, dst]) = (POOL.graph(""), [(); 2].map(|()| zeros(&POOL, 64)));
    let kernel = kernel(&POOL, &MIX.replace("* 3u", "* 48271u"));
    graph.run(&kernel, [1; 3], &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())]).unwrap();
    let plan = graph.plan(DEFAULT).unwrap();
    match plan.launch_code(0) {
        Ok(Code::Spirv(words)) => assert!(words[0] == 0x0723_0203 && words.contains(&48271)),
        Ok(Code::Cuda(text)) => assert!(text.contains("__global__") && text.contains("48271")),
        Err(fault) if fault.kind == ErrorKind::Unsupported && cfg!(not(target_os = "linux")) => skip(fault),
        other => panic!("{other:?}"),
    }
    assert_eq!(plan.launch_code(1).unwrap_err().kind, ErrorKind::Argument);
}
