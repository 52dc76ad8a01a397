//! The thread that serves one destination of one plan.
//!
//! Its checkpoint holds its place, its stages, what waits to be sent and how long its file was, all as of
//! one moment. So a restart sends again only what came after that, and first cuts it out of a file.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::{info, warn};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use wattmesh_node::disk::{Cursor, snapshot};
use wattmesh_node::metrics::Counter;
use wattmesh_node::{Backoff, clock};
use wattmesh_protocol::timestamp;

use super::Surroundings;
use super::book::FeedId;
use super::flow::Losses;
use super::follower::Follower;
use super::orders::{Orders, Progress, Tally};
use super::source::Source;
use super::topic::Outage;
use super::types::LastError;
use crate::destinations::{Failure, Mark, Shortfall, Sink};
use crate::hub::{RETRY_AFTER, Unavailable};
use crate::partition::bulletin::Ends;

const CHECKPOINT_VERSION: u8 = 1;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A feed that is stopped or removed first finishes a backlog up to this size. With more it halts at once.
const FINISHES: u64 = 1 << 18;

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    follower: Follower,
    tally: Tally,
    mark: Option<Mark>,
}

pub struct Feed {
    state: Checkpoint,
    checkpoint_file: PathBuf,
    /// `None` while the last checkpoint is up to date.
    checkpoint_due: Option<Instant>,
    checkpoint_took: Duration,
    /// The follower's mark at the last checkpoint that the feed's next node would find.
    saved: (u64, Cursor),
    orders: Orders,
    source: Source,
    /// A partition or a topic that it must read is away.
    is_stalled: bool,
    around: Arc<Surroundings>,
    sink: Option<Box<dyn Sink>>,
    /// Halved by each refusal, to find what is refused and deliver the rest.
    load_limit: usize,
    backoff: Backoff,
    /// `Some` after a failure.
    retry_at: Option<Instant>,
    reminded: Option<Instant>,
    is_flushed: bool,
    pub progress: watch::Sender<Progress>,
}

impl Feed {
    /// Resumes from its checkpoint, if it has one.
    pub fn open(id: FeedId, orders: Orders, around: Arc<Surroundings>, source: Source) -> Result<Feed> {
        let checkpoint_file = around.checkpoint_file(id);
        let fresh =
            || Checkpoint { follower: Follower::new(id, &orders.plan), tally: Tally::default(), mark: None };
        let mut state = snapshot::load(&checkpoint_file, CHECKPOINT_VERSION)?.unwrap_or_else(fresh);
        state.follower.stay_within(*around.ends.borrow());
        if let Some(Err(error)) = state.mark.as_ref().map(Mark::roll_back) {
            warn!("{}: cannot cut its file back, so some lines may come twice: {error}", orders.title());
        }
        let mut feed = Feed {
            saved: state.follower.mark(),
            state,
            checkpoint_file,
            checkpoint_due: None,
            checkpoint_took: Duration::ZERO,
            orders,
            source,
            is_stalled: false,
            around,
            sink: None,
            load_limit: usize::MAX,
            backoff: Backoff::up_to(LONGEST_PAUSE),
            retry_at: None,
            reminded: None,
            is_flushed: false,
            progress: watch::Sender::default(),
        };
        feed.close()?;
        feed.report();
        Ok(feed)
    }

    /// Its thread must be unparked when the orders or the ends of the logs change.
    pub fn run(mut self, mut orders: watch::Receiver<Orders>) -> Result<()> {
        loop {
            // In this order, since a change is announced before the logs grow past its place.
            let (ends, is_ending) = (*self.around.ends.borrow(), orders.has_changed().is_err());
            let latest = orders.borrow_and_update().clone();
            self.obey(latest)?;
            if is_ending && self.orders.removed_at.is_none() {
                return self.close().and_then(|()| self.checkpoint_by(None));
            }
            let is_idle = self.step_or_stall(ends)?;
            if let Some(end) = self.orders.removed_at.filter(|_| is_idle || is_ending) {
                return self.retire(end);
            }
            self.checkpoint_by(Some(Instant::now()))?;
            self.report();
            if is_idle {
                let read_again = self.is_stalled.then(|| Instant::now() + RETRY_AFTER);
                let wake = self.retry_at.or(read_again).or(self.reminder_due());
                let wake = [wake, self.checkpoint_due, self.state.follower.wake_at.take()]
                    .into_iter()
                    .flatten()
                    .min();
                thread::park_timeout(
                    wake.map_or(LONGEST_PAUSE, |wake| wake.saturating_duration_since(Instant::now())),
                );
            }
        }
    }

