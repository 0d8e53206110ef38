//! Moves the contents of a frame's buffers and images between the devices and a stream of bytes.
//!
//! The stream has the buffers and then the images, end to end. An image is there level by level, layer by layer and row by
//! row. It moves in small pieces, so that it needs little staging and no copy on the host.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::archive::damaged;
use crate::error::Result;
use crate::runtime::api::buffer::{Buffer, Range};
use crate::runtime::api::image::{Image, ImageRegion};
use crate::runtime::api::record::Pitch;
use crate::runtime::api::region::{read_image, write_image};
use crate::runtime::api::run::Run;
use crate::runtime::device::{Diagnostics, Level};
use crate::runtime::submit::Change;

/// The bytes of a piece, unless one row of an image has more.
const PIECE: u64 = 256 << 10;
/// The bytes between two lines of the log.
const REPORTED: u64 = 64 << 20;

enum Piece {
    Bytes(Range),
    Texels(ImageRegion),
}

impl Piece {
    fn read(&self) -> Result<Run> {
        match self {
            Self::Bytes(range) => range.read(),
            Self::Texels(region) => read_image(region, Pitch::default()),
        }
    }

    fn write(&self, data: &[u8]) -> Result<()> {
        match self {
            Self::Bytes(range) => range.buffer.write(range.offset, data),
            Self::Texels(region) => write_image(region, data, Pitch::default()),
        }
    }

    /// Changes its bytes as these writes would.
    fn apply(&self, writes: &[Change<'_>], bytes: &mut [u8]) {
        let Self::Bytes(Range { buffer, offset, size }) = self else { return };
        for &(_, at, data) in writes.iter().filter(|write| Arc::ptr_eq(write.0, &buffer.storage)) {
            let (start, end) = (at.max(*offset), (at + data.len() as u64).min(offset + size));
            if start < end {
                bytes[(start - offset) as usize..(end - offset) as usize]
                    .copy_from_slice(&data[(start - at) as usize..(end - at) as usize]);
            }
        }
    }
}

/// The pieces of one level of an image, with their bytes.
fn pieces_of_level(image: &Image, level: u32) -> impl Iterator<Item = (Piece, u64)> {
    let ([width, height, depth], side) = (image.size(level), if image.format().is_compressed() { 4 } else { 1 });
    let row = u64::from(width.div_ceil(side) * image.format().bytes());
    let rows = side * (PIECE / row).max(1) as u32;
    let layers = (rows / height.next_multiple_of(side)).max(1);
    (0..depth).step_by(layers as usize).flat_map(move |z| {
        (0..height).step_by(rows as usize).map(move |y| {
            let size = [width, rows.min(height - y), layers.min(depth - z)];
            let bytes = row * u64::from(size[1].div_ceil(side) * size[2]);
            (Piece::Texels(ImageRegion { origin: [0, y, z], size, ..image.region(level) }), bytes)
        })
    })
}

/// The buffers and the images whose contents a capture has.
#[derive(Default)]
pub struct Contents {
    pub buffers: Vec<Buffer>,
    pub images: Vec<Image>,
}

impl Contents {
    fn pieces(&self) -> impl Iterator<Item = (Piece, u64)> {
        let of_buffers = self.buffers.iter().flat_map(|buffer| {
            let sizes =
                (0..buffer.size()).step_by(PIECE as usize).map(|offset| (offset, PIECE.min(buffer.size() - offset)));
            sizes.map(|(offset, size)| (Piece::Bytes(buffer.range(offset, size)), size))
        });
        of_buffers
            .chain(self.images.iter().flat_map(|it| (0..it.levels()).flat_map(move |level| pieces_of_level(it, level))))
    }

    pub fn size(&self) -> u64 {
        self.pieces().map(|piece| piece.1).sum()
    }

    /// Calls `each` with the pieces and their bytes, and tells the log how much has been `done`.
    fn visit(&self, log: &Diagnostics, done: &str, each: &mut dyn FnMut(Piece, u64) -> Result<()>) -> Result<()> {
        let (all, mut bytes) = (self.size() >> 20, 0);
        self.pieces().try_for_each(|(piece, size)| {
            each(piece, size)?;
            bytes += size;
            if bytes % REPORTED < size {
                log.log(Level::Info, format_args!("{done} {} of the capture's {all} MiB", bytes >> 20));
            }
            Ok(())
        })
    }

    /// Gives `take` the bytes as they are after all earlier calls and these `writes`.
    pub fn read(
        &self,
        log: &Diagnostics,
        (writes, timeout): (&[Change<'_>], Duration),
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (start, mut bytes) = (Instant::now(), Vec::new());
        self.visit(log, "read", &mut |piece, _| {
            let run = piece.read()?;
            run.wait(timeout.saturating_sub(start.elapsed()))?;
            run.result(0)?.clone_into(&mut bytes);
            piece.apply(writes, &mut bytes);
            take(&bytes)
        })
    }

    /// Replaces the bytes with those of a stream, and waits until the devices have them.
    pub fn write(&self, log: &Diagnostics, timeout: Duration, stream: &mut dyn Read) -> Result<()> {
        let (start, mut bytes, mut unsent, mut left) = (Instant::now(), Vec::new(), 0, self.size());
        self.visit(log, "wrote", &mut |piece, size| {
            bytes.resize(size as usize, 0);
            stream.read_exact(&mut bytes).map_err(damaged)?;
            piece.write(&bytes)?;
            (unsent, left) = (unsent + size, left - size);
            // Writes do not wait, so without a read now and then they would use up the staging.
            if unsent >= PIECE || left == 0 {
                unsent = 0;
                piece.read()?.wait(timeout.saturating_sub(start.elapsed()))?;
            }
            Ok(())
        })
    }
}
