//! Writes a lowered [`Program`] as CUDA C++.
//!
//! Lowering has dealt with buffer layout, bounds, shift counts, division by zero and zeroing. The two languages
//! still disagree in these places:
//!
//! - **Vectors.** C++ has no operations on them. A vector or matrix value is kept as a list of scalar expressions,
//!   and becomes an object only in a variable, a struct or an array.
//! - **Order.** C++ leaves the order of operands open, so every computed value gets a name where naga emits it.
//! - **Integers.** Signed overflow wraps in WGSL and is undefined in C++, which also promotes 16-bit operands to
//!   `int`. Arithmetic is done unsigned, at 32 or 64 bits, and cast back.
//! - **Floats.** A conversion to an integer saturates in WGSL and is undefined out of range in C++. The compiler's
//!   contraction is off, so that fusing kernels changes no bits; built-in functions spell out each `fma`. Where
//!   lowering allows it, f32 goes through the card's approximate instructions, in the prelude's `fast` namespace.
//! - **`f16`** is a struct of bits. Sums and products use the hardware's half precision, and the rest goes through
//!   `f32`.
//! - **Loops.** `continuing` sees the body's values, so `continue` is a `goto`. A `goto` may not cross an
//!   initialiser, so names are declared first and assigned after.
//! - **Subgroups.** WGSL's operations act on whichever invocations are active, while CUDA's must be told which lanes
//!   take part, and do not promise that lanes meet again after a branch. [`subgroup`] keeps that set in a variable.
//! - **Images.** CUDA promises less of its textures than WGSL does, so [`images`] has a prelude that does the rest.

mod cluster;
mod counting;
mod expression;
mod images;
mod loops;
mod math;
mod memory;
mod overlap;
mod scalar;
mod statement;
mod subgroup;
#[cfg(test)]
mod tests;
mod types;

use std::fmt::Display;

use naga::{AddressSpace, Barrier, Expression, Handle, Scalar, TypeInner};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Result;
use crate::kernel::Program;
use memory::Place;
use scalar::Accuracy;
use statement::Scope;

pub const PRELUDE: &str = include_str!("prelude.cuh");
/// Deeper code is indented no further, or most of its text would be spaces.
const DEEPEST_INDENT: usize = 64;

/// One kernel in CUDA C++. Its only argument is the parameter block.
pub struct Source {
    pub text: String,
    /// The kernel's symbol.
    pub name: String,
    /// The workgroup size.
    pub block: [u32; 3],
    /// The size of the argument in words.
    pub param_words: usize,
    /// Whether it waits for earlier kernels itself, and so may be started before they have ended.
    pub overlapped: bool,
    /// The workgroups in each of its clusters, or 1.
    pub cluster: u32,
}

