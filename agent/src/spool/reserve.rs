//! The room that the spool leaves to the rest of the device.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use rustix::fs::{StatVfsMountFlags, statvfs};

/// Unless the settings name another: a twentieth of the file system, up to this.
const USUAL: u64 = 64 << 20;

pub struct Reserve {
    folder: PathBuf,
    pub size: Option<ByteSize>,
    /// How much of it may be used for now, since as much is about to be freed.
    pub loan: u64,
}

impl Reserve {
    pub fn new(folder: &Path, size: Option<ByteSize>) -> Reserve {
        Reserve { folder: folder.into(), size, loan: 0 }
    }

    /// Fails unless this much can be written beside the reserve.
    pub fn check(&self, bytes: u64) -> Result<()> {
        // The folder may have yet to be made.
        let Some(disk) = self.folder.ancestors().find_map(|folder| statvfs(folder).ok()) else {
            return Ok(());
        };
        let (size, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        let reserve = self.size.map_or(USUAL.min(size / 20), |size| size.as_u64());
        let error = if disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
            io::Error::new(ErrorKind::ReadOnlyFilesystem, "its disk is read-only")
        } else if size > 0 && free < reserve.saturating_sub(self.loan).saturating_add(bytes) {
            let [free, reserve] = [free, reserve].map(|bytes| bytes >> 10);
            let cause = format!("its disk is full, with {free} KiB free and a reserve of {reserve} KiB");
            io::Error::new(ErrorKind::StorageFull, cause)
        } else {
            return Ok(());
        };
        Err(error).with_context(|| format!("cannot write in {}", self.folder.display()))
    }
}
