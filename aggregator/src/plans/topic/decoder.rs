//! Makes readings of one message. What is wrong with it has no effect on the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use wattmesh_formats::output::{CsvWriter, cell};
use wattmesh_formats::{Format, Hints, Name, Pipe};
use wattmesh_protocol::{Catalog, Millis, Reading, Rows, Series};

use super::Settings;

/// Stands for the meter of rows that name none.
const UNNAMED: &str = "\u{fffd}";
/// Where several are as frequent in a row, the last is taken: a comma may be a decimal mark.
const SEPARATORS: [u8; 4] = *b",|;\t";
const MAX_READINGS: usize = 1 << 18;

/// A message's key, and when it was sent.
type Sender<'a> = (&'a [u8], Option<Millis>);

pub struct Decoder {
    hints: Hints,
    format: Option<Format>,
    columns: Option<Vec<Name>>,
    topic: Arc<str>,
    /// Messages of one shape are read as one stream, which spares finding their layout each time.
    streams: BTreeMap<Shape, Stream>,
}

#[derive(Default)]
pub struct Decoded {
    pub readings: Vec<(Series, Reading)>,
    /// The first thing that could not be read.
    pub fault: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Json,
    /// As a `kafka` destination writes it.
    OwnCsv,
    Csv {
        separator: u8,
        cells: usize,
    },
}

struct Stream {
    pipe: Pipe,
    catalog: Catalog,
}

impl Decoder {
    pub fn new(settings: &Settings) -> Decoder {
        let (format, columns, topic) =
            (settings.format, settings.columns.clone(), settings.topic.as_str().into());
        Decoder { hints: settings.hints(), format, columns, topic, streams: BTreeMap::new() }
    }

    /// A tombstone has no `value`, and is passed over.
    pub fn decode(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, sent: Option<Millis>) -> Decoded {
        let sender = (key.unwrap_or_default(), sent);
        let Some(value) = value else { return Decoded::default() };
        let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).trim_ascii();
        let is_json = matches!(value.first(), Some(b'{' | b'['));
        let mut decoded = match (self.format, is_json) {
            (Some(Format::Json), false) => Decoded::fault("it is not a JSON object"),
            (Some(Format::Csv), true) => Decoded::fault("it is not CSV"),
            (_, true) if first_line(value).starts_with(b"{") && first_line(value).ends_with(b"}") => {
                self.read(Shape::Json, value, sender)
            }
            (_, true) => self.read(Shape::Json, &as_json_lines(value), sender),
            // Its header must not become that of later messages.
            (_, false) if value.split(|&byte| byte == b'\n').any(is_words) => {
                self.stream(self.shape(value)).read(value, sender)
            }
            (_, false) => self.read(self.shape(value), value, sender),
        };
        decoded.name_meters(key.filter(|key| !key.is_empty()), &self.topic);
        decoded
    }

    fn shape(&self, table: &[u8]) -> Shape {
        let row = first_line(table);
        if self.columns.is_none() && is_own_row(row) {
            return Shape::OwnCsv;
        }
        let count = |separator: &u8| row.iter().filter(|byte| *byte == separator).count();
        let separator = SEPARATORS.into_iter().max_by_key(count).unwrap_or(b',');
        Shape::Csv { separator, cells: count(&separator).min(64) }
    }

    fn stream(&self, shape: Shape) -> Stream {
        let (mut pipe, mut header) = (Pipe::new(&self.hints, UNNAMED), Vec::new());
        match (shape, &self.columns) {
            (Shape::OwnCsv, _) => CsvWriter::new(true).with_weights(true).header(&mut header),
            (Shape::Csv { separator, .. }, Some(columns)) => {
                header =
                    columns.iter().map(|name| cell(name).into_bytes()).collect::<Vec<_>>().join(&separator);
                header.push(b'\n');
            }
            _ => {}
        }
        pipe.push(&header);
        pipe.finish();
        Stream { pipe, catalog: Catalog::default() }
    }

    /// A stream that a message does not fit is given up, and the message judged by itself.
    fn read(&mut self, shape: Shape, text: &[u8], sender: Sender<'_>) -> Decoded {
        if let Some(decoded) = self.streams.get_mut(&shape).map(|stream| stream.read(text, sender)) {
            if decoded.fault.is_none() {
                return decoded;
            }
            self.streams.remove(&shape);
        }
        let mut stream = self.stream(shape);
        let decoded = stream.read(text, sender);
        if decoded.fault.is_none() {
            self.streams.insert(shape, stream);
        }
        decoded
    }
}

