//! Replaces each compare-exchange loop that only adds a float to a word of a buffer with one atomic operation.
//!
//! The loop is [run symbolically](super::symbolic) with none, one, two and three attempts failing. Each attempt must
//! offer the word that it expects plus the same addend, at the same address, and the loop must leave the same function of
//! the old word behind. If the last two runs reach their last attempt in the same state, then so does any longer one.
//!
//! naga cannot say "add a float to an integer atomic", and not every device can do it. So the operation is written as an
//! exchange with the addend's bits, which have a name that [`is_float_add`] knows. Analyses see one access and no loop,
//! and lowering chooses between the device's own addition and a loop.

use naga::valid::ModuleInfo;
use naga::{
    AddressSpace, AtomicFunction, BinaryOperator as Op, Block, Expression, Function, Handle, LocalVariable, Module,
    Range, Scalar, Span, Statement, Type, TypeInner, UnaryOperator, UniqueArena,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::symbolic::{Attempt, Code, Flow, Machine, Scenario, Slot, State};
use super::terms::{Kind, Term, Terms};
use super::{Expr, has_atomics, root};
use crate::kernel::blocks::{blocks_in, blocks_in_mut, each_statement, functions_mut};
use crate::kernel::workarounds::expression_operands;
use crate::order::Order;

/// No source can give a value this name.
const ADDEND: &str = "the addend\0";
/// How many statements ahead of a loop are looked at, for the values that it starts with.
const LOOK_BACK: usize = 64;
const MOST_FAILURES: u32 = 3;

/// Whether an atomic operation with this operand stands for the addition of a float, whose bits the operand is.
pub fn is_float_add(function: &Function, operand: Expr) -> bool {
    function.named_expressions.get(&operand).is_some_and(|name| name == ADDEND)
}

/// Gives whether anything has changed, so that `info` is out of date.
pub fn replace_float_adds(module: &mut Module, info: &ModuleInfo) -> bool {
    if module.special_types.predeclared_types.is_empty() || !has_atomics(module) {
        return false;
    }
    let entry = Code::entry(module, info);
    let all = module.functions.iter().map(|(handle, _)| entry.callee(handle)).chain([entry]);
    let found: Vec<_> = all.map(Search::in_function).collect();
    let changes = found.iter().flatten().any(Option::is_some);
    let (mut types, results) = (std::mem::take(&mut module.types), module.functions.iter());
    let results: Vec<_> = results.map(|(_, function)| function.result.as_ref().map(|result| result.ty)).collect();
    for (function, loops) in functions_mut(module).zip(found) {
        let (mut body, mut loops) = (std::mem::take(&mut function.body), loops.into_iter());
        replace_in(&mut body, &mut |statement, span| {
            let Some(add) = loops.next().flatten() else { return };
            // Validation wants a statement for each result.
            let mut old = Block::from_vec(vec![std::mem::replace(statement, Statement::Break)]);
            each_statement(&mut old, &mut |inner| {
                if let Statement::Atomic { result: Some(result), .. } | Statement::Call { result: Some(result), .. } =
                    *inner
                {
                    function.expressions[result] = Expression::ZeroValue(match function.expressions[result] {
                        Expression::AtomicResult { ty, .. } => ty,
                        Expression::CallResult(callee) => results[callee.index()]?,
                        _ => return None,
                    });
                }
                Some(())
            });
            let (block, values) = Default::default();
            *statement = Writer { add: &add, function, types: &mut types, span, block, values }.write();
        });
        function.body = body;
    }
    module.types = types;
    changes
}

/// Visits the loops of a block in the order in which [`Search`] does.
fn replace_in(block: &mut Block, visit: &mut impl FnMut(&mut Statement, Span)) {
    for (statement, span) in block.span_iter_mut() {
        if matches!(statement, Statement::Loop { .. }) {
            visit(statement, span.map_or(Span::UNDEFINED, |span| *span));
        }
        blocks_in_mut(statement).for_each(|inner| replace_in(inner, visit));
    }
}

/// What a loop comes down to.
struct FloatAdd {
    terms: Terms,
    pointer: Term,
    addend: Term,
    subtracts: bool,
    /// Stands for the old word in `stores` and `flow`.
    old: Term,
    /// Pointers to the variables that the loop changes, and what it leaves in them.
    stores: Vec<(Term, Term)>,
    flow: Flow,
}

/// How often some code reads each variable that it mentions.
type Reads = FxHashMap<Handle<LocalVariable>, u32>;

fn count_reads(function: &Function, statement: &Statement, reads: &mut Reads) {
    let mut count = |pointer: Expr, by: u32| {
        if let Expression::LocalVariable(local) = function.expressions[root(function, pointer)] {
            *reads.entry(local).or_default() += by;
        }
    };
    match statement {
        Statement::Emit(range) => range.clone().for_each(|handle| {
            if let Expression::Load { pointer } = function.expressions[handle] {
                count(pointer, 1);
            }
        }),
        Statement::Call { arguments, .. } => arguments.iter().for_each(|&argument| count(argument, 1)),
        Statement::Store { pointer, .. } => count(*pointer, 0),
        _ => blocks_in(statement).flatten().for_each(|inner| count_reads(function, inner, reads)),
    }
}

/// Whether a statement inside a loop is of a kind that a float add may have.
fn may_be_part(statement: &Statement) -> bool {
    use Statement::*;
    matches!(
        statement,
        Emit(_)
            | Block(_)
            | If { .. }
            | Switch { .. }
            | Break
            | Continue
            | Return { .. }
            | Store { .. }
            | Atomic { .. }
            | Call { .. }
    ) && blocks_in(statement).flatten().all(may_be_part)
}

struct Search<'k> {
    code: Code<'k>,
    reads: Reads,
    /// The statements that have run by the time control gets to the one being looked at.
    before: Vec<&'k Statement>,
    /// One for each loop.
    found: Vec<Option<FloatAdd>>,
}

