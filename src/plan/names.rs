//! Names many steps in few words: by what they are and by their labels, with their numbers as ranges.

use crate::order::Order;
use std::fmt;

use rustc_hash::FxHashMap;

use super::recording::{Recording, Step};

/// The most entries of a list that a text spells out.
const MOST_LISTED: usize = 8;

/// Joins the first few of `all` with commas, and counts the rest.
pub fn listed<T: fmt::Display>(all: impl IntoIterator<Item = T>) -> String {
    let mut all = all.into_iter();
    let text = all.by_ref().take(MOST_LISTED).map(|entry| entry.to_string()).collect::<Vec<_>>().join(", ");
    match all.count() {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}

/// A count with its noun.
pub fn counted(count: u64, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

/// A label in quotes, on one line.
pub fn quoted(label: &str) -> String {
    let mut text = String::from('"');
    label.chars().for_each(|c| if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) });
    text + "\""
}

/// What a step is, and its label. That is empty for a copy, a fill or a read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name<'a> {
    pub kind: &'static str,
    pub label: &'a str,
}

impl<'a> Name<'a> {
    pub fn of(recording: &'a Recording, step: &Step) -> Self {
        match step {
            Step::Dispatch(dispatch) => Self { kind: "dispatch", label: recording.label(dispatch.label) },
            Step::Repeat { label, .. } => Self { kind: "repeat", label: recording.label(*label) },
            Step::Copy { .. } => Self::unlabelled("copy"),
            Step::Fill { .. } => Self::unlabelled("fill"),
            Step::Read { .. } => Self::unlabelled("read"),
        }
    }

    pub fn unlabelled(kind: &'static str) -> Self {
        Self { kind, label: "" }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.label.is_empty() { f.write_str(self.kind) } else { write!(f, "{} {}", self.kind, quoted(self.label)) }
    }
}

/// The numbers from `first` to `last`, `stride` apart.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub first: u32,
    pub last: u32,
    pub stride: u32,
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { first, last, .. } if first == last => write!(f, "{first}"),
            Self { first, last, stride: 1 } => write!(f, "{first}-{last}"),
            Self { first, last, stride } => write!(f, "{first}-{last} by {stride}"),
        }
    }
}

/// A set of step numbers.
pub struct Numbers(pub Vec<Stretch>);

impl Numbers {
    pub fn new(numbers: &[u32]) -> Self {
        let mut numbers = numbers.to_vec();
        numbers.order();
        numbers.dedup();
        let (mut stretches, mut rest) = (Vec::new(), numbers.as_slice());
        while let [first, ..] = *rest {
            let stride = rest.get(1).map_or(1, |second| second - first);
            let further = rest.windows(2).take_while(|pair| pair[1] - pair[0] == stride).count();
            let (further, stride) = if further > 1 || stride == 1 { (further, stride) } else { (0, 1) };
            stretches.push(Stretch { first, last: rest[further], stride });
            rest = &rest[further + 1..];
        }
        Self(stretches)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|it| (it.first..=it.last).step_by(it.stride as usize))
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one = matches!(self.0[..], [only] if only.first == only.last);
        write!(f, "{} {}", if one { "step" } else { "steps" }, listed(&self.0))
    }
}

/// The steps that have one name.
pub struct NamedSteps<'a> {
    pub name: Name<'a>,
    pub numbers: Numbers,
}

impl<'a> NamedSteps<'a> {
    /// Sorts steps by their names, which keep the order in which they first come.
    pub fn group(steps: impl IntoIterator<Item = (u32, Name<'a>)>) -> Vec<Self> {
        let (mut places, mut all) = (FxHashMap::default(), Vec::<(Name, Vec<u32>)>::new());
        for (step, name) in steps {
            let place = *places.entry(name).or_insert_with(|| {
                all.push((name, Vec::new()));
                all.len() - 1
            });
            all[place].1.push(step);
        }
        all.into_iter().map(|(name, steps)| Self { name, numbers: Numbers::new(&steps) }).collect()
    }

    pub fn of(recording: &'a Recording, steps: impl IntoIterator<Item = u32>) -> Vec<Self> {
        Self::group(steps.into_iter().map(|step| (step, Name::of(recording, &recording.steps[step as usize]))))
    }
}

impl fmt::Display for NamedSteps<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.numbers, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_become_few_words() {
        let text = |numbers: &[u32]| Numbers::new(numbers).to_string();
        assert_eq!(text(&[4, 4]), "step 4");
        assert_eq!(text(&[9, 0, 5, 6, 7, 12, 15, 40]), "steps 0, 5-7, 9-15 by 3, 40");
        assert_eq!(text(&Vec::from_iter((1..=20).map(|n| n * n))), "steps 1, 4, 9, 16, 25, 36, 49, 64 and 12 more");
    }
}
