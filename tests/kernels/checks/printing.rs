//! The expected texts are what C's `printf` gives.

use sinter::KernelDesc;

use super::*;
use crate::glslang::{compile, extensions};

const PRINTS: &str = r#"
    @group(0) @binding(0) var<storage, read_write> x: array<f32>;
    /* // #printf("in a block comment") */
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        let v = x[0]; // Here #printf("%u", id.x) is not at the start of its comment
        if id.x == 1u {
            // #printf("größe %v3u, \"%d%%\" %5d|%-5d|%05d|%+d %x %#X %o\n", id, -3, 42, 42, -42, 7, 255, 255, 8);
            x[1] = v; //#printf("%f %.2f %8.1f %e %g %g %g %u", v, max(v, -v), v, v, v, v * 1e7, v * 1e-5, v < 0.0)
        }
        if id.y == 1u {
            // #printf("flood")
        }
    }"#;

#[test]
fn comments_print_in_order_and_a_flood_is_counted() {
    let (source, x) =
        (format!("\u{feff}{}", PRINTS.replace('\n', "\r\n")), buffer(&CHECKED, &[(-1.25f32).to_bits(), 0]));
    let (kernel, bindings) = (kernel(&CHECKED, &source), [Binding::range("x", x.whole())]);
    let found = reports_of(&kernel, [1; 3], &bindings);
    let texts = [
        ("größe", "invocation (1, 0, 0): größe 1, 0, 0, \"-3%\"    42|42   |-0042|+7 ff 0XFF 10"),
        ("%8.1f", "invocation (1, 0, 0): -1.250000 1.25     -1.2 -1.250000e+00 -1.25 -1.25e+07 -1.25e-05 1"),
    ];
    assert_eq!(found.len(), 2, "{found:#?}");
    for (report, (mark, text)) in found.iter().zip(texts) {
        assert_eq!((report.kind, report.line), (ReportKind::Print, line_with(PRINTS, mark)));
        assert!(report.message.ends_with(text), "{}", report.message);
    }

    let flood = Vec::from_iter(
        reports_of(&kernel, [600, 2, 1], &bindings).into_iter().filter(|it| it.kind == ReportKind::Print),
    );
    let lost = format!("(and {} more prints", 600 * 64 + 4 - flood.len());
    assert!(
        flood.len() > 30_000 && flood[flood.len() - 1].message.contains(&lost),
        "{}",
        flood[flood.len() - 1].message
    );
}

#[test]
fn a_wrong_print_is_refused_only_where_printing_is_on() {
    let cases = [
        ("#printf(\"%u %u\", 1)", "k.wgsl:4:13: the format has 2 conversions, and 1 values"),
        ("#printf(\"%u, 1)", "k.wgsl:4:13: this print cannot be read"),
        ("#printf(\"%u\", nothing)", "k.wgsl:4:"),
    ];
    for (comment, text) in cases {
        let wgsl = &format!(
            "const UNUSED = 1;
            @compute @workgroup_size(1)
            fn main() {{
            // {comment}
            }}"
        );
        let desc = KernelDesc { label: "k.wgsl", wgsl, ..KernelDesc::default() };
        let fault = CHECKED.kernel(&desc).err().unwrap();
        assert!(fault.kind == ErrorKind::Kernel && fault.message.contains(text), "{fault}");
        assert!(POOL.kernel(&desc).unwrap().bindings().is_empty());
    }
}

#[test]
fn a_print_of_what_is_not_bound_leaves_the_other_checks_on() {
    let source = r#"
        @group(0) @binding(0) var<storage> idle: u32;
        @group(0) @binding(1) var<storage, read_write> x: array<u32>;
        @compute @workgroup_size(1) fn main() {
            x[1] = 1u; // #printf("%u", idle)
        }"#;
    let (pool, lines) = checking(Checks { bounds: true, print: true, ..Checks::default() });
    let graph = pool.graph("");
    graph.run(&kernel(&pool, source), [1; 3], &[Binding::range("x", zeros(&pool, 1).whole())]).unwrap();
    assert_eq!(Vec::from_iter(reports_of_graph(&graph).iter().map(|it| it.kind)), [ReportKind::Bounds]);
    assert!(lines.lock().unwrap().iter().any(|line| line.1.contains("prints nothing: a print uses `idle`")));
}

#[test]
fn spirv_prints_with_debug_printf() {
    let source = extensions("EXT_debug_printf")
        + r#"layout(local_size_x = 2) in;
        layout(binding = 0) readonly buffer Src { float v[]; } src;
        void main() {
            int i = int(gl_LocalInvocationIndex);
            if (i == 1 && src.v[0] > 0.0) debugPrintfEXT("%d: %.1v2f, %u\n", -i, vec2(src.v[0], 2.0), 9u);
        }"#;
    let spirv = &compile(&source, &["-g"]);
    let kernel = CHECKED.kernel(&KernelDesc { spirv, ..KernelDesc::default() }).unwrap();
    let found = reports_of(&kernel, [1; 3], &[Binding::inline("src", &0.5f32.to_le_bytes())]);
    // The helper puts a `#version` line first.
    let line = line_with(&source, "debugPrintfEXT") + 1;
    find(&found, ReportKind::Print, line, &[&format!("shader.comp:{line}: invocation (1, 0, 0): -1: 0.5, 2.0, 9")]);
}
