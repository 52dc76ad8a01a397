//! Settles from later lines what one line leaves open.

use super::{Content, Decoder};
use crate::error::{BadLine, Question};
use crate::lines::{Cursor, Lines};
use crate::record::Recorder;
use crate::{json, number, time};

/// A search through later lines for one that settles a question.
#[derive(Debug)]
pub(super) struct LookAhead {
    pub question: Question,
    pub asked: BadLine,
    pub cursor: Cursor,
}

impl Decoder {
    /// Whether one of the lines answers the question.
    pub(super) fn settle(&mut self, question: &mut Question, lines: &mut Lines<'_>) -> bool {
        let Recorder { learnt, hints, .. } = &mut self.recorder;
        let layout = self.layouts.first().map(|(_, layout)| layout);
        while let Some(line) = lines.next() {
            let Ok(line) = line else { continue };
            let cells = match &self.content {
                Content::Table(table) => Some(self.splitter.split_rare(line, table.separator)),
                Content::Json => json::split(line, &mut self.splitter, &mut self.keys).ok(),
                _ => None,
            };
            let is_settled = match (&mut *question, cells.zip(layout)) {
                (Question::Title(doubt), _) => {
                    self.is_title = doubt.is_title(line.bytes());
                    self.is_title.is_some()
                }
                (_, None) => false,
                (Question::DateOrder { .. }, Some((cells, layout))) => {
                    learnt.date_order = match self.content {
                        Content::Json => cells.iter().find_map(time::order_shown),
                        _ => time::order_shown(cells.get(layout.time)),
                    };
                    learnt.date_order.is_some()
                }
                (Question::Decimal, Some((cells, layout))) => {
                    learnt.decimal = number::decimal_shown(layout.value_cells(cells));
                    learnt.decimal.is_some()
                }
                (Question::Numbering(count), Some((cells, layout))) => {
                    learnt.numbering = count.add(cells.get(layout.time), cells, hints);
                    learnt.numbering.is_some()
                }
            };
            if is_settled {
                return true;
            }
        }
        false
    }

    /// Whether the question has an answer although no line gave one.
    pub(super) fn conclude(&mut self, question: &Question) -> bool {
        let Recorder { learnt, hints, .. } = &mut self.recorder;
        match question {
            Question::Title(_) => self.is_title.replace(false).is_none(),
            Question::Numbering(count) => {
                learnt.numbering = count.conclude(hints);
                learnt.numbering.is_some()
            }
            Question::DateOrder { suggested } => {
                learnt.date_order = *suggested;
                suggested.is_some()
            }
            Question::Decimal => false,
        }
    }
}
