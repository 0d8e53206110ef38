//! Tiling: several stencils in a row become one launch of [tiles with halos](crate::kernel::Halo).
//!
//! It comes before other fusion, since it changes where data live. The operations are gathered into [strands](members),
//! the strands are [fitted](fit) to lattices, and what fits is [cut](cut) into launches. Those that pay for their programs
//! and find memory for their [spares](spares) replace their operations.

mod body;
mod choice;
mod cut;
mod fit;
mod fitter;
mod inverse;
mod lattice;
mod liveness;
mod members;
mod outline;
mod piece;
mod price;
mod spares;
mod stencil;

use rustc_hash::{FxHashMap, FxHashSet};

use super::compile::Budget;
use super::context::Context;
use super::fuse::{Refusals, Selection, Verdict};
use super::memo::BodyId;
use super::operations::{Extent, Item, Operations};
use crate::kernel::{Form, Recipe};
use crate::order::Order;
use body::Draft;
pub use cut::Best as BestCut;
use cut::Cutter;
use fit::{Grower, Stretch, may_be_seed};
pub use fitter::KnownStencils;
use liveness::Liveness;
use members::Strands;

/// Launches that share a program.
struct Family {
    body: BodyId,
    drafts: Vec<Draft>,
    gain: f64,
    compile_time: f64,
    /// Whether they are in a repeat whose launches are gated.
    is_gated: bool,
}

/// The launches that are to replace some operations.
pub struct Tiling(Vec<Draft>);

impl Tiling {
    /// `None` if nothing is to be gained.
    pub fn find(context: &Context<'_>, selection: &mut Selection) -> Option<Self> {
        // A processor's caches do for it what tiles would.
        let is_of_use = context.options.eager || context.device.model.groups_per_ns > 0.0;
        (is_of_use && !context.options.no_fusion).then_some(())?;
        let (mut families, Selection { budget, refusals: [.., refusals], .. }) = (Vec::new(), selection);
        search(context, &context.operations.items, true, &mut Grower::new(context), &mut families, refusals);
        families.order_by(|a, b| b.gain.total_cmp(&a.gain));
        let (mut drafts, mut spares) = (Vec::new(), FxHashSet::<Extent>::default());
        // Chains and megakernels come later, and may gain more than the lesser tiles.
        let reserved = budget.left() / 2.0;
        for Family { body, drafts: own, gain, compile_time, is_gated } in families {
            let moved = own.iter().flat_map(|draft| draft.moves.iter().map(|&[source, _]| draft.extents[source]));
            let (more, price) =
                (FxHashSet::from_iter(moved.chain(spares.iter().copied())), budget.price(body, compile_time));
            let in_tables = own.iter().all(|it| context.operation(it.operations[0]).varying.is_any());
            let is_compiled = |(form, overlapped): (Form, bool)| {
                let recipe = Recipe::new(context.shapes.memo.bodies.borrow().get(body), form);
                let (recipe, device) = (Recipe { gated: is_gated, overlapped, ..recipe }, context.device);
                (device.has_program)(&recipe) && device.usual.is_none_or(|usual| usual.programs.contains(&recipe))
            };
            let mut forms = [Form::Direct, Form::Batch].into_iter().take(if in_tables { 2 } else { 1 });
            let verdict =
                if !forms.any(|it| is_compiled((it, false)) || is_compiled((it, context.device.target.has_overlap))) {
                    Verdict::NotCompiled
                } else if price > budget.left() - if drafts.is_empty() { 0.0 } else { reserved } {
                    Verdict::OverBudget
                } else if more.iter().map(|spare| spare.size).sum::<u64>() > context.device.spare_memory {
                    Verdict::NoRoom
                } else if !context.options.eager && gain <= Budget::per_run(price) {
                    Verdict::NoGain
                } else {
                    budget.pay(body, price);
                    drafts.extend(own);
                    spares = more;
                    continue;
                };
            own.iter()
                .flat_map(|draft| draft.operations.windows(2))
                .for_each(|pair| refusals.between(pair[0], pair[1], verdict));
        }
        (!drafts.is_empty()).then_some(Self(drafts))
    }

    pub fn apply(self, operations: &mut Operations) {
        spares::Mover::new(operations, self.0).rewrite(true);
    }
}

/// Adds the launches that would gain among the items of the frame, or of a repeat's body.
fn search(
    context: &Context<'_>,
    items: &[Item],
    is_frame: bool,
    grower: &mut Grower<'_, '_>,
    families: &mut Vec<Family>,
    refusals: &mut Refusals,
) {
    let mut has_seed = false;
    for item in items {
        match item {
            &Item::Operation(operation) => has_seed = has_seed || may_be_seed(context, operation),
            Item::Repeat(repeat) => search(context, &repeat.items, false, grower, families, refusals),
            Item::Tiled(_) => {}
        }
    }
    if !has_seed {
        return;
    }
    let Strands { list, regions } = Strands::of(context, items);
    let stretches = Vec::from_iter(list.iter().filter(|it| it.len() > 1).flat_map(|it| grower.stretches(it, refusals)));
    let fitted = stretches.iter().flat_map(|stretch| &stretch.stages).map(|stage| (stage.member.item, stage)).collect();
    let liveness = &Liveness { operations: context.operations, is_frame, regions: &regions, fitted };
    // Stretches that start alike at one depth are independent, and will share their launches.
    let (mut alike, kind) = (FxHashMap::<_, f64>::default(), |it: &Stretch<'_>| {
        (context.shape_id(it.stages[0].member.operation), it.stages[0].member.depth, it.stages.len())
    });
    stretches.iter().for_each(|stretch| *alike.entry(kind(stretch)).or_default() += 1.0);
    let mut cutter = Cutter { context, liveness, refusals, shapes: FxHashMap::default() };
    let is_gated = !is_frame && !context.device.target.has_loops;
    for cut in stretches.iter().flat_map(|it| cutter.cut(it, alike[&kind(it)])) {
        let Some(draft) = Draft::of(context, liveness, &cut) else { continue };
        let body = context.shapes.memo.bodies.borrow_mut().number(draft.body.clone());
        let place = families.iter().rposition(|it| (it.body, it.is_gated) == (body, is_gated)).unwrap_or_else(|| {
            families.push(Family { body, drafts: Vec::new(), gain: 0.0, compile_time: cut.compile_time, is_gated });
            families.len() - 1
        });
        families[place].drafts.push(draft);
        families[place].gain += cut.gain;
    }
}
