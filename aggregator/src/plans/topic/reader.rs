//! Reads a topic's partitions up to where the last survey saw them end, merged by the times of their readings.
//!
//! It waits for each partition that has more. Otherwise those that are fetched first would end windows
//! that the others have yet to reach.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::Message as _;
use rdkafka::error::KafkaError;
use tokio::sync::watch;
use wattmesh_protocol::Millis;

use super::client::{self, Fetcher, Outlook, Queue, Survey};
use super::decoder::{Decoded, Decoder};
use super::{Bookmark, Haul, Outage, Settings};
use crate::destinations::Site;
use crate::kafka::Connection;

/// Of readings and messages together, in one haul.
const ENOUGH: usize = 1 << 14;
/// A partition's time is the earliest of its next messages, so that one wrong clock does not hold it back.
const LOOK_AHEAD: usize = 8;
/// Or of fewer, once they have this many readings.
const LOOK_AHEAD_READINGS: usize = 256;

/// A partition that has more and gives nothing for this long is reported.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Reader {
    pub settings: Settings,
    connection: Connection,
    outlook: watch::Receiver<Outlook>,
    /// The one that the bookmark has been fitted to.
    survey: Option<Arc<Survey>>,
    /// Why fetching failed. It is tried again after the next survey.
    failure: Option<String>,
    /// The partition that holds up the others, and since when nothing has been read.
    awaited: Option<(i32, Instant)>,
    decoder: Decoder,
    lanes: BTreeMap<i32, Lane>,
    fetcher: Option<Fetcher>,
}

struct Lane {
    queue: Queue,
    ahead: VecDeque<Message>,
    /// Nothing more comes before this offset, though some are not messages, such as the ends of transactions.
    drained_to: i64,
}

struct Message {
    offset: i64,
    received: Option<Millis>,
    decoded: Decoded,
}

enum Head {
    At(Millis),
    Awaited,
    Done,
}

impl Lane {
    fn head(&mut self, next: i64, end: i64, decoder: &mut Decoder) -> Result<Head> {
        let held =
            |ahead: &VecDeque<Message>| ahead.iter().map(|one| one.decoded.readings.len()).sum::<usize>();
        while self.ahead.len() < LOOK_AHEAD && held(&self.ahead) < LOOK_AHEAD_READINGS {
            match self.queue.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    self.drained_to = 0;
                    let (offset, received) = (message.offset(), message.timestamp().to_millis());
                    let decoded = decoder.decode(message.key(), message.payload(), received);
                    self.ahead.push_back(Message { offset, received, decoded });
                }
                Some(Err(KafkaError::PartitionEOF(_))) => self.drained_to = end,
                Some(Err(error)) => bail!("{error}"),
                None => break,
            }
        }
        let times = self.ahead.iter().filter_map(|one| Some(one.decoded.readings.first()?.1.time));
        Ok(match self.ahead.front() {
            Some(first) if first.offset < end => Head::At(times.min().unwrap_or(Millis::MIN)),
            None if next.max(self.drained_to) < end => Head::Awaited,
            _ => Head::Done,
        })
    }
}

impl Bookmark {
    fn is_before_start(&self, partition: i32, message: &Message) -> bool {
        self.first_ends.get(&partition).is_some_and(|end| message.offset < *end)
            && message.received < self.start
    }

    /// Gives each partition an offset that it has, and says whether that changed any.
    fn fit(&mut self, topic: &str, survey: &Survey, haul: &mut Haul) -> bool {
        let before = self.offsets.clone();
        let is_elsewhere = self.cluster.as_ref().zip(survey.cluster.as_ref()).is_some_and(|(a, b)| a != b);
        if before.is_empty() || is_elsewhere {
            self.offsets = survey.starts.clone();
            self.first_ends =
                survey.extents.iter().map(|(partition, extent)| (*partition, extent.end)).collect();
        }
        self.cluster = survey.cluster.clone().or(self.cluster.take());
        self.offsets.retain(|partition, _| survey.extents.contains_key(partition));
        for (&partition, extent) in &survey.extents {
            let next = self.offsets.entry(partition).or_insert(extent.start);
            let place = || format!("{topic}, partition {partition}");
            if *next < extent.start {
                let cause =
                    format!("{}: offsets {next} to {} were deleted unread", place(), extent.start - 1);
                haul.lost.push(("expired", (extent.start - *next) as u64, cause));
                *next = extent.start;
            } else if *next > extent.end {
                log::warn!("{} ends before offset {next}, so it is read again from its start", place());
                *next = extent.start;
                self.first_ends.remove(&partition);
            }
        }
        is_elsewhere || self.offsets != before
    }
}

impl Reader {
    /// It unparks this thread whenever there may be more to read.
    pub fn start(settings: &Settings, site: &Site, bookmark: &Bookmark) -> Result<Reader, Outage> {
        let start = || -> Result<Reader> {
            let connection = settings.topic().connection(site)?;
            Ok(Reader {
                outlook: client::watch(connection.clone(), settings.topic.clone(), bookmark.start)?,
                settings: settings.clone(),
                connection,
                survey: None,
                failure: None,
                awaited: None,
                decoder: Decoder::new(settings),
                lanes: BTreeMap::new(),
                fetcher: None,
            })
        };
        start().map_err(|error| Outage(format!("cannot read {}: {error:#}", settings.topic)))
    }

