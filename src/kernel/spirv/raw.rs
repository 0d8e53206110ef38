//! Buffers that become one array of unsigned integers. Each access works out its place from the declared layout.
//!
//! - Several variables for one buffer, of which one is written. Slang declares a raw buffer once for each type that it
//!   is accessed as. sinter takes a kernel's variables to be apart, and on wgpu a written byte may go through only one
//!   view. Through one array, all their accesses keep their order.
//! - A variable whose [layout](super::packing) naga cannot describe, or that has 8-bit integers.
//! - One with 16-bit scalars, if the kernel has atomics that narrow.

use rustc_hash::{FxHashMap, FxHashSet};
use spirv::{Decoration, GlslStd450Op as Glsl, Op, StorageClass};

use super::atomics::{Chain, Update, atomic_type, has_other_sign, is_float_arithmetic};
use super::binary::{Binary, Id, Instruction, Scalar, U32, lacking, malformed};
use super::code::Code;
use super::entry::{Resource, pointers};
use super::packing::Extents;
use crate::error::Result;
use crate::order::Order;

/// The array that stands for some variables. Sizes are in bytes.
#[derive(Clone, Copy)]
struct Array {
    variable: Id,
    /// The size of the narrowest scalar in the variables. Offsets are counted in these at run time.
    step: u32,
    /// The size of an element: a step, or a word if that is a byte, or the widest scalar that is used atomically.
    element: u32,
    is_atomic: bool,
}

impl Array {
    fn scalar(self) -> Scalar {
        Scalar::Int { width: 8 * self.element, signed: false }
    }
}

/// A pointer into one of those variables.
#[derive(Clone, Copy)]
struct Pointer {
    array: Array,
    /// The type that it points to.
    ty: Id,
    /// Its offset is so many bytes, and so many steps more.
    bytes: u32,
    steps: Option<Id>,
    /// Whether every index on the way is in range. `None` if there was nothing to check.
    inside: Option<Id>,
    /// For the matrices in the innermost member: the bytes between columns, and between the components of one. Both
    /// are 0 if it has none, and the second is if the components are side by side.
    column_stride: u32,
    component_stride: u32,
}

impl Pointer {
    /// The bytes from one element, column or component to the next.
    fn stride(&self, binary: &Binary) -> Result<u32> {
        let stride = match binary.definition(self.ty)?.op {
            Op::TypeMatrix => self.column_stride,
            Op::TypeVector if self.component_stride > 0 => self.component_stride,
            Op::TypeVector => binary.width(self.ty)? / 8,
            _ => binary.decoration(self.ty, None, Decoration::ArrayStride).unwrap_or(0),
        };
        if stride == 0 || !stride.is_multiple_of(self.array.step) {
            return Err(malformed(format_args!("%{} is in a buffer, and has the stride {stride}", self.ty)));
        }
        Ok(stride)
    }

    /// A part that is known to exist.
    fn part(&self, binary: &Binary, number: u32) -> Result<Self> {
        let mut part = Self { ty: binary.part_type(self.ty, number)?, ..*self };
        let offset = if binary.definition(self.ty)?.op == Op::TypeStruct {
            let decoration = |which| binary.decoration(self.ty, Some(number), which);
            let stride = decoration(Decoration::MatrixStride).unwrap_or(0);
            (part.column_stride, part.component_stride) = match decoration(Decoration::RowMajor) {
                Some(_) if stride > 0 => (narrowest(binary, part.ty)?, stride),
                _ => (stride, 0),
            };
            decoration(Decoration::Offset)
        } else {
            self.stride(binary)?.checked_mul(number)
        };
        let bytes = offset.and_then(|offset| offset.checked_add(self.bytes));
        let bytes = bytes.filter(|bytes| bytes.is_multiple_of(self.array.step));
        part.bytes =
            bytes.ok_or_else(|| malformed(format_args!("part {number} of %{} has no valid offset", self.ty)))?;
        Ok(part)
    }

