//! Memory that naga cannot describe as it is declared. It is given another type, and every load and store of something
//! that holds it is done part by part.
//!
//! - naga misplaces the elements of a matrix that is row-major, as HLSL's are by default, or that has a stride of its
//!   own, as a `mat2` has in std140. Each becomes an array of vectors.
//! - naga's atomics are types, which no vector holds and no copy of a whole struct or array moves. A vector with an
//!   atomic component becomes an array.
//! - naga's only atomic arithmetic on floats adds an `f32` in a buffer. Other floats that are used atomically are kept
//!   as the bits of an unsigned integer, and so are narrow integers. Such an integer has at least 32 bits, since buffers
//!   with narrower atomics are [raw](super::raw) by now.

use rustc_hash::FxHashMap;
use spirv::{Decoration, Op, StorageClass};

use super::atomics::{Chain, Update, is_float_arithmetic};
use super::binary::{Binary, Id, Instruction, Scalar, U32, malformed};
use super::code::Code;
use crate::error::{Result, bail};

/// Marks the members and the variables whose scalars are used atomically. The module's own are gone by now.
const ATOMIC: Decoration = Decoration::Volatile;
/// The bits of its value, for arithmetic on floats that naga has and that it lacks.
const NATIVE_ADD: u32 = 1;
const OTHER_ARITHMETIC: u32 = 2;

/// How what is in a variable, or in a member of a struct, lies.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Layout {
    row_major: bool,
    stride: Option<u32>,
    atomic: bool,
    as_bits: bool,
}

impl Layout {
    fn of(binary: &Binary, id: Id, member: Option<u32>) -> Self {
        let decoration = |which| binary.decoration(id, member, which);
        let [row_major, atomic] = [Decoration::RowMajor, ATOMIC].map(|which| decoration(which).is_some());
        let as_bits = decoration(ATOMIC).is_some_and(|arithmetic| arithmetic != NATIVE_ADD);
        Self { row_major, stride: decoration(Decoration::MatrixStride), atomic, as_bits }
    }
}

/// A pointer into such a variable, for which no instruction has been emitted.
#[derive(Clone)]
struct AccessChain {
    variable: Id,
    class: StorageClass,
    indices: Vec<Id>,
    /// The type that the code takes it to point to.
    ty: Id,
    layout: Layout,
    /// If it is a column of a row-major matrix: which one. That index comes after the row's.
    column: Option<Id>,
}

impl AccessChain {
    fn step(&self, binary: &Binary, index: Id) -> Result<Self> {
        let (mut next, op) = (self.clone(), binary.definition(self.ty)?.op);
        let member = match binary.bits(index) {
            None if op == Op::TypeStruct => return Err(malformed(format_args!("%{index} is no constant"))),
            known => known.unwrap_or(0) as u32,
        };
        next.ty = binary.part_type(self.ty, member)?;
        match op {
            Op::TypeMatrix if self.layout.row_major => next.column = Some(index),
            _ => next.indices.extend([index].into_iter().chain(self.column.and_then(|_| next.column.take()))),
        }
        if op == Op::TypeStruct {
            next.layout = Layout::of(binary, self.ty, Some(member));
        }
        Ok(next)
    }

    fn part(&self, code: &mut Code<'_>, number: u32) -> Result<Self> {
        let index = code.binary.word(number);
        self.step(code.binary, index)
    }

    /// The pointer, which is to a `stored`.
    fn pointer(&self, code: &mut Code<'_>, stored: Id) -> Result<Id> {
        let ty = code.binary.pointer(self.class, stored);
        code.value(Op::AccessChain, ty, &[&[self.variable], &self.indices[..]].concat())
    }
}

#[derive(Default)]
struct Rewriter {
    stored: FxHashMap<(Id, Layout), Id>,
    places: FxHashMap<Id, AccessChain>,
}

