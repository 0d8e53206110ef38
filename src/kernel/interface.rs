//! Reflection: the variables that an entry point needs bound, and how their bytes are reached.

use naga::proc::Layouter;
use naga::valid::{GlobalUse, ModuleInfo};
use naga::{AddressSpace, ArraySize, GlobalVariable, Handle, Module, Scalar, Type, TypeInner};
use rustc_hash::FxHashSet;

use super::atomics::Field;
use super::images::Role;
use super::layout::{column_stride, fixed_length};

/// The element type of a view. Each byte of a binding is only ever written through one kind of view, because
/// drivers assume that views do not alias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// One, two or four `u32`, which carry every 32-bit scalar that is not atomic.
    Words(u32),
    /// A scalar of 16 or 64 bits.
    Plain(Scalar),
    Atomic(Scalar),
}

impl View {
    pub fn scalar(self) -> Scalar {
        match self {
            Self::Words(_) => Scalar::U32,
            Self::Plain(scalar) | Self::Atomic(scalar) => scalar,
        }
    }

    /// The size of an element in bytes.
    pub fn size(self) -> u32 {
        match self {
            Self::Words(count) => 4 * count,
            Self::Plain(scalar) | Self::Atomic(scalar) => scalar.width.into(),
        }
    }
}

/// A variable that a dispatch must bind.
#[derive(Clone, Debug)]
pub struct BindingInfo {
    /// Its name.
    pub name: String,
    /// Its `@group`.
    pub group: u32,
    /// Its `@binding`.
    pub binding: u32,
    /// Whether the code reads it.
    pub reads: bool,
    /// Whether the code writes it.
    pub writes: bool,
    /// Whether it is an argument that a CUDA kernel takes by value, and so needs inline bytes.
    pub by_value: bool,
    /// The smallest range that can be bound. A run-time-sized array starts at this offset.
    pub min_size: u64,
    /// What a range's offset must be a multiple of.
    pub alignment: u32,
    /// The stride of its run-time-sized array, or 0.
    pub stride: u32,
    /// Its stride if the whole variable is an array of a fixed size, or 0.
    pub(crate) fixed_stride: u32,
    /// Whether it is declared as a uniform buffer.
    pub(crate) is_uniform: bool,
    /// Whether a range must end with a whole element, since the code reaches narrower scalars through them.
    pub(crate) needs_whole_elements: bool,
    /// Whether it is one of the user's buffers, or stands for a part of an image.
    pub(crate) role: Role,
    /// How many words make one element of its [`View::Words`].
    pub(crate) granule: u32,
    /// The views that reach all its scalars.
    pub(crate) views: Vec<View>,
    /// The integer atomics to which the code adds floats, and which are reached as `f32` atomics where the device has them.
    pub(super) float_fields: Vec<Field>,
    /// `None` in a CUDA kernel.
    pub(super) variable: Option<Handle<GlobalVariable>>,
}

impl BindingInfo {
    /// The `arrayLength` of its run-time-sized array in a range of `size` bytes, or 0 if it has none.
    pub(crate) fn length(&self, size: u64) -> u64 {
        (size - self.min_size).checked_div(self.stride.into()).unwrap_or(0)
    }

    /// Whether all its scalars have 32 bits, and none is atomic.
    pub(crate) fn is_plain_words(&self) -> bool {
        matches!(self.views[..], [View::Words(_)])
    }

    /// Whether it is nothing but an array of plain words, so that a tile could hold its elements.
    pub(crate) fn may_be_field(&self) -> bool {
        self.is_plain_words() && !self.is_uniform && (self.stride > 0 && self.min_size == 0 || self.fixed_stride > 0)
    }

    pub(crate) fn has_atomics(&self) -> bool {
        self.views.iter().any(|view| matches!(view, View::Atomic(_)))
    }

    /// Whether its bytes are read through a texture, which sees no store of the same launch.
    pub(crate) fn is_sampled(&self) -> bool {
        matches!(self.role, Role::Sampled(_))
    }

    /// Whether what is bound to it serves a variable of another form of its kernel.
    pub(crate) fn stands_for(&self, other: &Self) -> bool {
        (self.group, self.binding, self.role, &self.name) == (other.group, other.binding, other.role, &other.name)
            && (self.writes || !other.writes)
    }

    /// Whether two variables reach the same range alike, so that one memref can serve both.
    pub(crate) fn is_laid_out_like(&self, other: &Self) -> bool {
        self.is_viewed_like(other) && (self.min_size, self.stride) == (other.min_size, other.stride)
    }

    /// Whether two variables reach any byte that they share through the same kind of view.
    pub(crate) fn is_viewed_like(&self, other: &Self) -> bool {
        self.views.len() == 1 && self.views == other.views
    }

    /// How many bytes of a range of `size` bytes the variable covers.
    pub(crate) fn reach(&self, size: u64) -> u64 {
        self.min_size + self.length(size) * u64::from(self.stride)
    }
}

fn layouts(module: &Module) -> Layouter {
    let mut layouts = Layouter::default();
    layouts.update(module.to_ctx()).expect("validation lays out every type");
    layouts
}

