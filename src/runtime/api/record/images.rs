//! Matches a dispatch's bindings to its kernel's images and samplers, and checks them.

use std::sync::Arc;

use naga::ScalarKind;
use smallvec::SmallVec;

use super::bind::{Binding, Bound, Checked, ImageBinding, Resource, Variable, able_to_bind, require_apart};
use crate::error::{Result, bail};
use crate::kernel::{
    ElementForm, ImageFormat, ImageInfo, ImageKind, Kernel, Role, Sampler, SurfaceView, TexelForm, TextureShape,
    TextureView,
};
use crate::runtime::api::buffer::Range;
use crate::runtime::api::image::{ImageView, Parts};
use crate::runtime::context::Context;

/// A kernel with more images and samplers than this would get too many forms if those told which have the same size.
const MOST_SHARING_SIZES: usize = 16;

/// What one element of a variable is bound to.
#[derive(Clone, Copy)]
pub(super) enum Element<'a> {
    Absent,
    Sampler(Sampler),
    Image(Texels<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Texels<'a> {
    /// The bytes that hold them all.
    pub bytes: Bound<'a>,
    /// As in [`Role::Size`].
    pub size: [u32; 4],
    /// If it has [`TexelForm::texels`], that is yet to be given its number.
    pub form: TexelForm,
    /// If they can be read through a texture. Its sampler is yet to be given.
    pub texture: Option<TextureView>,
}

impl<'a> Texels<'a> {
    /// Some levels from `first` on, as a variable sees them whose texture would have a `shape`.
    pub fn of_image(image: &'a Parts, first: SurfaceView, levels: u8, shape: TextureShape) -> Self {
        let (layout, SurfaceView { level, first_layer, layers }) = (&image.layout, first);
        let end = layout.bytes_of(SurfaceView { level: level + levels - 1, ..first }).end;
        let ([width, height, depth], offset) = (layout.texels(level), layout.bytes_of(first).start);
        let texels = (levels == 1 && image.no_texels.is_none() && !image.format.is_compressed()).then_some(0);
        let texture =
            TextureView { shape, first_level: level, levels, first_layer, layers, sampler: Sampler::default() };
        Self {
            bytes: Bound::Range(
                Checked { buffer: &image.texels, offset, size: end - offset, is_open: false },
                end - offset,
            ),
            size: [width, height, if layout.is_volume { depth } else { layers.into() }, levels.into()],
            form: TexelForm {
                format: image.format,
                held_as: layout.held_as(),
                texels,
                sized_as: None,
                is_raw: false,
                is_buffer: false,
            },
            texture: image.no_textures.is_none().then_some(texture),
        }
    }

    /// So many texels along each axis, in a buffer or in inline bytes.
    pub fn in_memory(bytes: Bound<'a>, format: ImageFormat, [width, height, depth]: [u32; 3]) -> Self {
        let form = TexelForm {
            format,
            held_as: format,
            texels: Some(0),
            sized_as: None,
            is_raw: false,
            is_buffer: format.bytes() < 4,
        };
        Self { bytes, size: [width, height, depth, 1], form, texture: None }
    }

    /// The same in a range that starts with them. It may end with any part of its last word.
    pub fn in_range(range: Checked<'a>, format: ImageFormat, size: [u32; 3]) -> Result<Self> {
        let alignment = u64::from(format.bytes().max(4));
        if !range.offset.is_multiple_of(alignment) {
            bail!(Range, "{range} hold {format}, which needs an offset that is a multiple of {alignment}; move them");
        } else if range.size / alignment > 1 << 31 || range.size / u64::from(format.bytes()) > u32::MAX.into() {
            bail!(Unsupported, "{range} hold more than 2^31 texels; use a smaller range");
        }
        let words = Checked { size: range.size.next_multiple_of(4), is_open: false, ..range };
        Ok(Self::in_memory(Bound::Range(words, words.size), format, size))
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let (Bound::Range(a, _), Bound::Range(b, _)) = (self.bytes, other.bytes) else { return false };
        let key = |it: &Self, range: Checked<'_>| {
            let TexelForm { held_as, texels, .. } = it.form;
            (Arc::as_ptr(&range.buffer.storage), range.offset, range.size, it.size, held_as.raw(), texels)
        };
        key(self, a) == key(other, b)
    }
}

#[cold]
fn describe(info: &ImageInfo, element: usize) -> String {
    let index = info.count.map_or(String::new(), |_| format!("[{}]", element - info.first));
    format!("`{}{index}` at {}", info.name, Variable::Slot { group: info.group, binding: info.binding })
}

