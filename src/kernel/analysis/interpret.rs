//! The abstract interpreter's statements: branches, loops, calls and accesses.

use std::collections::BTreeSet;

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{AddressSpace, Binding, BuiltIn, Expression, Function, Handle, Module, Statement, Type, TypeInner};

use super::domain::Domain;
use super::operands::{ExpressionId, Obligation};
use super::state::{Condition, Pointee, State, Stored, Value};
use super::term::{Guard, Node, Operator, Term};
use super::trace::Tracer;
use super::{Access, Accesses, Counter, Loop, Operations, Update};
use crate::kernel::layout::{LARGEST_UNROLLED, part, part_count, pointee};
use crate::kernel::{BindingInfo, Kernel, Lines, blocks_in, function_of};

/// A loop whose counter is halved or doubled ends within this many turns.
const GEOMETRIC_TURNS: u32 = 33;
/// How many addresses a state remembers stores to, and how far back a store looks for another to its address.
const MOST_STORED: usize = 16;
const NEAREST_ACCESSES: usize = 256;

pub struct Interpreter<'k> {
    pub module: &'k Module,
    info: &'k ModuleInfo,
    pub bindings: &'k [BindingInfo],
    lines: &'k Lines,
    pub found: Accesses,
    /// What each global variable's expression stands for.
    pub globals: Vec<Value>,
    /// The first variables are the private ones.
    privates: usize,
    /// `None` where control cannot reach.
    pub state: Option<State>,
    in_loop: Option<usize>,
    /// The innermost call that has a place in the source. The code for images has none of its own.
    call_site: naga::Span,
    /// The guards that come from the branches around the code, other than those that end loops.
    branches: Vec<Guard>,
    pub obligations: Vec<Obligation>,
    /// While the kernel is followed for one box of a dispatch.
    pub tracer: Option<Tracer>,
}

/// One call that is being followed.
pub struct Frame<'k> {
    /// `None` for the entry point.
    pub id: Option<Handle<Function>>,
    pub function: &'k Function,
    pub info: &'k FunctionInfo,
    pub arguments: Vec<Value>,
    /// The number of the variable for its return value. Its locals follow.
    pub result: usize,
    pub values: Vec<Option<Value>>,
    returns: Option<State>,
    /// The jumps that have been met, other than those whose loop or `switch` has ended.
    jumps: Vec<Jump>,
    pub breaks: Option<State>,
    continues: Option<State>,
}

/// What is done through a pointer.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Load,
    Store,
    Atomic,
}

/// A `return`, a `break` or a `continue`.
struct Jump {
    kind: JumpKind,
    /// As in the state that it leaves from.
    stored: Vec<Stored>,
}

#[derive(Clone, Copy, PartialEq)]
enum JumpKind {
    Return,
    Break,
    Continue,
}

impl Frame<'_> {
    pub fn jump_count(&self) -> usize {
        self.jumps.len()
    }

    /// Whether some path has left the innermost loop, at whose start there were so many `jumps`.
    pub fn may_have_left_loop(&self, jumps: usize) -> bool {
        self.breaks.is_some() || self.jumps[jumps..].iter().any(|jump| jump.kind == JumpKind::Return)
    }

    /// Forgets the jumps from number `first` on that lead to the end of a statement, or to a place inside it.
    fn land(&mut self, first: usize, kinds: &[JumpKind]) {
        let later = self.jumps.split_off(first);
        self.jumps.extend(later.into_iter().filter(|jump| !kinds.contains(&jump.kind)));
    }
}

/// The bytes of a value that are not padding.
fn own_bytes(module: &Module, ty: &TypeInner) -> u32 {
    let parts = |count| (0..count).map(|index| own_bytes(module, &part(module, ty, index).0)).sum();
    part_count(module, ty).map_or_else(|| ty.size(module.to_ctx()), parts)
}

fn ends_in_break(block: &naga::Block) -> bool {
    match block.last() {
        Some(Statement::Block(inner)) => ends_in_break(inner),
        last => matches!(last, Some(Statement::Break)),
    }
}

