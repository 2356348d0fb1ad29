//! The store's files, with errors that name them.

use std::{
    fmt::Display,
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
};

#[cfg(test)]
use super::tests::flushes;
use crate::store::StoreError;

/// The CRC-32 of `bytes` and of where they belong, so that sound bytes in the wrong place fail too.
pub(super) fn checksum(owner: u64, position: u64, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(u128::from(owner) << 64 | u128::from(position)).to_le_bytes());
    hasher.update(bytes);
    hasher.finalize()
}

/// Keeps other coordinators out of a data folder.
pub(super) struct Lock(Handle);

impl Drop for Lock {
    /// Closing is not enough while a child that another thread has just forked shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.file.unlock();
    }
}

pub(super) struct Folder(PathBuf);

impl Folder {
    /// Makes it if it is missing, for its owner alone: the store holds secrets and row values.
    pub fn create(path: PathBuf) -> Result<Self, StoreError> {
        DirBuilder::new().mode(0o700).recursive(true).create(&path).map_err(failed("create", &path))?;
        Ok(Self(path))
    }

    pub fn lock(&self) -> Result<Lock, StoreError> {
        let handle = self.itself()?;
        match handle.file.try_lock() {
            Ok(()) => Ok(Lock(handle)),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse),
            Err(TryLockError::Error(error)) => Err(failed("lock", &self.0)(error)),
        }
    }

    /// The folder `name` in this one. If there is none, `fill` makes its contents, and it appears whole or
    /// not at all. So a file that is missing from it was lost.
    pub fn child(
        &self,
        name: &str,
        fill: impl FnOnce(&Self) -> Result<(), StoreError>,
    ) -> Result<Self, StoreError> {
        let child = Self(self.0.join(name));
        if !self.names()?.iter().any(|found| found == name) {
            let draft = format!("{name}.new");
            fill(&Self::create(self.0.join(&draft))?)?;
            Self(self.0.join("..")).sync()?;
            self.rename(&draft, name)?;
        }
        // A process that was killed may have left renames that are not durable yet.
        self.sync()?;
        child.sync()?;
        Ok(child)
    }

    fn itself(&self) -> Result<Handle, StoreError> {
        Handle::open(self.0.clone(), File::options().read(true))
    }

    /// Makes the names of its files durable.
    pub fn sync(&self) -> Result<(), StoreError> {
        #[cfg(test)]
        flushes::flushed(&self.0);
        self.itself()?.file.sync_all().map_err(failed("flush", &self.0))
    }

    pub fn open(&self, name: &str) -> Result<Handle, StoreError> {
        Handle::open(self.0.join(name), File::options().read(true).write(true))
    }

    /// Writes a whole file, and flushes it. Its name is durable only after [`Self::sync`].
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        let path = self.0.join(name);
        #[cfg(test)]
        flushes::changed(&self.0);
        let file = Handle { file: File::create(&path).map_err(failed("write", &path))?, path };
        file.write_at(0, bytes)?;
        file.sync()
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), StoreError> {
        let from = self.0.join(from);
        #[cfg(test)]
        flushes::renamed_in(&self.0);
        fs::rename(&from, self.0.join(to)).map_err(failed("rename", &from))
    }

    pub fn remove(&self, name: &str) -> Result<(), StoreError> {
        let path = self.0.join(name);
        fs::remove_file(&path).map_err(failed("remove", &path))
    }

    pub fn names(&self) -> Result<Vec<String>, StoreError> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        fs::read_dir(&self.0).and_then(|list| list.map(name).collect()).map_err(failed("list", &self.0))
    }
}

/// An open file.
pub(super) struct Handle {
    file: File,
    path: PathBuf,
}

impl Handle {
    fn open(path: PathBuf, options: &fs::OpenOptions) -> Result<Self, StoreError> {
        match options.open(&path) {
            Ok(file) => Ok(Self { file, path }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged(&path, "is missing")),
            Err(error) => Err(failed("open", &path)(error)),
        }
    }

    pub fn damaged(&self, problem: impl Display) -> StoreError {
        damaged(&self.path, problem)
    }

    pub fn len(&self) -> Result<u64, StoreError> {
        Ok(self.file.metadata().map_err(failed("read", &self.path))?.len())
    }

    pub fn expect_len(&self, expected: u64) -> Result<(), StoreError> {
        match self.len()? {
            found if found == expected => Ok(()),
            found => Err(self.damaged(format_args!("has {found} bytes, and should have {expected}"))),
        }
    }

    pub fn read_all(&self) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; self.len()? as usize];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), StoreError> {
        self.file.read_exact_at(bytes, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("is cut short"),
            _ => failed("read", &self.path)(error),
        })
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        #[cfg(test)]
        flushes::changed(&self.path);
        self.file.write_all_at(bytes, offset).map_err(failed("write", &self.path))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        #[cfg(test)]
        flushes::flushed(&self.path);
        self.file.sync_data().map_err(failed("flush", &self.path))
    }
}

fn damaged(path: &Path, problem: impl Display) -> StoreError {
    StoreError::Damaged(format!("{} {problem}", path.display()))
}

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display())).into()
}