impl Stream {
    fn read(&mut self, text: &[u8], (key, sent): Sender<'_>) -> Decoded {
        let (mut rows, mut decoded) = (Rows::default(), Decoded::default());
        self.pipe.set_sender(key, sent);
        self.pipe.push(text);
        self.pipe.push(b"\n");
        let read = self.pipe.read(&mut self.catalog, &mut rows, MAX_READINGS, |bad| decoded.note(bad.cause));
        match read {
            Ok(true) => decoded.note(format!("only its first {MAX_READINGS} readings are read")),
            Ok(false) if rows.is_empty() => decoded.note("it has no reading"),
            Ok(false) => {}
            Err(wattmesh_formats::Error::Ambiguous(line)) => decoded.note(line.cause),
            Err(error) => decoded.note(error.to_string()),
        }
        for (id, time, value, flags) in rows.iter() {
            decoded.add(&self.catalog[id], Reading { time, value, flags, weight: 1.0 });
        }
        decoded
    }
}

impl Decoded {
    fn fault(cause: &str) -> Decoded {
        Decoded { readings: Vec::new(), fault: Some(cause.into()) }
    }

    fn note(&mut self, cause: impl Into<String>) {
        self.fault.get_or_insert(cause.into());
    }

    /// A column named `weight` after the value comes as a further channel of its row.
    fn add(&mut self, series: &Series, reading: Reading) {
        let weighed = self.readings.last_mut().filter(|(last, before)| {
            series.channel.strip_suffix("_weight") == Some(&last.channel)
                && (series.unit.is_empty() && series.meter == last.meter && reading.time == before.time)
        });
        match weighed {
            Some((_, before)) if (0.0..f64::INFINITY).contains(&reading.value) => {
                before.weight = reading.value
            }
            Some(_) => {
                self.readings.pop();
                self.note("a weight must be 0 or more");
            }
            None => self.readings.push((series.clone(), reading)),
        }
    }

    fn name_meters(&mut self, key: Option<&[u8]>, topic: &Arc<str>) {
        let is_unnamed = |series: &Series| &*series.meter == UNNAMED;
        if !self.readings.iter().any(|(series, _)| is_unnamed(series)) {
            return;
        }
        let named = |key| Some(Arc::from(&*str::from_utf8(key).ok()?.parse::<Name>().ok()?));
        if let Some(meter) = key.map_or(Some(topic.clone()), named) {
            let unnamed = self.readings.iter_mut().filter(|(series, _)| is_unnamed(series));
            unnamed.for_each(|(series, _)| series.meter = meter.clone());
        } else {
            self.readings.retain(|(series, _)| !is_unnamed(series));
            self.note("it names no meter, and its key is no name");
        }
    }
}

fn first_line(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii()
}

/// No cell starts as a time or a number would.
fn is_words(line: &[u8]) -> bool {
    let first = |cell: &[u8]| cell.iter().copied().find(u8::is_ascii_alphanumeric);
    !line.split(|byte| SEPARATORS.contains(byte)).filter_map(first).any(|byte| byte.is_ascii_digit())
}

/// `meter,channel,time,value,unit,flags,weight`, seen from its end, since names may hold commas.
fn is_own_row(row: &[u8]) -> bool {
    let is_number = |cell: &[u8]| str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok());
    let cells: Vec<_> = row.rsplitn(7, |&byte| byte == b',').collect();
    matches!(cells[..], [weight, flags, _, value, [.., b'Z'], _, _]
        if is_number(weight) && is_number(value) && !flags.iter().any(u8::is_ascii_digit))
}

