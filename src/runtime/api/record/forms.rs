//! The forms of a kernel whose code depends on what is bound to it. Each is made when it is first recorded.
//!
//! The code for images depends on their formats. And variables of a SPIR-V kernel may share a slot, but not a name. In
//! GLSL they are mostly one buffer under several types. From HLSL they are mostly different buffers, such as `t0` and
//! `u0`. Only a dispatch's bindings tell which.

use std::sync::Arc;

use super::bind::{Binding, Bound, Resource, Variable, check, find};
use super::checked::add_checked_forms;
use crate::error::{Result, bail};
use crate::kernel::{Alias, BindingInfo, ElementForm, Kernel, KernelDesc, KernelForm};
use crate::reserve::try_list_of;
use crate::runtime::context::Context;
use crate::runtime::device::Loaded;

/// What such a kernel was made from.
pub(super) struct Forms {
    label: String,
    wgsl: String,
    spirv: Vec<u8>,
    constants: Vec<(String, f64)>,
    precise: bool,
    shares_slots: bool,
    /// Whether the pool's checks cover its forms.
    pub is_checked: bool,
}

fn share_a_slot(a: &BindingInfo, b: &BindingInfo) -> bool {
    (a.group, a.binding) == (b.group, b.binding) && a.name != b.name
}

impl Forms {
    /// `None` if the kernel has only one form.
    pub fn of(desc: &KernelDesc<'_>, kernel: &Kernel) -> Result<Option<Self>> {
        let shares_slots = kernel.buffers().iter().any(|a| kernel.buffers().iter().any(|b| share_a_slot(a, b)));
        if !shares_slots && kernel.images.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            label: desc.label.to_owned(),
            wgsl: desc.wgsl.to_owned(),
            spirv: try_list_of(desc.spirv.iter().copied(), "a kernel's SPIR-V")?,
            constants: desc.constants.iter().map(|&(name, value)| (name.to_owned(), value)).collect(),
            precise: desc.precise,
            shares_slots,
            is_checked: false,
        }))
    }

    /// The form of a kernel for these bindings, if that is not the one that it has.
    #[cold]
    pub fn choose(
        &self,
        context: &Context,
        kernel: &Kernel,
        given: &[Binding<'_>],
        elements: Vec<ElementForm>,
    ) -> Result<Option<Arc<Loaded>>> {
        let aliases = if self.shares_slots { aliases(context, kernel.buffers(), given)? } else { Vec::new() };
        let form = KernelForm { aliases, elements, checks: None };
        if form == KernelForm::default() {
            return Ok(None);
        }
        let parse = || self.with_desc(kernel, |desc| Kernel::parse_as(desc, &form));
        let loaded = context.kernels.find_or_load(form.key(kernel.key), &self.label, &context.devices, parse)?;
        if self.is_checked && context.reporter.is_some() {
            self.with_desc(kernel, |desc| add_checked_forms(context, &loaded, desc, &form))?;
        }
        Ok(Some(loaded))
    }

    fn with_desc<T>(&self, kernel: &Kernel, work: impl FnOnce(&KernelDesc<'_>) -> T) -> T {
        let Self { label, wgsl, spirv, .. } = self;
        let constants = &Vec::from_iter(self.constants.iter().map(|(name, value)| (name.as_str(), *value)));
        work(&KernelDesc {
            label,
            wgsl,
            spirv,
            entry_point: Some(&kernel.entry_point),
            constants,
            precise: self.precise,
        })
    }
}

/// The storage variables that are given the same slot and range as an earlier one, where any of those is written.
fn aliases(context: &Context, variables: &[BindingInfo], given: &[Binding<'_>]) -> Result<Vec<Alias>> {
    let mut ranges = Vec::new();
    for info in variables {
        let (group, binding) = (info.group, info.binding);
        let is_slot = |it: &Binding<'_>| {
            matches!(it.variable, Variable::Slot { .. })
                && it.variable.selects(info)
                && !matches!(it.resource, Resource::Image(_))
        };
        if let Some(other) = variables.iter().find(|other| share_a_slot(info, other) && other.is_uniform)
            && !info.is_uniform
            && given.iter().any(is_slot)
        {
            bail!(
                Binding,
                "{} has both the uniform buffer `{}` and the storage buffer `{}`; bind each by its name",
                Variable::Slot { group, binding },
                other.name,
                info.name
            );
        }
        ranges.push(match check(context, info, find(variables, info, given)?)? {
            Bound::Range(range, _) if !info.is_uniform => {
                Some((group, binding, Arc::as_ptr(&range.buffer.storage), range.offset, range.size))
            }
            _ => None,
        });
    }
    let alias = |(info, range): (&BindingInfo, &Option<_>)| {
        let mut same = variables.iter().zip(&ranges).filter(|it| range.is_some() && it.1 == range).map(|it| it.0);
        let (group, binding, first) = (info.group, info.binding, same.clone().next()?);
        (first.name != info.name && same.any(|it| it.writes)).then(|| Alias {
            group,
            binding,
            name: info.name.clone(),
            of: first.name.clone(),
        })
    };
    Ok(variables.iter().zip(&ranges).filter_map(alias).collect())
}
