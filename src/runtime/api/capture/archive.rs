//! The members of a capture's ZIP archive. Each has a checksum, and the directory at the end shows a file that is cut short.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder, ZipArchiveWriter};
use rustc_hash::FxHashMap;

use crate::error::{Error, Result, bail, error};
use crate::guard::on_large_stack;
use crate::reserve::{Reserve, require_memory};
use crate::runtime::manifest::{Manifest, Source, VERSION};

pub const CONTENTS: &str = "contents";
const MANIFEST: &str = "frame";
/// This member has `SIGNATURE` and then the version, as a line of text.
const FORMAT: &str = "format";
const SIGNATURE: &str = "sinter capture ";

/// The most members, and the most bytes in one that is read whole.
const MOST_MEMBERS: usize = 1 << 16;
const LARGEST_MEMBER: u64 = 64 << 20;
/// The most bytes of memory that a byte of the manifest can turn into.
const MANIFEST_GROWTH: u64 = 256;

/// The member that has the code of a source.
pub fn source_member(number: usize, source: &Source) -> String {
    let extension = match source {
        Source::Portable { is_spirv: true, .. } => "spv",
        Source::Portable { .. } => "wgsl",
        Source::Cuda(cuda) if cuda.is_ptx => "ptx",
        Source::Cuda(_) => "cu",
    };
    format!("kernels/{number}.{extension}")
}

pub fn damaged(cause: impl Display) -> Error {
    error!(Argument, "it is damaged, or is no capture of sinter's: {cause}; copy it or save it again")
}

pub fn unwritten(cause: impl Display) -> Error {
    error!(Argument, "it cannot be written: {cause}; name a file in a folder that exists and has room")
}

pub struct Writer<'f>(ZipArchiveWriter<BufWriter<&'f File>>);

impl<'f> Writer<'f> {
    /// Starts an archive with its format and its manifest.
    pub fn new(file: &'f File, manifest: &Manifest) -> Result<Self> {
        let bytes = postcard::to_allocvec(manifest).map_err(|fault| error!(Internal, "writing the steps: {fault}"))?;
        let (size, kernels) = (bytes.len(), manifest.sources.len());
        if size as u64 > LARGEST_MEMBER || kernels + 3 > MOST_MEMBERS {
            bail!(
                Unsupported,
                "the frame has {size} bytes of steps and inline data and {kernels} kernels, and the limits are \
                 {LARGEST_MEMBER} and {}; capture a part of it",
                MOST_MEMBERS - 3
            );
        }
        let mut writer = Self(ZipArchiveWriter::new(BufWriter::new(file)));
        writer.add(FORMAT, format!("{SIGNATURE}{VERSION}\n").as_bytes())?;
        writer.add(MANIFEST, &bytes).map(|()| writer)
    }

    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.add_with(name, &mut |member| member.write_all(bytes).map_err(unwritten))
    }

    /// Adds a member that has what `fill` writes.
    pub fn add_with(&mut self, name: &str, fill: &mut dyn FnMut(&mut dyn Write) -> Result<()>) -> Result<()> {
        let started = self.0.new_file(name).compression_method(CompressionMethod::DEFLATE).start();
        let (mut entry, counting) = started.map_err(unwritten)?;
        // Its tables are on the stack until they are boxed, and are larger than a caller's stack need be.
        let encoder = on_large_stack(|| Ok(DeflateEncoder::new(&mut entry, Compression::fast())))?;
        let mut member = counting.wrap(encoder);
        fill(&mut member)?;
        let (encoder, descriptor) = member.finish().map_err(unwritten)?;
        encoder.finish().map_err(unwritten)?;
        entry.finish(descriptor).map(drop).map_err(unwritten)
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish().map_err(unwritten)?.flush().map_err(unwritten)
    }
}

#[derive(Clone, Copy)]
struct Member {
    place: ZipArchiveEntryWayfinder,
    /// What the directory says, and what reading it is held to.
    size: u64,
    is_deflated: bool,
}

