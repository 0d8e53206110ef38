//! The CUDA back end: programs are written as CUDA C++, compiled by NVRTC and replayed as graphs.
//!
//! The driver and NVRTC are loaded on first use, so neither is needed to build sinter or to run it on wgpu.

mod alarm;
mod arrays;
mod cache;
mod clock;
mod compiler;
mod device;
mod driver;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod heaps;
mod images;
mod interop;
mod launch;
mod loops;
mod native;
mod nodes;
mod nvrtc;
mod pinned;
mod probe;
mod ptx;
mod ptx_entry;
mod queue;
mod replay;
mod stream;
mod symbols;
mod textures;
mod ticket;
mod timing;
mod writer;

use std::sync::OnceLock;

use super::cache::CacheFolder;
use super::threads::keep_threads;
use super::{Device, DeviceInfo, Settings};
use crate::error::{Error, ErrorKind, Result, bail, error};
use driver::{Card, Driver};
use nvrtc::{Nvrtc, Toolchain};

/// The libraries, and the cards that they can drive.
struct Cuda {
    driver: Driver,
    /// Without it, only kernels from a cache run.
    nvrtc: Result<Nvrtc>,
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
        let nvrtc = Nvrtc::load(driver.version / 1000, &capabilities);
        let toolchain = |card: &Card| nvrtc.as_ref().ok().map(|nvrtc| nvrtc.toolchain(card.capability));
        cards.retain(|card| toolchain(card) != Some(None));
        for (card, index) in cards.iter_mut().zip(0..) {
            card.info.index = index;
            card.info.target.has_loops =
                driver.has_loops() && toolchain(card).flatten().is_none_or(Toolchain::has_loops);
        }
        Ok(Self { driver, nvrtc, cards })
    }

    /// Whose code a card runs: NVRTC's if that is installed, and else the newest that the cache has.
    fn toolchain(&self, card: &Card, folder: Option<&CacheFolder>) -> Result<Toolchain> {
        let why = match &self.nvrtc {
            Ok(nvrtc) => return Ok(nvrtc.toolchain(card.capability).expect("only cards that NVRTC knows are listed")),
            Err(why) => why,
        };
        let Some(CacheFolder { path: folder, .. }) = folder else {
            bail!(NoDevice, "{why}; or name a kernel cache that was filled in advance")
        };
        let loads = |it: &Toolchain| it.version.0 <= self.driver.version / 1000 && it.runs_on(card.capability);
        cache::toolchains(folder).filter(|it| loads(it) && it.has_loops()).max().ok_or_else(|| {
            error!(
                NoDevice,
                "the kernel cache {folder:?} has no code of this version of sinter for {} (sm_{}) from NVRTC 12.4 to \
                 {}.x, and {why}",
                card.info.name,
                card.capability,
                self.driver.version / 1000
            )
        })
    }
}

/// The usable cards, of which there is at least one; or the reason why there is none. Without NVRTC they are usable if
/// the settings' cache has code for them all.
pub fn enumerate(settings: &Settings) -> Result<Vec<DeviceInfo>> {
    let cuda = Cuda::get()?;
    let usable = |card: &Card| cuda.toolchain(card, settings.cache_folder.as_deref()).map(|_| card.info.clone());
    cuda.cards.iter().map(usable).collect()
}

/// Opens a card that [`enumerate`] listed. Each call gives a device with a stream of its own.
pub fn open(info: &DeviceInfo, settings: &Settings) -> Result<Box<dyn Device>> {
    let (cuda, folder) = (Cuda::get()?, settings.cache_folder.as_deref());
    let Some(card) = cuda.cards.get(info.index as usize) else {
        bail!(NoDevice, "there is no usable device cuda:{}", info.index);
    };
    let toolchain = cuda.toolchain(card, folder)?;
    let cache = settings.cache_folder.as_ref().map(|folder| cache::shelf(folder, toolchain));
    folder.filter(|_| cuda.nvrtc.is_ok()).into_iter().for_each(CacheFolder::note_nvrtc);
    keep_threads();
    Ok(Box::new(device::CudaDevice::open(
        &cuda.driver,
        compiler::Compiler::new(&cuda.nvrtc, card, cache),
        card,
        settings,
    )?))
}
