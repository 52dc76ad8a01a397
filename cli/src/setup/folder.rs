//! New files, written only if none of them exists yet.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use wattmesh_aggregator::authority::Pair;

/// Each file's name, mode and content.
#[derive(Default)]
pub struct Folder(Vec<(String, u32, String)>);

impl Folder {
    pub fn add_public(&mut self, name: &str, content: String) {
        self.0.push((name.into(), 0o644, content));
    }

    pub fn add_secret(&mut self, name: &str, content: String) {
        self.0.push((name.into(), 0o600, content));
    }

    pub fn add_pair(&mut self, stem: &str, Pair { certificate, key }: Pair) {
        self.add_public(&format!("{stem}.pem"), certificate);
        self.add_secret(&format!("{stem}.key"), key);
    }

    pub fn write(self, root: &Path) -> Result<()> {
        if let Some(path) = self.0.iter().map(|(name, ..)| root.join(name)).find(|path| path.exists()) {
            bail!("{} exists already, and nothing was changed; choose another folder", path.display());
        }
        for (name, mode, content) in self.0 {
            let path = root.join(name);
            let write = || {
                fs::create_dir_all(path.parent().unwrap_or(root))?;
                let mut file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
                file.write_all(content.as_bytes()).and_then(|()| file.sync_all())
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
