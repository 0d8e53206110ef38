//! In which ways two runs of a kernel that has no data race may differ.

use naga::{AtomicFunction, Expression, Handle, ScalarKind, Statement, TypeInner};

use crate::kernel::layout::pointee;
use crate::kernel::{ImageInfo, Kernel, any_statement, function_of, root};

/// Whether its results may depend on the order in which its invocations run. They may unless all that it does with the
/// atomics that it writes is to combine integers and ignore the old values.
pub fn depends_on_order(kernel: &Kernel) -> bool {
    let module = &kernel.module;
    module.functions.iter().map(|it| Some(it.0)).chain([None]).any(|id| {
        let (function, info) = function_of(module, &kernel.info, id);
        let type_of = |handle: Handle<Expression>| pointee(module, info[handle].ty.inner_with(&module.types));
        let is_changing_atomic = |pointer| {
            let variable = &function.expressions[root(function, pointer)];
            let is_it = |it: Handle<_>| *variable == Expression::GlobalVariable(it);
            let is_constant = kernel.bindings.iter().any(|it| !it.writes && it.variable.is_some_and(is_it));
            matches!(*type_of(pointer), TypeInner::Atomic(_)) && !is_constant
        };
        let loads = |it: &Expression| matches!(*it, Expression::Load { pointer } if is_changing_atomic(pointer));
        function.expressions.iter().any(|(_, expression)| loads(expression))
            || any_statement(&function.body, &mut |statement| match *statement {
                Statement::Store { pointer, .. } | Statement::WorkGroupUniformLoad { pointer, .. } => {
                    is_changing_atomic(pointer)
                }
                Statement::Atomic { fun, value, result, .. } => {
                    matches!(fun, AtomicFunction::Exchange { .. })
                        || type_of(value).scalar_kind() == Some(ScalarKind::Float)
                        || result.is_some_and(|result| info[result].ref_count > 0)
                }
                _ => false,
            })
    })
}

/// Whether there are floats in what one of a kernel's bindings holds.
pub fn binds_floats(kernel: &Kernel, binding: usize) -> bool {
    let info = &kernel.bindings[binding];
    if let Some(element) = info.role.element() {
        return ImageInfo::owning(&kernel.images, element).scalar == ScalarKind::Float;
    }
    let mut types = Vec::from_iter(info.variable.map(|it| kernel.module.global_variables[it].ty));
    while let Some(ty) = types.pop() {
        match &kernel.module.types[ty].inner {
            TypeInner::Array { base, .. } => types.push(*base),
            TypeInner::Struct { members, .. } => types.extend(members.iter().map(|it| it.ty)),
            other if other.scalar_kind() == Some(ScalarKind::Float) => return true,
            _ => {}
        }
    }
    false
}
