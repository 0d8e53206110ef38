//! An explanation as JSON. Lists are made as they are written, so only the text grows with the plan.

use std::cell::RefCell;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::pairs::{Case, Side};
use super::reasons::Reason;
use super::summary::Change;
use super::{Buffers, DeviceFacts, Entry, Explanation, Facts, Id};
use crate::order::Order;
use crate::plan::names::{NamedSteps, Numbers, Stretch};
use crate::plan::operations::Extent;

/// A value that can be written once.
pub enum Json<'a> {
    Small(Value),
    List(RefCell<Box<dyn Iterator<Item = Self> + 'a>>),
    Object(Vec<(&'static str, Self)>),
}

impl<T: Into<Value>> From<T> for Json<'_> {
    fn from(value: T) -> Self {
        Self::Small(value.into())
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Small(value) => value.serialize(serializer),
            Self::List(elements) => serializer.collect_seq(&mut *elements.borrow_mut()),
            Self::Object(fields) => {
                let mut fields = Vec::from_iter(fields.iter().map(|(key, value)| (key, value)));
                fields.order_by_key(|field| field.0);
                serializer.collect_map(fields)
            }
        }
    }
}

macro_rules! fields {
    ($($key:tt: $value:expr),* $(,)?) => { vec![$(($key, Json::from($value))),*] };
}

macro_rules! object {
    ($($fields:tt)*) => { Json::Object(fields!($($fields)*)) };
}

fn list<'a>(elements: impl Iterator<Item = Json<'a>> + 'a) -> Json<'a> {
    Json::List(RefCell::new(Box::new(elements)))
}

pub fn plan<'a>(plan: &'a Explanation<'a>) -> Json<'a> {
    object! {
        "label": plan.label,
        "step_count": plan.recording.steps.len(),
        "time_ns": plan.time.total().round(),
        "changes": list(Change::all(plan).into_iter().map(change)),
        "dropped": steps(&plan.dropped),
        "tuned": list(plan.tuned.iter().map(|&(source, it)| object! { "source": source, "settings": it.to_json() })),
        "devices": list(plan.devices.iter().map(|it| device(plan.buffers, it))),
        "unfused": list(plan.unfused.cases.iter().map(case)),
        "unfused_is_complete": plan.unfused.is_complete(),
    }
}

fn change(Change { case, reason: why, gain, .. }: Change<'_>) -> Json<'_> {
    object! { "gain_ns": gain.round(), "unfused": case, "reason": reason(why) }
}

fn id<'a>(id: Id) -> Json<'a> {
    Json::Object(vec![(id.kind, id.number.into())])
}

fn ranges<'a>(all: impl Iterator<Item = Stretch> + 'a) -> Json<'a> {
    list(all.map(|it| object! { "first": it.first, "last": it.last, "stride": it.stride }))
}