impl<'k> Search<'k> {
    fn in_function(code: Code<'k>) -> Vec<Option<FloatAdd>> {
        let mut search = Self { code, reads: Reads::default(), before: Vec::new(), found: Vec::new() };
        code.function.body.iter().for_each(|statement| count_reads(code.function, statement, &mut search.reads));
        search.block(&code.function.body, None);
        search.found
    }

    /// Control has come straight through `self.before`, from number `joined` on or else from the function's start.
    fn block(&mut self, block: &'k Block, joined: Option<usize>) {
        let length = self.before.len();
        for statement in block {
            if matches!(statement, Statement::Loop { .. }) {
                let add = [false, true].into_iter().find_map(|far| self.recognise(statement, joined, far));
                self.found.push(add);
            }
            let joins = match statement {
                Statement::Switch { cases, .. } => cases.len() > 1,
                other => matches!(other, Statement::Loop { .. }),
            };
            let joined = if joins { Some(self.before.len()) } else { joined };
            blocks_in(statement).for_each(|inner| self.block(inner, joined));
            self.before.push(statement);
        }
        self.before.truncate(length);
    }

    /// Of the code ahead of the loop, this heeds only the constants that it stores, unless it `follows_values`. That is
    /// needed if the first sum is worked out there.
    fn recognise(&self, statement: &Statement, joined: Option<usize>, follows_values: bool) -> Option<FloatAdd> {
        blocks_in(statement).flatten().all(may_be_part).then_some(())?;
        let (mut machine, mut reads) = (Machine::new(self.code), Reads::default());
        count_reads(self.code.function, statement, &mut reads);
        let mut locals: Vec<_> = reads.keys().copied().collect();
        locals.order();
        (locals.len() <= LOOK_BACK).then_some(())?;
        let first = joined.unwrap_or(0).max(self.before.len().saturating_sub(LOOK_BACK));
        if joined.is_none() && first == 0 {
            locals.iter().for_each(|&local| machine.initialise(local));
        }
        self.before[first..].iter().for_each(|earlier| machine.approach(earlier));
        if !follows_values {
            machine.keep_only_constants();
        }
        let start = machine.state.clone();
        let runs = run_until_steady(&mut machine, statement, &start)?;

        // The longest run speaks for all, if each of the others is the same with its own expected word.
        let general = runs.last()?;
        let &Attempt { pointer, expected: old, desired, .. } = general.attempts.last()?;
        let (addend, subtracts) = self.addend(&machine.terms, pointer, old, desired)?;
        let mut values = Vec::new();
        for run in &runs {
            machine.state.clone_from(&run.state);
            let last_value = |&local: &Handle<LocalVariable>| {
                let ty = &self.code.module.types[self.code.function.local_variables[local].ty].inner;
                let variable = machine.variable(local);
                (variable, machine.load(variable, if let TypeInner::Scalar(it) = *ty { Some(it) } else { None }))
            };
            values.push(Vec::from_iter(locals.iter().map(last_value)));
        }
        let (mut dropped, last_values) = (FxHashSet::default(), values.last()?);
        for (run, values) in runs.iter().zip(&values) {
            for attempt in &run.attempts {
                let there = machine.terms.replacing(old, attempt.expected);
                (attempt.pointer == pointer && attempt.desired == there(desired)).then_some(())?;
            }
            let there = machine.terms.replacing(old, run.attempts.last()?.expected);
            let flow =
                if let Flow::Return(value) = general.flow { Flow::Return(value.map(&there)) } else { general.flow };
            (run.flow == flow).then_some(())?;
            let differing = last_values.iter().zip(values).filter(|(general, own)| there(general.1) != own.1);
            dropped.extend(differing.map(|(general, _)| general.0));
        }

        let Machine { terms, overwritten, .. } = machine;
        let computable = |knows_old: bool, dropped: &FxHashSet<Term>| {
            terms.computable(&|term| match terms[term].kind {
                _ if term == old => Some(knows_old),
                Kind::Apply(Expression::Load { .. }) => {
                    let variable = terms.root(terms[term].operands[0]);
                    (overwritten.contains(&variable) || dropped.contains(&variable)).then_some(false)
                }
                Kind::Outer(_) | Kind::Cast | Kind::Apply(_) => None,
                _ => Some(false),
            })
        };
        let after = computable(true, &dropped);
        dropped.extend(last_values.iter().filter(|it| !after(it.1)).map(|it| it.0));
        let (before, after) = (computable(false, &dropped), computable(true, &dropped));
        let mut stores = Vec::new();
        for (local, &(variable, value)) in locals.iter().zip(last_values) {
            let slot = Slot::Variable(variable);
            if runs.iter().all(|run| run.state.get(&slot) == start.get(&slot))
                && !matches!(start.get(&slot), Some(&Terms::UNKNOWN))
            {
                continue;
            }
            if dropped.contains(&variable) {
                // What depends on the number of attempts must be of no interest after the loop.
                (reads[local] == self.reads[local]).then_some(())?;
            } else {
                after(value).then(|| stores.push((variable, value)))?;
            }
        }
        let returns_known = !matches!(general.flow, Flow::Return(Some(value)) if !after(value));
        (before(pointer) && before(addend) && returns_known).then_some(FloatAdd {
            terms,
            pointer,
            addend,
            subtracts,
            old,
            stores,
            flow: general.flow,
        })
    }