    fn index(&self, code: &mut Code<'_>, index: Id) -> Result<Self> {
        let ty = code.binary.definition(self.ty)?;
        let count = match ty.op {
            Op::TypeStruct => {
                let member = code.binary.bits(index).ok_or_else(|| malformed(format_args!("%{index} is no constant")));
                return self.part(code.binary, member? as u32);
            }
            Op::TypeRuntimeArray => None,
            Op::TypeArray => Some(code.binary.bits(ty.at(2)).unwrap_or(0) as u32),
            _ => Some(ty.at(2)),
        };
        if let Some(known) = code.binary.bits(index).filter(|&known| known < count.unwrap_or(0).into()) {
            return self.part(code.binary, known as u32);
        }
        let (index, stride) = (code.index(index)?, self.stride(code.binary)?);
        let mut part = self.part(code.binary, 0)?;
        // The check of the one array is enough for a variable whose array has the same elements.
        if count.is_some() || self.bytes > 0 || stride != self.array.step || stride != self.array.element {
            let count = if let Some(count) = count { code.binary.word(count) } else { self.length(code)? };
            let boolean = code.binary.numeric(Scalar::Bool, 1);
            let inside = code.value(Op::ULessThan, boolean, &[index, count])?;
            part.inside =
                Some(self.inside.map_or(Ok(inside), |it| code.value(Op::LogicalAnd, boolean, &[it, inside]))?);
        }
        let steps = code.with_word(Op::IMul, index, stride / self.array.step)?;
        let word = code.binary.type_of(steps)?;
        part.steps = Some(self.steps.map_or(Ok(steps), |before| code.value(Op::IAdd, word, &[before, steps]))?);
        Ok(part)
    }

    /// The number of whole elements in the run-time-sized array that it points to.
    fn length(&self, code: &mut Code<'_>) -> Result<Id> {
        let (Array { variable, step, element, .. }, word) = (self.array, code.binary.numeric(U32, 1));
        let elements = code.value(Op::ArrayLength, word, &[variable, 0])?;
        let (end, start) = (code.with_word(Op::IMul, elements, element / step)?, code.binary.word(self.bytes / step));
        let end = code.glsl(Glsl::UMax, word, &[end, start])?;
        let steps = code.value(Op::ISub, word, &[end, start])?;
        code.with_word(Op::UDiv, steps, self.stride(code.binary)? / step)
    }

    /// The element that holds the byte `later` of the scalar that it points to. For a scalar that is narrower than
    /// that, also the bit at which it starts.
    fn element(&self, code: &mut Code<'_>, later: u32) -> Result<(Chain, Option<Id>)> {
        let (Array { variable, step, element, .. }, word) = (self.array, code.binary.numeric(U32, 1));
        let fixed = self.bytes / step + later / step;
        let steps = match self.steps {
            Some(steps) => code.with_word(Op::IAdd, steps, fixed)?,
            None => code.binary.word(fixed),
        };
        let (mut index, mut shift) = (code.with_word(Op::UDiv, steps, element / step)?, None);
        if code.binary.width(self.ty)? < 8 * element {
            let rest = code.with_word(Op::UMod, steps, element / step)?;
            shift = Some(code.with_word(Op::IMul, rest, 8 * step)?);
        }
        if let Some(inside) = self.inside {
            let nowhere = code.binary.word(u32::MAX);
            index = code.value(Op::Select, word, &[inside, index, nowhere])?;
        }
        Ok((Chain { variable, indices: vec![code.binary.word(0), index] }, shift))
    }

    /// For each element that the scalar has bits in: its first byte in the scalar, and its first bit unless that is 0.
    fn pieces(&self, binary: &mut Binary) -> Result<Vec<(u32, Option<Id>)>> {
        let bytes = (0..binary.width(self.ty)? / 8).step_by(self.array.element as usize);
        Ok(bytes.map(|byte| (byte, (byte > 0).then(|| binary.word(8 * byte)))).collect())
    }

