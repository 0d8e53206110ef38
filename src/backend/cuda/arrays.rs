//! The CUDA arrays that hold an image, and the objects that show one level of it.
//!
//! An image is 3D or layered. A cube is layered too, since the driver does not promise that a cubemap can be read as
//! layers. A compressed image is an array of blocks for each level: a mipmapped array of blocks rounds its sizes down, and
//! ends at one block.
//!
//! No texture object is made on one level of a mipmapped array. The driver accepts that, but the object then finds only the
//! first layer where it is.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys::{
    self, CUDA_ARRAY3D_DESCRIPTOR, CUDA_RESOURCE_DESC, CUDA_RESOURCE_VIEW_DESC, CUDA_TEXTURE_DESC, CUaddress_mode,
    CUarray, CUarray_format, CUfilter_mode, CUmipmappedArray, CUresourceViewFormat, CUresourcetype,
};
use naga::ScalarKind;

use super::driver::{Raw, call};
use super::heaps::Heaps;
use super::queue::{Current, Queue, Retired};
use crate::backend::Heap;
use crate::error::Result;
use crate::kernel::{Encoding, ImageFormat, ImageLayout};

/// Arrays, surface objects and texture objects, which are released once the work that was queued has finished.
pub struct Objects(Arc<Queue>, Vec<Retired>);

/// What a texture or a surface object shows.
#[derive(Clone, Copy)]
pub enum Resource {
    Level(CUarray),
    Levels(CUmipmappedArray),
}

impl Resource {
    fn describe(self) -> CUDA_RESOURCE_DESC {
        // SAFETY: it is plain data, and zero is valid for each field and the default.
        let mut desc: CUDA_RESOURCE_DESC = unsafe { mem::zeroed() };
        match self {
            Self::Level(array) => desc.res.array.hArray = array,
            Self::Levels(array) => {
                desc.resType = CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
                desc.res.mipmap.hMipmappedArray = array;
            }
        }
        desc
    }
}

impl Objects {
    pub fn new(queue: &Arc<Queue>) -> Self {
        Self(queue.clone(), Vec::new())
    }

    /// An array of `levels` levels, of which the first is the image's level `first`.
    fn array(
        &mut self,
        current: &Current<'_>,
        layout: &ImageLayout,
        first: u8,
        levels: u8,
    ) -> Result<CUmipmappedArray> {
        let format = if layout.format.is_compressed() { layout.format.raw() } else { layout.format };
        let [width, height, depth] = layout.elements(first).map(|it| it as usize);
        let desc = CUDA_ARRAY3D_DESCRIPTOR {
            Width: width,
            Height: height,
            Depth: depth,
            Format: channel_format(format),
            NumChannels: format.channels() as u32,
            Flags: sys::CUDA_ARRAY3D_SURFACE_LDST | if layout.is_volume { 0 } else { sys::CUDA_ARRAY3D_LAYERED },
        };
        let mut array = ptr::null_mut();
        // SAFETY: the context is current, and the pointers are to live locals.
        unsafe { call!(current.driver, cuMipmappedArrayCreate(&mut array, &desc, levels.into())) }?;
        self.1.push(Retired::Array(Raw(array)));
        Ok(array)
    }

    /// # Safety
    ///
    /// The array must be live, and outlast these objects.
    pub unsafe fn texture(
        &mut self,
        current: &Current<'_>,
        resource: Resource,
        reading: &CUDA_TEXTURE_DESC,
        view: Option<&CUDA_RESOURCE_VIEW_DESC>,
    ) -> Result<u64> {
        let (mut object, view) = (0, view.map_or(ptr::null(), ptr::from_ref));
        // SAFETY: the context is current, the pointers are null or to live values, and the caller vouches for the array.
        unsafe { call!(current.driver, cuTexObjectCreate(&mut object, &resource.describe(), reading, view)) }?;
        self.1.push(Retired::Texture(object));
        Ok(object)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if !self.1.is_empty() {
            self.0.retire_memory(mem::take(&mut self.1));
        }
    }
}

pub struct Image {
    pub layout: ImageLayout,
    /// The array that has all its levels, unless it is compressed.
    pub levels: Option<Raw<CUmipmappedArray>>,
    /// The surface object of each level.
    pub surfaces: Vec<u64>,
    /// A `Level` of `textures.cuh` for each level.
    pub table: Heap,
    _objects: Objects,
}

/// The bytes of an entry of [`Image::table`].
pub const LEVEL_BYTES: u64 = 16;

