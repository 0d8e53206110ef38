//! Lays a launch graph out as commands, with a barrier only where a launch depends on an earlier one.
//!
//! A barrier holds up all later launches, not only those that need it. So the launches are sorted into *levels*: each is
//! one level after the latest that it depends on. That takes the fewest barriers that any order could.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::api::{Api, Barrier};
use super::bind::{Context, Pipeline};
use super::command::{Action, Command, Dispatch};
use crate::backend::{Grid, Heap, Launch, Node, Replay, Timestamps, Window, Work};
use crate::error::{Result, bail};
use crate::kernel::PARAM_ROW;
use crate::order::Order;

/// The most launches in one piece of a timed replay. Metal has room for no more pairs of timestamps.
const MOST_TIMED: usize = 2048;

pub struct Prepared<A: Api> {
    /// All are dispatches.
    pub commands: Vec<Command<A>>,
    /// The commands of each submission that it is cut into.
    pub pieces: Vec<Range<usize>>,
    /// The number of the first command that writes the output, or else of them all.
    pub fixed: usize,
    /// Whether it runs often enough for the commands before that one to be kept, and their command buffer in each piece.
    pub is_hot: AtomicBool,
    pub reusable: OnceLock<Vec<A::Commands>>,
    pub secondary: OnceLock<Vec<A::Commands>>,
    pub timing: Option<Timing<A>>,
}

pub struct Timing<A: Api> {
    pub queries: A::Queries,
    pub is_serial: bool,
    /// One for each command.
    pub stamped: Arc<Vec<Stamped>>,
    /// If it is serial, the first command of each program. A driver may put off compiling a program until its first dispatch, as
    /// lavapipe does. So in the first run these are dispatched without workgroups, before the first timestamp.
    pub warm_ups: Vec<usize>,
    pub has_run: AtomicBool,
}

/// What reading a command's timestamps takes.
pub struct Stamped {
    /// Its launch's number in the order in which they were listed.
    pub listed: u32,
    pub follows_barrier: bool,
}

fn writes_output(launch: &Launch) -> bool {
    launch.windows.iter().any(|window| matches!(window, Window::Output { .. }))
}

/// The level of each node. A join has the level that the launches after it can have.
fn levels(nodes: &[Node]) -> Vec<u32> {
    let step = |node: &Node| u32::from(node.work.launch().is_some());
    let mut levels = Vec::<u32>::with_capacity(nodes.len());
    for node in nodes {
        let ends = node.after.iter().map(|&earlier| levels[earlier as usize] + step(&nodes[earlier as usize]));
        levels.push(ends.max().unwrap_or(0));
    }
    // Launches that write the output are encoded anew for each submission, so they go as late as they can.
    let depth = nodes.iter().zip(&levels).map(|(node, level)| level + step(node)).max().unwrap_or(0);
    let mut limits = vec![depth; nodes.len()];
    for (index, node) in nodes.iter().enumerate().rev() {
        if node.work.launch().is_none_or(writes_output) {
            levels[index] = limits[index] - step(node);
        }
        node.after.iter().for_each(|&earlier| limits[earlier as usize] = limits[earlier as usize].min(levels[index]));
    }
    levels
}

/// The launches in the order in which they are encoded, each with its level and its node's index.
fn order(nodes: Vec<Node>, is_serial: bool) -> Vec<(u32, Launch, usize)> {
    let levels = if is_serial { Vec::from_iter(0..nodes.len() as u32) } else { levels(&nodes) };
    let mut launches =
        Vec::from_iter(nodes.into_iter().map(|it| if let Work::Launch(it) = it.work { Some(it) } else { None }));
    let key = |(index, launch): (usize, &Option<Launch>)| {
        // A software device runs launches one by one. Turning each level round lets it show a missing dependency.
        Some((
            levels[index],
            writes_output(launch.as_ref()?),
            if cfg!(debug_assertions) { !index } else { index },
            index,
        ))
    };
    let mut keys = Vec::from_iter(launches.iter().enumerate().filter_map(key));
    keys.order();
    keys.into_iter().filter_map(|(level, .., index)| Some((level, launches[index].take()?, index))).collect()
}

