//! Matches a dispatch's bindings to its kernel's variables, and checks them.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Result, bail, error};
use crate::kernel::{BindingInfo, ImageFormat, Sampler, TextureView};
use crate::plan::{MAX_ELEMENTS, listed, window_start};
use crate::runtime::api::buffer::{Buffer, Range};
use crate::runtime::api::image::ImageView;
use crate::runtime::context::Context;

/// Selects one of a kernel's buffers, images or samplers.
#[derive(Clone, Copy, Debug)]
pub enum Variable<'a> {
    /// By its name in the source.
    Name(&'a str),
    /// By its attributes.
    Slot {
        /// Its `@group`.
        group: u32,
        /// Its `@binding`.
        binding: u32,
    },
}

/// What a variable refers to.
#[derive(Clone)]
pub enum Resource<'a> {
    /// Bytes of a buffer.
    Range(Range),
    /// The same, for a caller that only lends the buffer: its offset and its size are as in a [`Range`].
    Lent(&'a Buffer, u64, u64),
    /// Bytes that are frozen into the plan, for a variable that is only read.
    Inline(&'a [u8]),
    /// For an image or a sampler.
    Image(Box<ImageBinding>),
}

/// What an image variable, a sampler variable or both refer to.
#[derive(Clone, Default)]
pub struct ImageBinding {
    /// Which element is meant, if the variable is an array.
    pub element: u32,
    /// For an image.
    pub view: Option<ImageView>,
    /// For a texel buffer or a 1D image, in place of `view`: a range of a buffer, and the format of its elements.
    pub texels: Option<(Range, ImageFormat)>,
    /// For a sampler, or beside `view` for a combined image sampler.
    pub sampler: Option<Sampler>,
}

/// Gives a variable its bytes for one dispatch.
#[derive(Clone)]
pub struct Binding<'a> {
    /// Which variable. One that the entry point does not use is ignored.
    pub variable: Variable<'a>,
    /// Its bytes.
    pub resource: Resource<'a>,
}

impl<'a> Binding<'a> {
    /// Binds the variable `name` to a range.
    pub fn range(name: &'a str, range: Range) -> Self {
        Self { variable: Variable::Name(name), resource: Resource::Range(range) }
    }

    /// Binds the variable `name` to inline bytes.
    pub fn inline(name: &'a str, bytes: &'a [u8]) -> Self {
        Self { variable: Variable::Name(name), resource: Resource::Inline(bytes) }
    }

    /// Binds the variable `name` to what an [`ImageBinding`] has.
    pub fn of_image(name: &'a str, binding: ImageBinding) -> Self {
        Self { variable: Variable::Name(name), resource: Resource::Image(Box::new(binding)) }
    }

    /// Binds the variable `name` to a view of an image.
    pub fn image(name: &'a str, view: ImageView) -> Self {
        Self::of_image(name, ImageBinding { view: Some(view), ..ImageBinding::default() })
    }

    /// Binds the variable `name` to a sampler.
    pub fn sampler(name: &'a str, sampler: Sampler) -> Self {
        Self::of_image(name, ImageBinding { sampler: Some(sampler), ..ImageBinding::default() })
    }
}

impl Variable<'_> {
    #[inline]
    pub(super) fn selects(self, info: &BindingInfo) -> bool {
        self.is(&info.name, info.group, info.binding)
    }

    #[inline]
    pub(super) fn is(self, own_name: &str, own_group: u32, own_binding: u32) -> bool {
        match self {
            // Names that differ mostly do so at once, which spares a call.
            Self::Name(name) => name.as_bytes().first() == own_name.as_bytes().first() && name == own_name,
            Self::Slot { group, binding } => (group, binding) == (own_group, own_binding),
        }
    }
}

impl fmt::Display for Variable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "`{name}`"),
            Self::Slot { group, binding } => write!(f, "@group({group}) @binding({binding})"),
        }
    }
}

#[cold]
pub(super) fn describe(info: &BindingInfo) -> String {
    format!("{} at {}", Variable::Name(&info.name), Variable::Slot { group: info.group, binding: info.binding })
}

/// A range that lies inside a buffer of the right pool.
#[derive(Clone, Copy)]
pub(super) struct Checked<'a> {
    pub buffer: &'a Buffer,
    pub offset: u64,
    pub size: u64,
    /// Whether it was given as the rest of the buffer.
    pub is_open: bool,
}

