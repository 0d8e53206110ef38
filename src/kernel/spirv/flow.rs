//! Control flow. naga rebuilds statements from blocks, and gets some shapes wrong in silence: it puts a `default` last
//! wherever it was, and takes every jump out of a construct for a jump out of the innermost one. Switches are put into
//! the shape that it expects, a jump out of a loop from inside a switch sets a flag, and other shapes are refused.
//!
//! naga stores a phi's value at the end of the block that the phi names, wherever that block goes. So jumps can be sent
//! elsewhere with no change to phis.

use rustc_hash::{FxHashMap, FxHashSet};
use spirv::{Op, StorageClass};

use super::binary::{Binary, Id, Instruction, Scalar, malformed};
use super::code::Code;
use crate::error::{Error, Result, bail, error};
use crate::kernel::limits::MAX_NESTING;
use crate::order::Order;

/// The blocks to which a block may jump without starting something new. 0 where there is none.
#[derive(Clone, Copy, Default)]
struct Exits {
    /// The end of the innermost construct, if that is an `if`.
    end_if: Id,
    breaks: Id,
    /// The end of the innermost loop, and its continue target.
    end_loop: Id,
    continues: Id,
    /// The header, for the blocks that lead from the continue target to the back edge.
    repeats: Id,
    /// The first block of the case, if the innermost construct is a switch.
    case: Id,
    depth: u32,
}

fn unstructured(from: Id, to: Id) -> Error {
    error!(
        Unsupported,
        "the jump from block %{from} to %{to} is no `if`, `break`, `continue` or plain fall-through; compile the \
         shader without optimisation"
    )
}

#[derive(Default)]
struct Walk {
    exits: FxHashMap<Id, Exits>,
    /// For the first block of each case that falls through, that of the next.
    falls: FxHashMap<Id, Id>,
    dead: FxHashSet<Id>,
    /// The exits of each block's last instruction.
    jumps: FxHashMap<Id, Exits>,
    /// For the end of each switch from which a loop is left: a new block ahead of it, which tests the flag.
    tests: FxHashMap<Id, Id>,
    flag: Id,
}

impl Walk {
    fn start(&mut self, from: Id, block: Id, exits: Exits) -> Result<()> {
        if exits.depth > MAX_NESTING {
            bail!(Unsupported, "its branches and loops nest more than {MAX_NESTING} deep; use a `switch`, or split it");
        }
        if self.dead.contains(&block) || self.exits.contains_key(&block) {
            return Err(unstructured(from, block));
        }
        self.exits.insert(block, exits);
        Ok(())
    }

    fn block(&mut self, code: &[Instruction]) -> Result<()> {
        let (label, last, merge) = (code[0].at(0), &code[code.len() - 1], &code[code.len().saturating_sub(2)]);
        let Some(&outer) = self.exits.get(&label) else {
            self.dead.insert(label);
            return Ok(());
        };
        let (end, deeper) = (merge.at(0), Exits { depth: outer.depth + 1, ..outer });
        let nested = Exits { end_if: 0, repeats: 0, case: 0, ..deeper };
        let inner = match (merge.op, last.op) {
            (Op::LoopMerge, _) => Exits { breaks: end, end_loop: end, continues: merge.at(1), ..nested },
            (Op::SelectionMerge, Op::Switch) => Exits { breaks: end, ..nested },
            (Op::SelectionMerge, _) => Exits { end_if: end, ..nested },
            (_, Op::Switch) => return Err(malformed(format_args!("the switch in block %{label} has no merge block"))),
            (_, Op::BranchConditional) => deeper,
            _ => outer,
        };
        if matches!(merge.op, Op::LoopMerge | Op::SelectionMerge) {
            self.start(label, end, outer)?;
        }
        if merge.op == Op::LoopMerge && inner.continues != label {
            self.start(label, inner.continues, Exits { repeats: label, continues: 0, ..inner })?;
        }
        let mut targets = match last.op {
            Op::Branch => vec![last.at(0)],
            Op::BranchConditional => vec![last.at(1), last.at(2)],
            Op::Switch => Vec::from_iter(last.from(1).iter().step_by(2).copied()),
            _ => Vec::new(),
        };
        self.jumps.insert(label, inner);
        targets.order();
        targets.dedup();
        for &to in &targets {
            let is_next_case = self.exits.get(&to).is_some_and(|next| (next.case, next.breaks) == (to, inner.breaks));
            match last.op {
                _ if to == inner.breaks => {}
                Op::Switch => self.start(label, to, Exits { case: to, ..inner })?,
                _ if to == inner.end_loop => {
                    let mut end = inner.breaks;
                    while end != to && !self.tests.contains_key(&end) {
                        self.tests.insert(end, 0);
                        end = self.exits.get(&end).map_or(to, |outside| outside.breaks);
                    }
                }
                _ if to == inner.end_if || to == inner.continues => {}
                _ if to == inner.repeats && targets.iter().all(|other| [to, inner.breaks].contains(other)) => {}
                Op::Branch if is_next_case && inner.case != 0 && *self.falls.entry(inner.case).or_insert(to) == to => {}
                _ => self.start(label, to, inner)?,
            }
        }
        Ok(())
    }

