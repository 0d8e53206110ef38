//! The parts of WGSL's composite types, and where they lie in memory.

use std::borrow::Cow::{self, Borrowed, Owned};

use naga::proc::{IndexableLength, TypeResolution};
use naga::{ArraySize, Module, Scalar, TypeInner, VectorSize};

/// Values larger than this many bytes are moved piece by piece, in loops, to keep the code small.
pub const LARGEST_UNROLLED: u32 = 512;

/// The length of a fixed-size array, whose size may have come from an override.
pub fn fixed_length(module: &Module, size: ArraySize) -> Option<u32> {
    match size.resolve(module.to_ctx()) {
        Ok(IndexableLength::Known(length)) => Some(length),
        _ => None,
    }
}

pub fn vector_size(count: u32) -> VectorSize {
    match count {
        2 => VectorSize::Bi,
        3 => VectorSize::Tri,
        _ => VectorSize::Quad,
    }
}

/// The bytes from one column of a matrix to the next.
pub fn column_stride(rows: VectorSize, scalar: Scalar) -> u32 {
    u32::from(rows).next_power_of_two() * u32::from(scalar.width)
}

/// The type and byte offset of one member, element, column or component.
pub fn part<'m>(module: &'m Module, ty: &TypeInner, index: u32) -> (Cow<'m, TypeInner>, u32) {
    match *ty {
        TypeInner::Vector { scalar, .. } => (Owned(TypeInner::Scalar(scalar)), index * u32::from(scalar.width)),
        TypeInner::Matrix { rows, scalar, .. } => {
            (Owned(scalar.to_inner_vector(rows)), index * column_stride(rows, scalar))
        }
        TypeInner::Array { base, stride, .. } => (Borrowed(&module.types[base].inner), index * stride),
        TypeInner::Struct { ref members, .. } => {
            let member = &members[index as usize];
            (Borrowed(&module.types[member.ty].inner), member.offset)
        }
        _ => unreachable!("validation lets only composites be indexed"),
    }
}

/// How many parts a type has: `None` for scalars and run-time-sized arrays.
pub fn part_count(module: &Module, ty: &TypeInner) -> Option<u32> {
    match *ty {
        TypeInner::Vector { size, .. } | TypeInner::Matrix { columns: size, .. } => Some(size.into()),
        TypeInner::Array { size, .. } => fixed_length(module, size),
        TypeInner::Struct { ref members, .. } => Some(members.len() as u32),
        _ => None,
    }
}

/// The type that `ty` points to, or `ty` itself if it is no pointer.
pub fn pointee<'m>(module: &'m Module, ty: &'m TypeInner) -> Cow<'m, TypeInner> {
    match ty.pointer_base_type() {
        Some(TypeResolution::Handle(base)) => Borrowed(&module.types[base].inner),
        Some(TypeResolution::Value(base)) => Owned(base),
        None => Borrowed(ty),
    }
}