impl<'a> Checked<'a> {
    pub fn new(context: &Context, range: &'a Range) -> Result<Self> {
        Self::of(context, &range.buffer, range.offset, range.size)
    }

    #[inline]
    fn of(context: &Context, buffer: &'a Buffer, offset: u64, size: u64) -> Result<Self> {
        context.require_own(&buffer.context, &buffer.storage)?;
        Ok(Self { buffer, offset, size: buffer.check(offset, size)?, is_open: size == u64::MAX })
    }

    /// Checks a range of whole words.
    pub fn words(context: &Context, range: &'a Range) -> Result<Self> {
        let checked = Self::new(context, range)?;
        if !(checked.offset | checked.size).is_multiple_of(4) {
            bail!(Range, "{checked} are not whole words; make the offset and the size multiples of 4");
        }
        Ok(checked)
    }

    pub fn overlaps(self, other: Self) -> bool {
        Arc::ptr_eq(&self.buffer.storage, &other.buffer.storage)
            && self.offset.max(other.offset) < (self.offset + self.size).min(other.offset + other.size)
    }
}

impl fmt::Display for Checked<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} bytes at offset {} of {}", self.size, self.offset, self.buffer.storage)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Bound<'a> {
    /// With as many of its bytes as the variable covers.
    Range(Checked<'a>, u64),
    Inline(&'a [u8]),
    /// A view of the image that has this array of texels.
    Texture(&'a Buffer, TextureView),
}

impl Bound<'_> {
    /// The offset and the size that a window must have room for.
    pub(super) fn extent(self) -> (u64, u64) {
        match self {
            Self::Range(range, reach) => (range.offset, reach),
            // Inline bytes may come to lie at any offset, and a window starts up to 256 bytes before.
            Self::Inline(bytes) => (0, bytes.len() as u64 + 256),
            Self::Texture(..) => (0, 0),
        }
    }
}

/// The one of the `given` bindings that is for a variable.
#[inline]
pub(super) fn find<'a>(
    variables: &[BindingInfo],
    info: &BindingInfo,
    given: &'a [Binding<'a>],
) -> Result<&'a Resource<'a>> {
    let mut found = None;
    for binding in given {
        // In HLSL an image may have the same slot.
        let is_for_it = binding.variable.selects(info) && !matches!(binding.resource, Resource::Image(_));
        if is_for_it && found.replace(&binding.resource).is_some() {
            bail!(Binding, "{} is bound twice; bind it once", describe(info));
        }
    }
    found.ok_or_else(|| unbound(variables, info, given))
}

#[cold]
fn unbound(variables: &[BindingInfo], info: &BindingInfo, given: &[Binding<'_>]) -> Error {
    if given.iter().any(|it| matches!(it.variable, Variable::Name(name) if name == info.name)) {
        return error!(Binding, "{} is a buffer, and is given an image or a sampler; bind a buffer", describe(info));
    }
    let buffers = given.iter().filter(|binding| !matches!(binding.resource, Resource::Image(_)));
    let unused = buffers.filter(|binding| !variables.iter().any(|info| binding.variable.selects(info)));
    let unused = listed(unused.map(|binding| binding.variable));
    let hint = if unused.is_empty() { unused } else { format!(" (it uses no {unused})") };
    error!(Binding, "the kernel uses {}, which is not bound{hint}; add a binding for it", describe(info))
}

/// Those of `devices` that can bind a variable whole.
#[cold]
pub(super) fn able_to_bind(context: &Context, mut devices: u64, info: &BindingInfo, bound: Bound<'_>) -> Result<u64> {
    let (offset, size) = bound.extent();
    devices &= context.devices_where(|device| window_start(offset, size, device.target()).is_some());
    // In a pool of several devices, a dispatch may yet be cut into pieces that fit.
    if devices == 0 && (context.devices.len() == 1 || matches!(bound, Bound::Inline(_))) {
        bail!(
            Unsupported,
            "{} is bound to {size} bytes at offset {offset}, but the device binds at most {}, from a multiple of 256 \
             on; bind a smaller range",
            describe(info),
            context.least_binding_size()
        );
    }
    Ok(devices)
}

/// Lists what each of a kernel's variables is bound to. Gives those of `devices` that can bind it all whole. All
/// can bind the first `everywhere` bytes of a buffer.
#[inline]
pub(super) fn bind<'a>(
    context: &Context,
    variables: &[BindingInfo],
    given: &'a [Binding<'a>],
    (mut devices, everywhere): (u64, u64),
    all: &mut SmallVec<[Bound<'a>; 8]>,
) -> Result<u64> {
    for info in variables {
        let bound = check(context, info, find(variables, info, given)?)?;
        let (offset, size) = bound.extent();
        if offset + size > everywhere {
            devices = able_to_bind(context, devices, info, bound)?;
        }
        require_apart((info, bound), variables.iter().zip(&*all))?;
        all.push(bound);
    }
    Ok(devices)
}

