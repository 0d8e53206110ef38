//! A SPIR-V module as instructions that can be looked up, added to and written out again.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use spirv::{BuiltIn, Decoration, Op};

use super::debug::Debug;
use crate::error::{Error, Result, bail, error};
use crate::kernel::limits::{DEEPEST_TYPE, MAX_MEMBERS, MAX_NAME_BYTES, check_name};
use crate::kernel::{Checks, Lines};

/// The largest module, in bytes.
const MAX_BYTES: usize = 16 << 20;
/// SPIR-V's own limit on ids.
const MAX_BOUND: u32 = 1 << 22;
/// The most instructions that rewriting adds, and expressions that naga makes of nothing.
const MOST_ADDED: u64 = 1 << 21;
/// The most parts that one instruction can put together.
const MOST_PARTS: u32 = 65_532;

pub type Id = u32;

/// For what no valid module has.
pub fn malformed(what: impl std::fmt::Display) -> Error {
    error!(Kernel, "the SPIR-V is malformed: {what}; check it with spirv-val")
}

pub fn lacking(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "it uses {what}, which sinter lacks; do without it")
}

pub fn buffer_references() -> Error {
    error!(
        Unsupported,
        "it uses buffer references, which sinter lacks; bind each buffer, and pass offsets for addresses"
    )
}

#[derive(PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    pub operands: Vec<u32>,
    /// In a function: its [line](Lines), or 0.
    pub line: u32,
}

impl Clone for Instruction {
    fn clone(&self) -> Self {
        Self { line: self.line, ..Self::new(self.op, &self.operands) }
    }
}

impl Instruction {
    pub fn new(op: Op, operands: &[u32]) -> Self {
        Self::joining(op, operands, &[])
    }

    pub fn joining(op: Op, first: &[u32], rest: &[u32]) -> Self {
        Self { op, operands: first.iter().chain(rest).copied().collect(), line: 0 }
    }

    /// An operand. One that is missing is 0, which is no id.
    pub fn at(&self, index: usize) -> u32 {
        self.operands.get(index).copied().unwrap_or(0)
    }

    pub fn from(&self, index: usize) -> &[u32] {
        self.operands.get(index..).unwrap_or_default()
    }

    /// The text that starts at an operand, as far as it takes to tell that it is too long for a name.
    pub fn text(&self, index: usize) -> String {
        let bytes = self.from(index).iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.take(MAX_NAME_BYTES + 1).collect::<Vec<u8>>()).into_owned()
    }

    /// The name that starts at an operand.
    pub fn name(&self, index: usize) -> Result<String> {
        let name = self.text(index);
        check_name(&name).map(|()| name)
    }

    pub fn with_text(op: Op, before: &[u32], text: &str, after: &[u32]) -> Self {
        let mut bytes = text.as_bytes().to_vec();
        bytes.resize((bytes.len() + 1).next_multiple_of(4), 0);
        let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        Self { op, operands: before.iter().copied().chain(words).chain(after.iter().copied()).collect(), line: 0 }
    }

    pub fn is_type(&self) -> bool {
        self.op.is_type()
    }

    pub fn is_atomic(&self) -> bool {
        (Op::AtomicLoad..=Op::AtomicXor).contains(&self.op)
            || matches!(self.op, Op::AtomicFAddEXT | Op::AtomicFMinEXT | Op::AtomicFMaxEXT)
    }

    /// The types that a type is made of.
    pub fn inner_types(&self) -> &[u32] {
        match self.op {
            Op::TypeStruct | Op::TypeFunction => self.from(1),
            Op::TypePointer => self.from(2),
            Op::TypeVector | Op::TypeMatrix | Op::TypeArray | Op::TypeRuntimeArray => {
                self.operands.get(1..2).unwrap_or_default()
            }
            _ => &[],
        }
    }

    /// The id that a type, a constant or a global variable defines.
    pub fn global_id(&self) -> Id {
        self.at(usize::from(!self.is_type()))
    }
}

