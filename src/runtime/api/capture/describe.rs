//! Turns a frame back into the calls that would record it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::contents::Contents;
use crate::error::Result;
use crate::kernel::{BindingInfo, Role};
use crate::plan::{self, Job, PlanOptions, Size, Source, Span, When};
use crate::runtime::api::buffer::Buffer;
use crate::runtime::api::image::DetachedImage;
use crate::runtime::api::record::{Call, Note};
use crate::runtime::context::Context;
use crate::runtime::device::{KernelSource, Level};
use crate::runtime::exec::Frame;
use crate::runtime::manifest::{self, Holds, IMAGE_KINDS, Manifest, Resource, Step, TexelStep, Variable, number_in};
use crate::runtime::residency::Storage;

/// All that goes into a frame's file.
#[derive(Default)]
pub struct Description {
    pub manifest: Manifest,
    /// One for each of the manifest's.
    pub sources: Vec<Arc<KernelSource>>,
    pub contents: Contents,
}

pub fn describe(context: &Arc<Context>, frame: &Frame) -> Result<Description> {
    Job::Capturing.require_memory(Size::of_recording(&frame.recording))?;
    let (made, numbers, kernels) = Default::default();
    let mut describer = Describer { context, frame, made, numbers, kernels };
    describer.steps(&frame.recording.steps);
    let (mut made, PlanOptions { no_fusion, no_compile, eager, frozen, .. }) = (describer.made, frame.options);
    let devices = Vec::from_iter(context.devices.iter().map(|device| device.info().to_string()));
    made.manifest.label = frame.label.to_string();
    made.manifest.made_by = format!("sinter {} on {}", env!("CARGO_PKG_VERSION"), devices.join(" and "));
    made.manifest.options = [no_fusion, no_compile, eager, frozen];
    Ok(made)
}

/// How a dispatch can select one of a kernel's buffers. SPIR-V may have no names, or several variables in one slot.
fn variable(all: &[BindingInfo], BindingInfo { name, group, binding, .. }: &BindingInfo) -> Variable {
    match all.iter().any(|it| (&it.group, &it.binding) == (group, binding) && it.name != *name) {
        true => Variable::Name(name.clone()),
        false => Variable::Slot { group: *group, binding: *binding },
    }
}

struct Describer<'a> {
    context: &'a Arc<Context>,
    frame: &'a Frame,
    made: Description,
    /// The manifest's number for each buffer, image and source, by its address.
    numbers: FxHashMap<usize, u32>,
    /// The same for each kernel, by its label and its source's number.
    kernels: FxHashMap<(&'a str, u32), u32>,
}

impl<'a> Describer<'a> {
    /// What is saved of a buffer or an image. It `is_reachable` if that can be read between runs.
    fn holds(context: &Context, storage: &Storage, is_reachable: bool) -> Holds {
        if storage.scratch {
            Holds::Scratch
        } else if is_reachable {
            Holds::Saved
        } else {
            let line = format_args!("the capture has zeros for {storage}, which is sinter's only during a run");
            context.diagnostics.log(Level::Warning, line);
            Holds::Zeros
        }
    }

    fn buffer(&mut self, storage: &Arc<Storage>) -> u32 {
        let Description { manifest, contents, .. } = &mut self.made;
        *self.numbers.entry(Arc::as_ptr(storage).addr()).or_insert_with(|| {
            let holds = Self::holds(self.context, storage, storage.require_reachable("").is_ok());
            let buffer = Buffer { storage: storage.clone(), context: self.context.clone() };
            contents.buffers.extend((holds == Holds::Saved).then_some(buffer));
            manifest.buffers.push(manifest::Buffer { label: storage.label.clone(), size: storage.size, holds });
            manifest.buffers.len() as u32 - 1
        })
    }

    fn image(&mut self, detached: &DetachedImage) -> u32 {
        let (Description { manifest, contents, .. }, storage) = (&mut self.made, &detached.texels);
        *self.numbers.entry(Arc::as_ptr(storage).addr()).or_insert_with(|| {
            // Reading a wrapped image would change its layout.
            let (image, holds) =
                (detached.attach(self.context), Self::holds(self.context, storage, !storage.is_shared));
            manifest.images.push(manifest::Image {
                label: storage.label.clone(),
                format: image.format().number(),
                kind: number_in(&IMAGE_KINDS, detached.kind),
                size: image.size(0),
                levels: image.levels(),
                atomic: detached.is_atomic,
                holds,
            });
            contents.images.extend((holds == Holds::Saved).then_some(image));
            manifest.images.len() as u32 - 1
        })
    }

    fn kernel(&mut self, dispatch: &plan::Dispatch) -> u32 {
        let (label, source) =
            (self.frame.recording.label(dispatch.source), &self.frame.kernels[dispatch.kernel as usize].source);
        let Description { manifest, sources, .. } = &mut self.made;
        let source = *self.numbers.entry(Arc::as_ptr(source).addr()).or_insert_with(|| {
            manifest.sources.push(source.settings.clone());
            sources.push(source.clone());
            sources.len() as u32 - 1
        });
        *self.kernels.entry((label, source)).or_insert_with(|| {
            manifest.kernels.push((label.to_owned(), source));
            manifest.kernels.len() as u32 - 1
        })
    }

