//! Generates `sinter.h` in `OUT_DIR`. `tests/header.rs` compares it with the committed `include/sinter.h`.
//!
//! Also sets `SINTER_BUILD` to a hash of the sources, which keeps the kernel cache from serving another build's programs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// Hashes a file, or all those in a folder.
fn hash_files(path: &Path, state: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let mut inside = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        inside.sort();
        inside.iter().try_for_each(|path| hash_files(path, state))?;
    } else if path.is_file() {
        // Not folders, which a copy of the tree gives new times.
        println!("cargo::rerun-if-changed={}", path.display());
        (path, fs::read(path)?).hash(state);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let builder = cbindgen::Builder::new().with_config(cbindgen::Config::from_file("cbindgen.toml")?);
    // The header lists its parts in the order in which a program meets them.
    let parts = [
        "types",
        "boundary",
        "device",
        "pool",
        "buffer",
        "format",
        "image",
        "sampler",
        "parameter",
        "kernel",
        "cuda_kernel",
        "graph",
        "image_steps",
        "plan",
        "run",
        "memory",
        "interop",
        "vulkan",
        "check",
        "trace",
        "telemetry",
        "lineage",
        "capture",
        "partition",
        "pressure",
        "coalesce",
        "closure",
    ];
    let sources = parts.map(|part| format!("src/ffi/{part}.rs"));
    let header = sources.iter().fold(builder, cbindgen::Builder::with_src).generate()?;
    header.write_to_file(Path::new(&std::env::var("OUT_DIR")?).join("sinter.h"));

    let mut build = DefaultHasher::new();
    std::env::var("TARGET")?.hash(&mut build);
    for path in ["src", "Cargo.lock"].map(Path::new).into_iter().filter(|path| path.exists()) {
        hash_files(path, &mut build)?;
    }
    println!("cargo::rustc-env=SINTER_BUILD={:016x}", build.finish());

    // Unloading Rust code while its thread-local destructors are registered crashes the host when a thread ends.
    if std::env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        // Cargo makes no links for versions, so this soname has none. CMake's build has libsinter.so.MAJOR.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsinter.so");
    }
    Ok(())
}
