//! Makes the forms of a kernel that the pool's checks run in its place.

use std::sync::Arc;

use crate::backend::Backend;
use crate::error::{ErrorKind, Result};
use crate::guard::on_large_stack;
use crate::kernel::{CHECK_GROUP, Checks, Kernel, KernelDesc, KernelForm, depends_on_order};
use crate::key::Key;
use crate::runtime::context::{Context, Reporter};
use crate::runtime::device::{CheckedForms, Loaded, Wanted};
use crate::runtime::named::Named;

/// Gives one form of a caller's kernel those, if the pool checks anything. A kernel that cannot be checked still runs.
pub(super) fn add_checked_forms(context: &Context, loaded: &Loaded, label: &str, form: &KernelForm) -> Result<()> {
    let Some(reporter) = context.reporter.as_ref().filter(|_| loaded.checked.get().is_none()) else { return Ok(()) };
    loaded.source.with_portable(label, |desc| add(context, reporter, loaded, desc, form))
}

fn add(
    context: &Context,
    reporter: &Reporter,
    loaded: &Loaded,
    desc: &KernelDesc<'_>,
    form: &KernelForm,
) -> Result<()> {
    let instrumented =
        match reporter.checks.in_kernels().map(|checks| instrumented(context, reporter, loaded, desc, form, checks)) {
            Some(Err(fault)) if matches!(fault.kind, ErrorKind::Unsupported | ErrorKind::Internal) => {
                reporter.note(format_args!("{} runs without checks: {fault}", Named("kernel", desc.label)));
                None
            }
            outcome => outcome.transpose()?.flatten(),
        };
    // Only CUDA rounds alike in every program by itself.
    let may_round_otherwise = context.devices.iter().any(|device| device.info().backend != Backend::Cuda);
    let precise = (reporter.checks.fusion && may_round_otherwise && !loaded.code.precise).then(|| {
        let parse = || Ok((Kernel::parse_as(&KernelDesc { precise: true, ..*desc }, form)?, loaded.source.clone()));
        context.kernels.find_or_load(
            Wanted::now(Key::of("a precise form", loaded.key), desc.label),
            &context.devices,
            parse,
        )
    });
    let depends_on_order = reporter.checks.fusion && on_large_stack(|| Ok(depends_on_order(&loaded.code)))?;
    _ = loaded.checked.set(CheckedForms { instrumented, precise: precise.transpose()?, depends_on_order });
    Ok(())
}

/// `None` if there is nothing to check in it.
fn instrumented(
    context: &Context,
    reporter: &Reporter,
    loaded: &Loaded,
    desc: &KernelDesc<'_>,
    form: &KernelForm,
    checks: Checks,
) -> Result<Option<Arc<Loaded>>> {
    let code = on_large_stack(|| Kernel::parse_as(desc, &KernelForm { checks: Some(checks), ..form.clone() }))?;
    let is_bound = |it| loaded.code.bindings.iter().any(|own| own.stands_for(it));
    if let Some(unbound) = code.bindings.iter().find(|it| it.group != CHECK_GROUP && !is_bound(it)) {
        reporter.note(format_args!(
            "{} prints nothing: a print uses `{}` and the rest of `{}` does not, so dispatches do not bind it; print only \
             what the code uses",
            Named("kernel", desc.label),
            unbound.name,
            code.entry_point
        ));
        let rest = Checks { print: false, ..checks }.in_kernels().filter(|_| checks.print);
        return rest.map_or(Ok(None), |checks| instrumented(context, reporter, loaded, desc, form, checks));
    }
    let has_sites = code.checked.as_ref().is_some_and(|it| !it.sites.is_empty());
    let key = Key::of("a checked form", loaded.key);
    has_sites
        .then(|| {
            context
                .kernels
                .find_or_load(Wanted::now(key, desc.label), &context.devices, || Ok((code, loaded.source.clone())))
        })
        .transpose()
}
