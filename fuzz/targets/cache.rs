//! An entry of the kernel cache that has been tampered with is not read, and no folder's name upsets the search.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (Vec<u8>, Vec<(u16, u8)>, Option<u16>, String)| {
    let (code, changes, length, shelf) = input;
    let mut is_whole = true;
    let found = sinter::fuzzing::read_back(&code, &shelf, |file| {
        let whole = file.clone();
        file.resize(length.map_or(file.len(), usize::from), 0);
        for (at, byte) in changes {
            file.get_mut(usize::from(at)).into_iter().for_each(|old| *old = byte);
        }
        is_whole = *file == whole;
    });
    assert_eq!(found, is_whole.then_some(code));
});
