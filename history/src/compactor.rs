//! All that changes one partition's history. Its methods block.
//!
//! Each change writes new files, commits a manifest and then deletes the files that it replaced. So a crash
//! leaves only files that no manifest lists, which the next start sweeps away.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use log::warn;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::Millis;

use crate::file::{Origin, Want, Writer, Written};
use crate::history::History;
use crate::manifest::{File, Manifest};
use crate::merge::Merge;
use crate::rebuild::rebuild;
use crate::sheet::{Round, Sheets};
use crate::storage::{BARRIER, Draft, Listed, Location, mark_of};
use crate::tail::Sorted;

/// Asked now and then during long work. If it says no, the work is given up and nothing has changed.
pub type GoOn<'a> = &'a dyn Fn() -> bool;

pub struct Compactor {
    pub history: Arc<History>,
    /// A change has failed midway.
    needs_sweeping: bool,
}

impl Compactor {
    pub fn open(location: Location, partition: u8) -> Result<Compactor> {
        let history = Arc::new(History::new(location, partition));
        let (storage, newest) = (&history.storage, history.storage.rounds()?.pop());
        let found = newest.map(|round| storage.manifest(round)).transpose()?.flatten();
        let mut manifest = found.map_or_else(|| rebuild(storage), Ok)?;
        manifest.round = manifest.round.max(newest.unwrap_or(0)) + 1;
        storage.commit(&manifest, newest)?;
        history.adopt(manifest);
        let compactor = Compactor { history, needs_sweeping: false };
        compactor.sweep().map(|()| compactor)
    }

    /// For a log that ends before the history does, because it is a new one or came from a backup.
    pub fn go_on_from(&mut self, end: Cursor) -> Result<()> {
        self.change(|this, manifest| {
            this.commit(Manifest { through: end, gaps: Vec::new(), predates_log: true, ..manifest.next() })
        })
    }

    /// Adds readings of the log. `read` is given the next manifest, and notes there what it has read.
    pub fn add(&mut self, read: impl FnOnce(&mut Manifest) -> Result<Sorted>) -> Result<()> {
        // A file in a storage that has lost the rest would claim that the history reaches that far.
        self.history.reload()?;
        self.change(|this, manifest| {
            let mut next = manifest.next();
            let tail = read(&mut next)?;
            for year in tail.years() {
                let (sources, rounds) = (vec![tail.sheets(year, next.round)], next.round..=next.round);
                let (draft, file) =
                    this.write(sources, year, &next, rounds, &|| true)?.expect("nothing stops it");
                draft.publish()?;
                next.files.push(file);
            }
            this.commit(next)
        })
    }

    /// Makes one merge, if any is worth it. Years with nothing new after the round `at_rest` are tidied.
    pub fn merge(&mut self, at_rest: Round, go_on: GoOn<'_>) -> Result<bool> {
        self.change(|this, manifest| {
            let Some(files) = manifest.to_merge(at_rest, |file| this.history.is_whole(file)) else {
                return Ok(false);
            };
            this.rewrite(manifest, &files, Millis::MIN, go_on).map(|()| true)
        })
    }

    /// Removes the readings before `cutoff` from one file, and returns their number. A file that also has
    /// later ones is written again only once it has some before `overdue`.
    pub fn expire(&mut self, cutoff: Millis, overdue: Millis, go_on: GoOn<'_>) -> Result<Option<u64>> {
        self.change(|this, manifest| {
            let is_due = |file: &&File| {
                file.times.end <= cutoff || file.times.start < overdue && this.history.is_whole(file)
            };
            let Some(file) = manifest.files.iter().find(is_due) else { return Ok(None) };
            let files = std::slice::from_ref(file);
            if file.times.end <= cutoff {
                this.commit(manifest.replace(files, None))?;
                this.history.storage.delete(&file.name)?;
            } else {
                this.rewrite(manifest, files, cutoff, go_on)?;
            }
            Ok(Some(manifest.readings().saturating_sub(this.history.manifest().readings())))
        })
    }