impl Accesses {
    pub(in crate::kernel) fn of(module: &Module, info: &ModuleInfo, bindings: &[BindingInfo], lines: &Lines) -> Self {
        let Interpreter { mut found, obligations, .. } = Interpreter::run(module, info, bindings, lines, None);
        let tests = found.keep_loop_bounds();
        found.prove(obligations, &tests, module.entry_points[0].workgroup_size);
        found.find_counts();
        found.find_words();
        found.sizes = found.find_sizes(bindings);
        found.may_be_stencil = found.loads_neighbours();
        found
    }
}

impl<'k> Interpreter<'k> {
    pub fn trace(kernel: &'k Kernel, domain: Domain) -> (Accesses, Tracer) {
        let run = Self::run(&kernel.module, &kernel.info, &kernel.bindings, &kernel.lines, Some(domain));
        (run.found, run.tracer.unwrap_or_default())
    }

    fn run(
        module: &'k Module,
        info: &'k ModuleInfo,
        bindings: &'k [BindingInfo],
        lines: &'k Lines,
        domain: Option<Domain>,
    ) -> Self {
        let mut found = Accesses { accesses: vec![Vec::new(); bindings.len()], ..Accesses::default() };
        let tracer = domain.as_ref().map(|_| Tracer::new(module.entry_points[0].function.expressions.len()));
        found.terms.domain = domain.map(Box::new);
        let mut run = Interpreter {
            module,
            info,
            bindings,
            lines,
            found,
            globals: Vec::with_capacity(module.global_variables.len()),
            privates: 0,
            state: None,
            in_loop: None,
            call_site: naga::Span::UNDEFINED,
            branches: Vec::new(),
            obligations: Vec::new(),
            tracer,
        };
        let mut variables = Vec::with_capacity(module.global_variables.len());
        for (handle, variable) in module.global_variables.iter() {
            let place = if variable.space == AddressSpace::Private {
                variables.push(match variable.init {
                    Some(init) => run.constant(init),
                    None => run.zero(variable.ty),
                });
                Some(Pointee::Variable { number: variables.len() - 1, path: Vec::new() })
            } else {
                let binding = bindings.iter().position(|binding| binding.variable == Some(handle));
                binding.map(|binding| Pointee::Buffer { binding, offset: 0, indices: Vec::new() })
            };
            run.globals.push(place.map_or(Value::Unknown, Value::Pointer));
        }
        (run.privates, run.state) = (variables.len(), Some(State { variables, certain: true, ..State::default() }));
        let entry = &module.entry_points[0];
        let input =
            |argument: &naga::FunctionArgument| run.input(argument.ty, argument.binding.as_ref(), entry.workgroup_size);
        let arguments = entry.function.arguments.iter().map(input).collect();
        run.call(None, arguments);
        run
    }

    fn input(&mut self, ty: Handle<Type>, binding: Option<&Binding>, size: [u32; 3]) -> Value {
        let terms = &mut self.found.terms;
        let local =
            [0, 1, 2].map(|axis| if size[axis] == 1 { terms.constant(0) } else { terms.add(Node::Local(axis)) });
        let [group, groups] = [Node::Group, Node::Groups].map(|node| [0, 1, 2].map(|axis| terms.add(node(axis))));
        let mut mul_add = |a, b, c| {
            let b = terms.constant(b);
            let product = terms.apply(Operator::Multiply, a, b);
            terms.apply(Operator::Add, product, c)
        };
        let vector = |terms: [Term; 3]| Value::of_parts(terms.map(Value::Integer));
        match (binding, &self.module.types[ty].inner) {
            (Some(Binding::BuiltIn(builtin)), _) => match builtin {
                BuiltIn::GlobalInvocationId => {
                    let global = [0, 1, 2].map(|axis| mul_add(group[axis], size[axis], local[axis]));
                    self.found.global_x = Some(global[0]);
                    vector(global)
                }
                BuiltIn::LocalInvocationId => vector(local),
                BuiltIn::WorkGroupId => vector(group),
                BuiltIn::NumWorkGroups => vector(groups),
                BuiltIn::LocalInvocationIndex => {
                    let line = mul_add(local[2], size[1], local[1]);
                    Value::Integer(mul_add(line, size[0], local[0]))
                }
                _ => Value::Unknown,
            },
            (_, TypeInner::Struct { members, .. }) => {
                Value::of_parts(members.iter().map(|member| self.input(member.ty, member.binding.as_ref(), size)))
            }
            _ => Value::Unknown,
        }
    }

