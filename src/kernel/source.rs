//! Kernels, whatever their language.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use naga::valid::{
    Capabilities, EntryPointError, ModuleInfo, ValidationError, ValidationFlags, Validator, VaryingError,
};
use naga::{Block, Module, WithSpan};

use super::analysis::Accesses;
use super::atomics::WaitsFor;
use super::blocks::{blocks_in_mut, functions_mut};
use super::check::{Checked, Checks, Print, instrument};
use super::fault::{listed, with_causes};
use super::images::{self, ElementForm, ImageInfo, Operations, Role};
use super::interface::{self, BindingInfo};
use super::native::NativeCode;
use super::summary::Summary;
use super::target::{Addressing, OPTIONAL_FEATURES, Target};
use super::{Lines, Position, atomics, limits, spirv, wgsl};
use crate::error::{Result, bail, error};
use crate::key::Key;
use crate::order::Order;
use crate::reserve::try_list_of;

/// The most operations in a kernel whose accesses are analysed. Larger ones gain nothing from being chained.
const LARGEST_ANALYSED: u64 = 4000;
/// The most [parts](Summary::parts) in one, each of which the analysis may look at in every branch.
const MOST_PARTS_ANALYSED: u64 = 1 << 16;

/// What a kernel is made from.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelDesc<'a> {
    /// A name for messages. Errors in the source are reported as `label:line:column`.
    pub label: &'a str,
    /// The source, unless there is `spirv`.
    pub wgsl: &'a str,
    /// A SPIR-V module, in place of `wgsl`.
    pub spirv: &'a [u8],
    /// The name of a `@compute` function, or `None` if there is only one.
    pub entry_point: Option<&'a str>,
    /// Values for overrides or specialisation constants, by name or by id in decimal.
    pub constants: &'a [(&'a str, f64)],
    /// Whether to round as `SINTER_KERNEL_PRECISE` says, and not only as accurately as WGSL asks.
    pub precise: bool,
}

impl KernelDesc<'_> {
    /// What messages call the source.
    fn place(&self) -> &str {
        let unlabelled = if self.spirv.is_empty() { "wgsl" } else { "spirv" };
        if self.label.is_empty() { unlabelled } else { self.label }
    }

    /// The digest of all that the code depends on, which the label is no part of.
    pub(crate) fn key(&self) -> Result<Key> {
        let Self { label: _, wgsl, spirv, entry_point, constants, precise } = *self;
        let constants = constants.iter().map(|&(name, value)| (name, value.to_bits()));
        let mut constants = try_list_of(constants, "a kernel's constants")?;
        constants.order();
        Ok(Key::of("WGSL or SPIR-V", (wgsl, spirv, entry_point, constants, precise)))
    }

    /// Refuses what can be refused without reading the source.
    pub(crate) fn check(&self) -> Result<()> {
        match (self.wgsl, self.spirv) {
            (wgsl, []) => limits::check_size(without_marks(wgsl).len(), limits::MAX_SOURCE_BYTES),
            ("", spirv) => spirv::check_size(spirv.len()),
            _ => Err(error!(Argument, "both `wgsl` and `spirv` are given; give one")),
        }
        .map_err(|fault| fault.at(self.place()))
    }
}

/// Source text without a byte order mark at its start and NULs at its end.
pub(super) fn without_marks(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches('\0')
}

/// What a kernel's code depends on, of what a dispatch binds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KernelForm {
    /// Variables in SPIR-V that are one buffer although their names differ.
    pub aliases: Vec<spirv::Alias>,
    /// One for each element of its images and samplers, unless nothing is bound yet.
    pub elements: Vec<ElementForm>,
    /// What it tests as it runs, if it is the [checked form](super::check).
    pub checks: Option<Checks>,
}

impl KernelForm {
    /// The key of this form of the kernel that has the key `source`.
    pub fn key(&self, source: Key) -> Key {
        Key::of("a form of a kernel", (source, self))
    }
}

/// A validated module with one entry point and no overrides.
pub(super) struct Parsed {
    pub module: Module,
    pub info: ModuleInfo,
    pub entry_point: String,
    pub bindings: Vec<BindingInfo>,
    pub images: Vec<ImageInfo>,
    /// Those on images that are calls already, of functions that stand in for the real ones.
    pub operations: Operations,
    pub lines: Lines,
    /// Those that have become calls.
    pub prints: Vec<Print>,
    pub precise: bool,
}

