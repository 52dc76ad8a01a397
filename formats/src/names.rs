//! What the name of a column or a JSON key says. Letter case and punctuation never matter.

use wattmesh_protocol::{Series, SeriesKind};

pub use crate::vocabulary::{CHANNEL, FLAGS, METER, PLACE, TIME, UNIT, VALUE};
use crate::vocabulary::{CODE_WORDS, COUNTER_WORDS, ID_WORDS, NEVER_VALUES, TIME_WORDS, UNITS};

fn unit_of(spelling: &str) -> Option<(&'static str, &'static str)> {
    let exact = UNITS.iter().find(|(symbol, ..)| *symbol == spelling);
    let loose = || {
        UNITS
            .iter()
            .find(|(symbol, others, _)| symbol.eq_ignore_ascii_case(spelling) || is_among(spelling, others))
    };
    exact.or_else(loose).map(|&(symbol, _, quantity)| (symbol, quantity))
}

/// Whether the text is a unit and nothing else. Most single letters are as likely part of a name.
pub fn is_sure_unit(text: &str) -> bool {
    unit_of(text).is_some() && (text.len() > 1 || ["W", "%", "$"].contains(&text))
}

/// The unit in brackets at the end of a text, such as `Active import (kW)`.
pub fn bracketed_unit(text: &str) -> Option<&'static str> {
    let inside = text.trim_end().strip_suffix([')', ']'])?.rsplit_once(['(', '['])?.1;
    unit_of(inside).filter(|_| is_sure_unit(inside)).map(|(symbol, _)| symbol)
}

/// The usual symbol of a unit, or the spelling itself if it is unknown.
pub fn symbol(spelling: &str) -> &str {
    unit_of(spelling).map_or(spelling, |(symbol, _)| symbol)
}

pub fn is_unit(cell: &str) -> bool {
    let mut words = words(cell);
    words.next().and_then(unit_of).is_some() && words.all(|word| word.eq_ignore_ascii_case("hh"))
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric() && !matches!(c, '%' | '°' | '€' | '£' | '$'))
        .filter(|word| !word.is_empty())
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// The name in lower case, without accents and with its words joined.
pub fn plain(name: &str) -> String {
    let mut plain = String::with_capacity(name.len());
    for letter in words(name).flat_map(str::chars).flat_map(char::to_lowercase) {
        match letter {
            'à'..='æ' => plain.push('a'),
            'ç' => plain.push('c'),
            'è'..='ë' => plain.push('e'),
            'ì'..='ï' => plain.push('i'),
            'ñ' => plain.push('n'),
            'ò'..='ö' | 'ø' => plain.push('o'),
            'ù'..='ü' => plain.push('u'),
            'ß' => plain.push_str("ss"),
            other => plain.push(other),
        }
    }
    plain
}

/// Whether one of the name's words, also those of `EndTime`, is in the list.
pub fn mentions(name: &str, list: &[&str]) -> bool {
    let is_listed = |word: &str| {
        let word = plain(word);
        list.iter().any(|known| known.strip_prefix('*').map_or(word == *known, |part| word.contains(part)))
    };
    words(name).any(|word| {
        let is_hump = |&at: &usize| {
            word.as_bytes()[at - 1].is_ascii_lowercase() && word.as_bytes()[at].is_ascii_uppercase()
        };
        let mut start = 0;
        (1..word.len())
            .filter(is_hump)
            .chain([word.len()])
            .any(|end| is_listed(&word[std::mem::replace(&mut start, end)..end]))
    })
}

/// The path of a nested key's object, and the key itself.
pub fn parent_and_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// How well the name fits one in the list; lower is better.
pub fn rank(name: &str, list: &[&str]) -> Option<usize> {
    let place = |name: String| list.iter().position(|known| *known == name);
    place(plain(name)).or_else(|| Some(list.len() + place(plain(parent_and_leaf(name).1))?))
}

pub fn mentions_time(name: &str) -> bool {
    rank(name, TIME).is_some() || mentions(name, TIME_WORDS)
}

pub fn says_utc(name: &str) -> bool {
    words(name).next_back().is_some_and(|word| is_among(word, &["utc", "gmt"]))
}

pub fn is_identifier(name: &str) -> bool {
    words(name).any(|word| is_among(word, ID_WORDS))
}

pub fn is_never_a_value(name: &str) -> bool {
    let is_code = || mentions(name, CODE_WORDS) && channel_and_unit(name).1.is_empty();
    is_identifier(name) || is_among(&plain(name), NEVER_VALUES) || rank(name, TIME).is_some() || is_code()
}