    fn is_scalar(&self, binary: &Binary) -> bool {
        matches!(binary.shape(self.ty), Ok((_, 1)))
    }

    fn load(&self, code: &mut Code<'_>) -> Result<Id> {
        if !self.is_scalar(code.binary) {
            return code.compose(self.ty, |code, number| self.part(code.binary, number)?.load(code));
        }
        let (stored, unsigned) = (code.binary.numeric(self.array.scalar(), 1), code.bits_type(self.ty)?);
        let mut all = None;
        for (byte, bit) in self.pieces(code.binary)? {
            let (chain, shift) = self.element(code, byte)?;
            let (pointer, [scope, relaxed]) = (code.follow(&chain, stored)?, code.relaxed());
            let element = match self.array.is_atomic {
                true => code.value(Op::AtomicLoad, stored, &[pointer, scope, relaxed])?,
                false => code.value(Op::Load, stored, &[pointer])?,
            };
            let bits = match shift {
                Some(_) => code.bits_as(element, shift, unsigned)?,
                None => code.as_bits(element, bit, unsigned)?,
            };
            all = Some(all.map_or(Ok(bits), |lower| code.value(Op::BitwiseOr, unsigned, &[lower, bits]))?);
        }
        code.reinterpret(all.expect("a scalar has bytes"), self.ty)
    }

    fn store(&self, code: &mut Code<'_>, value: Id) -> Result<()> {
        if !self.is_scalar(code.binary) {
            return (0..code.binary.part_count(self.ty)?).try_for_each(|number| {
                let value = code.part(value, number)?;
                self.part(code.binary, number)?.store(code, value)
            });
        }
        // Other invocations may be writing the rest of the element.
        if code.binary.width(self.ty)? < 8 * self.array.element {
            return self.atomic(code, Op::AtomicStore, &[value]).map(drop);
        }
        let (stored, unsigned) = (code.binary.numeric(self.array.scalar(), 1), code.bits_type(self.ty)?);
        let all = code.reinterpret(value, unsigned)?;
        for (byte, bit) in self.pieces(code.binary)? {
            let ((chain, _), bits) = (self.element(code, byte)?, code.bits_as(all, bit, stored)?);
            let (pointer, [scope, relaxed]) = (code.follow(&chain, stored)?, code.relaxed());
            match self.array.is_atomic {
                true => code.push(Op::AtomicStore, &[pointer, scope, relaxed, bits])?,
                false => code.push(Op::Store, &[pointer, bits])?,
            }
        }
        Ok(())
    }

    /// Emits an atomic operation that changes memory, and gives the value from before it.
    fn atomic(&self, code: &mut Code<'_>, op: Op, operands: &[Id]) -> Result<Id> {
        let (stored, (chain, shift)) = (code.binary.numeric(self.array.scalar(), 1), self.element(code, 0)?);
        if shift.is_some() || is_float_arithmetic(op) || has_other_sign(op, self.array.scalar()) {
            return Update { chain: &chain, stored, op, ty: self.ty, shift, operands }.call(code);
        }
        let [scope, relaxed] = code.relaxed();
        let mut all = vec![code.follow(&chain, stored)?, scope, relaxed];
        all.extend((op == Op::AtomicCompareExchange).then_some(relaxed));
        for &operand in operands {
            all.push(code.reinterpret(operand, stored)?);
        }
        let old = code.value(op, stored, &all)?;
        code.reinterpret(old, self.ty)
    }
}

impl Code<'_> {
    /// An operation on a `uint` and a constant, unless it would change nothing.
    fn with_word(&mut self, op: Op, value: Id, word: u32) -> Result<Id> {
        if matches!((op, word), (Op::IAdd, 0) | (Op::IMul | Op::UDiv, 1)) {
            return Ok(value);
        }
        match (op, self.binary.bits(value)) {
            (Op::UDiv, Some(known)) => Ok(self.binary.word(known as u32 / word)),
            _ => self.with(op, value, word.into()),
        }
    }
}

