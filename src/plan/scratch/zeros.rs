//! Finds the bytes of scratch buffers that have to be zeroed.

use std::ops::Range;

use crate::kernel::{BindingInfo, COPY, Evaluator, FILL};
use crate::plan::bytes::Bytes;
use crate::plan::context::{Context, OperationValues};
use crate::plan::operations::{Extent, Item, Operation, OperationId, Operations, Region};
use crate::plan::recording::{Span, When};

/// The bytes of a binding's range that an operation may read, and those that it is certain to write.
#[derive(Default)]
pub struct Coverage {
    read: Range<u64>,
    written: Vec<Range<u64>>,
}

impl Coverage {
    /// One for each binding. It rests on no word that the host writes, so a count that changes cannot undo it.
    pub fn of(operations: &Operations, operation: &Operation) -> Vec<Self> {
        let (kernel, values) = (&operation.kernel, OperationValues::new(operations, operation, &|_, _| None));
        let cover = |(binding, (extent, layout)): (usize, (&Extent, &BindingInfo))| {
            let (whole, mut own) = (0..extent.size, Self::default());
            let moves = *kernel == *COPY || *kernel == *FILL;
            match Evaluator::new(kernel, &values) {
                _ if operations.scratch.find(extent.region).is_none() => {}
                _ if moves && layout.writes => own.written.push(whole),
                Some(mut evaluator) if !layout.has_atomics() => {
                    evaluator.touches(binding, 0, |touch| {
                        let bytes = touch.bytes_among(whole.clone());
                        if !touch.writes && !bytes.is_empty() {
                            let start = if own.read.is_empty() { bytes.start } else { own.read.start.min(bytes.start) };
                            own.read = start..own.read.end.max(bytes.end);
                        }
                    });
                    evaluator.certain_writes(binding, |bytes| own.written.push(bytes));
                }
                _ => own.read = whole,
            }
            own
        };
        values.arguments.iter().zip(&kernel.bindings).enumerate().map(cover).collect()
    }

    /// Whether nothing can see what a range of `size` bytes held before.
    pub fn replaces(&self, size: u64) -> bool {
        self.read.is_empty() && self.written.contains(&(0..size))
    }
}

struct Sweep<'a> {
    context: &'a Context<'a>,
    written: Bytes,
    /// Those of them that only the bodies of repeats have written so far.
    written_inside: Vec<Span>,
    /// The switch of the latest operations, and the bytes that only those have written.
    when: When,
    written_if_on: Vec<Span>,
    unwritten_reads: Bytes,
}

/// The words of scratch buffers that a run could read before it has written them, by buffer.
pub fn read_before_written(context: &Context<'_>) -> Vec<Span> {
    let operations = context.operations;
    if operations.scratch.all.is_empty() {
        return Vec::new();
    }
    let (written, written_inside, when, written_if_on, unwritten_reads) = Default::default();
    let mut sweep = Sweep { context, written, written_inside, when, written_if_on, unwritten_reads };
    sweep.items(&operations.items);
    operations.downloads.iter().for_each(|download| sweep.read(download.from, 0..download.from.size));
    sweep.unwritten_reads.spans()
}

impl Sweep<'_> {
    fn span(&self, extent: Extent, bytes: Range<u64>) -> Option<Span> {
        // Renamed storage is written before it is read.
        let is_recorded = matches!(extent.region, Region::Buffer(_));
        let buffer = self.context.operations.scratch.number(extent.region).filter(|_| is_recorded)?;
        Some(Span { buffer, offset: extent.offset + bytes.start, size: bytes.end - bytes.start })
    }

    fn read(&mut self, extent: Extent, bytes: Range<u64>) {
        let Some(span) = self.span(extent, bytes) else { return };
        self.written.outside(span).for_each(|part| self.unwritten_reads.insert(part.words()));
        // Zeroing writes them, and the next read need not go through the gaps again.
        self.written.insert(span);
    }

    /// Goes on to what runs `when` that says, and so perhaps without what came just before.
    fn switch_to(&mut self, when: When) {
        if std::mem::replace(&mut self.when, when) != when {
            self.written_if_on.drain(..).for_each(|span| _ = self.written.remove(span));
        }
    }

    fn items(&mut self, items: &[Item]) {
        for item in items {
            match item {
                &Item::Operation(index) => self.operation(index),
                Item::Tiled(_) => unreachable!("what is zeroed is found before anything is tiled"),
                // A later turn finds more written than the first does, but there may be no turn at all.
                Item::Repeat(repeat) => {
                    self.switch_to(When::ALWAYS);
                    self.read(repeat.condition, 0..4);
                    let before = self.written_inside.len();
                    self.items(&repeat.items);
                    self.written_inside.drain(before..).for_each(|span| _ = self.written.remove(span));
                }
            }
        }
        self.switch_to(When::ALWAYS);
    }

    fn operation(&mut self, index: OperationId) {
        let operation = self.context.operation(index);
        self.switch_to(operation.varying.when);
        let bound = self.context.arguments(index).iter().zip(&self.context.shape(index).coverage);
        operation.indirect.iter().for_each(|indirect| self.read(indirect.counts, 0..indirect.counts.size));
        bound.clone().for_each(|(&extent, coverage)| self.read(extent, coverage.read.clone()));
        for (&extent, bytes) in bound.flat_map(|(extent, it)| it.written.iter().map(move |bytes| (extent, bytes))) {
            let Some(span) = self.span(extent, bytes.clone()) else { continue };
            if self.when != When::ALWAYS {
                self.written_if_on.extend(self.written.outside(span));
            } else if operation.repeated {
                self.written_inside.extend(self.written.outside(span));
            }
            self.written.insert(span);
        }
    }
}
