//! The lines of a telegram, such as `1-0:1.8.1(003432.827*kWh)`.

use jiff::civil::{DateTime, date};
use jiff::tz::{Offset, TimeZone};
use wattmesh_protocol::{HOUR, Millis, SECOND, SeriesKind};

use crate::names;
use crate::telegram::{Telegram, Value, obis};
use crate::text::quoted;

const CENTRAL_EUROPE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

/// The code of a line, and what is between its outer brackets.
pub fn split(line: &str) -> Option<([u8; 5], &str)> {
    let (code, groups) = line.trim_matches(['\0', ' ', '\r']).split_once('(')?;
    let (a, rest) = code.strip_suffix("*255").unwrap_or(code).split_once('-')?;
    let (b, rest) = rest.split_once(':')?;
    let numbers: Option<Vec<u8>> =
        [a, b].into_iter().chain(rest.split('.')).map(|n| n.parse().ok()).collect();
    Some((numbers?.try_into().ok()?, groups.strip_suffix(')').unwrap_or(groups)))
}

#[derive(Default)]
struct Reader<'a> {
    telegram: Telegram,
    zone: Option<&'a TimeZone>,
    version: Option<&'a str>,
    is_belgian: bool,
    has_dutch_number: bool,
    /// The M-Bus types of the meters that are attached, by their number.
    types: Vec<(u8, u8)>,
}

/// `text` runs from the header to the `!`.
pub fn read(text: &str, zone: Option<&TimeZone>) -> Telegram {
    // Before version 4, a gas reading is on the line after its code.
    let text = text.replace("\r\n(", "(").replace("\n(", "(");
    let (mut lines, mut reader) = (text.lines(), Reader { zone, ..Reader::default() });
    let header = lines.next().unwrap_or_default().trim_start_matches('/');
    for line in lines.filter(|line| !matches!(line.trim_matches(['\0', ' ']), "" | "!")) {
        if split(line).and_then(|(code, groups)| reader.field(code, groups)).is_none() {
            reader.telegram.bad_fields.push(format!("cannot read the field {}", quoted(line.as_bytes())));
        }
    }
    reader.finish(header)
}

impl<'a> Reader<'a> {
    /// `None` if it is bad. One that is unknown is passed over.
    fn field(&mut self, code: [u8; 5], groups: &'a str) -> Option<()> {
        let parts: Vec<&str> = groups.split(")(").collect();
        match (code, &parts[..]) {
            ([1, 3, 0, 2, 8], _) => self.version = Some(groups),
            ([0, 0, 96, 1, 4], _) => self.is_belgian = true,
            ([0, 0, 96, 1, 1], _) => self.has_dutch_number = true,
            ([0, 0, 1, 0, 0], _) => self.telegram.time = Some(self.instant(groups)?),
            ([0, bus, 24, 1, 0], [kind]) => self.types.extend(kind.parse().map(|kind| (bus, kind))),
            ([0, bus, 24, 2, 1 | 3], &[time, amount]) => {
                // A place with no meter has no unit.
                let Some((value, unit)) = amount.split_once('*') else { return Some(()) };
                self.attached(bus, time, value, unit)?;
            }
            ([0, bus, 24, 3, 0], &[time, .., unit, value]) => self.attached(bus, time, value, unit)?,
            ([0, _, 24, 2, 1 | 3] | [0, _, 24, 3, 0], _) => return None,
            _ => {
                let Some((channel, kind)) = obis::channel(code) else { return Some(()) };
                let amount = parts.last()?;
                let (value, unit) = amount.split_once('*').unwrap_or((amount, ""));
                self.push(channel, kind, value, unit, None)?;
            }
        }
        Some(())
    }

    fn attached(&mut self, bus: u8, time: &str, value: &str, unit: &str) -> Option<()> {
        let kind = self.types.iter().find(|(number, _)| *number == bus).map(|(_, kind)| *kind);
        let name = match (kind, unit) {
            (Some(6 | 7), _) => "water",
            (Some(2), _) | (_, "kWh") => "submeter_energy",
            (Some(4 | 10..=13), _) | (_, "GJ") => "heat",
            _ => "gas",
        };
        let is_second = self.telegram.values.iter().any(|value| value.channel == name);
        let channel = if is_second { format!("{name}_{bus}") } else { name.into() };
        self.push(channel, SeriesKind::Counter, value, unit, Some(self.instant(time)?))
    }

    fn push(
        &mut self,
        channel: String,
        kind: SeriesKind,
        value: &str,
        unit: &str,
        taken: Option<Millis>,
    ) -> Option<()> {
        let is_plain = value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+'));
        let value = value.parse().ok().filter(|value: &f64| is_plain && value.is_finite())?;
        let unit = names::symbol(
            Some(unit).filter(|unit| unit.len() <= 8 && unit.chars().all(char::is_alphanumeric))?,
        );
        if self.telegram.values.iter().all(|value| value.channel != channel) {
            self.telegram.values.push(Value { channel, unit: unit.into(), kind, tariff: None, value, taken });
        }
        Some(())
    }

    /// `YYMMDDhhmmss`, then `W` for standard time or `S` for summer time. Some meters say `W` all year.
    fn instant(&self, text: &str) -> Option<Millis> {
        let (digits, season) = text.split_at_checked(12)?;
        let wall = DateTime::strptime("%y%m%d%H%M%S", digits).ok()?;
        let zone = self.zone.cloned().or_else(|| TimeZone::posix(CENTRAL_EUROPE).ok())?;
        let summer = match season {
            "W" => 0,
            "S" => HOUR,
            "" => return Some(zone.to_timestamp(wall).ok()?.as_millisecond()),
            _ => return None,
        };
        let offset = |month| {
            let then = Offset::UTC.to_timestamp(date(wall.year(), month, 1).into()).ok()?;
            Some(Millis::from(zone.to_offset(then).seconds()) * SECOND)
        };
        Some(Offset::UTC.to_timestamp(wall).ok()?.as_millisecond() - offset(1)?.min(offset(7)?) - summer)
    }

    fn finish(self, header: &str) -> Telegram {
        let Reader { mut telegram, version, is_belgian, has_dutch_number, .. } = self;
        let standard = match version.and_then(|version| version.split_at_checked(1)) {
            _ if is_belgian => "Belgian P1".into(),
            Some((major, minor)) => format!("DSMR {}.{}", major.escape_debug(), minor.escape_debug()),
            None => "P1".to_owned(),
        };
        telegram.sender = format!("{standard} meter {}", header.replace(char::is_control, ""));
        let tariffs = if is_belgian { ["peak", "low"] } else { ["low", "peak"] };
        for value in telegram.values.iter_mut().filter(|_| is_belgian || has_dutch_number) {
            let mut tariffs = ["_t1", "_t2"].into_iter().zip(tariffs);
            value.tariff = tariffs.find(|(end, _)| value.channel.ends_with(end)).map(|(_, tariff)| tariff);
        }
        obis::settle_power(&mut telegram.values);
        telegram
    }
}
