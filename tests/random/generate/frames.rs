//! Draws what the host does between frames.

use super::Dice;
use super::world::World;
use crate::case::{Frame, HostWrite, Span};

pub fn draw(dice: &mut Dice, world: &World) -> Vec<Frame> {
    let count = dice.between(2, 4);
    let frame = |number| {
        let mut frame = Frame { wait: dice.chance(50), ..Frame::default() };
        // The first frame's writes come after planning, too.
        let writes = if number == 0 && dice.chance(70) { 0 } else { dice.below(3 + world.islands.len()) };
        for _ in 0..writes {
            let list = if dice.chance(50) { &mut frame.before } else { &mut frame.with };
            list.extend(Some(write(dice, world)).filter(|write| !world.scratch[write.buffer]));
        }
        frame
    };
    (0..count).map(frame).collect()
}

fn write(dice: &mut Dice, world: &World) -> HostWrite {
    let island = &world.islands[dice.below(world.islands.len())];
    let words = |to: Span, words: &[u32]| HostWrite {
        buffer: to.buffer,
        offset: to.bytes().start,
        bytes: bytemuck::cast_slice(words).to_vec(),
    };
    let uniforms = island.uniforms[usize::from(dice.chance(25))];
    let (word, value) = island.tweak(dice);
    match dice.below(12) {
        0..=3 => words(uniforms.part(word, 1), &[value]),
        4 => HostWrite { bytes: vec![value as u8], ..words(uniforms.part(word, 1), &[]) },
        5 | 6 => {
            let mut params = island.params;
            params[word] = value;
            words(uniforms, &params)
        }
        7 => words(uniforms, &island.params),
        8 => {
            let mut counts = island.grid;
            counts[dice.pick(&[0, 0, 0, 1, 2])] = dice.between(0, island.grid[0] + 1);
            words(island.counts, &counts)
        }
        _ => {
            let array = dice.pick(&island.arrays);
            let skip = dice.below(4 * array.length);
            let length = 1 + dice.below((4 * array.length - skip).min(40));
            let bytes = (0..length).map(|_| dice.word() as u8).collect();
            HostWrite { buffer: array.buffer, offset: array.bytes().start + skip, bytes }
        }
    }
}
