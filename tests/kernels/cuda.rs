//! Kernels in CUDA C++ and PTX.

use std::sync::LazyLock;

use sinter::Passing::{Read, ReadWrite, Value};
use sinter::{
    Backend, Binding, CudaArgument, CudaKernelDesc, CudaLanguage, Dispatch, Error, ErrorKind, Graph, Kernel, Pool,
    Range, Repeat, Submit,
};

use crate::support::*;

/// The devices under test, if one of them is on CUDA.
static CUDA: LazyLock<Option<Pool>> = LazyLock::new(|| {
    Some(Pool::new(None).unwrap()).filter(|pool| pool.devices().iter().any(|it| it.backend == Backend::Cuda))
});

fn on_cuda(test: impl FnOnce(&Pool)) {
    CUDA.as_ref().map_or_else(|| skip("the pool has no CUDA device"), test);
}

/// What [`MIX`] does, below a count.
pub const MIXER: CudaKernelDesc = CudaKernelDesc {
    label: "mix.cu",
    language: CudaLanguage::Cpp,
    source: "\u{feff}namespace engine {\r
        template <class T> __global__ void mix(const T *src, unsigned short count, T *dst) {\r
            const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;\r
            if (i < count) dst[i] = dst[i] * FACTOR + src[i] + i;\r
        }}",
    entry_point: "engine::mix<unsigned>",
    arguments: &[
        CudaArgument { name: "src", passing: Read, size: 4 },
        CudaArgument { name: "count", passing: Value, size: 2 },
        CudaArgument { name: "dst", passing: ReadWrite, size: 0 },
    ],
    options: &["-DFACTOR=3"],
    block: [64, 1, 1],
    shared_memory: 0,
};

const PTX: &str = "
    .version 7.0
    .target sm_70
    .address_size 64
    .visible .entry mix(.param .u64 src, .param .u16 count, .param .u64 dst) {
        .reg .pred %past; .reg .u16 %h; .reg .u32 %r<7>; .reg .u64 %a<3>;
        mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
        mad.lo.u32 %r3, %r0, %r1, %r2;
        ld.param.u16 %h, [count]; cvt.u32.u16 %r4, %h;
        setp.ge.u32 %past, %r3, %r4;
        @%past ret;
        ld.param.u64 %a0, [src]; ld.param.u64 %a1, [dst];
        mul.wide.u32 %a2, %r3, 4; add.u64 %a0, %a0, %a2; add.u64 %a1, %a1, %a2;
        ld.u32 %r5, [%a0]; ld.u32 %r6, [%a1];
        mad.lo.u32 %r6, %r6, 3, %r5; add.u32 %r6, %r6, %r3;
        st.u32 [%a1], %r6;
        ret;
    }";
pub const PTX_MIXER: CudaKernelDesc = CudaKernelDesc {
    label: "mix.ptx",
    language: CudaLanguage::Ptx,
    source: PTX,
    entry_point: "mix",
    options: &[],
    ..MIXER
};

/// Records 100 words of a mixer. WGSL's ignores the count.
pub fn record(graph: &Graph, kernel: &Kernel, src: Range, dst: Range) {
    let bindings = [Binding::range("src", src), Binding::inline("count", &[100, 0]), Binding::range("dst", dst)];
    graph.run(kernel, [2, 1, 1], &bindings).unwrap();
}

/// Runs two lines of dispatches, in which `native` takes turns with WGSL.
fn check_among_wgsl(pool: &Pool, native: &Kernel) {
    let wgsl = kernel(pool, MIX);
    for options in [DEFAULT, EAGER, UNFUSED] {
        let mut model: [Vec<u32>; 4] = std::array::from_fn(|n| (0..100).map(|i| i * 7 + n as u32).collect());
        let (all, graph) = (buffer(pool, &model.concat()), pool.graph(""));
        for (turn, kernel) in [&wgsl, native, native, &wgsl, native, &wgsl].into_iter().enumerate() {
            for (from, to) in [0, 2].map(|line| (line + turn % 2, line + 1 - turn % 2)) {
                record(&graph, kernel, all.range(400 * from as u64, 400), all.range(400 * to as u64, 400));
                let src = model[from].clone();
                mix(&mut model[to], &src);
            }
        }
        let slot = graph.read(&all.whole()).unwrap();
        let plan = graph.plan(options).unwrap();
        if options.no_fusion {
            assert_eq!(result(&run(captured(pool, &plan).graph(), options), slot), model.concat(), "in a replay");
        }
        assert_eq!(result(&finished(plan.submit(&[]).unwrap()), slot), model.concat());
        assert!(plan.stats().launches >= 9, "six launches of its own, and three between them");
    }
}