/// The size in bytes of the narrowest scalar in a type.
fn narrowest(binary: &Binary, ty: Id) -> Result<u32> {
    Ok(Extents::default().of(binary, ty)?.narrowest)
}

/// How the code uses a variable.
#[derive(Clone, Copy, Default)]
struct Usage {
    writes: bool,
    /// The size in bytes of the widest scalar that it uses atomically, or 0.
    atomic: u32,
    /// Whether it stores a scalar of less than 32 bits.
    stores_narrow: bool,
}

fn usage(binary: &Binary, resources: &[Resource], extents: &mut Extents) -> Result<FxHashMap<Id, Usage>> {
    let mut roots: FxHashMap<Id, Id> = resources.iter().map(|it| (it.variable, it.variable)).collect();
    let mut all: FxHashMap<Id, Usage> = FxHashMap::default();
    for it in binary.functions.iter().flatten() {
        for root in Vec::from_iter(pointers(it).iter().filter_map(|pointer| roots.get(pointer).copied())) {
            let usage = all.entry(root).or_default();
            match it.op {
                Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject => _ = roots.insert(it.at(1), root),
                Op::Load | Op::ArrayLength | Op::AtomicLoad => {}
                _ => usage.writes = true,
            }
            if it.is_atomic() {
                usage.atomic = usage.atomic.max(binary.width(atomic_type(binary, it)?)?.max(32) / 8);
            } else if it.op == Op::Store {
                usage.stores_narrow |= extents.of(binary, binary.type_of(it.at(1))?)?.narrowest < 4;
            }
        }
    }
    Ok(all)
}

/// Gives `array.variable` its new type, which is a block that holds only the array. That has `length` elements, or
/// as many as are bound.
fn declare(binary: &mut Binary, array: Array, length: Option<u32>) {
    let ([elements, block], element) = ([binary.fresh(), binary.fresh()], binary.numeric(array.scalar(), 1));
    let length = length.map(|length| binary.word(length));
    let op = if length.is_some() { Op::TypeArray } else { Op::TypeRuntimeArray };
    binary.declare(Instruction::joining(op, &[elements, element], length.as_slice()));
    binary.declare(Instruction::new(Op::TypeStruct, &[block, elements]));
    binary.decorations.insert((elements, None, Decoration::ArrayStride), array.element);
    binary.decorations.insert((block, Some(0), Decoration::Offset), 0);
    let pointer = binary.pointer(StorageClass::StorageBuffer, block);
    let variable = Instruction::new(Op::Variable, &[pointer, array.variable, StorageClass::StorageBuffer as u32]);
    binary.definitions.insert(array.variable, variable);
    binary.types.insert(array.variable, pointer);
}

fn block_of(binary: &Binary, variable: Id) -> Result<Id> {
    binary.part_type(binary.type_of(variable)?, 0)
}

/// Adds a type to `all`, with those that it is made of.
fn collect_types(binary: &Binary, ty: Id, all: &mut FxHashSet<Id>) {
    if let Some(it) = binary.definitions.get(&ty).filter(|_| all.insert(ty)) {
        it.inner_types().iter().for_each(|&inner| collect_types(binary, inner, all));
    }
}

