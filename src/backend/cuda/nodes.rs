//! Adds a replay's nodes to one of the driver's graphs.

use std::{mem, ptr};

use cudarc::driver::sys::{
    CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, CUDA_CONDITIONAL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v2,
    CUDA_KERNEL_NODE_PARAMS_v3, CUevent, CUgraph, CUgraphConditionalNodeType, CUgraphDependencyType, CUgraphEdgeData,
    CUgraphNode, CUgraphNodeParams, CUgraphNodeType,
};

use super::driver::{Raw, call};
use super::launch::{Pipeline, describe};
use super::loops;
use super::queue::Current;
use crate::backend::{Launch, Loop, Node, Opaque, Work};
use crate::error::Result;
use crate::reserve::{Reserve, refill, try_list_of};

pub const WHAT: &str = "a launch graph";

/// One of the driver's nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Added {
    node: CUgraphNode,
    is_kernel: bool,
}

/// A node that records an event, and the event.
pub type Stamp = (Raw<CUgraphNode>, Raw<CUevent>);

pub struct Builder<'a> {
    pub current: &'a Current<'a>,
    /// If the replay has loops: the pipeline of [`loops::source`], and the address of the alarm.
    pub loop_test: Option<(Opaque, u64)>,
    /// The kernel nodes so far.
    pub launches: Vec<(Raw<CUgraphNode>, Launch)>,
}

impl Builder<'_> {
    pub fn nodes(&mut self, graph: CUgraph, nodes: Vec<Node>) -> Result<()> {
        self.nodes_after(graph, &[], nodes).map(drop)
    }

    /// Adds nodes that all follow those in `start`, and gives the driver's nodes that each ends with.
    fn nodes_after(&mut self, graph: CUgraph, start: &[Added], nodes: Vec<Node>) -> Result<Vec<Vec<Added>>> {
        let followers = count_followers(&nodes)?;
        // For each of our nodes, the driver's nodes that a follower has to wait for.
        let mut ends = Vec::<Vec<Added>>::new();
        ends.room_for(nodes.len(), WHAT)?;
        for (node, followers) in nodes.into_iter().zip(followers) {
            let after = node.after.iter().flat_map(|&earlier| &ends[earlier as usize]);
            let after = after.chain(start.iter().filter(|_| node.after.is_empty()));
            let mut after = try_list_of(after.copied(), WHAT)?;
            after.sort_unstable();
            after.dedup();
            ends.push(match node.work {
                Work::Launch(launch) => vec![self.launch(graph, &after, launch)?],
                Work::Loop(repeat) => vec![self.repeat(graph, &after, repeat)?],
                // A join is worth a node only where it saves edges.
                Work::Join if after.len() <= 1 || followers <= 1 => after,
                Work::Join => vec![self.join(graph, &after)?],
            });
        }
        Ok(ends)
    }

    /// Adds the nodes after the first of the events, and records another after each launch and loop. Nothing waits for
    /// those, so launches overlap and start early as they do without them.
    pub fn overlapped(&mut self, graph: CUgraph, nodes: Vec<Node>, events: &[Raw<CUevent>]) -> Result<Vec<Stamp>> {
        let (is_timed, mut stamps) =
            (try_list_of(nodes.iter().map(|it| !matches!(it.work, Work::Join)), WHAT)?, Vec::new());
        stamps.room_for(events.len(), WHAT)?;
        let first = self.stamp(graph, &[], events[0].0)?;
        stamps.push((Raw(first), events[0]));
        let ends = self.nodes_after(graph, &[Added { node: first, is_kernel: false }], nodes)?;
        for ((end, _), &event) in ends.iter().zip(is_timed).filter(|it| it.1).zip(&events[1..]) {
            stamps.push((Raw(self.stamp(graph, end, event.0)?), event));
        }
        Ok(stamps)
    }

    /// Adds the launches in a line, each between two of the events, and returns the events with the nodes that record them.
    pub fn serial(&mut self, graph: CUgraph, nodes: &[Node], events: &[Raw<CUevent>]) -> Result<Vec<Stamp>> {
        let mut stamps = Vec::new();
        stamps.room_for(events.len(), WHAT)?;
        stamps.push((Raw(self.stamp(graph, &[], events[0].0)?), events[0]));
        for (index, launch) in nodes.iter().filter_map(|node| node.work.launch()).enumerate() {
            let launch = self.launch(graph, &[Added { node: stamps[index].0.0, is_kernel: false }], launch.clone())?;
            stamps.push((Raw(self.stamp(graph, &[launch], events[index + 1].0)?), events[index + 1]));
        }
        Ok(stamps)
    }

    fn stamp(&self, graph: CUgraph, after: &[Added], event: CUevent) -> Result<CUgraphNode> {
        let (driver, after, mut node) = (self.current.driver, handles(after)?, ptr::null_mut());
        // SAFETY: the dependencies are distinct nodes of the graph, and the event outlives it.
        unsafe { call!(driver, cuGraphAddEventRecordNode(&mut node, graph, list(&after), after.len(), event)) }?;
        Ok(node)
    }

    fn join(&self, graph: CUgraph, after: &[Added]) -> Result<Added> {
        let (after, mut node) = (handles(after)?, ptr::null_mut());
        // SAFETY: the dependencies are distinct nodes of the graph.
        unsafe { call!(self.current.driver, cuGraphAddEmptyNode(&mut node, graph, list(&after), after.len())) }?;
        Ok(Added { node, is_kernel: false })
    }

    fn launch(&mut self, graph: CUgraph, after: &[Added], launch: Launch) -> Result<Added> {
        // Every thread of such a kernel begins by waiting. So a kernel that has ended still implies that all before it
        // have, and edges that other edges imply can be left out.
        let overlaps = launch.pipeline.get::<Pipeline>().overlapped && after.iter().any(|earlier| earlier.is_kernel);
        self.launches.room_for(1, WHAT)?;
        let node = describe(&launch, |description| {
            if overlaps {
                let mut params = blank(CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL);
                // SAFETY: the two versions have the same fields, and the description is valid.
                return unsafe {
                    params.__bindgen_anon_1.kernel =
                        mem::transmute::<CUDA_KERNEL_NODE_PARAMS_v2, CUDA_KERNEL_NODE_PARAMS_v3>(*description);
                    self.add(graph, after, &try_list_of(after.iter().map(overlapping_edge), WHAT)?, &mut params)
                };
            }
            let (driver, after, mut node) = (self.current.driver, handles(after)?, ptr::null_mut());
            // SAFETY: the dependencies are distinct nodes of the graph, and the description is copied.
            unsafe {
                call!(driver, cuGraphAddKernelNode_v2(&mut node, graph, list(&after), after.len(), description))
            }?;
            Ok(node)
        })?;
        self.launches.push((Raw(node), launch));
        Ok(Added { node, is_kernel: true })
    }

    fn repeat(&mut self, graph: CUgraph, after: &[Added], repeat: Loop) -> Result<Added> {
        let (driver, ctx, mut handle) = (self.current.driver, self.current.context, 0);
        // SAFETY: the graph and the context are live. The first test sets the handle, so it needs no default.
        unsafe { call!(driver, driver.newer(), cuGraphConditionalHandleCreate(&mut handle, graph, ctx, 0, 0)) }?;
        let (test, alarm) = self.loop_test.as_ref().expect("there is a loop");
        let [first, again] = loops::tests(test, handle, *alarm, &repeat);
        let first = self.launch(graph, after, first)?;

        let mut body = repeat.body;
        let type_ = if repeat.most == 1 {
            CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF
        } else {
            let last = (0..).zip(count_followers(&body)?).filter(|&(_, followers)| followers == 0);
            body.room_for(1, WHAT)?;
            body.push(Node { work: Work::Launch(again), after: try_list_of(last.map(|(index, _)| index), WHAT)? });
            CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE
        };
        let mut params = blank(CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL);
        params.__bindgen_anon_1.conditional =
            CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size: 1, phGraph_out: ptr::null_mut(), ctx };
        // SAFETY: the handle is of this graph. On success the driver points `phGraph_out` at the one body.
        let (node, inner) = unsafe {
            let node = self.add(graph, &[first], &[], &mut params)?;
            (node, *params.__bindgen_anon_1.conditional.phGraph_out)
        };
        self.nodes(inner, body)?;
        Ok(Added { node, is_kernel: false })
    }

    /// Adds a node of any type. `edges` describes each dependency, or is empty if all are ordinary.
    ///
    /// # Safety
    ///
    /// `params` must be valid for its type.
    unsafe fn add(
        &self,
        graph: CUgraph,
        after: &[Added],
        edges: &[CUgraphEdgeData],
        params: &mut CUgraphNodeParams,
    ) -> Result<CUgraphNode> {
        let (driver, after, mut node) = (self.current.driver, handles(after)?, ptr::null_mut());
        let (from, count) = (list(&after), after.len());
        // SAFETY: the dependencies are distinct nodes of the graph, and the caller vouches for the rest.
        unsafe {
            call!(driver, driver.newer(), cuGraphAddNode_v2(&mut node, graph, from, list(edges), count, params))
        }?;
        Ok(node)
    }
}

