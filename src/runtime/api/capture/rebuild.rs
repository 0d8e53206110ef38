//! Makes the calls that a manifest lists.

use std::sync::Arc;

use super::contents::Contents;
use crate::error::{Result, bail, error};
use crate::kernel::ImageFormat;
use crate::plan::volume;
use crate::reserve::try_list_of_ok;
use crate::runtime::api::buffer::{Buffer, BufferDesc, Range};
use crate::runtime::api::image::{Image, ImageDesc, ImageRegion, ImageView};
use crate::runtime::api::record::{Binding, Dispatch, Graph, ImageBinding, Kernel, Pitch, Repeat, Resource, Variable};
use crate::runtime::context::Context;
use crate::runtime::device::{AnyDesc, KernelSource};
use crate::runtime::manifest::{self, Holds, IMAGE_KINDS, Manifest, Step, TexelStep, numbered};

const WHAT: &str = "the capture's objects";
/// More bodies than this cannot be open at once, since graphs refuse such repeats.
const MOST_BODIES: usize = 16;

fn format(number: u32) -> Result<ImageFormat> {
    ImageFormat::from_number(number).ok_or_else(|| error!(Argument, "it names the format {number}, which sinter lacks"))
}

/// About how many bytes its buffers and images take.
pub fn footprint(manifest: &Manifest) -> Result<u64> {
    let mut bytes = manifest.buffers.iter().fold(0, |sum, buffer| buffer.size.saturating_add(sum));
    for image in &manifest.images {
        let format = format(image.format)?;
        let first =
            volume(image.size).saturating_mul(format.bytes().into()) / if format.is_compressed() { 16 } else { 1 };
        bytes = bytes.saturating_add(first).saturating_add(if image.levels > 1 { first / 2 } else { 0 });
    }
    Ok(bytes)
}

/// A manifest's objects, by their numbers.
pub struct Objects {
    context: Arc<Context>,
    buffers: Vec<Buffer>,
    images: Vec<Image>,
    kernels: Vec<Kernel>,
}

impl Objects {
    /// Makes the buffers and the images, which hold zeros.
    pub fn new(context: &Arc<Context>, manifest: &Manifest) -> Result<Self> {
        let buffer = |&manifest::Buffer { ref label, size, holds }: &manifest::Buffer| {
            Buffer::new(context, &BufferDesc { label, size, scratch: holds == Holds::Scratch, ..BufferDesc::default() })
        };
        let image = |it: &manifest::Image| {
            let (&manifest::Image { ref label, size, levels, atomic, .. }, scratch) = (it, it.holds == Holds::Scratch);
            let (format, kind) = (format(it.format)?, *numbered(&IMAGE_KINDS, it.kind, "kind of image")?);
            Image::new(
                context,
                &ImageDesc { label, format, kind, size, levels, atomic, scratch, device: None, wrapped: None },
            )
        };
        let buffers = try_list_of_ok(manifest.buffers.iter().map(buffer), WHAT)?;
        let images = try_list_of_ok(manifest.images.iter().map(image), WHAT)?;
        Ok(Self { context: context.clone(), buffers, images, kernels: Vec::new() })
    }

    pub fn contents(&self, manifest: &Manifest) -> Contents {
        let buffers = self.buffers.iter().zip(&manifest.buffers).filter(|it| it.1.holds == Holds::Saved);
        let images = self.images.iter().zip(&manifest.images).filter(|it| it.1.holds == Holds::Saved);
        Contents { buffers: buffers.map(|it| it.0.clone()).collect(), images: images.map(|it| it.0.clone()).collect() }
    }

    /// Makes the kernels from the manifest's `sources`, and records the steps.
    pub fn record(mut self, manifest: &Manifest, sources: &[KernelSource]) -> Result<Graph> {
        let kernel = |(label, source): &(String, u32)| {
            numbered(sources, *source, "source")?.with_desc(label, |desc| match desc {
                AnyDesc::Portable(desc) => Kernel::new(&self.context, desc)?.checked(desc.label),
                AnyDesc::Cuda(desc) => Kernel::from_cuda(&self.context, desc),
            })
        };
        self.kernels = try_list_of_ok(manifest.kernels.iter().map(kernel), WHAT)?;
        let mut open = vec![Graph::new(&self.context, &manifest.label)];
        manifest.steps.iter().try_for_each(|step| self.step(step, &mut open))?;
        open.pop().filter(|_| open.is_empty()).ok_or_else(|| error!(Argument, "a body in it has no repeat"))
    }