impl Rewriter {
    /// The type that describes the bytes of `ty` to naga.
    fn stored(&mut self, binary: &mut Binary, ty: Id, layout: Layout) -> Result<Id> {
        let mut it = binary.definition(ty)?.clone();
        let key = (ty, if it.op == Op::TypeStruct { Layout::default() } else { layout });
        if let Some(&known) = self.stored.get(&key) {
            return Ok(known);
        }
        let (id, mut stride) = (binary.fresh(), binary.decoration(ty, None, Decoration::ArrayStride));
        let mut holds_atomics = false;
        match it.op {
            Op::TypeBool if layout.as_bits => return Ok(binary.numeric(U32, 1)),
            Op::TypeFloat | Op::TypeInt if layout.as_bits && (it.op == Op::TypeFloat || it.at(1) < 32) => {
                return Ok(binary.numeric(Scalar::Int { width: binary.width(ty)?.max(32), signed: false }, 1));
            }
            Op::TypeVector if layout.atomic => {
                let (component, count) = (self.stored(binary, it.at(1), layout)?, binary.word(it.at(2)));
                stride = Some(binary.width(component)? / 8);
                it = Instruction::new(Op::TypeArray, &[ty, component, count]);
            }
            Op::TypeMatrix => {
                let ((scalar, rows), columns) = (binary.shape(it.at(1))?, it.at(2));
                let natural =
                    if let Scalar::Float { width } = scalar { rows.next_power_of_two() * width / 8 } else { 0 };
                if layout.row_major || layout.atomic || layout.stride.is_some_and(|stride| stride != natural) {
                    let (length, count) = if layout.row_major { (columns, rows) } else { (rows, columns) };
                    let vector = binary.numeric(scalar, length);
                    it = Instruction::new(
                        Op::TypeArray,
                        &[ty, self.stored(binary, vector, layout)?, binary.word(count)],
                    );
                    stride = layout.stride;
                }
            }
            Op::TypeArray | Op::TypeRuntimeArray | Op::TypeStruct => {
                for (index, inner) in (0..).zip(it.inner_types().to_vec()) {
                    let layout = if it.op == Op::TypeStruct { Layout::of(binary, ty, Some(index)) } else { layout };
                    holds_atomics |= layout.atomic;
                    it.operands[1 + index as usize] = self.stored(binary, inner, layout)?;
                }
            }
            _ => {}
        }
        let mut stored = ty;
        if holds_atomics || it != *binary.definition(ty)? {
            // The old struct lives on only as a value, in which the old offsets may overlap.
            for member in (0..it.from(1).len() as u32).map(Some) {
                let offset = binary.decorations.remove(&(ty, member, Decoration::Offset));
                binary.decorations.extend(offset.map(|offset| ((id, member, Decoration::Offset), offset)));
                let name =
                    member.and_then(|member| Some(((id, member), binary.member_names.get(&(ty, member))?.clone())));
                binary.member_names.extend(name);
            }
            binary.decorations.extend(stride.map(|stride| ((id, None, Decoration::ArrayStride), stride)));
            it.operands[0] = id;
            stored = binary.declare(it);
        }
        self.stored.insert(key, stored);
        Ok(stored)
    }

    /// Whether naga can be given a pointer to it.
    fn is_plain(&mut self, binary: &mut Binary, place: &AccessChain) -> Result<bool> {
        Ok(place.column.is_none() && self.stored(binary, place.ty, place.layout)? == place.ty)
    }

    fn load(&mut self, code: &mut Code<'_>, place: &AccessChain) -> Result<Id> {
        if self.is_plain(code.binary, place)? {
            let pointer = place.pointer(code, place.ty)?;
            return code.value(Op::Load, place.ty, &[pointer]);
        }
        if let Ok((_, 1)) = code.binary.shape(place.ty) {
            return self.on_bits(code, place, Op::AtomicLoad, &[]);
        }
        code.compose(place.ty, |code, index| place.part(code, index).and_then(|part| self.load(code, &part)))
    }

    fn store(&mut self, code: &mut Code<'_>, place: &AccessChain, value: Id) -> Result<()> {
        if self.is_plain(code.binary, place)? {
            let pointer = place.pointer(code, place.ty)?;
            return code.push(Op::Store, &[pointer, value]);
        }
        if let Ok((_, 1)) = code.binary.shape(place.ty) {
            return self.on_bits(code, place, Op::AtomicStore, &[value]).map(drop);
        }
        (0..code.binary.part_count(place.ty)?).try_for_each(|index| {
            let (place, value) = (place.part(code, index)?, code.part(value, index)?);
            self.store(code, &place, value)
        })
    }

    /// An atomic operation on a scalar that is kept as bits. Gives its result, or 0 for a store.
    fn on_bits(&mut self, code: &mut Code<'_>, place: &AccessChain, op: Op, values: &[Id]) -> Result<Id> {
        let (stored, [scope, relaxed]) = (self.stored(code.binary, place.ty, place.layout)?, code.relaxed());
        if !(Op::AtomicLoad..=Op::AtomicCompareExchange).contains(&op) {
            let chain = &Chain { variable: place.variable, indices: place.indices.clone() };
            return Update { chain, stored, op, ty: place.ty, shift: None, operands: values }.call(code);
        }
        let mut operands = vec![place.pointer(code, stored)?, scope, relaxed];
        operands.extend((op == Op::AtomicCompareExchange).then_some(relaxed));
        for &value in values {
            operands.push(match code.bools_as_words(value)? {
                Some(word) => word,
                None => code.as_bits(value, None, stored)?,
            });
        }
        if op == Op::AtomicStore {
            return code.push(op, &operands).map(|()| 0);
        }
        let bits = code.value(op, stored, &operands)?;
        match code.binary.shape(place.ty)?.0 {
            Scalar::Bool => code.with(Op::INotEqual, bits, 0),
            _ => code.bits_as(bits, None, place.ty),
        }
    }

