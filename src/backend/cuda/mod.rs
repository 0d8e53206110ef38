//! The CUDA back end: programs are written as CUDA C++, compiled by NVRTC and replayed as graphs.
//!
//! The driver and NVRTC are loaded on first use, so neither is needed to build sinter or to run it on wgpu.

mod compiler;
mod device;
mod driver;
mod launch;
mod loops;
mod nodes;
mod nvrtc;
mod pinned;
mod probe;
mod queue;
mod replay;
mod symbols;
mod ticket;
mod timing;
mod writer;

use std::sync::OnceLock;

use super::{Device, DeviceInfo, Settings};
use crate::error::{Error, ErrorKind, Result, bail};
use driver::{Card, Driver};
use nvrtc::Nvrtc;

/// The libraries, and the cards that they can drive.
struct Cuda {
    driver: Driver,
    nvrtc: Nvrtc,
    cards: Vec<Card>,
}

impl Cuda {
    fn get() -> Result<&'static Self> {
        static CUDA: OnceLock<Result<Cuda>> = OnceLock::new();
        let load = || Self::load().map_err(|error| Error { kind: ErrorKind::NoDevice, ..error });
        CUDA.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let driver = Driver::load()?;
        let mut cards = driver.cards()?;
        let capabilities: Vec<_> = cards.iter().map(|card| card.capability).collect();
        let nvrtc = Nvrtc::load(driver.version / 1000, &capabilities)?;
        cards.retain(|card| nvrtc.architecture(card.capability).is_some());
        for (card, index) in cards.iter_mut().zip(0..) {
            card.info.index = index;
            card.info.target.has_loops = driver.has_loops() && nvrtc.has_loops();
        }
        Ok(Self { driver, nvrtc, cards })
    }
}

/// The usable cards, of which there is at least one; or the reason why there is none.
pub fn enumerate() -> Result<Vec<DeviceInfo>> {
    Ok(Cuda::get()?.cards.iter().map(|card| card.info.clone()).collect())
}

/// Opens a card that [`enumerate`] listed. Each call gives a device with a stream of its own.
pub fn open(info: &DeviceInfo, settings: &Settings) -> Result<Box<dyn Device>> {
    let cuda = Cuda::get()?;
    let Some(card) = cuda.cards.get(info.index as usize) else {
        bail!(NoDevice, "there is no usable device cuda:{}", info.index);
    };
    Ok(Box::new(device::CudaDevice::open(&cuda.driver, compiler::Compiler::new(&cuda.nvrtc, card), card, settings)?))
}