/// One compute entry point and what it uses. It belongs to no device.
#[derive(Debug)]
pub struct Kernel {
    /// Unique in the process.
    pub id: u64,
    /// The digest of what it was made from, with its form. It is the same in every process.
    pub key: Key,
    /// What debuggers and profilers call it.
    pub name: String,
    pub entry_point: String,
    pub workgroup_size: [u32; 3],
    /// In bytes.
    pub workgroup_memory: u32,
    /// Its [buffers](Self::buffers), and then the bindings that stand for its images.
    pub bindings: Vec<BindingInfo>,
    /// Its images and samplers, in the order of their declarations.
    pub images: Vec<ImageInfo>,
    pub summary: Summary,
    /// Whether no compiler may approximate, fuse or reorder its floating-point operations.
    pub precise: bool,
    /// Whether lowering may make one `fma` of `a * b + c`, which only SPIR-V's `precise` forbids.
    pub contracts: bool,
    /// `None` if the kernel is too large to be worth analysing.
    pub accesses: Option<Accesses>,
    /// `None` unless it is a checked form.
    pub checked: Option<Checked>,
    /// The code of a CUDA kernel, whose module is empty.
    pub(super) native: Option<Arc<NativeCode>>,
    pub(super) module: Module,
    pub(super) info: ModuleInfo,
    pub(super) lines: Lines,
}

impl Kernel {
    pub(super) fn next_id() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// The label without the folders of a path, and the entry point if that says more.
    pub(super) fn name(label: &str, entry_point: &str) -> String {
        match label.rsplit(['/', '\\']).next().unwrap_or_default() {
            "" => entry_point.to_owned(),
            name if name == entry_point || entry_point == "main" => name.to_owned(),
            name => format!("{name}:{entry_point}"),
        }
    }

    /// Parses a source that has passed [`KernelDesc::check`].
    pub fn parse(desc: &KernelDesc<'_>) -> Result<Self> {
        Self::parse_as(desc, &KernelForm::default())
    }

    /// The same, in one of its forms.
    pub fn parse_as(desc: &KernelDesc<'_>, form: &KernelForm) -> Result<Self> {
        let label = desc.place();
        limits::require_memory_to_parse(desc.wgsl.len() + desc.spirv.len()).map_err(|fault| fault.at(label))?;
        let mut parsed = match desc.spirv {
            [] => wgsl::parse(desc, label, form.checks.is_some_and(|it| it.print))?,
            _ => spirv::parse(desc, form).map_err(|fault| fault.at(label))?,
        };
        if !parsed.images.is_empty() {
            images::replace_operations(&mut parsed, &form.elements, form.checks.is_some())
                .map_err(|fault| fault.at(format_args!("{label}: `{}`", parsed.entry_point)))?;
        }
        let Parsed { mut module, mut info, entry_point, mut bindings, images, lines, prints, precise, .. } = parsed;
        let mut summary = Summary::of(&module, &info);
        limits::check(&module, &info, &summary, bindings.len())
            .map_err(|fault| fault.at(format_args!("{label}: `{entry_point}`")))?;
        if atomics::replace_float_adds(&mut module, &info) {
            info = validate(&module, Capabilities::all()).map_err(|fault| {
                error!(Internal, "replacing a float add gave invalid code: {}", with_causes(fault.as_inner()))
            })?;
            summary = Summary::of(&module, &info);
            if !(precise || desc.precise) {
                atomics::choose_float_fields(&module, &mut bindings);
            }
        }
        summary.may_spin = atomics::may_wait(&module, &info, WaitsFor::AnyInvocation);
        summary.may_wait = summary.may_spin && atomics::may_wait(&module, &info, WaitsFor::AnotherWorkgroup);
        let analyse = || Accesses::of(&module, &info, &bindings, &lines);
        let is_small = summary.size <= LARGEST_ANALYSED && summary.parts <= MOST_PARTS_ANALYSED;
        let mut kernel = Self {
            accesses: (is_small && form.checks.is_none()).then(analyse),
            checked: None,
            id: Self::next_id(),
            key: form.key(desc.key()?),
            name: Self::name(desc.label, &entry_point),
            native: None,
            entry_point,
            workgroup_size: module.entry_points[0].workgroup_size,
            workgroup_memory: interface::workgroup_memory(&module),
            bindings,
            images,
            summary,
            precise: precise || desc.precise,
            contracts: !precise,
            module,
            info,
            lines,
        };
        if let Some(checks) = form.checks {
            limits::require_memory_to_lower([&kernel.summary].into_iter())?;
            instrument(&mut kernel, checks, &prints)?;
            limits::check(&kernel.module, &kernel.info, &kernel.summary, kernel.bindings.len())?;
        }
        Ok(kernel)
    }

    /// The file and the line that one of its lines came from. `label` is what the caller calls its source.
    pub fn position<'a>(&'a self, label: &'a str, line: u32) -> Position<'a> {
        self.lines.position(label, line)
    }

    /// The buffers that a dispatch must bind, in the order of their declarations.
    pub fn buffers(&self) -> &[BindingInfo] {
        &self.bindings[..self.bindings.partition_point(|it| it.role == Role::Buffer)]
    }

    /// The number of invocations in a workgroup.
    pub fn invocations(&self) -> u32 {
        self.workgroup_size.iter().fold(1, |product, &side| product.saturating_mul(side))
    }

    /// Whether the invocations of a workgroup wait for each other, so that it cannot be run in any other shape.
    pub fn synchronizes(&self) -> bool {
        self.summary.has_barrier || self.workgroup_memory > 0
    }