    fn range(&mut self, Span { buffer, offset, size }: Span) -> manifest::Range {
        manifest::Range { buffer: self.buffer(&self.frame.buffers[buffer as usize]), offset, size }
    }

    /// Gives a range of a note the manifest's number.
    fn renumber_range(&mut self, note: &Note, range: &mut manifest::Range) {
        let (storage, offset, size) = self.frame.place_of(&note.buffers[range.buffer as usize]);
        let size = range.size.min(size.saturating_sub(range.offset));
        *range = manifest::Range { buffer: self.buffer(&storage), offset: offset + range.offset, size };
    }

    fn renumber_image(&mut self, note: &Note, image: &mut u32) {
        let recorded = &note.images[*image as usize];
        *image = self.image(&DetachedImage { texels: self.frame.place_of(&recorded.texels).0, ..recorded.clone() });
    }

    fn steps(&mut self, steps: &[plan::Step]) {
        for step in steps.iter().filter(|it| it.when() != When::NEVER) {
            let step = match *step {
                plan::Step::Dispatch(ref dispatch) => self.dispatch(dispatch),
                plan::Step::Copy { to, from, .. } => Some(Step::Copy { to: self.range(to), from: self.range(from) }),
                plan::Step::Fill { to, word, .. } => Some(Step::Fill { to: self.range(to), word }),
                plan::Step::Read { from, count, .. } => {
                    Some(Step::Read { from: self.range(from), count: count.map(|it| (self.range(it.word), it.stride)) })
                }
                plan::Step::Repeat { ref body, most, condition, label, .. } => {
                    self.made.manifest.steps.push(Step::Body);
                    self.steps(body);
                    let label = self.frame.recording.label(label).to_owned();
                    Some(Step::Repeat { label, most, condition: self.range(condition) })
                }
            };
            self.made.manifest.steps.extend(step);
        }
    }

    /// `None` if an earlier step stands for it too.
    fn dispatch(&mut self, dispatch: &plan::Dispatch) -> Option<Step> {
        let (recording, mut bindings) = (&*self.frame.recording, Vec::new());
        if let Some(note) = recording.note::<Note>(dispatch) {
            match &note.call {
                Call::Continued => return None,
                Call::Texels(step) => {
                    return Some(Step::Texels(Box::new(self.texel_step(dispatch, note, step.clone()))));
                }
                Call::Dispatch(images) => {
                    for (variable, mut image) in images.iter().cloned() {
                        image.view.iter_mut().for_each(|view| self.renumber_image(note, &mut view.0));
                        image.texels.iter_mut().for_each(|texels| self.renumber_range(note, &mut texels.0));
                        bindings.push((variable, Resource::Image(Box::new(image))));
                    }
                }
            }
        }
        let (buffers, first) = (recording.kernels[dispatch.kernel as usize].buffers(), bindings.len());
        for (info, source) in buffers.iter().zip(recording.sources_of(dispatch)) {
            let resource = match source {
                Source::Buffer(span) => Resource::Range(self.range(*span)),
                Source::Inline(bytes) => Resource::Inline(recording.inline[bytes.clone()].to_vec()),
                Source::Texture(..) => unreachable!("only an image is bound to a texture"),
            };
            // Variables with one slot and one name were given one binding, of which each may cover another part.
            let variable = variable(buffers, info);
            match bindings[first..].iter_mut().find(|it| it.0 == variable) {
                Some((_, known)) if length(known) < length(&resource) => *known = resource,
                Some(_) => {}
                None => bindings.push((variable, resource)),
            }
        }
        Some(Step::Dispatch(Box::new(manifest::Dispatch {
            label: recording.label(dispatch.label).to_owned(),
            kernel: self.kernel(dispatch),
            groups: if dispatch.indirect.is_some() && dispatch.groups == [u32::MAX; 3] {
                [0; 3]
            } else {
                dispatch.groups
            },
            indirect: dispatch.indirect.map(|counts| self.range(counts)),
            no_fusion: dispatch.alone,
            bindings,
        })))
    }

    fn texel_step(&mut self, dispatch: &plan::Dispatch, note: &Note, mut step: TexelStep) -> TexelStep {
        match &mut step {
            TexelStep::Copy { to, from } => {
                [to, from].into_iter().for_each(|it| self.renumber_image(note, &mut it.image))
            }
            TexelStep::CopyIn { to: region, from: range, .. } | TexelStep::CopyOut { to: range, from: region, .. } => {
                self.renumber_image(note, &mut region.image);
                self.renumber_range(note, range);
            }
            TexelStep::Write { to, data, .. } => {
                self.renumber_image(note, &mut to.image);
                let recording = &self.frame.recording;
                let mut bound =
                    recording.kernels[dispatch.kernel as usize].bindings.iter().zip(recording.sources_of(dispatch));
                let Some((_, Source::Inline(bytes))) = bound.find(|it| it.0.role == Role::Texels(0)) else {
                    unreachable!("a write copies from inline bytes")
                };
                *data = recording.inline[bytes.clone()].to_vec();
            }
            TexelStep::Clear { to, .. } => self.renumber_image(note, &mut to.image),
        }
        step
    }
}

fn length(resource: &Resource) -> u64 {
    match resource {
        Resource::Range(range) => range.size,
        Resource::Inline(bytes) => bytes.len() as u64,
        Resource::Image(_) => 0,
    }
}
