//! Loops, and the checks by which a cancelled run leaves them.
//!
//! A thread counts the turns of its loops, and looks at the alarm after every [`TURNS_BETWEEN_CHECKS`]. Counting each
//! turn would slow tight loops and stop their unrolling. So a short loop counts for nothing but its weight in the loop
//! round it. An innermost loop whose end and step stay the same runs in strips: the turns of a strip are worked out
//! before it, which lets the compiler unroll them and overlap their loads, and they are counted after it. Any other
//! loop is left when a look is due, and entered again after it. With the look inside, each turn would pay for a branch
//! and a convergence barrier, and no load could be moved out.

use naga::{
    AddressSpace, BinaryOperator as Op, Block, Expression, Handle, Literal, Scalar, Statement, StorageAccess, TypeInner,
};

use super::counting::{Counting, SHORT, Turns, loaded, visit_emitted};
use super::statement::Scope;
use super::{Value, Writer, scalar};
use crate::error::Result;
use crate::kernel::{PARAM_ALARM, any_statement, blocks_in, root};
use crate::order::Order;

type Expr = Handle<Expression>;

/// A look at the alarm takes from a read of the cache to a microsecond or two.
const TURNS_BETWEEN_CHECKS: u64 = 1 << 16;
/// The most expressions that are followed from a loop's end or step, or from an index, to what they are made of.
const MOST_FOLLOWED: usize = 32;
/// The most expressions that a loop may have once it is unrolled to keep an array in registers.
const LARGEST_UNROLLED: u64 = 4096;
/// A program with more loops than this, such as a long megakernel, does not unroll those that a workgroup's threads
/// share out. They have few turns, and unrolling them all makes it three times as slow to compile.
const MANY_LOOPS: usize = 12;

/// What becomes of the condition of a loop that runs in strips.
pub struct StripTest {
    /// The test for the end of a strip, which replaces it.
    pub test: String,
    /// The loop's own comparison. Told that it holds in each turn, the compiler drops the bounds checks that repeat it.
    pub holds: Option<String>,
}

/// What a turn of a loop counts for.
#[derive(Clone, Copy)]
struct Turn {
    /// One, plus the turns of the short loops inside, plus the last turn of each long one, which that may not count.
    weight: u64,
    has_long_loop: bool,
}

/// What a loop does in each turn besides its own work.
enum Tally<'s> {
    Nothing,
    /// Counts the turn with this weight, and checks for a cancel.
    Check(u64),
    /// Counts the turn with this weight, and leaves the loop if a check is due.
    Pause(u64),
    /// Adds one to `done`. The load of the counter, `tested`, may belong to a preamble that is no longer in the loop.
    Strip {
        done: &'s str,
        tested: Expr,
    },
}

