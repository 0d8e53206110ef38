//! From WGSL text to a validated module with one entry point and no overrides.

use std::fmt::Write;
use std::ops::Range;

use naga::compact::{KeepUnused, compact};
use naga::front::wgsl::ParseError;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, Handle, Module, Override, ShaderStage, Span, TypeInner};
use rustc_hash::FxHashMap;

use super::check::with_print_calls;
use super::constants::{self, Fault, Folded};
use super::fault::{NO_VALUE, describe, listed};
use super::precheck::precheck;
use super::source::{Invalid, Parsed, choose_entry_point, validate, without_marks};
use super::workarounds::{self, Operands};
use super::{KernelDesc, Lines, all_features, buffer_arrays, images, interface, limits};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::guard::catching;

/// With `prints`, the comments that print become calls.
pub(super) fn parse(desc: &KernelDesc<'_>, label: &str, prints: bool) -> Result<Parsed> {
    let given = without_marks(desc.wgsl);
    let unprintable =
        |(comment, why): (Range<usize>, _)| error!(Kernel, "{}: {why}", place(label, given, comment.into()));
    let (text, prints) = prints.then(|| with_print_calls(given)).transpose().map_err(unprintable)?.unzip();
    let source = Source::fold(label, text.as_deref().unwrap_or(given))?;
    let mut module = source.parse()?;
    source.check(&module)?;
    let compute = module.entry_points.iter().filter(|entry| entry.stage == ShaderStage::Compute);
    let names: Vec<_> = compute.map(|entry| entry.name.as_str()).collect();
    let entry_point = names[choose_entry_point(&names, desc.entry_point).map_err(|fault| fault.at(label))?].to_owned();
    let given = source.by_name(&module, desc.constants)?;
    module.entry_points.retain(|entry| entry.stage == ShaderStage::Compute && entry.name == entry_point);
    compact(&mut module, KeepUnused::No);
    source.require_bindable(&module)?;
    if !module.overrides.is_empty() {
        constants::specialize(&mut module, &given)
            .map_err(|fault| source.without_value(&module, fault, desc.constants))?;
        workarounds::hide_undefined_operands(&mut module, Operands::All);
        compact(&mut module, KeepUnused::No);
        source.check(&module)?;
    }
    let slots = buffer_arrays::split(&mut module).map_err(|fault| fault.at(label))?;
    let info = validate(&module, all_features() | images::FEATURES).map_err(|fault| {
        let message = source.invalid(&fault).message;
        error!(Unsupported, "{message}; sinter runs compute kernels over buffers and images only")
    })?;
    let images = images::variables(&module).map_err(|fault| fault.at(label))?;
    let mut bindings = interface::buffers(&module, &info);
    buffer_arrays::restore_slots(&mut bindings, &slots);
    let (operations, lines) = (Default::default(), Lines::of(source.text).moved_to(&source.folded.text));
    let prints = prints.unwrap_or_default();
    Ok(Parsed { module, info, entry_point, bindings, images, operations, lines, prints, precise: false })
}

/// `label:line:column`, counting characters from 1. After a `#line` comment it has that file and its line.
fn place(label: &str, text: &str, span: Span) -> String {
    let lines = Lines::of(text);
    let place = lines.place_of(span, text);
    place.map_or_else(|| label.to_owned(), |(line, column)| format!("{}:{column}", lines.position(label, line)))
}

struct Source<'a> {
    label: &'a str,
    text: &'a str,
    /// What naga is given, and what its spans refer to.
    folded: Folded,
}

impl<'a> Source<'a> {
    fn fold(label: &'a str, text: &'a str) -> Result<Self> {
        if let Err((at, what)) = precheck(text) {
            bail!(Unsupported, "{}: {what}", place(label, text, Span::from(at..at + 1)));
        }
        let folded = constants::fold(text).map_err(|fault| fault.at(label))?;
        // Constants that are written out can make the text far longer.
        limits::require_memory_to_parse(folded.text.len()).map_err(|fault| fault.at(label))?;
        Ok(Self { label, text, folded })
    }

    fn place(&self, span: Span) -> String {
        place(self.label, self.text, self.folded.origin(span))
    }

