//! A device list names a device with each of its items, or is refused.
#![no_main]

use sinter::ErrorKind;

libfuzzer_sys::fuzz_target!(|list: &str| match sinter::fuzzing::select(list) {
    Ok(_) if list.trim().is_empty() || list.trim().eq_ignore_ascii_case("all") => {}
    Ok(devices) => assert_eq!(devices.len(), list.split(',').count()),
    Err(fault) => assert!(matches!(fault.kind, ErrorKind::Argument | ErrorKind::NoDevice), "{fault}"),
});
