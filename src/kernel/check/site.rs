//! The places in a checked kernel that can report, and the words for what they have put in the log.

use std::fmt::Write;

use naga::Scalar;

use super::Checked;
use super::place::Use;
use super::print::Print;
use crate::kernel::{Kernel, Position};

/// The most calls that a report names on the way to its line.
const MOST_CALLERS: usize = 4;

/// A variable and the way into it. An entry starts with the values of its indices.
#[derive(Clone, Debug, Default)]
pub struct Path {
    pub variable: String,
    /// The text round the indices.
    pub pieces: Vec<String>,
    pub indices: Vec<Subscript>,
    pub is_texel: bool,
    pub is_atomic: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Subscript {
    pub is_signed: bool,
    /// `None` if it is in the entry.
    pub bound: Option<u32>,
    /// A pointer may be made on one line and used on another.
    pub line: u32,
}

/// What a site looks for, and what its entry has after the indices.
#[derive(Debug)]
pub enum Fault {
    /// The bounds that the path lacks.
    Bounds,
    /// The other access's key and whether that writes, and the workgroup counts. It is in a variable of the shadow.
    Race(usize),
    /// How many invocations came.
    Barrier,
    /// The greatest bits of a float, without their sign.
    NotFinite,
    /// The words of the arguments, each of which is so many scalars of a type.
    Print(Print, Vec<(Scalar, u32)>),
}

#[derive(Debug)]
pub struct Site {
    pub fault: Fault,
    pub(super) path: Path,
    pub(super) how: Use,
    /// Its line, and then those of the calls that lead to it.
    pub(super) lines: Vec<u32>,
    /// The elements of the log that its entry takes.
    pub length: u32,
}

/// What a site has put in the log.
pub struct Entry<'a> {
    /// The checked form.
    pub kernel: &'a Kernel,
    /// What the caller calls its source.
    pub label: &'a str,
    pub site: usize,
    /// The global id.
    pub invocation: [u32; 3],
    pub values: &'a [u32],
}

fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x}, {y}, {z})")
}

/// The coordinates of an element of a box, from its number.
fn coordinates(number: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (x.max(1), y.max(1));
    [number % x, number / x % y, number / x / y]
}

fn verb(writes: bool) -> &'static str {
    if writes { "writes" } else { "reads" }
}

impl Path {
    fn number(&self, index: usize, value: u32) -> String {
        if self.indices[index].is_signed { (value as i32).to_string() } else { value.to_string() }
    }

    fn text(&self, values: &[u32]) -> String {
        let numbers = values.iter().take(self.indices.len()).enumerate().map(|(index, &it)| self.number(index, it));
        if self.is_texel {
            return format!("texel ({}) of `{}`", Vec::from_iter(numbers).join(", "), self.variable);
        }
        let rest =
            self.pieces.iter().zip(numbers.chain([String::new()])).map(|(piece, number)| piece.clone() + &number);
        let name = if self.variable.is_empty() { "(unnamed)" } else { &self.variable };
        format!("`{name}{}`", String::from_iter(rest))
    }
}

