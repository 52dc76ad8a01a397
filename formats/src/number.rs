//! Values as people write them, correctly rounded.

use crate::Decimal;
use crate::{names, text};

const MISSING: [&str; 19] = [
    "",
    "?",
    "-",
    "--",
    "---",
    "–",
    "—",
    "n.a.",
    "n/d",
    "null",
    "nan",
    "-nan",
    "n/a",
    "#n/a",
    "na",
    "none",
    "\\n",
    "unknown",
    "unavailable",
];
const POWERS_OF_TEN: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
/// A one, and the digit zero, in each byte of a word.
const EACH: u64 = u64::from_le_bytes([1; 8]);
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

pub fn is_missing(cell: &[u8]) -> bool {
    let cell = cell.trim_ascii();
    !cell.last().is_some_and(u8::is_ascii_digit)
        && MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether the cell is a number with either decimal mark.
pub fn is_number(cell: &[u8]) -> bool {
    parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
}

/// What a cell says about the decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    Shows(Decimal),
    /// As in `1,234`, this is the decimal mark or else groups thousands.
    Suggests(Decimal),
}

pub fn evidence(cell: &[u8]) -> Option<Evidence> {
    let mark = match cell.iter().find(|byte| matches!(byte, b'.' | b','))? {
        b'.' => Decimal::Point,
        _ => Decimal::Comma,
    };
    match (parse(cell, Decimal::Point), parse(cell, Decimal::Comma)) {
        (Some(_), Some(_)) => Some(Evidence::Suggests(mark)),
        (Some(_), None) => Some(Evidence::Shows(Decimal::Point)),
        (None, Some(_)) => Some(Evidence::Shows(Decimal::Comma)),
        (None, None) => None,
    }
}

/// The mark that one of the cells can only have.
pub fn decimal_shown<'a>(mut cells: impl Iterator<Item = &'a [u8]>) -> Option<Decimal> {
    cells.find_map(|cell| match evidence(cell)? {
        Evidence::Shows(mark) => Some(mark),
        Evidence::Suggests(_) => None,
    })
}

/// A finite number.
pub fn parse(cell: &[u8], decimal: Decimal) -> Option<f64> {
    plain(cell, decimal).or_else(|| dressed(cell, decimal))
}

/// A finite number without padding or grouped digits.
#[inline(always)]
pub fn plain(cell: &[u8], decimal: Decimal) -> Option<f64> {
    short(cell, if decimal == Decimal::Point { b'.' } else { b',' })
        .or_else(|| if decimal == Decimal::Point { long(cell) } else { None })
}

/// Up to 15 digits and a power of ten are both exact, so their quotient is correctly rounded.
#[inline(always)]
fn short(cell: &[u8], mark: u8) -> Option<f64> {
    let (sign, digits) = cell.strip_prefix(b"-").map_or((1.0, cell), |digits| (-1.0, digits));
    if digits.is_empty() || digits.len() > 15 {
        return None;
    }
    let (mut whole, mut decimals) = (0_i64, 0);
    for (at, &byte) in digits.iter().enumerate() {
        if byte.is_ascii_digit() {
            whole = whole * 10 + i64::from(byte - b'0');
        } else if byte == mark && decimals == 0 && at + 1 < digits.len() {
            decimals = digits.len() - at - 1;
        } else {
            return None;
        }
    }
    Some(sign * whole as f64 / POWERS_OF_TEN[decimals])
}

/// The same for a cell that is the first `length` of eight bytes and has no sign. It takes no branch on how many
/// digits there are, which changes from line to line.
#[inline(always)]
pub fn in_word(bytes: [u8; 8], length: usize, decimal: Decimal) -> Option<f64> {
    let mark = if decimal == Decimal::Point { b'.' } else { b',' };
    let digits = (u64::from_le_bytes(bytes) ^ ZEROS).checked_shl(8 * 8_usize.checked_sub(length)? as u32)?;
    let other = (digits | digits.wrapping_add(EACH * 0x76)) & (EACH * 0x80);
    let at = other >> 7;
    let is_number = (digits & at.wrapping_mul(0xff)) == at.wrapping_mul(u64::from(mark ^ b'0'))
        && other & other.wrapping_sub(1) == 0
        && other >> 63 == 0;
    // The digits before the mark move up into its place.
    let before = at.saturating_sub(1);
    let whole = join_digits(digits & !(before | at.wrapping_mul(0xff)) | (digits & before) << 8);
    is_number.then(|| whole as i64 as f64 / POWERS_OF_TEN[other.leading_zeros() as usize / 8 % 8])
}

