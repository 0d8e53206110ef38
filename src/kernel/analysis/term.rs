//! Terms: 32-bit integer expressions, shared so that equal ones have equal numbers.

use rustc_hash::FxHashMap;

use super::WHAT;
use crate::reserve::{Grow, GrowMap};

/// Deeper terms count as unknown, which bounds the recursion over them.
const DEEPEST: u8 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term(u32);

impl Term {
    pub const UNKNOWN: Self = Self(u32::MAX);
}

/// An operation on bits, which wraps as WGSL's do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight { signed: bool },
    Divide { signed: bool },
    Modulo { signed: bool },
    Min { signed: bool },
    Max { signed: bool },
}

impl Operator {
    pub fn apply(self, a: u32, b: u32) -> u32 {
        let (x, y) = (a.cast_signed(), b.cast_signed());
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.wrapping_shl(b),
            Self::ShiftRight { signed: false } => a.wrapping_shr(b),
            Self::ShiftRight { signed: true } => x.wrapping_shr(b).cast_unsigned(),
            Self::Divide { signed: false } => a.checked_div(b).unwrap_or(a),
            Self::Divide { signed: true } => x.checked_div(y).unwrap_or(x).cast_unsigned(),
            Self::Modulo { signed: false } => a.checked_rem(b).unwrap_or(0),
            Self::Modulo { signed: true } => x.checked_rem(y).unwrap_or(0).cast_unsigned(),
            Self::Min { signed: false } => a.min(b),
            Self::Min { signed: true } => x.min(y).cast_unsigned(),
            Self::Max { signed: false } => a.max(b),
            Self::Max { signed: true } => x.max(y).cast_unsigned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Constant(u32),
    /// One axis of `local_invocation_id`.
    Local(usize),
    /// One axis of `workgroup_id`.
    Group(usize),
    /// One axis of `num_workgroups`.
    Groups(usize),
    /// The `arrayLength` of a binding.
    Length(usize),
    /// A word of a binding that the kernel only reads.
    Word {
        binding: usize,
        offset: u32,
    },
    /// The value that a variable has at the top of a loop which changes it. `start` is its value before the loop.
    Carried {
        index: usize,
        start: Term,
    },
    Apply(Operator, Term, Term),
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    node: Node,
    depth: u8,
    uniform: bool,
}

#[derive(Debug, Default)]
pub struct Terms {
    entries: Vec<Entry>,
    known: FxHashMap<Node, Term>,
}

impl Terms {
    pub fn node(&self, term: Term) -> Option<Node> {
        self.entry(term).map(|entry| entry.node)
    }

    fn entry(&self, term: Term) -> Option<Entry> {
        self.entries.get(term.0 as usize).copied()
    }

    /// Whether a term has one value throughout a dispatch.
    pub fn is_uniform(&self, term: Term) -> bool {
        self.entry(term).is_some_and(|entry| entry.uniform)
    }

    pub fn constant(&mut self, value: u32) -> Term {
        self.add(Node::Constant(value))
    }

    pub fn apply(&mut self, operator: Operator, a: Term, b: Term) -> Term {
        match (self.node(a), self.node(b)) {
            (Some(Node::Constant(a)), Some(Node::Constant(b))) => self.constant(operator.apply(a, b)),
            _ => self.add(Node::Apply(operator, a, b)),
        }
    }

    pub fn add(&mut self, node: Node) -> Term {
        let above = |term| self.entry(term).map_or(0, |entry| entry.depth) + 1;
        let (depth, uniform) = match node {
            Node::Apply(_, a, b) => (above(a).max(above(b)), self.is_uniform(a) && self.is_uniform(b)),
            Node::Carried { start, .. } => (above(start), false),
            _ => (0, !matches!(node, Node::Local(_) | Node::Group(_))),
        };
        let of_unknown = matches!(node, Node::Apply(_, a, b) if a == Term::UNKNOWN || b == Term::UNKNOWN);
        if depth > DEEPEST || of_unknown {
            return Term::UNKNOWN;
        }
        *self.known.slot(node, WHAT).or_insert_with(|| {
            self.entries.add(Entry { node, depth, uniform }, WHAT);
            Term(self.entries.len() as u32 - 1)
        })
    }
}

/// `left < right`, or `left <= right`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub left: Term,
    pub right: Term,
    pub strict: bool,
    pub signed: bool,
}

impl Guard {
    pub fn negated(self) -> Self {
        Self { left: self.right, right: self.left, strict: !self.strict, ..self }
    }
}
