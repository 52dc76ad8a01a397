//! What a decoder is saved as.

use serde::{Deserialize, Serialize};

use crate::described::Described;
use crate::heading::{Heading, Table};
use crate::lines::Cursor;
use crate::record::Learnt;
use crate::text::Encoding;

/// All that a decoder needs to resume after a restart. The default is the start of an input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub(super) cursor: Cursor,
    pub(super) encoding: Encoding,
    pub(super) content: Content,
    pub(crate) learnt: Learnt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Content {
    Undecided(Heading),
    Table(Table),
    Json,
    Described(Described),
}

impl Default for Content {
    fn default() -> Self {
        Content::Undecided(Heading::default())
    }
}

impl State {
    /// Every byte before this one is dealt with.
    pub fn offset(&self) -> u64 {
        self.cursor.offset
    }

    pub(crate) fn lines(&self) -> u64 {
        self.cursor.line
    }

    /// Whether a [`survey`](crate::survey) found that a [`Reader`](crate::Reader) must sort what follows.
    pub fn needs_sorting(&self) -> bool {
        self.learnt.lessons.needs_sorting
    }

    /// For an input that is not sorted after all, or no further.
    pub fn unsorted(mut self) -> State {
        self.learnt.lessons.needs_sorting = false;
        self
    }

    /// Whether more than a header has been read.
    pub fn is_past_header(&self) -> bool {
        !matches!(self.content, Content::Undecided(_))
    }

    /// The start of the file that replaces this one. If that has no header, this one's still applies.
    pub fn for_next_file(&self) -> State {
        let heading = match &self.content {
            Content::Table(table) => Heading::after(table),
            _ => Heading::default(),
        };
        let mut next = State { content: Content::Undecided(heading), ..State::default() };
        next.learnt.lessons = self.learnt.lessons.for_next_file();
        next
    }
}
