//! Images, as their users see them.
//!
//! To the layers below an image is a buffer, which holds its [array of texels](crate::kernel::ImageLayout).

use std::fmt;
use std::sync::Arc;

use super::buffer::{Buffer, Range};
use crate::backend::{Heap, VulkanImage};
use crate::error::{Result, bail, error};
use crate::kernel::{Encoding, ImageFormat, ImageKind, ImageLayout, SurfaceView};
use crate::runtime::context::{Context, within_budget};
use crate::runtime::device::{Block, DeviceImage, OpenDevice, alive, block_size, detect_loss, prepare_to_move};
use crate::runtime::named::Named;
use crate::runtime::residency::{InVulkan, Storage};
use crate::solve::bits;

/// The most texels along an axis, in a level, and the most layers or slices.
const MOST_ALONG_AN_AXIS: u32 = 1 << 16;
const MOST_IN_A_LEVEL: u64 = 1 << 31;
const MOST_LAYERS: u32 = 1 << 14;

const LACKS_A_FEATURE: &str = "the VkDevice was made without shaderStorageImageExtendedFormats; enable that";

/// What an image is made from.
#[derive(Clone, Copy, Debug)]
pub struct ImageDesc<'a> {
    /// A name for messages.
    pub label: &'a str,
    /// The format of its texels.
    pub format: ImageFormat,
    /// 1D, 2D, 3D or a cube. All but 3D may have layers.
    pub kind: ImageKind,
    /// The width, the height, and the depth or the layers. A cube has six layers.
    pub size: [u32; 3],
    /// The number of mip levels.
    pub levels: u32,
    /// The number of the pool's device on which it and every step that uses it must stay.
    pub device: Option<u32>,
    /// Whether kernels may use atomic operations on it. They cannot sample it then.
    pub atomic: bool,
    /// As for [a buffer](crate::BufferDesc::scratch). It cannot be sampled either.
    pub scratch: bool,
    /// The caller's own image that it is to stand for.
    pub wrapped: Option<VulkanImage>,
}

impl ImageDesc<'_> {
    /// A 2D image of one level.
    pub fn new(format: ImageFormat, [width, height]: [u32; 2]) -> Self {
        let (kind, size) = (ImageKind::D2, [width, height, 1]);
        Self { label: "", format, kind, size, levels: 1, device: None, atomic: false, scratch: false, wrapped: None }
    }

    fn layout(&self) -> Result<ImageLayout> {
        let &Self { format, kind, size: size @ [width, height, depth], levels, .. } = self;
        let (is_volume, is_cube) = (kind == ImageKind::D3, kind == ImageKind::Cube);
        let most_levels = 1 + width.max(height).max(if is_volume { depth } else { 1 }).max(1).ilog2();
        if matches!(kind, ImageKind::Sampler | ImageKind::TexelBuffer) {
            bail!(Argument, "its kind is {kind:?}; make it 1D, 2D, 3D or a cube");
        } else if size.contains(&0) || kind == ImageKind::D1 && height > 1 {
            bail!(Argument, "its size is {size:?}; give each axis at least 1 texel, and a 1D image a height of 1");
        } else if is_cube && (width != height || !depth.is_multiple_of(6)) {
            bail!(Argument, "its size is {size:?}; give a cube square faces, and 6 layers or a multiple of that");
        } else if width.max(height) > MOST_ALONG_AN_AXIS
            || depth > MOST_LAYERS
            || crate::plan::volume(size) > MOST_IN_A_LEVEL
        {
            bail!(
                Unsupported,
                "its size is {size:?}, and the limits are {MOST_ALONG_AN_AXIS} texels along an axis, {MOST_LAYERS} layers \
                 and {MOST_IN_A_LEVEL} texels in all; use several images"
            );
        } else if !(1..=most_levels).contains(&levels) {
            bail!(
                Argument,
                "it has {levels} levels, and a size of {size:?} allows 1 to {most_levels}; give it such a number"
            );
        } else if format.is_compressed() && (is_volume || !(width | height).is_multiple_of(4)) {
            bail!(Argument, "it is {kind:?} of size {size:?}; make a {format} image 2D, and both sides multiples of 4");
        } else if self.atomic && !matches!(format.name(), "r32uint" | "r32sint" | "r32float") {
            bail!(Argument, "it is atomic, and its format is {format}; make that r32uint, r32sint or r32float");
        } else if self.wrapped.is_some() && (self.atomic || self.scratch || kind == ImageKind::D1) {
            bail!(
                Unsupported,
                "a wrapped image cannot be atomic, scratch or 1D; use one of sinter's own, and copy to yours"
            );
        }
        Ok(ImageLayout { format, size, levels: levels as u8, is_volume, is_cube, is_typed: self.wrapped.is_some() })
    }
}

/// Texels that stay on a pool's devices from frame to frame.
#[derive(Clone)]
pub struct Image(pub(super) Arc<Parts>);

/// An image that does not keep its pool alive.
pub(super) type DetachedImage = Parts<Arc<Storage>>;

