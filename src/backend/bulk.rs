//! Fills the staging of a long write, while the device copies what has been filled.
//!
//! One thread copies memory several times slower than the bus takes it. So many do, in small pieces and from the front.
//! Only the caller's thread sends them: NVIDIA's driver keeps memory for good for some threads that have called it.
//!
//! Staging for all of a write makes its bytes cross the host's memory three times, which is slower than the bus too. So a
//! write to an idle device goes round a *ring* of a few blocks, which stay in the last cache.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use super::wait::poll_until;
use crate::error::Result;
use crate::parallel::{CORES, in_parallel};

/// The size of an upload block. The bus pauses between commands, so they should be long.
pub const UPLOAD_BLOCK: u64 = 8 << 20;
/// The most blocks that are filled in one go.
pub const MOST_BLOCKS: usize = 32;
/// The blocks of a ring. A smaller one stays in the cores' own caches, from which the device reads slowly.
pub const RING_BLOCKS: usize = 4;
/// A shorter write does not make up for its first lap, in which the blocks come into the cache.
const WORTH_A_RING: usize = 64 << 20;
/// A shorter write gains nothing from [`fill`].
pub const LEAST_BYTES: usize = 2 << 20;
const PIECE: usize = 256 << 10;
/// The most threads, each of which gets at least so many bytes.
const MOST_FILLERS: usize = 16;
const WORTH_A_THREAD: usize = 1 << 20;
/// The bytes that a device clears in a microsecond, at the least.
const CLEARED_PER_MICROSECOND: usize = 256 << 10;

/// The start of a mapped block.
#[derive(Clone, Copy)]
pub struct Target(pub *mut u8);

// SAFETY: each piece of a block is written by one thread.
unsafe impl Sync for Target {}

/// Some filled bytes of a block.
pub struct Stretch {
    pub block: usize,
    pub bytes: Range<usize>,
    /// Where they start in the data.
    pub offset: u64,
}

/// For the next [`fill`] of a write that has `left` bytes in whole blocks of a `size`: the number of blocks, and the bytes
/// that go through them.
///
/// Going round a ring waits for the device, which must therefore have nothing else to do. It gets the time to clear a
/// new buffer. Without `is_idle` there is no ring.
pub fn portion(left: usize, size: usize, is_idle: Option<impl FnMut() -> Result<bool>>) -> Result<(usize, usize)> {
    let patience = Duration::from_micros((left / CLEARED_PER_MICROSECOND) as u64);
    if let Some(is_idle) =
        is_idle.filter(|_| size >= UPLOAD_BLOCK as usize && left > WORTH_A_RING.max(RING_BLOCKS * size))
        && poll_until(patience, is_idle)?
    {
        return Ok((RING_BLOCKS, left));
    }
    let blocks = (left.min(MOST_BLOCKS * UPLOAD_BLOCK as usize) / size).min(MOST_BLOCKS);
    Ok((blocks, blocks * size))
}

/// Puts `data` in blocks of a `size` that divides it, and has each stretch sent. That is a whole block, unless they
/// `are_divisible`. If the blocks are too few, each is filled again once it has been sent and `is_free`.
///
/// # Safety
///
/// Each block must have `size` bytes, which are the caller's to write until they are sent, and again once it is free.
pub unsafe fn fill(
    (blocks, size): (&[Target], usize),
    data: &[u8],
    are_divisible: bool,
    mut send: impl FnMut(Stretch) -> Result<()>,
    mut is_free: impl FnMut(usize) -> Result<bool>,
) -> Result<()> {
    let per_block = size.div_ceil(PIECE);
    let (all, per_lap) = (data.len() / size * per_block, blocks.len() * per_block);
    let stretch = |pieces: Range<usize>| {
        let (number, first) = (pieces.start / per_block, pieces.start % per_block);
        let bytes = first * PIECE..size.min((first + pieces.len()) * PIECE);
        Stretch { block: number % blocks.len(), offset: (number * size + bytes.start) as u64, bytes }
    };
    let is_filled = [const { AtomicBool::new(false) }; MOST_BLOCKS * (UPLOAD_BLOCK as usize / PIECE + 1)];
    // The next piece to fill, and the first that has no room yet.
    let (is_filled, next, limit) = (&is_filled[..per_lap], AtomicUsize::new(0), AtomicUsize::new(per_lap));
    let fill_or_yield = || {
        let take = |piece| (piece < limit.load(Ordering::Acquire).min(all)).then(|| piece + 1);
        let Ok(piece) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) else {
            return thread::yield_now();
        };
        let Stretch { block, bytes, offset } = stretch(piece..piece + 1);
        let (from, to) = (&data[offset as usize..][..bytes.len()], blocks[block].0.wrapping_add(bytes.start));
        // SAFETY: the piece lies in its block, which is free, and no other thread has taken it.
        unsafe {
            if all > per_lap { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) } else { stream(from, to) }
        };
        is_filled[piece % per_lap].store(true, Ordering::Release);
    };
    let help = |_| {
        while next.load(Ordering::Relaxed) < all {
            fill_or_yield();
        }
    };
    let helpers = (data.len() / WORTH_A_THREAD).min(MOST_FILLERS).min(*CORES).saturating_sub(1);
    thread::scope(|scope| {
        let _dismissal = Dismissal(&next);
        if helpers > 0 {
            // The first starts the others, so that the bus need not wait for that. Without them this thread does it all.
            _ = thread::Builder::new().spawn_scoped(scope, || in_parallel(helpers, helpers, help));
        }
        let (mut filled, mut sent, mut freed) = (0, 0, 0);
        while sent < all {
            while is_filled[filled % per_lap].swap(false, Ordering::Acquire) {
                filled += 1;
            }
            let block_end = (sent + 1).next_multiple_of(per_block);
            // Stretches start short, so that the bus starts early.
            let least = if are_divisible { (sent / 4).max(4) } else { per_block };
            if filled >= block_end.min(sent + least) {
                let end = filled.min(block_end);
                send(stretch(std::mem::replace(&mut sent, end)..end))?;
            } else if freed + per_lap < all && freed + per_block <= sent && is_free(freed % per_lap / per_block)? {
                freed += per_block;
                limit.store(freed + per_lap, Ordering::Release);
            } else {
                fill_or_yield();
            }
        }
        Ok(())
    })
}

