//! The kernel handle.

use std::sync::Arc;

use super::bind::Binding;
use super::checked::add_checked_forms;
use super::forms::Forms;
use super::images::{self, Element};
use crate::error::Result;
use crate::kernel::{self, BindingInfo, CudaKernelDesc, ImageInfo, KernelDesc, KernelForm, KernelRef};
use crate::key::Key;
use crate::runtime::context::Context;
use crate::runtime::device::Loaded;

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
        desc.check()?;
        let kernel = Self::find_or_load(context, desc.key()?, desc.label, || kernel::Kernel::parse(desc))?;
        Ok(Self { forms: Forms::of(desc, kernel.code())?.map(Arc::new), ..kernel })
    }

    /// Has the pool's checks cover a new kernel. sinter's own go without.
    pub(in crate::runtime::api) fn checked(mut self, desc: &KernelDesc<'_>) -> Result<Self> {
        self.forms.iter_mut().filter_map(Arc::get_mut).for_each(|forms| forms.is_checked = true);
        add_checked_forms(&self.context, &self.loaded, desc, &KernelForm::default()).map(|()| self)
    }

    pub(in crate::runtime::api) fn from_cuda(context: &Arc<Context>, desc: &CudaKernelDesc<'_>) -> Result<Self> {
        desc.check()?;
        Self::find_or_load(context, desc.key(), desc.label, || kernel::Kernel::declare(desc))
    }

    fn find_or_load(
        context: &Arc<Context>,
        key: Key,
        label: &str,
        parse: impl FnOnce() -> Result<kernel::Kernel> + Send,
    ) -> Result<Self> {
        let loaded = context.kernels.find_or_load(key, label, &context.devices, parse)?;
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

    /// The kernel to dispatch in its place, if its code depends on what is bound.
    #[inline(always)]
    pub(super) fn form_for(&self, given: &[Binding<'_>], images: &[Element<'_>]) -> Result<Option<Arc<Loaded>>> {
        let choose = |forms: &Arc<Forms>| forms.choose(&self.context, self.code(), given, images::forms(images));
        self.forms.as_ref().map_or(Ok(None), choose)
    }
}