fn refusal(pool: &Pool, desc: &CudaKernelDesc<'_>, kind: ErrorKind, expected: &str) -> Error {
    let fault = pool.cuda_kernel(desc).err().expect(expected);
    assert!(fault.kind == kind && fault.message.contains(expected) && fault.message.contains(desc.label), "{fault}");
    fault
}

#[test]
fn cuda_cpp_is_ordered_among_wgsl() {
    on_cuda(|pool| check_among_wgsl(pool, &pool.cuda_kernel(&MIXER).unwrap()));
}

#[test]
fn ptx_is_ordered_among_wgsl() {
    on_cuda(|pool| {
        refusal(
            pool,
            &CudaKernelDesc { source: &PTX.replace("mad.lo", "mad.no"), ..PTX_MIXER },
            ErrorKind::Kernel,
            "error",
        );
        if pool.devices().iter().any(|info| info.name == "CUDA shim") {
            return skip("the shim runs no PTX");
        }
        check_among_wgsl(pool, &pool.cuda_kernel(&PTX_MIXER).unwrap());
    });
}

#[test]
fn structs_go_by_value_and_shared_memory_may_be_large() {
    let desc = CudaKernelDesc {
        label: "reverse.cu",
        source: r#"struct Line { double scale; unsigned char add[3]; };
            extern "C" __global__ void reverse(bool on, Line line, const unsigned *table, unsigned *words) {
                extern __shared__ unsigned room[];
                const unsigned i = threadIdx.y * blockDim.x + threadIdx.x;
                room[16383 - i] = words[64 * blockIdx.y + i];
                __syncthreads();
                if (on) words[64 * blockIdx.y + i] = unsigned(room[16320 + i] * line.scale) + line.add[2] + table[blockIdx.y];
            }"#,
        entry_point: "reverse",
        arguments: &[
            CudaArgument { name: "on", passing: Value, size: 1 },
            CudaArgument { name: "line", passing: Value, size: 16 },
            CudaArgument { name: "table", passing: Read, size: 4 },
            CudaArgument { name: "words", passing: ReadWrite, size: 4 },
        ],
        block: [16, 4, 1],
        shared_memory: 64 << 10,
        ..Default::default()
    };
    on_cuda(|pool| {
        let (words, graph) = (buffer(pool, &(0..128).collect::<Vec<_>>()), pool.graph(""));
        let line = [2f64.to_le_bytes(), [0, 0, 5, 0, 0, 0, 0, 0]].concat();
        let bindings = [
            Binding::inline("on", &[1]),
            Binding::inline("line", &line),
            Binding::inline("table", bytemuck::bytes_of(&[1000u32, 2000])),
            Binding::range("words", words.whole()),
        ];
        graph.run(&pool.cuda_kernel(&desc).unwrap(), [1, 2, 1], &bindings).unwrap();
        run(&graph, DEFAULT);
        assert_eq!(contents(&words), (0..128).map(|i| 2 * (i ^ 63) + 1005 + i / 64 * 1000).collect::<Vec<_>>());
        refusal(pool, &CudaKernelDesc { shared_memory: 1 << 20, ..desc }, ErrorKind::Unsupported, "1048576 bytes");
    });
}

#[test]
fn it_runs_in_repeats_and_in_measured_runs_but_not_in_both() {
    on_cuda(|pool| {
        let (src, dst, body) = (buffer(pool, &[1; 100]), zeros(pool, 100), pool.graph("body"));
        record(&body, &pool.cuda_kernel(&MIXER).unwrap(), src.whole(), dst.whole());
        let measured = Submit { measure: true, ..Default::default() };
        let timed = finished(body.plan(DEFAULT).unwrap().submit_with(&measured).unwrap());
        assert_eq!(timed.telemetry().unwrap().launches.len(), 1);

        let graph = pool.graph("");
        graph.repeat(&Repeat { label: None, body: &body, most: 3, condition: src.whole() }).unwrap();
        if !pool.devices().iter().any(|info| info.target.has_loops) {
            return assert!(graph.plan(DEFAULT).err().unwrap().message.contains("CUDA 12.4"));
        }
        let plan = graph.plan(EAGER).unwrap();
        let fault = plan.submit_with(&measured).err().expect("a measured repeat ran");
        assert!(fault.kind == ErrorKind::Unsupported && fault.message.contains("repeat"), "{fault}");
        finished(plan.submit(&[]).unwrap());
        let mut model = [0; 100];
        (0..4).for_each(|_| mix(&mut model, &[1; 100]));
        assert_eq!(contents(&dst), model);
    });
}