/// Translates `program`.
pub fn write(program: &Program) -> Result<Source> {
    // The wait for earlier kernels is not promised to empty the cache that images are read through.
    let overlaps = program.overlapped && !images::has_any(&program.module);
    let entry = &program.module.entry_points[0];
    let mut writer = Writer {
        module: &program.module,
        function: &entry.function,
        info: program.info.get_entry_point(0),
        approximate: &program.approximate,
        bounded_loops: &program.bounded_loops,
        block: entry.workgroup_size,
        cluster: program.cluster,
        cluster_barriers: 0,
        has_constant_views: !overlaps,
        has_to_wait: overlaps,
        // Without surfaces there is nothing to look out for.
        may_see_texels: !images::has_any(&program.module),
        type_names: Vec::with_capacity(program.module.types.len()),
        values: vec![Value::Parts(Vec::new()); entry.function.expressions.len()],
        tables: FxHashMap::default(),
        constants: FxHashMap::default(),
        scopes: Vec::new(),
        few_turns: counting::few_turns(&entry.function),
        loop_count: counting::loop_count(&entry.function.body),
        strip_tests: FxHashMap::default(),
        declarations: String::new(),
        body: String::new(),
        depth: 1,
        names: 0,
    };
    writer.declare_types();
    writer.declare_variables();
    if overlaps {
        writer.line("w::let_later_start();");
    }
    let cluster = program.cluster;
    if cluster > 1 {
        writer.open_cluster();
    }
    if overlaps && entry.function.body.iter().any(subgroup::uses_subgroup) {
        writer.wait_for_earlier();
    }
    for (handle, expression) in entry.function.expressions.iter() {
        if expression.needs_pre_emit() {
            writer.emit(handle)?;
        }
    }
    let lanes = writer.lanes_at_entry();
    writer.statements(&entry.function.body, Some(&lanes))?;
    if writer.has_to_wait {
        writer.wait_for_earlier();
    }
    let (mut more_prelude, mut dimensions) = ("", String::new());
    if cluster > 1 {
        writer.cluster_barrier(Barrier::STORAGE);
        (more_prelude, dimensions) = (cluster::PRELUDE, format!("__cluster_dims__({cluster}, 1, 1) "));
    }

    let images = images::prelude(&program.module);
    let name = symbol(&program.label);
    let param_words = program.param_words.max(4) as usize;
    // Left to itself, ptxas saves registers for the most workgroups at once, and so gives a strip's turns no room to
    // overlap their loads. Kernels that share memory do better with the workgroups.
    let shares = |(_, global): (_, &naga::GlobalVariable)| global.space == AddressSpace::WorkGroup;
    let residency =
        if writer.strip_tests.is_empty() || program.module.global_variables.iter().any(shares) { "" } else { ", 1" };
    let text = format!(
        "{PRELUDE}\n{more_prelude}{images}{}typedef arr<vec<u32, 4>, {}> Params;\n\n\
         extern \"C\" __global__ void {dimensions}__launch_bounds__({}{residency}) \
         {name}(const __grid_constant__ Params params) {{\n{}}}\n",
        writer.declarations,
        param_words / 4,
        writer.invocations(),
        writer.body,
    );
    Ok(Source { text, name, block: entry.workgroup_size, param_words, overlapped: overlaps, cluster })
}

/// A name by which a profiler's user can tell the kernel. Only letters and digits of the label get into it.
fn symbol(label: &str) -> String {
    let label = label.chars().take(48).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    "sinter_".chars().chain(label).collect()
}

/// What an expression has become. The text has no side effect, and means the same wherever it is in scope.
#[derive(Clone)]
enum Value {
    /// The scalars of a scalar, vector or matrix, column by column; or one name for a struct or an array.
    Parts(Vec<String>),
    Pointer(Place),
}

struct Writer<'a> {
    module: &'a naga::Module,
    function: &'a naga::Function,
    info: &'a naga::valid::FunctionInfo,
    approximate: &'a FxHashSet<Handle<Expression>>,
    bounded_loops: &'a FxHashSet<Handle<Expression>>,
    block: [u32; 3],
    cluster: u32,
    /// How many barriers of the cluster have been written.
    cluster_barriers: u32,
    /// Whether read-only views stay unchanged from the kernel's very start, which `ld.global.nc` requires. That
    /// load is outside CUDA's memory model, so the compiler may move it above a wait for an earlier kernel.
    has_constant_views: bool,
    /// Whether the code so far has yet to wait for earlier kernels.
    has_to_wait: bool,
    /// Whether the code so far may have stored a texel, or ordered another thread's store before what follows.
    may_see_texels: bool,
    /// By type handle; `None` for types that no value has.
    type_names: Vec<Option<String>>,
    /// By expression handle.
    values: Vec<Value>,
    /// The names of static data, by type and contents.
    tables: FxHashMap<(String, String), String>,
    /// The parts of each constant that has been used.
    constants: FxHashMap<Handle<naga::Constant>, Vec<String>>,
    /// What encloses the statement being written, outermost first.
    scopes: Vec<Scope>,
    /// As [`counting::few_turns`] gives them.
    few_turns: FxHashMap<Handle<Expression>, counting::Turns>,
    loop_count: usize,
    /// By the condition of each loop that runs in strips.
    strip_tests: FxHashMap<Handle<Expression>, loops::StripTest>,
    /// The text between the prelude and the kernel.
    declarations: String,
    body: String,
    depth: usize,
    names: u32,
}

