//! Bytes as text: character sets, and the quote that keeps a spreadsheet from running a name.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// UTF-8 or Windows-1252, which agree on every digit and separator.
    #[default]
    Bytes,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The encoding of an input that starts with `bytes`, and the length of its byte order mark.
    pub fn of(bytes: &[u8]) -> (Encoding, usize) {
        match encoding_rs::Encoding::for_bom(bytes) {
            Some((found, length)) if found == encoding_rs::UTF_16LE => (Encoding::Utf16Le, length),
            Some((found, length)) if found == encoding_rs::UTF_16BE => (Encoding::Utf16Be, length),
            other => (Encoding::Bytes, other.map_or(0, |(_, length)| length)),
        }
    }

    /// The input with single bytes for ASCII.
    pub fn narrow(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        let unit = match self {
            Encoding::Bytes => return Cow::Borrowed(bytes),
            Encoding::Utf16Le => u16::from_le_bytes,
            Encoding::Utf16Be => u16::from_be_bytes,
        };
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    }

    /// How many bytes of the input `narrowed` came from.
    pub fn input_length(self, narrowed: &[u8]) -> u64 {
        match self {
            Encoding::Bytes => narrowed.len() as u64,
            _ => 2 * String::from_utf8_lossy(narrowed).encode_utf16().count() as u64,
        }
    }
}

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// A cell as a message shows it: quoted, escaped and short.
pub fn quoted(cell: &[u8]) -> String {
    let text = decode(cell);
    match text.char_indices().nth(40) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// Whether a name is written with a `'` before it, lest it be run as a formula or lose its padding.
/// One that already has some gets one more, to read back.
pub fn needs_guard(name: &str) -> bool {
    let bare = name.trim_start_matches('\'');
    bare.starts_with(['=', '+', '-', '@']) || bare.trim() != bare
}

/// The name in a cell, without what was put around it for a spreadsheet.
pub fn name(cell: &[u8]) -> String {
    let text = decode(cell);
    let unguarded = text.strip_prefix('\'').filter(|rest| needs_guard(rest));
    unguarded.or_else(|| text.strip_prefix("=\"")?.strip_suffix('"')).unwrap_or(text.trim()).to_owned()
}

/// The first few names, and how many more there are.
pub fn listed(names: impl IntoIterator<Item = String>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names.by_ref().take(6).collect();
    shown.extend(Some(names.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    shown.join(", ")
}
