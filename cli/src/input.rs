//! Reads files one after another, and tells the user how they went, in few lines however many they are.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use log::{error, warn};
use wattmesh_analytics::wording::counted;
use wattmesh_formats::{Hints, Sink, Untimed, meter_name};
use wattmesh_protocol::{Catalog, Rows, Run, Series};
use wattmesh_replay::{Export, Recording};

use crate::hints::with_flags;

/// Readings handled at a time: they stay in the processor's cache.
pub const CHUNK: usize = 16_384;
/// Further bad lines, in all files together, are only counted.
const BAD_LINES_SHOWN: u64 = 20;
/// The same for layouts, and for files that fail or have bad lines.
const FILES_SHOWN: usize = 10;
/// A shorter run shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(700);

pub fn read_all(
    paths: &[PathBuf],
    hints: &Hints,
    catalog: &mut Catalog,
    untimed: Untimed,
    mut take: impl FnMut(&mut Catalog, &Rows) -> Result<()>,
) -> Result<()> {
    let mut tour = Tour { untimed, ..Tour::default() };
    paths.iter().try_for_each(|path| tour.read(path, hints, catalog, &mut take))?;
    tour.finish()
}

/// A file that cannot be read does not stop the others, but [`finish`](Self::finish) is then an error.
#[derive(Default)]
pub struct Tour {
    /// It says nothing of files that it reads a second time.
    is_quiet: bool,
    untimed: Untimed,
    bar: Option<ProgressBar>,
    files: usize,
    failures: usize,
    bad_lines: u64,
    files_with_bad_lines: usize,
    /// By description, less the meter's name.
    layouts: IndexMap<String, Layout>,
}

/// A file that is being read.
pub struct Visit<'a> {
    path: &'a Path,
    hints: &'a Hints,
    reader: Recording,
    bad_lines: u64,
}

struct Layout {
    first: PathBuf,
    description: String,
    files: usize,
}

impl Tour {
    /// With a progress bar, if standard error is a terminal.
    pub fn of<'a>(paths: impl Iterator<Item = &'a Path>, task: &'static str) -> Result<Tour> {
        let bytes = paths.filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let bar = ProgressBar::with_draw_target(Some(bytes), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(task).with_finish(ProgressFinish::AndClear);
        Ok(Tour { bar: Some(bar), ..Tour::default() })
    }

    pub fn quiet(self) -> Tour {
        Tour { is_quiet: true, ..self }
    }

    /// Only an error of `take` is returned.
    pub fn read(
        &mut self,
        path: &Path,
        hints: &Hints,
        catalog: &mut Catalog,
        mut take: impl FnMut(&mut Catalog, &Rows) -> Result<()>,
    ) -> Result<()> {
        let (mut visit, mut rows) = (self.open(path, hints), Rows::default());
        while let Some(open) = visit {
            visit = self.step(open, catalog, &mut rows, CHUNK);
            take(catalog, &rows)?;
        }
        Ok(())
    }