    fn obey(&mut self, orders: Orders) -> Result<()> {
        if orders.kind() != self.orders.kind() {
            self.close()?;
            self.backoff.reset();
            (self.retry_at, self.reminded) = (None, None);
        }
        self.is_flushed &= orders.plan.stopped_at == self.orders.plan.stopped_at;
        self.orders = orders;
        Ok(())
    }

    fn step_or_stall(&mut self, ends: Ends) -> Result<bool> {
        let before = self.state.follower.coordinator.traffic;
        let stepped = self.step(ends);
        self.around.count_traffic(before, self.state.follower.coordinator.traffic);
        self.is_stalled = stepped.is_err();
        match stepped {
            Err(error) if error.is::<Unavailable>() || error.is::<Outage>() => {
                self.note_error(error.to_string(), "it will be read later");
                Ok(true)
            }
            stepped => stepped,
        }
    }

    /// Sends one load or reads a stretch of the log, and says whether it must now wait.
    fn step(&mut self, ends: Ends) -> Result<bool> {
        let (follower, course) = (&mut self.state.follower, self.orders.course());
        let halt = self.orders.plan.stopped_at.or(self.orders.removed_at).map(|halt| halt.earliest(ends));
        follower.watch_topic(course, &self.around.site)?;
        if follower.flow.waiting() > 0 {
            if self.retry_at.is_some_and(|retry| Instant::now() < retry) {
                return Ok(true);
            }
            self.send()?;
        } else if halt.is_some_and(|halt| follower.unread(course, halt) > FINISHES)
            || follower.advance(
                course,
                &mut self.source,
                halt.unwrap_or(ends),
                halt.is_some(),
                clock::wall(),
            )?
        {
            if halt.is_some() && !self.is_flushed {
                follower.flow.flush(course.terms(follower.revision));
                self.is_flushed = true;
            } else if self.reminder_due().is_some_and(|due| due <= Instant::now()) {
                self.state.follower.flow.remind();
                self.reminded = Some(Instant::now());
            } else {
                return Ok(true);
            }
        }
        let Losses { counts, cause } = std::mem::take(&mut self.state.follower.flow.losses);
        counts.into_iter().for_each(|(reason, count)| self.count_dropped(reason, count));
        if let Some(cause) = cause {
            self.note_error(cause, "it is dropped");
        }
        // A large state is saved less often.
        self.checkpoint_due.get_or_insert(Instant::now() + CHECKPOINT_EVERY.max(20 * self.checkpoint_took));
        Ok(false)
    }

    fn reminder_due(&self) -> Option<Instant> {
        let is_running = self.orders.plan.stopped_at.is_none() && self.orders.removed_at.is_none();
        let every = self.orders.kind().reminders().filter(|_| is_running)?;
        Some(self.reminded.map_or(self.around.started, |last| last + every))
    }

    fn send(&mut self) -> Result<()> {
        if self.sink.as_ref().is_some_and(|sink| sink.is_stale()) {
            self.close()?;
        }
        let mut sink = match self.sink.take().map_or_else(|| self.orders.kind().open(&self.around.site), Ok) {
            Ok(sink) => sink,
            Err(error) => return self.pause(format!("{error:#}"), None),
        };
        if self.state.mark.is_none() && sink.mark().is_some() {
            self.state.mark = sink.mark();
            self.checkpoint()?;
        }
        let flow = &mut self.state.follower.flow;
        let count = flow.waiting().min(sink.capacity()).min(self.load_limit);
        let outcome = sink.send(flow.load(count));
        self.state.mark = sink.mark();
        self.sink = Some(sink);
        match outcome {
            Ok(shortfall) => self.settle(count, shortfall),
            Err(Failure::Never(_)) if count > 1 => self.load_limit = count / 2,
            Err(Failure::Never(cause)) => self.settle(1, Shortfall { unfit: 0, refused: Some((1, cause)) }),
            Err(Failure::Later { cause, after }) => self.pause(cause, after)?,
        }
        Ok(())
    }