fn require_scalar(info: &ImageInfo, format: ImageFormat) -> Result<()> {
    let name = |kind| match kind {
        ScalarKind::Uint => "unsigned integers",
        ScalarKind::Sint => "signed integers",
        _ => "floats",
    };
    if info.scalar != format.kind() {
        bail!(Binding, "it is of {}, and {format} holds {}; make them agree", name(info.scalar), name(format.kind()));
    } else if let Some(declared) = info.format.filter(|&it| it != format.linear()) {
        bail!(Binding, "it is declared as {declared}, and is given {format}; make them agree");
    }
    Ok(())
}

fn of_view<'a>(context: &Context, info: &ImageInfo, view: &'a ImageView) -> Result<Texels<'a>> {
    let (image, parts) = (&view.image, &*view.image.0);
    context.require_own(&parts.texels.context, image)?;
    if info.kind != parts.kind && (info.kind, parts.kind) != (ImageKind::D2, ImageKind::Cube) {
        bail!(Binding, "it is {:?}, and {image} is {:?}; bind an image of its own kind", info.kind, parts.kind);
    }
    require_scalar(info, parts.format).map_err(|fault| fault.at(image))?;
    let in_one = if info.kind == ImageKind::Cube { 6 } else { 1 };
    let (first, levels) = view.check([info.is_storage.then_some(1), (!info.has_layers).then_some(in_one)])?;
    let layers = u32::from(first.layers);
    if info.is_storage && levels > 1 {
        bail!(Binding, "it is a storage image, and the view of {image} has {levels} levels; bind one");
    } else if !layers.is_multiple_of(in_one) || !info.has_layers && layers != in_one {
        let wanted = if info.has_layers { "a multiple of " } else { "" };
        bail!(Binding, "the view of {image} has {layers} layers; bind {wanted}{in_one}");
    }

    let mut texels = Texels::of_image(parts, first, levels, info.texture_shape());
    if info.is_storage {
        // As through a view without the sRGB curve.
        (texels.form.format, texels.form.held_as) = (parts.format.linear(), texels.form.held_as.linear());
    }
    if info.has_atomics && parts.texels.storage.image.is_some() {
        bail!(Binding, "the kernel has atomic operations on it; create {image} with SINTER_IMAGE_ATOMIC");
    } else if info.has_atomics && (parts.format.bytes(), parts.format.channels()) != (4, 1) {
        bail!(
            Binding,
            "the kernel has atomic operations on it, and {image} is {}; use r32uint, r32sint or r32float",
            parts.format
        );
    } else if info.writes && texels.form.texels.is_none() {
        let why = parts.no_texels.unwrap_or("it is compressed; copy blocks to it from a buffer");
        bail!(Binding, "the kernel writes it, which {image} does not allow: {why}");
    } else if let Some(why) = parts.no_textures.filter(|_| info.is_sampled) {
        bail!(Binding, "the kernel samples it, which {image} does not allow: {why}");
    } else if let Some(why) = parts.no_textures.filter(|_| info.reads && texels.form.texels.is_none()) {
        bail!(Binding, "a view of {levels} levels is read through a texture, which {image} does not allow: {why}");
    }
    Ok(texels)
}

fn of_range<'a>(context: &Context, info: &ImageInfo, (range, format): &'a (Range, ImageFormat)) -> Result<Texels<'a>> {
    if !matches!(info.kind, ImageKind::TexelBuffer | ImageKind::D1) || info.has_layers || info.is_sampled {
        bail!(
            Binding,
            "only a texel buffer, or a 1D image that is not sampled, can be bound to a buffer; bind an image"
        );
    } else if format.is_compressed() || info.has_atomics && (format.bytes(), format.channels()) != (4, 1) {
        bail!(
            Binding,
            "its elements cannot be {format}, which is compressed or has no atomic operations; use another format"
        );
    }
    require_scalar(info, *format)?;
    let range = Checked::new(context, range)?;
    let count = range.size / u64::from(format.bytes());
    Texels::in_range(Checked { size: count * u64::from(format.bytes()), ..range }, *format, [count as u32, 1, 1])
}

/// What each element of a kernel's images and samplers is bound to.
#[cold]
pub(super) fn elements<'a>(
    context: &Context,
    variables: &[ImageInfo],
    given: &'a [Binding<'a>],
) -> Result<Vec<Element<'a>>> {
    let mut all = vec![Element::Absent; variables.last().map_or(0, |it| it.elements().end)];
    for info in variables {
        for Binding { resource, .. } in given.iter().filter(|it| it.variable.is(&info.name, info.group, info.binding)) {
            let Resource::Image(binding) = resource else { continue };
            let element = match (&**binding, info.kind == ImageKind::Sampler) {
                (ImageBinding { sampler: None, .. }, true) | (ImageBinding { view: None, texels: None, .. }, false) => {
                    continue;
                }
                (ImageBinding { sampler: Some(sampler), .. }, true) => of_sampler(info, *sampler).map(Element::Sampler),
                (ImageBinding { view: Some(view), .. }, false) => of_view(context, info, view).map(Element::Image),
                (ImageBinding { texels: Some(texels), .. }, false) => {
                    of_range(context, info, texels).map(Element::Image)
                }
            };
            let (number, count) = (info.first + binding.element as usize, info.elements().len());
            if number >= info.elements().end {
                bail!(
                    Binding,
                    "`{}` has {count} elements, and a binding is for element {}; lower that",
                    info.name,
                    binding.element
                );
            } else if !matches!(all[number], Element::Absent) {
                bail!(Binding, "{} is bound twice; bind it once", describe(info, number));
            }
            all[number] = element.map_err(|fault| fault.at(describe(info, number)))?;
        }
        if all[info.elements()].iter().all(|it| matches!(it, Element::Absent)) {
            let what = if info.kind == ImageKind::Sampler { "a sampler" } else { "an image" };
            bail!(Binding, "the kernel uses {}, which is not bound; bind {what} to it", describe(info, info.first));
        }
    }
    Ok(all)
}