    fn call(&mut self, id: Option<Handle<Function>>, arguments: Vec<Value>) -> Value {
        let (function, info) = function_of(self.module, self.info, id);
        let Some(State { variables, sparse, .. }) = &self.state else { return Value::Unknown };
        let (result, sparse, values) = (variables.len(), *sparse, vec![None; function.expressions.len()]);
        let mut frame = Frame {
            id,
            function,
            info,
            arguments,
            result,
            values,
            returns: None,
            jumps: Vec::new(),
            breaks: None,
            continues: None,
        };
        let locals = function.local_variables.iter().map(|(_, local)| match local.init {
            Some(init) => self.value(&frame, init),
            None => self.zero(local.ty),
        });
        let mut locals: Vec<_> = [Value::Unknown].into_iter().chain(locals).collect();
        self.state.iter_mut().for_each(|state| state.variables.append(&mut locals));
        self.block(&mut frame, &function.body);
        self.state = State::merge(self.state.take(), frame.returns, &mut self.found.terms);
        let Some(state) = &mut self.state else { return Value::Unknown };
        state.sparse = sparse;
        state.variables.drain(result..).next().unwrap_or_default()
    }

    fn block(&mut self, frame: &mut Frame<'k>, block: &naga::Block) {
        // For each statement that branches: the jumps before it, and the guards that suffice to get there.
        let mut forks = Vec::new();
        for (statement, span) in block.span_iter() {
            // A trace that needs a smaller box is of no use.
            if self.found.terms.domain.as_ref().is_some_and(|domain| domain.wanted.is_some()) {
                self.state = None;
            }
            let Some(state) = &mut self.state else {
                if self.tracer.is_some() {
                    break;
                }
                self.skip(frame, statement);
                continue;
            };
            let (before, known, implied) =
                ((state.certain, frame.jumps.len()), state.guards.len(), state.implied.len());
            if matches!(statement, Statement::If { .. } | Statement::Switch { .. }) {
                forks.extend(state.certain_if().map(|guards| (frame.jumps.len(), guards)));
            }
            state.certain &= !matches!(statement, Statement::Switch { .. });
            self.count(u32::from(!matches!(statement, Statement::Emit(_))), false);
            self.trace_statement(frame, statement);
            self.statement(frame, statement, *span);
            // Only a jump out of a statement keeps an invocation from the next.
            if let Some(state) = self.state.as_mut().filter(|_| before == (true, frame.jumps.len())) {
                state.certain = true;
                state.implied.truncate(implied);
                state.implied.extend_from_slice(&state.guards[known..]);
            }
        }
        self.join_stores(frame, forks);
    }

    /// At the end of a block: an address is certain to be written from a fork on if each way out of the block from
    /// there stores to it.
    fn join_stores(&mut self, frame: &Frame<'k>, forks: Vec<(usize, Vec<Guard>)>) {
        let (mut common, mut end) = (self.state.as_ref().map(|state| state.stored.clone()), frame.jumps.len());
        for (first, guards) in forks.into_iter().rev() {
            for jump in &frame.jumps[first..end] {
                common.get_or_insert_with(|| jump.stored.clone()).retain(|it| jump.stored.contains(it));
            }
            end = first;
            for &Stored { binding, access } in common.iter().flatten() {
                let access = &mut self.found.accesses[binding][access];
                if access.in_loop == self.in_loop && access.certain_if.as_ref().is_none_or(|it| guards.len() < it.len())
                {
                    access.certain_if = Some(guards.clone());
                }
            }
        }
    }

