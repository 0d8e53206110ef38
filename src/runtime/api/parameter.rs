//! Parameters: what a graph records in place of a value that each submit may set anew.
//!
//! To a graph a parameter is a buffer or an image that has no memory, its *stand-in*. So recording needs nothing new for them.

use std::sync::Arc;

use super::buffer::Buffer;
use super::image::{Image, Parts};
use crate::backend::Opaque;
use crate::error::{Result, bail};
use crate::reserve::try_list_of;
use crate::runtime::context::Context;
use crate::runtime::exec::pack_counts;
use crate::runtime::live::{self, Declared, Kind, Values};
use crate::runtime::named::Named;
use crate::runtime::residency::Storage;

const LARGEST_RANGE: u64 = 1 << 40;

/// The value of a parameter.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// A buffer, and an offset and a size as in a [`Range`](crate::Range).
    Range(&'a Buffer, u64, u64),
    /// An image.
    Image(&'a Image),
    /// Bytes for variables that are only read.
    Bytes(&'a [u8]),
    /// The workgroups of a dispatch. A repeat takes the first as its count.
    Counts([u32; 3]),
}

/// What a parameter is made from.
#[derive(Clone, Copy)]
pub struct ParameterDesc<'a> {
    /// A name for messages.
    pub label: &'a str,
    /// What it is until a submit sets it. Later values are of the same kind and size.
    pub value: Value<'a>,
    /// For a range whose size may change: the most that it will be.
    pub max_size: Option<u64>,
}

/// Stands in a graph for a range, an image, some bytes or some counts. Each plan has its own value for it.
#[derive(Clone)]
pub struct Parameter(Arc<StandIn>);

struct StandIn {
    kind: Kind,
    buffer: Buffer,
    image: Option<Image>,
}

/// A new value for a parameter.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    /// It is passed over if the plan does not use it.
    pub parameter: &'a Parameter,
    /// The value.
    pub value: Value<'a>,
}

impl Value<'_> {
    fn kind(self) -> &'static str {
        match self {
            Self::Range(..) => "a range",
            Self::Image(_) => "an image",
            Self::Bytes(_) => "bytes",
            Self::Counts(_) => "counts",
        }
    }

    /// As a plan keeps it, and its size in bytes.
    #[inline]
    fn checked(self, context: &Context) -> Result<(live::Value, u64)> {
        let (buffer, offset, size) = match self {
            Self::Range(buffer, offset, size) => (buffer, offset, size),
            Self::Image(image) => (&image.0.texels, 0, image.0.texels.size()),
            Self::Bytes(bytes) => return Ok((live::Value::default(), bytes.len() as u64)),
            Self::Counts(counts) => return Ok((live::Value { words: pack_counts(counts), ..Default::default() }, 12)),
        };
        context.require_own(&buffer.context, &buffer.storage)?;
        buffer.storage.require_kept("the value of a parameter").and_then(|()| buffer.storage.require_current())?;
        let (storage, words) = (Some(buffer.storage.clone()), [offset, buffer.check(offset, size)?]);
        Ok((live::Value { storage, words, is_open: size == u64::MAX }, words[1]))
    }
}

impl Parameter {
    pub(super) fn new(
        context: &Arc<Context>,
        &ParameterDesc { label, value, max_size }: &ParameterDesc<'_>,
    ) -> Result<Self> {
        let name = Named("parameter", label);
        let (kept, size) = value.checked(context).map_err(|fault| fault.at(name))?;
        let (kind, bytes) = match value {
            Value::Range(..) => (Kind::Range { may_shrink: max_size.is_some() }, &[][..]),
            _ if max_size.is_some() => {
                bail!(Argument, "{name} is {}, and only a range can have a `max_size`; leave it out", value.kind())
            }
            Value::Image(_) => (Kind::Image, &[][..]),
            Value::Bytes(bytes) => (Kind::Bytes, bytes),
            Value::Counts(_) => (Kind::Counts, &[][..]),
        };
        if let Some(most) = max_size.filter(|&most| most < size) {
            bail!(Range, "{name} has {size} bytes, and its `max_size` is {most}; raise that");
        } else if let Some(most) = max_size.filter(|&most| most > LARGEST_RANGE) {
            bail!(Range, "{name} has a `max_size` of {most}, and the limit is {LARGEST_RANGE}; give a tight bound");
        }
        let image = if let Value::Image(image) = value { Some(&*image.0) } else { None };
        let is_shared = image.is_some_and(|it| it.texels.storage.is_shared);
        let mut storage = Storage::new(label, max_size.unwrap_or(size), !0, false, is_shared);
        (storage.is_image, storage.image) = (image.is_some(), image.and_then(|it| it.texels.storage.image));
        let bytes = try_list_of(bytes.iter().copied(), "a parameter's bytes")?;
        storage.parameter = Some(Opaque::new(Declared { kind, value: kept, bytes }));
        storage.host_copy.forget();
        let buffer = Buffer { storage: Arc::new(storage), context: context.clone() };
        let image = image.map(|parts| Image(Arc::new(Parts { texels: buffer.clone(), ..parts.clone() })));
        Ok(Self(Arc::new(StandIn { kind, buffer, image })))
    }

