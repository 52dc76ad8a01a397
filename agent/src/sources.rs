//! The agent's files and pipes as one supply of readings, and what it tells the operator about them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use inotify::{WatchMask, Watches};
use log::{debug, info, warn};
use wattmesh_formats::{Pipe, Untimed, meter_name};
use wattmesh_node::clock::{self, Time};
use wattmesh_node::metrics::{Counter, Metrics};
use wattmesh_protocol::{Catalog, Pace, Rate, Rows, SECOND};

use crate::Config;
use crate::follow::{Bookmarks, Event, FileSource, Follower, Progress, Report};
use crate::pipe::Chunk;

/// Bad lines past this rate are counted but not logged: a wrong file must not fill the journal.
pub const BAD_LINE_RATE: Rate = Rate { every: 10 * SECOND, burst: 100 };

pub struct Sources {
    pub files: Follower,
    pub has_files: bool,
    pipes: Vec<(FileSource, Pipe)>,
    /// Without it, changes are still found once a second.
    pub watches: Option<Watches>,
    watched: BTreeSet<PathBuf>,
    reporter: Reporter,
}

struct Reporter {
    pace: Pace,
    bad_lines: Counter,
    problems: Counter,
}

impl Reporter {
    fn tell(&mut self, report: Report<'_>) {
        match report.event {
            Event::Note(_) => info!("{report}"),
            Event::Problem(_) => {
                self.problems.inc();
                warn!("{report}");
            }
            Event::BadLine(_) => {
                self.bad_lines.inc();
                if self.pace.allows(BAD_LINE_RATE, clock::steady()) {
                    warn!("{report}");
                }
            }
        }
    }
}

fn decoder(source: &FileSource) -> Pipe {
    Pipe::new(&source.hints(), &meter_name(source.path.as_ref()))
}

impl Sources {
    pub fn new(config: &Config, bookmarks: Bookmarks, metrics: &Metrics) -> Sources {
        let problems = metrics.add("source_problems", "Times that a file or pipe could not be read");
        let reporter =
            Reporter { pace: Pace::default(), bad_lines: metrics.dropped("lines", "bad_line"), problems };
        let pipes = config.pipes().into_iter().map(|source| (source.clone(), decoder(&source))).collect();
        let (has_files, files) = (!config.files().is_empty(), Follower::new(config.files(), bookmarks));
        Sources { files, has_files, pipes, watches: None, watched: BTreeSet::new(), reporter }
    }

    pub fn set_files(&mut self, files: Vec<FileSource>) {
        self.has_files = !files.is_empty();
        self.files.set_sources(files);
    }

    pub fn pipe_paths(&self) -> impl ExactSizeIterator<Item = PathBuf> {
        self.pipes.iter().map(|(source, _)| PathBuf::from(&source.path))
    }

    /// Says whether there is more to read.
    pub fn read_files(&mut self, catalog: &mut Catalog, rows: &mut Rows, limit: usize, now: Time) -> bool {
        self.files.correction = now.utc - now.device;
        self.files.poll(catalog, rows, limit, now.device, |report| self.reporter.tell(report))
            == Progress::More
    }

    pub fn push(&mut self, Chunk { pipe, bytes }: &Chunk) {
        let (_, pipe) = &mut self.pipes[*pipe];
        if bytes.is_empty() { pipe.finish() } else { pipe.push(bytes) }
    }

    /// Reads what was pushed, and says whether there is more. A pipe's next writer starts afresh.
    pub fn read_pipe(
        &mut self,
        chunk: &Chunk,
        catalog: &mut Catalog,
        rows: &mut Rows,
        limit: usize,
        now: Time,
    ) -> bool {
        let (source, pipe) = &mut self.pipes[chunk.pipe];
        let mut tell = |event| self.reporter.tell(Report { path: source.path.as_ref(), event });
        pipe.set_untimed(Untimed::Stamp(now.utc));
        let read = pipe.read(catalog, rows, limit, |bad| tell(Event::BadLine(bad)));
        let more = read.map_err(|error| tell(Event::Problem(error.to_string())));
        if more == Err(()) || (more == Ok(false) && chunk.bytes.is_empty()) {
            *pipe = decoder(source);
        }
        more == Ok(true)
    }

    /// Asks the kernel to say when the files' folders change, including folders that are new.
    pub fn watch_folders(&mut self) {
        let Some(watches) = &mut self.watches else { return };
        let mut folders = self.files.directories();
        folders.retain(|folder| {
            let changes = WatchMask::MODIFY | WatchMask::CREATE | WatchMask::MOVED_TO;
            self.watched.contains(folder)
                || watches
                    .add(folder, changes)
                    .inspect_err(|error| debug!("{}: {error}", folder.display()))
                    .is_ok()
        });
        self.watched = folders;
    }
}
