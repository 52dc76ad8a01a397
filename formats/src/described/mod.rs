//! Formats that say themselves what they hold, and so need no layout.
//!
//! Each is a type that implements [`SelfDescribing`], and one line in the list below.

mod nem12;
mod out;
mod telegrams;

use serde::{Deserialize, Serialize};

pub use self::out::{Known, NO_TIME, Out, Untimed};

/// A value of the type is all that must survive a restart: it is saved with the offset in the input.
pub trait SelfDescribing: Default {
    /// Whether [`take`](Self::take) is given one line at a time, without its end, and must take it all.
    const IS_LINES: bool = false;

    /// Asked of each line, without its end, until a format or a table is found. The input is then read
    /// from the start of that line.
    fn recognises(line: &[u8]) -> bool;

    /// Reads one frame from the front of `bytes`, or skips what is none, and returns how many bytes that
    /// took. Zero waits for more, which is allowed only below [`MAX_LINE`](crate::MAX_LINE) bytes.
    /// `finished` says that the input ends with these bytes. After an error, no more of it is read.
    fn take(&mut self, bytes: &[u8], finished: bool, out: &mut Out<'_, '_>) -> Result<usize, String>;

    /// The input has ended, though it may yet grow: gives what was held back.
    fn flush(&mut self, _out: &mut Out<'_, '_>) {}

    /// The name of the format and how it was understood. The series are listed after it.
    fn describe(&self) -> String;
}

macro_rules! formats {
    ($($name:ident($type:ty),)*) => {
        /// What an input is, for a user to say where its content does not.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Format {
            #[serde(alias = "table")]
            Csv,
            #[serde(alias = "jsonl")]
            Json,
            $($name,)*
        }

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Described {
            $($name(Box<$type>),)*
        }

        impl Described {
            pub fn named(format: Format) -> Option<Self> {
                match format {
                    Format::Csv | Format::Json => None,
                    $(Format::$name => Some(Self::$name(Box::default())),)*
                }
            }

            pub fn recognised(line: &[u8]) -> Option<Self> {
                None$(.or_else(|| <$type>::recognises(line).then(|| Self::$name(Box::default()))))*
            }

            pub fn is_lines(&self) -> bool {
                match self { $(Self::$name(_) => <$type>::IS_LINES,)* }
            }

            pub fn take(&mut self, bytes: &[u8], finished: bool, out: &mut Out<'_, '_>) -> Result<usize, String> {
                match self { $(Self::$name(format) => format.take(bytes, finished, out),)* }
            }

            pub fn flush(&mut self, out: &mut Out<'_, '_>) {
                match self { $(Self::$name(format) => format.flush(out),)* }
            }

            pub fn describe(&self) -> String {
                match self { $(Self::$name(format) => format.describe(),)* }
            }
        }
    };
}

// The `format` setting is the name in snake case. The first that recognises a line has the input.
formats! {
    Nem12(nem12::Nem12),
    P1(telegrams::P1),
    Sml(telegrams::Sml),
    Mqtt(crate::points::presets::Capture),
    LineProtocol(crate::points::line_protocol::LineProtocol),
}