impl Writer<'_> {
    pub(super) fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Expr>,
        lanes: Option<&str>,
    ) -> Result<()> {
        let turn @ Turn { weight, has_long_loop } = self.turn(body, continuing);
        let is_true = |it: Expr| self.function.expressions[it] == Expression::Literal(Literal::Bool(true));
        if break_if.is_some_and(is_true) || self.short_weight(body, turn).is_some() {
            if lanes.is_none() && !has_long_loop && self.is_worth_unrolling(body, continuing) {
                self.line("#pragma unroll");
            } else if self.end_test(body).is_some_and(|it| self.stays_rolled(it)) {
                self.line("#pragma unroll 1");
            }
            return self.turns(body, continuing, break_if, lanes, Tally::Nothing);
        }
        if break_if.is_none()
            && lanes.is_none()
            && !has_long_loop
            && let Some(counting) = Counting::of(self.function, body, continuing)
            && let (preamble, rest) = body.split_at(counting.preamble)
            && self.is_same_each_turn(preamble, counting.tested, [rest, continuing])
            && let Some(ahead) = self.ahead_of_strips(&counting, [rest, continuing])
        {
            self.statements(preamble, None)?;
            for expression in ahead {
                if !self.has_value(expression) {
                    self.emit(expression)?;
                }
            }
            return self.strips(&counting, rest, continuing, weight);
        }
        // Threads pause at different turns, so those that wait for each other in the loop have to stay in it.
        let mut waits = |statement: &Statement| {
            matches!(statement, Statement::ControlBarrier(_) | Statement::WorkGroupUniformLoad { .. })
        };
        let has_barrier = [body, continuing].into_iter().any(|block| any_statement(block, &mut waits));
        if lanes.is_some() || has_barrier {
            // Every thread of a cluster goes through all its barriers, whose number the planner has bounded.
            let tally = if has_barrier && self.cluster > 1 { Tally::Nothing } else { Tally::Check(weight) };
            return self.turns(body, continuing, break_if, lanes, tally);
        }
        self.braces("for (;;) ", |w| {
            w.turns(body, continuing, break_if, None, Tally::Pause(weight))?;
            w.line(format_args!("if (turns < {TURNS_BETWEEN_CHECKS}u) break;"));
            w.count_turns("0u");
            Ok(())
        })
    }

    /// One turn of a loop.
    fn turn(&self, body: &Block, continuing: &Block) -> Turn {
        let mut turn = Turn { weight: 1, has_long_loop: false };
        [body, continuing].into_iter().for_each(|block| self.add_loops(block, &mut turn));
        Turn { weight: turn.weight.min(TURNS_BETWEEN_CHECKS), ..turn }
    }

    fn add_loops(&self, block: &Block, outer: &mut Turn) {
        for statement in block {
            if let Statement::Loop { body, continuing, .. } = statement {
                let turn = self.turn(body, continuing);
                let short = self.short_weight(body, turn);
                outer.weight += short.unwrap_or(turn.weight);
                outer.has_long_loop |= turn.has_long_loop || short.is_none();
            } else {
                blocks_in(statement).for_each(|block| self.add_loops(block, outer));
            }
        }
    }

    /// The weight of all the turns of a loop, if it is short.
    fn short_weight(&self, body: &Block, turn: Turn) -> Option<u64> {
        Some(self.own_turns(body)?.most * turn.weight).filter(|&weight| weight <= SHORT)
    }

    /// The turns of the loop with this body, if they are few.
    fn own_turns(&self, body: &Block) -> Option<Turns> {
        let test = self.end_test(body)?;
        if self.stays_rolled(test) {
            Some(Turns { most: 1, is_exact: false })
        } else {
            self.few_turns.get(&test).copied()
        }
    }

    /// The condition with which a loop's body begins.
    fn end_test(&self, body: &Block) -> Option<Expr> {
        match *body.iter().find(|statement| !matches!(statement, Statement::Emit(_)))? {
            Statement::If { condition, .. } if self.is_first_to_evaluate(body, condition) => Some(condition),
            _ => None,
        }
    }

    /// Whether the loop that a condition ends is one of a long megakernel's own, or a cluster's. The planner has bounded
    /// those, so they count as a single turn: strips and checks in each of them would add half to the time for compiling.
    fn stays_rolled(&self, test: Expr) -> bool {
        (self.loop_count > MANY_LOOPS || self.cluster > 1) && self.bounded_loops.contains(&test)
    }

    /// Whether a loop's body begins by evaluating `condition`, which a loop inside may also test.
    fn is_first_to_evaluate(&self, body: &Block, condition: Expr) -> bool {
        let ranges = body.iter().map_while(|it| if let Statement::Emit(range) = it { Some(range) } else { None });
        ranges.flat_map(Clone::clone).any(|it| it == condition)
    }

    /// Whether a short loop's counter indexes an array of the thread's own. Left rolled, that array would lie in local
    /// memory, or be read from a table.
    fn is_worth_unrolling(&self, body: &Block, continuing: &Block) -> bool {
        let Some(Counting { counter, .. }) = Counting::of(self.function, body, continuing) else { return false };
        let mut indexes_array = false;
        visit_emitted(body, |expression| {
            if let Expression::Access { base, index } = self.function.expressions[expression]
                && matches!(self.type_of(base).pointer_space(), None | Some(AddressSpace::Function))
            {
                let sources = self.made_from(index, |_| false).unwrap_or_default();
                indexes_array |= sources.into_iter().any(|it| loaded(self.function, it) == Some(counter));
            }
        });
        let turns = self.own_turns(body).filter(|turns| turns.is_exact && indexes_array);
        turns.is_some_and(|turns| turns.most * (self.unrolled(body) + self.unrolled(continuing)) <= LARGEST_UNROLLED)
    }

    /// How many expressions a block inside a short loop has, once its loops are unrolled.
    fn unrolled(&self, block: &Block) -> u64 {
        let of = |statement: &Statement| {
            let inside: u64 = blocks_in(statement).map(|block| self.unrolled(block)).sum();
            match statement {
                Statement::Emit(range) => range.index_range().len() as u64,
                Statement::Loop { body, .. } => inside * self.own_turns(body).map_or(1, |turns| turns.most),
                _ => inside,
            }
        };
        block.iter().map(of).sum()
    }

    /// An expression and its operands, operands first, as far back as those that `is_given`. `None` if there are many.
    fn made_from(&self, expression: Expr, is_given: impl Fn(Expr) -> bool) -> Option<Vec<Expr>> {
        let (mut found, mut pending) = (Vec::new(), vec![expression]);
        while let Some(next) = pending.pop() {
            if is_given(next) || found.contains(&next) {
                continue;
            }
            if found.len() == MOST_FOLLOWED {
                return None;
            }
            found.push(next);
            pending.extend(operands(&self.function.expressions[next]).into_iter().flatten());
        }
        found.order();
        Some(found)
    }

    /// Whether a loop's [preamble](Counting::preamble) may run once, ahead of the `rest`. It may load the counter as
    /// `tested`, but not use that.
    fn is_same_each_turn(&self, preamble: &[Statement], tested: Expr, rest: [&[Statement]; 2]) -> bool {
        let is_invariant = |it: Expr, before: &[Statement]| match self.function.expressions[it] {
            _ if it == tested => true,
            Expression::Load { pointer } => {
                let sets = |it: &Statement| matches!(*it, Statement::Store { pointer: set, .. } if set == pointer);
                !self.may_change(pointer, rest)
                    && (before.iter().any(sets) || !self.may_change(pointer, [preamble, &[]]))
            }
            ref other => operands(other).is_some_and(|operands| !operands.contains(&tested)),
        };
        let mut followed = 0;
        (0..preamble.len()).all(|at| {
            !any_statement(&preamble[at..=at], &mut |statement| match *statement {
                Statement::Emit(ref range) => range.clone().any(|it| {
                    followed += 1;
                    followed > 2 * MOST_FOLLOWED || !is_invariant(it, &preamble[..at])
                }),
                Statement::Store { pointer, value } => {
                    followed += 1;
                    followed > 2 * MOST_FOLLOWED || value == tested || self.may_change(pointer, rest)
                }
                _ => false,
            })
        })
    }

    /// What has to be evaluated ahead of a loop to give its end and its step, if it can run in strips.
    fn ahead_of_strips(&self, counting: &Counting, blocks: [&[Statement]; 2]) -> Option<Vec<Expr>> {
        let nears_end = matches!(
            (counting.advance, counting.test),
            (Op::Add, Op::Less | Op::LessEqual) | (Op::Subtract, Op::Greater | Op::GreaterEqual)
        );
        if !nears_end || ![Scalar::U32, Scalar::I32].contains(&self.scalar_of(counting.end)) {
            return None;
        }
        // Whatever has no value yet belongs to the loop.
        let [end, step] = [counting.end, counting.step].map(|it| self.made_from(it, |it| self.has_value(it)));
        let (end, step) = (end?, step?);
        let is_invariant = |&it: &Expr| match self.function.expressions[it] {
            Expression::Load { pointer } => !self.may_change(pointer, blocks),
            ref other => operands(other).is_some(),
        };
        // The end is evaluated in any case. The step may be valid only after a turn.
        let is_harmless = |&it: &Expr| match self.function.expressions[it] {
            Expression::Access { .. } | Expression::Binary { op: Op::Divide | Op::Modulo, .. } => false,
            Expression::Load { pointer } => !self.is_in_buffer(pointer),
            _ => true,
        };
        (end.iter().chain(&step).all(is_invariant) && step.iter().all(is_harmless)).then(|| [end, step].concat())
    }

    pub(super) fn has_value(&self, expression: Expr) -> bool {
        !matches!(&self.values[expression.index()], Value::Parts(parts) if parts.is_empty())
    }

    fn is_in_buffer(&self, pointer: Expr) -> bool {
        matches!(self.type_of(pointer).pointer_space(), Some(AddressSpace::Storage { .. }))
    }

    /// The variable that a pointer points into.
    fn root(&self, pointer: Expr) -> &Expression {
        &self.function.expressions[root(self.function, pointer)]
    }

    /// Whether a load through `pointer` may give another value once some of `blocks` have run.
    fn may_change(&self, pointer: Expr, blocks: [&[Statement]; 2]) -> bool {
        let (root, space) = (self.root(pointer), self.type_of(pointer).pointer_space());
        if matches!(space, Some(AddressSpace::Uniform | AddressSpace::Storage { access: StorageAccess::LOAD })) {
            return false;
        }
        let is_volatile = matches!(self.pointee(pointer), Some(TypeInner::Atomic(_)))
            || matches!(*root, Expression::GlobalVariable(view) if self.is_coherent(view));
        let is_shared = space != Some(AddressSpace::Function);
        let mut changes = |statement: &Statement| match *statement {
            Statement::Store { pointer: stored, .. } => {
                self.root(stored) == root || self.is_in_buffer(stored) && self.is_in_buffer(pointer)
            }
            Statement::Atomic { .. }
            | Statement::ControlBarrier(_)
            | Statement::MemoryBarrier(_)
            | Statement::WorkGroupUniformLoad { .. } => is_shared,
            _ => false,
        };
        is_volatile || blocks.into_iter().any(|block| any_statement(block, &mut changes))
    }

    /// Writes a loop whose end and step have been evaluated, as a loop of strips.
    fn strips(&mut self, counting: &Counting, body: &[Statement], continuing: &Block, weight: u64) -> Result<()> {
        let Counting { counter, test, end, advance, step, condition, leaves_if_true, tested, .. } = *counting;
        let (ty, counter) = (self.scalar_of(end), format!("local{}", counter.index()));
        // No bounds check compares with a constant end, and knowing it only makes the compiler narrow the addresses.
        let is_constant = matches!(self.function.expressions[end], Expression::Literal(_));
        let is_shared_out = matches!(self.function.expressions[step], Expression::Literal(Literal::U32(32..)));
        let (end, step) = (self.whole(end), self.whole(step));
        let (low, high) = if advance == Op::Add { (&counter, &end) } else { (&end, &counter) };
        let room = format!("u32({high}) - u32({low}) - {}u", u32::from(matches!(test, Op::Less | Op::Greater)));
        // A counter that wraps round does so at the end of a strip, and this test sees what has become of it.
        let holds = scalar::binary(ty, test, &counter, &end);
        self.braces(format_args!("while {holds} "), |w| {
            let most = 1u64 << (TURNS_BETWEEN_CHECKS / weight).ilog2();
            let length = w.bind("u32", format_args!("w::strip_length({room}, u32({step}), {most}u)"));
            let done = w.bind("u32", "0u");
            let sign = if leaves_if_true { "==" } else { "!=" };
            w.strip_tests.insert(
                condition,
                StripTest { test: format!("{done} {sign} {length}"), holds: (!is_constant).then(|| holds.clone()) },
            );
            if is_shared_out && w.loop_count > MANY_LOOPS {
                w.line("#pragma unroll 1");
            }
            w.turns(body, continuing, None, None, Tally::Strip { done: &done, tested })?;
            w.count_turns(format_args!("{done} * {weight}u"));
            w.line(format_args!("if ({done} != {length}) break;"));
            Ok(())
        })
    }

    /// Counts some turns, and ends the thread if that leads to a look at an alarm that is on.
    fn count_turns(&mut self, turns: impl std::fmt::Display) {
        let (row, column) = (PARAM_ALARM / 4, PARAM_ALARM % 4);
        let alarm = format!("params.c[{row}].c[{column}], params.c[{row}].c[{}]", column + 1);
        let is_cancelled = format!("w::is_cancelled(turns, {turns}, {TURNS_BETWEEN_CHECKS}u, {alarm})");
        if self.cluster > 1 {
            return self.leave_stage_if(&is_cancelled);
        }
        self.line(format_args!("if ({is_cancelled}) return;"));
    }

    fn turns(
        &mut self,
        body: &[Statement],
        continuing: &Block,
        break_if: Option<Expr>,
        lanes: Option<&str>,
        tally: Tally<'_>,
    ) -> Result<()> {
        let next = self.fresh("next");
        let looping = lanes.map(|lanes| self.bind("u32", lanes));
        let looping = looping.as_deref();
        self.braces("for (;;) ", |w| {
            match tally {
                Tally::Check(weight) => w.count_turns(format_args!("{weight}u")),
                Tally::Strip { tested, .. } => w.emit(tested)?,
                Tally::Nothing | Tally::Pause(_) => {}
            }
            w.within(Scope::Loop { next: next.clone() }, |w| match looping {
                Some(looping) => w.loop_body_with_lanes(body, looping),
                None => w.statements(body, None),
            })?;
            w.line(format_args!("{next}:;"));
            w.statements(continuing, looping)?;
            if let Tally::Strip { done, .. } = tally {
                w.line(format_args!("{done}++;"));
            }
            if let Some(condition) = break_if.map(|condition| w.whole(condition)) {
                if let Some(looping) = looping {
                    w.line(format_args!("{looping} = __ballot_sync({looping}, !{condition});"));
                }
                w.line(format_args!("if ({condition}) break;"));
            }
            if let Tally::Pause(weight) = tally {
                w.line(format_args!("if ((turns += {weight}u) >= {TURNS_BETWEEN_CHECKS}u) break;"));
            }
            Ok(())
        })
    }
}

/// The operands of an expression that depends on nothing else but, for a load, on memory.
fn operands(expression: &Expression) -> Option<Vec<Expr>> {
    Some(match *expression {
        Expression::Load { pointer: operand }
        | Expression::AccessIndex { base: operand, .. }
        | Expression::Splat { value: operand, .. }
        | Expression::Swizzle { vector: operand, .. }
        | Expression::Unary { expr: operand, .. }
        | Expression::As { expr: operand, .. }
        | Expression::Bitcast { expr: operand, .. } => vec![operand],
        Expression::Binary { left, right, .. } | Expression::Access { base: left, index: right } => vec![left, right],
        Expression::Select { condition, accept, reject } => vec![condition, accept, reject],
        Expression::Math { arg, arg1, arg2, arg3, .. } => [Some(arg), arg1, arg2, arg3].into_iter().flatten().collect(),
        Expression::Compose { ref components, .. } if components.len() <= 4 => components.clone(),
        _ => return None,
    })
}
