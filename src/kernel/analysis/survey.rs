//! Divides a dispatch's grid into boxes, over each of which its kernel can be [followed exactly](super::trace).

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::domain::{Dispatch, Domain};
use super::evaluate::{Evaluator, Preconditions, Word};
use super::interpret::Interpreter;
use super::piecewise::{IdBox, Linear, Split};
use super::term::{Guard, Node, Term};
use super::trace::{Trace, Tracer};
use super::{Access, Accesses};
use crate::error::Result;
use crate::guard::on_large_stack;
use crate::kernel::{BindingInfo, Kernel, Role};
use crate::order::Order;
use crate::reserve::require_memory;

/// The most boxes that a kernel is followed for, those that are then split included, and the most of its operations.
const MOST_BOXES: usize = 1500;
const MOST_OPERATIONS: u64 = 400_000;
/// What starting on a box takes, in such operations.
const OPERATIONS_TO_START: u64 = 50;
/// The most host memory that the traces take for each of those operations.
const BYTES_PER_OPERATION: u64 = 64;
/// A grid with more invocations than this is not surveyed, so that no form can overflow.
const MOST_INVOCATIONS: u64 = 1 << 30;

/// How a grid with one axis is seen as two or three: the flat ids from one line to the next, and from one slice to the
/// next. Each is 0 until it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Folding(pub [u32; 2]);

impl Folding {
    pub fn is_folded(self) -> bool {
        self.0[0] > 0
    }

    /// The same with one more axis, if that fits. A line of the present `axis` has `line` ids.
    pub fn with_lines(self, axis: usize, line: u32) -> Option<Self> {
        let stride = [1, self.0[0], self.0[1]][axis].checked_mul(line)?;
        let [low, high] = [self.0[0].min(stride), self.0[0].max(stride)];
        match self.0 {
            _ if stride < 2 => None,
            [0, _] => Some(Self([stride, 0])),
            [_, 0] => (low < high && high.is_multiple_of(low)).then_some(Self([low, high])),
            _ => None,
        }
    }

    /// Boxes that cover so many flat ids.
    fn boxes(self, total: u32) -> Vec<IdBox> {
        let [line, slice] = self.0;
        let lines = if slice == 0 { total / line + 1 } else { slice / line };
        let [x, y, z] = [total % line, total / line % lines, total / line / lines];
        let all = [([0; 3], [line, lines, z]), ([0, 0, z], [line, y, 1]), ([0, y, z], [x, 1, 1])];
        all.into_iter()
            .map(|(first, count)| IdBox { first, step: [1; 3], count })
            .filter(|it| it.volume() > 0)
            .collect()
    }

    fn global_ids(self, ids: &IdBox) -> [Linear; 3] {
        let ([x, y, z], [line, slice]) = ([0, 1, 2].map(|axis| ids.id(axis)), self.0.map(i64::from));
        if self.is_folded() {
            [x.plus(y, line).plus(z, slice), Linear::default(), Linear::default()]
        } else {
            [x, y, z]
        }
    }
}

/// What all the invocations of a dispatch do.
#[derive(Debug)]
pub struct Survey {
    pub folding: Folding,
    /// Whether the recorded grid has one axis.
    pub is_flat: bool,
    pub boxes: Vec<(IdBox, Trace)>,
    pub preconditions: Preconditions,
}

impl Accesses {
    pub(super) fn loads_neighbours(&self) -> bool {
        let all = || self.accesses.iter().flatten().filter(|access| !access.indices.is_empty());
        let terms = |access: &'_ Access| Vec::from_iter(access.indices.iter().map(|index| index.term));
        let is_known = |access: &&Access| access.indices.iter().all(|index| !self.terms.depends_on_data(index.term));
        let stores = FxHashSet::from_iter(all().filter(|access| access.writes).map(terms));
        // What a loop makes of an index shows only when it is unrolled.
        let mut loads = all().filter(|access| !access.writes && (is_known(access) || access.in_loop.is_some()));
        !stores.is_empty() && loads.any(|load| !stores.contains(&terms(load)))
    }

    /// The words that say how large a grid is: those in indices, in the tests of loops, and in bounds that all the stores
    /// have, and the sizes of images. Others, such as the place of a source, are likely to change from run to run.
    pub(super) fn find_sizes(&self, bindings: &[BindingInfo]) -> Vec<(usize, u32)> {
        let all = || self.accesses.iter().flatten();
        let is_bound = |guard: &&Guard| {
            let reversed = Guard { left: guard.right, right: guard.left, ..**guard };
            let mut stores = all().filter(|access| access.writes);
            self.terms.is_uniform(guard.right)
                && self.terms.differs_by_invocation(guard.left)
                && stores.all(|store| store.guards.contains(guard) && !store.guards.contains(&reversed))
        };
        let first_store = all().find(|access| access.writes).into_iter();
        let bounds = first_store.flat_map(|store| &store.guards).filter(is_bound).map(|guard| guard.right);
        let tests = self.loops.iter().flat_map(|it| &it.guards).flat_map(|guard| [guard.left, guard.right]);
        let indices = all().flat_map(|access| &access.indices).map(|index| index.term);
        let mut words = self.words_in(bounds.chain(tests).chain(indices).collect());
        let of_images = bindings.iter().enumerate().filter(|(_, it)| matches!(it.role, Role::Size(_)));
        words.extend(of_images.flat_map(|(binding, _)| [0, 4, 8].map(|offset| (binding, offset))));
        words.order();
        words.dedup();
        words
    }

