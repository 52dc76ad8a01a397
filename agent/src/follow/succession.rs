//! Where a new file starts: at its first byte, or where the file that it replaces left off.

use std::fs::File;
use std::io;

use wattmesh_formats::Input;
use wattmesh_protocol::{Millis, SECOND};

use super::file::Followed;
use super::identity::{Fingerprint, hash, is_rotated_name};
use super::{Follower, Reporter, order, whole};

/// How long a file that looks like a copy in the making must be still before it counts as new.
const COPYING: Millis = 10 * SECOND;

impl Follower {
    /// Decides where a file starts, once those before it are read. False if it is not to be read yet.
    pub(super) fn begin(&mut self, index: usize, now: Millis, report: &mut Reporter<'_>) -> io::Result<bool> {
        let new = &self.files[index];
        let Some(stamp) = new.stamp else { return Ok(false) };
        let file = new.open()?;
        let is_fresh = (now - stamp.changed).abs() < COPYING;
        if is_fresh && self.is_copy_of_another(new, &file, stamp.len)? {
            self.files[index].is_deferred = true;
            return Ok(false);
        }

        let mut input = Input::new(file.clone(), Some(stamp.len))?;
        if input.is_gzip() && !whole::is_at_rest(stamp, now) {
            self.files[index].is_deferred = true;
            return Ok(false);
        }

        let (earlier, later) = self.files.split_at_mut(index);
        let new = &mut later[0];
        let is_gzip = input.is_gzip();
        let is_packed = |old: &&mut Followed| {
            let is_plain = old.mark.whole.is_none() && old.is_past_header() && !old.mark.is_superseded;
            is_gzip && is_plain && old.mark.fingerprint.fits_unpacked(&mut input, old.offset())
        };
        if let (Some(old), Some(source)) = (earlier.iter_mut().rfind(is_packed), new.source) {
            new.note(format!("the gzip of {}; going on after its lines", old.mark.path.display()), report);
            (new.mark.origin, new.mark.state, new.has_begun) = (old.mark.origin.clone(), old.state(), true);
            (old.mark.is_superseded, old.has_moved) = (true, true);
            return new.take_whole(&self.sources[source], &file, stamp.len).map(|()| true);
        }
        let held_its_name = |old: &&mut Followed| {
            old.offset() > 0 && (old.mark.origin == new.mark.origin || old.mark.path == new.mark.origin)
        };
        if let Some(old) = earlier.iter_mut().rfind(held_its_name) {
            let state = old.state();
            if old.is_past_header() && old.is_continued_by(&file)? {
                new.note("replaced by a file with the same lines; going on after them", report);
                new.mark.origin.clone_from(&old.mark.origin);
                (new.mark.state, new.mark.fingerprint, new.has_moved) = (state, old.mark.fingerprint, true);
                (new.mark.whole, old.mark.is_superseded, old.has_moved) = (old.mark.whole, true, true);
            } else if is_fresh
                && stamp.len < old.offset()
                && old.mark.fingerprint.starts(&file, old.offset())?
            {
                new.is_deferred = true;
                return Ok(false);
            } else {
                old.is_abandoned = true;
                if old.is_pending(now) {
                    // Its last line, which has no end, comes first.
                    self.queue = order::oldest_first(&self.files, now);
                    return Ok(false);
                }
                (new.mark.state, new.has_moved) = (state.for_next_file(), true);
            }
            old.is_succeeded = true;
        }
        new.has_begun = true;
        Ok(true)
    }

    /// Between a copy and the truncation that follows it, the same lines are in two files.
    fn is_copy_of_another(&self, new: &Followed, file: &File, len: u64) -> io::Result<bool> {
        let start = |file: &File| hash(file, 0, Fingerprint::span(len));
        let own = start(file)?;
        let is_original = |other: &Followed| {
            other.stamp.is_some()
                && is_rotated_name(&new.mark.path, &other.mark.path)
                && !is_rotated_name(&other.mark.path, &new.mark.path)
                && other.open().and_then(|other| start(&other)).is_ok_and(|theirs| theirs == own)
        };
        Ok(self.files.iter().any(is_original))
    }
}