    fn replace(&mut self, code: &mut Code<'_>, it: &Instruction) -> Result<bool> {
        let pointer = match it.op {
            Op::Store | Op::AtomicStore => it.at(0),
            _ if it.is_atomic() => it.at(2),
            Op::Load | Op::ArrayLength | Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject => it.at(2),
            Op::FunctionCall if it.from(3).iter().any(|argument| self.places.contains_key(argument)) => {
                bail!(
                    Unsupported,
                    "it passes a function a pointer into a buffer or workgroup memory that has atomics or matrices; \
                     inline the function, or pass an index"
                )
            }
            _ => return Ok(false),
        };
        let Some(place) = self.places.get(&pointer).cloned() else { return Ok(false) };
        match it.op {
            Op::Store => self.store(code, &place, it.at(1)).map(|()| true),
            Op::Load => self.load(code, &place).and_then(|value| code.finish(it, value)),
            Op::ArrayLength => {
                let pointer =
                    self.stored(code.binary, place.ty, place.layout).and_then(|ty| place.pointer(code, ty))?;
                code.push(it.op, &[it.at(0), it.at(1), pointer, it.at(3)]).map(|()| true)
            }
            Op::AtomicStore => self.on_bits(code, &place, it.op, it.from(3)).map(|_| true),
            op if it.is_atomic() => {
                let values = it.from(if op == Op::AtomicCompareExchange { 6 } else { 5 });
                self.on_bits(code, &place, op, values).and_then(|old| code.finish(it, old))
            }
            _ => {
                let place = it.from(3).iter().try_fold(place, |place, &index| place.step(code.binary, index))?;
                if self.is_plain(code.binary, &place)? {
                    return place.pointer(code, place.ty).and_then(|pointer| code.finish(it, pointer));
                }
                self.places.insert(it.at(1), place);
                Ok(true)
            }
        }
    }
}

/// Marks what is used atomically: the innermost member on the way to it, or else its variable.
fn mark_atomics(binary: &mut Binary, variables: &[AccessChain]) -> Result<()> {
    let mut pointers: FxHashMap<Id, _> =
        variables.iter().map(|it| (it.variable, (it.ty, (it.variable, None), it.class))).collect();
    let mut marked = Vec::new();
    for it in binary.functions.iter().flatten() {
        let Some(&(mut ty, mut holder, class)) = pointers.get(&it.at(if it.op == Op::AtomicStore { 0 } else { 2 }))
        else {
            continue;
        };
        if it.is_atomic() {
            let is_native =
                it.op == Op::AtomicFAddEXT && class == StorageClass::StorageBuffer && binary.width(ty)? == 32;
            let arithmetic = if is_native { NATIVE_ADD } else { OTHER_ARITHMETIC };
            let computes = is_float_arithmetic(it.op) || it.op == Op::AtomicCompareExchange;
            marked.push((holder, if computes { arithmetic } else { 0 }));
        } else if matches!(it.op, Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject) {
            for member in it.from(3).iter().map(|&index| binary.bits(index).unwrap_or(0) as u32) {
                if binary.definition(ty)?.op == Op::TypeStruct {
                    holder = (ty, Some(member));
                }
                ty = binary.part_type(ty, member)?;
            }
            pointers.insert(it.at(1), (ty, holder, class));
        }
    }
    for ((id, member), arithmetic) in marked {
        *binary.decorations.entry((id, member, ATOMIC)).or_default() |= arithmetic;
    }
    Ok(())
}

pub fn lay_out(binary: &mut Binary) -> Result<()> {
    let whole = |&variable: &Id| {
        let it = binary.definitions.get(&variable).filter(|it| it.op == Op::Variable)?;
        let class = [StorageClass::StorageBuffer, StorageClass::Workgroup]
            .into_iter()
            .find(|&class| class as u32 == it.at(2))?;
        let ty = binary.definitions.get(&it.at(0))?.at(2);
        Some(AccessChain { variable, class, indices: Vec::new(), ty, layout: Layout::default(), column: None })
    };
    let (variables, mut rewriter) = (Vec::from_iter(binary.globals.iter().filter_map(whole)), Rewriter::default());
    mark_atomics(binary, &variables)?;
    for place @ AccessChain { variable, class, ty, .. } in variables {
        let layout = Layout::of(binary, variable, None);
        let stored = rewriter.stored(binary, ty, layout)?;
        if stored != ty {
            let pointer = binary.pointer(class, stored);
            binary.definitions.entry(variable).and_modify(|it| it.operands[0] = pointer);
            rewriter.places.insert(variable, AccessChain { layout, ..place });
        }
    }
    binary.rewrite(|code, it| rewriter.replace(code, it))
}