    /// Where a jump to the end of a switch or a loop really goes.
    fn end(&self, block: Id) -> Id {
        self.tests.get(&block).copied().unwrap_or(block)
    }

    fn jump(&self, code: &mut Code<'_>, from: Exits, it: &Instruction) -> Result<()> {
        let (mut operands, first) = (it.clone().operands, usize::from(it.op == Op::BranchConditional));
        let leaves = [first, 2 * first].map(|index| it.at(index) == from.end_loop && from.end_loop != from.breaks);
        let flag = match leaves {
            [false, false] => None,
            [true, true] => Some(code.binary.constant(Scalar::Bool, 1, 1)),
            [true, false] => Some(it.at(0)),
            [false, true] => Some(code.value(Op::LogicalNot, code.binary.type_of(it.at(0))?, &[it.at(0)])?),
        };
        flag.map_or(Ok(()), |flag| code.push(Op::Store, &[self.flag, flag]))?;
        for to in operands.iter_mut().skip(first).take(1 + first).filter(|to| [from.breaks, from.end_loop].contains(to))
        {
            *to = self.end(from.breaks);
        }
        code.push(it.op, &operands)
    }

    /// Emits the block that goes on leaving the loop if the flag is set, and else to `end`.
    fn test(&self, code: &mut Code<'_>, end: Id) -> Result<()> {
        let (outside, boolean) =
            (self.exits.get(&end).copied().unwrap_or_default(), code.binary.numeric(Scalar::Bool, 1));
        code.push(Op::Label, &[self.end(end)])?;
        let (leaves, no) = (code.value(Op::Load, boolean, &[self.flag])?, code.binary.zero(boolean));
        if outside.breaks == outside.end_loop {
            code.push(Op::Store, &[self.flag, no])?;
        }
        code.push(Op::BranchConditional, &[leaves, self.end(outside.breaks), end])
    }

    /// Emits a switch in which each case that falls through comes just before the next, and the default stands apart.
    fn switch(&self, code: &mut Code<'_>, merge: &Instruction, it: &Instruction) -> Result<()> {
        let (mut selector, mut default, end) = (it.at(0), it.at(1), merge.at(0));
        let ty = code.binary.type_of(selector)?;
        let (scalar, _) = code.binary.shape(ty)?;
        let mut cases = Vec::from_iter(it.from(2).as_chunks::<2>().0.iter().copied().filter(|case| case[1] != default));
        let blocks = cases.iter().map(|case| case[1]).chain([default]);
        let fallen_into: FxHashSet<Id> = blocks.filter_map(|from| self.falls.get(&from).copied()).collect();
        if self.falls.contains_key(&default) || fallen_into.contains(&default) {
            // The default becomes a case, with a value that stands for all the others.
            let taken: FxHashSet<u32> = cases.iter().map(|case| case[0]).collect();
            let spare = (0..).find(|value| !taken.contains(value)).unwrap_or_default();
            let (boolean, mut chosen) =
                (code.binary.numeric(Scalar::Bool, 1), code.binary.constant(scalar, 1, spare.into()));
            for &[value, _] in &cases {
                let value = code.binary.constant(scalar, 1, value.into());
                let is_it = code.value(Op::IEqual, boolean, &[selector, value])?;
                chosen = code.value(Op::Select, ty, &[is_it, value, chosen])?;
            }
            cases.push([spare, default]);
            (selector, default) = (chosen, end);
        }
        let mut ranks = FxHashMap::default();
        for first in cases.iter().map(|case| case[1]).filter(|first| !fallen_into.contains(first)) {
            let mut previous = None;
            for case in std::iter::successors(Some(first), |case| self.falls.get(case).copied()) {
                match (ranks.contains_key(&case), previous.replace(case)) {
                    (true, None) => break,
                    (true, Some(from)) => return Err(unstructured(from, case)),
                    (false, _) => _ = ranks.insert(case, ranks.len()),
                }
            }
        }
        if let Some(&[_, case]) = cases.iter().find(|case| !ranks.contains_key(&case[1])) {
            return Err(malformed(format_args!("the case at block %{case} falls through to itself")));
        }
        let mut order: Vec<_> = cases.iter().enumerate().map(|(place, &case)| (ranks[&case[1]], place, case)).collect();
        order.order();
        cases = Vec::from_iter(order.into_iter().map(|(.., case)| case));
        for to in cases.iter_mut().map(|case| &mut case[1]).chain([&mut default]).filter(|to| **to == end) {
            *to = self.end(end);
        }
        code.push(merge.op, &[self.end(end), merge.at(1)])?;
        code.emit(Instruction::joining(Op::Switch, &[selector, default], cases.as_flattened()))
    }
}

