//! `wattmesh export`.

use std::fs::{self, File};
use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use wattmesh_aggregator::api::{ReadingsFilter, ReadingsFormat};
use wattmesh_analytics::wording::counted;
use wattmesh_history::Chunk;
use wattmesh_history::file::Writer;

use crate::client::Client;
use crate::query::Readings;

/// Some 200 MB.
const FILE_READINGS: u64 = 1 << 27;

#[derive(clap::Args)]
pub struct Export {
    /// A folder that is new or empty
    dir: PathBuf,
    #[command(flatten)]
    readings: Readings,
}

impl Export {
    /// The files get their names only once all are written, so part of an export never passes for the whole.
    pub fn run(self, client: &Client) -> Result<()> {
        let Export { dir, readings } = self;
        let is_empty = dir.read_dir().map_or(true, |mut entries| entries.next().is_none());
        ensure!(is_empty, "{} is not empty; export into a new folder", dir.display());
        let answer = readings
            .fetch(client, ReadingsFilter { format: ReadingsFormat::Blocks, ..Default::default() })?;
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let (drafts, count) =
            write(answer, &dir).with_context(|| format!("cannot export to {}", dir.display()))?;
        for (draft, number) in drafts.into_iter().zip(1..) {
            draft.persist(dir.join(format!("readings-{number:04}.parquet")))?;
        }
        File::open(&dir)?.sync_all()?;
        println!("Exported {} to {}.", counted(count, "reading"), dir.display());
        let damaged = client.status()?.history.damaged;
        ensure!(
            damaged == 0,
            "the export may lack {} in damaged files of the history",
            counted(damaged, "reading")
        );
        Ok(())
    }
}

fn write(mut answer: impl BufRead, dir: &Path) -> Result<(Vec<NamedTempFile>, u64)> {
    let start = || {
        Writer::new(tempfile::Builder::new().prefix(".draft-").make_in(dir, |path| File::create_new(path))?)
    };
    let (mut writer, mut drafts, mut count, mut buffer) = (start()?, Vec::new(), 0, Vec::new());
    while let bytes @ [_, ..] = answer.fill_buf().context("the answer was cut short")? {
        buffer.extend_from_slice(bytes);
        let length = bytes.len();
        answer.consume(length);
        while let Some(chunk) = Chunk::take_frame(&mut buffer)? {
            if count >= (drafts.len() as u64 + 1) * FILE_READINGS {
                drafts.push(std::mem::replace(&mut writer, start()?).finish()?);
            }
            count += chunk.len() as u64;
            writer.write(chunk)?;
        }
    }
    ensure!(buffer.is_empty(), "the answer was cut short");
    drafts.push(writer.finish()?);
    drafts.iter().try_for_each(|draft| draft.as_file().sync_all())?;
    Ok((drafts, count))
}
