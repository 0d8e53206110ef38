//! Writes values into the source in place of their expressions.

use std::ops::Range;

use naga::Span;

use super::builtins::scaled;
use super::literals::{self, spell, suffix};
use super::value::{Composite, Number, Numeric, SCALAR, Value};
use crate::kernel::Lines;
use crate::order::Order;

/// The most bytes that the values of a source come to.
pub const MOST_TEXT: usize = 32 << 20;

/// Some bytes of the source, and what is to stand there.
pub struct Edit {
    pub place: Range<usize>,
    pub text: String,
}

/// A source with values in place of its constant expressions. Everything is still on its own line.
pub struct Folded {
    pub text: String,
    /// Where each value is in `text`, and where its expression was.
    moves: Vec<(Range<usize>, Range<usize>)>,
}

impl Folded {
    /// The edits do not overlap.
    pub fn new(source: &str, mut edits: Vec<Edit>) -> Self {
        edits.order_by_key(|edit| edit.place.start);
        let (mut text, mut moves, mut copied) = (String::new(), Vec::with_capacity(edits.len()), 0);
        for Edit { place, text: value } in edits {
            text.push_str(&source[copied..place.start]);
            let (start, breaks) = (text.len(), Lines::starts(&source[place.clone()]).count());
            text += &format!(" {value} {:\n<breaks$}", "");
            copied = place.end;
            moves.push((start..text.len(), place));
        }
        text.push_str(&source[copied..]);
        Self { text, moves }
    }

    /// Where a span of the new text starts in the source.
    pub fn origin(&self, span: Span) -> Span {
        let Some(Range { start, .. }) = span.to_range() else { return span };
        let start = match self.moves[..self.moves.partition_point(|(new, _)| new.start <= start)].last() {
            Some((new, old)) if start < new.end => old.start,
            Some((new, old)) => old.end + (start - new.end),
            None => start,
        };
        Span::from(start..start + 1)
    }
}

/// Whether a value is or holds a result of `modf` or `frexp`, which naga has no constant for.
pub fn holds_results(value: &Value) -> bool {
    matches!(value.innermost(), Value::Composite(it) if it.of.as_ref().is_some_and(|of| of.is_result))
}

/// An expression for a value, in a place where the source has taken the names for which `is_taken` holds. Other arrays
/// and structs have none: their own expressions stay, since naga is never left to take them apart.
pub fn expression(value: &Value, is_taken: &impl Fn(&str) -> bool) -> Option<String> {
    let Composite { of, parts, .. } = match value {
        Value::Numeric(numeric) => return numeric_expression(numeric, is_taken),
        Value::Composite(composite) => holds_results(value).then_some(&**composite)?,
    };
    let name = of.as_ref().map_or("array", |of| &of.name);
    let mut text = (!is_taken(name)).then(|| format!("{name}("))?;
    if let [Value::Numeric(fraction), Value::Numeric(rest)] = &parts[..] {
        let join = |(fraction, rest): (&Number, &Number)| match *rest {
            Number::Float(whole) => Number::Float(fraction.float() + whole),
            Number::Int(exponent) => Number::Float(scaled(fraction.float(), exponent)),
        };
        let numbers = fraction.numbers.iter().zip(&rest.numbers).map(join).collect();
        text.push_str(&numeric_expression(&Numeric { numbers, ..*fraction }, is_taken)?);
    } else {
        for part in parts {
            let part = expression(part, is_taken).filter(|_| text.len() < MOST_TEXT)?;
            text.extend([&part, ","]);
        }
    }
    text.push(')');
    Some(text)
}

fn numeric_expression(numeric: &Numeric, is_taken: &impl Fn(&str) -> bool) -> Option<String> {
    let numbers: Vec<String> = numeric.numbers.iter().map(|&number| spell(number, numeric.scalar)).collect();
    if numbers[0].split_once('(').is_some_and(|(name, _)| is_taken(name)) {
        return None;
    }
    if numeric.shape == SCALAR {
        return numbers.into_iter().next();
    }
    let name = names(numeric).into_iter().find(|name| !is_taken(name))?;
    Some(format!("{name}({})", numbers.join(", ")))
}

/// The name of a vector's or a matrix's shape, and the short name of its type if it has one.
fn names(numeric: &Numeric) -> [String; 2] {
    let general = match numeric.shape {
        (1, rows) => format!("vec{rows}"),
        (columns, rows) => format!("mat{columns}x{rows}"),
    };
    let short = format!("{general}{}", Some(suffix(numeric.scalar)).filter(|it| it.len() == 1).unwrap_or_default());
    [general, short]
}

/// A concrete type, by the built-in names.
pub fn type_name(ty: &Numeric, is_taken: &impl Fn(&str) -> bool) -> Option<String> {
    let (scalar, [general, short]) = (literals::name(ty.scalar), names(ty));
    match ty.shape {
        SCALAR => (!is_taken(scalar)).then(|| scalar.to_owned()),
        _ if !is_taken(&general) && !is_taken(scalar) => Some(format!("{general}<{scalar}>")),
        _ => (short != general && !is_taken(&short)).then_some(short),
    }
}