    fn settle(&mut self, count: usize, Shortfall { unfit, refused }: Shortfall) {
        let mut delivered = count - unfit;
        if let Some((refused, cause)) = refused {
            delivered -= refused;
            self.count_dropped("refused", refused as u64);
            self.note_error(cause, "it is dropped");
        } else {
            self.load_limit = self.load_limit.saturating_mul(2);
        }
        self.count_dropped("unfit", unfit as u64);
        self.state.follower.flow.settle(count);
        self.state.tally.delivered += delivered as u64;
        self.around.delivered.inc_by(delivered as u64);
        self.backoff.reset();
        if self.retry_at.take().is_some() {
            info!("{} is delivering again", self.orders.title());
        }
    }

    fn pause(&mut self, cause: String, asked_for: Option<Duration>) -> Result<()> {
        self.around.failures.inc();
        self.note_error(cause, "it will be tried again");
        self.retry_at =
            Some(Instant::now() + self.backoff.after(Duration::ZERO).max(asked_for.unwrap_or_default()));
        self.close()
    }

    /// The log gets one line for a run of errors, and one a minute if they differ.
    fn note_error(&mut self, cause: String, consequence: &str) {
        let (time, last) = (timestamp(clock::wall()), &mut self.state.tally.last_error);
        let is_news = |last: &LastError| {
            last.time.as_second() / 60 != time.as_second() / 60
                && (last.cause != cause || self.retry_at.is_none())
        };
        if last.as_ref().is_none_or(is_news) {
            warn!("{}: {cause}; {consequence}", self.orders.title());
        }
        *last = Some(LastError { time, cause });
    }

    fn count_dropped(&mut self, reason: &'static str, count: u64) {
        if count > 0 {
            *self.state.tally.dropped.entry(reason.into()).or_default() += count;
            self.dropped(reason).inc_by(count);
        }
    }

    fn dropped(&self, reason: &'static str) -> Counter {
        let what = if self.orders.kind().takes_alerts() { "plan_alerts" } else { "plan_readings" };
        self.around.metrics.dropped(what, reason)
    }

    /// Gives up the right to cut a file back before it lets go of the file, which another feed may take.
    fn close(&mut self) -> Result<()> {
        if self.state.mark.take().is_some() {
            self.checkpoint()?;
        }
        self.sink = None;
        Ok(())
    }

    /// Takes the checkpoint that is due by then, or at all.
    fn checkpoint_by(&mut self, time: Option<Instant>) -> Result<()> {
        let is_due = self.checkpoint_due.is_some_and(|due| time.is_none_or(|time| due <= time));
        if is_due { self.checkpoint() } else { Ok(()) }
    }

    fn checkpoint(&mut self) -> Result<()> {
        let began = Instant::now();
        snapshot::save(&self.checkpoint_file, CHECKPOINT_VERSION, &self.state)?;
        if self.share_checkpoint() {
            self.saved = self.state.follower.mark();
        }
        (self.checkpoint_due, self.checkpoint_took) = (None, began.elapsed());
        Ok(())
    }

    /// In a cluster. Without it, the feed's next node sends more again.
    fn share_checkpoint(&self) -> bool {
        let shared =
            self.source.hub.peers.as_ref().map_or(Ok(()), |peers| peers.share(&self.checkpoint_file));
        shared.inspect_err(|error| warn!("{}: {error:#}", self.orders.title())).is_ok()
    }

    fn retire(self, end: Ends) -> Result<()> {
        let follower = &self.state.follower;
        let abandoned = follower.unread(self.orders.course(), end) + follower.flow.waiting() as u64;
        if abandoned > 0 {
            warn!("{} was removed with a backlog of {abandoned}", self.orders.title());
            self.dropped("abandoned").inc_by(abandoned);
        }
        // It may never have had one, and the next start clears away any that is left.
        let _ = std::fs::remove_file(&self.checkpoint_file);
        self.share_checkpoint();
        Ok(())
    }

    fn report(&self) {
        let Checkpoint { follower, tally, .. } = &self.state;
        let is_failing = self.retry_at.is_some() || self.is_stalled;
        self.progress.send_replace(Progress::of(
            follower,
            self.orders.course(),
            tally,
            is_failing,
            self.saved,
        ));
    }
}
