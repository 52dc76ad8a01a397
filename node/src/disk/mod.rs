//! State on disk: append-only logs, queues made of them, and snapshots.

mod log;
mod queue;
mod reader;
mod record;
mod segment;
pub mod snapshot;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

pub use self::log::Log;
pub use self::queue::{Consumer, Offers, Producer};
pub use self::reader::{Entry, Reader};
pub use self::record::Cursor;

/// Creates the state folder, and keeps other processes out for as long as the result lives.
pub fn lock(folder: &Path) -> Result<File> {
    create_folder(folder)?;
    let file =
        File::create(folder.join("lock")).with_context(|| format!("cannot write in {}", folder.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another process is using {}", folder.display()),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", folder.display()))
        }
    }
}

/// Readings tell when people are at home, so only the owner may look inside.
pub fn create_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.and_then(|()| sync_name(folder)).with_context(|| format!("cannot create {}", folder.display()))
}

/// Makes a new or renamed file's name survive a power cut.
fn sync_name(path: &Path) -> std::io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}
