//! Follows a pointer or an indexed value back to its variable.

use std::borrow::Cow;

use naga::valid::FunctionInfo;
use naga::{AddressSpace, Expression, Function, GlobalVariable, Handle, Literal, Module, Scalar, Span, TypeInner};

use crate::kernel::layout::{part, part_count, pointee};

type Expr = Handle<Expression>;

/// An index that may be out of bounds.
pub struct Index {
    /// `Err` for a constant that has no expression.
    pub value: Result<Expr, u32>,
    pub scalar: Scalar,
    /// `Err` has the pointer to a run-time-sized array.
    pub bound: Result<u32, Expr>,
    pub stride: u32,
    pub span: Span,
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    /// An atomic operation that does both.
    Update,
}

pub struct Place<'m> {
    /// The variable, and whether other invocations can reach it.
    pub global: Option<Handle<GlobalVariable>>,
    pub shared: Option<Handle<GlobalVariable>>,
    /// What the source calls the variable, or `""`.
    pub name: &'m str,
    /// The way from there as the source spells it, in pieces that have one of the indices between each two.
    pub pieces: Vec<String>,
    pub indices: Vec<Index>,
    /// The bytes that constants add.
    pub offset: u32,
    pub ty: Cow<'m, TypeInner>,
}

impl<'m> Place<'m> {
    pub fn of(module: &'m Module, function: &'m Function, info: &'m FunctionInfo, whole: Expr) -> Self {
        let type_of = |handle: Expr| info[handle].ty.inner_with(&module.types);
        let (mut steps, mut root) = (Vec::new(), whole);
        while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } = function.expressions[root] {
            steps.push((root, base));
            root = base;
        }
        let global = if let Expression::GlobalVariable(it) = function.expressions[root] { Some(it) } else { None };
        let is_shared = |it: &Handle<GlobalVariable>| {
            matches!(module.global_variables[*it].space, AddressSpace::Storage { .. } | AddressSpace::WorkGroup)
        };
        let mut place = Self {
            global,
            shared: global.filter(is_shared),
            name: name_of(module, function, root).map_or("", String::as_str),
            pieces: vec![String::new()],
            indices: Vec::new(),
            offset: 0,
            ty: pointee(module, type_of(whole)),
        };
        for (step, base) in steps.into_iter().rev() {
            let (value, scalar) = match function.expressions[step] {
                Expression::AccessIndex { index, .. } => (Err(index), Scalar::U32),
                Expression::Access { index, .. } => match function.expressions[index] {
                    Expression::Literal(Literal::U32(known)) => (Err(known), Scalar::U32),
                    Expression::Literal(Literal::I32(known @ 0..)) => (Err(known as u32), Scalar::U32),
                    _ => (Ok(index), type_of(index).scalar().expect("an index is a scalar")),
                },
                _ => unreachable!("only those were followed"),
            };
            let ty = pointee(module, type_of(base));
            let (count, text) = (part_count(module, &ty), place.pieces.last_mut().expect("it starts with one"));
            let Some(known) = value.err().filter(|&known| count.is_some_and(|count| known < count)) else {
                *text += "[";
                place.pieces.push("]".to_owned());
                let (stride, span) = (part(module, &ty, 1).1, function.expressions.get_span(step));
                place.indices.push(Index { value, scalar, bound: count.ok_or(base), stride, span });
                continue;
            };
            place.offset += part(module, &ty, known).1;
            *text += &match &*ty {
                TypeInner::Struct { members, .. } => match members[known as usize].name.as_deref() {
                    None | Some("") if members.len() == 1 => String::new(),
                    None | Some("") => format!(".{known}"),
                    Some(name) => format!(".{name}"),
                },
                TypeInner::Vector { .. } => format!(".{}", ["x", "y", "z", "w"][known as usize]),
                _ => format!("[{known}]"),
            };
        }
        place
    }

    pub fn is_atomic(&self) -> bool {
        matches!(*self.ty, TypeInner::Atomic(_))
    }

    /// Whether the shadow takes an access to it for a write, or `None` if it cannot race.
    ///
    /// Atomics have no data races. But workgroup memory is cleared, updated and read out in turn, and a barrier between
    /// those is easily forgotten. So updates count as reads, which suit each other, and loads and stores as writes.
    pub fn writes_shadow(&self, module: &Module, how: Use) -> Option<bool> {
        let is_in_workgroup = module.global_variables[self.shared?].space == AddressSpace::WorkGroup;
        if self.is_atomic() { is_in_workgroup.then_some(how != Use::Update) } else { Some(how == Use::Write) }
    }
}

fn name_of<'m>(module: &'m Module, function: &'m Function, root: Expr) -> Option<&'m String> {
    match function.expressions[root] {
        Expression::GlobalVariable(it) => module.global_variables[it].name.as_ref(),
        Expression::LocalVariable(it) => function.local_variables[it].name.as_ref(),
        Expression::FunctionArgument(it) => function.arguments[it as usize].name.as_ref(),
        Expression::Constant(it) => module.constants[it].name.as_ref(),
        Expression::Load { pointer } if !function.named_expressions.contains_key(&root) => {
            name_of(module, function, pointer)
        }
        _ => function.named_expressions.get(&root),
    }
}
