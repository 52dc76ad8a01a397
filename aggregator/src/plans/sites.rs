//! `bernoulli` at a partition's owner: it reads its own log, and answers with the few readings that it offers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wattmesh_analytics::bernoulli::{self, Reply, Share, Site};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::{Columns, Millis, SeriesId};

use super::book::FeedId;
use super::sieve::Sieve;
use crate::hub::{Call, Hub};
use crate::partition::Partition;
use crate::partition::bulletin::Logs;
use crate::partition::record::{Item, Record};

const MAX_SITES: usize = 1024;
/// Longer than meters wait between readings: windows end later after a site has forgotten its series.
const STALE_AFTER: Duration = Duration::from_secs(2 * 3600);

/// By feed and partition, each with when it last answered. Any of them may be lost.
#[derive(Default)]
pub struct Sites(Mutex<BTreeMap<(FeedId, u8), (Site, Instant)>>);

impl Sites {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(FeedId, u8), (Site, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, key: (FeedId, u8), site: Site) {
        let mut sites = self.lock();
        if sites.len() >= MAX_SITES
            && let Some((&idlest, _)) = sites.iter().min_by_key(|(_, (_, used))| *used)
        {
            sites.remove(&idlest);
        }
        sites.insert(key, (site, Instant::now()));
    }

    pub fn drop_stale(&self, is_wanted: impl Fn(FeedId, u8) -> bool) {
        self.lock().retain(|&(feed, partition), (_, used)| {
            used.elapsed() < STALE_AFTER && is_wanted(feed, partition)
        });
    }
}

/// What is the same for all sites of a step.
#[derive(Serialize, Deserialize)]
pub struct Question {
    pub feed: FeedId,
    pub call: bernoulli::Call,
    pub sieve: Sieve,
    pub since: Millis,
    /// What was stored before this is shed.
    pub overdue_before: Millis,
}

#[derive(Serialize, Deserialize)]
pub struct AskSite(pub Arc<Question>, pub Range<Cursor>);

#[derive(Serialize, Deserialize)]
pub struct Offers {
    /// `None` if the site cannot hold the share's series.
    pub reply: Option<Reply>,
    /// The offset of the first batch that is not overdue.
    pub fresh_from: Option<u64>,
}

pub fn share(partition: u8, stretch: &Range<Cursor>) -> Share {
    Share { partition: partition.into(), offsets: stretch.start.offset..stretch.end.offset }
}

impl Call for AskSite {
    const NAME: &'static str = "ask-site";
    type Reply = Offers;

    async fn serve(self, hub: &Arc<Hub>, partition: &Partition) -> Result<Offers> {
        let (number, sites) = (partition.number, &hub.plans.around.sites);
        let key = (self.0.feed, number);
        let mut site = sites.lock().remove(&key).map(|(site, _)| site).unwrap_or_default();
        let read =
            partition.read(self.1.start, move |logs| Ok((self.answer(number, &mut site, logs)?, site)));
        let (offers, site) = read.await?;
        if offers.reply.is_some() {
            sites.keep(key, site);
        }
        Ok(offers)
    }
}

impl AskSite {
    fn answer(self, partition: u8, site: &mut Site, mut logs: Logs) -> Result<Offers> {
        let AskSite(question, stretch) = self;
        ensure!(logs.ends().readings >= stretch.end, "its owner is behind");
        let mut answer = site.answer(&question.call, share(partition, &stretch));
        let (mut unpacked, mut columns, mut fresh_from) = (Columns::default(), Columns::default(), None);
        logs.readings.seek(stretch.start);
        while !answer.is_full()
            && let Some(entry) = logs.readings.next::<Item<Record, ()>>(stretch.end)?
        {
            let offset = entry.start.offset;
            let Some(Item::Batch(record)) = logs.damage.screen(entry) else { continue };
            fresh_from = fresh_from.or((record.received >= question.overdue_before).then_some(offset));
            let mut all_series = Vec::new();
            columns.clear();
            question.sieve.sift(&record, question.since, &mut unpacked, &mut columns, |series, _| {
                all_series.push(series);
                Some(SeriesId(all_series.len() as u32 - 1))
            })?;
            if answer.take(offset, all_series, &mut columns).is_err() {
                return Ok(Offers { reply: None, fresh_from });
            }
        }
        Ok(Offers { reply: Some(answer.finish()), fresh_from })
    }
}