/// The kind and the width in bits of a scalar, or of a vector's components.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Int { width: u32, signed: bool },
    Float { width: u32 },
}

pub const U32: Scalar = Scalar::Int { width: 32, signed: false };

#[derive(Default)]
pub struct Binary {
    /// `OpEntryPoint` and the execution modes.
    pub entries: Vec<Instruction>,
    /// The built-in variables that naga is given.
    pub inputs: Vec<(BuiltIn, Id)>,
    /// The id of the GLSL.std.450 instructions.
    pub glsl: Id,
    pub names: BTreeMap<Id, String>,
    /// By struct and member. Only a checked kernel has them, for its reports.
    pub member_names: BTreeMap<(Id, u32), String>,
    pub debug: Debug,
    /// The first operand, or 0, by target, member and decoration.
    pub decorations: BTreeMap<(Id, Option<u32>, Decoration), u32>,
    /// The ids of the types, constants and global variables, in order, and their definitions.
    pub globals: Vec<Id>,
    pub definitions: FxHashMap<Id, Instruction>,
    /// From `OpFunction` to `OpFunctionEnd`.
    pub functions: Vec<Vec<Instruction>>,
    /// Those that sinter has added, by all that their code depends on.
    pub added_functions: FxHashMap<Vec<u32>, Id>,
    /// The type of each value.
    pub types: FxHashMap<Id, Id>,
    /// Scalar and vector types and constants, by their definitions with an id of 0.
    shared: FxHashMap<Instruction, Id>,
    /// How deep each type nests, and its members with those of the structs in it.
    extents: FxHashMap<Id, (u32, u64)>,
    bound: u32,
    added: u64,
}

pub fn check_size(size: usize) -> Result<()> {
    if size > MAX_BYTES {
        bail!(Unsupported, "the SPIR-V has {size} bytes, and the limit is {MAX_BYTES}; strip its debug information");
    }
    Ok(())
}

fn words_of(bytes: &[u8]) -> Result<Vec<u32>> {
    let (size, (words, rest)) = (bytes.len(), bytes.as_chunks());
    let is_order = |read: &fn([u8; 4]) -> u32| words.first().is_some_and(|&first| read(first) == spirv::MAGIC_NUMBER);
    let Some(read) = [u32::from_le_bytes, u32::from_be_bytes].into_iter().find(is_order) else {
        bail!(Kernel, "`spirv` does not start with SPIR-V's magic number; pass the binary that `glslang -V` writes");
    };
    if !rest.is_empty() || words.len() < 5 {
        bail!(Kernel, "the SPIR-V has {size} bytes, which is not a header and whole words; give its size in bytes");
    }
    Ok(Vec::from_iter(words.iter().map(|&word| read(word))))
}

/// Whether a set of instructions says nothing about what the code does.
fn is_for_tools(set: &str) -> bool {
    set.starts_with("NonSemantic.") || matches!(set, "DebugInfo" | "OpenCL.DebugInfo.100")
}

