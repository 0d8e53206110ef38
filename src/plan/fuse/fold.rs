//! Finds the repeats in a sequence, so that a megakernel's code does not grow with a solver's iterations.

use super::WHAT;
use crate::reserve::Grow;

/// The longest run of stages that is looked for.
const LONGEST_PERIOD: usize = 24;

/// `length` items from `start` on, which the sequence has `turns` times in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub start: usize,
    pub length: usize,
    pub turns: usize,
}

/// Appends runs that cover `0..count`, greedily: at each place, the repeat that saves the most. What does not
/// repeat comes as runs of one item.
pub fn fold(count: usize, same: impl Fn(usize, usize) -> bool, runs: &mut Vec<Run>) {
    let mut start = 0;
    while start < count {
        let mut best = Run { start, length: 1, turns: 1 };
        for length in 1..=LONGEST_PERIOD.min((count - start) / 2) {
            // A multiple of the best period does no better, if that one has already covered it twice.
            if length.is_multiple_of(best.length) && 2 * length <= best.length * best.turns {
                continue;
            }
            let matching = (start + length..count).take_while(|&at| same(at - length, at)).count();
            if matching / length * length > (best.turns - 1) * best.length {
                best = Run { start, length, turns: 1 + matching / length };
            }
        }
        runs.add(best, WHAT);
        start += best.length * best.turns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(text: &str) -> String {
        let mut runs = Vec::new();
        fold(text.len(), |a, b| text[a..=a] == text[b..=b], &mut runs);
        assert_eq!(runs.iter().map(|run| text[run.start..][..run.length].repeat(run.turns)).collect::<String>(), text);
        runs.iter().map(|run| format!("{}{} ", &text[run.start..][..run.length], run.turns)).collect()
    }

    #[test]
    fn repeats_become_loops() {
        assert_eq!(folded("pabababaq"), "p1 ab3 a1 q1 ");
        assert_eq!(folded("aabaabaab"), "aab3 ");
        assert_eq!(folded(&"a".repeat(1000)), "a1000 ");
    }
}