    fn parse(&self) -> Result<Module> {
        // naga panics on some constant expressions whose types are wrong.
        let unreadable = |fault: Error| match fault.kind {
            ErrorKind::Internal => {
                error!(Kernel, "{}: naga cannot read it; check the types in its constants", self.label)
            }
            _ => fault,
        };
        let parse = || workarounds::parse(&self.folded.text).map_err(|fault| self.unparsed(&fault));
        let mut module = catching(parse).map_err(unreadable)?;
        if let Err(function) = workarounds::complete_returns(&mut module) {
            let place = self.place(module.functions.get_span(function));
            let name = module.functions[function].name.as_deref().unwrap_or_default();
            bail!(Kernel, "{place}: `{name}` can end without giving its result; return a value on every path");
        }
        workarounds::remove_pointer_parameters(&mut module);
        workarounds::hide_undefined_operands(&mut module, Operands::Named);
        Ok(module)
    }

    /// Checks a module against WGSL's rules.
    fn check(&self, module: &Module) -> Result<()> {
        let outcome = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module);
        outcome.map(drop).map_err(|fault| self.invalid(&fault))
    }

    fn unparsed(&self, fault: &ParseError) -> Error {
        let span = fault.labels().next().map_or(Span::UNDEFINED, |(span, _)| span);
        let mut message = format!("{}: {}", self.place(span), fault.message());
        for note in fault.labels().map(|(_, label)| label).chain(fault.notes()) {
            if !matches!(note, "" | "see msg") && !message.contains(note) {
                let _ = write!(message, "; {note}");
            }
        }
        if message.contains("Not implemented as constant expression") {
            let _ = write!(message, "; {NO_VALUE}, and give a `var` the result of `modf` or `frexp` inside a function");
        }
        error!(Kernel, "{message}")
    }

    fn invalid(&self, fault: &Invalid) -> Error {
        // The spans run from the function inwards.
        let span = fault.spans().last().map_or(Span::UNDEFINED, |(span, _)| *span);
        error!(Kernel, "{}: {}", self.place(span), describe(fault.as_inner()))
    }

    /// The values that are given by name or by id, by the names of their overrides.
    fn by_name(&self, module: &Module, given: &[(&str, f64)]) -> Result<FxHashMap<String, f64>> {
        let (label, mut values) = (self.label, FxHashMap::default());
        let all = || module.overrides.iter().filter_map(|(_, it)| Some((it.name.as_deref()?, it.id)));
        let keys = |(name, id): (&str, Option<u16>)| [name.to_owned()].into_iter().chain(id.map(|id| id.to_string()));
        let names: FxHashMap<_, _> = all().flat_map(|it| keys(it).map(move |key| (key, it.0))).collect();
        for &(key, value) in given {
            let Some(&name) = names.get(key) else {
                bail!(Kernel, "{label}: the source has no override `{key}`; it has {}", listed(all().map(|it| it.0)));
            };
            if values.contains_key(name) {
                bail!(Kernel, "{label}: the override `{key}` is given twice; give it once");
            }
            values.insert(name.to_owned(), value);
        }
        Ok(values)
    }

    fn without_value(&self, module: &Module, fault: Fault, given: &[(&str, f64)]) -> Error {
        let named = |which: Handle<Override>| {
            let name = module.overrides[which].name.as_deref().unwrap_or_default();
            format!("{}: the override `{name}`", self.place(module.overrides.get_span(which)))
        };
        match fault {
            Fault::Missing(which) => error!(Kernel, "{} has no default; give it in `constants`", named(which)),
            Fault::Unfit(which, value) => {
                error!(Kernel, "{} cannot hold {value:?}; give it a value of its type", named(which))
            }
            Fault::Failed(span, why) => error!(
                Kernel,
                "{}: this must have a value when the kernel is made, but {why}; the constants given are {}; change \
                 them, or work it out in a function",
                self.place(span),
                listed(given.iter().map(|(name, value)| format!("{name} = {value:?}")))
            ),
        }
    }

    /// Refuses the variables that sinter cannot bind.
    fn require_bindable(&self, module: &Module) -> Result<()> {
        for (handle, variable) in module.global_variables.iter() {
            let (what, way_out) = match (&module.types[variable.ty].inner, variable.space) {
                (TypeInner::AccelerationStructure { .. }, _) => ("acceleration structure", "walk a tree in a buffer"),
                (_, AddressSpace::Immediate) => ("immediate", "make it a uniform and bind inline bytes"),
                _ => continue,
            };
            bail!(
                Unsupported,
                "{}: the entry point `{}` uses the {what} `{}`, which sinter cannot bind; {way_out}",
                self.place(module.global_variables.get_span(handle)),
                module.entry_points[0].name,
                variable.name.as_deref().unwrap_or_default()
            );
        }
        Ok(())
    }
}
