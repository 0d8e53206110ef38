//! Replays, ready to be queued: plain launches or an executable graph.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode};
use parking_lot::Mutex;

use super::clock::{Clock, Epoch};
use super::driver::{Raw, call};
use super::launch::{self, describe};
use super::nodes::{Builder, Stamp, WHAT};
use super::queue::{Current, Queue, Retired};
use super::timing::{Stopwatch, Stopwatches};
use crate::backend::{Launch, Node, Opaque, Replay, Timestamps};
use crate::error::Result;
use crate::order::Order;
use crate::reserve::{try_list_of, try_list_of_ok};

fn set_output(launch: &mut Launch, address: u64) {
    launch.params[..2].copy_from_slice(&[address as u32, (address >> 32) as u32]);
}

/// So many launches start sooner by themselves than as a graph.
const FEW_LAUNCHES: usize = 1;

/// Queues launches one after another, with their output going to the address `output`.
pub fn run_directly<'l>(
    current: &Current<'_>,
    launches: impl IntoIterator<Item = &'l Launch>,
    output: u64,
) -> Result<()> {
    launches.into_iter().try_for_each(|launch| {
        if !launch.writes_output {
            return launch::run(current, launch);
        }
        let mut own = launch.clone();
        set_output(&mut own, output);
        launch::run(current, &own)
    })
}

/// Launches go straight to the stream until they have a graph, which takes several submissions to pay for.
pub struct Prepared {
    nodes: Vec<Node>,
    graph: OnceLock<Mutex<Graph>>,
}

impl Prepared {
    /// `loop_test` is as in [`Builder`]. Loops and timing need a graph from the start.
    pub fn new(queue: &Arc<Queue>, replay: Replay, loop_test: Option<(Opaque, u64)>) -> Result<Self> {
        let is_timed = replay.timestamps != Timestamps::None;
        if is_timed && replay.nodes.iter().any(|node| node.work.launch().is_some()) || loop_test.is_some() {
            return Ok(Self { graph: Mutex::new(Graph::new(queue, replay, loop_test)?).into(), nodes: Vec::new() });
        }
        Ok(Self { nodes: replay.nodes, graph: OnceLock::new() })
    }

    fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.nodes.iter().filter_map(|node| node.work.launch())
    }

    pub fn instantiate(&self, queue: &Arc<Queue>) -> Result<()> {
        if self.graph.get().is_none() && self.launches().count() > FEW_LAUNCHES {
            let copy = |Node { work, after }: &Node| {
                Ok(Node { work: work.clone(), after: try_list_of(after.iter().copied(), WHAT)? })
            };
            let nodes = try_list_of_ok(self.nodes.iter().map(copy), WHAT)?;
            _ = self.graph.set(Mutex::new(Graph::new(queue, Replay { nodes, timestamps: Timestamps::None }, None)?));
        }
        Ok(())
    }

    /// Queues the launches, with their output going to the address `output`. A timed replay gives its events.
    pub fn run(&self, current: &Current<'_>, clock: &Clock, output: u64) -> Result<Option<(Stopwatch, Epoch)>> {
        match self.graph.get() {
            Some(graph) => graph.lock().run(current, clock, output),
            None => run_directly(current, self.launches(), output).map(|()| None),
        }
    }
}

pub struct Graph {
    queue: Arc<Queue>,
    /// Kept because updates name its nodes.
    template: Raw<CUgraph>,
    executable: Raw<CUgraphExec>,
    /// Destroying such a graph waits for the device.
    has_loops: bool,
    /// Every launch, which keeps its kernel loaded; those that write the output come first.
    launches: Vec<(Raw<CUgraphNode>, Launch)>,
    /// The output address that the executable holds, if all of its nodes agree on one.
    output: Option<u64>,
    /// Present if the replay is timed.
    stopwatches: Option<Arc<Stopwatches>>,
    /// The nodes that record events, and the event that the executable holds for each.
    stamps: Vec<Stamp>,
}

impl Graph {
    fn new(queue: &Arc<Queue>, replay: Replay, loop_test: Option<(Opaque, u64)>) -> Result<Self> {
        let current = queue.enter()?;
        let (driver, mut template, mut executable) = (current.driver, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointer is to a live local.
        unsafe { call!(driver, cuGraphCreate(&mut template, 0)) }?;
        let mut graph = Self {
            queue: queue.clone(),
            template: Raw(template),
            executable: Raw(executable),
            has_loops: loop_test.is_some(),
            launches: Vec::new(),
            output: None,
            stopwatches: None,
            stamps: Vec::new(),
        };
        graph.stopwatches =
            (replay.timestamps != Timestamps::None).then(|| Stopwatches::new(queue, &replay)).transpose()?;
        let mut builder = Builder { current: &current, loop_test, launches: Vec::new() };
        if let Some(stopwatches) = &graph.stopwatches {
            let events = &stopwatches.take(&current)?.events;
            graph.stamps = match replay.timestamps {
                Timestamps::Serial => builder.serial(template, &replay.nodes, events)?,
                _ => builder.overlapped(template, replay.nodes, events)?,
            };
        } else {
            builder.nodes(template, replay.nodes)?;
        }
        graph.launches = builder.launches;
        graph.launches.order_by_key(|(_, launch)| !launch.writes_output);
        // SAFETY: the context is current, and the template is complete.
        unsafe { call!(driver, cuGraphInstantiateWithFlags(&mut executable, template, 0)) }?;
        graph.executable = Raw(executable);
        // SAFETY: the executable and the stream are live.
        unsafe { call!(driver, cuGraphUpload(executable, current.stream)) }?;
        Ok(graph)
    }

    fn run(&mut self, current: &Current<'_>, clock: &Clock, output: u64) -> Result<Option<(Stopwatch, Epoch)>> {
        let (driver, executable) = (current.driver, self.executable.0);
        if self.output != Some(output) {
            self.output = None;
            for (node, launch) in self.launches.iter_mut().take_while(|(_, launch)| launch.writes_output) {
                set_output(launch, output);
                // SAFETY: the node is of the executable's template. Launches that are already queued do not change.
                describe(launch, |description| unsafe {
                    call!(driver, cuGraphExecKernelNodeSetParams_v2(executable, node.0, description))
                })?;
            }
            self.output = Some(output);
        }
        let watch = self.stopwatches.as_ref().map(|stopwatches| stopwatches.take(current)).transpose()?;
        for ((node, held), event) in self.stamps.iter_mut().zip(watch.iter().flat_map(|watch| &watch.events)) {
            if held.0 != event.0 {
                // SAFETY: as above, and the event lives as long as the graph.
                unsafe { call!(driver, cuGraphExecEventRecordNodeSetEvent(executable, node.0, event.0)) }?;
                *held = *event;
            }
        }
        let epoch = watch.as_ref().map(|_| clock.epoch(&self.queue, current)).transpose()?;
        // SAFETY: the executable and the stream are live, and of the current context.
        unsafe { call!(driver, cuGraphLaunch(executable, current.stream)) }?;
        Ok(watch.zip(epoch))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let Ok(current) = self.queue.enter() else { return };
        if self.has_loops {
            return self.queue.retire_graph(&current, self.template, self.executable);
        }
        // SAFETY: the driver lets a running graph finish before it frees it.
        unsafe { current.release(Retired::Graph(self.template, self.executable)) }
    }
}