#[derive(Clone)]
pub(super) struct Parts<T = Buffer> {
    pub texels: T,
    /// The user's, which its layout may hold in a wider one.
    pub format: ImageFormat,
    pub kind: ImageKind,
    pub layout: ImageLayout,
    pub is_atomic: bool,
    /// Why it cannot be read through a texture, and why its texels cannot be reached one by one, if so.
    pub no_textures: Option<&'static str>,
    pub no_texels: Option<&'static str>,
}

impl<T> Parts<T> {
    fn with<U>(&self, texels: U) -> Parts<U> {
        let Self { format, kind, layout, is_atomic, no_textures, no_texels, .. } = *self;
        Parts { texels, format, kind, layout, is_atomic, no_textures, no_texels }
    }
}

impl Parts<Arc<Storage>> {
    pub fn attach(&self, context: &Arc<Context>) -> Image {
        Image(Arc::new(self.with(Buffer { storage: self.texels.clone(), context: context.clone() })))
    }
}

/// The first layout for a format that all of some devices have, or why the plainest is refused.
fn held_on<'d>(devices: impl Iterator<Item = &'d OpenDevice> + Clone, wanted: ImageLayout) -> Result<ImageLayout> {
    let has = |format| {
        let layout = ImageLayout { format, ..wanted };
        devices
            .clone()
            .try_for_each(|it| it.images().check(&layout).map_err(|fault| fault.at(it.info())))
            .map(|()| layout)
    };
    let is_packed = !wanted.format.is_compressed() && !wanted.format.bits()[0].is_multiple_of(8);
    let encoding = match wanted.format.encoding() {
        Encoding::SharedExponent => Encoding::Float,
        own => own,
    };
    has(wanted.format.ordinary())
        .or_else(|fault| if is_packed { has(ImageFormat::of_channels(encoding, 16, 4)) } else { Err(fault) })
}

impl Image {
    pub(super) fn new(context: &Arc<Context>, desc: &ImageDesc<'_>) -> Result<Self> {
        let made = Self::make(context, desc).map_err(|fault| fault.at(Named("image", desc.label)));
        detect_loss(&context.devices, made)
    }

    fn make(context: &Arc<Context>, desc: &ImageDesc<'_>) -> Result<Self> {
        let (mut layout, allowed) = (desc.layout()?, context.pinned_to(desc.device)?);
        let devices = Vec::from_iter(bits(allowed & alive(&context.devices)).map(|it| &*context.devices[it]));
        let devices = devices.iter().copied();
        let in_memory = match desc.wrapped {
            Some(_) => context.engine().map(|_| None)?,
            None if desc.atomic => Some("it is atomic; copy it to an image that is not"),
            None if desc.scratch => Some("it is scratch; use an image that is not"),
            None if context.engine().is_ok_and(|it| !it.has_queue()) => {
                Some("the pool has no queue; give it one, or wrap a VkImage of your own")
            }
            None if devices.clone().all(|it| it.target().max_images > 0) => None,
            None if context.engine().is_ok() => Some(LACKS_A_FEATURE),
            None => Some("one of its devices has no textures; pin it to a Vulkan or CUDA device"),
        };
        if let Some(why) = in_memory.filter(|_| desc.format.is_compressed()) {
            bail!(Unsupported, "{} can only be sampled, but {why}", desc.format);
        } else if in_memory.is_none() && desc.wrapped.is_none() {
            layout = held_on(devices.clone(), layout)?;
            devices.clone().try_for_each(|it| prepare_to_move(it, &layout))?;
        }
        let mut storage = Storage::new(desc.label, layout.bytes(), allowed, desc.scratch, desc.wrapped.is_some());
        (storage.is_image, storage.image) = (true, in_memory.is_none().then_some(layout));
        storage.host_copy.forget();
        let storage = Arc::new(storage);
        context.queue.lock().residency().lru.add_buffer(&storage);
        match &desc.wrapped {
            Some(image) => wrap(&context.devices[0], &storage, image, layout)?,
            None => place(context, &storage)?,
        }
        let lacks = |has: fn(&VulkanImage) -> bool, why| desc.wrapped.is_some_and(|it| !has(&it)).then_some(why);
        Ok(Self(Arc::new(Parts {
            texels: Buffer { storage, context: context.clone() },
            format: desc.format,
            kind: desc.kind,
            layout,
            is_atomic: desc.atomic,
            no_textures: in_memory
                .or(lacks(VulkanImage::has_textures, "it lacks VK_IMAGE_USAGE_SAMPLED_BIT; make it with that")),
            no_texels: lacks(VulkanImage::has_surfaces, "it lacks VK_IMAGE_USAGE_STORAGE_BIT; make it with that"),
        })))
    }

    pub(super) fn detach(&self) -> DetachedImage {
        self.0.with(self.0.texels.storage.clone())
    }

    /// The format that it was made with.
    pub fn format(&self) -> ImageFormat {
        self.0.format
    }

    /// The width, the height, and the depth or the layers of a level.
    pub fn size(&self, level: u32) -> [u32; 3] {
        self.0.layout.texels(level.min(31) as u8)
    }

    /// The number of its mip levels.
    pub fn levels(&self) -> u32 {
        self.0.layout.levels.into()
    }