    fn jump(&mut self, frame: &mut Frame<'k>, kind: JumpKind) {
        let Some(mut state) = self.state.take() else { return };
        frame.jumps.push(Jump { kind, stored: state.stored.clone() });
        // What was certain in each turn of a loop says nothing outside it.
        state.certain &= kind == JumpKind::Continue || self.in_loop.is_none();
        let target = match kind {
            JumpKind::Return => &mut frame.returns,
            JumpKind::Break => &mut frame.breaks,
            JumpKind::Continue => &mut frame.continues,
        };
        *target = State::merge(target.take(), Some(state), &mut self.found.terms);
    }

    /// Notes the bindings that unreachable code uses. Nothing is proved about its indices, and lowering may make its
    /// loads ahead of the branch that keeps control away.
    fn skip(&mut self, frame: &Frame<'k>, statement: &Statement) {
        match *statement {
            Statement::Emit(ref range) => {
                for expression in range.clone() {
                    self.found.operands.skip(ExpressionId { function: frame.id, expression });
                    self.skip_pointer(frame, expression);
                }
            }
            Statement::Store { pointer, .. } | Statement::Atomic { pointer, .. } => self.skip_pointer(frame, pointer),
            Statement::Call { function, ref arguments, .. } => {
                self.found.operands.skips_calls = true;
                arguments.iter().for_each(|&pointer| self.skip_pointer(frame, pointer));
                let is_used = |it: &BindingInfo| it.variable.is_some_and(|it| !self.info[function][it].is_empty());
                let used = self.bindings.iter().enumerate().filter(|(_, binding)| is_used(binding));
                self.found.skipped_bindings.extend(used.map(|(binding, _)| binding));
            }
            _ => blocks_in(statement).flatten().for_each(|inner| self.skip(frame, inner)),
        }
    }

    fn skip_pointer(&mut self, frame: &Frame<'k>, pointer: Handle<Expression>) {
        let pointer = match frame.function.expressions[pointer] {
            Expression::Load { pointer } => pointer,
            _ => pointer,
        };
        if let Some(Pointee::Buffer { binding, .. }) = self.root(frame, pointer) {
            self.found.skipped_bindings.insert(binding);
        }
    }

    /// Those of `guards` that may be the test of a loop.
    pub fn loop_bounds(&self, guards: &[Guard]) -> Vec<Guard> {
        let counts = |guard: &Guard| [guard.left, guard.right].iter().any(|&it| self.found.terms.changes_in_a_loop(it));
        guards.iter().copied().filter(|guard| counts(guard) && !self.branches.contains(guard)).collect()
    }

    pub fn count(&mut self, operations: u32, on_doubles: bool) {
        let sum = self.in_loop.map_or(&mut self.found.operations, |index| &mut self.found.loops[index].operations);
        sum.all += operations;
        sum.double += if on_doubles { operations } else { 0 };
    }

