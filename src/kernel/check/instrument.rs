//! Puts the tests into a kernel's IR.
//!
//! A function is copied for each call of it, as lowering would do anyway, so a site knows the calls that lead to it.
//! The copy keeps its expressions, and the tests are appended to them. What the kernel computes does not change.

use std::mem::take;

use naga::compact::{KeepUnused, compact};
use naga::valid::{Capabilities, FunctionInfo, ModuleInfo};
use naga::{
    Barrier, BinaryOperator as Op, Binding, Block, BuiltIn, Expression, Function, FunctionArgument, Handle, Literal,
    MathFunction, Module, Range, Scalar, ScalarKind, Span, Statement, TypeInner, UnaryOperator,
};
use rustc_hash::FxHashMap;

use super::place::{Place, Use};
use super::print::{Print, print_number};
use super::selects::{Choice, Selects};
use super::shadow::{NONE, Shadow};
use super::site::{Fault, Path, Site, Subscript};
use super::{CHECK_GROUP, Checked, Checks};
use crate::error::{Result, error};
use crate::kernel::atomics::is_float_add;
use crate::kernel::blocks::{blocks_in_mut, functions};
use crate::kernel::fault::with_causes;
use crate::kernel::layout::{LARGEST_UNROLLED, part, part_count};
use crate::kernel::lower::{Builder, Emit, Expr};
use crate::kernel::source::validate;
use crate::kernel::summary::Summary;
use crate::kernel::{BindingInfo, ImageInfo, Kernel, Lines, Role, any_statement, function_of, images, interface};

/// The bits of an `f32` without its sign, and the least of those that are not finite.
const MAGNITUDE: u32 = 0x7fff_ffff;
const INFINITY: u32 = 0x7f80_0000;

/// Makes a kernel its checked form. Its source has been parsed with the calls that stand for `prints` and for texels.
pub fn instrument(kernel: &mut Kernel, checks: Checks, prints: &[Print]) -> Result<()> {
    let invalid = |fault: &dyn std::error::Error| error!(Internal, "its checks are invalid: {}", with_causes(fault));
    let validated = |module: &Module| validate(module, Capabilities::all()).map_err(|fault| invalid(fault.as_inner()));
    let shadow =
        if checks.races { Shadow::of(&kernel.module, &kernel.info, &kernel.bindings) } else { Shadow::default() };
    let [mut fences, mut barriers] = [Barrier::empty(); 2];
    for function in functions(&kernel.module) {
        any_statement(&function.body, &mut |statement| {
            match *statement {
                Statement::MemoryBarrier(flags) => fences |= flags,
                Statement::ControlBarrier(flags) => barriers |= flags,
                _ => {}
            }
            false
        });
    }
    // Locks and barriers for subgroups order accesses in ways that a count of barriers does not tell.
    let within_workgroups = !kernel.summary.may_spin && !barriers.contains(Barrier::SUB_GROUP);
    let runtime = [
        ("WITHIN_WORKGROUPS", within_workgroups.to_string()),
        ("GROUP", CHECK_GROUP.to_string()),
        ("NONE", format!("{NONE}u")),
        ("BASE_COUNT", shadow.base_count().to_string()),
        ("LOCAL_BITS", format!("{}u", shadow.local_bits)),
        ("INVOCATIONS", format!("{}u", kernel.invocations())),
    ];
    let runtime = runtime.iter().fold(include_str!("runtime.wgsl").to_owned(), |text, it| text.replace(it.0, &it.1));
    let runtime = naga::front::wgsl::parse_str(&runtime).map_err(|fault| invalid(&fault))?;
    let (helpers, _) = images::prepend(&mut kernel.module, runtime, false);
    let (source, info) = (kernel.module.clone(), validated(&kernel.module)?);
    let slot = |it: &BindingInfo| source.global_variables[it.variable.expect("it is not native")].binding;
    let slots = Vec::from_iter(kernel.bindings.iter().map(slot));

    let invocations = kernel.invocations();
    let Kernel { module, bindings, images, lines, .. } = kernel;
    let original =
        Original { module: &source, info: &info, bindings, images, lines, prints, helpers, fences, invocations };
    let mut found = Checked { sites: Vec::new(), shadow };
    let entry_point = copy(&original, checks, module, &mut found, None, &[]);
    module.entry_points[0].function = entry_point;
    compact(module, KeepUnused::No);
    kernel.info = validated(module)?;

    for new in interface::bindings(module, &kernel.info) {
        let own = Some(naga::ResourceBinding { group: new.group, binding: new.binding });
        match slots.iter().position(|slot| *slot == own) {
            Some(known) => bindings[known].variable = new.variable,
            None => bindings.extend((new.group == CHECK_GROUP).then_some(new)),
        }
    }
    let Summary { may_spin, may_wait, .. } = kernel.summary;
    kernel.summary = Summary { may_spin, may_wait, ..Summary::of(module, &kernel.info) };
    kernel.checked = Some(found);
    Ok(())
}

