//! Loops, and the checks by which a cancelled run leaves them.
//!
//! A thread counts the turns of its loops, and looks at the alarm after every [`TURNS_BETWEEN_CHECKS`]. Counting each
//! turn would slow tight loops and stop their unrolling. So a short loop with constant ends counts for nothing but
//! its weight in the loop round it, and an innermost loop that counts up by one runs in strips, which are counted whole.

use naga::{BinaryOperator as Op, Block, Expression, Function, Handle, Literal, LocalVariable, Statement};

use super::statement::Scope;
use super::{WHAT, Writer, scalar};
use crate::error::Result;
use crate::kernel::{PARAM_ALARM, blocks_in};
use crate::reserve::{Grow, filled};

/// A look at the alarm takes from a read of the cache to a microsecond or two.
const TURNS_BETWEEN_CHECKS: u64 = 1 << 16;
/// The most turns of a loop that is not counted, those inside it included.
const SHORT: u64 = 1 << 12;

/// A loop that begins by leaving unless `counter < end` or `counter <= end`, or if `counter >= end`. It adds `step` at
/// the end of each turn.
struct Counting {
    counter: Handle<LocalVariable>,
    condition: Handle<Expression>,
    end: Handle<Expression>,
    op: Op,
    step: i64,
}

fn integer(function: &Function, expression: Handle<Expression>) -> Option<i64> {
    match function.expressions[expression] {
        Expression::Literal(Literal::U32(value)) => Some(value.into()),
        Expression::Literal(Literal::I32(value)) => Some(value.into()),
        Expression::ZeroValue(_) => Some(0),
        _ => None,
    }
}

fn variable(function: &Function, pointer: Handle<Expression>) -> Option<Handle<LocalVariable>> {
    if let Expression::LocalVariable(local) = function.expressions[pointer] { Some(local) } else { None }
}

fn loaded(function: &Function, value: Handle<Expression>) -> Option<Handle<LocalVariable>> {
    if let Expression::Load { pointer } = function.expressions[value] { variable(function, pointer) } else { None }
}

/// The positive constant that `value` adds to a variable.
fn step(function: &Function, local: Handle<LocalVariable>, value: Handle<Expression>) -> Option<i64> {
    let Expression::Binary { op: Op::Add, left, right } = function.expressions[value] else { return None };
    integer(function, right).filter(|&step| step > 0 && loaded(function, left) == Some(local))
}

/// Calls `visit` with each variable that a block stores to as a whole, and the value.
fn visit_stores(function: &Function, block: &Block, visit: &mut dyn FnMut(Handle<LocalVariable>, Handle<Expression>)) {
    for statement in block {
        if let Statement::Store { pointer, value } = *statement {
            variable(function, pointer).into_iter().for_each(|local| visit(local, value));
        }
        blocks_in(statement).for_each(|block| visit_stores(function, block, visit));
    }
}

/// For each variable, a value that it never starts counting from below, if there is one.
pub fn least_starts(function: &Function) -> Vec<Option<i64>> {
    let mut least = filled(Some(i64::MAX), function.local_variables.len(), WHAT);
    visit_stores(function, &function.body, &mut |local, value| {
        if step(function, local, value).is_none() {
            least[local.index()] = least[local.index()].zip(integer(function, value)).map(|(a, b)| a.min(b));
        }
    });
    least
}

impl Counting {
    fn of(function: &Function, body: &Block, continuing: &Block) -> Option<Self> {
        let header = body.iter().position(|statement| !matches!(statement, Statement::Emit(_)))?;
        let Statement::If { condition, ref accept, ref reject } = body[header] else { return None };
        let Expression::Binary { op: op @ (Op::Less | Op::LessEqual | Op::GreaterEqual), left, right: end } =
            function.expressions[condition]
        else {
            return None;
        };
        let is_emitted = |block: &[Statement], wanted| {
            block.iter().any(|it| matches!(it, Statement::Emit(range) if range.clone().any(|handle| handle == wanted)))
        };
        let Some(&Statement::Store { pointer, value }) = continuing.last() else { return None };
        let (counter, mut stores) = (loaded(function, left)?, 0);
        for block in [body, continuing] {
            visit_stores(function, block, &mut |local, _| stores += u32::from(local == counter));
        }
        let (stay, leave) = if op == Op::GreaterEqual { (reject, accept) } else { (accept, reject) };
        let is_plain = stay.is_empty()
            && matches!(leave[..], [Statement::Break])
            && [left, condition].into_iter().all(|it| is_emitted(&body[..header], it))
            && variable(function, pointer) == Some(counter)
            && stores == 1;
        is_plain.then_some(Self { counter, condition, end, op, step: step(function, counter, value)? })
    }
}

