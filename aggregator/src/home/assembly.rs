//! Joins what the partitions found in one frame, so that a cluster's correlator sees what a single node's would.
//!
//! Home gets each frame's [`Cover`] from the agent's session, in order, and a [`Part`] from each partition
//! that the cover names. A frame passes once it is whole and those before it have, or once it is overdue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::delivery::Ledger;
use wattmesh_protocol::{BatchId, Key, MINUTE, Millis};

use crate::detection::Word;
use crate::layout::PartitionSet;

/// How long alerts wait for a partition that is away: longer than an agent waits before it sends a frame again.
const LATENESS: Millis = 2 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameId {
    /// Its first batch, which is the same whenever it is sent again.
    Batch(Key, BatchId),
    /// It has no batch: its session, and its number there.
    Pulse(u64, u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cover {
    pub id: FrameId,
    pub session: u64,
    pub awaited: PartitionSet,
}

/// What came of one command in one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// Each partition counts its own.
    pub number: u64,
    /// `None` if it may concern any agent's meters.
    pub agent: Option<Arc<str>>,
    pub frame: Option<FrameId>,
    pub words: Vec<Word>,
    /// Of the partition's log, after the command.
    pub end: Cursor,
}

/// Parts that pass together.
#[derive(Debug, Default)]
pub struct Joined {
    /// What is new in each partition's log.
    pub stretches: Vec<(u8, Range<Cursor>)>,
    pub words: Vec<Word>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Assembly {
    lines: BTreeMap<Arc<str>, Line>,
    /// The lines that hold something.
    waiting: BTreeSet<Arc<str>>,
    partitions: BTreeMap<u8, Progress>,
    /// It runs only while something waits and the log can be written.
    clock: Millis,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Progress {
    next_part: u64,
    passed: Cursor,
}

/// One agent's frames. Each cover and part has the time at which it is overdue.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Line {
    covered: Ledger,
    session: u64,
    last_pulse: Option<u64>,
    /// All that its frames have gone to.
    reach: PartitionSet,
    covers: VecDeque<(Cover, Millis)>,
    parts: BTreeMap<u8, VecDeque<(Part, Millis)>>,
}

type Group = Vec<(u8, Part)>;

impl Assembly {
    pub fn cover(&mut self, agent: &Arc<str>, cover: Cover) -> Vec<Joined> {
        self.lines.entry(agent.clone()).or_default().cover(cover, self.clock + LATENESS);
        self.release(agent, self.clock)
    }

    /// A part that it has had before changes nothing.
    pub fn part(&mut self, partition: u8, part: Part) -> Vec<Joined> {
        let progress = self.partitions.entry(partition).or_default();
        if part.number < progress.next_part {
            return Vec::new();
        }
        progress.next_part = part.number + 1;
        let Some(agent) = part.agent.clone() else {
            // It must not overtake an earlier revision of any alert.
            let mut passed = self.release_all(Millis::MAX);
            passed.push(self.join(vec![(partition, part)]));
            return passed;
        };
        // An order does not wait for the last frames of an agent that has gone.
        let now = if part.frame.is_some() { self.clock } else { Millis::MAX };
        let line = self.lines.entry(agent.clone()).or_default();
        line.parts.entry(partition).or_default().push_back((part, self.clock + LATENESS));
        self.release(&agent, now)
    }

    pub fn wait(&mut self, time: Millis) -> Vec<Joined> {
        self.clock += time;
        self.release_all(self.clock)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The partitions that may have series of the agent.
    pub fn reach(&self, agent: &str) -> PartitionSet {
        self.lines.get(agent).map(|line| line.reach).unwrap_or_default()
    }

    fn release_all(&mut self, now: Millis) -> Vec<Joined> {
        self.waiting.clone().iter().flat_map(|agent| self.release(agent, now)).collect()
    }

    fn release(&mut self, agent: &Arc<str>, now: Millis) -> Vec<Joined> {
        let line = self.lines.entry(agent.clone()).or_default();
        let groups: Vec<_> = std::iter::from_fn(|| line.next(now)).collect();
        line.parts.retain(|_, parts| !parts.is_empty());
        if line.covers.is_empty() && line.parts.is_empty() {
            self.waiting.remove(agent);
        } else {
            self.waiting.insert(agent.clone());
        }
        groups.into_iter().map(|group| self.join(group)).collect()
    }

    fn join(&mut self, group: Group) -> Joined {
        let mut joined = Joined::default();
        for (partition, Part { words, end, .. }) in group {
            let passed = &mut self.partitions.entry(partition).or_default().passed;
            if end > *passed {
                joined.stretches.push((partition, std::mem::replace(passed, end)..end));
            }
            for word in words {
                match joined.words.iter_mut().find(|other| other.sender == word.sender) {
                    Some(other) => {
                        let Word { sender: _, testimony, clashes, accounts, ahead } = word;
                        other.testimony.join(testimony);
                        other.clashes.extend(clashes);
                        other.accounts.extend(accounts);
                        other.ahead.extend(ahead);
                    }
                    None => joined.words.push(word),
                }
            }
        }
        // A frame's readings come before the look for series that are overdue.
        joined.words.sort_by_key(|word| word.sender.is_none());
        joined
    }
}

impl Line {
    fn cover(&mut self, cover: Cover, due: Millis) {
        if cover.session != self.session {
            (self.session, self.last_pulse) = (cover.session, None);
            // Unlike batches, the old session's pulses will not be sent again.
            self.covers.retain(|(cover, _)| matches!(cover.id, FrameId::Batch(..)));
        }
        self.reach = self.reach.with(cover.awaited);
        if let Some((earlier, _)) = self.covers.iter_mut().find(|(earlier, _)| earlier.id == cover.id) {
            *earlier = cover;
        } else if !self.has_had(cover.id) {
            match cover.id {
                FrameId::Batch(key, batch) => self.covered.record(key, batch),
                FrameId::Pulse(_, number) => self.last_pulse = Some(number),
            }
            self.covers.push_back((cover, due));
        }
    }

    fn has_had(&self, id: FrameId) -> bool {
        match id {
            FrameId::Batch(key, batch) => self.covered.has(key, batch),
            FrameId::Pulse(session, number) => session == self.session && Some(number) <= self.last_pulse,
        }
    }

    /// The next parts to pass. Those of one partition keep their order.
    fn next(&mut self, now: Millis) -> Option<Group> {
        let first = self.covers.front().copied();
        let place = |parts: &VecDeque<(Part, Millis)>| {
            parts
                .iter()
                .position(|(part, _)| part.frame.is_some() && part.frame == first.map(|(cover, _)| cover.id))
        };
        let is_claimed = |id| !self.has_had(id) || self.covers.iter().any(|(cover, _)| cover.id == id);
        let goes_alone = |parts: &VecDeque<(Part, Millis)>| match (place(parts), parts.front()) {
            (Some(place), _) => place > 0,
            (None, Some((part, due))) => {
                !part.frame.is_some_and(is_claimed) || (first.is_none() && *due <= now)
            }
            (None, None) => false,
        };
        if let Some(&partition) =
            self.parts.iter().find(|(_, parts)| goes_alone(parts)).map(|(number, _)| number)
        {
            return Some(vec![(partition, self.parts.get_mut(&partition)?.pop_front()?.0)]);
        }
        let (cover, due) = first?;
        let is_whole =
            cover.awaited.iter().all(|partition| self.parts.get(&partition).and_then(place).is_some());
        self.covers.pop_front_if(|_| is_whole || due <= now)?;
        let take = |(&partition, parts): (&u8, &mut VecDeque<(Part, Millis)>)| {
            Some((partition, parts.pop_front_if(|(part, _)| part.frame == Some(cover.id))?.0))
        };
        Some(self.parts.iter_mut().filter_map(take).collect())
    }
}

#[cfg(test)]
mod tests {
    use wattmesh_protocol::{Alert, AlertKind, Scope, StreamId};

    use super::*;

    enum Message {
        Cover(Cover),
        Part(u8, Part),
    }

    fn batch(sequence: u64) -> FrameId {
        FrameId::Batch(Key(0), BatchId { stream: StreamId(1), sequence })
    }

    /// A part's end tells which frame it is of.
    fn part(number: usize, id: FrameId, frame: u64) -> Part {
        let end = Cursor { offset: frame + 1, items: 0 };
        Part { number: number as u64, agent: Some("a".into()), frame: Some(id), words: Vec::new(), end }
    }

    fn frames(passed: Vec<Joined>) -> Vec<Vec<(u8, u64)>> {
        let ends = |joined: Joined| {
            joined.stretches.iter().map(|(number, new)| (*number, new.end.offset - 1)).collect()
        };
        passed.into_iter().filter(|joined| !joined.stretches.is_empty()).map(ends).collect()
    }

    #[test]
    fn frames_pass_whole_and_in_order_however_their_parts_are_delayed_repeated_or_resent() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut spread =
                |_| (1..=4).filter(|_| random.bool()).chain([5]).skip(seed as usize % 2).collect();
            let sets: Vec<PartitionSet> = (0..12).map(&mut spread).collect();
            // The first session breaks off, at another frame for each receiver, and the second goes back.
            let resumed = random.u64(..8);
            let mut queues: Vec<VecDeque<Message>> = Vec::new();
            for receiver in 0..=5 {
                let sent = (0..random.u64(resumed..12)).map(|frame| (1, frame));
                let mut queue = VecDeque::new();
                for (session, frame) in sent.chain((resumed..12).map(|frame| (2, frame))) {
                    let (id, awaited) = (batch(frame), sets[frame as usize]);
                    if receiver == 0 {
                        queue.push_back(Message::Cover(Cover { id, session, awaited }));
                    } else if awaited.has(receiver) {
                        queue.push_back(Message::Part(receiver, part(queue.len(), id, frame)));
                    }
                }
                queues.push(queue);
            }
            let (mut assembly, mut passed) = (Assembly::default(), Vec::new());
            while queues.iter().any(|queue| !queue.is_empty()) {
                let Some(message) = queues[random.usize(..=5)].pop_front() else { continue };
                for _ in 0..random.u8(1..=2) {
                    passed.extend(match &message {
                        Message::Cover(cover) => assembly.cover(&"a".into(), *cover),
                        Message::Part(partition, part) => assembly.part(*partition, part.clone()),
                    });
                }
            }
            let whole = sets
                .iter()
                .zip(0..)
                .map(|(set, frame)| set.iter().map(|one| (one, frame)).collect::<Vec<_>>());
            let whole: Vec<_> = whole.filter(|parts| !parts.is_empty()).collect();
            assert_eq!(frames(passed), whole, "seed {seed}");
            assert!(!assembly.is_waiting(), "seed {seed}");
        }
    }

    #[test]
    fn alerts_that_were_sent_ahead_pass_from_every_partition() {
        let (mut assembly, id) = (Assembly::default(), FrameId::Pulse(1, 0));
        assembly.cover(&"a".into(), Cover { id, session: 1, awaited: [1, 2].into_iter().collect() });
        let spike = |meter: &str| {
            Alert::warning(AlertKind::Spike, Scope::Meter(meter.into()), "power", 0, String::new())
        };
        let passed = [(1, "flat"), (2, "shed")].into_iter().flat_map(|(partition, meter)| {
            let words = vec![Word { ahead: vec![spike(meter)], ..Word::default() }];
            assembly.part(partition, Part { words, ..part(0, id, 0) })
        });
        let ahead: Vec<_> = passed.flat_map(|joined| joined.words).flat_map(|word| word.ahead).collect();
        assert_eq!(ahead, ["flat", "shed"].map(spike));
    }

    #[test]
    fn a_partition_that_is_away_holds_up_the_others_only_so_long() {
        let (mut assembly, awaited) = (Assembly::default(), [1, 2].into_iter().collect());
        assembly.cover(&"a".into(), Cover { id: batch(0), session: 1, awaited });
        assert!(assembly.part(1, part(0, batch(0), 0)).is_empty() && assembly.wait(LATENESS - 1).is_empty());
        assert_eq!(frames(assembly.wait(1)), [[(1, 0)]]);
        assert_eq!(frames(assembly.part(2, part(0, batch(0), 0))), [[(2, 0)]]);
    }

    #[test]
    fn an_order_passes_at_once_and_after_what_came_before_it() {
        let mut assembly = Assembly::default();
        assert!(assembly.part(1, part(0, batch(0), 0)).is_empty());
        let order = Part { frame: None, ..part(1, batch(1), 1) };
        assert_eq!(frames(assembly.part(1, order)), [[(1, 0)], [(1, 1)]]);
    }

    #[test]
    fn the_pulse_of_a_session_that_has_ended_holds_up_nothing() {
        let (mut assembly, awaited) = (Assembly::default(), [1].into_iter().collect());
        assembly.cover(&"a".into(), Cover { id: FrameId::Pulse(1, 0), session: 1, awaited });
        assembly.cover(&"a".into(), Cover { id: batch(0), session: 2, awaited });
        assert_eq!(frames(assembly.part(1, part(0, batch(0), 0))), [[(1, 0)]]);
    }
}
