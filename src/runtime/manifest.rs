//! A captured frame as its file has it: the arguments of the calls that make its objects and record its steps.
//!
//! postcard writes these types without names, so the order of their fields and variants is the format. A new variant goes
//! at the end of its enum. Any other change needs a new [`VERSION`], with these types kept for the old one.

use serde::{Deserialize, Serialize};

use crate::error::{Result, error};
use crate::kernel::{self, AddressMode, Border, Compare, ImageKind, Passing};

pub const VERSION: u32 = 1;

/// The values that small numbers stand for.
pub const IMAGE_KINDS: [ImageKind; 4] = [ImageKind::D1, ImageKind::D2, ImageKind::D3, ImageKind::Cube];
pub const PASSINGS: [Passing; 4] = [Passing::Value, Passing::Read, Passing::Write, Passing::ReadWrite];
const ADDRESS_MODES: [AddressMode; 4] =
    [AddressMode::Clamp, AddressMode::Repeat, AddressMode::Mirror, AddressMode::Border];
const BORDERS: [Border; 3] = [Border::Transparent, Border::Black, Border::White];

/// The number that stands for a value.
pub fn number_in<T: PartialEq>(all: &[T], value: T) -> u32 {
    all.iter().position(|it| *it == value).expect("every value has a number") as u32
}

/// The one of `all` that has a number. Messages call them `what`.
pub fn numbered<'a, T>(all: &'a [T], number: u32, what: &str) -> Result<&'a T> {
    all.get(number as usize).ok_or_else(|| error!(Argument, "it names {what} {number}, and there are {}", all.len()))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub label: String,
    /// For people: sinter's version, and the devices.
    pub made_by: String,
    /// Whether the plan had `no_fusion`, `no_compile`, `eager` and `frozen`.
    pub options: [bool; 4],
    /// The code of each is a member of the archive.
    pub sources: Vec<Source>,
    /// Each has its label, and the number of its source.
    pub kernels: Vec<(String, u32)>,
    pub buffers: Vec<Buffer>,
    pub images: Vec<Image>,
    pub steps: Vec<Step>,
}

/// All that a kernel is made from, but for its code and its label.
#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    Portable { is_spirv: bool, entry_point: Option<String>, constants: Vec<(String, f64)>, precise: bool },
    Cuda(Box<CudaSource>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CudaSource {
    pub is_ptx: bool,
    pub entry_point: String,
    /// Each has its name, its number in [`PASSINGS`] and its size.
    pub arguments: Vec<(String, u32, u32)>,
    pub options: Vec<String>,
    pub block: [u32; 3],
    pub shared_memory: u32,
}

/// What a buffer or an image holds when the frame starts.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holds {
    /// Bytes of the archive.
    Saved,
    Scratch,
    /// Zeros, since its own bytes could not be reached.
    Zeros,
}

#[derive(Serialize, Deserialize)]
pub struct Buffer {
    pub label: String,
    pub size: u64,
    pub holds: Holds,
}

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub label: String,
    /// The number of its `VkFormat`, and its number in [`IMAGE_KINDS`].
    pub format: u32,
    pub kind: u32,
    pub size: [u32; 3],
    pub levels: u32,
    pub atomic: bool,
    pub holds: Holds,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Range {
    pub buffer: u32,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Region {
    pub image: u32,
    pub level: u32,
    pub origin: [u32; 3],
    pub size: [u32; 3],
}

/// The list is flat, so that reading it takes no more stack however its repeats nest.
#[derive(Serialize, Deserialize)]
pub enum Step {
    Dispatch(Box<Dispatch>),
    Copy {
        to: Range,
        from: Range,
    },
    Fill {
        to: Range,
        word: u32,
    },
    /// A counted one has its word and the size of an element.
    Read {
        from: Range,
        count: Option<(Range, u32)>,
    },
    /// The steps from here to the matching `Repeat` are that one's body.
    Body,
    Repeat {
        label: String,
        most: u32,
        condition: Range,
    },
    Texels(Box<TexelStep>),
}

#[derive(Serialize, Deserialize)]
pub struct Dispatch {
    pub label: String,
    pub kernel: u32,
    pub groups: [u32; 3],
    pub indirect: Option<Range>,
    pub no_fusion: bool,
    pub bindings: Vec<(Variable, Resource)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Variable {
    Name(String),
    Slot { group: u32, binding: u32 },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Resource {
    Range(Range),
    Inline(Vec<u8>),
    Image(Box<ImageBinding>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ImageBinding {
    pub element: u32,
    /// The image, its first level and their number, and its first layer and their number.
    pub view: Option<(u32, [u32; 4])>,
    /// With the number of their `VkFormat`.
    pub texels: Option<(Range, u32)>,
    pub sampler: Option<Sampler>,
}

/// A pitch is the bytes of a row, and the rows of a layer.
#[derive(Clone, Serialize, Deserialize)]
pub enum TexelStep {
    Copy { to: Region, from: Region },
    CopyIn { to: Region, from: Range, pitch: [u32; 2] },
    CopyOut { to: Range, from: Region, pitch: [u32; 2] },
    Write { to: Region, data: Vec<u8>, pitch: [u32; 2] },
    Clear { to: Region, value: [u32; 4] },
}

/// As [`kernel::Sampler`], with numbers for the address modes and the border.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sampler {
    /// When magnified, when minified, and between levels.
    linear: [bool; 3],
    address: [u32; 3],
    border: u32,
    compare: Option<u8>,
    max_anisotropy: u8,
    min_lod: u16,
    max_lod: Option<u16>,
}

impl Sampler {
    pub fn of(sampler: kernel::Sampler) -> Self {
        let kernel::Sampler {
            linear_mag,
            linear_min,
            linear_mip,
            address,
            border,
            compare,
            max_anisotropy,
            min_lod,
            max_lod,
        } = sampler;
        let (address, border) = (address.map(|it| number_in(&ADDRESS_MODES, it)), number_in(&BORDERS, border));
        let (linear, compare) = ([linear_mag, linear_min, linear_mip], compare.map(|it| it.0));
        Self { linear, address, border, compare, max_anisotropy, min_lod, max_lod }
    }

    pub fn resolve(self) -> Result<kernel::Sampler> {
        let Self { linear: [linear_mag, linear_min, linear_mip], max_anisotropy, min_lod, max_lod, .. } = self;
        let [u, v, w] = self.address.map(|it| numbered(&ADDRESS_MODES, it, "address mode").copied());
        let (address, border, compare) =
            ([u?, v?, w?], *numbered(&BORDERS, self.border, "border")?, self.compare.map(Compare));
        Ok(kernel::Sampler {
            linear_mag,
            linear_min,
            linear_mip,
            address,
            border,
            compare,
            max_anisotropy,
            min_lod,
            max_lod,
        })
    }
}
