//! Kernels in CUDA C++ or PTX. sinter cannot look into them, so what they touch is declared.

use std::sync::Arc;

use super::interface::{BindingInfo, View};
use super::limits::{MAX_SOURCE_BYTES, check_name, check_size};
use super::source::without_marks;
use super::summary::Summary;
use super::{Form, Kernel, PARAM_ROW, Program, Recipe, Row, Target};
use crate::error::{Result, bail};
use crate::key::Key;
use crate::reserve::{Reserve, try_list_of_ok};

/// The most bytes of PTX, which compilers write at far greater length than people write source.
const MAX_PTX_BYTES: usize = 64 << 20;
/// The most arguments, and the most bytes of those passed by value. Together they fit a launch's parameters.
const MAX_ARGUMENTS: usize = 128;
const MAX_VALUE_BYTES: u64 = 2048;
/// The operations that one thread is taken to run.
const ASSUMED_COST: u64 = 100;

/// What a CUDA kernel is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CudaLanguage {
    /// CUDA C++, which NVRTC compiles.
    #[default]
    Cpp,
    /// PTX, which the driver compiles.
    Ptx,
}

/// How a CUDA kernel takes an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Passing {
    /// By value, from inline bytes.
    Value,
    /// As a pointer to bytes that it only reads.
    Read,
    /// As a pointer to bytes that it only writes.
    Write,
    /// As a pointer to bytes that it reads and writes.
    ReadWrite,
}

/// One parameter of a CUDA kernel.
#[derive(Clone, Copy, Debug, Hash)]
pub struct CudaArgument<'a> {
    /// The name by which it is bound. It is also at group 0, with its position as its binding.
    pub name: &'a str,
    /// What it is, and what the kernel does through it.
    pub passing: Passing,
    /// The size of a value. For a pointer, the size of an element, or 0 for any bytes at a multiple of four.
    pub size: u32,
}

/// What a CUDA kernel is made from.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct CudaKernelDesc<'a> {
    /// A name for messages.
    pub label: &'a str,
    /// What `source` is.
    pub language: CudaLanguage,
    /// The source.
    pub source: &'a str,
    /// The name of a `__global__` function, with any template arguments, or of a PTX `.entry`.
    pub entry_point: &'a str,
    /// Every parameter, in order.
    pub arguments: &'a [CudaArgument<'a>],
    /// Options for NVRTC.
    pub options: &'a [&'a str],
    /// The threads of a block.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared_memory: u32,
}

/// What a driver makes a CUDA kernel from.
#[derive(Debug)]
pub struct NativeCode {
    pub language: CudaLanguage,
    pub source: String,
    pub options: Vec<String>,
}

/// Where an argument is among a launch's parameters.
pub struct NativeArgument {
    pub name: String,
    pub word: usize,
    /// In bytes.
    pub size: usize,
}

/// A CUDA kernel, and how it is launched.
pub struct NativeProgram {
    pub code: Arc<NativeCode>,
    pub entry_point: String,
    pub arguments: Vec<NativeArgument>,
    pub block: [u32; 3],
    pub shared_memory: u32,
}

impl CudaArgument<'_> {
    fn binding(self, position: u32) -> BindingInfo {
        let by_value = self.passing == Passing::Value;
        BindingInfo {
            name: self.name.to_owned(),
            group: 0,
            binding: position,
            reads: self.passing != Passing::Write,
            writes: matches!(self.passing, Passing::Write | Passing::ReadWrite),
            by_value,
            min_size: if by_value { self.size.into() } else { 0 },
            alignment: if self.size == 0 { 4 } else { 1 << self.size.trailing_zeros().min(4) },
            stride: if by_value { 0 } else { self.size.max(1) },
            fixed_stride: 0,
            is_uniform: false,
            needs_whole_elements: false,
            role: super::Role::Buffer,
            granule: 1,
            views: vec![View::Words(1)],
            float_fields: Vec::new(),
            variable: None,
        }
    }
}

