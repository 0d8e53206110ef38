//! Whether anything can see what a launch leaves in a field. The idle side of a ping-pong is mostly overwritten unread.

use rustc_hash::FxHashMap;

use super::fit::Fitted;
use super::members::{History, Member};
use super::outline::{Held, Outline};
use super::stencil::Cover;
use crate::plan::operations::{Operations, Region};

/// Whether nothing can see what a region holds after the last of some items. `is_frame` says that they are no body.
pub fn is_discarded(operations: &Operations, region: Region, is_frame: bool) -> bool {
    is_frame
        && operations.scratch.find(region).is_some()
        && operations.downloads.iter().all(|it| it.from.region != region)
}

pub struct Liveness<'a> {
    pub operations: &'a Operations,
    pub is_frame: bool,
    pub regions: &'a FxHashMap<Region, History>,
    /// By their first items.
    pub fitted: FxHashMap<usize, &'a Fitted<'a>>,
}

impl<'a> Liveness<'a> {
    fn next_use(&self, field: &Held, last: &Member) -> Option<usize> {
        let items = &self.regions[&field.extent.region].items;
        items.get(items.partition_point(|&item| item <= last.last_item())).copied()
    }

    /// The stage that overwrites all that a launch changes in a field, before anything has read it.
    pub fn overwriter(&self, field: &Held, last: &Member) -> Option<&'a Fitted<'a>> {
        let next = *self.fitted.get(&self.next_use(field, last)?)?;
        let when = |member: &Member| self.operations.list[member.operation].varying.when;
        (when(next.member) == when(last)).then_some(())?;
        let mut uses = next.member.extents.iter().zip(&next.stencil.usages).filter(|(it, _)| it.overlaps(field.extent));
        let (_, usage) =
            uses.next().filter(|(extent, usage)| **extent == field.extent && usage.layout == Some(field.layout))?;
        let has_the_cells = usage.cover == Cover::Whole || usage.cover == field.cover && usage.cover != Cover::Unknown;
        (uses.next().is_none() && has_the_cells && field.changed & !usage.stored == 0).then_some(next)
    }

    /// For each field of a launch that ends with a member, whether it has to be stored.
    pub fn wanted(&self, outline: &Outline<'_>, last: &Member) -> Vec<bool> {
        let is_wanted = |field: &Held| {
            let is_last = || {
                self.next_use(field, last).is_none()
                    && is_discarded(self.operations, field.extent.region, self.is_frame)
            };
            field.stored != 0 && self.overwriter(field, last).is_none() && !is_last()
        };
        outline.fields.iter().map(is_wanted).collect()
    }
}