    fn statement(&mut self, frame: &mut Frame<'k>, statement: &Statement, span: naga::Span) {
        match *statement {
            Statement::Emit(ref range) => {
                range.clone().for_each(|handle| frame.values[handle.index()] = Some(self.emit(frame, handle)));
            }
            Statement::Block(ref block) => self.block(frame, block),
            Statement::If { condition, ref accept, ref reject } => {
                let condition = self.branch_on(frame, condition);
                let Some(before) = self.state.take() else { return };
                let (outer, is_exit) = (self.branches.len(), ends_in_break(accept) || ends_in_break(reject));
                let [yes, no] = [(true, accept), (false, reject)].map(|(value, block)| {
                    self.state = before.assuming(&condition, value);
                    if let Some(state) = self.state.as_ref().filter(|_| !is_exit) {
                        self.branches.extend_from_slice(&state.guards[before.guards.len()..]);
                    }
                    self.block(frame, block);
                    self.branches.truncate(outer);
                    self.state.take()
                });
                let both = yes.is_some() && no.is_some();
                self.state = State::merge(yes, no, &mut self.found.terms)
                    .map(|state| State { sparse: if both { before.sparse } else { state.sparse }, ..state });
            }
            Statement::Switch { selector, ref cases } => {
                let chosen = self.chosen_case(frame, selector, cases);
                let (outer, before, jumps) = (frame.breaks.take(), self.state.take(), frame.jumps.len());
                for (number, case) in cases.iter().enumerate() {
                    let entered = before.as_ref().filter(|_| chosen.is_none_or(|chosen| chosen == number)).cloned();
                    self.state = State::merge(self.state.take(), entered, &mut self.found.terms);
                    self.block(frame, &case.body);
                    if !case.fall_through {
                        frame.breaks = State::merge(frame.breaks.take(), self.state.take(), &mut self.found.terms);
                    }
                }
                self.state = State::merge(self.state.take(), frame.breaks.take(), &mut self.found.terms);
                frame.breaks = outer;
                frame.land(jumps, &[JumpKind::Break]);
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                let (outer, jumps) = ((frame.breaks.take(), frame.continues.take()), frame.jumps.len());
                let follow = if self.tracer.is_some() { Self::unroll } else { Self::run_loop };
                follow(self, frame, [body, continuing], break_if);
                frame.land(jumps, &[JumpKind::Break, JumpKind::Continue]);
                (frame.breaks, frame.continues) = outer;
            }
            Statement::Break => self.jump(frame, JumpKind::Break),
            Statement::Continue => self.jump(frame, JumpKind::Continue),
            Statement::Return { value } => {
                let value = value.map_or(Value::Unknown, |value| self.value(frame, value));
                self.state.iter_mut().for_each(|state| state.variables[frame.result] = value.clone());
                self.jump(frame, JumpKind::Return);
            }
            Statement::Store { pointer, value } => {
                let value = self.value(frame, value);
                match (self.value(frame, pointer), &mut self.state) {
                    (Value::Pointer(Pointee::Variable { number, path }), Some(State { variables, .. })) => {
                        variables[number] = variables[number].with(&path, value);
                    }
                    (place, _) => self.record(frame, pointer, &place, Use::Store, span),
                }
            }
            Statement::Atomic { pointer, .. } => {
                let place = self.value(frame, pointer);
                self.record(frame, pointer, &place, Use::Atomic, span);
            }
            Statement::Call { function, ref arguments, result } => {
                let arguments: Vec<_> = arguments.iter().map(|&argument| self.value(frame, argument)).collect();
                let outer = self.call_site;
                self.call_site = self.placed(span);
                let value = self.call(Some(function), arguments);
                self.call_site = outer;
                self.trace_return(result);
                result.into_iter().for_each(|result| frame.values[result.index()] = Some(value.clone()));
            }
            // The others touch neither buffers nor variables, and their results stay unknown.
            _ => {}
        }
    }

    fn placed(&self, span: naga::Span) -> naga::Span {
        if self.lines.is_in_main_file(span) { span } else { self.call_site }
    }