    /// In messages, as of the last survey.
    pub fn lag(&self, bookmark: &Bookmark) -> u64 {
        let Some(survey) = self.outlook.borrow().survey.clone() else { return 0 };
        let offsets = if bookmark.offsets.is_empty() { &survey.starts } else { &bookmark.offsets };
        let lags = survey.extents.iter().map(|(partition, extent)| {
            let next = offsets.get(partition).map_or(extent.start, |&next| next.max(extent.start));
            let emptied = self.lanes.get(partition).filter(|lane| lane.ahead.is_empty());
            (extent.end - emptied.map_or(next, |lane| next.max(lane.drained_to))).max(0) as u64
        });
        lags.sum()
    }

    /// Moves the bookmark over what it returns. `None` if it must wait.
    pub fn read(&mut self, bookmark: &mut Bookmark) -> Result<Option<Haul>, Outage> {
        let (Outlook { survey, trouble }, mut haul) = (self.outlook.borrow().clone(), Haul::default());
        if let Some(survey) =
            survey.filter(|new| !self.survey.as_ref().is_some_and(|old| Arc::ptr_eq(old, new)))
        {
            let has_moved = bookmark.fit(&self.settings.topic, &survey, &mut haul);
            (self.survey, self.failure) = (Some(survey), None);
            if has_moved {
                self.disconnect();
                return Ok(Some(haul));
            }
        }
        if let Some(cause) = trouble.as_ref().or(self.failure.as_ref()) {
            self.awaited = None;
            return Err(self.outage(cause));
        }
        let (Some(survey), before) = (self.survey.clone(), bookmark.read) else { return Ok(None) };
        if let Err(error) = self.merge(bookmark, &survey, &mut haul) {
            self.failure = Some(format!("{error:#}"));
            self.disconnect();
        }
        if let Some((partition, _)) = self.awaited.filter(|(_, since)| since.elapsed() > PATIENCE) {
            return Err(self.outage(&format!("the brokers do not deliver partition {partition}")));
        }
        Ok((bookmark.read > before || self.failure.is_some()).then_some(haul))
    }

    fn outage(&self, cause: &str) -> Outage {
        Outage(format!("cannot read {} on {}: {cause}", self.settings.topic, self.connection))
    }

    fn disconnect(&mut self) {
        self.lanes.clear();
        self.fetcher = None;
    }

    fn merge(&mut self, bookmark: &mut Bookmark, survey: &Survey, haul: &mut Haul) -> Result<()> {
        let Reader { settings, connection, decoder, lanes, fetcher, awaited, .. } = self;
        let since = awaited.take().map_or_else(Instant::now, |(_, since)| since);
        if let Some(fetcher) = fetcher {
            fetcher.tend()?;
        } else {
            let (started, queues) = Fetcher::start(connection, &settings.topic, &bookmark.offsets)?;
            let lane =
                |(partition, queue)| (partition, Lane { queue, ahead: VecDeque::new(), drained_to: 0 });
            (*fetcher, *lanes) = (Some(started), queues.into_iter().map(lane).collect());
        }
        let mut heads = BinaryHeap::new();
        for (&partition, lane) in lanes.iter_mut() {
            match lane.head(bookmark.offsets[&partition], survey.extents[&partition].end, decoder)? {
                Head::At(time) => heads.push(Reverse((time, partition))),
                Head::Awaited => {
                    *awaited = Some((partition, since));
                    return Ok(());
                }
                Head::Done => {}
            }
        }
        let mut messages = 0;
        while messages + haul.readings.len() < ENOUGH
            && let Some(Reverse((_, partition))) = heads.pop()
            && let Some(lane) = lanes.get_mut(&partition)
            && let Some(message) = lane.ahead.pop_front()
        {
            let is_wanted = !bookmark.is_before_start(partition, &message);
            let Message { offset, received, decoded } = message;
            let mut decoded = if is_wanted { decoded } else { Decoded::default() };
            haul.readings.append(&mut decoded.readings);
            haul.received = received;
            if let Some(cause) = decoded.fault {
                let cause = format!("{}, partition {partition}, offset {offset}: {cause}", settings.topic);
                haul.lost.push(("unreadable", 1, cause));
            }
            bookmark.offsets.insert(partition, offset + 1);
            (bookmark.read, messages) = (bookmark.read + 1, messages + 1);
            match lane.head(offset + 1, survey.extents[&partition].end, decoder)? {
                Head::At(time) => heads.push(Reverse((time, partition))),
                Head::Awaited => break,
                Head::Done => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_follow_partitions_that_are_added_trimmed_or_made_anew() {
        let (mut bookmark, mut haul) = (Bookmark::default(), Haul::default());
        let mut fit = |cluster: &str, extents: &[(i64, i64)]| {
            let extents = (0..).zip(extents.iter().map(|&(start, end)| start..end)).collect();
            let survey = Survey { cluster: Some(cluster.into()), extents, starts: [(0, 7)].into() };
            (bookmark.fit("t", &survey, &mut haul), bookmark.offsets.values().copied().collect::<Vec<_>>())
        };
        assert_eq!(fit("a", &[(0, 9)]), (true, vec![7]));
        assert_eq!(fit("a", &[(0, 20)]), (false, vec![7]));
        assert_eq!(fit("a", &[(0, 20), (0, 5)]), (true, vec![7, 0]));
        assert_eq!(fit("a", &[(10, 20), (0, 5)]), (true, vec![10, 0]));
        assert_eq!(fit("b", &[(0, 30)]), (true, vec![7]));
        assert_eq!(fit("b", &[(0, 2)]), (true, vec![0]));
        assert_eq!(haul.lost, [("expired", 3, "t, partition 0: offsets 7 to 9 were deleted unread".into())]);
    }
}
