//! The capture handle.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flate2::Crc;

use super::archive::{CONTENTS, Reader, damaged, source_member};
use super::contents::Contents;
use super::rebuild::{Objects, footprint};
use super::save::save;
use crate::error::{Error, Result, bail};
use crate::guard::catching;
use crate::plan::PlanOptions;
use crate::reserve::try_list_of_ok;
use crate::runtime::api::plan::Plan;
use crate::runtime::api::record::Graph;
use crate::runtime::context::Context;
use crate::runtime::device::KernelSource;
use crate::runtime::manifest::{Holds, Manifest, Source, Step, numbered};

/// The most bytes of buffers, images and kernels in a capture, unless its reader allows more.
const USUAL_LIMIT: u64 = 8 << 30;
/// What each object counts for at the least, so that the limit bounds their number too.
const LEAST_OBJECT: u64 = 4096;
const FOREVER: Duration = Duration::from_nanos(u64::MAX);

/// What a capture says about itself.
#[derive(Clone, Debug)]
pub struct CaptureInfo {
    /// The plan's label.
    pub label: String,
    /// For people: sinter's version and the devices, when it was saved.
    pub made_by: String,
    /// Those that the plan was made with.
    pub options: PlanOptions,
    /// The number of its reads.
    pub slots: u32,
    /// The bytes of the contents that it has.
    pub contents_size: u64,
    /// The number of its buffers and images that hold zeros, since their contents could not be read.
    pub left_out: u32,
}

/// A frame from a file: its buffers, images and kernels, and a graph of its steps. The file stays open.
pub struct Capture {
    info: CaptureInfo,
    graph: Graph,
    contents: Contents,
    path: PathBuf,
    reader: Reader,
    context: Arc<Context>,
}

fn in_capture(path: &Path, fault: Error) -> Error {
    fault.at(format_args!("capture \"{}\"", path.display()))
}

/// Refuses a capture that is over the limit, before any of it is made.
fn check_size(reader: &Reader, manifest: &Manifest, limit: u64) -> Result<()> {
    let size = |(number, source): (usize, &Source)| reader.size(&source_member(number, source));
    let sources = try_list_of_ok(manifest.sources.iter().enumerate().map(size), "the capture's kernels")?;
    let objects = manifest.buffers.len() + manifest.images.len() + manifest.kernels.len();
    let mut bytes = sources.iter().fold(footprint(manifest)?, |sum, &size| sum.saturating_add(size));
    for &(_, source) in &manifest.kernels {
        bytes = bytes.saturating_add(*numbered(&sources, source, "source")?);
    }
    match bytes.saturating_add(LEAST_OBJECT * objects as u64) {
        bytes if bytes > limit => {
            bail!(Memory, "it needs {bytes} bytes, and the limit is {limit}; raise that if you trust it")
        }
        _ => Ok(()),
    }
}

impl Capture {
    /// Saves a plan's steps with their kernels, buffers and images, as those are after all earlier calls. It waits for at
    /// most `timeout` for the devices.
    pub fn save(plan: &Plan, path: &Path, timeout: Duration) -> Result<()> {
        save(plan.context(), &*plan.frame()?, &[], path, timeout)
    }

    pub(in crate::runtime::api) fn open(context: &Arc<Context>, path: &Path, limit: Option<u64>) -> Result<Self> {
        catching(|| Self::load(context, path, limit.unwrap_or(USUAL_LIMIT))).map_err(|fault| in_capture(path, fault))
    }

    /// The whole file is known to be sound before anything is compiled.
    fn load(context: &Arc<Context>, path: &Path, limit: u64) -> Result<Self> {
        context.require_queue("load a capture")?;
        let reader = Reader::open(path)?;
        let (manifest, contents_size) = (reader.manifest()?, reader.size(CONTENTS)?);
        check_size(&reader, &manifest, limit)?;
        let source = |(number, settings): (usize, &Source)| {
            Ok(KernelSource { code: reader.read(&source_member(number, settings))?, settings: settings.clone() })
        };
        let sources = try_list_of_ok(manifest.sources.iter().enumerate().map(source), "the capture's kernels")?;
        let objects = Objects::new(context, &manifest)?;
        let contents = objects.contents(&manifest);
        if contents.size() != contents_size {
            return Err(damaged(format_args!("it has {contents_size} bytes of contents for {}", contents.size())));
        }
        reader.read_with(CONTENTS, &mut |member| contents.write(&context.diagnostics, FOREVER, member))?;
        let graph = objects.record(&manifest, &sources)?;
        let Manifest {
            label, made_by, options: [no_fusion, no_compile, eager, frozen], buffers, images, steps, ..
        } = manifest;
        let holds = buffers.iter().map(|it| it.holds).chain(images.iter().map(|it| it.holds));
        let info = CaptureInfo {
            label,
            made_by,
            options: PlanOptions { no_fusion, no_compile, eager, frozen, in_background: false },
            slots: steps.iter().filter(|step| matches!(step, Step::Read { .. })).count() as u32,
            contents_size,
            left_out: holds.filter(|&it| it == Holds::Zeros).count() as u32,
        };
        Ok(Self { info, graph, contents, path: path.to_owned(), reader, context: context.clone() })
    }

    /// What it says about itself.
    pub fn info(&self) -> &CaptureInfo {
        &self.info
    }

    /// Its steps, which have the numbers and the slots that they had.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Gives its buffers and images the contents in the file again, and waits for that.
    pub fn restore(&self, timeout: Duration) -> Result<()> {
        let log = &self.context.diagnostics;
        let restored = self.reader.read_with(CONTENTS, &mut |member| self.contents.write(log, timeout, member));
        restored.map_err(|fault| in_capture(&self.path, fault))
    }

    /// The CRC-32 of what they hold after all earlier calls, in the order of the file.
    pub fn checksum(&self, timeout: Duration) -> Result<u32> {
        let mut sum = Crc::new();
        let read = self.contents.read(&self.context.diagnostics, (&[], timeout), &mut |bytes| {
            sum.update(bytes);
            Ok(())
        });
        read.map(|()| sum.sum()).map_err(|fault| in_capture(&self.path, fault))
    }
}