fn of_sampler(info: &ImageInfo, sampler: Sampler) -> Result<Sampler> {
    sampler.check()?;
    if info.compares && sampler.compare.is_none() {
        bail!(Binding, "the kernel compares depths with it; bind a sampler that has a comparison");
    }
    Ok(Sampler { compare: sampler.compare.filter(|_| info.compares), ..sampler })
}

/// What the kernel's code depends on. Elements that have the same texels share one array, so they see each other's stores.
pub(super) fn forms(elements: &[Element<'_>]) -> Vec<ElementForm> {
    let has_integers =
        elements.iter().any(|it| matches!(it, Element::Image(it) if it.form.format.kind() != ScalarKind::Float));
    let form = |(number, element): (usize, &Element<'_>)| match element {
        Element::Absent => ElementForm::Absent,
        Element::Sampler(it) => {
            let outside = if has_integers { (it.address, it.border) } else { Default::default() };
            ElementForm::Sampler { compare: it.compare, blends: it.compare.is_some() && it.linear_mag, outside }
        }
        Element::Image(own) => {
            let first = elements[..number].iter().position(|it| matches!(it, Element::Image(it) if it.is_same_as(own)));
            let sized_as =
                elements[..number].iter().position(|it| matches!(it, Element::Image(it) if it.size == own.size));
            let sized_as = sized_as.filter(|_| !own.form.is_raw && elements.len() <= MOST_SHARING_SIZES);
            ElementForm::Image(TexelForm {
                texels: own.form.texels.map(|_| first.unwrap_or(number)),
                sized_as,
                ..own.form
            })
        }
    };
    elements.iter().enumerate().map(form).collect()
}

/// The texture through which an image is read with a sampler.
fn texture<'a>(kernel: &Kernel, elements: &[Element<'a>], image: usize, sampler: Option<usize>) -> Result<Bound<'a>> {
    let Element::Image(Texels { bytes: Bound::Range(range, _), texture: Some(view), form, .. }) = elements[image]
    else {
        unreachable!("an image that has no textures is refused where one is needed")
    };
    let sampler = match sampler.map(|it| elements[it]) {
        // The kernel compares and blends by itself.
        Some(Element::Sampler(Sampler { compare: Some(_), address, border, .. })) => {
            Sampler { address, border, ..view.sampler }
        }
        Some(Element::Sampler(sampler)) => sampler,
        _ => view.sampler,
    };
    if sampler.blends() && form.format.kind() != ScalarKind::Float {
        bail!(
            Binding,
            "{} is given {} of {}, and a sampler that blends; integers need one that takes the nearest texel",
            describe(ImageInfo::owning(&kernel.images, image), image),
            range.buffer.storage,
            form.format
        );
    }
    Ok(Bound::Texture(range.buffer, TextureView { sampler, ..view }))
}

/// Goes on from [`bind`](super::bind::bind), with the bindings that stand for the images in a form of a kernel.
#[cold]
pub(super) fn bind<'a>(
    context: &Context,
    kernel: &Kernel,
    elements: &'a [Element<'a>],
    mut devices: u64,
    all: &mut SmallVec<[Bound<'a>; 8]>,
) -> Result<u64> {
    for info in &kernel.bindings[all.len()..] {
        let bound = match (info.role, info.role.element().map(|it| &elements[it])) {
            (Role::Texture { image, sampler, .. }, _) => texture(kernel, elements, image, sampler)?,
            (Role::Size(_), Some(Element::Image(it))) => Bound::Inline(bytemuck::bytes_of(&it.size)),
            (_, Some(Element::Image(it))) => it.bytes,
            _ => unreachable!("a form has bindings only for the images that are bound"),
        };
        if !matches!(bound, Bound::Range(range, _) if range.buffer.storage.image.is_some()) {
            devices = able_to_bind(context, devices, info, bound)?;
        }
        require_apart((info, bound), kernel.bindings.iter().zip(&*all))?;
        all.push(bound);
    }
    Ok(devices)
}