    /// What `desired` adds to `old`, which was read from the buffer at `pointer`, and whether it subtracts that instead.
    fn addend(&self, terms: &Terms, pointer: Term, old: Term, desired: Term) -> Option<(Term, bool)> {
        let Kind::Apply(Expression::GlobalVariable(buffer)) = terms[terms.root(pointer)].kind else { return None };
        let is_buffer = matches!(self.code.module.global_variables[buffer].space, AddressSpace::Storage { .. });
        let is_fresh = matches!(terms[old].kind, Kind::Seen { .. }) && terms[old].operands[0] == pointer;
        let sum = &terms[terms.without_cast(desired)];
        (is_buffer && is_fresh && sum.scalar == Some(Scalar::F32)).then_some(())?;
        let (&Kind::Apply(Expression::Binary { op, .. }), &[left, right]) = (&sum.kind, &sum.operands[..]) else {
            return None;
        };
        match op {
            Op::Add | Op::Subtract if terms.without_cast(left) == old => Some((right, op == Op::Subtract)),
            Op::Add if terms.without_cast(right) == old => Some((left, false)),
            _ => None,
        }
    }
}

/// The loop from its start to its end.
struct Run {
    attempts: Vec<Attempt>,
    state: State,
    flow: Flow,
}

/// Runs a loop with each number of failures. What keeps changing, such as a count of the attempts, is made unknown.
fn run_until_steady(machine: &mut Machine<'_>, statement: &Statement, start: &State) -> Option<Vec<Run>> {
    for _ in 0..3 {
        let run = |failures: u32| {
            let flow = machine.run(statement, start.clone(), Scenario::Contended { failures })?;
            let (attempts, state) = (std::mem::take(&mut machine.attempts), std::mem::take(&mut machine.state));
            (attempts.len() == failures as usize + 1).then_some(Run { attempts, state, flow })
        };
        let runs: Vec<Run> = (0..=MOST_FAILURES).map(run).collect::<Option<_>>()?;
        let [.., shorter, longer] = &runs[..] else { return None };
        let (a, b) = (shorter.attempts.last()?, longer.attempts.last()?);
        (a.site == b.site && a.expected == b.expected).then_some(())?;
        let changing =
            Vec::from_iter(a.state.keys().chain(b.state.keys()).filter(|it| a.state.get(it) != b.state.get(it)));
        if changing.is_empty() {
            return Some(runs);
        }
        machine.forgotten.extend(changing.into_iter().copied());
    }
    None
}

