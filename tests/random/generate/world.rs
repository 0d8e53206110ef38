//! Lays out a case's buffers: islands of different sizes, each with its arrays, uniforms and indirect counts.

use super::Dice;
use super::script::Script;
use crate::case::Span;

/// The words of a kernel's `params`.
pub type Params = [u32; 8];

const PITCH: usize = 3;
const COUNT: usize = 4;
pub const OFFSET: usize = 5;
pub const STRIDE: usize = 6;
const SALT: usize = 7;

pub struct Island {
    pub extent: [u32; 3],
    /// See [`super::family::Family::grid`].
    pub spread: u32,
    /// The grid of the script's own family.
    pub grid: [u32; 3],
    /// Uniforms under which a family's kernels agree.
    pub params: Params,
    pub arrays: [Span; 4],
    /// Two copies of the uniforms, so that stages can come to disagree. Most use the first.
    pub uniforms: [Span; 2],
    pub counts: Span,
}

pub struct World {
    pub buffers: Vec<Vec<u32>>,
    /// One for each buffer.
    pub scratch: Vec<bool>,
    pub islands: Vec<Island>,
    /// The chance in percent that any one range, grid or uniform of a step is off.
    pub mischief: u32,
}

impl Island {
    /// Picks a word of the uniforms, and another value for it.
    pub fn tweak(&self, dice: &mut Dice) -> (usize, u32) {
        let word = dice.pick(&[0, 0, 1, 2, PITCH, PITCH, COUNT, COUNT, OFFSET, OFFSET, OFFSET, STRIDE, STRIDE, SALT]);
        let usual = self.params[word];
        let value = match word {
            OFFSET => dice.pick(&[1, 1, 2, u32::MAX, self.extent[0], 1 << 31]),
            STRIDE => dice.pick(&[0, 2, 2, 3, 1 << 31, (1 << 31) + 1, u32::MAX]),
            SALT => dice.word(),
            _ if dice.chance(10) => dice.pick(&[0, 1 << 31, u32::MAX]),
            _ => dice.pick(&[usual - 1, usual + 1, usual + 3, usual / 2]),
        };
        (word, value)
    }
}

impl World {
    pub fn new(dice: &mut Dice, script: &Script) -> Self {
        let buffers = vec![Vec::new(); dice.pick(&[1, 2, 3, 5, 8])];
        let mut world = Self {
            scratch: vec![false; buffers.len()],
            buffers,
            islands: vec![],
            mischief: dice.pick(&[0, 0, 3, 6, 15]),
        };
        // The last of the shared buffers may be scratch too, with whatever comes to lie in it.
        world.scratch[1..].last_mut().into_iter().for_each(|last| *last = script.scratch > 0 && dice.chance(25));
        for _ in 0..script.islands {
            let island = world.island(dice, script);
            world.islands.push(island);
        }
        for buffer in &mut world.buffers {
            let margin = dice.below(9) + 2_usize.saturating_sub(buffer.len());
            buffer.extend((0..margin).map(|_| dice.word()));
        }
        world
    }

    fn island(&mut self, dice: &mut Dice, script: &Script) -> Island {
        let family = script.home;
        let large = script.islands <= 2 && dice.chance(5);
        let most = if large { 3000 } else { dice.pick(&[8, 40, 70, 150, 300]) };
        let depth = if family.axes() == 3 { dice.between(1, 5) } else { 1 };
        let height = if family.axes() == 1 && dice.chance(50) { 1 } else { dice.between(1, (most / depth).isqrt()) };
        let mut extent = [dice.between(1, most / depth / height), height, depth];
        if dice.chance(15) {
            extent[0] = extent[0].next_multiple_of(family.size[0].min(64));
        }
        let [width, height, depth] = extent;
        let pitch = if family.axes() > 1 && dice.chance(25) { width + dice.between(1, 3) } else { width };
        let params = [width, height, depth, pitch, width * height * depth, 0, 1, dice.word()];
        let spread = dice.between(1, 3);
        let grid = family.grid(extent, spread);

        let length = (pitch * height * depth) as usize * family.element.stride();
        let arrays = [0, 1, 2, 3].map(|role| {
            let mask = dice.pick(&[u32::MAX, u32::MAX, u32::MAX, 15, 0]);
            let words: Vec<_> = (0..length).map(|_| dice.word() & mask).collect();
            let alignment = if dice.chance(60) { 4 } else { family.element.alignment() };
            if script.scratch >> role & 1 == 0 {
                return self.place(dice, &words, alignment, 25);
            }
            self.buffers.push(words);
            self.scratch.push(true);
            Span { buffer: self.buffers.len() - 1, start: 0, length }
        });
        let uniforms = [(); 2].map(|()| self.place(dice, &params, 4, 50));
        Island { extent, spread, grid, params, arrays, uniforms, counts: self.place(dice, &grid, 1, 50) }
    }

    /// Puts words after what a buffer holds already, or with the chance `alone`, into a new buffer.
    fn place(&mut self, dice: &mut Dice, words: &[u32], alignment: usize, alone: u32) -> Span {
        let mut buffer = dice.below(self.buffers.len());
        // Few things land in a scratch buffer by chance, since they would be zeros.
        if self.scratch[buffer] && dice.chance(70) {
            buffer = 0;
        }
        if self.buffers.len() > 1 && dice.chance(alone) {
            buffer = self.buffers.len();
            self.buffers.push(Vec::new());
            self.scratch.push(false);
        }
        let contents = &mut self.buffers[buffer];
        let start = (contents.len() + dice.pick(&[0, 0, 1, 5])).next_multiple_of(alignment);
        contents.resize_with(start, || dice.word());
        contents.extend(words);
        Span { buffer, start, length: words.len() }
    }
}
