//! Draws a script: the steps that each island of a case goes through, without sizes or ranges.

use super::Dice;
use super::family::{FAMILIES_PER_BLOCK, Family};
use super::kernels::KERNELS_PER_FAMILY;

const MAX_STEPS: usize = 30;

/// Which of an island's four arrays play the parts of a kernel's `dst`, `out`, `src` and `aux`.
pub type Roles = [usize; 4];

#[derive(Clone, Copy)]
pub struct Stage {
    pub family: usize,
    pub kernel: usize,
    pub roles: Roles,
    pub inline_params: bool,
    pub indirect: bool,
}

#[derive(Clone, Copy)]
pub enum Line {
    Stage(Stage),
    Copy {
        to: usize,
        from: usize,
    },
    Fill(usize),
    Read(usize),
    /// Changes a word of the island's uniforms on the device, perhaps using this array.
    SetParam(usize),
    /// The same for its indirect counts.
    SetCount(usize),
}

pub struct Script {
    /// The family that most stages are of.
    pub home: Family,
    pub islands: usize,
    /// Whether some of its steps go into a repeat.
    pub repeats: bool,
    /// A bit for each of an island's arrays that is a scratch buffer.
    pub scratch: u32,
    pub lines: Vec<Line>,
    /// Indices into `lines`.
    pub order: Vec<usize>,
}

struct Author {
    dice: Dice,
    script: Script,
    home: usize,
    roles: Roles,
    inline_share: u32,
    /// Whether every stage is indirect. No megakernel can take those, so they are left to chains.
    all_indirect: bool,
}

impl Script {
    pub fn new(block: u64, number: u64) -> Self {
        let mut dice = Dice::new(("script", block, number));
        let (home, islands) = (dice.below(FAMILIES_PER_BLOCK), dice.pick(&[1, 1, 1, 1, 2, 2, 3, 5]));
        let scratch = if number % 3 == 2 { Dice::new(("scratch", block, number)).between(1, 14) } else { 0 };
        let script = Self {
            home: Family::new(block, home),
            islands,
            repeats: dice.chance(15),
            scratch,
            lines: vec![],
            order: vec![],
        };
        let (inline_share, length) = (dice.pick(&[0, 0, 30, 100]), dice.pick(&[2, 3, 4, 6, 9, 14]));
        let all_indirect = dice.chance(35);
        let mut author = Author { dice, script, home, roles: [0, 1, 2, 3], inline_share, all_indirect };
        while author.script.order.len() < length {
            match author.dice.below(10) {
                0..=5 => author.chain(),
                6 | 7 => author.ping_pong(),
                _ => author.medley(),
            }
        }
        author.script.order.truncate(MAX_STEPS / islands - 1);
        if author.dice.chance(60) {
            author.add(Line::Read(author.roles[0]));
        }
        author.script
    }
}

impl Author {
    fn add(&mut self, line: Line) {
        self.script.order.push(self.script.lines.len());
        self.script.lines.push(line);
    }

    /// As a rule, a stage reads what the one before wrote, or writes what it read, or both.
    fn stage(&mut self, family: usize) -> Stage {
        let [dst, out, src, aux] = self.roles;
        self.roles = match self.dice.below(10) {
            0..=2 => [src, out, dst, aux],
            3 | 4 => [aux, src, dst, out],
            5 => [out, aux, dst, src],
            6 => [src, dst, out, aux],
            7 => [dst, src, out, aux],
            8 => [src, out, aux, dst],
            _ => self.roles,
        };
        let (kernel, indirect) = (self.dice.below(KERNELS_PER_FAMILY), self.dice.chance(6));
        if indirect && self.dice.chance(50) {
            self.add(Line::SetCount(dst));
        }
        let indirect = indirect || self.all_indirect;
        Stage { family, kernel, roles: self.roles, inline_params: self.dice.chance(self.inline_share), indirect }
    }

    /// With this chance, adds a step that is no stage. It often hides or reveals what the last stage wrote.
    fn transfer(&mut self, percent: u32) {
        let array = if self.dice.chance(50) { self.roles[0] } else { self.dice.below(4) };
        let other = (array + 1 + self.dice.below(3)) % 4;
        let line = match self.dice.below(10) {
            _ if !self.dice.chance(percent) => return,
            0 | 1 => Line::Copy { to: array, from: other },
            2 => Line::Copy { to: other, from: array },
            3 | 4 => Line::Fill(array),
            5 | 6 => Line::SetParam(array),
            _ => Line::Read(array),
        };
        self.add(line);
        self.transfer(25);
    }

    fn chain(&mut self) {
        for _ in 0..self.dice.between(2, 5) {
            let stage = self.stage(self.home);
            self.add(Line::Stage(stage));
            self.transfer(14);
        }
    }

    /// Repeats a few steps, and may stop or swerve partway through a round.
    fn ping_pong(&mut self) {
        let (start, there) = (self.script.order.len(), self.stage(self.home));
        let [dst, out, src, aux] = there.roles;
        let kernel = if self.dice.chance(70) { there.kernel } else { self.dice.below(KERNELS_PER_FAMILY) };
        self.add(Line::Stage(there));
        self.transfer(12);
        match self.dice.below(6) {
            0 => {}
            1 => self.add(Line::Copy { to: src, from: dst }),
            _ => self.add(Line::Stage(Stage { kernel, roles: [src, out, dst, aux], ..there })),
        }
        self.transfer(12);
        let round = self.script.order[start..].to_vec();
        for &line in round.iter().cycle().take(round.len() + self.dice.below(5 * round.len())) {
            if self.dice.chance(5) {
                // The line again, but with ranges and uniforms of its own.
                self.add(self.script.lines[line]);
            } else {
                self.script.order.push(line);
            }
        }
    }

    /// Stages of any shapes.
    fn medley(&mut self) {
        for _ in 0..self.dice.between(1, 4) {
            let family = self.dice.below(FAMILIES_PER_BLOCK);
            let stage = self.stage(family);
            self.add(Line::Stage(stage));
            self.transfer(30);
        }
    }
}