/// naga gives a `bool` one byte, where WGSL and Vulkan give it four.
pub(super) fn workgroup_memory(module: &Module) -> u32 {
    // Each type's size and alignment.
    let (layouts, mut all) = (layouts(module), Vec::<(u64, u64)>::with_capacity(module.types.len()));
    for (handle, ty) in module.types.iter() {
        let (least, least_alignment) = (u64::from(layouts[handle].size), u64::from(layouts[handle].alignment * 1));
        let (size, alignment) = match ty.inner {
            TypeInner::Array { base, size: length, .. } => {
                let (size, alignment) = all[base.index()];
                (size.next_multiple_of(alignment) * u64::from(fixed_length(module, length).unwrap_or(1)), alignment)
            }
            TypeInner::Struct { ref members, .. } => {
                let members = members.iter().map(|member| all[member.ty.index()]);
                let (end, alignment) = members.fold((0, 1), |(end, most): (u64, u64), (size, alignment)| {
                    (end.next_multiple_of(alignment) + size, most.max(alignment))
                });
                (end.next_multiple_of(alignment), alignment)
            }
            _ if ty.inner.scalar() == Some(Scalar::BOOL) => (4 * least, 4 * least_alignment),
            _ => (least, least_alignment),
        };
        all.push((size.max(least).min(u32::MAX.into()), alignment));
    }
    let shared = module.global_variables.iter().filter(|(_, variable)| variable.space == AddressSpace::WorkGroup);
    let bytes: u64 = shared.map(|(_, variable)| all[variable.ty.index()].0.next_multiple_of(16)).sum();
    bytes.try_into().unwrap_or(u32::MAX)
}

/// Describes the variables that are buffers.
pub(super) fn buffers(module: &Module, info: &ModuleInfo) -> Vec<BindingInfo> {
    let is_buffer =
        |it: &BindingInfo| it.variable.is_some_and(|it| module.global_variables[it].space != AddressSpace::Handle);
    bindings(module, info).into_iter().filter(is_buffer).collect()
}

/// Describes all the variables that are bound. An image or a sampler is like a buffer of no bytes.
pub(super) fn bindings(module: &Module, info: &ModuleInfo) -> Vec<BindingInfo> {
    let layouts = layouts(module);
    let describe = |(handle, variable): (Handle<GlobalVariable>, &GlobalVariable)| {
        let usage = info.get_entry_point(0)[handle];
        let slot = variable.binding.as_ref()?;
        let alignment = (layouts[variable.ty].alignment * 1).min(16);
        let (min_size, stride) = run_time_array(module, variable.ty).unwrap_or((layouts[variable.ty].size, 0));

        let step = 1 << (alignment | min_size).trailing_zeros();
        let mut contents = Contents { step, views: Vec::new(), seen: FxHashSet::default() };
        contents.visit(module, variable.ty);
        let granule = (contents.step / 4).max(1);
        let widen = |view| if view == View::Words(1) { View::Words(granule) } else { view };
        Some(BindingInfo {
            name: variable.name.clone().unwrap_or_default(),
            group: slot.group,
            binding: slot.binding,
            reads: usage.contains(GlobalUse::READ),
            writes: usage.contains(GlobalUse::WRITE),
            by_value: false,
            min_size: min_size.into(),
            alignment,
            stride,
            fixed_stride: fixed_stride(module, variable.ty),
            is_uniform: variable.space == AddressSpace::Uniform,
            needs_whole_elements: false,
            role: Role::Buffer,
            granule,
            views: contents.views.into_iter().map(widen).collect(),
            float_fields: Vec::new(),
            variable: Some(handle),
        })
    };
    module.global_variables.iter().filter_map(describe).collect()
}

/// The offset and stride of the run-time-sized array that ends a type.
fn run_time_array(module: &Module, ty: Handle<Type>) -> Option<(u32, u32)> {
    match &module.types[ty].inner {
        TypeInner::Array { size: ArraySize::Dynamic, stride, .. } => Some((0, *stride)),
        TypeInner::Struct { members, .. } => {
            let last = members.last()?;
            run_time_array(module, last.ty).map(|(offset, stride)| (last.offset + offset, stride))
        }
        _ => None,
    }
}

/// The stride of an array of a fixed size, or 0. It looks inside a struct of one member, since SPIR-V wraps each buffer
/// in one.
fn fixed_stride(module: &Module, ty: Handle<Type>) -> u32 {
    match &module.types[ty].inner {
        TypeInner::Array { size, stride, .. } if *size != ArraySize::Dynamic => *stride,
        TypeInner::Struct { members, .. } if members.len() == 1 => fixed_stride(module, members[0].ty),
        _ => 0,
    }
}

struct Contents {
    /// The largest power of two that divides the type's alignment, its least size and every stride by which a word can
    /// be indexed.
    step: u32,
    views: Vec<View>,
    seen: FxHashSet<Handle<Type>>,
}

impl Contents {
    fn visit(&mut self, module: &Module, ty: Handle<Type>) {
        if !self.seen.insert(ty) {
            return;
        }
        match module.types[ty].inner {
            TypeInner::Atomic(scalar) => self.add(View::Atomic(scalar)),
            TypeInner::Scalar(scalar) | TypeInner::Vector { scalar, .. } => self.add_scalar(scalar),
            TypeInner::Matrix { rows, scalar, .. } => {
                self.step = self.step.min(column_stride(rows, scalar));
                self.add_scalar(scalar);
            }
            TypeInner::Array { base, stride, .. } => {
                self.step = self.step.min(1 << stride.trailing_zeros());
                self.visit(module, base);
            }
            TypeInner::Struct { ref members, .. } => members.iter().for_each(|member| self.visit(module, member.ty)),
            _ => {}
        }
    }

    fn add_scalar(&mut self, scalar: Scalar) {
        self.add(if scalar.width == 4 { View::Words(1) } else { View::Plain(scalar) });
    }

    fn add(&mut self, view: View) {
        if !self.views.contains(&view) {
            self.views.push(view);
        }
    }
}
