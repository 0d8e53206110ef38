//! The host's copy of what it has written to a buffer, from which the access analysis takes counts and offsets.
//!
//! A small buffer has one until a plan writes the buffer. A large one is more likely to hold plain data, so it loses
//! its copy as soon as that seems to be so, and the large copies of a pool share a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

const LARGEST_SMALL: u64 = 64 << 10;
const LARGEST: u64 = 8 << 20;
/// What a pool's large copies may take. One is made only if `HEADROOM` of its size would fit, which keeps the last of
/// the room for the smaller ones.
const POOL_LIMIT: u64 = 96 << 20;
const HEADROOM: u64 = 8;
/// How many times over a large buffer may be written before a plan asks for one of its words.
const UNASKED_WRITES: u64 = 4;

/// The bytes of a pool's large copies.
#[derive(Clone, Default)]
pub struct CopiedBytes(Arc<AtomicU64>);

/// A copy's part of them.
struct Claim(CopiedBytes, u64);

impl Claim {
    fn new(all: &CopiedBytes, size: u64) -> Option<Self> {
        let add = |taken| (taken + HEADROOM * size <= POOL_LIMIT).then_some(taken + size);
        all.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok().map(|_| Self(all.clone(), size))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Known {
    /// Those past the end are zero.
    bytes: Vec<u8>,
    claim: Option<Claim>,
    is_asked_for: bool,
    written: u64,
}

impl Known {
    fn word(&self, offset: u64) -> u32 {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        let ragged = || std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
        u32::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(ragged))
    }

    /// Fails if the copy is not worth keeping, or cannot have the memory.
    #[inline]
    fn write(&mut self, size: u64, offset: usize, data: &[u8], all: &CopiedBytes) -> Option<()> {
        if size > LARGEST_SMALL {
            self.written = self.written.saturating_add(data.len() as u64);
            if !self.is_asked_for && self.written > UNASKED_WRITES * size {
                return None;
            } else if self.claim.is_none() {
                self.claim = Some(Claim::new(all, size)?);
                self.bytes.try_reserve_exact(size as usize).ok()?;
            }
        }
        let end = offset + data.len();
        self.bytes.try_reserve(end.saturating_sub(self.bytes.len())).ok()?;
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(data);
        Some(())
    }
}

pub struct HostCopy {
    size: u64,
    known: Mutex<Option<Known>>,
    /// Rises with each change, under the lock. It starts at 1.
    version: AtomicU64,
}

impl HostCopy {
    /// Zeros. Nothing is known of a buffer that other code may write.
    pub fn new(size: u64, is_shared: bool) -> Self {
        Self { size, known: Mutex::new((size <= LARGEST && !is_shared).then(Known::default)), version: 1.into() }
    }

    #[inline]
    pub fn write(&self, offset: u64, data: &[u8], all: &CopiedBytes) {
        if self.size <= LARGEST {
            // Without the host's bytes, plans just take less for granted.
            self.change(|known| known.write(self.size, offset as usize, data, all).is_some());
        }
    }

    /// Takes over what is known of the buffer that this one has been made from, as far as it has room.
    pub fn inherit(&self, old: &Self, all: &CopiedBytes) {
        let bytes = old.known.lock().take().map(|known| known.bytes);
        *self.known.lock() = bytes.as_ref().filter(|_| self.size <= LARGEST).map(|_| Known::default());
        bytes.into_iter().for_each(|bytes| self.write(0, &bytes[..bytes.len().min(self.size as usize)], all));
    }

    pub fn forget(&self) {
        self.change(|_| false);
    }

    /// Says that a plan uses the buffer. If that has asked for no word of a large one, none will.
    pub fn forget_unless_asked_for(&self) {
        if self.size > LARGEST_SMALL {
            self.known.lock().take_if(|known| !known.is_asked_for);
        }
    }

    /// `change` says whether the copy is to be kept.
    #[inline]
    fn change(&self, change: impl FnOnce(&mut Known) -> bool) {
        let mut known = self.known.lock();
        known.take_if(|known| !change(known));
        self.version.store(self.version() + 1, Ordering::Release);
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The word at `offset` as the host left it, unless that is not known.
    pub fn word(&self, offset: u64) -> Option<u32> {
        let mut known = self.known.lock();
        let known = known.as_mut()?;
        known.is_asked_for = true;
        Some(known.word(offset))
    }

    /// The version, and whether its words are known and pass a test.
    pub fn check(&self, test: impl FnOnce(&dyn Fn(u64) -> u32) -> bool) -> (u64, bool) {
        let known = self.known.lock();
        (self.version(), known.as_ref().is_some_and(|known| test(&|offset| known.word(offset))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_copies_last_only_while_they_may_be_of_use() {
        let (all, data) = (CopiedBytes::default(), vec![7; 1 << 20]);
        let [asked, streamed, planned] = [(); 3].map(|()| HostCopy::new(1 << 20, false));
        assert_eq!(asked.word(8), Some(0));
        for _ in 0..=UNASKED_WRITES {
            [&asked, &streamed].into_iter().for_each(|copy| copy.write(0, &data, &all));
        }
        planned.write(0, &data, &all);
        [&asked, &planned].into_iter().for_each(HostCopy::forget_unless_asked_for);
        assert_eq!([&asked, &streamed, &planned].map(|copy| copy.word(8)), [Some(0x0707_0707), None, None]);
        assert_eq!(all.0.load(Ordering::Relaxed), 1 << 20);
    }

    #[test]
    fn the_largest_buffers_leave_room_for_smaller_ones() {
        let all = CopiedBytes::default();
        let copies = Vec::from_iter([LARGEST; 20].into_iter().chain([1 << 20]).map(|size| HostCopy::new(size, false)));
        copies.iter().for_each(|copy| copy.write(0, &[1], &all));
        assert_eq!([0, 19, 20].map(|index| copies[index].word(0)), [Some(1), None, Some(1)]);
        drop(copies);
        assert_eq!(all.0.load(Ordering::Relaxed), 0);
    }
}
