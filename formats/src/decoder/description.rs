//! Tells the user what a decoder has made of its input.

use super::{Content, Decoder};
use crate::heading::Table;
use crate::record::Recorder;
use crate::text::listed;
use crate::{DateOrder, Decimal};

impl Decoder {
    /// How the input has been understood so far, in one line.
    pub fn description(&self) -> String {
        let Recorder { hints, meter, learnt, counters, .. } = &self.recorder;
        if let Content::Described(format) = &self.content {
            return format!("{}; {}", format.describe(), self.known.describe());
        }
        let Some(layout) = self.layout() else { return "no readings".into() };
        let mut text = match &self.content {
            Content::Table(Table { separator, header, .. }) => {
                let separator = match separator {
                    b',' => "commas",
                    b';' => "semicolons",
                    b'\t' => "tabs",
                    b' ' => "spaces",
                    _ => "bars",
                };
                let comma = if learnt.decimal == Some(Decimal::Comma) { ", decimal commas" } else { "" };
                format!(
                    "a table with {separator}{comma}{}",
                    if header.is_some() { "" } else { " and no header" }
                )
            }
            _ => "JSON lines".into(),
        };
        text += &format!("; {}", layout.describe(meter, learnt.numbering));
        text += match learnt.date_order {
            Some(DateOrder::Dmy) => ", day first",
            Some(DateOrder::Mdy) => ", month first",
            None => "",
        };
        text = match &hints.timezone {
            _ if !learnt.has_wall_times => text,
            _ if layout.utc => text + ", in UTC",
            Some(zone) => format!("{text}, in {zone}"),
            None => text + ", taken as UTC (set timezone if they are local)",
        };
        if let Content::Table(Table { unit: Some(unit), .. }) = &self.content {
            text += &format!("; the title states {unit}");
        }
        if !counters.is_empty() {
            text += &format!("; running totals: {}", listed(counters.iter().cloned()));
        }
        text + &learnt.lessons.describe()
    }
}
