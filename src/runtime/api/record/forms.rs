//! The forms of a kernel whose code depends on what is bound to it. Each is made when it is first recorded.
//!
//! The code for images depends on their formats. And variables of a SPIR-V kernel may share a slot, but not a name. In
//! GLSL they are mostly one buffer under several types. From HLSL they are mostly different buffers, such as `t0` and
//! `u0`. Only a dispatch's bindings tell which.

use std::sync::Arc;

use super::bind::{Binding, Bound, Resource, Variable, check, find};
use super::checked::add_checked_forms;
use crate::error::{Result, bail};
use crate::kernel::{Alias, BindingInfo, ElementForm, Kernel, KernelForm};
use crate::runtime::context::Context;
use crate::runtime::device::{Loaded, Wanted};

pub(super) struct Forms {
    label: String,
    shares_slots: bool,
    /// Whether the pool's checks cover its forms.
    pub is_checked: bool,
}

fn share_a_slot(a: &BindingInfo, b: &BindingInfo) -> bool {
    (a.group, a.binding) == (b.group, b.binding) && a.name != b.name
}

impl Forms {
    /// `None` if the kernel has only one form.
    pub fn of(label: &str, kernel: &Kernel) -> Option<Self> {
        let shares_slots = kernel.buffers().iter().any(|a| kernel.buffers().iter().any(|b| share_a_slot(a, b)));
        (shares_slots || !kernel.images.is_empty()).then(|| Self {
            label: label.to_owned(),
            shares_slots,
            is_checked: false,
        })
    }

    /// The form of a kernel for these bindings, if that is not the one that it has.
    #[cold]
    pub fn choose(
        &self,
        context: &Context,
        loaded: &Loaded,
        given: &[Binding<'_>],
        elements: Vec<ElementForm>,
    ) -> Result<Option<Arc<Loaded>>> {
        let aliases = if self.shares_slots { aliases(context, loaded.code.buffers(), given)? } else { Vec::new() };
        let form = KernelForm { aliases, elements, checks: None };
        if form == KernelForm::default() {
            return Ok(None);
        }
        self.load(context, loaded, form, false).map(Some)
    }

    /// One of a kernel's forms, which is compiled unless that `is_deferred`.
    pub fn load(&self, context: &Context, loaded: &Loaded, form: KernelForm, is_deferred: bool) -> Result<Arc<Loaded>> {
        let Loaded { code: kernel, source, .. } = loaded;
        let wanted = Wanted {
            key: form.key(kernel.key),
            label: &self.label,
            form: Some((kernel.key, form.clone())),
            is_deferred,
        };
        let parse = || Ok((source.with_portable(&self.label, |desc| Kernel::parse_as(desc, &form))?, source.clone()));
        let loaded = context.kernels.find_or_load(wanted, &context.devices, parse)?;
        if self.is_checked {
            add_checked_forms(context, &loaded, &self.label, &form)?;
        }
        Ok(loaded)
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