#[inline(always)]
pub fn eight_digits(bytes: [u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(bytes) ^ ZEROS;
    ((digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xf0) == 0).then(|| join_digits(digits))
}

/// Adds neighbouring digits in pairs, then fours, then eights, within one word.
#[inline(always)]
fn join_digits(digits: u64) -> u64 {
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
    (fours & 0xffff) * 10_000 + (fours >> 32)
}

#[inline(never)]
fn long(cell: &[u8]) -> Option<f64> {
    str::from_utf8(cell).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}

/// A few digits and nothing else.
pub fn whole(cell: &[u8]) -> Option<i64> {
    let are_digits = (1..=6).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit);
    are_digits.then(|| cell.iter().fold(0, |whole, digit| whole * 10 + i64::from(digit - b'0')))
}

/// The number and the unit in a cell such as `1.5 kWh` or `$0.08`.
pub fn with_unit(cell: &[u8]) -> Option<(String, String)> {
    let text = text::decode(cell);
    let text = text.trim();
    let (number, unit) = match text.find(|c: char| c.is_alphabetic() || "%°€£$".contains(c)) {
        Some(0 | 1) if let Some(sign) = text.matches(['€', '£', '$']).next() => {
            (text.replacen(sign, "", 1), sign)
        }
        Some(at) => (text[..at].into(), &text[at..]),
        None => return None,
    };
    let is_unit = names::is_sure_unit(unit) || number.ends_with(' ') && ["V", "A", "L"].contains(&unit);
    is_unit.then(|| (number, names::symbol(unit).into()))
}

/// A number with padding, a typeset minus sign, a decimal comma, grouped thousands or a unit.
fn dressed(cell: &[u8], decimal: Decimal) -> Option<f64> {
    if !cell.iter().any(u8::is_ascii_digit) {
        return None;
    }
    let number = with_unit(cell).map(|(number, _)| number);
    let cell = number.as_ref().map_or(cell, String::as_bytes);
    if cell.iter().any(|byte| byte.is_ascii_alphabetic() && !matches!(byte, b'e' | b'E') || *byte == b':') {
        return None;
    }
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let text = text::decode(cell);
    let text = text.trim();
    let (sign, text) = text.strip_prefix(['-', '−']).map_or(("+", text), |digits| ("-", digits));
    let text = text.strip_prefix('+').filter(|_| sign == "+").unwrap_or(text);
    let (whole, fraction) = text.split_once(mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let mut groups = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']);
    let first = groups.next()?;
    let may_group = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let mut bare = [sign, first].concat();
    for group in groups {
        let is_thousands = may_group && group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
        bare.push_str(is_thousands.then_some(group)?);
    }
    bare.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    long(bare.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn thousands_are_grouped_in_threes_or_not_at_all() {
        for (cell, with_point, with_comma) in [
            ("1,234.5", Some(1234.5), None),
            ("1.234,5", None, Some(1234.5)),
            ("1\u{a0}234,5", None, Some(1234.5)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("12,34", None, Some(12.34)),
            (" −1,5e3 ", None, Some(-1500.0)),
            (".5", Some(0.5), None),
            ("1.2.3", None, None),
            ("--1", None, None),
            ("1e999", None, None),
            ("inf", None, None),
            (".", None, None),
        ] {
            let parsed = [Decimal::Point, Decimal::Comma].map(|mark| parse(cell.as_bytes(), mark));
            assert_eq!(parsed, [with_point, with_comma], "{cell}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_word_reads_as_its_cell_does(bytes in prop::array::uniform8(prop::sample::select(&b"0011223456789..,-:/ \xb0\xff"[..])), length in 0..=8_usize) {
            let cell = &bytes[..length];
            prop_assert_eq!(in_word(bytes, length, Decimal::Point), short(cell, b'.').filter(|_| cell[0] != b'-'));
        }

        #[test]
        fn rounding_agrees_with_the_standard_library(digits: i64, cut in 0..18_u32, width in 1..12_usize) {
            let digits = digits / 10_i64.pow(cut);
            let scale = 10_i64.pow(width as u32);
            let text = format!("{}.{:0width$}", digits / scale, (digits % scale).abs());
            let expected = text.parse().ok().map(f64::to_bits);
            prop_assert_eq!(parse(text.as_bytes(), Decimal::Point).map(f64::to_bits), expected);
            prop_assert_eq!(parse(text.replace('.', ",").as_bytes(), Decimal::Comma).map(f64::to_bits), expected);
        }
    }
}
