//! Random types in buffers, against a model of WGSL's layout rules.

use std::fmt::Write;

use fastrand::Rng;
use naga::valid::Capabilities;
use sinter::{Binding, KernelDesc};

use crate::device::bytes_after;
use crate::support::{EAGER, POOL, UNFUSED, has};

const ELEMENTS: usize = 5;
const PADDING: u8 = 0xa5;

#[derive(Clone)]
struct Leaf {
    /// What follows the value in an expression, such as `.m1[one + 0]`.
    path: String,
    scalar: &'static str,
    atomic: bool,
    offset: usize,
}

struct Type {
    name: String,
    align: usize,
    size: usize,
    leaves: Vec<Leaf>,
}

impl Type {
    fn stride(&self) -> usize {
        self.size.next_multiple_of(self.align)
    }

    fn leaves_at(&self, step: &str, start: usize) -> Vec<Leaf> {
        let moved = |leaf: &Leaf| Leaf { path: format!("{step}{}", leaf.path), offset: start + leaf.offset, ..*leaf };
        self.leaves.iter().map(moved).collect()
    }

    /// Half of the indices are constants.
    fn repeated(&self, random: &mut Rng, name: String, count: usize, align: usize) -> Self {
        let step = |index| if random.bool() { format!("[{index}]") } else { format!("[zero + {index}]") };
        let leaves =
            (0..count).map(step).enumerate().flat_map(|(index, step)| self.leaves_at(&step, index * self.stride()));
        Self { name, align, size: count * self.stride(), leaves: leaves.collect() }
    }
}

struct Generator {
    random: Rng,
    halves: bool,
    atomics: bool,
    structs: Vec<String>,
}

impl Generator {
    fn scalar(scalar: &'static str, atomic: bool) -> Type {
        let size = if scalar == "f16" { 2 } else { 4 };
        let name = if atomic { format!("atomic<{scalar}>") } else { scalar.to_owned() };
        Type { name, align: size, size, leaves: vec![Leaf { path: String::new(), scalar, atomic, offset: 0 }] }
    }

    fn any(&mut self, depth: u32) -> Type {
        let float = if self.halves && self.random.bool() { "f16" } else { "f32" };
        let (scalar, rows) = ([float, "u32", "i32"][self.random.usize(..3)], self.random.usize(2..=4));
        let vector = |random: &mut Rng, scalar| {
            let one = Self::scalar(scalar, false);
            one.repeated(random, format!("vec{rows}<{scalar}>"), rows, rows.next_power_of_two() * one.size)
        };
        match self.random.u32(..if depth == 0 { 4 } else { 9 }) {
            0 => Self::scalar(scalar, self.atomics && scalar != float),
            1 | 2 => vector(&mut self.random, scalar),
            3 => {
                let (column, columns) = (vector(&mut self.random, float), self.random.usize(2..=3));
                column.repeated(&mut self.random, format!("mat{columns}x{rows}<{float}>"), columns, column.align)
            }
            4 => {
                let element = self.any(depth - 1);
                element.repeated(
                    &mut self.random,
                    format!("array<{}, {}>", element.name, rows - 1),
                    rows - 1,
                    element.align,
                )
            }
            _ => self.structure(depth - 1),
        }
    }

    fn structure(&mut self, depth: u32) -> Type {
        let (mut members, mut leaves, mut end, mut widest) = (String::new(), Vec::new(), 0usize, 1);
        for index in 0..self.random.u32(1..4) {
            let member = self.any(depth);
            let align = member.align << [0, 0, 0, 1, 2][self.random.usize(..5)];
            let size = member.size + [0, 0, 0, 2, 4, 12][self.random.usize(..6)];
            write!(members, "@align({align}) @size({size}) m{index}: {}, ", member.name).unwrap();
            leaves.extend(member.leaves_at(&format!(".m{index}"), end.next_multiple_of(align)));
            (end, widest) = (end.next_multiple_of(align) + size, widest.max(align));
        }
        let name = format!("S{}", self.structs.len());
        self.structs.push(format!("struct {name} {{ {members} }}\n"));
        Type { name, align: widest, size: end.next_multiple_of(widest), leaves }
    }
}