#[test]
fn faults_in_the_source_and_in_its_declaration_are_told() {
    on_cuda(|pool| {
        let fault =
            refusal(pool, &CudaKernelDesc { options: &[], ..MIXER }, ErrorKind::Kernel, "\"FACTOR\" is undefined");
        assert!(fault.message.contains("kernel.cu(4)"), "{fault}");
        refusal(pool, &CudaKernelDesc { entry_point: "absent", ..MIXER }, ErrorKind::Kernel, "absent");
        refusal(pool, &CudaKernelDesc { options: &["--no-such-option"], ..MIXER }, ErrorKind::Kernel, "no-such-option");
        refusal(pool, &CudaKernelDesc { block: [64, 0, 0], ..MIXER }, ErrorKind::Argument, "[64, 0, 0]");
        refusal(pool, &CudaKernelDesc { block: [2048, 1, 1], ..MIXER }, ErrorKind::Unsupported, "[2048, 1, 1]");
        refusal(pool, &CudaKernelDesc { source: "\x7fELF\0\x01", ..MIXER }, ErrorKind::Kernel, "not a binary");
    });
}

#[test]
fn arguments_that_do_not_match_the_parameters_are_refused() {
    on_cuda(|pool| {
        let mut resized = MIXER.arguments.to_vec();
        resized[1].size = 4;
        let extra = [MIXER.arguments, &[CudaArgument { name: "extra", passing: Read, size: 4 }]].concat();
        for desc in [MIXER, PTX_MIXER] {
            for (arguments, expected) in [
                (&[][..], "3 parameters, but 0"),
                (&MIXER.arguments[..2], "3 parameters, but 2"),
                (&extra, "3 parameters, but 4"),
                (&resized, "has 2 bytes, but the argument `count`"),
            ] {
                refusal(pool, &CudaKernelDesc { arguments, ..desc }, ErrorKind::Kernel, expected);
            }
        }
        refusal(pool, &CudaKernelDesc { entry_point: "other", ..PTX_MIXER }, ErrorKind::Kernel, "no kernel \"other\"");
    });
}

#[test]
fn dispatches_that_it_cannot_run_are_refused_when_recorded() {
    on_cuda(|pool| {
        let (kernel, words, graph) = (&pool.cuda_kernel(&MIXER).unwrap(), zeros(pool, 200), pool.graph(""));
        let (src, dst) = (Binding::range("src", words.range(0, 400)), Binding::range("dst", words.range(400, 400)));
        let good = [src.clone(), Binding::inline("count", &[0; 2]), dst.clone()];
        let plain = direct(kernel, [1; 3], &good);
        let from_a_buffer = [src, Binding::range("count", words.range(0, 2)), dst.clone()];
        let misaligned = [Binding::range("src", words.range(2, 8)), good[1].clone(), dst];
        for (dispatch, expected) in [
            (Dispatch { indirect: Some(words.whole()), ..plain.clone() }, "indirectly"),
            (Dispatch { groups: [1, 70_000, 1], ..plain.clone() }, "65535"),
            (Dispatch { bindings: &from_a_buffer, ..plain.clone() }, "by value"),
            (Dispatch { bindings: &misaligned, ..plain.clone() }, "multiple of 4"),
        ] {
            let fault = graph.dispatch(&dispatch).unwrap_err();
            assert!(fault.message.contains(expected), "{fault}");
        }
    });
}

#[test]
fn a_pool_without_cuda_says_so() {
    let Ok(pool) = Pool::new(Some("wgpu:0")) else { return skip("there is no wgpu device") };
    refusal(&pool, &MIXER, ErrorKind::Unsupported, "CUDA devices only");
}
