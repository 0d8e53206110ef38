//! Turns wgpu's callbacks, error scopes and panics into results.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use wgpu::{Device, ErrorFilter, PollError, PollStatus, PollType};

use crate::error::{Result, bail, error};

/// A device, and the first failure that it could not recover from.
#[derive(Clone)]
pub struct Watched {
    pub device: Device,
    failure: Arc<OnceLock<String>>,
}

impl Watched {
    pub fn new(device: Device) -> Self {
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |fault| _ = on_error.set(fault.to_string())));
        device.set_device_lost_callback(move |_, why| _ = on_loss.set(format!("it was lost: {why}")));
        Self { device, failure }
    }

    pub fn fail(&self, why: String) {
        _ = self.failure.set(why);
    }

    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            Some(why) => bail!(Device, "the device failed: {why}; create a new pool"),
            None => Ok(()),
        }
    }

    /// Makes objects whose failure leaves the device usable.
    pub fn attempt<T>(&self, make: impl FnOnce(&Device) -> T) -> Result<T> {
        let filters = [ErrorFilter::OutOfMemory, ErrorFilter::Validation, ErrorFilter::Internal];
        let mut scopes = Scopes(filters.map(|filter| self.device.push_error_scope(filter)).into());
        let made = make(&self.device);
        let faults = std::iter::from_fn(|| scopes.0.pop()).filter_map(|scope| pollster::block_on(scope.pop()));
        // Running out of memory leads to validation errors too, so the outermost scope tells the cause.
        match faults.last() {
            None => self.check().map(|()| made),
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(error!(Memory, "the device is out of memory; use fewer or smaller buffers, or set a memory budget"))
            }
            Some(fault) => Err(error!(Unsupported, "the driver refused: {fault}")),
        }
    }

    /// Runs finished callbacks, waiting as `how` says. `None` if that timed out.
    pub fn poll(&self, how: PollType) -> Result<Option<PollStatus>> {
        // wgpu panics here if the driver reports a loss.
        match catch_unwind(AssertUnwindSafe(|| self.device.poll(how))) {
            Ok(Ok(status)) => return self.check().map(|()| Some(status)),
            Ok(Err(PollError::Timeout)) => {}
            Ok(Err(fault)) => self.fail(fault.to_string()),
            Err(_) => self.fail("the driver reported an error while sinter waited".to_owned()),
        }
        self.check().map(|()| None)
    }
}

/// Error scopes, which have to end innermost first even while a panic unwinds.
struct Scopes(Vec<wgpu::ErrorScopeGuard>);

impl Drop for Scopes {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}
