//! Grows the largest legal fusions that it can along the dependencies, in one pass.
//!
//! Every cluster has a level above those of all the clusters that it depends on. An operation joins the highest
//! cluster among its predecessors', and only if the rest of them are lower. So the clusters never form a cycle, and
//! neither does any subset of them.

use crate::plan::operations::OperationId;
use smallvec::SmallVec;

use super::{Baseline, Found, Fuser, Obstacle, Refusals, Verdict};
use crate::plan::dag::Dag;

/// How many times wider than a cluster's first launch an operation's launch may be. This keeps the many users of one
/// shared result from all joining its producer.
const MOST_FAN_OUT: usize = 4;

struct Cluster<F> {
    level: u32,
    /// The depth of its first node, and that node's operation.
    depth: u32,
    first: OperationId,
    /// The number of its tasks, or 0 if it is not to be fused.
    count: u32,
    /// Made when a second task asks to join.
    fusion: Option<F>,
    /// Whether another cluster depends on it, which fixes its level.
    followed: bool,
}

#[derive(Clone, Copy, Default)]
struct Membership {
    cluster: u32,
    /// The length of the longest path to the node, and the number of nodes that depend on it directly.
    depth: u32,
    followers: u32,
}

struct Growth<'s, 'a, F: Fuser<'a>> {
    baseline: &'s Baseline<'a>,
    fuser: F,
    refusals: &'s mut Refusals,
    /// For each node that may be fused, the first operation of its task.
    operations: &'s [Option<OperationId>],
    all: Vec<Cluster<F::Fusion>>,
    /// One for each node.
    places: Vec<Membership>,
}

impl<'a, F: Fuser<'a>> Growth<'_, 'a, F> {
    /// A fusion with all the operations of one more task.
    #[inline]
    fn extend(&mut self, fusion: F::Fusion, first: OperationId) -> Result<F::Fusion, Obstacle> {
        self.baseline
            .task_of(first)
            .try_fold(fusion, |fusion, operation| self.fuser.add(self.baseline, fusion, operation))
    }

    /// A task has one row, so parameters must treat all its operations alike.
    #[inline]
    fn require_alike(&self, cluster: usize, operation: OperationId) -> Result<(), Obstacle> {
        let [first, other] = [self.all[cluster].first, operation].map(|it| self.baseline.context.operation(it).varying);
        if first.goes_with(other) { Ok(()) } else { Err(Obstacle::Parameters) }
    }

    #[inline]
    fn fusion(&mut self, cluster: usize) -> Option<F::Fusion> {
        let Cluster { fusion: None, first, .. } = self.all[cluster] else { return self.all[cluster].fusion };
        let fusion = self.extend(F::Fusion::default(), first).map_err(|it| self.refusals.cut_after(first, it)).ok();
        (self.all[cluster].fusion, self.all[cluster].count) = (fusion, fusion.is_some().into());
        fusion
    }

    /// Records why an operation does not follow those of its predecessors that are in a cluster.
    #[inline]
    fn refuse(&mut self, cluster: usize, operation: OperationId, before: &[u32], verdict: Verdict) {
        let inside = before.iter().filter(|&&earlier| self.places[earlier as usize].cluster as usize == cluster);
        for earlier in inside.filter_map(|&earlier| self.operations[earlier as usize]) {
            self.refusals.between(earlier, operation, verdict);
        }
    }

    /// Adds the task that starts with an operation to a cluster, or records why it cannot.
    #[inline]
    fn grow(&mut self, cluster: usize, operation: OperationId, before: &[u32]) -> Option<()> {
        let fusion = self.fusion(cluster)?;
        let larger = self.require_alike(cluster, operation).and_then(|()| self.extend(fusion, operation));
        self.all[cluster].fusion =
            Some(larger.map_err(|it| self.refuse(cluster, operation, before, Verdict::Refused(it))).ok()?);
        Some(())
    }