fn count_followers(nodes: &[Node]) -> Result<Vec<u32>> {
    let mut followers = Vec::new();
    refill(&mut followers, nodes.len(), 0, WHAT)?;
    for &earlier in nodes.iter().flat_map(|node| &node.after) {
        followers[earlier as usize] += 1;
    }
    Ok(followers)
}

fn handles(nodes: &[Added]) -> Result<Vec<CUgraphNode>> {
    try_list_of(nodes.iter().map(|added| added.node), WHAT)
}

/// The driver wants null for an empty list.
fn list<T>(items: &[T]) -> *const T {
    if items.is_empty() { ptr::null() } else { items.as_ptr() }
}

/// The driver requires every byte that a type of node does not use to be zero.
fn blank(type_: CUgraphNodeType) -> CUgraphNodeParams {
    // SAFETY: zero is a type of node, and the rest is integers and a union.
    CUgraphNodeParams { type_, ..unsafe { mem::zeroed() } }
}

/// The edge from `earlier` to a kernel that waits for it by itself. Only a kernel can be waited for in that way.
fn overlapping_edge(earlier: &Added) -> CUgraphEdgeData {
    let programmatic = CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8;
    let (from_port, type_) =
        if earlier.is_kernel { (CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8, programmatic) } else { (0, 0) };
    CUgraphEdgeData { from_port, to_port: 0, type_, reserved: [0; 5] }
}
