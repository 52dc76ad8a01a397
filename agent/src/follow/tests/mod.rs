//! A follower on real files, with what it gives stored as a spool would store it.

mod random;
mod rotation;
mod sources;
mod whole;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use wattmesh_protocol::{Catalog, Millis, Rows};

use super::{Bookmarks, Event, FileSource, Follower, Progress};

const HEADER: &str = "time,kw\n";

fn lines(values: RangeInclusive<u32>) -> String {
    values.map(|value| format!("{},{value}\n", 1_700_000_000 + value)).collect()
}

fn table(values: RangeInclusive<u32>) -> String {
    HEADER.to_owned() + &lines(values)
}

fn stored<T: Serialize + DeserializeOwned>(value: &T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()
}

struct Rig {
    dir: TempDir,
    sources: Vec<FileSource>,
    follower: Follower,
    catalog: Catalog,
    bookmarks: Bookmarks,
    /// `meter/channel`, and the value.
    readings: Vec<(String, u32)>,
    /// Bad lines and problems.
    complaints: Vec<String>,
    /// Files carry real times, so the rig's clock is the directory's time plus what a test adds.
    now: Millis,
}

impl Rig {
    fn new(patterns: &[&str]) -> Rig {
        let dir = tempfile::tempdir().unwrap();
        let made = dir.path().metadata().unwrap().modified().unwrap().duration_since(UNIX_EPOCH).unwrap();
        let source = |pattern| FileSource { path: dir.path().join(pattern), ..FileSource::default() };
        let sources: Vec<_> = patterns.iter().map(source).collect();
        let follower = Follower::new(sources.clone(), Bookmarks::default());
        let (catalog, bookmarks, readings, complaints) = Default::default();
        Rig {
            dir,
            sources,
            follower,
            catalog,
            bookmarks,
            readings,
            complaints,
            now: made.as_millis() as Millis,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn append(&self, name: &str, text: &str) {
        let mut file = OpenOptions::new().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn restart(&mut self) {
        self.follower = Follower::new(self.sources.clone(), stored(&self.bookmarks));
        self.catalog = Catalog::default();
    }

    fn poll(&mut self, row_limit: usize) -> Progress {
        let mut rows = Rows::default();
        let progress = self.follower.poll(&mut self.catalog, &mut rows, row_limit, self.now, |report| {
            if !matches!(report.event, Event::Note(_)) {
                self.complaints.push(report.to_string().replace(self.dir.path().to_str().unwrap(), ""));
            }
        });
        self.bookmarks.apply(stored(&self.follower.take_moves()));
        for (id, _, value, _) in rows.iter() {
            let series = &self.catalog[id];
            self.readings.push((format!("{}/{}", series.meter, series.channel), value as u32));
        }
        progress
    }

    /// Reads all there is, and returns every value given so far.
    fn catch_up(&mut self) -> Vec<u32> {
        assert!((0..10_000).any(|_| self.poll(7) == Progress::CaughtUp));
        self.readings.iter().map(|(_, value)| *value).collect()
    }

    /// Everything so far is these values, in order, of one series, and nothing went wrong.
    #[track_caller]
    fn expect(&mut self, series: &str, values: RangeInclusive<u32>) {
        assert_eq!(self.catch_up(), Vec::from_iter(values));
        assert_eq!(self.readings.iter().find(|(name, _)| name != series), None);
        assert_eq!(self.complaints.iter().find(|text| !text.contains("no such file")), None);
    }
}