    /// Notes an access through `pointer`, if that points into a buffer.
    pub fn record(
        &mut self,
        frame: &Frame<'k>,
        pointer: Handle<Expression>,
        place: &Value,
        kind: Use,
        span: naga::Span,
    ) {
        let (Value::Pointer(Pointee::Buffer { binding, offset, indices }), Some(state)) = (place, &self.state) else {
            return;
        };
        let ty = pointee(self.module, frame.info[pointer].ty.inner_with(&self.module.types));
        let (size, guards, line) =
            (ty.size(self.module.to_ctx()), state.guards.clone(), self.lines.line_of(self.placed(span)));
        let is_store = kind == Use::Store && size <= LARGEST_UNROLLED;
        let certain_if = is_store.then(|| state.certain_if()).flatten();
        let access = Access {
            writes: kind != Use::Load,
            offset: *offset,
            size,
            indices: indices.clone(),
            bounds: self.loop_bounds(&guards),
            in_loop: self.in_loop,
            guards,
            sparse: state.sparse,
            certain_if,
            padded: is_store && own_bytes(self.module, &ty) != size,
            line,
        };
        let all = &mut self.found.accesses[*binding];
        if let Some(State { stored, .. }) = &mut self.state
            && is_store
            && indices.iter().all(|index| self.found.terms.is_definite(index.term))
        {
            let is_same = |it: &Access| it.writes && it.in_loop == access.in_loop && it.has_the_same_address(&access);
            let first = (all.len().saturating_sub(NEAREST_ACCESSES)..all.len()).find(|&number| is_same(&all[number]));
            stored.drain(..usize::from(stored.len() == MOST_STORED));
            stored.push(Stored { binding: *binding, access: first.unwrap_or(all.len()) });
        }
        all.push(access);
        self.trace_access(*binding, pointer, &ty);
        if size > LARGEST_UNROLLED {
            // Lowering moves it in loops, which together turn less often than it has bytes.
            self.found.loops.push(Loop {
                parent: self.in_loop,
                most: Some(size),
                operations: Operations { all: 1, double: 0 },
                ..Loop::default()
            });
        }
    }

    fn branch_on(&mut self, frame: &Frame<'k>, handle: Handle<Expression>) -> Condition {
        let condition = self.value(frame, handle).condition();
        self.tracer.iter_mut().for_each(|tracer| tracer.branch(handle, condition.outcome()));
        condition
    }

    /// Follows a loop from the top of one turn to that of the next.
    pub fn turn(
        &mut self,
        frame: &mut Frame<'k>,
        [body, continuing]: [&naga::Block; 2],
        break_if: Option<Handle<Expression>>,
    ) {
        self.block(frame, body);
        self.state = State::merge(self.state.take(), frame.continues.take(), &mut self.found.terms);
        self.block(frame, continuing);
        if let (Some(condition), Some(end)) = (break_if, self.state.clone()) {
            let condition = self.branch_on(frame, condition);
            frame.breaks = State::merge(frame.breaks.take(), end.assuming(&condition, true), &mut self.found.terms);
            self.state = end.assuming(&condition, false);
        }
    }

    /// Follows one turn of a loop, from a state that stands for the top of any turn.
    fn run_loop(
        &mut self,
        frame: &mut Frame<'k>,
        [body, continuing]: [&naga::Block; 2],
        break_if: Option<Handle<Expression>>,
    ) {
        let mut changed = BTreeSet::new();
        [body, continuing].into_iter().for_each(|block| self.find_stores(frame, block, &mut changed));
        let Some(top) = &mut self.state else { return };
        let (this, known, sparse) = (self.found.loops.len(), top.guards.clone(), top.sparse);
        self.found.loops.push(Loop { parent: self.in_loop, ..Loop::default() });
        let mut carried = Vec::new();
        for &number in &changed {
            if let Value::Integer(start) = std::mem::take(&mut top.variables[number]) {
                let index = self.found.carried.len();
                let term = self.found.terms.add(Node::Carried { index, start });
                top.variables[number] = Value::Integer(term);
                carried.push((number, index, term, start));
                self.found.carried.push(None);
                self.found.updates.push(Update { in_loop: this, next: start });
            }
        }
        self.found.loops[this].outer_bounds = self.loop_bounds(&known);

        let outer = self.in_loop.replace(this);
        self.turn(frame, [body, continuing], break_if);
        match self.state.take() {
            None => self.found.loops[this].most = Some(0),
            Some(end) => {
                self.found.loops[this].bounds = self.loop_bounds(&end.guards);
                let is_new = |guard: &Guard| !known.contains(guard);
                self.found.loops[this].goes_on_if =
                    end.certain_if().map(|all| all.into_iter().filter(is_new).collect());
                let guards: Vec<Guard> = end.guards.into_iter().filter(is_new).collect();
                for (number, index, term, start) in carried {
                    let next = end.variables[number].term();
                    self.found.updates[index].next = next;
                    self.found.carried[index] = self.step(term, next).map(|step| Counter { in_loop: this, step });
                    if guards.iter().any(|&guard| self.is_geometric(start, term, next, guard)) {
                        self.found.loops[this].most = Some(GEOMETRIC_TURNS);
                    }
                }
                self.found.loops[this].guards = guards;
            }
        }
        self.state = frame.breaks.take().map(|mut after| {
            changed.iter().for_each(|&number| after.variables[number] = Value::Unknown);
            State { sparse, certain: false, ..after }
        });
        self.in_loop = outer;
    }

