//! Fills the staging of a long write, while the device copies what has been filled.
//!
//! One thread copies memory several times slower than the bus takes it. So many do, in small pieces and from the front.
//! Only the caller's thread sends them: NVIDIA's driver keeps memory for good for some threads that have called it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::error::Result;
use crate::parallel::{CORES, in_parallel};

/// The size of an upload block. The bus pauses between commands, so they should be long.
pub const UPLOAD_BLOCK: u64 = 8 << 20;
/// The most blocks that are filled in one go.
pub const MOST_BLOCKS: usize = 32;
/// A shorter write gains nothing from [`fill`].
pub const LEAST_BYTES: usize = 2 << 20;
const PIECE: usize = 256 << 10;
/// The most threads, each of which gets at least so many bytes.
const MOST_FILLERS: usize = 16;
const WORTH_A_THREAD: usize = 1 << 20;

/// The start of a mapped block.
#[derive(Clone, Copy)]
pub struct Target(pub *mut u8);

// SAFETY: each piece of a block is written by one thread.
unsafe impl Sync for Target {}

/// How many bytes one call of [`fill`] takes at the most.
pub fn most_bytes(block_size: usize) -> usize {
    (MOST_BLOCKS * UPLOAD_BLOCK as usize / block_size).min(MOST_BLOCKS) * block_size
}

/// Divides `data` evenly among blocks, and calls `send` with each block's index and the bytes of it that are filled. That
/// is once for each block, unless they `are_divisible`.
///
/// # Safety
///
/// Each block must have room for its part, and be the caller's to write until that has been sent.
pub unsafe fn fill(
    blocks: &[Target],
    data: &[u8],
    are_divisible: bool,
    mut send: impl FnMut(usize, Range<usize>) -> Result<()>,
) -> Result<()> {
    let block_size = data.len() / blocks.len();
    let per_block = block_size.div_ceil(PIECE);
    let bytes = |pieces: Range<usize>| {
        let first = pieces.start % per_block;
        (pieces.start / per_block, first * PIECE..block_size.min((first + pieces.len()) * PIECE))
    };
    let is_filled = [const { AtomicBool::new(false) }; MOST_BLOCKS * (UPLOAD_BLOCK as usize / PIECE + 1)];
    let (is_filled, next) = (&is_filled[..blocks.len() * per_block], AtomicUsize::new(0));
    let fill_next = || {
        let piece = next.fetch_add(1, Ordering::Relaxed);
        let Some(is_filled) = is_filled.get(piece) else { return false };
        let (block, part) = bytes(piece..piece + 1);
        // SAFETY: the piece lies in its block, which has not been sent.
        unsafe { stream(&data[block * block_size..][part.clone()], blocks[block].0.add(part.start)) };
        is_filled.store(true, Ordering::Release);
        true
    };
    let helpers = (data.len() / WORTH_A_THREAD).min(MOST_FILLERS).min(*CORES).saturating_sub(1);
    thread::scope(|scope| {
        if helpers > 0 {
            // The first starts the others, so that the bus need not wait for that. Without them this thread does it all.
            _ = thread::Builder::new().spawn_scoped(scope, || in_parallel(helpers, helpers, |_| while fill_next() {}));
        }
        let (mut filled, mut sent) = (0, 0);
        while sent < is_filled.len() {
            filled += is_filled[filled..].iter().take_while(|it| it.load(Ordering::Acquire)).count();
            let block_end = (sent + 1).next_multiple_of(per_block);
            // Stretches start short, so that the bus starts early.
            let least = if are_divisible { (sent / 4).max(4) } else { per_block };
            if filled >= block_end.min(sent + least) {
                let end = filled.min(block_end);
                let (block, part) = bytes(std::mem::replace(&mut sent, end)..end);
                send(block, part)?;
            } else if !fill_next() {
                thread::yield_now();
            }
        }
        Ok(())
    })
}

/// Copies past the cache, which saves reading the bytes that are replaced.
///
/// # Safety
///
/// `to` must have room for `data`.
unsafe fn stream(data: &[u8], to: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    if to.addr().is_multiple_of(16) && data.len().is_multiple_of(64) {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let (from, to) = (data.as_ptr().cast::<__m128i>(), to.cast::<__m128i>());
        // SAFETY: every x86-64 has SSE2, the stores are aligned, and the fence orders them before what follows.
        return unsafe {
            (0..data.len() / 16).for_each(|index| _mm_stream_si128(to.add(index), _mm_loadu_si128(from.add(index))));
            _mm_sfence();
        };
    }
    // SAFETY: the caller vouches for the room.
    unsafe { to.copy_from_nonoverlapping(data.as_ptr(), data.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_sent_once_and_only_when_it_is_there() {
        let mut data = vec![0; 12 << 20];
        fastrand::Rng::with_seed(5).fill(&mut data);
        for (size, count, are_divisible) in
            [(4096, 32, true), (3 << 20, 4, true), (PIECE + 4096, 9, false), (1 << 20, 1, true)]
        {
            let (data, mut blocks) = (&data[..size * count], vec![vec![0u8; size]; count]);
            let (targets, mut sent) = (Vec::from_iter(blocks.iter_mut().map(|it| Target(it.as_mut_ptr()))), vec![]);
            let send = |block: usize, part: Range<usize>| {
                // SAFETY: no thread writes a part that has been sent.
                let bytes = unsafe { std::slice::from_raw_parts(targets[block].0.add(part.start), part.len()) };
                assert!(*bytes == data[block * size..][part.clone()] && (are_divisible || part.len() == size));
                sent.push(block * size + part.start..block * size + part.end);
                Ok(())
            };
            // SAFETY: each block has `size` bytes.
            unsafe { fill(&targets, data, are_divisible, send) }.unwrap();
            assert_eq!(sent.iter().try_fold(0, |end, part| (part.start == end).then_some(part.end)), Some(data.len()));
        }
    }
}
