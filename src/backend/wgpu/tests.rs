//! Compiles and runs programs that lowering would not make, or not for this device, and loses a device.

use std::time::Duration;

use smallvec::smallvec;
use spirv::{Decoration, Op};

use super::vulkan::open_gpu;
use super::vulkan::spirv::{Code, Driver, write};
use crate::ErrorKind;
use crate::backend::{
    Backend, Device, Download, Grid, Heap, Launch, Node, Replay, Settings, Submission, Ticket, Timestamps, Window,
    Work, devices_of,
};
use crate::error::Result;
use crate::kernel::{Program, for_direct3d, for_metal};

const LONG: Duration = Duration::from_secs(120);

fn open() -> Option<Box<dyn Device>> {
    let info = &devices_of(Backend::Wgpu).inspect_err(|why| crate::skip(why)).ok()?[0];
    Some(super::open(info, &Settings::default()).unwrap())
}

fn program_of(module: naga::Module) -> Program {
    Program::of_module("test", module, 4, vec![0])
}

/// One invocation, with the buffer `x`.
fn program(body: &str) -> Program {
    let wgsl = format!(
        "@group(0) @binding(1) var<storage, read_write> x: array<f32>;
        struct Pose {{ place: vec2f, turn: mat2x2f, steps: array<mat3x2f, 2> }}
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) group: vec3u) {{ {body} }}"
    );
    program_of(naga::front::wgsl::parse_str(&wgsl).unwrap())
}

fn run<const N: usize>(device: &dyn Device, program: &Program, x: [f32; N]) -> Result<[f32; N]> {
    let (heap, size) = (device.allocate(256)?, size_of_val(&x) as u64);
    device.queue().write(&heap, 0, bytemuck::cast_slice(&x))?;
    let launch = Launch {
        pipeline: device.compile(program)?,
        grid: Grid::Direct([1; 3]),
        params: smallvec![0; 4],
        windows: smallvec![Window::Heap { heap: heap.clone(), start: 0 }],
        writes_output: false,
        duration: 0.0,
    };
    let nodes = vec![Node { work: Work::Launch(launch), after: Vec::new() }];
    let replay = Some(&device.prepare(Replay { nodes, timestamps: Timestamps::None })?);
    let downloads = &[Download { heap, offset: 0, size, output_offset: 0 }];
    let ticket =
        device.queue().submit(&Submission { replay, downloads, output_size: size, ..Submission::default() })?;
    assert!(ticket.wait(LONG)?);
    Ok(bytemuck::pod_collect_to_vec(ticket.output()).try_into().unwrap())
}

#[test]
fn a_program_that_the_driver_cannot_compile_leaves_the_device_usable() {
    let Some(device) = open() else { return };
    let transposes = program(
        "let m = transpose(mat4x2f(x[0], x[1], x[2], x[3], x[0], x[1], x[2], x[3])) * transpose(mat2x2f(x[0], x[1], x[2], x[3]));
        x[0] = m[0][0]; x[1] = m[1][3];",
    );
    match device.compile(&transposes) {
        Ok(_) => crate::skip("this driver compiles the product of two transposes"),
        Err(fault) => assert!(fault.kind == ErrorKind::Unsupported && fault.message.contains("compile"), "{fault}"),
    }
    assert_eq!(run(&*device, &program("x[0] += x[1];"), [3.0, 4.0]).unwrap(), [7.0, 4.0]);
}

/// The driver here is not told that they are precise, as Metal's and Direct3D's are not.
#[test]
fn precise_programs_for_metal_and_direct3d_hide_their_arithmetic() {
    let Some(device) = open() else { return };
    let body = "let large = x[0]; let small = x[1]; let v = vec2f(x[2], x[2]); let m = mat2x2f(v, v);
        x[0] = small - ((large + small) - large);
        x[1] = (v * v + x[3]).y;
        x[2] = (m * v.x + mat2x2f(vec2(x[3]), v))[0].y;";
    let precise = Program { precise: true, ..program(body) };
    let x @ [large, small, a, b] = [2f32.powi(25), 1.0, 1.0 + 2f32.powi(-12), -1.0 - 2f32.powi(-11)];
    for module in [for_metal(&precise).unwrap().into_owned(), for_direct3d(&precise)] {
        let expected = [small - ((large + small) - large), a * a + b, a * a + b, b];
        assert_eq!(run(&*device, &program_of(module), x).unwrap(), expected);
    }
}

