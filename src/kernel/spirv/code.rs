//! Rewrites the instructions of functions, one at a time.

use spirv::{GlslStd450Op, Op};

use super::binary::{Binary, Id, Instruction, Scalar, U32};
use crate::error::{Result, bail};

/// The most functions that an entry point reaches, and the most that are added. naga's work grows with their square.
pub const MOST_FUNCTIONS: usize = 4096;

/// Emits the blocks of a function after its first label. It is given the operands and the values of [`Code::call`].
pub type Body<'a> = &'a mut dyn FnMut(&mut Code<'_>, &[Id], &[Id]) -> Result<()>;

/// A function's new instructions so far.
pub struct Code<'a> {
    pub binary: &'a mut Binary,
    instructions: Vec<Instruction>,
    /// That of the instruction that is being replaced.
    line: u32,
}

impl Binary {
    /// Replaces each instruction of each function with what `replace` emits for it, unless that gives `false`.
    pub fn rewrite(&mut self, mut replace: impl FnMut(&mut Code<'_>, &Instruction) -> Result<bool>) -> Result<()> {
        self.rewrite_with(&mut replace)
    }

    /// One copy of this serves all the passes.
    fn rewrite_with(&mut self, replace: &mut dyn FnMut(&mut Code<'_>, &Instruction) -> Result<bool>) -> Result<()> {
        for function in std::mem::take(&mut self.functions) {
            let mut code = Code { binary: self, instructions: Vec::with_capacity(function.len()), line: 0 };
            for it in function {
                code.line = it.line;
                if !replace(&mut code, &it)? {
                    code.instructions.push(it);
                }
            }
            let instructions = code.instructions;
            self.functions.push(instructions);
        }
        Ok(())
    }

    /// Puts what `start` emits at the start of each function. It is told whether that is the entry point.
    pub fn start_functions(&mut self, mut start: impl FnMut(&mut Code<'_>, bool) -> Result<()>) -> Result<()> {
        let (entry_point, mut function) = (self.entries[0].at(1), None);
        self.rewrite(|code, it| {
            if it.op == Op::Function {
                function = Some(it.at(1));
            }
            let Some(function) = function.take_if(|_| it.op == Op::Label) else { return Ok(false) };
            code.push(it.op, &it.operands)?;
            start(code, function == entry_point).map(|()| true)
        })
    }
}

impl Code<'_> {
    pub fn push(&mut self, op: Op, operands: &[u32]) -> Result<()> {
        self.emit(Instruction::new(op, operands))
    }

    pub fn emit(&mut self, it: Instruction) -> Result<()> {
        self.binary
            .spend(1 + it.operands.len() as u64 / 8)
            .map(|()| self.instructions.push(Instruction { line: self.line, ..it }))
    }

    /// Names the function that it is in.
    pub fn name_function(&mut self, name: String) {
        self.binary.names.insert(self.instructions[0].at(1), name);
    }

    /// Takes back the last instruction.
    pub fn pop(&mut self) -> Option<Instruction> {
        self.instructions.pop()
    }

    /// Calls a function that sinter adds, for code that has branches. In place they would split their block, which phis
    /// and merge instructions name.
    ///
    /// The `values` are passed, and so are those `operands` that are no constants. `key` is all else that the body
    /// depends on.
    pub fn call(&mut self, mut key: Vec<u32>, ty: Id, operands: &[Id], values: &[Id], body: Body<'_>) -> Result<Id> {
        let (mut all, mut passed, mut types) = ([operands, values].concat(), Vec::new(), Vec::new());
        key.push(ty);
        for (place, &id) in all.iter().enumerate() {
            if place < operands.len() && self.binary.bits(id).is_some() {
                key.push(id);
            } else {
                let ty = self.binary.type_of(id)?;
                key.push(ty);
                types.push(ty);
                passed.push(place);
            }
        }
        let arguments = Vec::from_iter(passed.iter().map(|&place| all[place]));
        let function = match self.binary.added_functions.get(&key) {
            Some(&known) => known,
            None if self.binary.added_functions.len() == MOST_FUNCTIONS => bail!(
                Unsupported,
                "over {MOST_FUNCTIONS} of its atomics and accesses to images and arrays of buffers need \
                 code of their own; use a loop"
            ),
            None => {
                let mut code = Code { binary: self.binary, instructions: Vec::new(), line: 0 };
                let [signature, label] = [(); 2].map(|()| code.binary.fresh());
                code.binary.declare(Instruction::joining(Op::TypeFunction, &[signature, ty], &types));
                let function = code.value(Op::Function, ty, &[0, signature])?;
                for (&place, &ty) in passed.iter().zip(&types) {
                    all[place] = code.value(Op::FunctionParameter, ty, &[])?;
                }
                code.push(Op::Label, &[label])?;
                body(&mut code, &all[..operands.len()], &all[operands.len()..])?;
                code.push(Op::FunctionEnd, &[])?;
                let instructions = code.instructions;
                self.binary.functions.push(instructions);
                self.binary.added_functions.insert(key, function);
                // naga copies every constant into every function.
                self.binary.spend(self.binary.globals.len() as u64 / 4).map(|()| function)?
            }
        };
        self.value(Op::FunctionCall, ty, &[&[function], &arguments[..]].concat())
    }

    /// Emits an instruction that has a result of type `ty`.
    pub fn value(&mut self, op: Op, ty: Id, operands: &[u32]) -> Result<Id> {
        let id = self.binary.fresh();
        self.binary.types.insert(id, ty);
        self.emit(Instruction::joining(op, &[ty, id], operands)).map(|()| id)
    }

    pub fn glsl(&mut self, function: GlslStd450Op, ty: Id, operands: &[u32]) -> Result<Id> {
        self.value(Op::ExtInst, ty, &[&[self.binary.glsl, function as u32], operands].concat())
    }

    pub fn shape_of(&self, value: Id) -> Result<(Scalar, u32)> {
        self.binary.shape(self.binary.type_of(value)?)
    }

    /// A constant of a value's type, with `bits` in each component.
    pub fn filled(&mut self, like: Id, bits: u64) -> Result<Id> {
        self.shape_of(like).map(|(scalar, count)| self.binary.constant(scalar, count, bits))
    }

    /// A comparison, or an operation whose result has the type of `a`.
    pub fn apply(&mut self, op: Op, a: Id, b: Id) -> Result<Id> {
        let mut ty = self.binary.type_of(a)?;
        if (Op::IEqual..=Op::FUnordGreaterThanEqual).contains(&op) {
            ty = self.like(ty, Scalar::Bool)?;
        }
        self.value(op, ty, &[a, b])
    }

    /// The same with a constant.
    pub fn with(&mut self, op: Op, a: Id, bits: u64) -> Result<Id> {
        self.filled(a, bits).and_then(|b| self.apply(op, a, b))
    }

    pub fn select(&mut self, condition: Id, accept: Id, reject: Id) -> Result<Id> {
        self.value(Op::Select, self.binary.type_of(accept)?, &[condition, accept, reject])
    }

    /// Ones and zeros for a value of bools. `None` for other values.
    pub fn bools_as_words(&mut self, value: Id) -> Result<Option<Id>> {
        let (Scalar::Bool, count) = self.shape_of(value)? else { return Ok(None) };
        let [one, zero] = [1, 0].map(|bits| self.binary.constant(U32, count, bits));
        self.select(value, one, zero).map(Some)
    }

    /// Makes `value` the result of the instruction that is being replaced.
    pub fn finish(&mut self, replaced: &Instruction, value: Id) -> Result<bool> {
        self.push(Op::CopyObject, &[replaced.at(0), replaced.at(1), value]).map(|()| true)
    }

    /// The type with the components `scalar`, as many as `ty` has.
    pub fn like(&mut self, ty: Id, scalar: Scalar) -> Result<Id> {
        let (_, count) = self.binary.shape(ty)?;
        Ok(self.binary.numeric(scalar, count))
    }

    /// One member, element, column or component of a value.
    pub fn part(&mut self, value: Id, index: u32) -> Result<Id> {
        let ty = self.binary.part_type(self.binary.type_of(value)?, index)?;
        self.value(Op::CompositeExtract, ty, &[value, index])
    }

    /// A composite of type `ty`, whose parts `part` gives by their numbers.
    pub fn compose(&mut self, ty: Id, mut part: impl FnMut(&mut Self, u32) -> Result<Id>) -> Result<Id> {
        let parts = (0..self.binary.part_count(ty)?).map(|index| part(self, index)).collect::<Result<Vec<_>>>()?;
        self.value(Op::CompositeConstruct, ty, &parts)
    }
}