/// Cuts launches of these durations into runs that last no longer than 1, or are one launch, and have at most so many.
fn cut(durations: impl ExactSizeIterator<Item = f32>, most: usize) -> Vec<Range<usize>> {
    let (mut pieces, mut start, mut used, count) = (Vec::new(), 0, 0.0, durations.len());
    for (index, duration) in durations.enumerate() {
        if index > start && (used + duration > 1.0 || index - start == most) {
            pieces.push(std::mem::replace(&mut start, index)..index);
            used = 0.0;
        }
        used += duration;
    }
    pieces.extend((start < count).then_some(start..count));
    pieces
}

/// The bytes of some launches' uniforms, and where each starts. Equal ones share their bytes, so that a card finds them
/// in its cache for constants.
fn uniforms<'l>(launches: impl Iterator<Item = &'l Launch>, alignment: u32) -> (Vec<u8>, Vec<u32>) {
    let (mut bytes, mut known) = (Vec::new(), FxHashMap::default());
    let place = |launch: &'l Launch| {
        *known.entry(&launch.params[..]).or_insert_with(|| {
            let (start, (header, row)) = (bytes.len(), launch.params.split_at(PARAM_ROW.min(launch.params.len())));
            [row, header].into_iter().for_each(|words| bytes.extend_from_slice(bytemuck::cast_slice(words)));
            bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
            start as u32
        })
    };
    let offsets = launches.map(place).collect();
    (bytes, offsets)
}

impl<A: Api> Prepared<A> {
    /// `upload` gives a heap that holds some bytes.
    pub fn new(context: &Context<A>, replay: Replay, upload: impl FnOnce(&[u8]) -> Result<Heap>) -> Result<Self> {
        if replay.nodes.iter().any(|node| matches!(node.work, Work::Loop(_))) {
            bail!(Internal, "a loop reached a device without loops");
        }
        let (is_timed, is_serial) = (replay.timestamps != Timestamps::None, replay.timestamps == Timestamps::Serial);
        let launches = order(replay.nodes, is_serial);
        let is_uniform = |launch: &Launch| !launch.pipeline.get::<Pipeline<A>>().has_immediates;
        let (bytes, offsets) = uniforms(
            launches.iter().map(|(_, launch, _)| launch).filter(|it| is_uniform(it)),
            context.traits.uniform_alignment,
        );
        let (params, mut offsets) = ((!bytes.is_empty()).then(|| upload(&bytes)).transpose()?, offsets.into_iter());

        let pieces = cut(launches.iter().map(|it| it.1.duration), if is_timed { MOST_TIMED } else { usize::MAX });
        let fixed = launches.iter().position(|(_, launch, _)| writes_output(launch)).unwrap_or(launches.len());
        let mut programs = FxHashSet::default();
        let warm_ups =
            (0..launches.len()).filter(|&index| is_serial && programs.insert(launches[index].1.pipeline.id()));
        let warm_ups = warm_ups.collect();
        let nodes = Vec::from_iter(launches.iter().filter(|_| is_timed).map(|it| it.2));

        let (mut commands, mut first, mut last_level) = (Vec::<Command<A>>::with_capacity(launches.len()), 0, None);
        // A barrier for indirect counts takes longer, so there is one only where some may have been written.
        let counts = |(_, launch, _): &(_, Launch, _)| {
            if let Grid::Indirect { heap, .. } = &launch.grid { Some(heap.raw.id()) } else { None }
        };
        let counts = FxHashSet::from_iter(launches.iter().filter_map(counts));
        let has_counts =
            |window: &Window| matches!(window, Window::Heap { heap, .. } if counts.contains(&heap.raw.id()));
        // The first and the last command that may have written some since such a barrier.
        let mut writers = None::<(usize, usize)>;
        for (level, launch, _) in launches {
            let is_first = last_level.replace(level) != Some(level) || context.traits.is_validated;
            let is_indirect = matches!(launch.grid, Grid::Indirect { .. });
            let params =
                params.as_ref().filter(|_| is_uniform(&launch)).and_then(|it| Some((it.clone(), offsets.next()?)));
            first = if is_first { commands.len() } else { first };
            if !counts.is_empty() && launch.windows.iter().any(has_counts) {
                writers = Some((writers.map_or(commands.len(), |(earliest, _)| earliest), commands.len()));
            }
            let action = Action::Dispatch(Dispatch::new(context, launch, params)?);
            commands.push(Command { barrier: is_first.then_some(Barrier::Launches), action });
            if let Some((_, latest)) = writers.filter(|&(earliest, _)| is_indirect && earliest < first) {
                commands[first].barrier = Some(Barrier::Indirect);
                writers = (latest >= first).then_some((latest, latest));
            }
        }
        // Whoever encodes it chooses what comes before.
        commands.iter_mut().take(1).for_each(|first| first.barrier = None);
        let pairs = commands.len().clamp(1, MOST_TIMED) as u32;
        let queries = is_timed.then(|| context.call(|api| api.queries(pairs))).transpose()?;
        let timing = queries.map(|queries| {
            let mut listed = nodes.clone();
            listed.order_in_place(|it| *it);
            let stamped = nodes.iter().zip(&commands).map(|(node, command)| Stamped {
                listed: listed.partition_point(|it| it < node) as u32,
                follows_barrier: command.barrier.is_some(),
            });
            Timing { queries, is_serial, stamped: Arc::new(stamped.collect()), warm_ups, has_run: false.into() }
        });
        Ok(Self {
            commands,
            pieces,
            fixed,
            is_hot: false.into(),
            reusable: OnceLock::new(),
            secondary: OnceLock::new(),
            timing,
        })
    }

