//! An explanation as JSON.

use serde_json::{Value, json};

use super::pairs::{Case, Side};
use super::reasons::Reason;
use super::{Buffers, DeviceFacts, Entry, Explanation, Facts, Id};
use crate::plan::names::{Namesakes, Numbers};
use crate::plan::operations::Extent;

pub fn plan(plan: &Explanation<'_>) -> Value {
    json!({
        "label": plan.label,
        "step_count": plan.recording.steps.len(),
        "dropped": steps(&plan.dropped),
        "devices": Value::from_iter(plan.devices.iter().map(|it| device(plan.buffers, it))),
        "unfused": Value::from_iter(plan.unfused.cases.iter().map(case)),
        "unfused_is_complete": plan.unfused.is_complete(),
    })
}

fn id(id: Id) -> Value {
    json!({ id.kind: id.number })
}

fn ranges(numbers: &Numbers) -> Value {
    numbers.0.iter().map(|it| json!({ "first": it.first, "last": it.last, "stride": it.stride })).collect()
}

fn steps(all: &[Namesakes]) -> Value {
    all.iter()
        .map(|it| json!({ "kind": it.name.kind, "label": *it.name.label, "ranges": ranges(&it.numbers) }))
        .collect()
}

fn labels(buffers: Buffers<'_>, all: &[u32]) -> Value {
    all.iter().map(|&buffer| buffers.0[buffer as usize]).collect()
}

fn extent(buffers: Buffers<'_>, extent: Extent) -> Value {
    json!({ "buffer": buffers.label(extent.region), "offset": extent.offset, "size": extent.size })
}

/// A device's entries, each kind in the order of its numbers.
#[derive(Default)]
struct Lists {
    launches: Vec<Value>,
    repeats: Vec<Value>,
    joins: Vec<Value>,
}

impl Lists {
    fn add(&mut self, buffers: Buffers<'_>, entries: &[Entry], inside: Option<usize>) {
        for entry in entries {
            let (list, mut value) = match &entry.facts {
                Facts::Join => (&mut self.joins, json!({})),
                Facts::Repeat { step, most, condition, .. } => (
                    &mut self.repeats,
                    json!({ "steps": steps(step), "most": most, "condition": extent(buffers, *condition) }),
                ),
                Facts::Launch(launch) => (
                    &mut self.launches,
                    json!({
                        "kind": launch.kind,
                        "members": launch.members,
                        "steps": steps(&launch.steps),
                        "workgroups": launch.workgroups,
                        "workgroup_size": launch.workgroup_size,
                        "registers": labels(buffers, &launch.registers),
                        "never_stored": labels(buffers, &launch.never_stored),
                        "workgroup_memory": labels(buffers, &launch.workgroup_memory),
                    }),
                ),
            };
            value["number"] = entry.id.number.into();
            value["in_repeat"] = inside.into();
            value["after"] = entry.after.iter().copied().map(id).collect();
            list.push(value);
            if let Facts::Repeat { body, .. } = &entry.facts {
                self.add(buffers, body, Some(entry.id.number));
            }
        }
    }
}

fn device(buffers: Buffers<'_>, device: &DeviceFacts) -> Value {
    let mut lists = Lists::default();
    lists.add(buffers, &device.entries, None);
    let assumptions = device.assumptions.iter().map(|it| {
        json!({ "buffer": buffers.0[it.buffer as usize], "offset": it.offset, "least": it.least, "most": it.most })
    });
    json!({
        "number": device.number,
        "name": device.name,
        "launches": lists.launches,
        "repeats": lists.repeats,
        "joins": lists.joins,
        "replicated": labels(buffers, &device.replicated),
        "gathered_bytes": device.gathered,
        "downloads": Value::from_iter(device.downloads.iter().map(|&it| extent(buffers, it))),
        "scratch_bytes": device.scratch,
        "assumptions": Value::from_iter(assumptions),
        "has_fallback": !device.assumptions.is_empty(),
    })
}

fn case(case: &Case) -> Value {
    let side = |side: &Side| {
        json!({
            "step": side.actor.step,
            "kind": side.actor.name.kind,
            "label": *side.actor.name.label,
            "source": side.actor.source.as_deref(),
            "in": id(side.id),
            "ranges": ranges(&Numbers::new(side.steps.clone())),
        })
    };
    let reason = |reason: &Reason| {
        let places = reason.places.iter().map(|(source, line)| json!({ "source": **source, "line": line }));
        json!({ "code": reason.code, "text": reason.text, "places": Value::from_iter(places) })
    };
    json!({
        "count": case.earlier.steps.len(),
        "earlier": side(&case.earlier),
        "later": side(&case.later),
        "chain": reason(&case.chain),
        "megakernel": reason(&case.megakernel),
    })
}
