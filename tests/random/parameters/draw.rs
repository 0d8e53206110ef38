//! Turns a case into one that changes: some of its buffers, counts and inline bytes become parameters, and stretches of its
//! steps get switches and counts.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::case::{Case, Repeat, Source, Span, Step};
use crate::generate::Dice;

/// A range is bound as the rest of its buffer only if it has so many words, and keeps at least half of them.
const LEAST_OPEN: usize = 32;

/// The steps of a graph, as they nest.
#[derive(Debug)]
pub enum Node {
    Step(usize),
    /// A repeat whose count is one of the parameters, or that has a condition, or both.
    Repeat {
        most: u32,
        count: Option<usize>,
        condition: Option<Span>,
        body: Vec<Node>,
    },
}

/// A buffer that has become a parameter, and a further one that has two copies of its words.
#[derive(Debug)]
pub struct Moving {
    pub spare: usize,
    pub may_shrink: bool,
    /// The fewest words that it may have.
    least: usize,
}

#[derive(Debug)]
pub struct Changing {
    pub nodes: Vec<Node>,
    pub moving: BTreeMap<usize, Moving>,
    /// The bound of each parameter that has counts, and whether it is a repeat's.
    pub bounds: Vec<([u32; 3], bool)>,
    /// By the numbers of steps, those that give their counts.
    pub counts: BTreeMap<usize, usize>,
    /// By a step and one of its sources, inline words that are a parameter.
    pub inline: BTreeMap<(usize, usize), Vec<u32>>,
    /// The words that each buffer had when the graph was recorded.
    lengths: Vec<usize>,
    /// Whether values may change what the kernels mean, which only an interpreter can clear of races.
    is_bold: bool,
}

/// A value for each parameter, and the words that each buffer has.
#[derive(Clone, Debug)]
pub struct Setting {
    pub places: BTreeMap<usize, Span>,
    pub counts: Vec<[u32; 3]>,
    pub inline: BTreeMap<(usize, usize), Vec<u32>>,
    pub lengths: Vec<usize>,
}

/// Each span of a step, and whether it is a binding or a fill.
fn spans<P>(step: &Step<P>) -> Vec<(Span, bool)> {
    match step {
        Step::Copy { to, from } => vec![(*to, false), (*from, false)],
        Step::Fill { to, .. } => vec![(*to, true)],
        Step::Read { buffer, bytes } => {
            vec![(Span { buffer: *buffer, start: 0, length: bytes.end.div_ceil(4) }, false)]
        }
        Step::Dispatch(it) => {
            let bound =
                it.sources.iter().filter_map(|it| if let Source::Span(span) = it { Some((*span, true)) } else { None });
            bound.chain(it.indirect.map(|span| (span, false))).collect()
        }
    }
}

impl Changing {
    /// Adds the spare buffers to the case.
    pub fn new<P>(case: &mut Case<P>, dice: &mut Dice, is_bold: bool) -> Self {
        let (nodes, moving, bounds, counts, inline) = Default::default();
        let lengths = case.buffers.iter().map(Vec::len).collect();
        let mut all = Self { nodes, moving, bounds, counts, inline, lengths, is_bold };
        let [moves, counted, frozen, switched] = [(); 4].map(|()| dice.pick(&[0, 0, 25, 70]));
        for buffer in 0..case.buffers.len() {
            if case.scratch[buffer] || case.buffers[buffer].is_empty() || !dice.chance(moves) {
                continue;
            }
            let uses = case.steps.iter().flat_map(spans).chain(case.repeats.iter().map(|it| (it.condition, false)));
            let needed = |(span, may_be_open): (Span, bool)| {
                span.start + if may_be_open && all.is_open(span) { span.length.div_ceil(2) } else { span.length }
            };
            let least = uses.filter(|it| it.0.buffer == buffer).map(needed).max().unwrap_or(0);
            all.moving
                .insert(buffer, Moving { spare: case.buffers.len(), may_shrink: is_bold && dice.chance(50), least });
            let mut copy = case.buffers[buffer].clone();
            copy.resize(copy.len().next_multiple_of(4), 0);
            all.lengths.push(2 * copy.len());
            case.buffers.push(copy.repeat(2));
            case.scratch.push(false);
        }
        // Steps with the same counts mostly share a parameter, so that they can still form chains.
        let mut by_groups = BTreeMap::new();
        for (number, step) in case.steps.iter().enumerate() {
            let Step::Dispatch(step) = step else { continue };
            let mut add = |dice: &mut Dice| {
                (step.groups[0] > 0 && dice.chance(counted)).then(|| {
                    all.bounds.push((step.groups, false));
                    all.bounds.len() - 1
                })
            };
            let parameter =
                if dice.chance(10) { add(dice) } else { *by_groups.entry(step.groups).or_insert_with(|| add(dice)) };
            all.counts.extend(parameter.map(|it| (number, it)));
            for (place, source) in step.sources.iter().enumerate() {
                if let (Source::Inline(words), true) = (source, dice.chance(frozen)) {
                    all.inline.insert((number, place), words.clone());
                }
            }
        }
        all.nodes = all.nest(case, 0..case.steps.len(), &case.repeats, dice, switched.max(10));
        all
    }

    fn count(&mut self, most: u32) -> usize {
        self.bounds.push(([most, 1, 1], true));
        self.bounds.len() - 1
    }

