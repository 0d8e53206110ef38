//! Compiles shaders as an engine's build would, and runs them.

use std::process::Command;

use sinter::{Binding, Kernel, KernelDesc, Result};

use crate::support::*;

/// GLSL as it is by default; and optimised, for a later Vulkan.
pub const GLSL: [&[&str]; 2] = [&["-g"], &["-Os", "--target-env", "vulkan1.3"]];
/// HLSL as it is by default, and with no more optimisation than makes it legal.
pub const HLSL: [&[&str]; 2] = [&["-D", "-e", "main"], &["-D", "-e", "main", "-Od", "--target-env", "vulkan1.2"]];

/// The start of a GLSL shader with the arrays of words `src.v` and `dst.v`.
pub const WORDS: &str = "
    layout(binding = 0) readonly buffer Src { uint v[]; } src;
    layout(binding = 1) buffer Dst { uint v[]; } dst;";

pub fn compile(source: &str, options: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let version = if options.contains(&"-D") { "" } else { "#version 450\n" };
    std::fs::write(folder.path().join("shader.comp"), format!("{version}{source}\n")).unwrap();
    let mut glslang = Command::new("glslangValidator");
    glslang.current_dir(&folder).args(["-V", "-o", "shader.spv"]).args(options).arg("shader.comp");
    let output = glslang.output().expect("glslangValidator did not start; install glslang-tools");
    assert!(output.status.success(), "{}\n{source}", String::from_utf8_lossy(&output.stdout));
    std::fs::read(folder.path().join("shader.spv")).unwrap()
}

pub fn load(spirv: &[u8], constants: &[(&str, f64)]) -> Result<Kernel> {
    POOL.kernel(&KernelDesc { label: "shader.spv", spirv, constants, ..Default::default() })
}

pub fn shader(source: &str, options: &[&str]) -> Kernel {
    load(&compile(source, options), &[]).unwrap_or_else(|fault| panic!("{options:?}: {fault}"))
}

/// What `groups` workgroups leave in `count` words of `dst`.
pub fn output(kernel: &Kernel, groups: u32, src: &[u32], count: usize) -> Vec<u32> {
    let (src, dst, graph) = (buffer(&POOL, src), zeros(&POOL, count), POOL.graph(""));
    graph
        .run(kernel, [groups, 1, 1], &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())])
        .unwrap();
    run(&graph, DEFAULT);
    contents(&dst)
}

/// Checks one workgroup of a shader, compiled in each of some ways.
pub fn check(source: &str, ways: [&[&str]; 2], src: &[u32], expected: &[u32]) {
    for options in ways {
        assert_eq!(output(&shader(source, options), 1, src, expected.len()), expected, "{options:?}");
    }
}

pub fn bits(floats: impl IntoIterator<Item = f32>) -> Vec<u32> {
    floats.into_iter().map(f32::to_bits).collect()
}