/// Leaves no piece to fill when it is dropped, so that a failure leaves no thread waiting for room.
struct Dismissal<'a>(&'a AtomicUsize);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        self.0.store(usize::MAX, Ordering::Relaxed);
    }
}

/// Copies past the cache, which saves reading the bytes that are replaced, and leaves none in a core's own cache.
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
    use std::cell::RefCell;

    use super::*;
    use crate::error::bail;

    /// Fills `count` blocks for a device that copies a stretch only when it has been asked after its block a few times.
    fn deliver(data: &[u8], size: usize, count: usize, are_divisible: bool) -> Vec<u8> {
        let mut blocks = vec![vec![0u8; size]; count];
        let targets = Vec::from_iter(blocks.iter_mut().map(|it| Target(it.as_mut_ptr())));
        let (queued, mut arrived, mut questions) = (RefCell::new(Vec::<Stretch>::new()), Vec::new(), 0);
        let mut copy = |Stretch { block, bytes, offset }| {
            assert!(offset == arrived.len() as u64 && (are_divisible || bytes.len() == size));
            // SAFETY: no thread writes a stretch that has been sent, until its block is free.
            arrived.extend(unsafe { std::slice::from_raw_parts(targets[block].0.add(bytes.start), bytes.len()) });
        };
        let send = |stretch| {
            queued.borrow_mut().push(stretch);
            Ok(())
        };
        let is_free = |block| {
            questions += 1;
            if questions % 3 == 0 {
                queued.borrow_mut().extract_if(.., |it| it.block == block).for_each(&mut copy);
            }
            Ok(questions % 3 == 0)
        };
        // SAFETY: each block has `size` bytes.
        unsafe { fill((&targets, size), data, are_divisible, send, is_free) }.unwrap();
        queued.take().into_iter().for_each(copy);
        arrived
    }

    #[test]
    fn every_byte_arrives_once_and_in_order_with_any_number_of_blocks() {
        let mut data = vec![0; 12 << 20];
        fastrand::Rng::with_seed(5).fill(&mut data);
        for (size, length, are_divisible) in
            [(4096, 32, true), (3 << 20, 4, true), (PIECE + 4096, 9, false), (1 << 20, 11, true), (1 << 20, 1, true)]
        {
            for count in [1, 2, RING_BLOCKS, length] {
                let data = &data[..size * length];
                assert!(deliver(data, size, count, are_divisible) == data, "{length} of {size} bytes through {count}");
            }
        }
    }

    #[test]
    fn a_failure_sends_away_the_threads_that_wait_for_room() {
        let (data, mut block) = (vec![1; 8 << 20], vec![0u8; 1 << 20]);
        let ring = (&[Target(block.as_mut_ptr())][..], block.len());
        // SAFETY: the block has that size.
        let outcome = unsafe { fill(ring, &data, true, |_| Ok(()), |_| bail!(Device, "lost")) };
        assert_eq!(outcome.unwrap_err().message, "lost");
    }

    #[test]
    fn only_a_write_to_an_idle_device_goes_round() {
        let size = UPLOAD_BLOCK as usize;
        assert_eq!(portion(50 * size, size, Some(|| Ok(true))).unwrap(), (RING_BLOCKS, 50 * size));
        assert_eq!(portion(50 * size, size, Some(|| Ok(false))).unwrap(), (MOST_BLOCKS, MOST_BLOCKS * size));
    }
}
