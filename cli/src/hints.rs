//! The flags that say what a file does not say about itself. Each is also a key of `[[source]]`.

use std::cmp::Reverse;

use anyhow::{Result, anyhow};
use serde::Serialize;
use wattmesh_formats::Hints;

#[derive(Clone, Default, Serialize, clap::Args)]
#[command(next_help_heading = "What the files do not say")]
pub struct HintFlags {
    /// What the files are, such as csv, json or nem12 [default: as their content shows]
    #[arg(id = "input_format", long = "input-format", value_name = "FORMAT")]
    format: Option<String>,
    /// The zone of times that state none, such as America/New_York [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
    /// The meter, where no column names it [default: the file's stem]
    #[arg(long, value_name = "NAME")]
    meter: Option<String>,
    /// The channel of the only value column
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// The unit, where the header has none
    #[arg(long)]
    unit: Option<String>,
    /// Whether a value is a level, a running total, or the use in one interval
    #[arg(long, value_name = "KIND", value_parser = ["gauge", "counter", "amount"])]
    series_kind: Option<String>,
    /// Whether the day or the month comes first: dmy or mdy
    #[arg(long, value_name = "ORDER")]
    date_order: Option<String>,
    /// The decimal mark: point or comma
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// The column with the time, by name or by number from 1
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// The one column to read values from
    #[arg(long, value_name = "COLUMN")]
    value_column: Option<String>,
    /// The column with the meter's name
    #[arg(long, value_name = "COLUMN")]
    meter_column: Option<String>,
    /// The column with the channel or register
    #[arg(long, value_name = "COLUMN")]
    channel_column: Option<String>,
    /// Whether a column's time of day, or an interval's number, marks its start or its end
    #[arg(long, value_name = "END", value_parser = ["start", "end"])]
    time_marks: Option<String>,
    /// The length of the intervals that a column numbers, such as 30m
    #[arg(long, value_name = "DURATION")]
    interval: Option<String>,
    /// Keep the file's order, or sort by time [default: sort a file that is seen to need it]
    #[arg(long, value_parser = ["file", "time"])]
    order: Option<String>,
}

/// A message about a file, with the settings that it asks for spelled as flags.
pub fn with_flags(message: &impl ToString) -> String {
    let flags = <HintFlags as clap::Args>::augment_args(clap::Command::default());
    let mut flags: Vec<_> = flags.get_arguments().filter_map(clap::Arg::get_long).collect();
    // `meter_column` must not be taken for `meter`.
    flags.sort_by_key(|flag| Reverse(flag.len()));
    flags.into_iter().fold(message.to_string(), |message, flag| {
        let key = flag.replace('-', "_");
        // A plain word may be meant as one.
        let before = if key == flag { " set " } else { " " };
        message
            .replace(&format!("{before}{key}"), &format!("{before}--{flag}"))
            .replace(&format!("(set {key}"), &format!("(set --{flag}"))
    })
}

impl HintFlags {
    /// The flags that were given, as TOML keys and values.
    pub fn table(&self) -> Result<toml::Table> {
        Ok(toml::Table::try_from(self)?)
    }

    pub fn parse(&self) -> Result<Hints> {
        self.table()?
            .try_into()
            .map_err(|error| anyhow!("{}", error.to_string().trim_end().replace('\n', " ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_whose_name_starts_with_anothers_keeps_its_own_flag() {
        assert_eq!(
            with_flags(&"the meter is unknown; set meter_column or channel_column (set meter)"),
            "the meter is unknown; set --meter-column or --channel-column (set --meter)"
        );
    }
}