impl Writer<'_> {
    /// The turns of all the loops in a block, if each is short.
    fn weight(&self, block: &Block) -> Option<u64> {
        let of = |statement: &Statement| match statement {
            Statement::Loop { body, continuing, .. } => self.short_turns(body, continuing),
            _ => blocks_in(statement).map(|block| self.weight(block)).sum(),
        };
        block.iter().map(of).sum()
    }

    /// The turns of a loop and of those inside it, if they are few.
    fn short_turns(&self, body: &Block, continuing: &Block) -> Option<u64> {
        let Counting { counter, end, op, step, .. } = Counting::of(self.function, body, continuing)?;
        let is_unsigned = self.scalar_of(end) == naga::Scalar::U32;
        let start = self.least_starts[counter.index()].or(is_unsigned.then_some(0))?;
        // Near the top of its type, a counter may wrap round and never arrive.
        let end =
            integer(self.function, end).filter(|end| end + step <= i32::MAX.into())? + i64::from(op == Op::LessEqual);
        let turns = (end.saturating_sub(start).max(0) as u64).div_ceil(step as u64);
        Some(turns.saturating_mul(1 + self.weight(body)? + self.weight(continuing)?)).filter(|&turns| turns <= SHORT)
    }

    /// Counts some turns, and ends the thread if that leads to a look at an alarm that is on.
    fn count_turns(&mut self, turns: impl std::fmt::Display) {
        let (row, column) = (PARAM_ALARM / 4, PARAM_ALARM % 4);
        let alarm = format!("params.c[{row}].c[{column}], params.c[{row}].c[{}]", column + 1);
        self.line(format_args!("if (w::is_cancelled(turns, {turns}, {TURNS_BETWEEN_CHECKS}u, {alarm})) return;"));
    }

    pub(super) fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
        lanes: Option<&str>,
    ) -> Result<()> {
        if self.short_turns(body, continuing).is_some() {
            return self.turns(body, continuing, break_if, lanes, None);
        }
        let inside = self.weight(body).zip(self.weight(continuing)).map(|(a, b)| (1 + a + b).min(TURNS_BETWEEN_CHECKS));
        let in_strips = Counting::of(self.function, body, continuing).filter(|it| {
            it.step == 1
                && it.op == Op::Less
                && break_if.is_none()
                && lanes.is_none()
                && self.scalar_of(it.end).width == 4
        });
        let Some((Counting { counter, condition, end, .. }, weight)) = in_strips.zip(inside) else {
            // Long loops inside count for themselves.
            return self.turns(body, continuing, break_if, lanes, Some(inside.unwrap_or(1)));
        };
        // The counter changes only after a turn, so a loop that is left with it below the stop was left for good.
        let (ty, counter, length) =
            (scalar::name(self.scalar_of(end)), format!("local{}", counter.index()), TURNS_BETWEEN_CHECKS / weight);
        self.braces("for (;;) ", |w| {
            let first = w.bind(ty, &counter);
            let stop = w.bind(ty, format_args!("w::strip_end({first}, {}u)", 1u64 << length.ilog2()));
            w.stops.add((condition, stop.clone()), WHAT);
            w.turns(body, continuing, None, None, None)?;
            w.count_turns(format_args!("(u32({counter}) - u32({first})) * {weight}u"));
            w.line(format_args!("if ({counter} < {stop} || {first} == {stop}) break;"));
            Ok(())
        })
    }

    /// The condition of a loop that runs in strips, which also ends each strip.
    pub(super) fn strip_condition(&mut self, condition: Handle<Expression>) -> Option<String> {
        let (stop, &Expression::Binary { left, right, .. }) =
            (self.stops.get(&condition)?, &self.function.expressions[condition])
        else {
            return None;
        };
        let (ty, left, right) = (scalar::name(self.scalar_of(left)), self.whole(left), self.whole(right));
        Some(self.bind("bool", format!("{left} < w::min<{ty}>({right}, {stop})")))
    }

    /// Writes a loop. With a `weight`, each turn is counted.
    fn turns(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
        lanes: Option<&str>,
        weight: Option<u64>,
    ) -> Result<()> {
        let next = self.fresh("next");
        let looping = lanes.map(|lanes| self.bind("u32", lanes));
        let looping = looping.as_deref();
        self.braces("for (;;) ", |w| {
            weight.into_iter().for_each(|weight| w.count_turns(format_args!("{weight}u")));
            w.within(Scope::Loop { next: next.clone() }, |w| match looping {
                Some(looping) => w.loop_body_with_lanes(body, looping),
                None => w.statements(body, None),
            })?;
            w.line(format_args!("{next}:;"));
            w.statements(continuing, looping)?;
            if let Some(condition) = break_if.map(|condition| w.whole(condition)) {
                if let Some(looping) = looping {
                    w.line(format_args!("{looping} = __ballot_sync({looping}, !{condition});"));
                }
                w.line(format_args!("if ({condition}) break;"));
            }
            Ok(())
        })
    }
}