/// Puts each object of an array, or one that is spread over lines, on a line of its own.
fn as_json_lines(json: &[u8]) -> Vec<u8> {
    let (mut lines, mut depth, mut is_in_string, mut is_escaped) = (Vec::new(), 0_usize, false, false);
    for &byte in json {
        match byte {
            _ if is_in_string => {
                is_in_string = is_escaped || byte != b'"';
                is_escaped = !is_escaped && byte == b'\\';
            }
            b' ' | b'\t' | b'\r' | b'\n' => continue,
            b'[' | b']' | b',' if depth == 0 => continue,
            b'"' => is_in_string = true,
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        lines.push(byte);
        lines.extend((byte == b'}' && depth == 0 && !is_in_string).then_some(b'\n'));
    }
    lines
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use wattmesh_node::config;
    use wattmesh_protocol::timestamp;

    use super::*;

    const TIME: &str = "2024-01-01T00:00:00Z";

    fn decoder(settings: &str) -> Decoder {
        Decoder::new(&config::parse(&format!("topic = 'topic'\n{settings}"), Path::new("")).unwrap())
    }

    /// `@` stands for [`TIME`], going in and coming out.
    fn decode(decoder: &mut Decoder, key: &str, value: &str) -> (String, Option<String>) {
        let decoded = decoder.decode(Some(key.as_bytes()), Some(value.replace('@', TIME).as_bytes()), None);
        let rows = decoded.readings.iter().map(|(Series { meter, channel, unit, .. }, reading)| {
            let Reading { time, value, flags, weight } = *reading;
            format!("{meter} {channel} {} {value}{unit} {flags}x{weight}", timestamp(time))
        });
        (rows.collect::<Vec<_>>().join("; ").replace(TIME, "@"), decoded.fault)
    }

    const SHAPES: [(&str, &str, &str); 10] = [
        ("k", r#"{"meter":"a","time":"@","kw":1}"#, "a power @ 1kW x1"),
        ("k", r#"{"time":"@","kw":1}"#, "k power @ 1kW x1"),
        ("", r#"{"time":"@","kw":1}"#, "topic power @ 1kW x1"),
        ("k", "{\n \"time\": \"@\",\n \"kw\": 1\n}", "k power @ 1kW x1"),
        (
            "k",
            r#"[{"time":"@","kw":1}, {"meter":"}\" b","time":"@","kw":2}]"#,
            "k power @ 1kW x1; }\" b power @ 2kW x1",
        ),
        ("k", "time,volts\n@,230\n@,231", "k voltage @ 230V x1; k voltage @ 231V x1"),
        ("k", "@,4", "k value @ 4 x1"),
        ("k", "\"a,b\",power,@,1.5,kW,outlier|late,2.5", "a,b power @ 1.5kW outlier|latex2.5"),
        ("k", "12,level,@,3,,,1", "12 level @ 3 x1"),
        (
            "k",
            r#"{"meter":"a","channel":"power","time":"@","value":9.4,"unit":"kW","flags":"outlier","weight":4.0}"#,
            "a power @ 9.4kW outlierx4",
        ),
    ];

    #[test]
    fn a_message_reads_the_same_whatever_came_before_it() {
        let (mut decoder, mut random) = (decoder(""), fastrand::Rng::with_seed(1));
        for _ in 0..3000 {
            let (key, value, expected) = SHAPES[random.usize(..SHAPES.len())];
            if random.bool() {
                assert_eq!(decode(&mut decoder, key, value), (expected.into(), None), "{value}");
            } else {
                let mut broken = value.replace('@', TIME).into_bytes();
                let at = random.usize(..broken.len());
                if random.bool() {
                    broken.truncate(at)
                } else {
                    broken[at] = random.u8(..)
                }
                decoder.decode(None, Some(&broken), None);
            }
        }
    }

    #[test]
    fn hints_and_columns_say_what_rows_do_not() {
        let mut decoder =
            decoder("columns = ['time', 'load']\ntimezone = 'Europe/Berlin'\nunit = 'W'\nmeter = 'm'");
        for row in ["2024-01-01 01:00,1.5", "2024-01-01 01:00;1,5", "time,load\n@,1.5"] {
            assert_eq!(decode(&mut decoder, "k", row), ("m load @ 1.5W x1".into(), None));
        }
    }

    #[test]
    fn the_repeated_hour_goes_by_when_a_message_was_sent_or_else_by_its_key() {
        let (mut decoder, summer) = (decoder("timezone = 'Europe/Berlin'"), 1_729_989_000_000);
        let mut hour_of = |key: &[u8], sent| {
            let decoded = decoder.decode(Some(key), Some(b"2024-10-27 02:30,1"), sent);
            (decoded.readings[0].1.time - summer) / 3_600_000
        };
        assert_eq!([b"a", b"b", b"a", b"b"].map(|key| hour_of(key, None)), [0, 0, 1, 1]);
        assert_eq!([summer + 3_605_000, summer + 5000].map(|sent| hour_of(b"c", Some(sent))), [1, 0]);
    }

    #[test]
    fn a_fault_has_a_cause_and_costs_only_its_row() {
        for (settings, key, value, kept, cause) in [
            ("", "k", "{\"time\":\"@\",\"kw\":1}\n{\"time\"", "k power @ 1kW x1", "not a JSON object"),
            ("", "k", "hello", "", "no line has a time"),
            ("", "k", "", "", "no reading"),
            ("", "k", "01/02/2024 00:00,1", "", "date_order"),
            ("", "\u{1}", "@,1", "", "its key"),
            ("", "k", "a,power,@,1,kW,,-1", "", "weight"),
            ("format = 'json'", "k", "@,1", "", "not a JSON object"),
        ] {
            let (rows, fault) = decode(&mut decoder(settings), key, value);
            assert!(
                rows == kept && fault.as_ref().is_some_and(|fault| fault.contains(cause)),
                "{value}: {fault:?}"
            );
        }
    }
}
