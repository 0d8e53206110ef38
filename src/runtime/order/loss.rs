//! What becomes of a pool's buffers when one of its devices fails.

use super::lines::Lines;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::device::OpenDevice;
use crate::runtime::report::journal::Level;
use crate::solve::bits;

impl OpenDevice {
    /// Asks the driver whether the device has failed for good, and remembers it.
    pub fn examine(&self) {
        if let Some(fault) = self.failure.get().is_none().then(|| self.driver.health().err()).flatten() {
            let fault = Error { kind: ErrorKind::Device, ..fault.at(self.info()) };
            self.journal.log(Level::Warning, format_args!("{fault}"));
            _ = self.failure.set(fault);
        }
    }

    /// Fails if the device is known to have failed.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }
}

/// The devices that are not known to have failed, as bits.
pub fn alive(devices: &[OpenDevice]) -> u64 {
    (0..).zip(devices).fold(0, |bits, (index, device)| bits | u64::from(device.failure.get().is_none()) << index)
}

/// Passes an outcome on, and looks for failed devices if its error may come from one.
pub fn noting_loss<T>(devices: &[OpenDevice], outcome: Result<T>) -> Result<T> {
    outcome
        .inspect_err(|fault| devices.iter().filter(|_| fault.kind == ErrorKind::Device).for_each(OpenDevice::examine))
}

impl Lines {
    /// Takes the devices that have failed since the last call out of use, and tells whether there were any.
    pub fn bury(&mut self) -> bool {
        let newly = self.alive & !alive(&self.devices);
        for device in bits(newly) {
            self.residents.buffers().for_each(|storage| storage.replicas.lock().lose(device));
            self.forget_uploads(device);
            self.version += 1;
        }
        self.alive &= !newly;
        newly != 0
    }

    /// A device that is alive and `allowed`: the one that is wanted, or else the first.
    pub fn stand_in(&self, wanted: usize, allowed: u64) -> Result<usize> {
        match bits(self.alive & allowed).min_by_key(|&device| device != wanted) {
            Some(device) => Ok(device),
            None => self.devices[allowed.trailing_zeros() as usize].check().map(|()| wanted),
        }
    }
}