impl Binary {
    /// Reads a module, and leaves out what only debuggers use, unless the kernel's `checks` need it.
    pub fn read(bytes: &[u8], checks: Option<Checks>) -> Result<Self> {
        let words = words_of(bytes)?;
        let (mut binary, mut at, mut ignored_sets) = (Self { bound: words[3], ..Self::default() }, 5, Vec::new());
        if binary.bound > MAX_BOUND {
            return Err(malformed(format_args!("its ids go up to {}, and the limit is {MAX_BOUND}", binary.bound)));
        }
        let mut function: Option<Vec<Instruction>> = None;
        while let Some(&first) = words.get(at) {
            let (count, opcode, byte) = (first as usize >> 16, first & 0xffff, 4 * at);
            let Some(operands) = words.get(at + 1..at + count) else {
                return Err(malformed(format_args!("the instruction at byte {byte} is empty, or runs past the end")));
            };
            let op =
                Op::from_u32(opcode).ok_or_else(|| lacking(format_args!("the opcode {opcode}, at byte {byte}")))?;
            let (mut it, mut debug) = (Instruction::new(op, operands), std::mem::take(&mut binary.debug));
            debug.read(&it, |id| binary.bits(id));
            it.line = if function.is_some() { debug.line } else { 0 };
            binary.debug = debug;
            at += count;
            match (op, &mut function) {
                (Op::ExtInst, Some(code)) if checks.is_some_and(|it| it.print) && binary.debug.is_print(&it) => {
                    code.push(it)
                }
                (Op::MemberName, None) if checks.is_some() => {
                    binary.member_names.insert((it.at(0), it.at(1)), it.text(2));
                }
                (Op::Nop | Op::Line | Op::NoLine | Op::AssumeTrueKHR, _) => {}
                (Op::ExtInst | Op::ExtInstWithForwardRefsKHR, _) if ignored_sets.contains(&it.at(2)) => {}
                (Op::FunctionEnd, Some(code)) => {
                    code.push(it);
                    binary.functions.extend(function.take());
                }
                (_, Some(code)) => {
                    // No instruction without a result starts with a type.
                    if binary.definitions.get(&it.at(0)).is_some_and(Instruction::is_type) {
                        binary.types.insert(it.at(1), it.at(0));
                    }
                    code.push(it);
                }
                (Op::Function, None) => function = Some(vec![it]),
                (Op::ExtInstImport, None) => match it.name(1)?.as_str() {
                    "GLSL.std.450" => binary.glsl = it.at(0),
                    set if is_for_tools(set) && ignored_sets.len() < 16 => ignored_sets.push(it.at(0)),
                    set => bail!(Unsupported, "it uses the instruction set {set:?}; compile it for Vulkan without it"),
                },
                (_, None) => binary.read_outside_functions(it)?,
            }
        }
        if function.is_some() { Err(malformed("it ends inside a function")) } else { Ok(binary) }
    }

    fn read_outside_functions(&mut self, it: Instruction) -> Result<()> {
        let mut decorate = |member, first| {
            let decoration = Decoration::from_u32(it.at(first));
            self.decorations.extend(decoration.map(|decoration| ((it.at(0), member, decoration), it.at(first + 1))));
        };
        match it.op {
            Op::Decorate => decorate(None, 1),
            Op::MemberDecorate => decorate(Some(it.at(1)), 2),
            Op::Name => _ = self.names.insert(it.at(0), it.name(1)?),
            Op::EntryPoint | Op::ExecutionMode | Op::ExecutionModeId => self.entries.push(it),
            // What needs a capability or an extension is refused where it is used.
            Op::Capability | Op::Extension | Op::MemoryModel => {}
            Op::String | Op::Source | Op::SourceContinued | Op::SourceExtension | Op::ModuleProcessed => {}
            Op::MemberName | Op::DecorateId | Op::DecorateString | Op::MemberDecorateString => {}
            Op::DecorationGroup => {}
            Op::GroupDecorate => it.from(1).iter().try_for_each(|&id| self.copy_decorations(it.at(0), id, None))?,
            Op::GroupMemberDecorate => {
                for &[id, member] in it.from(1).as_chunks().0 {
                    self.copy_decorations(it.at(0), id, Some(member))?;
                }
            }
            Op::TypeForwardPointer => return Err(buffer_references()),
            op if it.is_type() || op.is_constant() || matches!(op, Op::Variable | Op::Undef) => {
                let (id, mut depth, mut members) = (it.global_id(), 0, 0);
                for inner in it.inner_types() {
                    let known =
                        self.extents.get(inner).ok_or_else(|| malformed(format_args!("%{inner} is no type")))?;
                    (depth, members) = (depth.max(known.0 + 1), members + known.1 + u64::from(op == Op::TypeStruct));
                }
                if depth > DEEPEST_TYPE || members > MAX_MEMBERS {
                    bail!(
                        Unsupported,
                        "a type nests more than {DEEPEST_TYPE} deep, or has over {MAX_MEMBERS} members; use arrays"
                    );
                }
                if !(1..self.bound).contains(&id) || self.definitions.contains_key(&id) {
                    return Err(malformed(format_args!("%{id} is defined twice, or is beyond the header's bound")));
                }
                self.extents.extend(it.is_type().then_some((id, (depth, members))));
                self.declare(it);
            }
            op => return Err(lacking(format_args!("Op{op:?} outside its functions"))),
        }
        Ok(())
    }