impl Image {
    pub fn new(heaps: &Arc<Heaps>, current: &Current<'_>, layout: &ImageLayout) -> Result<Self> {
        let (mut objects, format) = (Objects::new(&heaps.queue), layout.format);
        let levels = (!format.is_compressed()).then(|| objects.array(current, layout, 0, layout.levels)).transpose()?;
        let (mut surfaces, mut table) = (Vec::new(), Vec::<u64>::new());
        for level in 0..layout.levels {
            let (whole, number) = match levels {
                Some(whole) => (whole, level),
                None => (objects.array(current, layout, level, 1)?, 0),
            };
            let (mut array, mut surface) = (ptr::null_mut(), 0);
            // SAFETY: the context is current, the array has the level, and the pointers are to live locals.
            unsafe {
                call!(current.driver, cuMipmappedArrayGetLevel(&mut array, whole, number.into()))?;
                call!(current.driver, cuSurfObjectCreate(&mut surface, &Resource::Level(array).describe()))?;
            }
            objects.1.push(Retired::Surface(surface));
            surfaces.push(surface);
            if number > 0 {
                table.extend_from_within(..2);
                continue;
            }
            let (view, resource) =
                (decompressed(layout, level), levels.map_or(Resource::Level(array), Resource::Levels));
            for is_linear in [false, format.kind() == ScalarKind::Float] {
                let mut reading = reading(format, is_linear);
                if levels.is_some() {
                    reading.flags |= sys::CU_TRSF_NORMALIZED_COORDINATES;
                    reading.maxMipmapLevelClamp = (layout.levels - 1).into();
                }
                // SAFETY: the array is among the objects, and earlier ones are released later.
                table.push(unsafe { objects.texture(current, resource, &reading, view.as_ref()) }?);
            }
        }
        let table = heaps.holding(current, bytemuck::cast_slice(&table))?;
        Ok(Self { layout: *layout, levels: levels.map(Raw), surfaces, table, _objects: objects })
    }
}

pub fn filter(is_linear: bool) -> CUfilter_mode {
    if is_linear { CUfilter_mode::CU_TR_FILTER_MODE_LINEAR } else { CUfilter_mode::CU_TR_FILTER_MODE_POINT }
}

/// How a texture reads the values of a format, at coordinates that count texels.
pub fn reading(format: ImageFormat, is_linear: bool) -> CUDA_TEXTURE_DESC {
    CUDA_TEXTURE_DESC {
        addressMode: [CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP; 3],
        filterMode: filter(is_linear),
        flags: match format.encoding() {
            Encoding::Uint | Encoding::Sint => sys::CU_TRSF_READ_AS_INTEGER,
            Encoding::Srgb => sys::CU_TRSF_SRGB,
            _ => 0,
        },
        // SAFETY: it is plain data, and zero is valid for each field and the default.
        ..unsafe { mem::zeroed() }
    }
}

/// A texture makes normalised values of integers of 8 and 16 bits, unless it is told not to.
fn channel_format(format: ImageFormat) -> CUarray_format {
    use CUarray_format::*;
    match (format.encoding(), format.bits()[0]) {
        (Encoding::Float, 16) => CU_AD_FORMAT_HALF,
        (Encoding::Float, _) => CU_AD_FORMAT_FLOAT,
        (Encoding::Snorm | Encoding::Sint, 8) => CU_AD_FORMAT_SIGNED_INT8,
        (Encoding::Snorm | Encoding::Sint, 16) => CU_AD_FORMAT_SIGNED_INT16,
        (Encoding::Sint, _) => CU_AD_FORMAT_SIGNED_INT32,
        (_, 8) => CU_AD_FORMAT_UNSIGNED_INT8,
        (_, 16) => CU_AD_FORMAT_UNSIGNED_INT16,
        _ => CU_AD_FORMAT_UNSIGNED_INT32,
    }
}

/// The view that shows the texels of a level's blocks, if the image is compressed.
fn decompressed(layout: &ImageLayout, level: u8) -> Option<CUDA_RESOURCE_VIEW_DESC> {
    use CUresourceViewFormat::*;
    let format = match layout.format.linear().name() {
        "bc1-rgba-unorm" => CU_RES_VIEW_FORMAT_UNSIGNED_BC1,
        "bc2-rgba-unorm" => CU_RES_VIEW_FORMAT_UNSIGNED_BC2,
        "bc3-rgba-unorm" => CU_RES_VIEW_FORMAT_UNSIGNED_BC3,
        "bc4-r-unorm" => CU_RES_VIEW_FORMAT_UNSIGNED_BC4,
        "bc4-r-snorm" => CU_RES_VIEW_FORMAT_SIGNED_BC4,
        "bc5-rg-unorm" => CU_RES_VIEW_FORMAT_UNSIGNED_BC5,
        "bc5-rg-snorm" => CU_RES_VIEW_FORMAT_SIGNED_BC5,
        "bc6h-rgb-ufloat" => CU_RES_VIEW_FORMAT_UNSIGNED_BC6H,
        "bc6h-rgb-float" => CU_RES_VIEW_FORMAT_SIGNED_BC6H,
        "bc7-rgba-unorm" => CU_RES_VIEW_FORMAT_UNSIGNED_BC7,
        _ => return None,
    };
    let [across, down, depth] = layout.elements(level).map(|it| it as usize);
    let (width, height, last) = (4 * across, 4 * down, layout.layers() - 1);
    // SAFETY: it is plain data, and zero is valid for each field and the default.
    Some(CUDA_RESOURCE_VIEW_DESC { format, width, height, depth, lastLayer: last, ..unsafe { mem::zeroed() } })
}
