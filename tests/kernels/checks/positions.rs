//! Files and lines, for sources that were joined and for SPIR-V.

use sinter::KernelDesc;

use super::*;
use crate::glslang::{compile, extensions};

const JOINED: &str = "\u{feff}const N = 1u +\r
    3u;\r
// #line 1 \"C:\\my shaders\\gemeinsam-ü.wgsl\"\r
@group(0) @binding(0) var<storage, read_write> x: array<u32>;\r
fn load(i: u32) -> u32 { return x[i]; }\r
//#line 40 \"main.wgsl\"\r
// #line is no directive here\r
@compute @workgroup_size(1) fn main() {\r
    let far = load(N);\r
// #line 7\r
    x[N + 1u] = far;\r
}";

#[test]
fn line_comments_place_reports_and_errors() {
    let found = reports_of(&kernel(&CHECKED, JOINED), [1; 3], &[Binding::range("x", zeros(&CHECKED, 4).whole())]);
    let read = find(&found, ReportKind::Bounds, 2, &["gemeinsam-ü.wgsl:2 (called from main.wgsl:42)"]);
    let write = find(&found, ReportKind::Bounds, 7, &["`x[5]`"]);
    assert_eq!([&*read.file, &*write.file], ["C:\\my shaders\\gemeinsam-ü.wgsl", "main.wgsl"]);
    for (old, new, place) in [("3u", "oops", "joined:2:5: "), ("= far", "= fra", "main.wgsl:7:17: ")] {
        let wgsl = &JOINED.replace(old, new);
        let fault = POOL.kernel(&KernelDesc { label: "joined", wgsl, ..KernelDesc::default() }).err().unwrap();
        assert!(fault.message.starts_with(place), "{fault}");
    }
}

#[test]
fn spirv_has_the_lines_of_either_kind_of_debug_information() {
    let source = extensions("GOOGLE_cpp_style_line_directive")
        + r#"struct Body { float mass; vec4 position; };
        layout(binding = 0) buffer Bodies { Body bodies[]; } world;
        shared float near[2];
        layout(local_size_x = 2) in;
        #line 20 "physics.glsl"
        float mass_of(uint i) {
            return world.bodies[i].mass;
        }
        #line 50 "step.comp"
        void main() {
            uint i = gl_LocalInvocationIndex;
            near[i] = mass_of(i + 1);
            memoryBarrierShared();
            barrier();
            world.bodies[i].position.y = near[1 - i];
        }"#;
    // For each way to compile it: the file and the line of the read, and what follows them.
    let ways: [(&[&str], &str, u32, &str); 3] = [
        (&["-g"], "physics.glsl", 21, " (called from step.comp:52)"),
        (&["-gV"], "physics.glsl", 21, " (called from step.comp:52)"),
        (&[], "step.spv", 0, ": out of bounds"),
    ];
    for (options, file, line, rest) in ways {
        let spirv = &compile(&source, options);
        let kernel = CHECKED.kernel(&KernelDesc { label: "step.spv", spirv, ..KernelDesc::default() }).unwrap();
        let found = reports_of(&kernel, [1; 3], &[Binding::range("world", zeros(&CHECKED, 16).whole())]);
        let report = find(&found, ReportKind::Bounds, line, &[rest, "reads `world.bodies[2].mass`"]);
        assert_eq!((&*report.file, found.len()), (file, 1), "{options:?}");
    }
}
