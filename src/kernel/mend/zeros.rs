//! Zero values such as `vec3f()`. When naga folds constants it takes a zero vector for a single component, so that
//! `vec4(vec3f(), 1.0).y` comes out as 1. Each zero value that may be folded is therefore replaced by a constant that
//! spells out its vectors. A first parse, of only what those constants need, gives their types.

use std::fmt::Display;
use std::iter::repeat_n;
use std::ops::Range;

use naga::{ArraySize, Handle, Module, Type, TypeInner};
use rustc_hash::{FxHashMap, FxHashSet};

use super::find::Found;
use super::{MOST_TEXT, WHAT, directives};
use crate::reserve::{Grow, collected, joined, list_of, text_of};

/// The most scalars that are spelled out in all.
pub const MOST_SPELLED: u64 = 1 << 16;

/// A zero value that could not be replaced.
pub struct Stuck(pub Range<usize>);

/// Parses `text` with its zero values replaced. `None` if it has none that need it.
pub fn parse(text: &str) -> Result<Option<Module>, Stuck> {
    let found = Found::in_source(text);
    let Some((first, _)) = found.uses.first() else { return Ok(None) };
    let stuck = |number: usize| Stuck(found.uses.iter().find(|it| it.1 == number).map_or(first, |it| &it.0).clone());

    let mut rough = joined([&found.globals, &found.locals], "", WHAT);
    for (number, zero) in found.zeros.iter().enumerate() {
        declare(&mut rough, found.name(number), roughly(zero));
    }
    let typed = directives::parse(&rough).map_err(|_| stuck(0))?;
    let types = typed.constants.iter().filter_map(|(_, constant)| Some((constant.name.as_deref()?, constant.ty)));
    let types: FxHashMap<&str, Handle<Type>> = collected(types, WHAT);

    // An ideograph is a whole identifier in three bytes, so it fits where `T()` was and every offset stays.
    let used: FxHashSet<char> = collected(text.chars().filter(|c| !c.is_ascii()), WHAT);
    let short = list_of(('\u{4e00}'..='\u{9fff}').filter(|c| !used.contains(c)).take(found.zeros.len()), WHAT);
    let added = text_of(&found.locals, WHAT);
    let mut speller = Speller { module: &typed, prefix: &found.prefix, added, scalars: MOST_SPELLED, bytes: MOST_TEXT };
    for (number, zero) in found.zeros.iter().enumerate() {
        let name = found.name(number);
        // Only the constants of abstract types, as from `vec2()`, are not in the module.
        let value = types.get(name.as_str()).map_or_else(|| Some(roughly(zero)), |&ty| speller.spell(zero, ty, 1));
        let (value, short) = value.zip(short.get(number)).ok_or_else(|| stuck(number))?;
        declare(&mut speller.added, &name, value);
        declare(&mut speller.added, short, name);
    }
    let mut named = list_of(text.bytes().chain(speller.added.bytes()), WHAT);
    for (place, number) in &found.uses {
        directives::overwrite(&mut named[place.clone()], &short[*number].to_string());
    }
    directives::parse(str::from_utf8(&named).expect("whole tokens were overwritten")).map(Some).map_err(|_| stuck(0))
}

fn declare(source: &mut String, name: impl Display, value: impl Display) {
    source.add(format_args!("\nconst {name} = {value};"), WHAT);
}

/// `zero`, spelled out if its name says that it is a vector.
fn roughly(zero: &str) -> String {
    match *zero.split(' ').next().unwrap_or_default().as_bytes() {
        [b'v', b'e', b'c', size @ b'2'..=b'4'] | [b'v', b'e', b'c', size @ b'2'..=b'4', b'f' | b'h' | b'i' | b'u'] => {
            vector(zero, size - b'0')
        }
        _ => text_of(zero, WHAT),
    }
}

fn vector(zero: &str, size: u8) -> String {
    construct(format_args!("vec{size}"), repeat_n(format_args!("{zero}[0]"), size.into()))
}

fn construct(ty: impl Display, parts: impl IntoIterator<Item = impl Display>) -> String {
    text_of(format_args!("{ty}({})", joined(parts, ",", WHAT)), WHAT)
}

struct Speller<'a> {
    module: &'a Module,
    prefix: &'a str,
    /// The declarations that go after the source.
    added: String,
    /// What is left of the limits.
    scalars: u64,
    bytes: usize,
}

impl Speller<'_> {
    /// An expression that equals `zero`, which is of type `ty`, and has a component in each of its vectors. It will
    /// be there so many `times`.
    fn spell(&mut self, zero: &str, ty: Handle<Type>, times: u64) -> Option<String> {
        self.bytes = self.bytes.checked_sub(zero.len())?;
        let (module, mut take) = (self.module, |scalars: u64| {
            self.scalars = self.scalars.checked_sub(scalars.checked_mul(times)?)?;
            Some(())
        });
        let text = match module.types[ty].inner {
            TypeInner::Vector { size, .. } => take(size as u64).map(|()| vector(zero, size as u8))?,
            TypeInner::Matrix { columns, rows, .. } => {
                let (columns, rows) = (columns as usize, rows as usize);
                take((columns * rows) as u64)?;
                construct(format_args!("mat{columns}x{rows}"), repeat_n(format_args!("{zero}[0][0]"), columns * rows))
            }
            TypeInner::Array { base, size: ArraySize::Constant(count), .. }
                if !matches!(module.types[base].inner, TypeInner::Scalar(_)) =>
            {
                let (first, count) = (text_of(format_args!("{zero}[0]"), WHAT), count.get());
                let element = self.spell(&first, base, times.checked_mul(count.into())?)?;
                let name = format!("{}e{}", self.prefix, self.added.len());
                declare(&mut self.added, &name, element);
                // The first parse may have misfolded the length. With `zero` beside it, the second then fails.
                let elements = construct("array", repeat_n(&name, count as usize));
                text_of(format_args!("array({elements}, {zero})[0]"), WHAT)
            }
            TypeInner::Struct { ref members, .. } => {
                let mut parts = Vec::new();
                for member in members {
                    let part = text_of(format_args!("{zero}.{}", member.name.as_ref()?), WHAT);
                    parts.add(self.spell(&part, member.ty, times)?, WHAT);
                }
                construct(module.types[ty].name.as_ref()?, parts)
            }
            _ => take(1).map(|()| text_of(zero, WHAT))?,
        };
        self.bytes = self.bytes.checked_sub(text.len())?;
        Some(text)
    }
}
