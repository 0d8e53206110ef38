//! WGSL or SPIR-V, through parsing, lowering and the CUDA writer. Nothing may panic or be an internal error.
#![no_main]

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    if let Err(fault) = sinter::fuzzing::translate(source) {
        assert_ne!(fault.kind, sinter::ErrorKind::Internal, "{fault}");
    }
});