/// Refuses a variable that shares written bytes with an earlier one.
#[inline(always)]
pub(super) fn require_apart<'a, 'b: 'a>(
    (info, bound): (&BindingInfo, Bound<'_>),
    earlier: impl Iterator<Item = (&'a BindingInfo, &'a Bound<'b>)>,
) -> Result<()> {
    for (other_info, other) in earlier {
        if let (Bound::Range(range, _), &Bound::Range(other, _)) = (bound, other)
            && range.overlaps(other)
            && (info.writes || other_info.writes)
        {
            let (own, others) = (describe(info), describe(other_info));
            let written = if info.writes { &info.name } else { &other_info.name };
            if range.buffer.storage.is_image {
                bail!(
                    Range,
                    "{own} and {others} overlap in {}, and the kernel writes `{written}`; bind views of different levels, \
                     or of different layers of one level",
                    range.buffer.storage
                );
            }
            bail!(
                Range,
                "{own} has {range}, which overlap {other} of {others}, and the kernel writes `{written}`; bind disjoint ranges"
            );
        }
    }
    Ok(())
}

#[inline]
pub(super) fn check<'a>(context: &Context, info: &BindingInfo, resource: &'a Resource<'a>) -> Result<Bound<'a>> {
    let least = info.min_size;
    let range = match resource {
        Resource::Range(_) | Resource::Lent(..) if info.by_value => {
            bail!(
                Binding,
                "the kernel takes {} by value, so it cannot be bound to a buffer; bind inline bytes",
                describe(info)
            )
        }
        Resource::Image(_) => unreachable!("it is never found for a buffer"),
        Resource::Range(range) => Checked::new(context, range),
        &Resource::Lent(buffer, offset, size) => Checked::of(context, buffer, offset, size),
        Resource::Inline(_) if info.writes => {
            bail!(Binding, "the kernel writes {}, so it cannot be bound to inline bytes; bind a buffer", describe(info))
        }
        Resource::Inline(bytes) if (bytes.len() as u64) < least => {
            bail!(Binding, "{} needs at least {least} bytes, but has {} inline; pass more", describe(info), bytes.len())
        }
        Resource::Inline(bytes) if info.needs_whole_elements && !bytes.len().is_multiple_of(info.stride as usize) => {
            let (count, stride) = (bytes.len(), info.stride);
            bail!(Binding, "{} needs a multiple of {stride} bytes, but has {count} inline; pad them", describe(info))
        }
        Resource::Inline(bytes) => return Ok(Bound::Inline(&bytes[..reach(info, bytes.len() as u64)? as usize])),
    };
    let range = range.map_err(|fault| fault.at(describe(info)))?;
    let Checked { buffer: Buffer { storage, .. }, offset, size, .. } = range;
    if size < least {
        bail!(
            Binding,
            "{} needs at least {least} bytes, but the range of {storage} holds {size}; bind a larger range",
            describe(info)
        );
    }
    if offset & u64::from(info.alignment - 1) != 0 {
        let alignment = info.alignment;
        bail!(
            Range,
            "{} starts at offset {offset} of {storage}, but its type needs a multiple of {alignment}; move it",
            describe(info)
        );
    }
    if info.needs_whole_elements && !size.is_multiple_of(info.stride.into()) {
        bail!(
            Range,
            "{} has {range}, but its 8-bit types or widest atomics need a multiple of {} bytes; round the size up",
            describe(info),
            info.stride
        );
    }
    Ok(Bound::Range(range, reach(info, size)?))
}

/// The bytes that a variable reaches of `size`, which is at least its least.
#[inline]
fn reach(info: &BindingInfo, size: u64) -> Result<u64> {
    let length = info.length(size);
    if length > MAX_ELEMENTS {
        bail!(
            Unsupported,
            "{} would have {length} elements, and the limit is {MAX_ELEMENTS}; bind a smaller range",
            describe(info)
        );
    }
    Ok(info.reach(size))
}
