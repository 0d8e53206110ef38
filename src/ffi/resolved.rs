//! Looks up the buffers that a list of writes or ranges names, each once.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::handles::BUFFERS;
use super::types::sinter_buffer;
use crate::error::Result;
use crate::reserve::Reserve;
use crate::reuse::Spares;
use crate::runtime::Buffer;

const WHAT: &str = "the buffers that the call names";

#[derive(Default)]
struct Lists {
    /// Each buffer once, and its number among them by its id.
    distinct: Vec<Buffer>,
    by_id: FxHashMap<u64, u32>,
    /// That number for each entry of the caller's.
    numbers: Vec<u32>,
}

static SPARE: Spares<Lists> = Spares::new();

pub struct Resolved(Lists);

impl Resolved {
    /// An error names the `kind` of entry and its index.
    pub fn new(kind: &str, handles: impl ExactSizeIterator<Item = sinter_buffer>) -> Result<Self> {
        let mut all = Self(if handles.len() == 0 { Lists::default() } else { SPARE.take().unwrap_or_default() });
        let (Lists { distinct, by_id, numbers }, buffers) = (&mut all.0, LazyCell::new(|| BUFFERS.lend()));
        for (index, sinter_buffer { id }) in handles.enumerate() {
            let number = match by_id.get(&id) {
                Some(&number) => number,
                None => {
                    by_id.room_for(1, WHAT).and_then(|()| distinct.room_for(1, WHAT))?;
                    distinct.push(buffers.get(id).map_err(|fault| fault.at(format_args!("{kind} {index}")))?.clone());
                    *by_id.entry(id).or_insert(distinct.len() as u32 - 1)
                }
            };
            numbers.room_for(1, WHAT)?;
            numbers.push(number);
        }
        Ok(all)
    }

    /// The buffer of each entry.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Buffer> + Clone {
        self.0.numbers.iter().map(|&number| &self.0.distinct[number as usize])
    }
}

impl Drop for Resolved {
    fn drop(&mut self) {
        let Lists { distinct, by_id, numbers } = &mut self.0;
        let bytes = size_of::<Buffer>() * distinct.capacity() + 16 * by_id.capacity() + 4 * numbers.capacity();
        if bytes > 0 {
            distinct.clear();
            by_id.clear();
            numbers.clear();
            SPARE.give(std::mem::take(&mut self.0), bytes);
        }
    }
}