    /// Whether its invocations work together, in workgroups or subgroups, so that they cannot be grouped otherwise.
    pub fn needs_its_workgroups(&self) -> bool {
        self.synchronizes() || self.summary.uses_subgroups
    }

    /// Whether it only computes, branches, loads and stores: it has no loop, `switch` or atomic operation, and its
    /// invocations do not work together.
    pub fn is_straight(&self) -> bool {
        !self.summary.is_irregular && !self.needs_its_workgroups() && !self.is_native()
    }

    /// Which of [`Self::bindings`] a `storage` or `uniform` variable is.
    pub(super) fn binding_of(&self, variable: naga::Handle<naga::GlobalVariable>) -> usize {
        self.bindings.partition_point(|binding| binding.variable < Some(variable))
    }

    /// Says what, if anything, keeps this kernel from running on a device.
    pub fn check_target(&self, target: &Target) -> Result<()> {
        if self.is_native() && target.addressing != Addressing::Flat {
            bail!(Unsupported, "CUDA C++ and PTX run on CUDA devices only; open one, or write the kernel in WGSL");
        }
        let (size, most) = (self.workgroup_size, target.max_workgroup_size);
        if self.invocations() > target.max_invocations || size.iter().zip(most).any(|(&side, most)| side > most) {
            bail!(
                Unsupported,
                "the workgroup size is {size:?}, but the device allows {most:?} and {} invocations in all; use a \
                 smaller workgroup",
                target.max_invocations
            );
        }
        // The driver is asked about a CUDA kernel's shared memory when it is loaded.
        if self.is_native() {
            return Ok(());
        }
        if self.workgroup_memory > target.max_workgroup_memory {
            bail!(
                Unsupported,
                "it uses {} bytes of workgroup memory, but the device has {}; use smaller workgroup variables",
                self.workgroup_memory,
                target.max_workgroup_memory
            );
        }
        if self.summary.odd_bit_functions && target.addressing == Addressing::Windows {
            bail!(
                Unsupported,
                "it calls a bit function on 16- or 64-bit integers, which wgpu lacks; call it on u32 parts"
            );
        }
        // Switch on the absent features one by one: the one that makes the module valid is needed.
        let mut features = target.features;
        let mut needed = None;
        for (feature, name) in OPTIONAL_FEATURES.into_iter().filter(|(feature, _)| !target.features.contains(*feature))
        {
            if validate(&self.module, features).is_ok() {
                break;
            }
            features |= feature;
            needed = Some(name);
        }
        let samples = target.max_images == 0 && self.images.iter().any(|it| it.is_sampled);
        match needed.or(samples.then_some("samplers")) {
            Some(name) if !target.disabled.is_empty() => bail!(
                Unsupported,
                "it uses {name}, which the device lacks. The VkDevice was made without {}; enable what sinter_vulkan_query lists",
                target.disabled
            ),
            Some(name) => bail!(Unsupported, "it uses {name}, which the device lacks; choose another device"),
            None => Ok(()),
        }
    }
}

impl Drop for Kernel {
    /// Takes nested blocks apart without recursing, since any thread may drop a kernel, with any stack.
    fn drop(&mut self) {
        let mut blocks: Vec<Block> = functions_mut(&mut self.module).map(|function| take(&mut function.body)).collect();
        while let Some(mut block) = blocks.pop() {
            blocks.extend(block.iter_mut().flat_map(blocks_in_mut).map(take));
        }
    }
}

pub type Invalid = Box<WithSpan<ValidationError>>;

/// Leaves out WGSL's rules for the layout of buffers. SPIR-V has others, and lowering needs none.
pub fn validate(module: &Module, features: Capabilities) -> std::result::Result<ModuleInfo, Invalid> {
    let mut validator = Validator::new(ValidationFlags::all() - ValidationFlags::STRUCT_LAYOUTS, features);
    validator.validate(module).or_else(|fault| {
        // naga allows the numbers of a lane and of its subgroup only in a workgroup of one dimension, though all that
        // it writes has them in any. Nothing that it learns of a module depends on the workgroup's size.
        let ValidationError::EntryPoint {
            source: EntryPointError::Argument(_, VaryingError::InvalidMultiDimensionalSubgroupBuiltIn),
            ..
        } = fault.as_inner()
        else {
            return Err(fault);
        };
        let mut flat = module.clone();
        flat.entry_points.iter_mut().for_each(|entry| entry.workgroup_size[1..].fill(1));
        validator.validate(&flat)
    })
}

/// Which of a source's compute entry points is wanted.
pub(super) fn choose_entry_point(names: &[&str], wanted: Option<&str>) -> Result<usize> {
    let all = || listed(names.iter());
    match (wanted, names) {
        (_, []) => bail!(Kernel, "the source has no compute entry point; add one, which in WGSL is marked @compute"),
        (None, [_]) => Ok(0),
        (None, _) => bail!(Kernel, "the source has the entry points {}; set `entry_point` to one", all()),
        (Some(wanted), _) => (names.iter().position(|name| *name == wanted))
            .ok_or_else(|| error!(Kernel, "the source has no compute entry point `{wanted}`; it has {}", all())),
    }
}
