//! Folds repetition: the launches of one program are described once, and so are repeats that are alike.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::times::LaunchTime;
use super::{DeviceFacts, Entry, Facts, Id};
use crate::kernel::Body;
use crate::plan::names::NamedSteps;

/// Launches or repeats that are alike, in one subgraph. The bodies of repeats that are alike are folded together.
pub struct Fold<'e> {
    /// Its subgraph's place in the explanation.
    pub part: usize,
    pub first: &'e Entry<'e>,
    pub others: Vec<&'e Entry<'e>>,
    /// The fold of the repeats that they are directly inside, and how deep that is.
    pub inside: Option<usize>,
    pub depth: usize,
    /// The folds that have something which one of them directly follows.
    pub after: BTreeSet<usize>,
    /// That of all its launches. A repeat has none of its own.
    pub time: LaunchTime,
}

impl<'e> Fold<'e> {
    pub fn all(&self) -> impl Iterator<Item = &'e Entry<'e>> {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }

    /// The steps of all but the first.
    pub fn other_steps(&self) -> Vec<NamedSteps<'e>> {
        let each = |it: &'e NamedSteps<'e>| it.numbers.iter().map(|step| (step, it.name));
        NamedSteps::group(self.others.iter().flat_map(|entry| entry.facts.steps()).flat_map(each))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Likeness<'e> {
    /// The kind, and the program's body.
    Launch(&'static str, &'e Body),
    /// The most turns, and the bodies of the programs that are directly inside it.
    Repeat(u32, Vec<&'e Body>),
}

#[derive(Default)]
pub struct Folds<'e> {
    /// In the order of their first entries, so the folds of a body may come long after that of its repeat.
    pub list: Vec<Fold<'e>>,
    places: FxHashMap<(usize, Option<usize>, Likeness<'e>), usize>,
    /// Their places, by their subgraph and the fold that they are directly inside.
    children: FxHashMap<(usize, Option<usize>), Vec<usize>>,
    of_entries: FxHashMap<Id, usize>,
}

impl<'e> Folds<'e> {
    pub fn new(parts: &'e [DeviceFacts<'e>]) -> Self {
        let mut folds = Self::default();
        parts.iter().enumerate().for_each(|(part, facts)| folds.add(part, None, &facts.entries));
        folds
    }

    /// The place of the fold that has a launch or a repeat.
    pub fn of(&self, id: Id) -> usize {
        self.of_entries[&id]
    }

    /// Those of a subgraph that are directly inside a fold of repeats, or inside none, with their places.
    pub fn inside(&self, part: usize, inside: Option<usize>) -> impl Iterator<Item = (usize, &Fold<'e>)> {
        self.children.get(&(part, inside)).into_iter().flatten().map(|&place| (place, &self.list[place]))
    }

    fn add(&mut self, part: usize, inside: Option<usize>, entries: &'e [Entry<'e>]) {
        let mut joins = FxHashMap::<Id, BTreeSet<usize>>::default();
        for entry in entries {
            let mut after = BTreeSet::new();
            for earlier in &entry.after {
                match joins.get(earlier) {
                    Some(behind) => after.extend(behind),
                    None => _ = after.insert(self.of(*earlier)),
                }
            }
            let (likeness, time) = match &entry.facts {
                Facts::Join => {
                    joins.insert(entry.id, after);
                    continue;
                }
                Facts::Launch(it) => (Likeness::Launch(it.kind, &it.recipe.body), it.time),
                Facts::Repeat { most, body, .. } => {
                    let program = |it: &'e Entry<'e>| {
                        if let Facts::Launch(it) = &it.facts { Some(&*it.recipe.body) } else { None }
                    };
                    (Likeness::Repeat(*most, body.iter().filter_map(program).collect()), LaunchTime::default())
                }
            };
            let place = *self.places.entry((part, inside, likeness)).or_insert(self.list.len());
            let depth = inside.map_or(0, |it| self.list[it].depth + 1);
            match self.list.get_mut(place) {
                None => {
                    self.list.push(Fold { part, first: entry, others: Vec::new(), inside, depth, after, time });
                    self.children.entry((part, inside)).or_default().push(place);
                }
                Some(fold) => {
                    fold.others.push(entry);
                    fold.after.extend(after);
                    fold.time = fold.time + time;
                }
            }
            self.of_entries.insert(entry.id, place);
            if let Facts::Repeat { body, .. } = &entry.facts {
                self.add(part, Some(place), body);
            }
        }
    }
}