/// Writes the code that takes a loop's place.
struct Writer<'a> {
    add: &'a FloatAdd,
    function: &'a mut Function,
    types: &'a mut UniqueArena<Type>,
    span: Span,
    block: Block,
    values: FxHashMap<Term, Expr>,
}

impl Writer<'_> {
    fn write(mut self) -> Statement {
        let FloatAdd { pointer, addend, subtracts, old, ref stores, flow, .. } = *self.add;
        let (pointer, mut addend, ty) = (self.value(pointer), self.value(addend), self.type_of(old));
        if subtracts {
            addend = self.emit(Expression::Unary { op: UnaryOperator::Negate, expr: addend });
        }
        let value = self.emit(Expression::Bitcast { expr: addend, ty });
        self.function.named_expressions.insert(value, ADDEND.to_owned());
        let result = self.function.expressions.append(Expression::AtomicResult { ty, comparison: false }, self.span);
        let fun = AtomicFunction::Exchange { compare: None };
        self.block.push(Statement::Atomic { pointer, fun, value, result: Some(result) }, self.span);
        self.values.insert(old, result);

        // Every value is worked out before any variable changes.
        let store = |&(pointer, value)| Statement::Store { pointer: self.value(pointer), value: self.value(value) };
        let mut rest: Vec<_> = stores.iter().map(store).collect();
        if let Flow::Return(value) = flow {
            rest.push(Statement::Return { value: value.map(|value| self.value(value)) });
        }
        rest.into_iter().for_each(|statement| self.block.push(statement, self.span));
        Statement::Block(self.block)
    }

    fn type_of(&mut self, term: Term) -> Handle<Type> {
        let scalar = self.add.terms[term].scalar.expect("words and casts are scalars");
        self.types.insert(Type { name: None, inner: TypeInner::Scalar(scalar) }, Span::UNDEFINED)
    }

    fn emit(&mut self, expression: Expression) -> Expr {
        let is_emitted = !expression.needs_pre_emit();
        let handle = self.function.expressions.append(expression, self.span);
        if is_emitted {
            self.block.push(Statement::Emit(Range::new_from_bounds(handle, handle)), self.span);
        }
        handle
    }

    fn value(&mut self, term: Term) -> Expr {
        if let Some(&known) = self.values.get(&term) {
            return known;
        }
        let node = &self.add.terms[term];
        let operands: Vec<_> = node.operands.iter().map(|&operand| self.value(operand)).collect();
        let expression = match node.kind.clone() {
            Kind::Outer(handle) => return handle,
            Kind::Cast => Expression::Bitcast { expr: operands[0], ty: self.type_of(term) },
            Kind::Apply(mut shape) => {
                expression_operands(&mut shape).into_iter().flatten().zip(operands).for_each(|(to, from)| *to = from);
                shape
            }
            _ => unreachable!("only terms that can be computed are kept"),
        };
        let handle = self.emit(expression);
        self.values.insert(term, handle);
        handle
    }
}
