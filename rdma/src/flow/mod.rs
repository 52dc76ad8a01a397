//! Flow control, and who owns which buffer. No I/O.
//!
//! Each end has one block of memory: a ring of slots to send from, then slots to receive into. A message
//! with bytes costs one credit, which comes back in the header of any later message once it is read.
//!
//! A **note** has no bytes and costs nothing, so credits never wait for credits. One is sent only to
//! return half the window or to end the stream. Credits cannot be spent before their note is seen, so
//! at most three notes are ever unseen, and three spare slots take them.
//!
//! Carry out each [`Flow::batch`], receives first, and report with [`Flow::sent`] and [`Flow::received`].

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

/// Both ends must agree on these three: a change needs a new version.
pub const SLOT: usize = 16 << 10;
const WINDOW: usize = 32;
const SPARE: usize = 3;

/// The most requests on either queue.
pub const DEPTH: usize = WINDOW + SPARE;
const RING: usize = WINDOW * SLOT;
pub const MEMORY: usize = RING + DEPTH * SLOT;

/// In a header. Its other bits count the credits that it returns.
const END: u32 = 1 << 31;

#[derive(Default)]
pub struct Batch {
    /// Where each slot starts.
    pub receives: Vec<usize>,
    pub sends: Vec<Message>,
}

pub struct Message {
    pub header: u32,
    pub bytes: Range<usize>,
}

/// Sends that the device has not finished.
#[derive(Clone, Copy, Default)]
struct Load {
    slots: usize,
    messages: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Output {
    Open,
    Ending,
    Ended,
}

pub struct Flow {
    credits: usize,
    /// Written and not yet sent. It starts at a slot, and wraps around the ring.
    staged: Range<usize>,
    batches: VecDeque<Load>,
    load: Load,
    output: Output,
    unread: VecDeque<Range<usize>>,
    vacant: Vec<usize>,
    owed: usize,
    has_input_ended: bool,
}

impl Default for Flow {
    fn default() -> Flow {
        Flow {
            credits: WINDOW,
            staged: 0..0,
            batches: VecDeque::new(),
            load: Load::default(),
            output: Output::Open,
            unread: VecDeque::new(),
            vacant: (RING..MEMORY).step_by(SLOT).collect(),
            owed: 0,
            has_input_ended: false,
        }
    }
}

impl Flow {
    /// Where the next bytes may be written, which the device does not touch. Empty if all is taken.
    pub fn room(&self) -> Range<usize> {
        let (start, free) = (self.staged.end % RING, RING - self.load.slots * SLOT - self.staged.len());
        start..RING.min(start + free)
    }

    pub fn wrote(&mut self, length: usize) {
        assert!(length <= self.room().len() && self.is_open());
        self.staged.end += length;
    }

    /// Ends the stream after what has been written.
    pub fn finish(&mut self) {
        if self.is_open() {
            self.output = Output::Ending;
        }
    }

    pub fn is_open(&self) -> bool {
        self.output == Output::Open
    }

    /// Whether the peer's device has the whole stream and its end.
    pub fn is_delivered(&self) -> bool {
        self.output == Output::Ended && self.batches.is_empty()
    }

    /// The next bytes to read, which the device does not touch.
    pub fn readable(&self) -> Option<Range<usize>> {
        self.unread.front().cloned()
    }

    pub fn read(&mut self, length: usize) {
        let bytes = &mut self.unread[0];
        assert!(length <= bytes.len());
        if length < bytes.len() {
            bytes.start += length;
        } else {
            self.vacant.push(bytes.start - bytes.start % SLOT);
            self.unread.pop_front();
            self.owed += 1;
        }
    }

    /// Whether nothing will follow what is readable.
    pub fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }

    /// Whether to post now. Waiting for a larger batch would leave the peer idle.
    pub fn is_ripe(&self) -> bool {
        self.owes_a_note() || self.staged.len() >= RING / 4
    }

    fn owes_a_note(&self) -> bool {
        self.owed >= WINDOW / 2
    }

    /// All that can be posted now.
    pub fn batch(&mut self) -> Batch {
        let (mut sends, mut slots) = (Vec::new(), 0);
        while self.load.messages + sends.len() < DEPTH {
            let (mut bytes, mut end) = (0..0, 0);
            if !self.staged.is_empty() && self.credits > 0 {
                bytes = self.take_slot();
                slots += 1;
            } else if self.staged.is_empty() && self.output == Output::Ending {
                (self.output, end) = (Output::Ended, END);
            } else if !self.owes_a_note() {
                break;
            }
            sends.push(Message { header: end | std::mem::take(&mut self.owed) as u32, bytes });
        }
        if !sends.is_empty() {
            self.batches.push_back(Load { slots, messages: sends.len() });
            self.load.slots += slots;
            self.load.messages += sends.len();
        }
        Batch { receives: std::mem::take(&mut self.vacant), sends }
    }

    fn take_slot(&mut self) -> Range<usize> {
        let (start, length) = (self.staged.start, self.staged.len().min(SLOT));
        let next = (start + SLOT) % RING;
        self.staged = next..next + self.staged.len() - length;
        self.credits -= 1;
        start..start + length
    }

    /// The device has finished the sends of the oldest batch that had any.
    pub fn sent(&mut self) {
        let done = self.batches.pop_front().expect("a batch was posted");
        self.load.slots -= done.slots;
        self.load.messages -= done.messages;
    }

    /// A message has landed, at the start of a slot that was posted.
    pub fn received(&mut self, Message { header, bytes }: Message) -> io::Result<()> {
        let credits = (header & !END) as usize;
        let was_allowed = self.unread.len() + self.owed < WINDOW && !self.has_input_ended;
        if credits > WINDOW - self.credits || !(bytes.is_empty() || was_allowed) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the peer broke RDMA flow control"));
        }
        self.credits += credits;
        self.has_input_ended |= header & END != 0;
        if bytes.is_empty() {
            self.vacant.push(bytes.start);
        } else {
            self.unread.push_back(bytes);
        }
        Ok(())
    }
}