    fn nest<P>(
        &mut self,
        case: &Case<P>,
        steps: Range<usize>,
        repeats: &[Repeat],
        dice: &mut Dice,
        chance: u32,
    ) -> Vec<Node> {
        if let [Repeat { steps: inside, most, condition }, inner @ ..] = repeats {
            let mut all = self.nest(case, steps.start..inside.start, &[], dice, chance);
            let (body, count) =
                (self.nest(case, inside.clone(), inner, dice, chance), dice.chance(30).then(|| self.count(*most)));
            let mut repeat = Node::Repeat { most: *most, count, condition: Some(*condition), body };
            if dice.chance(chance) {
                repeat = Node::Repeat { most: 1, count: Some(self.count(1)), condition: None, body: vec![repeat] };
            }
            all.push(repeat);
            all.extend(self.nest(case, inside.end..steps.end, &[], dice, chance));
            return all;
        }
        let (mut all, mut start) = (Vec::new(), steps.start);
        while start < steps.end {
            let length = (start..steps.end).take_while(|&it| !matches!(case.steps[it], Step::Read { .. })).count();
            let end = start + length.min(dice.pick(&[1, 2, 3, 6, 12, 40]));
            if end > start && dice.chance(chance) {
                let (most, body) = (dice.pick(&[1, 1, 1, 3]), self.nest(case, start..end, &[], dice, chance / 4));
                all.push(Node::Repeat { most, count: Some(self.count(most)), condition: None, body });
            } else {
                all.extend((start..end.max(start + 1)).map(Node::Step));
            }
            start = end.max(start + 1);
        }
        all
    }

    /// Whether a binding or a fill of a span is recorded as the rest of its buffer.
    pub fn is_open(&self, span: Span) -> bool {
        self.is_bold && span.length >= LEAST_OPEN && span.words().end == self.lengths[span.buffer]
    }

    pub fn first_setting(&self) -> Setting {
        let whole = |&buffer: &usize| (buffer, Span { buffer, start: 0, length: self.lengths[buffer] });
        Setting {
            places: self.moving.keys().map(whole).collect(),
            counts: self
                .bounds
                .iter()
                .map(|&(most, is_repeat)| if is_repeat { [most[0].min(1), 1, 1] } else { most })
                .collect(),
            inline: self.inline.clone(),
            lengths: self.lengths.clone(),
        }
    }

    /// Changes some of the values. `scratch` says which buffers no parameter may be given.
    pub fn next_setting(&self, old: &Setting, scratch: &[bool], dice: &mut Dice) -> Setting {
        let (mut new, chance) = (old.clone(), dice.pick(&[15, 50]));
        for (&buffer, &Moving { spare, may_shrink, least }) in &self.moving {
            let full = self.lengths[buffer];
            let length = if may_shrink && dice.chance(60) { least + dice.below(full - least + 1) } else { full };
            let other =
                Some(dice.below(scratch.len())).filter(|&it| self.is_bold && !scratch[it] && old.lengths[it] >= length);
            let (buffer_now, start) = match other.filter(|_| dice.chance(8)) {
                Some(other) => (other, 0),
                None => dice.pick(&[(buffer, 0), (spare, 0), (spare, self.lengths[spare] / 2)]),
            };
            if dice.chance(chance) {
                new.places.insert(buffer, Span { buffer: buffer_now, start, length });
            }
        }
        for (counts, &(most, is_repeat)) in new.counts.iter_mut().zip(&self.bounds) {
            let drawn =
                [0, 1, 2].map(|axis| dice.between(u32::from(axis > 0 || !is_repeat && most[0] > 8), most[axis]));
            *counts = if dice.chance(chance) { dice.pick(&[most, drawn, drawn]) } else { *counts };
        }
        for words in new.inline.values_mut().filter(|words| self.is_bold && !words.is_empty()) {
            let place = dice.below(words.len());
            words[place] = if dice.chance(chance) { words[place] ^ 1 << dice.below(3) } else { words[place] };
        }
        if self.is_bold && dice.chance(10) {
            let buffer = dice.below(new.lengths.len());
            new.lengths[buffer] += dice.below(40);
        }
        new
    }

    /// Where a span is under a setting. A binding or a fill `may_be_open`.
    pub fn place(&self, span: Span, may_be_open: bool, setting: &Setting) -> Span {
        let whole = Span { buffer: span.buffer, start: 0, length: setting.lengths[span.buffer] };
        let place = setting.places.get(&span.buffer).copied().unwrap_or(whole);
        place.part(span.start, if may_be_open && self.is_open(span) { place.length - span.start } else { span.length })
    }

    /// One of the case's steps as it would be recorded with a setting's values.
    pub fn concrete<P: Clone>(&self, case: &Case<P>, number: usize, setting: &Setting) -> Step<P> {
        let place = |span, may_be_open| self.place(span, may_be_open, setting);
        match case.steps[number].clone() {
            Step::Copy { to, from } => Step::Copy { to: place(to, false), from: place(from, false) },
            Step::Fill { to, word } => Step::Fill { to: place(to, true), word },
            Step::Read { buffer, bytes } => {
                let Span { buffer, start, .. } = place(Span { buffer, start: 0, length: 0 }, false);
                Step::Read { buffer, bytes: 4 * start + bytes.start..4 * start + bytes.end }
            }
            Step::Dispatch(mut step) => {
                for (index, source) in step.sources.iter_mut().enumerate() {
                    match source {
                        Source::Span(span) => *span = place(*span, true),
                        Source::Inline(words) => *words = setting.inline.get(&(number, index)).unwrap_or(words).clone(),
                    }
                }
                step.groups = self.counts.get(&number).map_or(step.groups, |&it| setting.counts[it]);
                step.indirect = step.indirect.map(|span| place(span, false));
                Step::Dispatch(step)
            }
        }
    }
}