pub struct Reader {
    archive: ZipArchive<FileReader>,
    members: FxHashMap<Vec<u8>, Member>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let unread = |cause| error!(Argument, "it cannot be read: {cause}; name a capture's file");
        // Opening a pipe would wait for its writer.
        if !path.metadata().map_err(unread)?.is_file() {
            return Err(unread(io::Error::other("it is no ordinary file")));
        }
        let (mut buffer, mut members) = (vec![0; rawzip::RECOMMENDED_BUFFER_SIZE], FxHashMap::default());
        let archive = ZipArchive::from_file(File::open(path).map_err(unread)?, &mut buffer).map_err(damaged)?;
        let (mut entries, mut count) = (archive.entries(&mut buffer), 0);
        while let Some(entry) = entries.next_entry().map_err(damaged)? {
            count += 1;
            if count > MOST_MEMBERS {
                return Err(damaged(format_args!("it has over {MOST_MEMBERS} members")));
            }
            let is_deflated = entry.compression_method() == CompressionMethod::DEFLATE;
            let member = Member { place: entry.wayfinder(), size: entry.uncompressed_size_hint(), is_deflated };
            // Those that a capture needs have short names.
            members.insert(entry.file_path().as_bytes().iter().copied().take(64).collect(), member);
        }
        Ok(Self { archive, members })
    }

    fn member(&self, name: &str) -> Result<Member> {
        self.members.get(name.as_bytes()).copied().ok_or_else(|| damaged(format_args!("it has no member \"{name}\"")))
    }

    pub fn size(&self, name: &str) -> Result<u64> {
        self.member(name).map(|member| member.size)
    }

    /// Has `take` read all of a member, and then checks its size and its checksum.
    pub fn read_with(&self, name: &str, take: &mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> {
        let Member { place, is_deflated, .. } = self.member(name)?;
        let entry = self.archive.get_entry(place).map_err(damaged)?;
        // As for the encoder.
        let inflate = || on_large_stack(|| Ok(DeflateDecoder::new(entry.reader())));
        let bytes: Box<dyn Read> = if is_deflated { Box::new(inflate()?) } else { Box::new(entry.reader()) };
        let mut bytes = entry.verifying_reader(bytes);
        take(&mut bytes)?;
        match bytes.read(&mut [0]).map_err(damaged)? {
            0 => Ok(()),
            _ => Err(damaged(format_args!("its member \"{name}\" is too long"))),
        }
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let (size, mut bytes) = (self.size(name)?, Vec::new());
        if size > LARGEST_MEMBER {
            return Err(damaged(format_args!(
                "its member \"{name}\" has {size} bytes, and the limit is {LARGEST_MEMBER}"
            )));
        }
        bytes.room_for(size as usize, "a member of the capture")?;
        bytes.resize(size as usize, 0);
        self.read_with(name, &mut |member| member.read_exact(&mut bytes).map_err(damaged)).map(|()| bytes)
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let format = self.read(FORMAT)?;
        let version =
            str::from_utf8(&format).ok().and_then(|it| it.strip_prefix(SIGNATURE)?.trim_end().parse::<u32>().ok());
        match version.ok_or_else(|| damaged("it does not say which format it has"))? {
            VERSION => {}
            other => {
                bail!(Unsupported, "its format is version {other}, and this library reads {VERSION}; update sinter")
            }
        }
        let bytes = self.read(MANIFEST)?;
        require_memory(MANIFEST_GROWTH * bytes.len() as u64, "the capture's steps")?;
        match postcard::take_from_bytes(&bytes) {
            Ok((manifest, [])) => Ok(manifest),
            Ok(_) => Err(damaged("there are bytes after its steps")),
            Err(fault) => Err(damaged(format_args!("its steps cannot be read ({fault})"))),
        }
    }
}
