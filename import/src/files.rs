//! Files and folders.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use wattmesh_formats::sheet::{self, SheetError};
use wattmesh_topology::Snapshot;

use crate::meters::Attachment;
use crate::pandapower::{Parts, is_beside_the_point, mend};
use crate::report::Origin;
use crate::table::{MAX_BYTES, Table};
use crate::{Import, layout};

/// The stem and the extension, in lower case and without `.gz`.
fn name_of(path: &Path) -> (String, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(".gz");
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (stem.into(), extension.into())
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| {
        let (stem, extension) = name_of(path);
        // Editors and macOS leave files of their own beside the real ones.
        ["csv", "tsv", "json"].contains(&&*extension) && !stem.starts_with(['.', '~']) && path.is_file()
    });
    ensure!(!files.is_empty(), "it holds no .csv, .tsv or .json file");
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fn bounded(input: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it holds more than {} MiB", MAX_BYTES >> 20);
        Ok(bytes)
    }
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= MAX_BYTES as u64, "it holds more than {} MiB", MAX_BYTES >> 20);
    match bounded(file)? {
        packed if packed.starts_with(&[0x1f, 0x8b]) => bounded(MultiGzDecoder::new(&packed[..])),
        zip if zip.starts_with(b"PK\x03\x04") => {
            bail!("it is a workbook or an archive; save each table as CSV")
        }
        pickle if pickle.starts_with(b"\x80") => bail!("it is a pickle; save it with pandapower.to_json"),
        bytes => Ok(bytes),
    }
}

impl Import {
    /// Where pandapower's `bus` table is among them, the tables are the grid, and JSON beside them is left out.
    pub fn files(&mut self, paths: &[PathBuf]) -> Result<()> {
        let mut files = Vec::new();
        for path in paths {
            match path.is_dir() {
                true => files.extend(files_in(path).with_context(|| path.display().to_string())?),
                false => files.push(path.clone()),
            }
        }
        let has_tables =
            files.iter().map(|path| name_of(path)).any(|(stem, kind)| stem == "bus" && kind != "json");
        for path in files {
            let (title, (stem, extension)) = (path.display().to_string(), name_of(&path));
            if extension == "json" && has_tables {
                self.builder
                    .report
                    .note(format!("{title} is left out, as the tables beside it are the grid"));
            } else if is_beside_the_point(&stem) {
                self.builder
                    .report
                    .note(format!("{title} is left out, as it says nothing of the AC grid's shape"));
            } else {
                self.bytes(&stem, &title, &read(&path).with_context(|| format!("cannot read {title}"))?)?;
            }
        }
        Ok(())
    }

    /// A file's content. Its `name` may say what a table holds, and its `title` is for messages.
    pub fn bytes(&mut self, name: &str, title: &str, bytes: &[u8]) -> Result<()> {
        let text = sheet::narrow(bytes);
        if text.trim_ascii_start().starts_with(b"{") {
            return self.json(title, &text);
        }
        let (mut table, mut pushed) = (None::<Table>, Ok(()));
        let read = sheet::read(&text, layout::is_header, |line, cells| match &mut table {
            None => table = Some(Table::new(name, title.into(), "line", cells)),
            Some(table) if pushed.is_ok() => pushed = table.push(line, cells),
            Some(_) => {}
        });
        match (read, table) {
            (Err(error @ SheetError::Line(..)), _) => bail!("{title}, {error}"),
            (_, Some(table)) => pushed.and_then(|()| self.builder.table(&table, self.decimal)),
            (_, None) => {
                bail!("{title} has no header with `id` or `index`, `from` and `to`, or `meter` and `vertex`")
            }
        }
    }

    fn json(&mut self, title: &str, text: &[u8]) -> Result<()> {
        let mut mended = text.to_vec();
        mend(&mut mended);
        let parts: Parts<'_> =
            serde_json::from_slice(&mended).with_context(|| format!("{title} is not valid JSON"))?;
        if let Some(network) = parts.get("_object") {
            return self.pandapower(title, network);
        }
        ensure!(
            parts.contains_key("vertices"),
            "{title} is neither of pandapower nor of `wattmesh topology show`"
        );
        let Snapshot { vertices, edges, meters } = serde_json::from_slice(text).context(title.to_string())?;
        let origins = |list: &str| {
            let place: std::sync::Arc<str> = format!("{title}, {list}").into();
            (1..).map(move |row| Origin { place: place.clone(), row })
        };
        let elements =
            vertices.into_iter().zip(origins("vertex")).chain(edges.into_iter().zip(origins("edge")));
        for (element, origin) in elements {
            self.builder.add(element, origin.clone()).with_context(|| origin.to_string())?;
        }
        let meters = meters.into_iter().flatten().zip(origins("meter"));
        self.builder
            .meters
            .extend(meters.map(|((meter, vertex), origin)| Attachment::new(origin, &meter, &vertex, "")));
        Ok(())
    }
}