    /// Adds a type, a constant or a global variable.
    pub fn declare(&mut self, it: Instruction) -> Id {
        let id = it.global_id();
        if matches!(it.op, Op::TypeVoid | Op::TypeBool | Op::TypeInt | Op::TypeFloat | Op::TypeVector) {
            self.shared.insert(Instruction::joining(it.op, &[0], it.from(1)), id);
        }
        self.types.extend((!it.is_type()).then_some((id, it.at(0))));
        self.globals.push(id);
        self.definitions.insert(id, it);
        id
    }

    /// The ids in [`Self::globals`], for a loop that changes the module.
    pub fn globals_so_far(&self) -> Vec<Id> {
        self.globals.to_vec()
    }

    pub fn fresh(&mut self) -> Id {
        self.bound += 1;
        self.bound - 1
    }

    /// Counts work that is out of proportion to the module's size.
    pub fn spend(&mut self, amount: u64) -> Result<()> {
        self.added = self.added.saturating_add(amount);
        if self.added > MOST_ADDED {
            bail!(Unsupported, "it comes to more than {MOST_ADDED} operations; copy less at once, or split the kernel");
        }
        Ok(())
    }

    pub fn definition(&self, id: Id) -> Result<&Instruction> {
        self.definitions.get(&id).ok_or_else(|| malformed(format_args!("%{id} is no type or constant")))
    }

    pub fn type_of(&self, value: Id) -> Result<Id> {
        self.types.get(&value).copied().ok_or_else(|| malformed(format_args!("%{value} is no value")))
    }

    pub fn decoration(&self, id: Id, member: Option<u32>, which: Decoration) -> Option<u32> {
        self.decorations.get(&(id, member, which)).copied()
    }

    /// Gives `to`, or one of its members, the decorations of `from`.
    pub fn copy_decorations(&mut self, from: Id, to: Id, member: Option<u32>) -> Result<()> {
        let first = Decoration::RelaxedPrecision;
        let all = self.decorations.range((from, None, first)..(from, Some(0), first));
        let copies = Vec::from_iter(all.map(|(key, &value)| ((to, member, key.2), value)));
        self.spend(copies.len() as u64).map(|()| self.decorations.extend(copies))
    }

    pub fn name(&self, id: Id) -> &str {
        self.names.get(&id).map_or("", String::as_str)
    }

    /// The components of a scalar or vector type, and how many it has.
    pub fn shape(&self, ty: Id) -> Result<(Scalar, u32)> {
        let it = self.definition(ty)?;
        Ok(match (it.op, it.at(1), it.at(2)) {
            (Op::TypeBool, ..) => (Scalar::Bool, 1),
            (Op::TypeInt, width @ (8 | 16 | 32 | 64), signed) => (Scalar::Int { width, signed: signed != 0 }, 1),
            (Op::TypeFloat, width @ (16 | 32 | 64), _) => (Scalar::Float { width }, 1),
            (Op::TypeVector, component, count @ 2..=4) => (self.shape(component)?.0, count),
            _ => return Err(malformed(format_args!("%{ty} is no scalar or vector type"))),
        })
    }