    /// The same for an export, whose readings come whole: with their weights, and each run's own description.
    pub fn copy(&mut self, path: &Path, mut take: impl FnMut(&Series, Run<'_>) -> Result<()>) -> Result<()> {
        self.files += 1;
        let Ok(mut export) = Export::open(path).map_err(|cause| self.fail(path, cause)) else {
            return Ok(());
        };
        self.describe(path, &Hints::default(), Export::DESCRIPTION.into());
        loop {
            let before = export.progress();
            match export.next(CHUNK).map_err(|cause| self.fail(path, cause)) {
                Ok(Some((series, run))) => take(series, run)?,
                Ok(None) | Err(()) => return Ok(()),
            }
            self.advance(export.progress().saturating_sub(before));
        }
    }

    pub fn open<'a>(&mut self, path: &'a Path, hints: &'a Hints) -> Option<Visit<'a>> {
        self.files += 1;
        let reader =
            Recording::open(path, None, hints, self.untimed).map_err(|cause| self.fail(path, cause)).ok()?;
        Some(Visit { path, hints, reader, bad_lines: 0 })
    }

    /// Replaces `rows` with about `limit` readings, and gives the visit back if there may be more.
    pub fn step<'a>(
        &mut self,
        mut visit: Visit<'a>,
        catalog: &mut Catalog,
        rows: &mut Rows,
        limit: usize,
    ) -> Option<Visit<'a>> {
        let (path, before) = (visit.path, visit.reader.progress());
        rows.clear();
        let on_bad_line = &mut |bad| {
            visit.bad_lines += 1;
            self.bad_lines += 1;
            self.tell(self.bad_lines <= BAD_LINES_SHOWN, || {
                warn!("{}: {}", path.display(), with_flags(&bad))
            });
        };
        let more = Sink { catalog, rows, limit, on_bad_line }.fill(|sink| visit.reader.step(sink));
        self.advance(visit.reader.progress().saturating_sub(before));
        match more {
            Ok(true) => return Some(visit),
            Ok(false) => self.leave(visit),
            Err(cause) => {
                self.fail(path, cause);
                self.count_bad_lines(&visit);
            }
        }
        None
    }

    /// Ends a visit, perhaps before the file does.
    pub fn leave(&mut self, visit: Visit<'_>) {
        self.describe(visit.path, visit.hints, visit.reader.description());
        self.count_bad_lines(&visit);
    }

    fn count_bad_lines(&mut self, visit: &Visit<'_>) {
        if visit.bad_lines > 0 {
            self.files_with_bad_lines += 1;
            self.tell(self.files_with_bad_lines <= FILES_SHOWN, || {
                warn!("{}: {} left out", visit.path.display(), counted(visit.bad_lines, "bad line"));
            });
        }
    }

    pub fn bar(&self) -> ProgressBar {
        self.bar.clone().unwrap_or_else(ProgressBar::hidden)
    }

    pub fn finish(self) -> Result<()> {
        self.bar().finish_and_clear();
        for Layout { first, description, files } in self.layouts.values().take(FILES_SHOWN) {
            let others = if *files > 1 { format!(" and {} more like it", files - 1) } else { String::new() };
            eprintln!("{}{others}: {}", first.display(), with_flags(description));
        }
        if let rest @ 1.. = self.layouts.values().skip(FILES_SHOWN).map(|layout| layout.files as u64).sum() {
            eprintln!("{} had other layouts", counted(rest, "file"));
        }
        if self.files_with_bad_lines > FILES_SHOWN {
            warn!(
                "in all, {} bad lines of {} files were left out",
                self.bad_lines, self.files_with_bad_lines
            );
        }
        ensure!(self.failures == 0, "{} of {} files could not be read", self.failures, self.files);
        Ok(())
    }

    fn describe(&mut self, path: &Path, hints: &Hints, description: String) {
        let meter = hints.meter.as_deref().map_or_else(|| meter_name(path), String::from);
        let layout = self.layouts.entry(description.replacen(&format!("meter {meter};"), "", 1));
        layout.or_insert(Layout { first: path.into(), description, files: 0 }).files += 1;
    }

    fn fail(&mut self, path: &Path, cause: wattmesh_formats::Error) {
        self.failures += 1;
        self.tell(self.failures <= FILES_SHOWN, || error!("{}: {}", path.display(), with_flags(&cause)));
    }

    fn tell(&self, has_room: bool, say: impl FnOnce()) {
        match &self.bar {
            _ if self.is_quiet || !has_room => {}
            Some(bar) => bar.suspend(say),
            None => say(),
        }
    }

    fn advance(&self, bytes: u64) {
        let Some(bar) = &self.bar else { return };
        bar.inc(bytes);
        if bar.is_hidden() && bar.elapsed() > PATIENCE && bar.length() > Some(0) {
            // This one stays hidden too, unless it is a terminal.
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}