impl<'a> Entry<'a> {
    fn checked(&self) -> &'a Checked {
        self.kernel.checked.as_ref().expect("only a checked kernel has entries")
    }

    pub fn own_site(&self) -> &'a Site {
        &self.checked().sites[self.site]
    }

    pub fn variable(&self) -> &'a str {
        &self.own_site().path.variable
    }

    /// For an index out of bounds: the bounds of all the indices, and which is the first to be outside.
    fn bounds(&self) -> (Vec<u32>, usize) {
        let indices = &self.own_site().path.indices;
        let mut given = self.values[indices.len()..].iter().copied();
        let bounds = Vec::from_iter(indices.iter().map(|it| it.bound.or_else(|| given.next()).unwrap_or(0)));
        let wrong = bounds.iter().zip(self.values).position(|(bound, index)| index >= bound);
        (bounds, wrong.unwrap_or(0))
    }

    /// The line of an index that is out of bounds, if that is not the line of the access.
    fn line_of_index(&self) -> Option<u32> {
        let site = self.own_site();
        let line = matches!(site.fault, Fault::Bounds).then(|| site.path.indices[self.bounds().1].line);
        line.filter(|line| *line > 0 && site.lines.first() != Some(line))
    }

    pub fn position(&self) -> Position<'a> {
        self.kernel.position(self.label, self.line_of_index().or(self.own_site().lines.first().copied()).unwrap_or(0))
    }

    /// The position of a site, with the calls that lead there.
    fn whereabouts(&self, site: &Site) -> String {
        let mut positions = site.lines.iter().map(|&line| self.kernel.position(self.label, line).to_string());
        let own = positions.next().unwrap_or_else(|| self.label.to_owned());
        let callers = Vec::from_iter(positions.take(MOST_CALLERS)).join(", from ");
        if callers.is_empty() { own } else { format!("{own} (called from {callers})") }
    }

    /// For a race: the other invocation, and its site if that is known.
    fn other(&self) -> Option<([u32; 3], Option<usize>)> {
        let (site, size) = (self.own_site(), self.kernel.workgroup_size);
        let (&Fault::Race(tracked), &[key, _, x, y, z, ..]) = (&site.fault, &self.values[site.path.indices.len()..])
        else {
            return None;
        };
        let (group, local, site) = self.checked().shadow.decode(tracked, key, x.wrapping_mul(y).wrapping_mul(z));
        let (group, local) =
            (group.map_or(self.workgroup(), |it| coordinates(it, [x, y, z])), coordinates(local, size));
        Some(([0, 1, 2].map(|axis| group[axis].wrapping_mul(size[axis]).wrapping_add(local[axis])), site))
    }

    fn workgroup(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.invocation[axis] / self.kernel.workgroup_size[axis])
    }

    /// The two sites of a race, of which either may see it. Any other fault has its own twice.
    pub fn sites(&self) -> [usize; 2] {
        let other = self.other().and_then(|other| other.1).unwrap_or(self.site);
        [self.site.min(other), self.site.max(other)]
    }

    /// Where it happened, who did what, and a way out.
    pub fn text(&self) -> String {
        let (site @ Site { fault, path, .. }, who) = (self.own_site(), triple(self.invocation));
        let (indices, rest) = self.values.split_at(path.indices.len());
        let place = match self.line_of_index() {
            Some(_) => format!("{}, used at {}", self.position(), self.whereabouts(site)),
            None => self.whereabouts(site),
        };
        let (mut text, what, does) = (place + ": ", path.text(indices), verb(site.how != Use::Read));
        _ = match fault {
            Fault::Bounds => {
                let (bounds, wrong) = self.bounds();
                _ = write!(text, "out of bounds: invocation {who} {does} {what}, but ");
                if path.is_texel {
                    let size = Vec::from_iter(bounds.iter().map(u32::to_string)).join(", ");
                    write!(text, "its size is ({size}); test or clamp the coordinates")
                } else {
                    let (index, bound) = (path.number(wrong, indices[wrong]), bounds[wrong]);
                    write!(text, "index {index} is outside a length of {bound}; test or clamp the index")
                }
            }
            Fault::Race(_) => {
                let (other, its_site) = self.other().expect("it is a race");
                let its_place = its_site.map(|it| format!(" at {}", self.whereabouts(&self.checked().sites[it])));
                let size = self.kernel.workgroup_size;
                let way_out = match (0..3).all(|axis| other[axis] / size[axis] == self.workgroup()[axis]) {
                    true => "no barrier for that memory is between them; add one, or give each its own element",
                    false => "they are in different workgroups; use atomics, a second buffer or two dispatches",
                };
                let (other, its_place) = (triple(other), its_place.unwrap_or_default());
                let its_verb = verb(its_site.map_or(rest[1] != 0, |it| self.checked().sites[it].how != Use::Read));
                let race = if path.is_atomic { "race between atomics" } else { "data race" };
                write!(
                    text,
                    "{race}: invocation {who} {does} {what}, which invocation {other} {its_verb}{its_place}, and {way_out}"
                )
            }
            Fault::Barrier => write!(
                text,
                "divergent barrier: only {} of the {} invocations of workgroup {} reach it with invocation {who}; \
                 move it out of the branch, or do not return before it",
                rest[0],
                self.kernel.invocations(),
                triple(self.workgroup())
            ),
            Fault::NotFinite => {
                let value = if f32::from_bits(rest[0]).is_nan() { "a NaN" } else { "an infinity" };
                write!(
                    text,
                    "not finite: invocation {who} stores {value} in {what}, the first such store of the run; look at \
                     the inputs, divisions and roots that lead to it"
                )
            }
            Fault::Print(print, arguments) => write!(text, "invocation {who}: {}", print.text(arguments, rest)),
        };
        text
    }
}