    /// The bits in a number, or in each component of a vector of numbers.
    pub fn width(&self, ty: Id) -> Result<u32> {
        match self.shape(ty)?.0 {
            Scalar::Int { width, .. } | Scalar::Float { width } => Ok(width),
            Scalar::Bool => Err(malformed("a bool stands where a number must")),
        }
    }

    /// How many members, elements, columns or components a type has, for a value that is to be taken apart.
    pub fn part_count(&self, ty: Id) -> Result<u32> {
        let it = self.definition(ty)?;
        let count = match it.op {
            Op::TypeStruct => Some(it.from(1).len() as u32),
            Op::TypeVector | Op::TypeMatrix => Some(it.at(2)),
            Op::TypeArray => self.bits(it.at(2)).and_then(|count| count.try_into().ok()),
            _ => None,
        };
        match count {
            None => Err(malformed(format_args!("%{ty} is no composite type of a known size"))),
            Some(count @ ..=MOST_PARTS) => Ok(count),
            Some(count) => bail!(
                Unsupported,
                "it copies {count} elements one by one, and the limit is {MOST_PARTS}; copy them in a loop"
            ),
        }
    }

    pub fn part_type(&self, ty: Id, index: u32) -> Result<Id> {
        let it = self.definition(ty)?;
        let part = it.inner_types().get(if it.op == Op::TypeStruct { index as usize } else { 0 });
        part.copied().ok_or_else(|| malformed(format_args!("%{ty} has no part {index}")))
    }

    /// The value of a scalar constant.
    pub fn bits(&self, id: Id) -> Option<u64> {
        self.value_of(self.definitions.get(&id)?)
    }

    /// The same, given its definition.
    pub fn value_of(&self, it: &Instruction) -> Option<u64> {
        match it.op {
            Op::Constant => Some(u64::from(it.at(3)) << 32 | u64::from(it.at(2))),
            Op::ConstantTrue => Some(1),
            Op::ConstantFalse => Some(0),
            Op::ConstantNull => matches!(self.shape(it.at(0)), Ok((_, 1))).then_some(0),
            _ => None,
        }
    }

    /// The id of a definition that is given with an id of 0. It is added if it is new.
    fn share(&mut self, mut it: Instruction) -> Id {
        if let Some(&known) = self.shared.get(&it) {
            return known;
        }
        let (id, place) = (self.fresh(), usize::from(!it.is_type()));
        self.shared.insert(it.clone(), id);
        it.operands[place] = id;
        self.declare(it)
    }

    pub fn numeric(&mut self, scalar: Scalar, count: u32) -> Id {
        let one = self.share(match scalar {
            Scalar::Bool => Instruction::new(Op::TypeBool, &[0]),
            Scalar::Int { width, signed } => Instruction::new(Op::TypeInt, &[0, width, signed.into()]),
            Scalar::Float { width } => Instruction::new(Op::TypeFloat, &[0, width]),
        });
        if count == 1 { one } else { self.share(Instruction::new(Op::TypeVector, &[0, one, count])) }
    }

    pub fn void(&mut self) -> Id {
        self.share(Instruction::new(Op::TypeVoid, &[0]))
    }

    pub fn pointer(&mut self, class: spirv::StorageClass, to: Id) -> Id {
        self.share(Instruction::new(Op::TypePointer, &[0, class as u32, to]))
    }

    pub fn zero(&mut self, ty: Id) -> Id {
        self.share(Instruction::new(Op::ConstantNull, &[ty, 0]))
    }

    /// A constant that has `bits` in each of its components.
    pub fn constant(&mut self, scalar: Scalar, count: u32, bits: u64) -> Id {
        let ty = self.numeric(scalar, 1);
        let (one, ty) = (self.share(scalar_constant(scalar, ty, 0, bits)), self.numeric(scalar, count));
        let operands = [ty, 0].into_iter().chain((0..count).map(|_| one)).collect();
        if count == 1 { one } else { self.share(Instruction { op: Op::ConstantComposite, operands, line: 0 }) }
    }

