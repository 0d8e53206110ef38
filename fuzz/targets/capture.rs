//! No file makes the reader of captures fail for a reason of sinter's own. An input that is no archive takes the place of
//! the steps in a sound one, which gets it past the checksums.
#![no_main]

#[path = "../../tests/support/repack.rs"]
mod repack;

use std::sync::LazyLock;

use sinter::{ErrorKind, Pool};

static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(None).unwrap());
static SOUND: LazyLock<repack::Members> =
    LazyLock::new(|| repack::unpack(include_bytes!("../../tests/captures/version-1.sinter")));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (file, mut members) = (tempfile::NamedTempFile::new().unwrap(), SOUND.clone());
    members.insert("frame".to_owned(), input.to_vec());
    std::fs::write(&file, if input.starts_with(b"PK") { input.to_vec() } else { repack::pack(&members) }).unwrap();
    if let Err(fault) = POOL.open_capture(file.path(), Some(16 << 20)) {
        assert!(!matches!(fault.kind, ErrorKind::Internal | ErrorKind::Device), "{fault}");
    }
});
