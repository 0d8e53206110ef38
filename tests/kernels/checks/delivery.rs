//! How reports reach the log, a file and the C API.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use sinter::Level;
use sinter::ffi::*;

use super::*;

/// A graph in which one invocation reads past the end of `src`.
fn faulty(pool: &Pool) -> Graph {
    let (graph, [src, dst]) = (pool.graph("frame"), [63, 64].map(|words| zeros(pool, words).whole()));
    graph.run(&kernel(pool, MIX), [1; 3], &[Binding::range("src", src), Binding::range("dst", dst)]).unwrap();
    graph
}

#[test]
fn the_log_hears_of_runs_that_nobody_waits_for_and_counts_their_repeats() {
    let (pool, lines) = checking(Checks { bounds: true, ..Checks::default() });
    let plan = faulty(&pool).plan(DEFAULT).unwrap();
    assert_eq!((plan.stats().steps, plan.stats().launches), (1, 1));
    (0..10).for_each(|_| drop(plan.submit(&[]).unwrap()));
    drop((plan, pool));
    let lines = lines.lock().unwrap();
    let warnings = Vec::from_iter(lines.iter().filter(|it| it.0 == Level::Warning).map(|it| &it.1));
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(warnings[0].starts_with("plan \"frame\", step 0 (dispatch \"test.wgsl\"): test.wgsl:5: out of bounds"));
    assert_eq!(*warnings[1], format!("{}. That makes 10 times in 10 runs", warnings[0]));
}

#[test]
fn the_environment_turns_checks_on_and_may_name_a_file() {
    if !is_alone() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("befunde, ü.txt");
    // SAFETY: the test has its process to itself, and no pool is open.
    let set = |value: &str| unsafe { std::env::set_var("SINTER_CHECK", value) };
    for (value, text) in [("bonds", "\"bonds\""), (&*format!("file={}", folder.path().display()), "can be written")] {
        set(value);
        let fault = Pool::new(None).err().unwrap();
        assert!(fault.kind == ErrorKind::Argument && fault.message.contains(text), "{fault}");
    }
    set(&format!("bounds,file={}", path.display()));
    let run = run(&faulty(&Pool::new(None).unwrap()), DEFAULT);
    let [report] = run.reports().unwrap() else { panic!("{:?}", run.reports()) };
    assert_eq!(std::fs::read_to_string(path).unwrap(), format!("{}\n", report.message));
}

#[test]
fn the_c_api_gives_the_status_and_the_reports() {
    fn size<T>() -> u32 {
        size_of::<T>() as u32
    }
    let wgsl = c"@group(0) @binding(0) var<storage> x: array<u32>;
        @compute @workgroup_size(1) fn main() { let far = x[9]; // #printf(\"%u\", far + 3)
        }";
    let (mut pool, mut kernel, mut graph, mut plan, mut run, mut count) = Default::default();
    let flags = SINTER_POOL_CHECK_BOUNDS | SINTER_POOL_PRINT;
    let pool_desc = sinter_pool_desc { struct_size: size::<sinter_pool_desc>(), flags, ..Default::default() };
    let (struct_size, label) = (size::<sinter_kernel_desc>(), c"k".as_ptr());
    let kernel_desc = sinter_kernel_desc { struct_size, label, wgsl: wgsl.as_ptr(), ..Default::default() };
    let binding =
        sinter_binding { name: c"x".as_ptr(), data: c"word".as_ptr().cast(), data_size: 4, ..Default::default() };
    // SAFETY: every pointer is to a live value of its type, and the texts are read before the run is released.
    unsafe {
        assert_eq!(sinter_pool_create(&pool_desc, &mut pool), SINTER_OK);
        assert_eq!(sinter_kernel_create(pool, &kernel_desc, &mut kernel), SINTER_OK);
        assert_eq!(sinter_graph_create(pool, null(), &mut graph), SINTER_OK);
        let (struct_size, groups) = (size::<sinter_dispatch_desc>(), [1; 3]);
        let dispatch = sinter_dispatch_desc {
            struct_size,
            kernel,
            groups,
            bindings: &binding,
            binding_count: 1,
            ..Default::default()
        };
        assert_eq!(sinter_graph_dispatch(graph, &dispatch), SINTER_OK);
        assert_eq!(sinter_plan_create(graph, null(), &mut plan), SINTER_OK);
        assert_eq!(sinter_plan_submit(plan, null(), &mut run), SINTER_OK);
        assert_eq!(sinter_run_wait(run, SINTER_FOREVER), SINTER_ERROR_CHECK);
        assert_eq!((sinter_run_get_report_count(run, &mut count), count), (SINTER_OK, 2));
        let expected = [(SINTER_REPORT_BOUNDS, c"x", "reads `x[9]`"), (SINTER_REPORT_PRINT, c"", "(0, 0, 0): 3")];
        for (index, (kind, variable, text)) in (0..).zip(expected) {
            let mut it = sinter_report { struct_size: size::<sinter_report>(), ..Default::default() };
            assert_eq!(sinter_run_get_report(run, index, &mut it), SINTER_OK);
            let texts = [it.file, it.variable].map(|text| CStr::from_ptr(text));
            assert_eq!((it.kind, it.step, it.line, it.count, texts), (kind, 0, 2, 1, [c"k", variable]));
            assert!(CStr::from_ptr(it.message).to_str().unwrap().contains(text));
        }
        assert_eq!(sinter_run_get_report(run, 2, null_mut()), SINTER_ERROR_ARGUMENT);
    }
    let released = [sinter_run_release(run), sinter_plan_release(plan), sinter_graph_release(graph)];
    assert_eq!(
        (released, sinter_kernel_release(kernel), sinter_pool_release(pool)),
        ([SINTER_OK; 3], SINTER_OK, SINTER_OK)
    );
}
