//! Two ends on a model device, which takes each step at a time that a seed chooses.

use fastrand::Rng;

use super::*;

#[derive(Default)]
struct End {
    flow: Flow,
    memory: Vec<u8>,
    text: Vec<u8>,
    written: usize,
    read: Vec<u8>,
    receives: VecDeque<usize>,
    /// Each with whether it ends its batch.
    sends: VecDeque<(Message, bool)>,
    /// Batches that are posted and not reported yet, by size.
    batches: VecDeque<usize>,
    /// `None` reports a batch of sends.
    completions: VecDeque<Option<Message>>,
}

const STEPS: usize = 5;
const READ: usize = 1;

impl End {
    fn new(text: &[u8]) -> End {
        let mut end = End { memory: vec![0; MEMORY], text: text.into(), ..End::default() };
        end.post();
        end
    }

    /// Each step says whether it did anything.
    fn step(&mut self, step: usize, most: usize, peer: &mut End) -> bool {
        match step {
            0 => self.write(most),
            READ => self.read(most),
            2 => self.post(),
            3 => self.transmit(peer),
            _ => self.reap(),
        }
    }

    fn write(&mut self, most: usize) -> bool {
        let (rest, room) = (&self.text[self.written..], self.flow.room());
        if rest.is_empty() {
            let was_open = self.flow.is_open();
            self.flow.finish();
            return was_open;
        }
        let length = rest.len().min(room.len()).min(most);
        self.memory[room][..length].copy_from_slice(&rest[..length]);
        self.flow.wrote(length);
        self.written += length;
        length > 0
    }

    fn read(&mut self, most: usize) -> bool {
        let Some(bytes) = self.flow.readable() else { return false };
        let length = bytes.len().min(most);
        self.read.extend_from_slice(&self.memory[bytes][..length]);
        self.flow.read(length);
        true
    }

    fn post(&mut self) -> bool {
        let Batch { receives, sends } = self.flow.batch();
        let count = sends.len();
        self.receives.extend(&receives);
        self.sends.extend(sends.into_iter().zip(1..).map(|(send, number)| (send, number == count)));
        self.batches.extend((count > 0).then_some(count));
        assert!(self.receives.len() <= DEPTH && self.batches.iter().sum::<usize>() <= DEPTH);
        count + receives.len() > 0
    }

    /// Memory is read only now, so a slot that was reused too soon spoils the text.
    fn transmit(&mut self, peer: &mut End) -> bool {
        let Some((Message { header, bytes }, is_last)) = self.sends.pop_front() else { return false };
        let slot = peer.receives.pop_front().expect("the receiver was not ready");
        peer.memory[slot..slot + SLOT][..bytes.len()].copy_from_slice(&self.memory[bytes.clone()]);
        peer.completions.push_back(Some(Message { header, bytes: slot..slot + bytes.len() }));
        self.completions.extend(is_last.then_some(None));
        true
    }

    fn reap(&mut self) -> bool {
        match self.completions.pop_front() {
            Some(Some(message)) => self.flow.received(message).unwrap(),
            Some(None) => {
                self.batches.pop_front();
                self.flow.sent();
            }
            None => return false,
        }
        true
    }
}

/// Takes the allowed steps of either end until none does anything, some far more often than others.
fn settle(rng: &mut Rng, [one, two]: &mut [End; 2], most: usize, is_allowed: impl Fn(usize) -> bool) {
    let steps: Vec<_> = (0..2 * STEPS).filter(|&step| is_allowed(step)).collect();
    let mut take = |step, most| {
        if step < STEPS { one.step(step, most, two) } else { two.step(step - STEPS, most, one) }
    };
    for _ in 0..100_000 {
        let favoured: Vec<_> = steps.iter().filter(|_| rng.u8(..4) > 0).collect();
        for _ in 0..rng.usize(..1000).min(1000 * favoured.len()) {
            take(*favoured[rng.usize(..favoured.len())], rng.usize(1..=most));
        }
        if !steps.iter().any(|&step| take(step, most)) {
            return;
        }
    }
    panic!("the ends never came to rest");
}

#[test]
fn both_streams_arrive_whole_in_any_order_of_events_and_a_stalled_reader_holds_up_only_its_own() {
    let mut noise = vec![0; 4 * RING];
    Rng::with_seed(0).fill(&mut noise);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let most = [10, SLOT, 4 * SLOT][rng.usize(..3)];
        let mut ends = [0, 1].map(|start| {
            let length = if rng.u8(..4) == 0 { 0 } else { rng.usize(..(300 * most).min(noise.len())) };
            End::new(&noise[start..][..length])
        });
        if rng.bool() {
            settle(&mut rng, &mut ends, most, |step| step != READ);
            assert!(ends[1].read == ends[0].text, "seed {seed}");
            assert!(ends[1].written <= 2 * RING, "seed {seed}");
        }
        settle(&mut rng, &mut ends, most, |_| true);
        for (end, peer) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            assert!(end.read == peer.text, "seed {seed}");
            assert!(end.flow.is_delivered() && end.flow.has_input_ended(), "seed {seed}");
        }
    }
}

/// Chance seldom gets this far.
#[test]
fn an_end_that_has_stopped_has_a_slot_for_a_whole_window_and_every_note() {
    let [mut stopped, mut busy] = [0, 1].map(|byte| End::new(&vec![byte; RING]));
    stopped.write(RING);
    stopped.post();
    while stopped.transmit(&mut busy) {}
    while (0..STEPS).rev().any(|step| busy.step(step, SLOT, &mut stopped)) {}
    assert_eq!(stopped.completions.iter().flatten().count(), DEPTH);
}

#[test]
fn a_peer_that_breaks_the_rules_is_an_error() {
    let message = |header, length| Message { header, bytes: RING..RING + length };
    assert!(Flow::default().received(message(1, 0)).is_err(), "a credit that was never spent");

    let mut flow = Flow::default();
    flow.received(message(END, 0)).unwrap();
    assert!(flow.received(message(0, 1)).is_err(), "bytes after the end");

    let mut flow = Flow::default();
    (0..WINDOW).for_each(|_| flow.received(message(0, 1)).unwrap());
    assert!(flow.received(message(0, 1)).is_err(), "bytes with no credit");
}