    /// Adds the operation of a node that comes after `before` to the highest of their clusters, if it can.
    #[inline]
    fn join(&mut self, owner: usize, operation: OperationId, before: &[u32]) -> Option<()> {
        let (baseline, Cluster { level, depth, first, count, followed, .. }) = (self.baseline, &self.all[owner]);
        let eager = baseline.context.options.eager;
        if *count == 0 {
            return None;
        } else if !eager && baseline.batch(operation).size > MOST_FAN_OUT * baseline.batch(*first).size {
            self.refuse(owner, operation, before, Verdict::NoGain);
            return None;
        } else if let [_] = before {
            return self.grow(owner, operation, before);
        }
        // A rival is a predecessor in another cluster of the same level. One that only this node needs can come
        // along. The others stay, and the cluster rises above them, if that does not hold it up.
        let (mut rivals, mut loners, mut may_rise) = (0, SmallVec::<[u32; 3]>::new(), !followed);
        for (&earlier, place) in before.iter().map(|earlier| (earlier, self.places[*earlier as usize])) {
            let cluster = &self.all[place.cluster as usize];
            if place.cluster as usize != owner && cluster.level == *level {
                (rivals, may_rise) = (rivals + 1, may_rise && (eager || place.depth <= *depth));
                if rivals <= loners.inline_size() && place.followers == 1 && cluster.count == 1 {
                    loners.push(earlier);
                }
            }
        }
        let fusion = self.fusion(owner)?;
        if rivals > 0 && loners.len() == rivals {
            let operations = self.operations;
            let mut guests = loners.iter().filter_map(|&loner| operations[loner as usize]).chain([operation]);
            if let Ok(larger) = guests.try_fold(fusion, |fusion, guest| {
                self.require_alike(owner, guest).and_then(|()| self.extend(fusion, guest))
            }) {
                (self.all[owner].fusion, self.all[owner].count) = (Some(larger), self.all[owner].count + rivals as u32);
                for loner in loners {
                    let left = std::mem::replace(&mut self.places[loner as usize].cluster, owner as u32);
                    self.all[left as usize].count = 0;
                }
                return Some(());
            }
        }
        (rivals == 0 || may_rise).then(|| self.grow(owner, operation, before))??;
        self.all[owner].level += u32::from(rivals > 0);
        Some(())
    }

    /// Lifts a predecessor that only this node needs above the `highest` level, and adds the node's operation to it.
    fn adopt(&mut self, highest: u32, operation: OperationId, before: &[u32]) -> Option<u32> {
        let mut loners = before.iter().map(|&earlier| self.places[earlier as usize]).filter(|it| it.followers == 1);
        let is_alone = |cluster: &Cluster<_>| cluster.count == 1 && cluster.level < highest;
        let owner = loners.rfind(|place| is_alone(&self.all[place.cluster as usize]))?.cluster;
        self.grow(owner as usize, operation, before)?;
        self.all[owner as usize].level = highest + 1;
        Some(owner)
    }

    #[inline]
    fn add(&mut self, node: usize, before: &[u32]) {
        let (operation, mut depth, mut highest) = (self.operations[node], 0, None);
        for place in before.iter().map(|&earlier| self.places[earlier as usize]) {
            let cluster = &self.all[place.cluster as usize];
            depth = depth.max(place.depth + 1);
            highest = highest.max(Some((cluster.level, cluster.count, place.cluster)));
        }
        let joined = highest.zip(operation).and_then(|((level, _, owner), operation)| {
            self.join(owner as usize, operation, before)
                .map(|()| owner)
                .or_else(|| self.adopt(level, operation, before))
        });
        let owner = match joined {
            Some(owner) => owner,
            None => {
                let (level, first) = (highest.map_or(0, |(level, ..)| level + 1), operation.unwrap_or_default());
                self.all.push(Cluster { level, depth, first, count: 0, fusion: None, followed: false });
                self.all.len() as u32 - 1
            }
        };
        self.all[owner as usize].count += u32::from(operation.is_some());
        (self.places[node].cluster, self.places[node].depth) = (owner, depth);
        for other in before.iter().map(|&earlier| self.places[earlier as usize].cluster) {
            self.all[other as usize].followed |= other != owner;
        }
    }
}

/// Finds the fusions of one kind among the nodes that have `operations`. A fusion of one operation is
/// tried for those that pass `also_alone`.
pub fn clusters<'a, F: Fuser<'a>>(
    baseline: &Baseline<'a>,
    dag: &Dag,
    operations: &[Option<OperationId>],
    also_alone: impl Fn(OperationId) -> bool,
    found: &mut Found<'_>,
) {
    let (all, places) = (Vec::with_capacity(dag.len() / 4), vec![Membership::default(); dag.len()]);
    let mut growth = Growth { baseline, fuser: F::default(), refusals: found.refusals, operations, all, places };
    dag.earlier_nodes().iter().for_each(|&earlier| growth.places[earlier as usize].followers += 1);
    (0..dag.len()).for_each(|node| growth.add(node, dag.before(node as u32)));
    for cluster in 0..growth.all.len() {
        let Cluster { count, first, .. } = growth.all[cluster];
        if (count > 1 || count == 1 && also_alone(first))
            && let Some(fusion) = growth.fusion(cluster)
        {
            let found = &mut Found { lists: found.lists, tasks: found.tasks, refusals: growth.refusals };
            growth.fuser.finish(baseline, fusion, found);
        }
    }
}
