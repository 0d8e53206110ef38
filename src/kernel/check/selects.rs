//! Finds the reads that a `select` may throw away, as in `select(0, a[i - 1], i > 0)`. WGSL evaluates both sides, and
//! whoever writes that means the read only where its side is chosen.

use naga::valid::FunctionInfo;
use naga::{Expression, Function, Handle, Module, TypeInner};
use rustc_hash::FxHashMap;

use crate::kernel::atomics::operands;

type Expr = Handle<Expression>;

/// A `select` that a value goes through.
#[derive(Clone, Copy)]
pub struct Choice {
    pub select: Expr,
    pub condition: Expr,
    /// What the condition is where the value is chosen.
    pub is_chosen_if: bool,
}

/// For each expression that has just one use, the expression that uses it. Its choice is there if it is a side of that.
pub struct Selects(FxHashMap<Expr, (Expr, Option<Choice>)>);

impl Selects {
    pub fn of(module: &Module, function: &Function, info: &FunctionInfo) -> Self {
        let mut users = FxHashMap::default();
        for (user, expression) in function.expressions.iter() {
            for operand in operands(expression).into_iter().filter(|&it| info[it].ref_count == 1) {
                let choice = match *expression {
                    Expression::Select { condition, accept, .. } if operand != condition => {
                        let is_scalar = matches!(info[condition].ty.inner_with(&module.types), TypeInner::Scalar(_));
                        is_scalar.then_some(Choice { select: user, condition, is_chosen_if: operand == accept })
                    }
                    _ => None,
                };
                users.insert(operand, (user, choice));
            }
        }
        Self(users)
    }

    /// Those through which alone a value is used, from the innermost out.
    pub fn round(&self, value: Expr) -> Vec<Choice> {
        std::iter::successors(self.0.get(&value), |(user, _)| self.0.get(user)).filter_map(|it| it.1).collect()
    }
}