/// A range that starts at the type's alignment, with padding on either side, whose leaves hold `factor` times a number.
fn image(ty: &Type, factor: usize, added: usize) -> Vec<u8> {
    let mut bytes = vec![PADDING; 2 * ty.align + ELEMENTS * ty.stride()];
    for (element, (number, leaf)) in (0..ELEMENTS).flat_map(|e| ty.leaves.iter().enumerate().map(move |leaf| (e, leaf)))
    {
        let value = factor * (7 * element + number) + added;
        let value = match leaf.scalar {
            "f16" => half::f16::from_f32(value as f32).to_le_bytes().to_vec(),
            "f32" => (value as f32).to_le_bytes().to_vec(),
            _ => (value as u32).to_le_bytes().to_vec(),
        };
        bytes[ty.align + element * ty.stride() + leaf.offset..][..value.len()].copy_from_slice(&value);
    }
    bytes
}

/// Copies each element whole, if it can be, and adds one to each scalar. The last three invocations are out of bounds.
fn source(generator: &Generator, ty: &Type) -> String {
    let whole = ty.leaves.iter().all(|leaf| !leaf.atomic);
    let line = |Leaf { path, atomic, .. }: &Leaf| match (atomic, whole) {
        (true, _) => format!("atomicStore(&b[i]{path}, atomicLoad(&a[i]{path})); atomicAdd(&b[i]{path}, 1);\n"),
        (false, false) => format!("b[i]{path} = a[i]{path} + 1;\n"),
        (false, true) => format!("b[i]{path} += 1;\n"),
    };
    format!(
        "{}{}@group(0) @binding(0) var<storage, read_write> a: array<{name}>;
        @group(0) @binding(1) var<storage, read_write> b: array<{name}>;
        @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let i = id.x; let zero = id.y; {}\n{} }}",
        if generator.halves { "enable f16;" } else { "" },
        generator.structs.concat(),
        if whole { "b[i] = a[i];" } else { "" },
        ty.leaves.iter().map(line).collect::<String>(),
        name = ty.name,
    )
}

#[test]
fn scalars_lie_where_wgsl_says_and_padding_is_left_alone() {
    let halves = has(Capabilities::SHADER_FLOAT16);
    for seed in 0..12 {
        let (random, structs) = (Rng::with_seed(seed), Vec::new());
        let mut generator = Generator { random, halves: halves && seed % 2 == 1, atomics: seed % 3 == 2, structs };
        let ty = generator.any(2);
        let wgsl = source(&generator, &ty);
        let attempt = |options| {
            let kernel = POOL.kernel(&KernelDesc { wgsl: &wgsl, ..Default::default() })?;
            let [first, second] = [image(&ty, 1, 0), image(&ty, 0, 0)];
            let both = POOL.buffer("both", 2 * first.len() as u64, Some(&[&first[..], &second].concat()))?;
            let [x, y] =
                [0, first.len()].map(|start| both.range((start + ty.align) as u64, (ELEMENTS * ty.stride()) as u64));
            let graph = POOL.graph("");
            for (a, b) in [(&x, &y), (&y, &x), (&x, &y)] {
                graph.run(&kernel, [1; 3], &[Binding::range("a", a.clone()), Binding::range("b", b.clone())])?;
            }
            bytes_after(&graph, options, &both)
        };
        for options in [UNFUSED, EAGER] {
            let found = attempt(options).unwrap_or_else(|error| panic!("{error}\n{wgsl}"));
            assert!(found == [image(&ty, 1, 2), image(&ty, 1, 3)].concat(), "seed {seed}, {options:?}\n{wgsl}");
        }
    }
}
