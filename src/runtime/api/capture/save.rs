//! Writes a frame's file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::archive::{CONTENTS, Writer, source_member, unwritten};
use super::describe::{Description, describe};
use crate::error::Result;
use crate::guard::catching;
use crate::runtime::context::Context;
use crate::runtime::device::Level;
use crate::runtime::exec::Frame;
use crate::runtime::submit::Change;

/// Saves a frame with its contents as they would be after `writes`. If that fails, a file at `path` stays as it was.
pub fn save(
    context: &Arc<Context>,
    frame: &Frame,
    writes: &[Change<'_>],
    path: &Path,
    timeout: Duration,
) -> Result<()> {
    let (name, shown) = (frame.name(), path.display());
    let saved = catching(|| {
        context.require_queue("read the buffers for a capture")?;
        let Description { manifest, sources, contents } = describe(context, frame)?;
        let file = NamedTempFile::new_in(path.parent().unwrap_or(path).join(".")).map_err(unwritten)?;
        let mut writer = Writer::new(file.as_file(), &manifest)?;
        for (number, source) in sources.iter().enumerate() {
            writer.add(&source_member(number, &source.settings), &source.code)?;
        }
        writer.add_with(CONTENTS, &mut |member| {
            contents
                .read(&context.diagnostics, (writes, timeout), &mut |bytes| member.write_all(bytes).map_err(unwritten))
        })?;
        writer.finish()?;
        file.persist(path).map(drop).map_err(|fault| unwritten(fault.error))
    });
    saved.map_err(|fault| fault.at(format_args!("saving {name} to \"{shown}\"")))?;
    context.diagnostics.log(Level::Info, format_args!("saved {name} to \"{shown}\""));
    Ok(())
}