/// The kernel as it was, with the functions of `runtime.wgsl` added.
struct Original<'k> {
    module: &'k Module,
    info: &'k ModuleInfo,
    bindings: &'k [BindingInfo],
    images: &'k [ImageInfo],
    lines: &'k Lines,
    prints: &'k [Print],
    helpers: FxHashMap<String, Handle<Function>>,
    /// The memory that it has fences for, which any barrier may then order.
    fences: Barrier,
    invocations: u32,
}

/// The checked copy of a function, or of the entry point for `None`. `callers` are lines, from the innermost out.
fn copy(
    original: &Original<'_>,
    checks: Checks,
    module: &mut Module,
    found: &mut Checked,
    id: Option<Handle<Function>>,
    callers: &[u32],
) -> Function {
    let ((function, info), mut b) = (function_of(original.module, original.info, id), Builder::default());
    (b.module, b.function) = (take(module), function.clone());
    let body = take(&mut b.function.body);
    let (selects, put_off) = (Selects::of(original.module, function, info), Vec::new());
    let mut copier = Copier { b, original, checks, found, function, info, callers, selects, put_off, texel: None };
    if id.is_none() {
        copier.begin();
    }
    copier.statements(body);
    let mut b = copier.b;
    *module = take(&mut b.module);
    Function { body: b.block, ..b.function }
}

struct Copier<'a, 'k> {
    b: Builder,
    original: &'a Original<'k>,
    checks: Checks,
    found: &'a mut Checked,
    function: &'k Function,
    info: &'k FunctionInfo,
    callers: &'a [u32],
    selects: Selects,
    /// Reads whose bounds are tested once it is known whether their values are chosen.
    put_off: Vec<(Vec<Choice>, Access)>,
    /// In the code for an image: the access that it has told of last.
    texel: Option<Access>,
}

/// An access that is about to be made.
#[derive(Clone)]
struct Access {
    span: Span,
    how: Use,
    path: Path,
    /// The values of the path's indices, as `u32`.
    indices: Vec<Expr>,
    /// The bounds that the path lacks.
    lengths: Vec<Expr>,
    /// Whether they are all in bounds, if there are any.
    inside: Option<Expr>,
}