impl<'a> Writer<'a> {
    fn invocations(&self) -> u32 {
        self.block.iter().product()
    }

    fn declare_variables(&mut self) {
        // The ranges of the ids let the compiler drop the clamps on indices made from them.
        let [x, y, _] = self.block;
        for (axis, size) in ["x", "y", "z"].into_iter().zip(self.block) {
            if size == 1 {
                self.line(format_args!("const u32 local_{axis} = 0;"));
            } else {
                self.line(format_args!("const u32 local_{axis} = threadIdx.{axis};"));
                self.line(format_args!("__builtin_assume(local_{axis} < {size}u);"));
            }
        }
        self.line(format_args!("const u32 local_index = (local_z * {y}u + local_y) * {x}u + local_x;"));
        self.line("const u32 lane = local_index % 32u;");
        self.line("u32 turns = 0;");

        for (handle, global) in self.module.global_variables.iter() {
            if global.space == AddressSpace::WorkGroup && !self.info[handle].is_empty() {
                let own = match self.module.types[global.ty].inner {
                    TypeInner::Array { base, .. } if self.cluster > 1 => base,
                    _ => global.ty,
                };
                let inner = &self.module.types[own].inner;
                let align = if inner.size(self.module.to_ctx()).is_multiple_of(16) { "__align__(16) " } else { "" };
                let ty = self.name_of(own);
                self.line(format_args!("__shared__ {align}{ty} shared{};", handle.index()));
            }
        }
        for (handle, local) in self.function.local_variables.iter() {
            let ty = self.name_of(local.ty);
            self.line(format_args!("{ty} local{};", handle.index()));
        }
    }

    fn line(&mut self, text: impl Display) {
        self.body.push_str(&format!("{:indent$}{text}\n", "", indent = 2 * self.depth.min(DEEPEST_INDENT)));
    }

    /// Writes `head { ... }` around what `inside` writes.
    fn braces(&mut self, head: impl Display, inside: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.line(format_args!("{head}{{"));
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// Evaluates `value` here, into a new variable of type `ty`.
    fn bind(&mut self, ty: &str, value: impl Display) -> String {
        let name = self.fresh("v");
        self.line(format_args!("{ty} {name}; {name} = {value};"));
        name
    }

    fn bind_scalar(&mut self, scalar: Scalar, value: impl Display) -> String {
        self.bind(scalar::name(scalar), value)
    }

    fn type_of(&self, expression: Handle<Expression>) -> &'a TypeInner {
        self.info[expression].ty.inner_with(&self.module.types)
    }

    /// The component type of a scalar, vector or matrix.
    fn scalar_of(&self, expression: Handle<Expression>) -> Scalar {
        self.type_of(expression).scalar().expect("the validator allows only numbers here")
    }

    fn accuracy(&self, expression: Handle<Expression>) -> Accuracy {
        if self.approximate.contains(&expression) { Accuracy::Approximate } else { Accuracy::Precise }
    }

    fn parts(&self, expression: Handle<Expression>) -> Vec<String> {
        match &self.values[expression.index()] {
            Value::Parts(parts) => parts.clone(),
            Value::Pointer(_) => unreachable!("the validator allows no pointer here"),
        }
    }

    /// The value as one C++ expression.
    fn whole(&self, expression: Handle<Expression>) -> String {
        self.join(self.type_of(expression), &self.parts(expression))
    }

    fn define(&mut self, expression: Handle<Expression>, parts: Vec<String>) {
        self.values[expression.index()] = Value::Parts(parts);
    }
}

/// Component `index` of an operand, where a scalar stands for every component.
fn component(parts: &[String], index: usize) -> &str {
    &parts[if parts.len() == 1 { 0 } else { index }]
}
