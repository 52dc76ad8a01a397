//! Keeps each bookmark with its content, finds new files, and forgets old ones.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use wattmesh_protocol::{DAY, Millis, SECOND, sort};

use super::file::{Followed, IDLE};
use super::identity::{Found, Identity, Stamp, is_rotated_name};
use super::{Follower, Reporter};

/// How long a file may be away, as on a share that is not mounted, and still go on where it was.
const GONE_FOR_GOOD: Millis = DAY;
/// The coarsest step of file times. Two changes within it can leave one stamp.
const CLOCK_TICK: Millis = 2 * SECOND;

/// What the sources match and no bookmark has claimed yet, with the first source to match each.
type Unclaimed = HashMap<Identity, (usize, Found)>;

/// The directories that one scan has had to search.
#[derive(Default)]
struct Neighbours(HashMap<PathBuf, Vec<Found>>);

impl Neighbours {
    fn of(&mut self, path: &Path) -> &[Found] {
        self.0.entry(path.parent().unwrap_or(path).into()).or_insert_with_key(|directory| {
            let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
            // A bookmark can store only a path in UTF-8.
            paths.filter(|path| path.to_str().is_some()).filter_map(Found::at).collect()
        })
    }
}

impl Follower {
    pub(super) fn scan(&mut self, now: Millis, report: &mut Reporter<'_>) {
        let mut unclaimed = Unclaimed::with_capacity(self.files.len());
        for (index, source) in self.sources.iter_mut().enumerate() {
            for found in source.list(report) {
                unclaimed.entry(found.stamp.identity).or_insert((index, found));
            }
        }
        let mut neighbours = Neighbours::default();
        // A bookmark whose file was gone gets only what no other claims.
        let mut indexes: Vec<usize> = (0..self.files.len()).collect();
        sort::by_key(&mut indexes, |&index| self.files[index].mark.gone_since.is_some());
        let mut truncated = Vec::new();
        for index in indexes {
            let file = &mut self.files[index];
            file.is_deferred = false;
            let was_there = file.mark.gone_since.is_none();
            let listed = unclaimed.get(&file.mark.identity).cloned();
            let source = listed.as_ref().map(|(source, _)| *source);
            let found = listed.map(|(_, found)| found).or_else(|| file.search(&mut neighbours));
            match found.map(|found| file.claim(found, now, report)) {
                Some(Ok(true)) => drop(unclaimed.remove(&file.mark.identity)),
                Some(Err(error)) => {
                    unclaimed.remove(&file.mark.identity);
                    file.fail(&error, report);
                }
                Some(Ok(false)) if was_there => truncated.push(index),
                None if was_there => file.lose(now),
                Some(Ok(false)) | None => {}
            }
            let by_origin = || self.sources.iter().position(|source| source.matches(&file.mark.origin));
            file.source = file.source.or_else(by_origin).or(source);
        }
        for index in truncated {
            self.move_to_copy(index, &mut unclaimed, &mut neighbours, now, report);
        }
        // A file that is gone may come back as gzip, which must then go on where it was.
        let unread = self
            .files
            .iter()
            .filter(|file| !file.has_begun && file.stamp.is_some())
            .map(|file| &file.mark.path);
        let mut unread = unread.chain(unclaimed.values().map(|(_, found)| &found.path));
        let awaits_gzip = unread.any(|path| path.extension().is_some_and(|extension| extension == "gz"));
        self.forget_old(now, awaits_gzip);

        let mut new: Vec<_> = unclaimed.into_values().collect();
        sort::by(&mut new, |(_, a), (_, b)| (a.stamp.modified, &b.path).cmp(&(b.stamp.modified, &a.path)));
        for (source, found) in new {
            self.files.push(Followed::found(self.next_id, source, found));
            self.next_id += 1;
        }
    }

    /// After copy and truncate, the lines that were not read yet are in the copy.
    fn move_to_copy(
        &mut self,
        index: usize,
        unclaimed: &mut Unclaimed,
        neighbours: &mut Neighbours,
        now: Millis,
        report: &mut Reporter<'_>,
    ) {
        let file = &self.files[index];
        let owner = |found: &Found| {
            self.files
                .iter()
                .position(|other| other.stamp.is_some() && other.mark.identity == found.stamp.identity)
        };
        let is_copy = |found: &&Found| {
            is_rotated_name(&found.path, &file.mark.path)
                && found.stamp.modified >= file.mark.modified
                && owner(found).is_none_or(|owner| !self.files[owner].has_begun)
                && Found::open(&found.path, found.stamp.identity)
                    .and_then(|copy| file.is_continued_by(&copy))
                    .unwrap_or(false)
        };
        let copies = neighbours.of(&file.mark.path).iter().filter(is_copy);
        let Some(copy) = copies.max_by_key(|found| found.stamp.len).filter(|_| file.offset() > 0).cloned()
        else {
            file.note("truncated or rewritten", report);
            return self.files[index].lose(now);
        };
        file.note(format!("truncated; reading the rest from {}", copy.path.display()), report);
        if let Some(owner) = owner(&copy) {
            self.files[owner].lose(now);
        }
        unclaimed.remove(&copy.stamp.identity);
        let file = &mut self.files[index];
        (file.mark.identity, file.mark.path, file.stamp) = (copy.stamp.identity, copy.path, Some(copy.stamp));
        (file.handle, file.has_moved) = (None, true);
    }

