//! Operations on floats and matrices that WGSL lacks, written out in those that it has.

use spirv::{GlslStd450Op as Glsl, Op};

use super::binary::{Id, Instruction, Scalar, U32, malformed};
use super::code::Code;
use crate::error::Result;

const INFINITY_BITS: u64 = 0x7f80_0000;

impl Code<'_> {
    /// `OpIsNan` or `OpIsInf`. Where they can, they look at the bits, since a driver may take floats to be finite.
    fn classify(&mut self, it: &Instruction) -> Result<Id> {
        let (boolean, mut x, ty) = (it.at(0), it.at(2), self.binary.type_of(it.at(2))?);
        let (scalar, count) = self.binary.shape(ty)?;
        if scalar == (Scalar::Float { width: 64 }) {
            if it.op == Op::IsNan {
                let is_number = self.value(Op::FOrdEqual, boolean, &[x, x])?;
                return self.value(Op::LogicalNot, boolean, &[is_number]);
            }
            let (size, most) =
                (self.glsl(Glsl::FAbs, ty, &[x])?, self.binary.constant(scalar, count, f64::MAX.to_bits()));
            return self.value(Op::FOrdGreaterThan, boolean, &[size, most]);
        }
        let (single, words) = (self.like(ty, Scalar::Float { width: 32 })?, self.like(ty, U32)?);
        if single != ty {
            x = self.value(Op::FConvert, single, &[x])?;
        }
        let [mask, infinity] = [0x7fff_ffff, INFINITY_BITS].map(|bits| self.binary.constant(U32, count, bits));
        let bits = self.value(Op::Bitcast, words, &[x])?;
        let size = self.value(Op::BitwiseAnd, words, &[bits, mask])?;
        self.value(if it.op == Op::IsNan { Op::UGreaterThan } else { Op::IEqual }, boolean, &[size, infinity])
    }

    fn less_or_greater(&mut self, it: &Instruction) -> Result<Id> {
        let less = self.value(Op::FOrdLessThan, it.at(0), it.from(2))?;
        let greater = self.value(Op::FOrdGreaterThan, it.at(0), it.from(2))?;
        self.value(Op::LogicalOr, it.at(0), &[less, greater])
    }

    /// The determinant of what is left of a matrix's elements without one column and one row.
    fn minor(&mut self, ty: Id, elements: &[Vec<Id>], (column, row): (usize, usize)) -> Result<Id> {
        let mut rest = elements.to_vec();
        rest.remove(column);
        rest.iter_mut().for_each(|column| _ = column.remove(row));
        let mut sum = rest[0][0];
        for row in (0..rest.len()).filter(|_| rest.len() > 1) {
            let minor = self.minor(ty, &rest, (0, row))?;
            let term = self.value(Op::FMul, ty, &[rest[0][row], minor])?;
            sum = if row == 0 { term } else { self.value([Op::FAdd, Op::FSub][row % 2], ty, &[sum, term])? };
        }
        Ok(sum)
    }

    fn inverse(&mut self, ty: Id, matrix: Id) -> Result<Id> {
        let (size, vector) = (self.binary.part_count(ty)?, self.binary.part_type(ty, 0)?);
        if size < 2 || self.binary.shape(vector)?.1 != size {
            return Err(malformed(format_args!("%{matrix} is inverted, and is no square matrix")));
        }
        let scalar = self.binary.part_type(vector, 0)?;
        let column = |index| self.part(matrix, index).and_then(|it| (0..size).map(|row| self.part(it, row)).collect());
        let elements = (0..size).map(column).collect::<Result<Vec<Vec<Id>>>>()?;
        let determinant = self.glsl(Glsl::Determinant, scalar, &[matrix])?;
        let element = |code: &mut Self, column: u32, row: u32| {
            let mut cofactor = code.minor(scalar, &elements, (row as usize, column as usize))?;
            if (column + row) % 2 == 1 {
                cofactor = code.value(Op::FNegate, scalar, &[cofactor])?;
            }
            code.value(Op::FDiv, scalar, &[cofactor, determinant])
        };
        self.compose(ty, |code, column| code.compose(vector, |code, row| element(code, column, row)))
    }

    /// The fraction and the whole part.
    fn modf(&mut self, x: Id) -> Result<[Id; 2]> {
        let ty = self.binary.type_of(x)?;
        let whole = self.glsl(Glsl::Trunc, ty, &[x])?;
        Ok([self.value(Op::FSub, ty, &[x, whole])?, whole])
    }
}

pub fn replace(code: &mut Code<'_>, it: &Instruction) -> Result<bool> {
    // naga takes a comparison that holds for NaN for one that does not, so that is turned into its opposite.
    let (ty, opposite) = (it.at(0), |code: &mut Code<'_>, op| {
        let ordered = code.value(op, it.at(0), it.from(2))?;
        code.value(Op::LogicalNot, it.at(0), &[ordered])
    });
    let value = match (it.op, Glsl::from_u32(it.at(3)).filter(|_| it.op == Op::ExtInst)) {
        (Op::IsNan | Op::IsInf, _) => code.classify(it)?,
        (Op::FUnordNotEqual, _) => opposite(code, Op::FOrdEqual)?,
        (Op::FUnordLessThan, _) => opposite(code, Op::FOrdGreaterThanEqual)?,
        (Op::FUnordLessThanEqual, _) => opposite(code, Op::FOrdGreaterThan)?,
        (Op::FUnordGreaterThan, _) => opposite(code, Op::FOrdLessThanEqual)?,
        (Op::FUnordGreaterThanEqual, _) => opposite(code, Op::FOrdLessThan)?,
        (Op::FOrdNotEqual, _) => code.less_or_greater(it)?,
        (Op::FUnordEqual, _) => {
            code.less_or_greater(it).and_then(|differ| code.value(Op::LogicalNot, ty, &[differ]))?
        }
        (Op::OuterProduct, _) => code.compose(ty, |code, column| {
            let (factor, vector) = (code.part(it.at(3), column)?, code.binary.part_type(ty, 0)?);
            code.value(Op::VectorTimesScalar, vector, &[it.at(2), factor])
        })?,
        (_, Some(Glsl::MatrixInverse)) => code.inverse(ty, it.at(4))?,
        (_, Some(Glsl::ModfStruct)) => {
            code.modf(it.at(4)).and_then(|both| code.value(Op::CompositeConstruct, ty, &both))?
        }
        (_, Some(Glsl::Modf)) => {
            let [fraction, whole] = code.modf(it.at(4))?;
            code.push(Op::Store, &[it.at(5), whole])?;
            fraction
        }
        _ => return Ok(false),
    };
    code.finish(it, value)
}
