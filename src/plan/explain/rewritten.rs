//! What was done about a schedule's false dependencies.

use super::subjects::Subjects;
use crate::order::Order;
use crate::plan::names::NamedSteps;
use crate::plan::operations::{Region, Renaming};

pub struct RenamedBuffer {
    pub buffer: u32,
    /// How many of its uses have other storage, and how many blocks of that there are.
    pub uses: u64,
    pub blocks: u64,
}

pub struct Rewritten<'a> {
    pub renamed: Vec<RenamedBuffer>,
    /// The buffers that tiled launches move to spares.
    pub spares: Vec<u32>,
    /// The buffers whose dependencies come from the elements that are touched.
    pub narrowed: Vec<u32>,
    /// The steps that are left out because nothing reads what they store.
    pub overwritten: Vec<NamedSteps<'a>>,
}

impl<'a> Rewritten<'a> {
    pub fn of(subjects: &Subjects<'a>) -> Self {
        let operations = &subjects.schedule.operations;
        let mut blocks = operations.renamed.to_vec();
        blocks.order_by_key(|block| block.buffer);
        let mut spares = Vec::from_iter(blocks.extract_if(.., |block| block.is_spare).map(|block| block.buffer));
        spares.dedup();
        let renamed = |own: &[Renaming]| RenamedBuffer {
            buffer: own[0].buffer,
            uses: own.iter().map(|block| u64::from(block.uses)).sum(),
            blocks: own.len() as u64,
        };
        let arguments = operations.arguments.iter().zip(&operations.narrowed);
        let narrowed = arguments.filter_map(|(extent, touched)| match operations.original(extent.region) {
            Region::Buffer(buffer) if touched.is_some() => Some(buffer),
            _ => None,
        });
        let mut narrowed = Vec::from_iter(narrowed);
        narrowed.order();
        narrowed.dedup();
        let dropped = operations.dropped.iter().map(|&operation| subjects.get(operation));
        Self {
            renamed: blocks.chunk_by(|a, b| a.buffer == b.buffer).map(renamed).collect(),
            spares,
            narrowed,
            overwritten: NamedSteps::group(dropped.map(|subject| (subject.step, subject.name))),
        }
    }
}
