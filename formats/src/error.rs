//! What can go wrong with a line, and with a whole input.

use std::{fmt, io};

/// Something on a line that could not be read. Reading goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadLine {
    /// Counted from 1.
    pub line: u64,
    pub cause: String,
}

impl fmt::Display for BadLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

/// Why an input cannot be read any further.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A line has two meanings, and no later one tells which is meant.
    #[error("{0}")]
    Ambiguous(BadLine),
    #[error("{0}")]
    Unreadable(String),
}

/// Why a line was not taken.
#[derive(Debug)]
pub(crate) enum Fault {
    Bad(String),
    /// Later lines may settle the question.
    Ask(Question, String),
    /// No line of this input can be read.
    Fatal(String),
    /// The line has shown what the input is, and is to be read as that.
    Again,
}

#[derive(Debug)]
pub(crate) enum Question {
    DateOrder {
        suggested: Option<crate::DateOrder>,
    },
    Decimal,
    Numbering(Box<crate::timing::Count>),
    /// Whether a line is the first of a table, or part of the title above another.
    Title(Box<crate::heading::Doubt>),
}

impl Fault {
    pub fn into_cause(self) -> String {
        match self {
            Fault::Bad(cause) | Fault::Ask(_, cause) | Fault::Fatal(cause) => cause,
            Fault::Again => String::new(),
        }
    }
}