    pub fn word(&mut self, value: u32) -> Id {
        self.constant(U32, 1, value.into())
    }

    /// The module, with only the decorations that naga is to see, and the lines of its bytes.
    pub fn write(&self) -> Result<(Vec<u32>, Lines)> {
        use Decoration::{ArrayStride, Binding, BuiltIn, Coherent, DescriptorSet, Offset};
        let imports = [Instruction::with_text(Op::ExtInstImport, &[self.glsl], "GLSL.std.450", &[])];
        let names = self.names.iter().map(|(&id, name)| Instruction::with_text(Op::Name, &[id], name, &[]));
        let decorations = self.decorations.iter().filter_map(|(&(id, member, which), &value)| match (member, which) {
            (None, Coherent) => Some(Instruction::new(Op::Decorate, &[id, which as u32])),
            (None, ArrayStride | Binding | BuiltIn | DescriptorSet) => {
                Some(Instruction::new(Op::Decorate, &[id, which as u32, value]))
            }
            (Some(member), Offset) => Some(Instruction::new(Op::MemberDecorate, &[id, member, which as u32, value])),
            _ => None,
        });
        let member =
            |(&(id, member), name): (_, &String)| Instruction::with_text(Op::MemberName, &[id, member], name, &[]);
        let notes: Vec<_> = names.chain(self.member_names.iter().map(member)).chain(decorations).collect();
        // Variables go last, since they may have been given new types.
        let globals = || self.globals.iter().filter_map(|id| self.definitions.get(id));
        let (variables, others) =
            (globals().filter(|it| it.op == Op::Variable), globals().filter(|it| it.op != Op::Variable));
        let (inputs, chosen) = (Vec::from_iter(self.inputs.iter().map(|it| it.1)), &self.entries[0]);
        let entry_point = [Instruction::with_text(Op::EntryPoint, &chosen.operands, "main", &inputs)];
        let head =
            imports.iter().chain(&entry_point).chain(&self.entries[1..]).chain(&notes).chain(others).chain(variables);
        let mut words = vec![spirv::MAGIC_NUMBER, 0x1_0300, 0, self.bound, 0];
        let mut changes = vec![(0, 0)];
        for it in head.chain(self.functions.iter().flatten()) {
            let Ok(count) = u16::try_from(it.operands.len() + 1) else {
                bail!(Unsupported, "an Op{:?} would have more than 65535 words; copy less at once", it.op);
            };
            changes.extend((it.line != changes[changes.len() - 1].1).then_some((4 * words.len(), it.line)));
            words.push(u32::from(count) << 16 | it.op as u32);
            words.extend(it.operands.iter().copied());
        }
        let main = self.functions.iter().filter(|code| code[0].at(1) == chosen.at(1)).flatten().rfind(|it| it.line > 0);
        Ok((words, self.debug.lines(changes, main.map_or(0, |it| it.line))))
    }
}

pub fn scalar_constant(scalar: Scalar, ty: Id, id: Id, bits: u64) -> Instruction {
    match scalar {
        Scalar::Bool => Instruction::new(if bits == 0 { Op::ConstantFalse } else { Op::ConstantTrue }, &[ty, id]),
        Scalar::Int { width: 64, .. } | Scalar::Float { width: 64 } => {
            Instruction::new(Op::Constant, &[ty, id, bits as u32, (bits >> 32) as u32])
        }
        // A narrow integer fills its word by its own sign.
        Scalar::Int { width, signed } => {
            let (high, spare) = ((bits as u32) << (32 - width), 32 - width);
            Instruction::new(
                Op::Constant,
                &[ty, id, if signed { (high as i32 >> spare) as u32 } else { high >> spare }],
            )
        }
        Scalar::Float { .. } => Instruction::new(Op::Constant, &[ty, id, bits as u32]),
    }
}