    /// What to record wherever a buffer can go. The bytes of counts are three `u32`.
    pub fn buffer(&self) -> Result<Buffer> {
        if self.0.image.is_some() {
            bail!(Argument, "{} is an image, so no buffer stands for it; ask for its image", self.0.buffer.storage);
        }
        Ok(self.0.buffer.clone())
    }

    /// What to record wherever an image can go.
    pub fn image(&self) -> Result<Image> {
        match &self.0.image {
            Some(image) => Ok(image.clone()),
            None => {
                bail!(Argument, "{} is not an image, so none stands for it; ask for its buffer", self.0.buffer.storage)
            }
        }
    }

    /// The stand-in of one that has counts, and belongs to a pool.
    pub(super) fn counts_in(&self, context: &Context) -> Result<&Buffer> {
        let StandIn { kind, buffer, .. } = &*self.0;
        context.require_own(&buffer.context, &buffer.storage)?;
        if *kind != Kind::Counts {
            bail!(Argument, "{} does not have counts; make one that does", buffer.storage);
        }
        Ok(buffer)
    }

    /// Whether it has counts, and whether it has bytes.
    pub(crate) fn is_counts_or_bytes(&self) -> [bool; 2] {
        [Kind::Counts, Kind::Bytes].map(|kind| self.0.kind == kind)
    }

    pub(crate) fn is_image(&self) -> bool {
        self.0.image.is_some()
    }
}

/// Takes the arguments of one submit.
pub struct Arguments<'a> {
    context: &'a Context,
    values: &'a mut Values,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(context: &'a Context, values: &'a mut Values) -> Self {
        Self { context, values }
    }

    /// Sets the one with an index.
    #[inline]
    pub fn set(&mut self, index: usize, argument: &Argument<'_>) -> Result<()> {
        self.try_to_set(argument).map_err(|fault| fault.at(format_args!("argument {index}")))
    }

    #[inline]
    fn try_to_set(&mut self, &Argument { parameter, value }: &Argument<'_>) -> Result<()> {
        let StandIn { kind, buffer: Buffer { storage, context }, image } = &*parameter.0;
        self.context.require_own(context, storage)?;
        let ((kept, size), most) = (value.checked(context).map_err(|fault| fault.at(storage))?, storage.size);
        let traits = |Image(it): &Image| (it.format, it.kind, it.layout, it.no_textures, it.no_texels);
        match (*kind, value) {
            (Kind::Range { may_shrink: true }, Value::Range(..)) if size > most => {
                bail!(Range, "{storage} is given {size} bytes, and its `max_size` is {most}; give it fewer")
            }
            (Kind::Range { may_shrink: false }, Value::Range(..)) if size != most => {
                bail!(
                    Range,
                    "{storage} is given {size} bytes, and has {most}; give it as many, or make it with a `max_size`"
                )
            }
            (Kind::Bytes, Value::Bytes(_)) if size != most => {
                bail!(Range, "{storage} is given {size} bytes, and has {most}; give it as many")
            }
            (Kind::Image, Value::Image(new)) if image.as_ref().map(traits) != Some(traits(new)) => {
                let describe =
                    |it: &Image| format!("{} of size {:?} with {} levels", it.format(), it.size(0), it.levels());
                let (own, others) = (image.as_ref().map(describe).unwrap_or_default(), describe(new));
                bail!(
                    Range,
                    "{storage} is {own}, and {new} is {others}; give it one that was made alike, flags included"
                )
            }
            (Kind::Bytes, Value::Bytes(bytes)) => self.values.set_bytes(storage, bytes),
            (Kind::Range { .. }, Value::Range(..))
            | (Kind::Image, Value::Image(_))
            | (Kind::Counts, Value::Counts(_)) => self.values.set(storage, kept)?,
            _ => bail!(
                Argument,
                "{storage} is given {}, and was made with another kind of value; give it that",
                value.kind()
            ),
        }
        Ok(())
    }
}