    fn forget_old(&mut self, now: Millis, awaits_gzip: bool) {
        let is_listed = |path: &Path| self.sources.iter().any(|source| source.matches(path));
        let is_done_with = |file: &mut Followed| {
            let is_idle = file.release(now);
            match file.mark.gone_since {
                Some(since) => {
                    file.is_succeeded && !awaits_gzip || file.offset() == 0 || now - since >= GONE_FOR_GOOD
                }
                // One that no source asks for is remembered, in case its source comes back.
                None => {
                    is_idle
                        && file.source.is_some()
                        && file.mark.path != file.mark.origin
                        && !is_listed(&file.mark.path)
                }
            }
        };
        self.forgotten.extend(self.files.extract_if(.., is_done_with).map(|file| file.id));
    }
}

impl Followed {
    /// Looks for a file that no source lists: where it was, beside that, and through its handle.
    fn search(&mut self, neighbours: &mut Neighbours) -> Option<Found> {
        if self.mark.gone_since.is_some() {
            return None;
        }
        let is_it = |found: &Found| found.stamp.identity == self.mark.identity;
        let beside = || neighbours.of(&self.mark.path).iter().find(|found| is_it(found)).cloned();
        let named = if self.is_adrift {
            None
        } else {
            Found::at(self.mark.path.clone()).filter(is_it).or_else(beside)
        };
        self.is_adrift = named.is_none() && self.handle.is_some();
        named.or_else(|| {
            let stamp = Stamp::from(self.handle.as_ref()?.metadata().ok()?);
            Some(Found { path: self.mark.path.clone(), stamp })
        })
    }

    /// Takes the file with this one's inode, if it still has the content that was read.
    fn claim(&mut self, found: Found, now: Millis, report: &mut Reporter<'_>) -> io::Result<bool> {
        let is_renamed = found.path != self.mark.path;
        let is_settled = now.saturating_sub(found.stamp.changed).abs() > CLOCK_TICK;
        if self.stamp == Some(found.stamp) && is_settled && !is_renamed {
            return Ok(true);
        }
        let fits = match &self.handle {
            Some(file) => self.is_continued_by(file)?,
            None => self.is_continued_by(&Found::open(&found.path, found.stamp.identity)?)?,
        };
        // With only a header to go by, a strange name may mean that the inode was reused.
        let is_doubtful = || {
            self.handle.is_none()
                && !found.stamp.identity.is_unique()
                && !self.is_past_header()
                && !is_rotated_name(&found.path, &self.mark.origin)
        };
        if !fits || is_renamed && is_doubtful() {
            return Ok(false);
        }
        if is_renamed {
            self.note(format!("renamed to {}", found.path.display()), report);
        }
        self.has_moved |= self.mark.gone_since.take().is_some() || is_renamed;
        (self.mark.path, self.stamp) = (found.path, Some(found.stamp));
        Ok(true)
    }

    /// Lets go of what a file no longer needs. True if it is read to its end and long still.
    fn release(&mut self, now: Millis) -> bool {
        let Some(stamp) = self.stamp.filter(|_| !self.is_deferred && !self.is_pending(now)) else {
            return false;
        };
        // A deleted file takes up the disk for as long as it is open.
        if stamp.is_deleted && (self.mark.is_superseded || self.is_finished(stamp, now)) {
            self.lose(now);
        }
        let is_read = self.offset() == stamp.len || self.mark.is_superseded;
        let is_idle = is_read && now.saturating_sub(stamp.changed) >= IDLE;
        if is_idle {
            self.park();
            self.handle = None;
        }
        is_idle
    }

    fn lose(&mut self, now: Millis) {
        self.park();
        (self.stamp, self.handle, self.progress, self.is_adrift) = (None, None, None, false);
        (self.mark.gone_since, self.has_moved) = (Some(now), true);
    }
}
