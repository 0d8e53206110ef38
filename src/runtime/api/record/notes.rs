//! What a caller said about images, for captures.
//!
//! A recording has only the bytes and the forms of kernels that images come to on its pool's devices. So each dispatch with
//! images has a note of the call that it came from.

use std::sync::Arc;

use super::bind::{Binding, ImageBinding, Resource, Variable};
use super::texels::Region;
use crate::kernel::{ImageInfo, ImageKind};
use crate::runtime::api::buffer::Range;
use crate::runtime::api::image::{DetachedImage, Image, ImageRegion, ImageView};
use crate::runtime::manifest;
use crate::runtime::residency::Storage;

#[derive(Default)]
pub(in crate::runtime::api) enum Call {
    /// A dispatch of the caller's, with those of its bindings that are for images and samplers.
    Dispatch(Vec<(manifest::Variable, manifest::ImageBinding)>),
    /// The first dispatch of a step over texels. The data of a write are left out, since they are its inline bytes.
    Texels(manifest::TexelStep),
    /// A further one.
    #[default]
    Continued,
}

/// The numbers of images and buffers in its call are those of its own lists. It does not keep the pool alive.
#[derive(Default)]
pub(in crate::runtime::api) struct Note {
    pub call: Call,
    pub images: Vec<DetachedImage>,
    pub buffers: Vec<Arc<Storage>>,
}

impl Note {
    /// For the step that `describe` gives.
    pub(super) fn of_texels(describe: impl FnOnce(&mut Self) -> manifest::TexelStep) -> Self {
        let mut note = Self::default();
        note.call = Call::Texels(describe(&mut note));
        note
    }

    /// For a dispatch of a kernel that has these `variables`. What the kernel does not use is left out.
    #[cold]
    pub(super) fn of_dispatch(variables: &[ImageInfo], given: &[Binding<'_>]) -> Self {
        let (mut note, mut bindings) = (Self::default(), Vec::new());
        for Binding { variable, resource } in given {
            let Resource::Image(binding) = resource else { continue };
            let ImageBinding { element, ref view, ref texels, sampler } = **binding;
            let mut selected = variables.iter().filter(|it| variable.is(&it.name, it.group, it.binding));
            let is_image = selected.any(|it| it.kind != ImageKind::Sampler);
            let texels = texels.as_ref().filter(|_| is_image && view.is_none());
            let texels = texels.map(|(range, format)| (note.range(range), format.number()));
            let view = view.as_ref().filter(|_| is_image).map(|view| {
                let &ImageView { ref image, first_level, levels, first_layer, layers } = view;
                (note.image(image), [first_level, levels, first_layer, layers])
            });
            let variable = match *variable {
                Variable::Name(name) => manifest::Variable::Name(name.to_owned()),
                Variable::Slot { group, binding } => manifest::Variable::Slot { group, binding },
            };
            bindings.push((
                variable,
                manifest::ImageBinding { element, view, texels, sampler: sampler.map(manifest::Sampler::of) },
            ));
        }
        Self { call: Call::Dispatch(bindings), ..note }
    }

    fn image(&mut self, image: &Image) -> u32 {
        self.images.push(image.detach());
        self.images.len() as u32 - 1
    }

    pub(super) fn range(&mut self, &Range { ref buffer, offset, size }: &Range) -> manifest::Range {
        self.buffers.push(buffer.storage.clone());
        manifest::Range { buffer: self.buffers.len() as u32 - 1, offset, size }
    }

    pub(super) fn region(&mut self, &ImageRegion { ref image, level, origin, size }: &ImageRegion) -> manifest::Region {
        manifest::Region { image: self.image(image), level, origin, size }
    }

    /// The same for one that has been checked, and so may count in blocks.
    pub(super) fn checked_region(&mut self, Region { image, level, origin, size }: Region<'_>) -> manifest::Region {
        let (all, side) = (image.size(level.into()), if image.format().is_compressed() { [4, 4, 1] } else { [1; 3] });
        let origin = [0, 1, 2].map(|axis| origin[axis] * side[axis]);
        let size = [0, 1, 2].map(|axis| (size[axis] * side[axis]).min(all[axis] - origin[axis]));
        manifest::Region { image: self.image(image), level: level.into(), origin, size }
    }
}
