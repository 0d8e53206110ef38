//! `select` of constants. naga takes each argument of a vector's constructor for one component. It panics if the first
//! operand is made from smaller vectors, and if only the second is, it may pick the wrong components in silence.
//!
//! A result that it got wrong is itself made from smaller vectors. So a second parse, in which each folded `select` is
//! the first operand of another, panics if any was.

use naga::{Expression, Module};
use rustc_hash::FxHashSet;

use super::{MOST_TEXT, Refusal, WHAT};
use crate::kernel::blocks::functions;
use crate::kernel::tokens::tokens;
use crate::reserve::{Grow, collected};

/// The source for that second parse, unless naga folded no `select` when it made `module` from `text`.
pub fn trial(text: &str, module: &Module) -> Result<Option<String>, Refusal> {
    let tokens = if text.contains("select") { tokens(text) } else { return Ok(None) };
    if tokens.windows(2).any(|pair| matches!(pair[0].text, "fn" | "struct" | "alias") && pair[1].text == "select") {
        return Ok(None);
    }
    let arenas = functions(module).map(|function| &function.expressions).chain([&module.global_expressions]);
    let selects = arenas.flat_map(|arena| {
        let selects = arena.iter().filter(|(_, expression)| matches!(expression, Expression::Select { .. }));
        selects.filter_map(|(handle, _)| Some(arena.get_span(handle).to_range()?.start))
    });
    let unfolded: FxHashSet<usize> = collected(selects, WHAT);

    // For each open bracket, where its `select` starts if it has a folded one.
    let (mut open, mut trial, mut copied) = (Vec::new(), String::new(), 0);
    for pair in tokens.windows(2) {
        let (before, token) = (&pair[0], &pair[1]);
        if token.text == "(" {
            let is_folded = before.text == "select" && !unfolded.contains(&before.at);
            open.add(is_folded.then_some(before.at), WHAT);
            if is_folded {
                trial.add(format_args!("{}select(", &text[copied..before.at]), WHAT);
                copied = before.at;
            }
        } else if token.text == ")"
            && let Some(start) = open.pop().flatten()
        {
            trial.add(format_args!("{}, {}, true)", &text[copied..=token.at], &text[start..=token.at]), WHAT);
            copied = token.at + 1;
            if trial.len() > MOST_TEXT {
                return Err(Refusal::NestedSelects);
            }
        }
    }
    Ok((!trial.is_empty()).then(|| {
        trial.add(&text[copied..], WHAT);
        trial
    }))
}

/// Whether naga is still to fold a `select` outside functions that has a vector for its condition.
pub fn has_pending_select(module: &Module, info: &naga::valid::ModuleInfo) -> bool {
    module.global_expressions.iter().any(|(_, expression)| {
        matches!(*expression, Expression::Select { condition, .. }
            if matches!(info[condition].inner_with(&module.types), naga::TypeInner::Vector { .. }))
    })
}

#[cfg(test)]
mod tests {
    fn trial(text: &str) -> Option<String> {
        super::trial(text, &naga::front::wgsl::parse_str(text).unwrap()).ok().unwrap()
    }

    #[test]
    fn only_folded_selects_are_tried() {
        assert_eq!(trial("fn f(on: bool) -> u32 { return select(1u, 2u, on); }"), None);
        assert_eq!(trial("alias select = vec3u; const a = select(1, 2, 3);"), None);
        let expected = "const a = select(select(1, (2), true), select(1, (2), true), true);";
        assert_eq!(trial("const a = select(1, (2), true);").unwrap(), expected);
    }
}
