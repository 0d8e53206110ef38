//! Takes a capture's archive apart and puts it together again, with checksums that fit whatever was changed.

use std::collections::BTreeMap;
use std::io::{Read, Write};

pub type Members = BTreeMap<String, Vec<u8>>;

pub fn unpack(file: &[u8]) -> Members {
    let archive = rawzip::ZipArchive::from_slice(file).unwrap();
    let (mut entries, mut members) = (archive.entries(), Members::new());
    while let Some(entry) = entries.next_entry().unwrap() {
        let (name, mut bytes) = (String::from_utf8(entry.file_path().as_bytes().to_vec()).unwrap(), Vec::new());
        let packed = archive.get_entry(entry.wayfinder()).unwrap().data();
        flate2::read::DeflateDecoder::new(packed).read_to_end(&mut bytes).unwrap();
        members.insert(name, bytes);
    }
    members
}

/// The members are not compressed.
pub fn pack(members: &Members) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members {
        let (mut entry, counting) = archive.new_file(name.as_str()).start().unwrap();
        let mut member = counting.wrap(&mut entry);
        member.write_all(bytes).unwrap();
        let (_, descriptor) = member.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}
