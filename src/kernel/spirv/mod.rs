//! From SPIR-V to a naga module with one entry point.
//!
//! naga's reader knows a part of SPIR-V, and misreads some of that part without a word. So the binary is first
//! rewritten into instructions that naga gets right, and what cannot be is refused.

mod adapt;
mod arrays;
mod atomics;
mod binary;
mod bytes;
mod code;
mod composites;
mod constants;
mod debug;
mod entry;
mod floats;
mod flow;
mod handles;
mod image_types;
mod images;
mod inputs;
mod integers;
mod layouts;
mod memory;
mod packing;
mod pointers;
mod products;
mod raw;
mod refusals;
mod subgroups;
mod volatile;

use naga::front::spv::{Error as Fault, Frontend, Options};
use naga::valid::ModuleInfo;
use naga::{Module, compact};
use spirv::Op;

use super::fault::{describe, with_causes};
use super::source::{Parsed, validate};
use super::{KernelDesc, KernelForm, all_features, interface, workarounds};
use crate::error::{Error, ErrorKind, Result, error};
use crate::guard::catching;
pub(super) use binary::check_size;
use binary::{Binary, lacking, malformed};
pub use entry::{Alias, PUSH_CONSTANT_GROUP};

pub(super) fn parse(desc: &KernelDesc<'_>, form: &KernelForm) -> Result<Parsed> {
    let mut binary = Binary::read(desc.spirv, form.checks)?;
    let entry_point = entry::choose(&mut binary, desc.entry_point)?;
    let prints = if form.checks.is_some_and(|it| it.print) { debug::replace_prints(&mut binary)? } else { Vec::new() };
    if binary.glsl == 0 {
        binary.glsl = binary.fresh();
    }
    constants::specialize(&mut binary, desc.constants)?;
    refusals::check(&binary)?;
    entry::fix_workgroup_size(&mut binary)?;
    constants::compute(&mut binary, Op::SpecConstantOp)?;
    binary.rewrite(|code, it| {
        Ok(memory::split(code, it)?
            || floats::replace(code, it)?
            || products::replace(code, it)?
            || flow::number_cases(code, it)?)
    })?;
    let (images, operations) = images::replace(&mut binary)?;
    arrays::split(&mut binary)?;
    let mut resources = entry::take_resources(&mut binary, &form.aliases)?;
    inputs::supply(&mut binary)?;
    volatile::make_atomic(&mut binary)?;
    flow::straighten(&mut binary)?;
    binary.rewrite(|code, it| Ok(memory::replace(code, it)? || subgroups::replace(code, it)?))?;
    raw::flatten(&mut binary, &mut resources)?;
    atomics::follow_signs(&mut binary)?;
    // From here on, what is emitted must have the signs that naga goes by.
    binary.rewrite(|code, it| Ok(composites::replace(code, it)? || integers::replace(code, it)?))?;
    layouts::lay_out(&mut binary)?;
    pointers::make_where_used(&mut binary)?;
    bytes::widen(&mut binary)?;
    composites::fill_empty_structs(&mut binary)?;
    constants::compute(&mut binary, Op::Constant)?;

    // naga trusts its input, and panics on much that is wrong with it.
    let unreadable =
        |fault: Error| if fault.kind == ErrorKind::Internal { untranslated("naga gave up on it") } else { fault };
    let (words, lines) = binary.write()?;
    let (module, info) = catching(|| translate(&binary, words)).map_err(unreadable)?;
    let mut bindings = interface::buffers(&module, &info);
    for binding in &mut bindings {
        let resource = resources.get(binding.binding as usize).ok_or_else(|| malformed("a variable is no buffer"))?;
        (binding.name, binding.group, binding.binding) = (resource.name.clone(), resource.group, resource.binding);
        (binding.is_uniform, binding.needs_whole_elements) = (resource.is_uniform, resource.needs_whole_elements);
    }
    let precise = binary.decorations.keys().any(|key| key.2 == spirv::Decoration::NoContraction);
    Ok(Parsed { module, info, entry_point, bindings, images, operations, lines, prints, precise })
}

/// For what naga refuses. That does not tell whether the module is valid.
fn untranslated(why: impl std::fmt::Display) -> Error {
    error!(
        Kernel,
        "sinter cannot translate the SPIR-V: {why}; write that part another way, or optimise it with spirv-opt"
    )
}

fn translate(binary: &Binary, words: Vec<u32>) -> Result<(Module, ModuleInfo)> {
    let options = Options { adjust_coordinate_space: false, ..Options::default() };
    let mut module = Frontend::new(words.into_iter(), &options).parse().map_err(|fault| match fault {
        Fault::UnsupportedInstruction(_, op) => lacking(format_args!("Op{op:?}")),
        Fault::UnsupportedExtInst(number) => {
            let name = spirv::GlslStd450Op::from_u32(number).map_or(number.to_string(), |it| format!("{it:?}"));
            lacking(format_args!("the function {name}"))
        }
        other => untranslated(with_causes(&other)),
    })?;
    adapt::trim_structs(&mut module);
    adapt::declare_results(&mut module, binary)?;
    adapt::join_cases(&mut module);
    workarounds::remove_pointer_parameters(&mut module);
    workarounds::hide_undefined_operands(&mut module, workarounds::Operands::All);
    compact::compact(&mut module, compact::KeepUnused::No);
    let info = validate(&module, all_features()).map_err(|fault| untranslated(describe(fault.as_inner())))?;
    adapt::check_layouts(&module)?;
    adapt::check_sizes(&module)?;
    Ok((module, info))
}