fn steps<'a>(all: &'a [NamedSteps<'a>]) -> Json<'a> {
    list(all.iter().map(|NamedSteps { name, numbers }| {
        object! { "kind": name.kind, "label": name.label, "ranges": ranges(numbers.0.iter().copied()) }
    }))
}

fn labels<'a>(buffers: Buffers<'a>, all: &'a [u32]) -> Json<'a> {
    list(all.iter().map(move |&buffer| buffers.0[buffer as usize].into()))
}

fn extent(buffers: Buffers<'_>, extent: Extent) -> Json<'_> {
    object! { "buffer": buffers.label(extent.region), "offset": extent.offset, "size": extent.size }
}

/// An entry, and the number of the repeat that it is directly inside.
type Nested<'a> = (&'a Entry<'a>, Option<usize>);

/// Each entry, followed by those of its body.
fn flattened<'a>(entries: &'a [Entry<'a>], inside: Option<usize>) -> Box<dyn Iterator<Item = Nested<'a>> + 'a> {
    Box::new(entries.iter().flat_map(move |entry| {
        let body = if let Facts::Repeat { body, .. } = &entry.facts { Some(body) } else { None };
        std::iter::once((entry, inside)).chain(body.into_iter().flat_map(|body| flattened(body, Some(entry.id.number))))
    }))
}

fn entry<'a>(buffers: Buffers<'a>, (entry, inside): Nested<'a>) -> Json<'a> {
    let mut fields = fields! {
        "number": entry.id.number,
        "in_repeat": inside,
        "after": list(entry.after.iter().copied().map(id)),
    };
    fields.extend(match &entry.facts {
        Facts::Join => Vec::new(),
        Facts::Repeat { step, most, condition, .. } => {
            fields! { "steps": steps(step), "most": *most, "condition": extent(buffers, *condition) }
        }
        Facts::Launch(launch) => fields! {
            "kind": launch.kind,
            "members": launch.members,
            "time_ns": launch.time.total().round(),
            "overhead_ns": launch.time.overhead.round(),
            "steps": steps(&launch.steps),
            "workgroups": launch.workgroups,
            "workgroup_size": launch.workgroup_size,
            "cluster": Some(launch.recipe.body.cluster()).filter(|&workgroups| workgroups > 1),
            "schedule": launch.recipe.to_string(),
            "interior": launch.interior.map_or(Value::Null.into(), |[first, end]| object! { "first": first, "end": end }),
            "tile": launch.tile.map_or(Value::Null.into(), |[cells, with_halo]| object! { "cells": cells, "with_halo": with_halo }),
            "registers": labels(buffers, &launch.registers),
            "never_stored": labels(buffers, &launch.never_stored),
            "workgroup_memory": labels(buffers, &launch.workgroup_memory),
            "not_merged": list(launch.misses.iter().map(|(attempt, why)| object! { "as": attempt.code(), "reason": reason(why) })),
        },
    });
    Json::Object(fields)
}

fn device<'a>(buffers: Buffers<'a>, device: &'a DeviceFacts<'a>) -> Json<'a> {
    let entries = |kind: &'static str| {
        list(flattened(&device.entries, None).filter(move |it| it.0.id.kind == kind).map(move |it| entry(buffers, it)))
    };
    let assumptions = device.assumptions.iter().map(move |it| {
        object! { "buffer": buffers.0[it.buffer as usize], "offset": it.offset, "least": it.least, "most": it.most }
    });
    let renamed = device.rewritten.renamed.iter().map(move |it| {
        object! { "buffer": buffers.0[it.buffer as usize], "uses": it.uses, "blocks": it.blocks }
    });
    object! {
        "number": device.number,
        "name": &*device.name,
        "is_measured": device.is_measured,
        "launches": entries("launch"),
        "repeats": entries("repeat"),
        "joins": entries("join"),
        "replicated": labels(buffers, &device.replicated),
        "gathered_bytes": device.gathered,
        "downloads": list(device.downloads.iter().map(move |&it| extent(buffers, it))),
        "scratch_bytes": device.scratch,
        "renamed": list(renamed),
        "spares": labels(buffers, &device.rewritten.spares),
        "narrowed": labels(buffers, &device.rewritten.narrowed),
        "overwritten": steps(&device.rewritten.overwritten),
        "hidden_words": labels(buffers, &device.hiding),
        "assumptions": list(assumptions),
        "has_fallback": !device.assumptions.is_empty(),
    }
}

fn reason<'a>(reason: &'a Reason<'a>) -> Json<'a> {
    let places = reason.places.iter().map(|&(source, line)| object! { "source": source, "line": line });
    object! { "code": reason.code, "text": reason.to_string(), "advice": reason.advice.as_deref(), "places": list(places) }
}

fn case<'a>(case: &'a Case<'a>) -> Json<'a> {
    let side = |side: &Side<'_>| {
        object! {
            "step": side.subject.step,
            "kind": side.subject.name.kind,
            "label": side.subject.name.label,
            "source": side.subject.source,
            "in": id(side.id),
            "ranges": ranges(Numbers::new(&side.steps).0.into_iter()),
        }
    };
    object! {
        "count": case.earlier.steps.len(),
        "earlier": side(&case.earlier),
        "later": side(&case.later),
        "chain": reason(&case.chain),
        "megakernel": reason(&case.megakernel),
        "tiles": case.tiles.as_ref().map_or(Value::Null.into(), reason),
    }
}