    fn range(&self, manifest::Range { buffer, offset, size }: manifest::Range) -> Result<Range> {
        Ok(numbered(&self.buffers, buffer, "buffer")?.range(offset, size))
    }

    fn image(&self, number: u32) -> Result<Image> {
        numbered(&self.images, number, "image").cloned()
    }

    fn region(&self, manifest::Region { image, level, origin, size }: manifest::Region) -> Result<ImageRegion> {
        Ok(ImageRegion { image: self.image(image)?, level, origin, size })
    }

    /// Records a step in the last of the `open` graphs, which are the frame and the bodies that it is inside.
    fn step(&self, step: &Step, open: &mut Vec<Graph>) -> Result<()> {
        let graph = &open[open.len() - 1];
        match *step {
            Step::Dispatch(ref dispatch) => self.dispatch(graph, dispatch),
            Step::Copy { to, from } => graph.copy(&self.range(to)?, &self.range(from)?),
            Step::Fill { to, word } => graph.fill(&self.range(to)?, word),
            Step::Read { from, count: None } => graph.read(&self.range(from)?).map(drop),
            Step::Read { from, count: Some((word, stride)) } => {
                graph.read_counted("", &self.range(from)?, &self.range(word)?, stride).map(drop)
            }
            Step::Body if open.len() > MOST_BODIES => bail!(Argument, "its repeats nest over {MOST_BODIES} deep"),
            Step::Body => {
                open.push(Graph::new(&self.context, ""));
                Ok(())
            }
            Step::Repeat { ref label, most, condition } => {
                let [.., outer, body] = &open[..] else { bail!(Argument, "a repeat in it has no body") };
                outer.repeat(&Repeat { label: Some(label), body, most, condition: self.range(condition)? })?;
                open.pop();
                Ok(())
            }
            Step::Texels(ref step) => self.texel_step(graph, step),
        }
    }

    fn texel_step(&self, graph: &Graph, step: &TexelStep) -> Result<()> {
        let of = |[row, rows]: [u32; 2]| Pitch { row, rows };
        match *step {
            TexelStep::Copy { to, from } => graph.copy_image(&self.region(to)?, &self.region(from)?),
            TexelStep::CopyIn { to, from, pitch } => {
                graph.copy_to_image(&self.region(to)?, &self.range(from)?, of(pitch))
            }
            TexelStep::CopyOut { to, from, pitch } => {
                graph.copy_from_image(&self.range(to)?, &self.region(from)?, of(pitch))
            }
            TexelStep::Write { to, ref data, pitch } => graph.write_image(&self.region(to)?, data, of(pitch)),
            TexelStep::Clear { to, value } => graph.clear_image(&self.region(to)?, value),
        }
    }

    fn image_binding(&self, binding: &manifest::ImageBinding) -> Result<ImageBinding> {
        let view = |(image, [first_level, levels, first_layer, layers]): (u32, [u32; 4])| {
            self.image(image).map(|image| ImageView { image, first_level, levels, first_layer, layers })
        };
        Ok(ImageBinding {
            element: binding.element,
            view: binding.view.map(view).transpose()?,
            texels: binding.texels.map(|(range, number)| Ok((self.range(range)?, format(number)?))).transpose()?,
            sampler: binding.sampler.map(manifest::Sampler::resolve).transpose()?,
        })
    }

    fn dispatch(&self, graph: &Graph, dispatch: &manifest::Dispatch) -> Result<()> {
        let bindings = dispatch.bindings.iter().map(|(variable, resource)| {
            let variable = match *variable {
                manifest::Variable::Name(ref name) => Variable::Name(name),
                manifest::Variable::Slot { group, binding } => Variable::Slot { group, binding },
            };
            let resource = match resource {
                manifest::Resource::Range(range) => Resource::Range(self.range(*range)?),
                manifest::Resource::Inline(bytes) => Resource::Inline(bytes),
                manifest::Resource::Image(binding) => Resource::Image(Box::new(self.image_binding(binding)?)),
            };
            Ok(Binding { variable, resource })
        });
        graph.dispatch(&Dispatch {
            label: Some(&dispatch.label),
            kernel: numbered(&self.kernels, dispatch.kernel, "kernel")?,
            bindings: &try_list_of_ok(bindings, WHAT)?,
            groups: dispatch.groups,
            indirect: dispatch.indirect.map(|counts| self.range(counts)).transpose()?,
            no_fusion: dispatch.no_fusion,
            device: None,
        })
    }
}
