//! Compiled kernels, kept in a folder for later processes.
//!
//! The folder has a *shelf* for each sinter, NVRTC and architecture, so that one process never mixes the code of two
//! compilers, whose last float bits may differ. On a shelf, a file is named by the digest of what was compiled. It
//! holds a digest of that name and of the code, and then the code.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::nvrtc::Toolchain;
use crate::error::Result;
use crate::reserve::refill;

pub const SHELF_PREFIX: &str = concat!("sinter-", env!("CARGO_PKG_VERSION"), "-nvrtc-");
/// No kernel comes near this many bytes, so a larger file is not read.
const LARGEST_ENTRY: u64 = 256 << 20;

/// The digest of everything, beside the toolchain, that some code depends on.
#[derive(Clone, Copy)]
pub struct Key([u8; 32]);

impl Key {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let add =
            |digest: Sha256, part: &str| digest.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
        Self(parts.into_iter().fold(Sha256::new(), add).finalize().into())
    }
}

/// One shelf. It need not exist, and need not be writable.
pub struct Cache {
    pub shelf: PathBuf,
    name: String,
}

fn shelf_name(Toolchain { version: (major, minor), architecture }: Toolchain) -> String {
    format!("{SHELF_PREFIX}{major}.{minor}-sm_{architecture}")
}

/// The toolchains that have a shelf in `folder`.
pub fn toolchains(folder: &Path) -> impl Iterator<Item = Toolchain> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (version, architecture) = name.strip_prefix(SHELF_PREFIX)?.split_once("-sm_")?;
        let (major, minor) = version.split_once('.')?;
        let version = (major.parse().ok()?, minor.parse().ok()?);
        let has_entries = fs::read_dir(entry.path()).ok()?.next().is_some();
        has_entries.then_some(Toolchain { version, architecture: architecture.parse().ok()? })
    })
}

impl Cache {
    pub fn new(folder: &Path, toolchain: Toolchain) -> Self {
        // The process may change its working directory later.
        let (folder, name) = (std::path::absolute(folder).unwrap_or_else(|_| folder.into()), shelf_name(toolchain));
        Self { shelf: folder.join(&name), name }
    }

    pub fn path(&self, key: Key) -> PathBuf {
        self.shelf.join(key.0.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    }

    fn seal(&self, key: Key, code: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.name).chain_update(key.0).chain_update(code).finalize().into()
    }

    /// The code that was stored under `key`, if it is there and whole.
    pub fn get(&self, key: Key) -> Result<Option<Vec<u8>>> {
        let path = self.path(key);
        let Some(file) = fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_ENTRY) else {
            return Ok(None);
        };
        let (mut seal, mut code) = ([0; 32], Vec::new());
        refill(&mut code, (file.len() as usize).saturating_sub(seal.len()), 0, "an entry of the kernel cache")?;
        let read = File::open(path).and_then(|mut file| file.read_exact(&mut seal).and(file.read_exact(&mut code)));
        Ok((read.is_ok() && seal == self.seal(key, &code)).then_some(code))
    }

    /// Stores code, in place of whatever has its name. Other processes see all of the file or none of it.
    pub fn put(&self, key: Key, code: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.shelf)?;
        // With the usual permissions, and not a temporary file's: one user may fill a cache for others.
        let mut file = tempfile::Builder::new().make_in(&self.shelf, |path| File::create_new(path))?;
        file.write_all(&self.seal(key, code))?;
        file.write_all(code)?;
        file.persist(self.path(key)).map(drop).map_err(|fault| fault.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOLCHAIN: Toolchain = Toolchain { version: (13, 0), architecture: 90 };

    #[test]
    fn no_changed_or_cut_entry_is_returned() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::new(folder.path(), TOOLCHAIN), Key::of(["source"]));
        cache.put(key, b"some code").unwrap();
        assert_eq!(cache.get(key).unwrap().unwrap(), b"some code");
        let whole = fs::read(cache.path(key)).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &whole[..at]] {
                fs::write(cache.path(key), damaged).unwrap();
                assert_eq!(cache.get(key).unwrap(), None);
            }
        }
    }

    #[test]
    fn an_entry_counts_only_under_its_own_key_and_toolchain() {
        let folder = tempfile::tempdir().unwrap();
        let older = Toolchain { version: (12, 9), ..TOOLCHAIN };
        let [cache, other] = [TOOLCHAIN, older].map(|toolchain| Cache::new(folder.path(), toolchain));
        let (key, split_elsewhere) = (Key::of(["ab", "c"]), Key::of(["a", "bc"]));
        cache.put(key, b"code").unwrap();
        assert!(toolchains(folder.path()).eq([TOOLCHAIN]));
        fs::create_dir(&other.shelf).unwrap();
        for (to, wrong) in [(&cache, split_elsewhere), (&other, key)] {
            fs::copy(cache.path(key), to.path(wrong)).unwrap();
            assert_eq!(to.get(wrong).unwrap(), None);
        }
    }
}