#[test]
fn programs_for_direct3d_keep_their_meaning() {
    let Some(device) = open() else { return };
    let body = "var pose: Pose;
        var k = group.x;
        loop {
            let old = x[k];
            let column = &pose.steps[1][k];
            let turned = pose.turn * old;
            x[k] = -1.0;
            pose.turn[k % 2u] = vec2(old, 1.0);
            continuing { *column = vec2(old, turned[0].x); k++; break if old > 4.0; }
        }
        let product = pose.turn * pose.steps[1];
        x[0] = product[2].x; x[1] = product[2].y; x[2] = determinant(pose.turn);
        x[3] = unpack4x8snorm(abs(k + 125u)).x;";
    let [a, b, c] = [2.0, 3.0, 5.0];
    // The last turn leaves the columns (c, 1) and (b, 1), and the step (c, a * c).
    let expected = [c * c + b * a * c, c + a * c, c - b, -1.0];
    assert_eq!(run(&*device, &program_of(for_direct3d(&program(body))), [a, b, c, 0.0]).unwrap(), expected);
}

#[test]
fn spirv_is_decorated_only_where_it_has_to_be() {
    let body = "x[0] = x[1] * x[2] + x[3]; storageBarrier(); x[1] = fma(x[0], x[2], 1.0);";
    let count = |precise, has_coherent_workgroups, decoration: Decoration| {
        let driver = Driver { version: (1, 3), has_dot_products: false, has_coherent_workgroups };
        let code = Code(write(&Program { precise, ..program(body) }, &driver).unwrap());
        code.instructions().filter(|(_, op, operands)| *op == Op::Decorate && operands[1] == decoration as u32).count()
    };
    assert_eq!([false, true].map(|precise| count(precise, true, Decoration::NoContraction)), [0, 3]);
    assert_eq!([true, false].map(|is_needless| count(false, is_needless, Decoration::Coherent)), [0, 1]);
}

fn download(device: &dyn Device, heap: &Heap, size: usize) -> Ticket {
    let downloads = &[Download { heap: heap.clone(), offset: 0, size: size as u64, output_offset: 0 }];
    device.queue().submit(&Submission { downloads, output_size: size as u64, ..Submission::default() }).unwrap()
}

#[test]
fn writes_and_results_of_any_size_pass_through_the_code_for_metal_and_direct3d() {
    let (mut data, mut random) = (vec![0; 3 << 20], fastrand::Rng::with_seed(2));
    let Some(device) = super::open_through_hal(&Settings { staging_budget: Some(1 << 20), ..Settings::default() })
    else {
        return crate::skip("wgpu has no software adapter");
    };
    let heap = device.allocate(data.len() as u64).unwrap();
    for size in [4, 100_000, 3 << 20, 100_000, 3 << 20] {
        random.fill(&mut data);
        device.queue().write(&heap, 0, &data[..size]).unwrap();
        drop(download(&*device, &heap, size));
        let ticket = download(&*device, &heap, size);
        assert!(ticket.wait(LONG).unwrap() && ticket.output() == &data[..size]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_is_held_outlasts_its_device_and_holds_up_no_wait() {
    let Ok([info, ..]) = devices_of(Backend::Wgpu) else { return crate::skip("Vulkan has no device") };
    let (data, device) = (vec![7; 40 << 20], open_gpu(info, &Settings::default()).unwrap());
    let heap = device.allocate(data.len() as u64).unwrap();
    device.queue().write(&heap, 0, &data).unwrap();
    let [held, later] = [data.len(), 4].map(|size| download(&device, &heap, size));
    assert!(held.wait(LONG).unwrap());
    while !device.queue().is_idle() {}

    device.context.fail("it was lost".into());
    assert_eq!(later.wait(LONG).unwrap_err().kind, ErrorKind::Device);
    assert_eq!(device.queue().write(&heap, 0, &data).unwrap_err().kind, ErrorKind::Device);
    drop(device);
    assert!(held.output() == data);
}