    /// The uniform amount by which a variable grows from `now` to `next`, if it does.
    fn step(&mut self, now: Term, next: Term) -> Option<Term> {
        let terms = &mut self.found.terms;
        match terms.node(next)? {
            Node::Apply(Operator::Add, a, b) => {
                [(a, b), (b, a)].into_iter().find(|&(a, b)| a == now && terms.is_uniform(b)).map(|(_, b)| b)
            }
            Node::Apply(Operator::Subtract, a, b) if a == now && terms.is_uniform(b) => {
                let zero = terms.constant(0);
                Some(terms.apply(Operator::Subtract, zero, b))
            }
            _ => None,
        }
    }

    /// Whether a variable is at least halved in each turn and `guard` keeps it above zero, or is doubled from a
    /// positive start and `guard` keeps it from wrapping.
    fn is_geometric(&self, start: Term, now: Term, next: Term, guard: Guard) -> bool {
        let terms = &self.found.terms;
        let small =
            |term| if let Some(Node::Constant(value @ ..=0x3fff_ffff)) = terms.node(term) { Some(value) } else { None };
        let Some(Node::Apply(operator, operand, by)) = terms.node(next) else { return false };
        let positive = guard.right == now && small(guard.left).is_some_and(|floor| guard.strict || floor > 0);
        let bounded = guard.left == now && small(guard.right).is_some() && small(start).is_some_and(|start| start > 0);
        operand == now
            && match (operator, small(by)) {
                (Operator::ShiftRight { signed }, Some(1..32)) | (Operator::Divide { signed }, Some(2..)) => {
                    positive && signed == guard.signed
                }
                (Operator::ShiftLeft, Some(1)) | (Operator::Multiply, Some(2)) => bounded,
                _ => false,
            }
    }

    /// Adds every variable that `block` may change.
    fn find_stores(&self, frame: &Frame<'k>, block: &naga::Block, changed: &mut BTreeSet<usize>) {
        let variable = |pointer| {
            if let Pointee::Variable { number, .. } = self.root(frame, pointer)? { Some(number) } else { None }
        };
        for statement in block {
            match statement {
                Statement::Store { pointer, .. } => changed.extend(variable(*pointer)),
                Statement::Call { arguments, .. } => {
                    changed.extend(arguments.iter().filter_map(|&argument| variable(argument)).chain(0..self.privates));
                }
                _ => blocks_in(statement).for_each(|inner| self.find_stores(frame, inner, changed)),
            }
        }
    }

    /// The variable or the buffer that an expression points into, if it does.
    fn root(&self, frame: &Frame<'k>, mut pointer: Handle<Expression>) -> Option<Pointee> {
        while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } =
            frame.function.expressions[pointer]
        {
            pointer = base;
        }
        let value = match frame.function.expressions[pointer] {
            Expression::LocalVariable(local) => {
                return Some(Pointee::Variable { number: frame.result + 1 + local.index(), path: Vec::new() });
            }
            Expression::GlobalVariable(variable) => &self.globals[variable.index()],
            Expression::FunctionArgument(index) => &frame.arguments[index as usize],
            _ => return None,
        };
        if let Value::Pointer(place) = value { Some(place.clone()) } else { None }
    }
}
