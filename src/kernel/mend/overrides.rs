//! Expressions that naga would fold wrongly once it has the values of their overrides.
//!
//! It loses track of where a function's expressions are evaluated if one folds to a part of an earlier one, as
//! `vec2(width, height).x` does. Its `select` and its matrix products take each argument of a vector's constructor for
//! one component. Such expressions get their overrides from calls instead, which leaves the folding to the driver.

use naga::proc::ExpressionKindTracker;
use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{Arena, Block, Expression, Function, FunctionResult, Handle, Module, Span, Statement, TypeInner};

use super::operands::expression_operands;
use crate::kernel::blocks::{blocks_in_mut, each_statement, functions_mut};
use crate::reserve::{Grow, filled, list_of};

type Expr = Handle<Expression>;

const WHAT: &str = "a kernel's overrides";

/// Rewrites a valid module, after which `info` no longer describes it.
pub fn keep_from_folding(module: &mut Module, info: &ModuleInfo) {
    if module.overrides.is_empty() {
        return;
    }
    let infos = module.functions.iter().map(|(handle, _)| &info[handle]);
    let infos = list_of(infos.chain((0..module.entry_points.len()).map(|index| info.get_entry_point(index))), WHAT);
    let types = std::mem::take(&mut module.types);
    let found = functions_mut(module).zip(infos).map(|(function, info)| endangered(function, info, &types));
    let found = list_of(found, WHAT);
    module.types = types;
    if found.iter().all(Vec::is_empty) {
        return;
    }
    let getters = add_getters(module);
    for (function, uses) in functions_mut(module).skip(getters.len()).zip(found) {
        call_getters(function, &uses, &getters);
    }
}

/// The uses of overrides that feed such expressions.
fn endangered(function: &mut Function, info: &FunctionInfo, types: &naga::UniqueArena<naga::Type>) -> Vec<Expr> {
    use Expression::{Access, AccessIndex, Binary, Override, Relational, Select};
    let kinds = ExpressionKindTracker::from_arena(&function.expressions);
    let is_matrix = |operand: Expr| matches!(info[operand].ty.inner_with(types), TypeInner::Matrix { .. });
    let (mut feeds, mut uses) = (filled(false, function.expressions.len(), WHAT), Vec::new());
    for (handle, expression) in function.expressions.iter_mut().rev() {
        let is_misfolded = match *expression {
            Access { .. } | AccessIndex { .. } | Relational { .. } | Select { .. } => true,
            Binary { left, right, .. } => is_matrix(left) || is_matrix(right),
            _ => false,
        };
        if feeds[handle.index()] || is_misfolded && kinds.is_const_or_override(handle) {
            uses.add_all(matches!(expression, Override(_)).then_some(handle), WHAT);
            expression_operands(expression).into_iter().flatten().for_each(|operand| feeds[operand.index()] = true);
        }
    }
    uses
}

/// Puts a function that returns each override ahead of the others.
fn add_getters(module: &mut Module) -> Vec<Handle<Function>> {
    let mut functions = Arena::new();
    let getters = module.overrides.iter().map(|(handle, it)| {
        let mut getter = Function { result: Some(FunctionResult { ty: it.ty, binding: None }), ..Function::default() };
        let value = Some(getter.expressions.append(Expression::Override(handle), Span::UNDEFINED));
        getter.body.push(Statement::Return { value }, Span::UNDEFINED);
        functions.append(getter, Span::UNDEFINED)
    });
    let getters = list_of(getters, WHAT);
    let moved = list_of(module.functions.drain().map(|(_, function, span)| functions.append(function, span)), WHAT);
    module.functions = functions;
    for Function { body, expressions, .. } in functions_mut(module) {
        each_statement(body, &mut |statement| {
            if let Statement::Call { function, result, .. } = statement {
                *function = moved[function.index()];
                result.iter().for_each(|&result| expressions[result] = Expression::CallResult(*function));
            }
            Some(())
        });
    }
    getters
}

fn call_getters(function: &mut Function, uses: &[Expr], getters: &[Handle<Function>]) {
    let mut body = Block::new();
    for &handle in uses {
        let Expression::Override(which) = function.expressions[handle] else { continue };
        function.expressions[handle] = Expression::CallResult(getters[which.index()]);
        let call = Statement::Call { function: getters[which.index()], arguments: Vec::new(), result: Some(handle) };
        body.push(call, Span::UNDEFINED);
    }
    body.append(&mut function.body);
    // A variable cannot start with the result of a call.
    let (kinds, mut stores) = (ExpressionKindTracker::from_arena(&function.expressions), Vec::new());
    for (handle, local) in function.local_variables.iter_mut() {
        if let Some(value) = local.init.take_if(|value| !kinds.is_const_or_override(*value)) {
            stores.add((value, function.expressions.append(Expression::LocalVariable(handle), Span::UNDEFINED)), WHAT);
        }
    }
    stores.sort_unstable();
    add_stores(&mut body, &stores);
    function.body = body;
}

/// Stores each value through its pointer as soon as it has been evaluated. `stores` is sorted.
fn add_stores(block: &mut Block, stores: &[(Expr, Expr)]) {
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        blocks_in_mut(&mut statement).for_each(|inner| add_stores(inner, stores));
        let evaluated = match statement {
            Statement::Emit(ref range) => range.first_and_last(),
            Statement::Call { result, .. } => result.zip(result),
            _ => None,
        };
        block.push(statement, span);
        let Some((first, last)) = evaluated else { continue };
        let due = stores[stores.partition_point(|store| store.0 < first)..].iter().take_while(|store| store.0 <= last);
        due.for_each(|&(value, pointer)| block.push(Statement::Store { pointer, value }, Span::UNDEFINED));
    }
}
