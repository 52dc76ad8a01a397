//! State on disk: append-only logs, queues made of them, and snapshots.

mod held;
mod log;
mod queue;
mod reader;
mod record;
mod segment;
pub mod snapshot;
mod spare;

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::io::Errno;

pub use self::log::Log;
pub use self::queue::{Consumer, Offers, Producer};
pub use self::reader::{Entry, Reader};
pub use self::record::Cursor;

/// Creates the state folder, and keeps other processes out for as long as the result lives.
pub fn lock(folder: &Path) -> Result<File> {
    if !folder.is_dir() {
        create_folder(folder)?;
    }
    // The folder itself, which takes no write.
    let file = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another process is using {}", folder.display()),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", folder.display()))
        }
    }
}

/// Whether the disk is to blame, and not a setting or a permission.
pub fn is_fault(error: &anyhow::Error) -> bool {
    use ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    cause(error).is_some_and(|cause| {
        matches!(cause.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem) || is_broken(cause)
    })
}

/// Whether trying to read it again is of no use.
fn is_unreadable(error: &anyhow::Error) -> bool {
    cause(error).is_some_and(|cause| cause.kind() == ErrorKind::NotFound || is_broken(cause))
}

/// The last two are what file systems say of their own damage.
fn is_broken(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::UCLEAN | Errno::BADMSG))
}

fn cause(error: &anyhow::Error) -> Option<&io::Error> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

/// Readings tell when people are at home, so only the owner may look inside.
pub fn create_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.and_then(|()| sync_name(folder)).with_context(|| format!("cannot create {}", folder.display()))
}

/// Makes a new or renamed file's name survive a power cut.
fn sync_name(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}
