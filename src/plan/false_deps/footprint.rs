//! The bytes of a bound range that an operation reads and writes. They are worked out once for each shape.

use std::ops::Range;

use smallvec::SmallVec;

use crate::kernel::{COPY, Evaluator, FILL, Padding, Preconditions};
use crate::plan::context::{Context, OperationValues};
use crate::plan::operations::{OperationId, Region, Touched, hull};
use crate::plan::recording::When;

/// How much is taken for granted in finding the bytes that are touched. More gives fewer bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// The whole range.
    Bound,
    /// Only what is the same in every run.
    Frozen,
    /// Also the words in buffers that indices use.
    Indexed,
    /// Also those that guards use.
    Guarded,
}

impl Precision {
    pub const ALL: [Self; 4] = [Self::Bound, Self::Frozen, Self::Indexed, Self::Guarded];
}

/// What an operation does to one binding. Bytes count from the start of its range.
#[derive(Default)]
pub struct Footprint {
    /// Each with the least precision that gives it, rising, and with what it rests on.
    touched: SmallVec<[(Precision, Touched, Preconditions); 1]>,
    /// The longest run of bytes that it is certain to write, and what that rests on.
    pub certain: Range<u64>,
    pub certain_preconditions: Preconditions,
    /// The bytes of each element that no access reaches. They are no gaps in `certain`.
    pub padding: Option<Box<Padding>>,
    /// Whether the kernel would do the same if the range ended after the bytes that it touches.
    pub may_shrink: bool,
}

impl Footprint {
    /// One for each binding of an operation.
    #[inline]
    pub fn all<'a>(context: &Context<'a>, operation: OperationId) -> &'a [Self] {
        context.shape(operation).footprints.get_or_init(|| {
            let bindings = 0..context.arguments(operation).len();
            let (all, bytes) = (
                Vec::from_iter(bindings.map(|it| Self::new(context, operation, it))),
                &context.shapes.memo.footprint_bytes,
            );
            bytes.set(bytes.get() + size_of_val(&all[..]));
            all
        })
    }

    #[cold]
    fn new(context: &Context<'_>, index: OperationId, binding: usize) -> Self {
        let (operation, extent) = (context.operation(index), context.arguments(index)[binding]);
        let (kernel, layout) = (&operation.kernel, &operation.kernel.bindings[binding]);
        let whole = |is_used: bool| 0..if is_used { extent.size } else { 0 };
        let bound = Touched { read: whole(layout.reads || layout.has_atomics()), written: whole(layout.writes) };
        let mut own = Self { touched: [(Precision::Bound, bound, Preconditions::new())].into(), ..Self::default() };
        let is_sure = operation.varying.when == When::ALWAYS && operation.varying.is_exact();
        if *kernel == *COPY || *kernel == *FILL {
            return Self { certain: whole(layout.writes && is_sure), ..own };
        }
        let is_opaque = operation.builtin || operation.part.is_some() || kernel.accesses.is_none();
        if is_opaque || extent.region == Region::Constants || extent.size == 0 {
            return own;
        }

        let frozen = &OperationValues::new(context.operations, operation, &|_, _| None);
        let current = &OperationValues::new(context.operations, operation, context.device.host_word);
        let evaluator = |values| Evaluator::new(kernel, values).expect("the kernel has been analysed");
        let touched = |precision| {
            let mut evaluator = evaluator(if precision == Precision::Frozen { frozen } else { current });
            let mut touched = Touched::default();
            evaluator.touched_bytes(binding, precision != Precision::Indexed, |bytes, writes| {
                // Whole words, since a store to half of one may rewrite the other half.
                let words = bytes.start & !3..bytes.end.next_multiple_of(4).min(extent.size);
                let is_read = !writes || layout.has_atomics();
                for (all, adds) in [(&mut touched.read, is_read), (&mut touched.written, writes)] {
                    if adds && !bytes.is_empty() {
                        *all = hull(all, &words);
                    }
                }
            });
            (precision, touched, evaluator.preconditions)
        };
        let narrowest = touched(Precision::Guarded);
        for precision in [Precision::Frozen, Precision::Indexed, Precision::Guarded] {
            let last = &own.touched[own.touched.len() - 1].1;
            if *last != narrowest.1 {
                let is_same = precision == Precision::Guarded || narrowest.2.is_empty();
                let next =
                    if is_same { (precision, narrowest.1.clone(), narrowest.2.clone()) } else { touched(precision) };
                own.touched.extend((next.1 != *last).then_some(next));
            }
        }

        own.padding = kernel.padding(binding).map(Box::new);
        own.may_shrink = layout.stride > 0 && narrowest.1.hull().end < extent.size && !kernel.asks_for_a_length();
        for values in [current, frozen].into_iter().filter(|_| is_sure && layout.writes && !layout.has_atomics()) {
            let (mut evaluator, mut longest) = (evaluator(values), 0..0);
            evaluator.certain_writes_with(binding, own.padding.as_deref(), |bytes| {
                if bytes.end - bytes.start > longest.end - longest.start {
                    longest = bytes;
                }
            });
            // Where the words in buffers add nothing, nothing rests on them.
            if !longest.is_empty() && (own.certain.is_empty() || own.certain == longest) {
                (own.certain, own.certain_preconditions) = (longest, evaluator.preconditions);
            }
            if own.certain_preconditions.is_empty() {
                break;
            }
        }
        own
    }

    /// The bytes that it may touch, and what that rests on.
    #[inline]
    pub fn at(&self, precision: Precision) -> (&Touched, &Preconditions) {
        let (_, touched, preconditions) =
            self.touched.iter().rfind(|it| it.0 <= precision).expect("the first needs no precision");
        (touched, preconditions)
    }

    #[inline]
    pub fn narrowest(&self) -> &Touched {
        self.at(Precision::Guarded).0
    }

    /// Whether it reads nothing, and is certain to write all that it may.
    #[inline]
    pub fn overwrites(&self) -> bool {
        let Touched { read, written } = self.narrowest();
        read.is_empty() && !written.is_empty() && hull(&self.certain, written) == self.certain
    }
}