impl Emit for Copier<'_, '_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl<'k> Copier<'_, 'k> {
    fn type_of(&self, handle: Expr) -> &'k TypeInner {
        self.info[handle].ty.inner_with(&self.original.module.types)
    }

    /// Calls a function of `runtime.wgsl`.
    fn run(&mut self, name: &str, arguments: &[Expr]) -> Option<Expr> {
        let function = self.original.helpers[name];
        let has_result = self.original.module.functions[function].result.is_some();
        let result = has_result.then(|| self.b.result(Expression::CallResult(function)));
        self.b.push(Statement::Call { function, arguments: arguments.to_vec(), result });
        result
    }

    fn ask(&mut self, name: &str, arguments: &[Expr]) -> Expr {
        self.run(name, arguments).expect("it has a result")
    }

    /// A built-in value of so many components, which the entry point is given now if it does not take it.
    fn builtin(&mut self, wanted: BuiltIn, components: u32) -> Expr {
        let binding = Some(Binding::BuiltIn(wanted));
        for (number, argument) in (0..).zip(&self.function.arguments) {
            let member = match &self.original.module.types[argument.ty].inner {
                TypeInner::Struct { members, .. } => members.iter().position(|it| it.binding == binding),
                _ => None,
            };
            if member.is_some() || argument.binding == binding {
                let whole = self.b.add(Expression::FunctionArgument(number));
                return member.map_or(whole, |member| self.b.member(whole, member as u32));
            }
        }
        let (number, ty) = (self.b.function.arguments.len() as u32, self.b.numeric(Scalar::U32, components));
        self.b.function.arguments.push(FunctionArgument { name: None, ty, binding });
        self.b.add(Expression::FunctionArgument(number))
    }

    fn begin(&mut self) {
        let id = self.builtin(BuiltIn::GlobalInvocationId, 3);
        self.run("begin", &[id]);
        if self.checks.races {
            let ids = [(BuiltIn::WorkGroupId, 3), (BuiltIn::NumWorkGroups, 3), (BuiltIn::LocalInvocationIndex, 1)];
            let ids = ids.map(|(builtin, components)| self.builtin(builtin, components));
            self.run("begin_races", &ids);
        }
    }

    /// The line of a span if it has one, and those of the calls that lead here.
    fn lines_to(&self, span: Span) -> Vec<u32> {
        let own = Some(self.original.lines.line_of(span)).filter(|&line| line > 0);
        own.into_iter().chain(self.callers.iter().copied()).collect()
    }

    /// Adds a site that reports if a condition holds, with `values` after the indices of the access.
    fn report(&mut self, condition: Option<Expr>, fault: Fault, access: &Access, values: &[Expr]) {
        let open = if matches!(fault, Fault::Print(..)) { "open_print" } else { "open_fault" };
        let (number, length) =
            (self.found.sites.len() as u32, 1 + (1 + access.indices.len() + values.len()).div_ceil(4));
        let (path, lines) = (access.path.clone(), self.lines_to(access.span));
        self.found.sites.push(Site { fault, path, how: access.how, lines, length: length as u32 });
        self.when(condition, |this| {
            let [site, length, zero] = [number, length as u32, 0].map(|it| this.b.u32(it));
            let at = this.ask(open, &[site, length]);
            let is_open = this.b.binary_u32(Op::NotEqual, at, NONE);
            this.when(Some(is_open), |this| {
                let mut words = [&[this.ask("step_number", &[])], &access.indices[..], values].concat();
                words.resize(words.len().next_multiple_of(4), zero);
                for (element, words) in (1..).zip(words.chunks(4)) {
                    let (at, words) = (this.b.binary_u32(Op::Add, at, element), this.b.words(words));
                    this.run("put", &[at, words]);
                }
            });
        });
    }

    fn statements(&mut self, block: Block) {
        for (mut statement, span) in block.span_into_iter() {
            match statement {
                Statement::Emit(range) => {
                    range.for_each(|handle| self.emit(handle));
                    continue;
                }
                Statement::Store { pointer, value } | Statement::Atomic { pointer, value, .. } => {
                    let how = if matches!(statement, Statement::Store { .. }) { Use::Write } else { Use::Update };
                    let access = self.access(pointer, span, how);
                    self.test_floats(access, pointer, value);
                }
                Statement::ControlBarrier(flags) if self.checks.races && !flags.contains(Barrier::SUB_GROUP) => {
                    self.barrier(flags, span);
                    continue;
                }
                Statement::WorkGroupUniformLoad { pointer, .. } => {
                    self.checks.races.then(|| self.barrier(Barrier::WORK_GROUP, span));
                    self.access(pointer, span, Use::Read);
                    self.checks.races.then(|| self.pass_barrier(Barrier::WORK_GROUP));
                }
                Statement::Call { ref mut function, ref arguments, result } => {
                    if self.hook(*function, arguments, span).is_some() {
                        continue;
                    }
                    for &pointer in arguments {
                        self.type_of(pointer).pointer_space().map(|_| self.access(pointer, span, Use::Read));
                    }
                    let callers = self.lines_to(span);
                    let callee =
                        copy(self.original, self.checks, &mut self.b.module, self.found, Some(*function), &callers);
                    *function = self.b.module.functions.append(callee, Span::UNDEFINED);
                    result
                        .into_iter()
                        .for_each(|it| self.b.function.expressions[it] = Expression::CallResult(*function));
                }
                ref mut other => {
                    blocks_in_mut(other).for_each(|inner| *inner = self.nested(|this| this.statements(take(inner))).0);
                }
            }
            self.b.block.push(statement, span);
        }
    }

    fn emit(&mut self, handle: Expr) {
        let span = self.function.expressions.get_span(handle);
        match self.function.expressions[handle] {
            Expression::Load { pointer } => self.read(pointer, handle, span),
            // A pointer is tested where it is used.
            Expression::Access { .. } if self.type_of(handle).pointer_space().is_none() => {
                self.read(handle, handle, span);
            }
            Expression::Select { .. } => {
                let is_last = |it: &mut (Vec<Choice>, _)| it.0.last().is_some_and(|last| last.select == handle);
                for (choices, access) in Vec::from_iter(self.put_off.extract_if(.., is_last)) {
                    self.test_bounds(&access, &choices);
                }
            }
            _ => {}
        }
        match self.b.block.last_mut() {
            Some(Statement::Emit(range)) if range.index_range().end as usize == handle.index() => {
                *range = Range::new_from_bounds(range.first_and_last().map_or(handle, |it| it.0), handle);
            }
            _ => self.b.push(Statement::Emit(Range::new_from_bounds(handle, handle))),
        }
    }

    /// The words of a scalar, the low one first. A float becomes an `f32`.
    fn words_of(&mut self, value: Expr, scalar: Scalar) -> Vec<Expr> {
        if scalar.width == 8 && scalar.kind != ScalarKind::Float {
            let low = self.b.bitcast(value, scalar, Scalar::U64);
            return [low, self.b.binary_u32(Op::ShiftRight, low, 32)]
                .map(|it| self.b.convert(it, Scalar::U32))
                .to_vec();
        }
        let wide = if scalar == Scalar::BOOL { Scalar::U32 } else { Scalar { width: 4, ..scalar } };
        let value = if wide == scalar { value } else { self.b.convert(value, wide) };
        vec![self.b.bitcast(value, wide, Scalar::U32)]
    }

    /// Tests the access through `whole` that gives a `value`.
    fn read(&mut self, whole: Expr, value: Expr, span: Span) {
        self.access_for(self.selects.round(value), whole, span, Use::Read);
    }

    /// Tests the bounds of a pointer or of an indexed value, and looks for races.
    fn access(&mut self, whole: Expr, span: Span, how: Use) -> Access {
        self.access_for(Vec::new(), whole, span, how)
    }

    /// The same, where the bounds matter only if all the `choices` are made.
    fn access_for(&mut self, choices: Vec<Choice>, whole: Expr, span: Span, how: Use) -> Access {
        let place = Place::of(self.original.module, self.function, self.info, whole);
        let binding = self.original.bindings.iter().find(|it| it.variable.is_some() && it.variable == place.global);
        let variable = binding.map_or(place.name, |it| &it.name).to_owned();
        let path = Path { variable, pieces: place.pieces.clone(), is_atomic: place.is_atomic(), ..Path::default() };
        let mut access = Access { how, path, ..no_access(span) };
        for index in &place.indices {
            let words = match index.value {
                Ok(value) => self.words_of(value, index.scalar),
                Err(known) => vec![self.b.u32(known)],
            };
            let value = words.get(1).map_or(words[0], |&high| {
                let (is_huge, most) = (self.b.binary_u32(Op::NotEqual, high, 0), self.b.u32(u32::MAX));
                self.b.select(is_huge, most, words[0])
            });
            let bound = match index.bound {
                Ok(count) => self.b.u32(count),
                Err(array) => self.b.add(Expression::ArrayLength(array)),
            };
            let inside = self.b.binary(Op::Less, value, bound);
            access.lengths.extend(index.bound.is_err().then_some(bound));
            access.inside = Some(self.b.and(access.inside, inside));
            access.indices.push(value);
            let (is_signed, line) =
                (index.scalar.kind == ScalarKind::Sint, self.original.lines.exact_line_of(index.span));
            access.path.indices.push(Subscript { is_signed, bound: index.bound.ok(), line });
        }
        // The code for images has no spans, and tests its coordinates itself.
        if span.is_defined() || binding.is_some_and(|it| it.role == Role::Buffer) {
            if choices.is_empty() {
                self.test_bounds(&access, &[])
            } else {
                self.put_off.push((choices, access.clone()))
            }
        }
        if let Some(writes) = place.writes_shadow(self.original.module, how) {
            self.test_races(&place, &access, writes);
        }
        access
    }

    fn test_bounds(&mut self, access: &Access, choices: &[Choice]) {
        let Some(inside) = access.inside.filter(|_| self.checks.bounds) else { return };
        let mut is_wrong = None;
        for (expr, wanted) in choices.iter().map(|it| (it.condition, it.is_chosen_if)).chain([(inside, false)]) {
            let holds =
                if wanted { expr } else { self.b.add(Expression::Unary { op: UnaryOperator::LogicalNot, expr }) };
            is_wrong = Some(self.b.and(is_wrong, holds));
        }
        self.report(is_wrong, Fault::Bounds, access, &access.lengths);
    }

    fn test_races(&mut self, place: &Place<'_>, access: &Access, writes: bool) {
        let (next, tracked) = (self.found.sites.len(), &mut self.found.shadow.tracked);
        let Some(number) = tracked.iter().position(|it| Some(it.variable) == place.shared) else { return };
        let it = &mut tracked[number];
        it.updates_left -= u64::from(access.how == Use::Update);
        // An atomic that is loaded ahead of an update is being looked at on purpose, and not read out too early.
        if place.is_atomic() && access.how == Use::Read && it.updates_left > 0 {
            return;
        }
        let (site, is_buffer, at, cell_bytes, cell_words) =
            (it.add_site(next), it.binding.is_some(), it.place, it.cell_bytes, it.cell_words());
        let flags =
            [writes, it.is_read, !it.is_coherent, place.is_atomic()].map(|flag| self.b.literal(Literal::Bool(flag)));
        let cells = place.ty.size(self.original.module.to_ctx()) / cell_bytes;

        let [site, at, count] = [site, at, cells].map(|it| self.b.u32(it));
        let base = self.ask(if is_buffer { "base_of_buffer" } else { "base_in_block" }, &[at]);
        let has_shadow = self.b.binary_u32(Op::NotEqual, base, NONE);
        let is_tested = self.b.and(access.inside, has_shadow);
        self.when(Some(is_tested), |this| {
            let mut at = this.b.binary_u32(Op::Add, base, place.offset / cell_bytes * cell_words);
            for (index, &value) in place.indices.iter().zip(&access.indices) {
                at = this.b.mul_add(value, index.stride / cell_bytes * cell_words, at);
            }
            let clock = this.ask(if is_buffer { "clock_of_buffers" } else { "clock_of_workgroup" }, &[]);
            let arguments = [at, site, clock, this.ask("kind_of", &flags), count];
            let other = if cells == 1 { this.ask("touch", &arguments[..4]) } else { this.ask("touch_all", &arguments) };
            let ([key, is_write], groups) = ([0, 1].map(|it| this.b.member(other, it)), this.ask("workgroups", &[]));
            let ([x, y, z], races) = (this.b.xyz(groups), this.b.binary_u32(Op::NotEqual, key, 0));
            let named = this.texel.clone().unwrap_or_else(|| access.clone());
            this.report(Some(races), Fault::Race(number), &named, &[key, is_write, x, y, z]);
        });
    }

    /// Adds the bits of each float in a value to `all`. `is_own` says that the kernel has that expression. A constant and
    /// the bits of an integer are left out, since whoever stores those means to.
    fn floats_in(&mut self, value: Expr, ty: &TypeInner, is_own: bool, all: &mut Vec<Expr>) {
        let module = self.original.module;
        match is_own.then(|| &self.function.expressions[value]) {
            Some(Expression::Literal(_) | Expression::Constant(_) | Expression::ZeroValue(_)) => {}
            Some(&Expression::Bitcast { expr, .. }) if self.type_of(expr).scalar_kind() != Some(ScalarKind::Float) => {}
            Some(Expression::Compose { components, .. }) => {
                components.iter().for_each(|&it| self.floats_in(it, self.type_of(it), true, all));
            }
            Some(&Expression::Splat { value, .. }) => self.floats_in(value, self.type_of(value), true, all),
            _ if ty.size(module.to_ctx()) > LARGEST_UNROLLED => {}
            _ => match *ty {
                TypeInner::Scalar(Scalar::F64) => {
                    // This much smaller, every finite one is a finite `f32`.
                    let scale = self.b.literal(Literal::F64(1e-280));
                    let small = self.b.binary(Op::Multiply, value, scale);
                    all.extend(self.words_of(small, Scalar::F64));
                }
                TypeInner::Scalar(scalar) if scalar.kind == ScalarKind::Float => {
                    all.extend(self.words_of(value, scalar))
                }
                _ => {
                    for index in 0..part_count(module, ty).unwrap_or(0) {
                        let own = self.b.member(value, index);
                        self.floats_in(own, &part(module, ty, index).0, false, all);
                    }
                }
            },
        }
    }

    /// Tests what is stored in a buffer or in workgroup memory, or added to it.
    fn test_floats(&mut self, access: Access, pointer: Expr, value: Expr) {
        let place = Place::of(self.original.module, self.function, self.info, pointer);
        if !self.checks.floats || place.shared.is_none() || self.texel.is_some() {
            return;
        }
        let mut bits = Vec::new();
        if is_float_add(self.function, value) {
            bits = self.words_of(value, self.type_of(value).scalar().expect("an addend is a scalar"));
        } else {
            self.floats_in(value, self.type_of(value), true, &mut bits);
        }
        self.test_finite(&access, bits);
    }

    fn test_finite(&mut self, access: &Access, bits: Vec<Expr>) {
        let magnitudes = Vec::from_iter(bits.into_iter().map(|it| self.b.binary_u32(Op::And, it, MAGNITUDE)));
        let greater = |arg, other| {
            self.b.add(Expression::Math { fun: MathFunction::Max, arg, arg1: Some(other), arg2: None, arg3: None })
        };
        let Some(greatest) = magnitudes.into_iter().reduce(greater) else { return };
        let is_wrong = self.b.binary_u32(Op::GreaterEqual, greatest, INFINITY);
        let is_stored = self.b.and(access.inside, is_wrong);
        self.report(Some(is_stored), Fault::NotFinite, access, &[greatest]);
    }

    /// Emits a barrier that counts the invocations that reach it.
    fn barrier(&mut self, flags: Barrier, span: Span) {
        let offset = self.b.u32(self.found.shadow.block_words);
        self.found.shadow.block_words = self.found.shadow.block_words.saturating_add(1);
        let earlier = self.ask("arrive", &[offset]);
        self.b.push(Statement::ControlBarrier(flags | Barrier::STORAGE));
        let came = self.ask("arrivals", &[offset, earlier]);
        let too_few = self.b.binary_u32(Op::Less, came, self.original.invocations);
        self.report(Some(too_few), Fault::Barrier, &no_access(span), &[came]);
        self.pass_barrier(flags);
    }

    fn pass_barrier(&mut self, flags: Barrier) {
        let orders = |memory| (flags | self.original.fences).intersects(memory);
        let orders = [Barrier::STORAGE | Barrier::TEXTURE, Barrier::WORK_GROUP].map(orders);
        let counts = orders.map(|it| self.b.u32(it.into()));
        self.run("pass_barrier", &counts);
    }

    /// Emits what a call stands for, if its function is one of the empty ones for prints and texels.
    fn hook(&mut self, function: Handle<Function>, arguments: &[Expr], span: Span) -> Option<()> {
        let name = self.original.module.functions[function].name.as_deref()?;
        match (name, arguments) {
            _ if span.is_defined() => {
                let print = self.original.prints.get(print_number(name)?)?;
                self.print(print, arguments, span);
            }
            ("sinter_texel_read" | "sinter_texel_write", &[element, axes, inside, p, size]) => {
                let (element, axes) = (self.b.known(element)? as usize, self.b.known(axes)?);
                let axes = Vec::from_iter((0..4).filter(|axis| axes >> axis & 1 == 1));
                let [indices, lengths] =
                    [p, size].map(|it| Vec::from_iter(axes.iter().map(|&axis| self.b.member(it, axis))));
                let variable = ImageInfo::owning(self.original.images, element).name_of(element);
                let path = Path {
                    variable,
                    indices: vec![Subscript { is_signed: true, bound: None, line: 0 }; axes.len()],
                    is_texel: true,
                    ..Path::default()
                };
                let access = Access {
                    span,
                    how: if name.ends_with("write") { Use::Write } else { Use::Read },
                    path,
                    indices,
                    lengths,
                    inside: Some(inside),
                };
                self.test_bounds(&access, &[]);
                self.texel = Some(access);
            }
            ("sinter_texel_value", values) => {
                let (access, mut bits) = (self.texel.clone()?, Vec::new());
                if self.checks.floats {
                    values.iter().for_each(|&it| self.floats_in(it, self.type_of(it), true, &mut bits));
                }
                self.test_finite(&access, bits);
            }
            _ => return None,
        }
        Some(())
    }

    fn print(&mut self, print: &Print, arguments: &[Expr], span: Span) {
        let (mut types, mut words) = (Vec::new(), Vec::new());
        for &argument in arguments {
            let (scalar, values) = match *self.type_of(argument) {
                TypeInner::Scalar(scalar) => (scalar, vec![argument]),
                TypeInner::Vector { size, scalar } => {
                    (scalar, (0..size.into()).map(|it| self.b.member(argument, it)).collect())
                }
                _ => (Scalar::U32, Vec::new()),
            };
            types.push((if scalar.kind == ScalarKind::Float { Scalar::F32 } else { scalar }, values.len() as u32));
            words.extend(values.into_iter().flat_map(|it| self.words_of(it, scalar)));
        }
        self.report(None, Fault::Print(print.clone(), types), &no_access(span), &words);
    }
}

/// For a site that is about no variable.
fn no_access(span: Span) -> Access {
    Access { span, how: Use::Read, path: Path::default(), indices: Vec::new(), lengths: Vec::new(), inside: None }
}
