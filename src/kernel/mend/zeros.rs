//! Zero values such as `vec3f()`. When naga folds constants it takes a zero vector for a single component, so that
//! `vec4(vec3f(), 1.0).y` comes out as 1. Each zero value that may be folded is therefore replaced by a constant that
//! spells out its vectors. A first parse, of only what those constants need, gives their types.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use naga::{ArraySize, Handle, Module, Type, TypeInner};

use super::directives;
use super::find::Found;

/// The most scalars that are spelled out in all.
pub const MOST_SPELLED: u64 = 1 << 16;

/// A zero value that could not be replaced.
pub struct Stuck(pub Range<usize>);

/// Parses `text` with its zero values replaced. `None` if it has none that need it.
pub fn parse(text: &str) -> Result<Option<Module>, Stuck> {
    let found = Found::in_source(text);
    let Some((first, _)) = found.uses.first() else { return Ok(None) };
    let stuck = |number: usize| Stuck(found.uses.iter().find(|it| it.1 == number).map_or(first, |it| &it.0).clone());
    let declare = |number: usize, value: &str| format!("\nconst {} = {value};", found.name(number));

    let rough = found.zeros.iter().enumerate().map(|(number, zero)| declare(number, &roughly(zero)));
    let typed = directives::parse(&rough.fold(found.globals.clone() + &found.locals, |text, next| text + &next));
    let typed = typed.map_err(|_| stuck(0))?;
    let types: BTreeMap<&str, Handle<Type>> =
        typed.constants.iter().filter_map(|(_, constant)| Some((constant.name.as_deref()?, constant.ty))).collect();

    // An ideograph is a whole identifier in three bytes, so it fits where `T()` was and every offset stays.
    let used: BTreeSet<char> = text.chars().filter(|c| !c.is_ascii()).collect();
    let short: Vec<char> = ('\u{4e00}'..='\u{9fff}').filter(|c| !used.contains(c)).take(found.zeros.len()).collect();
    let mut named = text.to_owned() + &found.locals;
    let mut speller = Speller { module: &typed, prefix: &found.prefix, parts: Vec::new(), left: MOST_SPELLED };
    for (number, zero) in found.zeros.iter().enumerate() {
        // Only the constants of abstract types, as from `vec2()`, are not in the module.
        let value =
            types.get(found.name(number).as_str()).map_or(Some(roughly(zero)), |&ty| speller.spell(zero, ty, 1));
        let (value, short) = value.zip(short.get(number)).ok_or_else(|| stuck(number))?;
        named += &format!("{}\nconst {short} = {};", declare(number, &value), found.name(number));
    }
    for &(ref place, number) in &found.uses {
        named.replace_range(place.clone(), &format!("{}{}", short[number], " ".repeat(place.len() - 3)));
    }
    directives::parse(&(named + &speller.parts.concat())).map(Some).map_err(|_| stuck(0))
}

/// `zero`, spelled out if its name says that it is a vector.
fn roughly(zero: &str) -> String {
    match *zero.split(' ').next().unwrap_or_default().as_bytes() {
        [b'v', b'e', b'c', size @ b'2'..=b'4'] | [b'v', b'e', b'c', size @ b'2'..=b'4', b'f' | b'h' | b'i' | b'u'] => {
            vector(zero, size - b'0')
        }
        _ => zero.to_owned(),
    }
}

fn vector(zero: &str, size: u8) -> String {
    format!("vec{size}({})", format!("{zero}[0],").repeat(size.into()))
}

struct Speller<'a> {
    module: &'a Module,
    prefix: &'a str,
    /// Declarations of the elements of arrays.
    parts: Vec<String>,
    left: u64,
}

impl Speller<'_> {
    /// An expression that equals `zero`, which is of type `ty`, and has a component in each of its vectors. It will
    /// be there so many `times`.
    fn spell(&mut self, zero: &str, ty: Handle<Type>, times: u64) -> Option<String> {
        let (module, mut take) = (self.module, |scalars: u64| {
            self.left = self.left.checked_sub(scalars.checked_mul(times)?)?;
            Some(())
        });
        match module.types[ty].inner {
            TypeInner::Vector { size, .. } => take(size as u64).map(|()| vector(zero, size as u8)),
            TypeInner::Matrix { columns, rows, .. } => {
                let (columns, rows) = (columns as usize, rows as usize);
                take((columns * rows) as u64)?;
                Some(format!("mat{columns}x{rows}({})", format!("{zero}[0][0],").repeat(columns * rows)))
            }
            TypeInner::Array { base, size: ArraySize::Constant(count), .. }
                if !matches!(module.types[base].inner, TypeInner::Scalar(_)) =>
            {
                let element = self.spell(&format!("{zero}[0]"), base, times.checked_mul(count.get().into())?)?;
                let name = format!("{}e{}", self.prefix, self.parts.len());
                self.parts.push(format!("\nconst {name} = {element};"));
                // The first parse may have misfolded the length. With `zero` beside it, the second then fails.
                let elements = format!("{name},").repeat(count.get() as usize);
                Some(format!("array(array({elements}), {zero})[0]"))
            }
            TypeInner::Struct { ref members, .. } => {
                let member =
                    |it: &naga::StructMember| self.spell(&format!("{zero}.{}", it.name.as_ref()?), it.ty, times);
                let members = members.iter().map(member).collect::<Option<Vec<_>>>()?;
                Some(format!("{}({})", module.types[ty].name.as_ref()?, members.join(",")))
            }
            _ => take(1).map(|()| zero.to_owned()),
        }
    }
}