    /// The binding and the offset of each word that some terms are made from.
    pub(super) fn words_in(&self, roots: FxHashSet<Term>) -> Vec<(usize, u32)> {
        let (mut left, mut seen, mut words) = (Vec::from_iter(roots), FxHashSet::default(), Vec::new());
        while let Some(term) = left.pop() {
            match self.terms.node(term).filter(|_| seen.insert(term)) {
                Some(Node::Word { binding, offset }) => words.push((binding, offset)),
                Some(Node::Carried { index, start }) => left.extend([start, self.updates[index].next]),
                Some(Node::Apply(_, a, b) | Node::Either(a, b)) => left.extend([a, b]),
                _ => {}
            }
        }
        words.order();
        words
    }
}

impl Evaluator<'_> {
    /// Adds all that a survey of a direct dispatch depends on, beside the kernel and the folding.
    pub fn describe_survey(&self, key: &mut Vec<u64>) {
        key.extend(self.groups.map(u64::from));
        key.extend((0..self.kernel.bindings.len()).map(|binding| self.values.size(binding)));
        key.extend(self.code.sizes.iter().map(|&(binding, offset)| match self.peek(binding, offset) {
            Word::Unknown => u64::MAX,
            Word::Frozen(value) => value.into(),
            Word::Current(value) => 1 << 32 | u64::from(value),
        }));
    }

    /// `None` if it would take too many boxes, or a loop has no small bound. A flat grid is folded at least as given. The
    /// operations that the interpreter follows are counted in `effort`. It fails only for want of host memory.
    pub fn survey(mut self, folding: Folding, effort: &mut u64) -> Result<Option<Survey>> {
        let (kernel, (groups, is_exact)) = (self.kernel, self.values.groups());
        let extent = [0, 1, 2].map(|axis| u64::from(groups[axis]) * u64::from(kernel.workgroup_size[axis]));
        let volume = extent.iter().fold(1u64, |volume, &side| volume.saturating_mul(side));
        if !is_exact || volume > MOST_INVOCATIONS {
            return Ok(None);
        }
        let words = self.code.sizes.iter().filter_map(|&it| Some((it, self.word(it.0, it.1)?))).collect();
        let lengths = (0..kernel.bindings.len()).map(|binding| self.length(binding)).collect();
        let dispatch = Arc::new(Dispatch { size: kernel.workgroup_size, groups, lengths, words });
        let whole = IdBox::whole(extent.map(|side| side as u32));
        require_memory(BYTES_PER_OPERATION * (MOST_BOXES as u64 * kernel.summary.cost).min(MOST_OPERATIONS), "tiling")?;
        // The interpreter recurses over the user's code.
        let mut operations = 0;
        let survey = on_large_stack(|| Ok(Survey::of(kernel, &dispatch, whole, folding, &mut operations)))?;
        *effort += operations;
        Ok(survey.map(|survey| Survey { preconditions: self.preconditions, ..survey }))
    }
}

impl Survey {
    fn of(
        kernel: &Kernel,
        dispatch: &Arc<Dispatch>,
        whole: IdBox,
        mut folding: Folding,
        operations: &mut u64,
    ) -> Option<Self> {
        let is_flat = whole.count[1..] == [1, 1];
        let start = |folding: Folding| if folding.is_folded() { folding.boxes(whole.count[0]) } else { vec![whole] };

        let (mut left, mut boxes, mut may_be_folded) = (start(folding), Vec::new(), is_flat);
        for _ in 0..MOST_BOXES {
            let Some(ids) = left.pop() else {
                return Some(Self { folding, is_flat, boxes, preconditions: Preconditions::new() });
            };
            let domain = Domain::new(dispatch.clone(), ids, folding.global_ids(&ids), may_be_folded);
            let (found, tracer) = Interpreter::trace(kernel, domain);
            *operations += OPERATIONS_TO_START + u64::from(found.operations.all);
            (*operations <= MOST_OPERATIONS).then_some(())?;
            match found.terms.domain.as_ref()?.wanted {
                Some(Split::Lines(axis, line)) => {
                    may_be_folded = folding.with_lines(axis, line).map(|finer| folding = finer).is_some();
                    (left, boxes) = (start(folding), Vec::new());
                }
                Some(split) => left.extend(ids.split(split)),
                None if tracer.has_failed => return None,
                None => boxes.push((ids, with_certain_stores(tracer, &found))),
            }
        }
        None
    }
}

/// A finished trace, with the marks on the stores that every invocation makes.
fn with_certain_stores(Tracer { mut trace, places, .. }: Tracer, found: &Accesses) -> Trace {
    for (store, place) in trace.accesses.iter_mut().zip(places).filter(|(it, _)| it.writes && !it.may_miss) {
        // Of several stores to one address, only the first has the interpreter's mark.
        let all = &found.accesses[store.binding];
        let is_certain = |it: &Access| it.certain_if.as_ref().is_some_and(Vec::is_empty);
        store.is_certain = all.iter().any(|it| is_certain(it) && it.has_the_same_address(&all[place]));
    }
    trace
}