    /// Deletes the files that were written for a round that has passed without them.
    pub fn sweep(&self) -> Result<()> {
        let (storage, manifest) = (&self.history.storage, self.history.manifest());
        let listed: foldhash::HashSet<_> = manifest.files.iter().map(|file| &file.name).collect();
        let is_ours = |Listed { name, .. }: &Listed| {
            mark_of(name) == Some(&manifest.mark())
                || manifest.replaced.contains(name)
                || name.contains(BARRIER)
        };
        let unlisted = storage.files()?.into_iter().filter(|file| !listed.contains(&file.name));
        let (mut strays, foreign): (Vec<_>, Vec<_>) = unlisted.partition(is_ours);
        if let Some(Listed { name, .. }) = foreign.first() {
            let count = foreign.len();
            warn!(
                "queries leave out {count} files of another history, such as {name}; move them out, and back-fill them"
            );
        }
        strays.retain(|stray| stray.round <= manifest.round);
        strays.sort_by_key(|stray| stray.name.contains(BARRIER));
        storage.clear_drafts(manifest.round);
        strays.iter().try_for_each(|stray| storage.delete(&stray.name))
    }

    fn change<T>(&mut self, act: impl FnOnce(&Self, &Manifest) -> Result<T>) -> Result<T> {
        if self.needs_sweeping {
            self.history.reload()?;
            // Once this round has passed, nobody can commit what was written for it.
            self.commit(self.history.manifest().next())?;
            self.sweep()?;
        }
        let outcome = act(self, &self.history.manifest());
        self.needs_sweeping = outcome.is_err();
        if self.needs_sweeping {
            // Another owner may have taken the round, and then this one may never get another turn.
            _ = self.history.reload().and_then(|()| self.sweep());
        }
        outcome
    }

    fn commit(&self, next: Manifest) -> Result<()> {
        self.history.storage.commit(&next, Some(next.round - 1)).map(|()| self.history.adopt(next))
    }

    /// Puts one file in place of these, with their readings from `since` on.
    fn rewrite(&self, manifest: &Manifest, old: &[File], since: Millis, go_on: GoOn<'_>) -> Result<()> {
        let (storage, year, next) = (&self.history.storage, old[0].year(), manifest.next());
        // A damaged file must stay, so that a copy from a backup can take its place.
        let mut want = Want { skips_damage: false, ..Want::default() };
        want.selection.times.start = since;
        let sources = old.iter().map(|file| self.history.sheets(file, &want, None)).collect::<Result<_>>()?;
        let rounds = *old[0].rounds.start()..=*old[old.len() - 1].rounds.end();
        let Some((draft, file)) = self.write(sources, year, &next, rounds, go_on)? else { return Ok(()) };
        // No storage swaps several files at once. Other programs had better fail than count readings twice.
        let barrier = storage.name(year, &next, BARRIER);
        let mut notice = storage.draft(&barrier);
        writeln!(
            notice,
            "wattmesh is replacing files here. Read them again, or start the aggregator if it is off."
        )?;
        notice.publish()?;
        draft.publish()?;
        self.commit(manifest.replace(old, Some(file)))?;
        old.iter().map(|file| &file.name).chain([&barrier]).try_for_each(|name| storage.delete(name))
    }

    /// `None` if it was told to stop.
    fn write(
        &self,
        sources: Vec<Sheets>,
        year: i16,
        next: &Manifest,
        rounds: RangeInclusive<Round>,
        go_on: GoOn<'_>,
    ) -> Result<Option<(Draft, File)>> {
        let name = self.history.storage.name(year, next, &format!("{:08x}", fastrand::u32(..)));
        let (mut merge, mut writer) =
            (Merge::new(sources, None)?, Writer::new(self.history.storage.draft(&name))?);
        while let Some(sheet) = merge.next_sheet()? {
            if !go_on() {
                return Ok(None);
            }
            writer.add(sheet)?;
        }
        let origin = Origin { rounds: rounds.clone(), through: next.through };
        let (draft, Written { rows, times, footer, checksum }) = writer.close(Some(origin))?;
        Ok(Some((draft, File { name, rounds, rows, times, footer, checksum })))
    }
}