impl CudaKernelDesc<'_> {
    /// The digest of all that the code depends on, which the label is no part of.
    pub(crate) fn key(&self) -> Key {
        Key::of("CUDA", Self { label: "", ..*self })
    }

    /// Refuses what can be refused without a compiler.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_fields().map_err(|fault| fault.at(if self.label.is_empty() { "cuda" } else { self.label }))
    }

    fn check_fields(&self) -> Result<()> {
        let source = without_marks(self.source);
        check_size(source.len(), if self.language == CudaLanguage::Ptx { MAX_PTX_BYTES } else { MAX_SOURCE_BYTES })?;
        self.arguments.iter().map(|argument| argument.name).chain([self.entry_point]).try_for_each(check_name)?;
        if [source, self.entry_point].iter().chain(self.options).any(|text| text.contains('\0')) {
            bail!(Kernel, "there is a NUL in its source, entry point or options; pass text in UTF-8, not a binary");
        }
        if self.language == CudaLanguage::Ptx && !self.options.is_empty() {
            bail!(Argument, "it has options for NVRTC, which does not compile PTX; leave them out");
        }
        if self.entry_point.is_empty() {
            bail!(Argument, "it has no entry point; give the name of the kernel's function");
        }
        if self.block.contains(&0) {
            bail!(Argument, "its block is {:?}, which has no thread; set an unused dimension to 1", self.block);
        }
        let values = self.arguments.iter().filter(|argument| argument.passing == Passing::Value);
        let (count, bytes) = (self.arguments.len(), values.map(|value| u64::from(value.size)).sum::<u64>());
        if count > MAX_ARGUMENTS || bytes > MAX_VALUE_BYTES {
            bail!(
                Unsupported,
                "it has {count} arguments with {bytes} bytes of values, and the limits are {MAX_ARGUMENTS} and \
                 {MAX_VALUE_BYTES}; pass more through a pointer"
            );
        }
        for (index, &CudaArgument { name, passing, size }) in self.arguments.iter().enumerate() {
            if passing == Passing::Value && size == 0 {
                bail!(Argument, "argument {index} (`{name}`) is a value of 0 bytes; give its size, or its access");
            }
            if !name.is_empty() && self.arguments[..index].iter().any(|earlier| earlier.name == name) {
                bail!(Argument, "two arguments are named `{name}`; give each its own name");
            }
        }
        Ok(())
    }
}

impl Kernel {
    /// A kernel with bindings and no module, from a description that has passed [`CudaKernelDesc::check`].
    pub fn declare(desc: &CudaKernelDesc<'_>) -> Result<Self> {
        let copy = |text: &str, what| {
            let mut copy = String::new();
            copy.room_for(text.len(), what).map(|()| copy + text)
        };
        let source = copy(without_marks(desc.source), "a kernel's source")?;
        let options = desc.options.iter().map(|option| copy(option, "a kernel's options"));
        let options = try_list_of_ok(options, "a kernel's options")?;
        Ok(Self {
            id: Self::next_id(),
            key: desc.key(),
            name: Self::name(desc.label, desc.entry_point),
            entry_point: desc.entry_point.to_owned(),
            workgroup_size: desc.block,
            workgroup_memory: desc.shared_memory,
            bindings: (0..).zip(desc.arguments).map(|(position, argument)| argument.binding(position)).collect(),
            summary: Summary::of_unseen_code(ASSUMED_COST),
            precise: false,
            contracts: true,
            accesses: None,
            checked: None,
            images: Vec::new(),
            native: Some(Arc::new(NativeCode { language: desc.language, source, options })),
            module: naga::Module::default(),
            info: naga::valid::ModuleInfo::default(),
            lines: super::Lines::none(),
        })
    }

    /// Whether it is written in CUDA C++ or PTX.
    pub fn is_native(&self) -> bool {
        self.native.is_some()
    }

    /// Refuses a dispatch of a CUDA kernel that one plain launch cannot run.
    pub fn check_launch(&self, groups: [u32; 3], indirect: bool) -> Result<()> {
        if self.is_native() && indirect {
            bail!(
                Unsupported,
                "a CUDA C++ or PTX kernel cannot be dispatched indirectly; launch the most blocks that it may need, \
                 and let it read its count through a pointer"
            );
        }
        if self.is_native() && groups[1].max(groups[2]) > 65_535 {
            bail!(Unsupported, "groups is {groups:?}, and a CUDA grid has at most 65535 along y and z; use x for more");
        }
        Ok(())
    }
}

/// The program for a recipe whose only stage is a CUDA kernel. One that is to count its invocations counts none.
pub(super) fn lower(code: &Arc<NativeCode>, recipe: &Recipe, target: &Target) -> Result<Program> {
    let (kernel, row) = (&recipe.body.stages[0].kernel, Row::of(&recipe.body, target.addressing));
    if recipe.gated {
        bail!(
            Unsupported,
            "a CUDA C++ or PTX kernel runs in a repeat only as a loop of the driver's, which needs CUDA 12.4 and a \
             run that is not measured; take it out of the repeat, or do not measure this plan"
        );
    }
    if recipe.form != Form::Direct || recipe.overlapped || recipe.body.is_fused() {
        bail!(Unsupported, "a CUDA C++ or PTX kernel runs only as a direct launch of its own");
    }
    let argument = |(binding, words): (&BindingInfo, &super::MemRefWords)| NativeArgument {
        name: binding.name.clone(),
        word: PARAM_ROW + words.address,
        size: if binding.by_value { binding.min_size as usize } else { 8 },
    };
    let native = NativeProgram {
        code: code.clone(),
        entry_point: kernel.entry_point.clone(),
        arguments: kernel.bindings.iter().zip(&row.memrefs).map(argument).collect(),
        block: kernel.workgroup_size,
        shared_memory: kernel.workgroup_memory,
    };
    Ok(Program {
        module: naga::Module::default(),
        info: naga::valid::ModuleInfo::default(),
        native: Some(native),
        label: recipe.body.label(),
        overlapped: false,
        cluster: 1,
        precise: false,
        has_coherent_kernel: false,
        approximate: Default::default(),
        bounded_loops: Default::default(),
        atomic_rewrites: Default::default(),
        param_words: row.param_words(recipe) as u32,
        view_windows: Vec::new(),
    })
}