/// Makes the first variable of each such buffer the array, and drops the others. Gives a pointer for each.
fn declare_all(binary: &mut Binary, resources: &mut [Resource]) -> Result<FxHashMap<Id, Pointer>> {
    let key = |&number: &usize| (resources[number].group, resources[number].binding, &resources[number].name);
    let mut order = Vec::from_iter(0..resources.len());
    order.order_by_key(|number| (key(number), *number));
    let (mut extents, mut known) = (Extents::default(), FxHashMap::default());
    let usage = usage(binary, resources, &mut extents)?;
    let usage = |resource: &Resource| usage.get(&resource.variable).copied().unwrap_or_default();
    let mut sets = Vec::new();
    for set in order.chunk_by(|a, b| key(a) == key(b)) {
        sets.extend(set.chunks(if set.iter().any(|&number| usage(&resources[number]).writes) { set.len() } else { 1 }));
    }
    let is_narrow = |it: &Instruction| atomic_type(binary, it).and_then(|ty| binary.width(ty)).is_ok_and(|it| it < 32);
    let has_narrow_atomics = binary.functions.iter().flatten().any(|it| it.is_atomic() && is_narrow(it));
    for set in sets {
        let (mut step, mut atomic, mut stores_narrow) = (8, 0, false);
        for resource in set.iter().map(|&number| &resources[number]) {
            step = step.min(extents.of(binary, block_of(binary, resource.variable)?)?.narrowest);
            (atomic, stores_narrow) =
                (atomic.max(usage(resource).atomic), stores_narrow || usage(resource).stores_narrow);
        }
        let variable = resources[set[0]].variable;
        let first = extents.of(binary, block_of(binary, variable)?)?;
        if set.len() == 1 && first.suits_naga && !(has_narrow_atomics && step < 4) {
            continue;
        }
        let element = atomic.max(if step == 1 { 4 } else { step });
        let array = Array { variable, step, element, is_atomic: atomic > 0 || stores_narrow && element > step };
        for variable in set.iter().map(|&number| resources[number].variable) {
            let ty = block_of(binary, variable)?;
            let whole =
                Pointer { array, ty, bytes: 0, steps: None, inside: None, column_stride: 0, component_stride: 0 };
            known.insert(variable, whole);
            binary.definitions.remove(&variable);
        }
        let length = first.end.div_ceil(element.into()).clamp(1, (u32::MAX / element).into()) as u32;
        let length = (set.len() == 1 && !first.has_run_time_array).then_some(length);
        declare(binary, array, length);
        resources[set[0]].needs_whole_elements = element > step && length.is_none();
    }
    Ok(known)
}

pub fn flatten(binary: &mut Binary, resources: &mut [Resource]) -> Result<()> {
    let mut known = declare_all(binary, resources)?;
    if known.is_empty() {
        return Ok(());
    }
    let (mut former, mut in_buffers) = (FxHashSet::default(), FxHashSet::default());
    known.values().for_each(|pointer| collect_types(binary, pointer.ty, &mut former));
    for resource in resources.iter().filter(|it| !known.contains_key(&it.variable)) {
        collect_types(binary, block_of(binary, resource.variable)?, &mut in_buffers);
    }
    binary.rewrite(|code, it| {
        let Some(pointer) = pointers(it).iter().find_map(|id| known.get(id)).copied() else { return Ok(false) };
        let value = match it.op {
            Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject => {
                let pointer = it.from(3).iter().try_fold(pointer, |pointer, &index| pointer.index(code, index))?;
                known.insert(it.at(1), pointer);
                return Ok(true);
            }
            Op::Store => return pointer.store(code, it.at(1)).map(|()| true),
            Op::AtomicStore => return pointer.store(code, it.at(3)).map(|()| true),
            Op::Load | Op::AtomicLoad => pointer.load(code)?,
            Op::ArrayLength => pointer.part(code.binary, it.at(3))?.length(code)?,
            Op::AtomicCompareExchange => pointer.atomic(code, it.op, it.from(6))?,
            _ if it.is_atomic() => pointer.atomic(code, it.op, it.from(5))?,
            op => {
                return Err(lacking(format_args!(
                    "Op{op:?} on a pointer into a buffer that has several variables, 8-bit types or Direct3D's packing"
                )));
            }
        };
        code.finish(it, value)
    })?;
    // Their types live on only for values, in which the offsets and the strides may overlap.
    binary.decorations.retain(|key, _| !former.contains(&key.0) || in_buffers.contains(&key.0));
    Ok(())
}
