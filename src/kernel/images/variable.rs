//! A kernel's images and samplers, and what its code needs to know of those that are bound to them.

use naga::{GlobalVariable, Handle, ScalarKind};

use super::format::ImageFormat;
use super::layout::{AddressMode, Border, Compare, TextureShape};
use crate::error::{Result, bail};

/// The most images and samplers in a kernel, counting each element of an array.
const MOST_ELEMENTS: usize = 256;

/// What a variable is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ImageKind {
    /// A sampler.
    Sampler,
    /// A range of a buffer, whose elements have a format.
    TexelBuffer,
    /// A 1D image, or an array of them.
    D1,
    /// A 2D image, or an array of them.
    D2,
    /// A 3D image.
    D3,
    /// Six layers as the faces of a cube, or an array of cubes.
    Cube,
}

/// An image, texel buffer or sampler that a dispatch must bind, or a fixed array of them.
#[derive(Clone, Debug)]
pub struct ImageInfo {
    /// Its name.
    pub name: String,
    /// Its `@group`.
    pub group: u32,
    /// Its `@binding`.
    pub binding: u32,
    /// What it is.
    pub kind: ImageKind,
    /// Whether its coordinates include a layer.
    pub has_layers: bool,
    /// The length of the array, if it is one.
    pub count: Option<u32>,
    /// Whether it is declared as a storage image, which is one level.
    pub is_storage: bool,
    /// The format that it is declared with, if an image must have that.
    pub format: Option<ImageFormat>,
    /// Whether the code reads its texels.
    pub reads: bool,
    /// Whether the code writes them.
    pub writes: bool,
    /// Whether the code reads them with a sampler.
    pub is_sampled: bool,
    /// Whether the code has atomic operations on them.
    pub has_atomics: bool,
    /// For a sampler: whether the code compares depths with it.
    pub compares: bool,
    /// The type of its channels.
    pub(crate) scalar: ScalarKind,
    /// The number of its first element among those of all the variables.
    pub(crate) first: usize,
    /// Whether workgroups see each other's stores to it before the dispatch has ended.
    pub(in crate::kernel) is_coherent: bool,
    /// `None` in SPIR-V, whose variables naga never sees.
    pub(in crate::kernel) variable: Option<Handle<GlobalVariable>>,
}

/// All that a kernel's code depends on, of what is bound to one element of such a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementForm {
    /// An element of an array that is not bound. Loads give zero, and stores are dropped.
    Absent,
    Image(TexelForm),
    /// Whether it blends matters only if it compares, and what is outside an image only if that holds integers.
    Sampler {
        compare: Option<Compare>,
        blends: bool,
        outside: ([AddressMode; 3], Border),
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TexelForm {
    pub format: ImageFormat,
    /// The format of the words in its array of texels, which can hold every value of `format`.
    pub held_as: ImageFormat,
    /// The element whose array of texels it has: its own, or that of an earlier one with the same view. Without one, its
    /// texels are loaded through a texture, which costs it fusion.
    pub texels: Option<usize>,
    /// An earlier element that has the same size. With one variable for both, a compiler sees which tests are repeated.
    pub sized_as: Option<usize>,
    /// Whether loads and stores take the bits of `format`, in place of values.
    pub is_raw: bool,
    /// Whether its texels are in one of the user's buffers, where small ones share words.
    pub is_buffer: bool,
}

/// What one of a kernel's bindings is for. The numbers are those of elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// One of the user's buffers.
    #[default]
    Buffer,
    /// Inline bytes: the width, the height, the depth or the layers, and the levels of a view.
    Size(usize),
    /// The array of a view's texels.
    Texels(usize),
    /// The same, where they are read through a texture. It is there for the dependencies, and a program never reaches it.
    Sampled(usize),
    /// A view and a sampler.
    Texture { image: usize, sampler: Option<usize>, is_compressed: bool },
}

impl Role {
    /// The element whose variable it goes by.
    pub fn element(self) -> Option<usize> {
        match self {
            Self::Buffer => None,
            Self::Size(it) | Self::Texels(it) | Self::Sampled(it) | Self::Texture { image: it, .. } => Some(it),
        }
    }
}

impl ImageInfo {
    /// Adds a variable to `all`. It is of floats and has no layers, until the caller says otherwise.
    pub(in crate::kernel) fn declare<'a>(
        all: &'a mut Vec<Self>,
        name: &str,
        [group, binding]: [u32; 2],
        kind: ImageKind,
        count: Option<u32>,
    ) -> Result<&'a mut Self> {
        let (number, first) = (all.len(), all.last().map_or(0, |it| it.elements().end));
        if count.unwrap_or(1) as usize > MOST_ELEMENTS - first {
            bail!(
                Unsupported,
                "with `{name}` it has more than {MOST_ELEMENTS} images and samplers; use layers of fewer"
            );
        }
        let [has_layers, is_storage, reads, writes, is_sampled, has_atomics, compares, is_coherent] = [false; 8];
        all.push(Self {
            name: name.to_owned(),
            group,
            binding,
            kind,
            has_layers,
            count,
            is_storage,
            format: None,
            reads,
            writes,
            is_sampled,
            has_atomics,
            compares,
            scalar: ScalarKind::Float,
            first,
            is_coherent,
            variable: None,
        });
        Ok(&mut all[number])
    }

    /// The numbers of its elements.
    pub(crate) fn elements(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.count.unwrap_or(1) as usize
    }

    /// What messages call one of its elements.
    pub(crate) fn name_of(&self, element: usize) -> String {
        self.count.map_or_else(|| self.name.clone(), |_| format!("{}[{}]", self.name, element - self.first))
    }

    /// The variable that has an element.
    pub(crate) fn owning(all: &[Self], element: usize) -> &Self {
        &all[Self::owner(all, element)]
    }

    /// Its place among them all.
    pub(super) fn owner(all: &[Self], element: usize) -> usize {
        all.partition_point(|it| it.first <= element) - 1
    }

    pub(crate) fn texture_shape(&self) -> TextureShape {
        match self.kind {
            ImageKind::D3 => TextureShape::Volume,
            ImageKind::Cube if self.has_layers => TextureShape::Cubes,
            ImageKind::Cube => TextureShape::Cube,
            _ => TextureShape::Layers,
        }
    }

    /// The format whose bits are the values that its code loads and stores.
    pub fn value_format(&self) -> ImageFormat {
        ImageFormat::of_values(self.scalar, 4)
    }

    /// The form that one of its elements has until something is bound to it.
    pub(super) fn usual_form(&self, element: usize) -> ElementForm {
        if self.kind == ImageKind::Sampler {
            return ElementForm::Sampler {
                compare: self.compares.then_some(Compare(1)),
                blends: false,
                outside: Default::default(),
            };
        }
        let format = ImageFormat::of_values(self.scalar, if self.has_atomics { 1 } else { 4 });
        ElementForm::Image(TexelForm {
            sized_as: None,
            format,
            held_as: format,
            texels: Some(element),
            is_raw: false,
            is_buffer: false,
        })
    }
}