    /// As much of it as a variable can take.
    pub fn whole(&self) -> ImageView {
        ImageView { image: self.clone(), first_level: 0, levels: 0, first_layer: 0, layers: 0 }
    }

    /// One of its levels.
    pub fn level(&self, level: u32) -> ImageView {
        ImageView { first_level: level, levels: 1, ..self.whole() }
    }

    /// All the texels of one level.
    pub fn region(&self, level: u32) -> ImageRegion {
        ImageRegion { image: self.clone(), level, origin: [0; 3], size: [0; 3] }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.texels.storage.fmt(f)
    }
}

/// Gives a new image its memory, on the first device that has room for it.
fn place(context: &Context, storage: &Storage) -> Result<()> {
    let (size, devices) = (block_size(storage.footprint(storage.size)), &context.devices);
    let most = |device: usize| devices[device].target().max_buffer_size.min(devices[device].memory());
    let (first, alive) = {
        let mut queue = context.queue.lock();
        (queue.residency().pick_device(0, storage.devices)?, queue.residency().alive)
    };
    let home = bits(storage.devices & alive).filter(|&it| size <= most(it)).min_by_key(|&it| size > devices[it].free());
    let Some(home) = home else {
        bail!(
            Memory,
            "it would have {size} bytes, and the pool's devices and budgets allow {}; use several images",
            most(first)
        );
    };
    let attempt = || context.queue.lock().residency().make_resident(storage, home, storage.words()).map(drop);
    // Plans find the memory for a scratch image.
    if storage.scratch { Ok(()) } else { within_budget(context, &[], attempt) }
}

/// The texels of another image like one of sinter's own.
pub(super) fn private_image_like(context: &Context, own: &Storage) -> Result<Arc<Storage>> {
    let mut storage = Storage::new(&own.label, own.size, own.devices, false, false);
    (storage.is_image, storage.image) = (true, own.image);
    storage.host_copy.forget();
    let storage = Arc::new(storage);
    context.queue.lock().residency().lru.add_buffer(&storage);
    place(context, &storage).map(|()| storage)
}

fn wrap(device: &OpenDevice, storage: &Storage, image: &VulkanImage, layout: ImageLayout) -> Result<()> {
    let images = device.driver.images().ok_or_else(|| error!(Unsupported, "{LACKS_A_FEATURE}"))?;
    let raw = images.wrap(image, &layout)?;
    let mut block = Block::of(Heap { raw: raw.clone(), size: layout.footprint(), address: 0, on_host: false });
    block.image = Some(Box::new(DeviceImage::new(images, raw, layout, image.has_surfaces())?));
    _ = storage.in_vulkan.set(InVulkan { buffer: image.image, offset: 0, is_borrowed: false });
    storage.adopt(device.number, block);
    Ok(())
}

/// Some levels and layers of an image. They are checked when the view is used.
#[derive(Clone)]
pub struct ImageView {
    /// The image.
    pub image: Image,
    /// The level that a kernel sees as level 0.
    pub first_level: u32,
    /// Their number, or 0 for as many as the variable can take.
    pub levels: u32,
    /// The layer that a kernel sees as layer 0.
    pub first_layer: u32,
    /// Their number, or 0 for as many as the variable can take.
    pub layers: u32,
}

impl ImageView {
    /// Its layers in its first level, and the number of its levels. A count of 0 stands for the one in `usual`, or else
    /// for the rest.
    pub(super) fn check(&self, usual: [Option<u32>; 2]) -> Result<(SurfaceView, u8)> {
        let Self { image, first_level, first_layer, .. } = self;
        let count = |what: &str, first: u32, given: u32, usual: Option<u32>, all: u32| {
            let count = if given == 0 { usual.unwrap_or(all.saturating_sub(first).max(1)) } else { given };
            if first.saturating_add(count) > all {
                bail!(
                    Range,
                    "{count} {what}s from {what} {first} do not fit in {image}, which has {all}; use a smaller view"
                );
            }
            Ok(count)
        };
        let levels = count("level", *first_level, self.levels, usual[0], image.levels())?;
        let layers = count("layer", *first_layer, self.layers, usual[1], image.0.layout.layers())?;
        Ok((
            SurfaceView { level: *first_level as u8, first_layer: *first_layer as u16, layers: layers as u16 },
            levels as u8,
        ))
    }

    /// The bytes of its array of texels in each of its levels.
    pub(super) fn ranges(&self) -> Result<Vec<Range>> {
        let ((first, levels), Parts { texels, layout, .. }) = (self.check([None; 2])?, &*self.image.0);
        let bytes = (first.level..first.level + levels).map(|level| layout.bytes_of(SurfaceView { level, ..first }));
        Ok(bytes.map(|it| texels.range(it.start, it.end - it.start)).collect())
    }
}

/// A box of texels in one level of an image. It is checked when it is used.
#[derive(Clone)]
pub struct ImageRegion {
    /// The image.
    pub image: Image,
    /// The mip level.
    pub level: u32,
    /// The first texel. The third axis is the depth, or else the layers.
    pub origin: [u32; 3],
    /// The texels along each axis, or 0 for the rest of it.
    pub size: [u32; 3],
}
