//! Looks up the buffers that a list of writes or ranges names, each once.

use rustc_hash::FxHashMap;

use super::handles::BUFFERS;
use super::types::sinter_buffer;
use crate::error::Result;
use crate::reserve::Reserve;
use crate::reuse::Spares;
use crate::runtime::Buffer;

static SPARE: Spares<FxHashMap<u64, Buffer>> = Spares::new();

pub struct Resolved(FxHashMap<u64, Buffer>);

impl Resolved {
    /// An error names the `kind` of entry and its index.
    pub fn new(kind: &str, handles: impl ExactSizeIterator<Item = sinter_buffer>) -> Result<Self> {
        let mut all = Self(if handles.len() == 0 { FxHashMap::default() } else { SPARE.take().unwrap_or_default() });
        for (index, sinter_buffer { id }) in handles.enumerate() {
            if !all.0.contains_key(&id) {
                all.0.room_for(1, "the buffers that the call names")?;
                all.0.insert(id, BUFFERS.get(id).map_err(|fault| fault.at(format_args!("{kind} {index}")))?);
            }
        }
        Ok(all)
    }

    pub fn get(&self, handle: sinter_buffer) -> &Buffer {
        &self.0[&handle.id]
    }
}

impl Drop for Resolved {
    fn drop(&mut self) {
        let bytes = self.0.capacity() * size_of::<(u64, Buffer)>();
        if bytes > 0 {
            self.0.clear();
            SPARE.give(std::mem::take(&mut self.0), bytes);
        }
    }
}
