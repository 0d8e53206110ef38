//! Loads, stores and samples of images, as calls of the functions in `surfaces.cuh` and `textures.cuh`.

use naga::{
    Barrier, Expression, Handle, ImageClass, ImageDimension, Module, SampleLevel, Statement, StorageAccess, TypeInner,
};

use super::Writer;
use super::scalar::{self, from_bits};
use crate::error::{Result, bail};
use crate::kernel::{COMPRESSED, ImageFormat, any_statement};

type Expr = Handle<Expression>;

/// A coordinate, and a layer unless the image is 3D or one cube.
type At = (Expr, Option<Expr>);

/// The offsets that the card adds to the coordinates of a sample.
const OFFSETS: std::ops::RangeInclusive<i64> = -8..=7;

fn has_images(module: &Module, sampled: bool) -> bool {
    let is_such = |class: ImageClass| matches!(class, ImageClass::Sampled { .. }) == sampled;
    module.types.iter().any(|(_, ty)| matches!(ty.inner, TypeInner::Image { class, .. } if is_such(class)))
}

pub fn has_any(module: &Module) -> bool {
    has_images(module, true) || has_images(module, false)
}

/// What a program needs after the prelude.
pub fn prelude(module: &Module) -> String {
    let parts = [(false, include_str!("surfaces.cuh")), (true, include_str!("textures.cuh"))];
    parts.into_iter().filter(|&(sampled, _)| has_images(module, sampled)).map(|(_, text)| text).collect()
}

impl Writer<'_> {
    fn image_type(&self, image: Expr) -> (ImageDimension, ImageClass) {
        let TypeInner::Image { dim, class, .. } = *self.type_of(image) else {
            unreachable!("the validator requires an image here")
        };
        (dim, class)
    }

    /// The handle, and the three coordinates of a texel.
    fn texel(&self, image: Expr, (coordinate, layer): At) -> String {
        [image, coordinate].into_iter().chain(layer).flat_map(|it| self.parts(it)).collect::<Vec<_>>().join(", ")
    }

    /// The bytes of a surface's texel, and whether it is 3D.
    fn surface(&self, image: Expr) -> Option<String> {
        let (dim, ImageClass::Storage { format, .. }) = self.image_type(image) else { return None };
        let format = ImageFormat::declared_as(format).expect("a surface has one of sinter's formats");
        Some(format!("{}, {}", format.bytes(), dim == ImageDimension::D3))
    }

    /// The type of a texture's channels, its shape, and whether it is compressed.
    fn texture(&self, image: Expr, result: Expr) -> String {
        let shape = match self.image_type(image).0 {
            ImageDimension::D3 => "VOLUME",
            ImageDimension::Cube => "CUBES",
            _ => "LAYERS",
        };
        let name = self.info[image].ty.handle().and_then(|ty| self.module.types[ty].name.as_deref());
        format!("w::Texture<{}, w::{shape}, {}>", scalar::name(self.scalar_of(result)), name == Some(COMPRESSED))
    }

    /// Notes a statement that is about to be written. What a loop does later comes before its next turn.
    pub(super) fn note_for_surfaces(&mut self, statement: &Statement) {
        let shows_texels = &mut |it: &Statement| {
            use Statement::*;
            matches!(it, ImageStore { .. } | ControlBarrier(_) | MemoryBarrier(_) | Atomic { .. })
        };
        self.may_see_texels = self.may_see_texels
            || shows_texels(statement)
            || matches!(statement, Statement::Loop { .. })
                && any_statement(std::slice::from_ref(statement), shows_texels);
    }

    /// The `Sight` of a load from a surface here. A kernel that is free of races sees no other thread's store by itself.
    fn sight(&self, image: Expr) -> &'static str {
        match self.image_type(image).1 {
            ImageClass::Storage { access: StorageAccess::LOAD, .. } => "CONSTANT",
            _ if self.may_see_texels => "AFTER_STORES",
            _ => "BEFORE_STORES",
        }
    }

    /// Evaluates a load, a sample or a gather.
    pub(super) fn read_image(&mut self, result: Expr) -> Result<Vec<String>> {
        let call = match self.function.expressions[result] {
            Expression::ImageLoad { image, coordinate, array_index, level, .. } => {
                let texel = self.texel(image, (coordinate, array_index));
                match self.surface(image) {
                    Some(surface) => format!("w::load_texel<{surface}, w::{}>({texel})", self.sight(image)),
                    None => {
                        let level = level.map_or("0".into(), |it| self.whole(it));
                        format!("{}::load({texel}, {level})", self.texture(image, result))
                    }
                }
            }
            Expression::ImageSample { image, gather, coordinate, array_index, offset, level, .. } => {
                let vector = |it: Expr| format!("{{{}}}", self.parts(it).join(", "));
                let (function, rest) = match (gather, level) {
                    (Some(channel), _) => ("gather", (channel as u8).to_string()),
                    (None, SampleLevel::Zero) => ("at_level", "0".into()),
                    (None, SampleLevel::Exact(level)) => ("at_level", self.whole(level)),
                    (None, SampleLevel::Gradient { x, y }) => ("by_gradients", format!("{}, {}", vector(x), vector(y))),
                    (None, other) => bail!(Internal, "a sample at the level {other:?} reached the CUDA writer"),
                };
                if let Some(offset) = offset.filter(|_| gather.is_none()) {
                    self.check_offset(offset)?;
                }
                format!(
                    "{}({}).{function}({}, {}, {}, {rest})",
                    self.texture(image, result),
                    self.whole(image),
                    vector(coordinate),
                    array_index.map_or("0".into(), |it| self.whole(it)),
                    offset.map_or("{}".into(), vector),
                )
            }
            _ => unreachable!("only loads and samples read images"),
        };
        let (words, scalar) = (self.bind("w::Words", call), self.scalar_of(result));
        Ok((0..4).map(|channel| from_bits(scalar, &format!("{words}.c[{channel}]"))).collect())
    }

    fn check_offset(&self, offset: Expr) -> Result<()> {
        let parts = match self.function.expressions[offset] {
            Expression::Compose { ref components, .. } => &components[..],
            Expression::Splat { ref value, .. } => std::slice::from_ref(value),
            _ => &[],
        };
        match parts
            .iter()
            .filter_map(|&it| super::counting::integer(self.function, it))
            .find(|it| !OFFSETS.contains(it))
        {
            Some(far) => {
                bail!(Unsupported, "a sample has an offset of {far}, and CUDA allows -8 to 7; move its coordinates")
            }
            None => Ok(()),
        }
    }

    pub(super) fn store_texel(&mut self, image: Expr, at: At, value: Expr) {
        let surface = self.surface(image).expect("the validator allows stores only to storage images");
        self.line(format!("w::store_texel<{surface}>({}, {});", self.texel(image, at), self.whole(value)));
    }

    /// Surfaces are outside CUDA's memory model, so a barrier alone is not promised to wait for stores to them. This has
    /// them reach the second-level cache, which is where loads look.
    pub(super) fn fence_surfaces(&mut self, barrier: Barrier) {
        if barrier.contains(Barrier::TEXTURE) {
            self.line("__threadfence();");
        }
    }
}