/// The channel and unit of a value column: `Equipment load [kWh]` is `equipment_load` in `kWh`.
pub fn channel_and_unit(name: &str) -> (String, String) {
    // What is in square brackets is a unit, known or not. In round ones it may be a remark.
    let bracketed = name.split_once(['[', '(', '（']).and_then(|(before, rest)| {
        let inside = rest.strip_suffix([']', ')', '）'])?.trim();
        let is_rate = inside.split_once('/').is_some_and(|(_, per)| !per.eq_ignore_ascii_case("hh"));
        let is_verbatim = unit_of(inside).is_none() && (is_rate || rest.ends_with(']') && !is_unit(inside));
        is_verbatim.then_some((before, inside))
    });
    let mut words: Vec<&str> = words(bracketed.map_or(name, |(before, _)| before)).collect();
    join_unit(&mut words);
    let stated = if bracketed.is_none() { take_unit(&mut words) } else { None };
    let (unit, quantity) = stated.unwrap_or((bracketed.map_or("", |(_, inside)| inside), "value"));
    words.pop_if(|word| word.eq_ignore_ascii_case("value"));
    let channel = if words.is_empty() { quantity.into() } else { words.join("_").to_lowercase() };
    (channel, unit.into())
}

/// Makes one word of `k Wh` and of `kilowatt hours`.
fn join_unit(words: &mut Vec<&str>) {
    let symbol = |pair: &[&str]| {
        let is_split = is_among(pair[0], &["k", "kilowatt", "watt"]);
        is_split.then(|| unit_of(&pair.concat())).flatten().map(|(symbol, _)| symbol)
    };
    if let Some((at, symbol)) = words.windows(2).enumerate().find_map(|(at, pair)| Some((at, symbol(pair)?)))
    {
        words.splice(at..at + 2, [symbol]);
    }
}

fn take_unit(words: &mut Vec<&str>) -> Option<(&'static str, &'static str)> {
    // One letter is as often a phase, as in `power_a`, unless the rest of the name agrees with it.
    let fits = |word: &str, quantity: &str| {
        let agrees = words.iter().any(|other| other.to_lowercase().starts_with(&quantity[..4]));
        !is_among(word, &["a", "c", "f", "l"]) || agrees
    };
    let mut units = words.iter().enumerate().rev().filter_map(|(at, word)| Some((at, unit_of(word)?)));
    let (at, unit) = units.find(|&(at, (_, quantity))| fits(words[at], quantity))?;
    // `kWh/hh` and `kWh per half hour` only restate the interval.
    let restates = words.get(at + 1).is_some_and(|word| is_among(word, &["hh", "per"]));
    let from = at - usize::from(at > 0 && is_among(words[at - 1], &["in", "en"]));
    words.drain(from..if restates { words.len() } else { at + 1 });
    Some(unit)
}

pub fn kind(channel: &str, unit: &str) -> SeriesKind {
    let adds_up = |name: &str| name.ends_with("energy") || name == "volume";
    let unit_adds_up = unit_of(unit).is_some_and(|(_, quantity)| adds_up(quantity));
    // A total of kilowatts is a sum over phases or circuits, and no running total.
    let may_count = unit_adds_up || unit.is_empty() && !channel.to_lowercase().contains("power");
    if may_count && mentions(channel, COUNTER_WORDS) {
        SeriesKind::Counter
    } else if unit_adds_up {
        SeriesKind::Amount
    } else {
        SeriesKind::Gauge
    }
}

/// Whether values that only rise would make it a running total. A level with no unit may rise for a while.
pub fn may_count(series: &Series) -> bool {
    const NAMES: &[&str] =
        &["state", "reading", "*energ", "import", "export", "gas", "water", "*stand", "lectura", "lettura"];
    series.kind == SeriesKind::Amount || series.unit.is_empty() && mentions(&series.channel, NAMES)
}

#[cfg(test)]
mod tests {
    use SeriesKind::{Amount, Counter, Gauge};

    use super::*;

    #[test]
    fn a_name_gives_channel_unit_and_kind() {
        for (name, channel, unit, expected) in [
            ("kw", "power", "kW", Gauge),
            ("KWH", "energy", "kWh", Amount),
            ("power_kw", "power", "kW", Gauge),
            ("Power in kW", "power", "kW", Gauge),
            ("Value (kWh)", "energy", "kWh", Amount),
            ("temperature_c", "temperature", "°C", Gauge),
            ("power_c", "power_c", "", Gauge),
            ("energy(kWh/hh)", "energy", "kWh", Amount),
            ("KWH/hh (per half hour)", "energy", "kWh", Amount),
            ("equipment load [kWh]", "equipment_load", "kWh", Amount),
            ("air_temperature [degC]", "air_temperature", "°C", Gauge),
            ("glbl_irad_amt [W/m2]", "glbl_irad_amt", "W/m2", Gauge),
            ("Active energy Wh (A)", "active_energy_a", "Wh", Amount),
            ("Usage (in kilowatt-hours)", "usage", "kWh", Amount),
            ("Import (K Wh)", "import", "kWh", Amount),
            ("standby (mW)", "standby", "mW", Gauge),
            ("total_kwh", "total", "kWh", Counter),
            ("total_kw", "total", "kW", Gauge),
            ("ENERGY.Total", "energy_total", "", Counter),
        ] {
            assert_eq!(channel_and_unit(name), (channel.into(), unit.into()), "{name}");
            assert_eq!(kind(channel, unit), expected, "{name}");
        }
    }
}
