//! The transitive closure of a graph of tagged items: for each item, the tags of all that can reach it.
//!
//! [`Closure::seeded`] checks the input and numbers the tags. Propagation then fills in the bit matrix.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::check_count;
use super::scratch::{Array, Scratch, with_scratch};
use crate::error::{Result, bail};
use crate::reserve::{Reserve, out_of_memory, try_list_of};

/// Says that item `from` is upstream of item `to`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Edge {
    /// The index of the item that data comes from.
    pub from: u32,
    /// The index of the item that it goes to.
    pub to: u32,
}

/// Each item's set of upstream tags, which includes its own.
#[derive(Debug)]
pub struct Closure {
    items: usize,
    /// The distinct tags, rising.
    tags: Vec<u64>,
    /// A row of [`Self::row_words`] for each item. Bit `n % 32` of a row's word `n / 32` stands for `tags[n]`.
    matrix: Vec<u32>,
}

impl Closure {
    /// Closes the graph on the CPU. Item n has the tag `tags[n]`. Items may share tags, and edges may form cycles.
    pub fn new(tags: &[u64], edges: &[Edge]) -> Result<Self> {
        let mut closure = Self::seeded(tags, edges)?;
        let words = closure.row_words();
        let merge = |from: u32, to: u32| {
            let rows = [from, to].map(|item| item as usize * words..(item as usize + 1) * words);
            // An item's own row is the only one that overlaps it.
            if let Ok([from, to]) = closure.matrix.get_disjoint_mut(rows) {
                to.iter_mut().zip(from).for_each(|(to, from)| *to |= *from);
            }
        };
        with_scratch(&SCRATCH, |scratch| walk(tags.len(), edges, scratch, merge))?;
        Ok(closure)
    }

    /// The rows to merge into others, in an order that closes the seeded matrix in one sweep.
    pub(crate) fn merges(&self, edges: &[Edge]) -> Result<Vec<Edge>> {
        let mut all = Vec::new();
        all.room_for(edges.len() + self.items, "ordering the edges")?;
        let merge = |from, to| all.extend((from != to).then_some(Edge { from, to }));
        with_scratch(&SCRATCH, |scratch| walk(self.items, edges, scratch, merge))?;
        Ok(all)
    }

    /// Checks a graph, and gives the matrix in which each item has only its own tag.
    pub(crate) fn seeded(tags: &[u64], edges: &[Edge]) -> Result<Self> {
        let items = tags.len();
        check_count(items, "items")?;
        check_count(edges.len(), "edges")?;
        if let Some(index) = edges.iter().position(|edge| edge.from.max(edge.to) as usize >= items) {
            let Edge { from, to } = edges[index];
            bail!(
                Argument,
                "edge {index} goes from item {from} to item {to}, but there are {items}; count items from 0"
            );
        }
        let mut distinct = try_list_of(tags.iter().copied(), "numbering the tags")?;
        distinct.sort_unstable();
        distinct.dedup();

        let mut closure = Self { items, tags: distinct, matrix: Vec::new() };
        let words = items as u128 * closure.row_words() as u128;
        let matrix = usize::try_from(words).ok().and_then(|words| bytemuck::try_zeroed_vec(words).ok());
        closure.matrix = matrix.ok_or_else(|| {
            out_of_memory::<u32>(words, &format!("a matrix of {items} items by {} distinct tags", closure.tags.len()))
        })?;
        for (item, tag) in tags.iter().enumerate() {
            let number = closure.tags.partition_point(|other| other < tag);
            let word = item * closure.row_words() + number / 32;
            closure.matrix[word] = 1 << (number % 32);
        }
        Ok(closure)
    }

    pub(crate) fn row_words(&self) -> usize {
        self.tags.len().div_ceil(32)
    }

    /// The rows, one after another, for a propagation to fill in.
    pub(crate) fn matrix_mut(&mut self) -> &mut [u32] {
        &mut self.matrix
    }

    /// The tags of `item` and of all that is upstream of it, rising, each once.
    pub fn tags(&self, item: u32) -> Result<impl Iterator<Item = u64> + Clone> {
        if item as usize >= self.items {
            bail!(Argument, "there is no item {item} among the closure's {}; count items from 0", self.items);
        }
        let row = &self.matrix[item as usize * self.row_words()..][..self.row_words()];
        Ok(row.iter().zip(self.tags.chunks(32)).flat_map(|(&word, tags)| super::bits(word.into()).map(|bit| tags[bit])))
    }
}

#[derive(Default)]
struct Walk {
    nodes: Array<Node>,
    earlier_edge: Array<u32>,
    open: Array<u32>,
}

impl Scratch for Walk {
    fn bytes(&self) -> usize {
        self.nodes.bytes() + self.earlier_edge.bytes() + self.open.bytes()
    }
}

thread_local! {
    static SCRATCH: Cell<Walk> = Cell::default();
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Node {
    /// The next edge into the item that the walk has to follow.
    edge: u32,
    /// The item that the walk came from.
    parent: u32,
    /// Its place among the open items, which are those visited whose component is not finished.
    place: u32,
    /// The lowest place that it is known to reach, or `NONE` once its component is finished.
    lowest: u32,
}

/// Tarjan's walk for strongly connected components, against the edges and without recursion. Each edge merges one row
/// into another, so a component's first item ends up with the whole set, which the others then take.
fn walk(items: usize, edges: &[Edge], scratch: &mut Walk, mut merge: impl FnMut(u32, u32)) -> Result<()> {
    let what = "walking the graph";
    let nodes = scratch.nodes.filled(items, Node { edge: NONE, parent: NONE, place: NONE, lowest: NONE }, what)?;
    let (earlier_edge, open) = (scratch.earlier_edge.take(edges.len(), what)?, scratch.open.take(items, what)?);
    for (index, edge) in edges.iter().enumerate() {
        earlier_edge[index] = std::mem::replace(&mut nodes[edge.to as usize].edge, index as u32);
    }

    let mut open_count = 0;
    for start in 0..items as u32 {
        let mut item = if nodes[start as usize].place == NONE { start } else { NONE };
        while item != NONE {
            let node = &mut nodes[item as usize];
            if node.place == NONE {
                (node.place, node.lowest, open[open_count as usize]) = (open_count, open_count, item);
                open_count += 1;
            }
            let Node { edge, parent, place, lowest } = *node;
            if edge == NONE {
                if lowest == place {
                    for &member in &open[place as usize..open_count as usize] {
                        merge(item, member);
                        nodes[member as usize].lowest = NONE;
                    }
                    open_count = place;
                }
                item = parent;
                continue;
            }
            let from = edges[edge as usize].from;
            let source = &mut nodes[from as usize];
            if source.place == NONE {
                // The walk meets this edge again when it comes back.
                (source.parent, item) = (item, from);
            } else {
                nodes[item as usize].lowest = lowest.min(source.lowest);
                nodes[item as usize].edge = earlier_edge[edge as usize];
                merge(from, item);
            }
        }
    }
    Ok(())
}