    pub fn dispatch(&self, index: usize) -> &Dispatch<A> {
        let Action::Dispatch(dispatch) = &self.commands[index].action else { unreachable!("a replay only dispatches") };
        dispatch
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::backend::Opaque;

    #[test]
    fn a_barrier_comes_between_dependent_launches_and_there_are_no_more_than_the_longest_chain_needs() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..300 {
            let node = |index: u32| {
                let windows = if random.u8(..4) == 0 { smallvec![Window::Output { start: 0 }] } else { smallvec![] };
                let (pipeline, grid, params) = (Opaque::new(()), Grid::Direct([1; 3]), smallvec![index]);
                let launch = Launch { pipeline, grid, params, windows, writes_output: false, duration: 0.0 };
                let work = if random.u8(..4) == 0 { Work::Join } else { Work::Launch(launch) };
                Node { work, after: (0..index).filter(|_| random.u8(..8) == 0).collect() }
            };
            let nodes = Vec::from_iter((0..24).map(node));
            let ordered = order(nodes.clone(), false);
            assert!(ordered.is_sorted_by_key(|it| it.0));
            let level = |node: usize| ordered.iter().find(|it| it.1.params[0] as usize == node).map(|it| it.0);
            // Walks every path that ends at a node, and gives the most launches on one.
            fn longest(nodes: &[Node], to: usize, later: u32, level: &dyn Fn(usize) -> Option<u32>) -> usize {
                assert!(level(to).is_none_or(|own| own < later));
                let paths =
                    nodes[to].after.iter().map(|&it| longest(nodes, it as usize, level(to).unwrap_or(later), level));
                paths.max().unwrap_or(0) + usize::from(nodes[to].work.launch().is_some())
            }
            let chain = (0..nodes.len()).map(|node| longest(&nodes, node, u32::MAX, &level)).max();
            assert_eq!(Some(ordered.chunk_by(|a, b| a.0 == b.0).count()), chain);
            assert_eq!(ordered.len(), nodes.iter().filter_map(|node| node.work.launch()).count());
        }
    }

    #[test]
    fn pieces_are_as_long_as_the_watchdog_allows() {
        assert_eq!(cut([0.25, 0.5, 0.25, 0.5, 3.0, 0.0, 0.5].into_iter(), 9), [0..3, 3..4, 4..5, 5..7]);
        assert_eq!(cut([0.0; 5].into_iter(), 2), [0..2, 2..4, 4..5]);
        assert!(cut([].into_iter(), 2).is_empty());
    }
}