/// Makes a switch on other than 32 bits one on the number of its case.
pub fn number_cases(code: &mut Code<'_>, it: &Instruction) -> Result<bool> {
    if it.op != Op::Switch {
        return Ok(false);
    }
    let (selector, width) = (it.at(0), code.binary.width(code.binary.type_of(it.at(0))?)?);
    let Some(merge) = (width != 32).then(|| code.pop()).flatten() else { return Ok(false) };
    let (mut chosen, mut cases) = (code.binary.word(0), Vec::new());
    for (number, case) in (1..).zip(it.from(2).chunks_exact(if width == 64 { 3 } else { 2 })) {
        let (value, label) = case.split_at(case.len() - 1);
        let value = value.iter().rev().fold(0, |high, &word| high << 32 | u64::from(word));
        let (is_it, constant) = (code.with(Op::IEqual, selector, value)?, code.binary.word(number));
        chosen = code.select(is_it, constant, chosen)?;
        cases.extend([number, label[0]]);
    }
    code.emit(merge)?;
    code.emit(Instruction::joining(Op::Switch, &[chosen, it.at(1)], &cases)).map(|()| true)
}

pub fn straighten(binary: &mut Binary) -> Result<()> {
    let mut walk = Walk::default();
    for function in &binary.functions {
        let blocks = function[..function.len() - 1].chunk_by(|_, next| next.op != Op::Label).skip(1);
        for (number, block) in blocks.enumerate() {
            if number == 0 {
                walk.start(0, block[0].at(0), Exits::default())?;
            }
            walk.block(block)?;
        }
    }
    if !walk.tests.is_empty() {
        let (boolean, flag) = (binary.numeric(Scalar::Bool, 1), binary.fresh());
        let ty = binary.pointer(StorageClass::Private, boolean);
        walk.flag = binary.declare(Instruction::new(Op::Variable, &[ty, flag, StorageClass::Private as u32]));
        walk.tests.values_mut().for_each(|label| *label = binary.fresh());
    }
    let (mut label, mut held) = (0, None::<Instruction>);
    binary.rewrite(|code, it| {
        if matches!(it.op, Op::Label | Op::FunctionEnd) {
            label = it.at(0);
        }
        if it.op != Op::Switch {
            held.take().map_or(Ok(()), |merge| code.push(merge.op, &merge.operands))?;
        }
        match (it.op, held.take()) {
            // naga would run a block that nothing reaches at the end of its function.
            _ if walk.dead.contains(&label) => {}
            (Op::Label, _) if walk.tests.contains_key(&label) => return walk.test(code, label).map(|()| false),
            (Op::SelectionMerge, _) => held = Some(it.clone()),
            (Op::Switch, Some(merge)) => walk.switch(code, &merge, it)?,
            (Op::Branch | Op::BranchConditional, _) => {
                walk.jump(code, walk.jumps.get(&label).copied().unwrap_or_default(), it)?
            }
            (Op::Phi, _) => {
                let sources = it.from(2).as_chunks::<2>().0.iter().filter(|source| !walk.dead.contains(&source[1]));
                code.emit(Instruction::joining(
                    Op::Phi,
                    &[it.at(0), it.at(1)],
                    &Vec::from_iter(sources.flatten().copied()),
                ))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    })
}
