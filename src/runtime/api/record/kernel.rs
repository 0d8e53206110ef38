//! The kernel handle.

use std::sync::Arc;

use super::bind::Binding;
use super::checked::add_checked_forms;
use super::forms::Forms;
use super::images::{self, Element};
use crate::error::{Result, bail};
use crate::kernel::{self, BindingInfo, CudaKernelDesc, ImageInfo, KernelDesc, KernelForm, KernelRef};
use crate::key::Key;
use crate::runtime::api::plan::Plan;
use crate::runtime::context::Context;
use crate::runtime::device::{KernelSource, Loaded, Wanted};
use crate::runtime::named::Named;

/// One compute entry point, with its overrides set.
#[derive(Clone)]
pub struct Kernel {
    pub(super) loaded: Arc<Loaded>,
    forms: Option<Arc<Forms>>,
    pub(super) label: Arc<str>,
    pub(super) context: Arc<Context>,
}

impl Kernel {
    pub(in crate::runtime::api) fn new(context: &Arc<Context>, desc: &KernelDesc<'_>) -> Result<Self> {
        Self::parse(context, desc, false)
    }

    /// The same, and leaves compiling to the first plan that needs it if that `is_deferred`.
    pub(in crate::runtime::api) fn parse(
        context: &Arc<Context>,
        desc: &KernelDesc<'_>,
        is_deferred: bool,
    ) -> Result<Self> {
        desc.check()?;
        let parse = || Ok((kernel::Kernel::parse(desc)?, Arc::new(KernelSource::of(desc)?)));
        let kernel = Self::find_or_load(context, (desc.key()?, desc.label, is_deferred), parse)?;
        Ok(Self { forms: Forms::of(desc.label, kernel.code()).map(Arc::new), ..kernel })
    }

    /// Has the pool's checks cover a new kernel. sinter's own go without.
    pub(in crate::runtime::api) fn checked(mut self, label: &str) -> Result<Self> {
        self.forms.iter_mut().filter_map(Arc::get_mut).for_each(|forms| forms.is_checked = true);
        add_checked_forms(&self.context, &self.loaded, label, &KernelForm::default()).map(|()| self)
    }

    pub(in crate::runtime::api) fn from_cuda(context: &Arc<Context>, desc: &CudaKernelDesc<'_>) -> Result<Self> {
        desc.check()?;
        let declare = || Ok((kernel::Kernel::declare(desc)?, Arc::new(KernelSource::of_cuda(desc)?)));
        Self::find_or_load(context, (desc.key(), desc.label, false), declare)
    }

    fn find_or_load(
        context: &Arc<Context>,
        (key, label, is_deferred): (Key, &str, bool),
        parse: impl FnOnce() -> Result<(kernel::Kernel, Arc<KernelSource>)> + Send,
    ) -> Result<Self> {
        let loaded =
            context.kernels.find_or_load(Wanted { key, label, form: None, is_deferred }, &context.devices, parse)?;
        let label = if label.is_empty() { &loaded.code.entry_point } else { label }.into();
        Ok(Self { loaded, forms: None, label, context: context.clone() })
    }

    /// The entry point's name.
    pub fn entry_point(&self) -> &str {
        &self.code().entry_point
    }

    /// The `@workgroup_size`, with overrides applied.
    pub fn workgroup_size(&self) -> [u32; 3] {
        self.code().workgroup_size
    }

    /// The bytes of `workgroup` variables that the entry point uses.
    pub fn workgroup_memory(&self) -> u32 {
        self.code().workgroup_memory
    }

    /// The buffers that a dispatch must bind.
    pub fn bindings(&self) -> &[BindingInfo] {
        self.code().buffers()
    }

    /// The images and samplers that it must bind.
    pub fn images(&self) -> &[ImageInfo] {
        &self.code().images
    }

    pub(in crate::runtime) fn code(&self) -> &KernelRef {
        &self.loaded.code
    }

    /// Takes the place of `old` in a plan, between two submits, once it has been compiled in the background.
    pub fn replace(&self, old: &Self, plan: &Plan) -> Result<()> {
        plan.replace_kernels(|all| self.in_place_of(old, plan.context(), all))
    }

    /// A plan's `kernels`, with this one in the place of `old` and of each of its forms.
    fn in_place_of(&self, old: &Self, context: &Context, kernels: &[Arc<Loaded>]) -> Result<Vec<Arc<Loaded>>> {
        let [name, old_name] = [self, old].map(|it| Named("kernel", &it.label));
        context.require_own(&self.context, name).and_then(|()| context.require_own(&old.context, old_name))?;
        let is_old =
            |it: &Loaded| it.key == old.loaded.key || it.form.as_ref().is_some_and(|it| it.0 == old.code().key);
        let variable = |it: &ImageInfo| (it.name.clone(), it.kind, it.has_layers, it.count, it.is_storage, it.format);
        let ([size, old_size], advice) = ([self, old].map(Self::workgroup_size), "record the graph again");
        if !kernels.iter().any(|it| is_old(it)) {
            bail!(Argument, "it does not run {old_name}; name the kernel that it was recorded with, or was given last");
        } else if size != old_size {
            bail!(
                Argument,
                "{name} has workgroups of {size:?}, and the counts were recorded for {old_size:?}; {advice}"
            );
        } else if !self.images().iter().map(variable).eq(old.images().iter().map(variable)) {
            bail!(Binding, "{name} and {old_name} differ in their images or samplers; {advice}");
        } else if self.code().is_native() != old.code().is_native() {
            bail!(Unsupported, "only one of {name} and {old_name} is CUDA C++ or PTX; {advice}");
        }
        let replace = |own: &Arc<Loaded>| match (&own.form, &self.forms) {
            _ if !is_old(own) => Ok(own.clone()),
            (Some((_, form)), Some(forms)) => forms.load(context, &self.loaded, form.clone(), true),
            _ => Ok(self.loaded.clone()),
        };
        kernels.iter().map(replace).collect()
    }

    /// The kernel to dispatch in its place, if its code depends on what is bound.
    #[inline(always)]
    pub(super) fn form_for(&self, given: &[Binding<'_>], images: &[Element<'_>]) -> Result<Option<Arc<Loaded>>> {
        let choose = |forms: &Arc<Forms>| forms.choose(&self.context, &self.loaded, given, images::forms(images));
        self.forms.as_ref().map_or(Ok(None), choose)
    }
}
