//! London's homes on the IEEE European low-voltage feeder, with a meter at its head.
//!
//! Each of the 55 loads is one of the ten homes, moved by up to eight weeks. The head reads what they truly use and
//! what the lines lose. Every meter is off by up to 1%, and the homes' holes stay holes.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use jiff::civil::DateTime;
use serde_json::{Value, json};

use crate::shared_data;

/// Time is counted in half-hours from the start of 2013.
pub const DAY: usize = 48;
const YEAR: usize = 365 * DAY;
const EPOCH: i64 = 1_356_998_400;
pub const HEAD: &str = "head";
/// In kW for each ohm and each kW squared: a phase of 240 V and its neutral, with the load spread over three.
const LOSS: f64 = 2.0 * 1000.0 / (240.0 * 240.0) / 3.0;

#[derive(Clone)]
pub struct Street {
    /// For `topology import`, with the meters.
    pub snapshot: Arc<Value>,
    pub lines: Arc<Vec<Line>>,
    /// The homes', then the head's.
    pub meters: Vec<Meter>,
    /// The ohms of the lines that carry each set of homes.
    stretches: Arc<BTreeMap<Vec<usize>, f64>>,
    random: Rng,
}

pub struct Line {
    pub id: String,
    pub name: String,
    pub homes: Vec<usize>,
}

#[derive(Clone)]
pub struct Meter {
    pub name: String,
    pub style: Style,
    home: Arc<Vec<f64>>,
    shift: usize,
    gain: f64,
    /// What it has counted, and has yet to report.
    total: f64,
    owed: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// kWh of each half-hour, as recorded.
    Amounts,
    /// The same, timed by its end.
    LateAmounts,
    HourlyAmounts,
    /// In Wh, each quarter of an hour.
    Register,
    /// In W, each ten minutes.
    Power,
}

#[derive(Clone, Default)]
pub struct Faults {
    /// Homes with no supply, and whether their meters then send nothing rather than zeros.
    pub cut: Vec<usize>,
    pub is_silent: bool,
    /// A home, and the share of its use that its meter still sees.
    pub bypass: Option<(usize, f64)>,
    /// Homes whose supply does not pass the head.
    pub fed_elsewhere: Vec<usize>,
}

pub struct Row {
    pub meter: usize,
    pub second: i64,
    pub value: f64,
}

pub fn time(half_hour: usize) -> Timestamp {
    Timestamp::from_second(EPOCH + 1800 * half_hour as i64).unwrap()
}

impl Style {
    pub fn channel_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Style::Register => ("energy", "Wh"),
            Style::Power => ("power", "W"),
            _ => ("energy", "kWh"),
        }
    }
}

/// By half-hour, with NaN in its holes.
fn home(table: &str) -> Vec<f64> {
    let mut home = vec![f64::NAN; YEAR];
    for line in table.lines().skip(1) {
        let [_, time, kwh] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let time = time.parse().or_else(|_| DateTime::strptime("%m/%d/%Y %H:%M", time)).unwrap();
        let second = jiff::tz::Offset::UTC.to_timestamp(time).unwrap().as_second();
        home[(second - EPOCH) as usize / 1800] = kwh.trim().parse().unwrap_or(f64::NAN);
    }
    // One home ends in October. Its year is made whole, or the feeder would have no balance for months.
    let end = home.iter().rposition(|kwh| !kwh.is_nan()).unwrap();
    (end + 1..YEAR).for_each(|slot| home[slot] = home[slot - 40 * 7 * DAY]);
    home
}

fn rows(net: &Value, table: &str) -> Vec<Value> {
    let frame: Value = net["_object"][table]["_object"].as_str().unwrap().parse().unwrap();
    let columns = frame["columns"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
    let row = |cells: &Value| columns.clone().zip(cells.as_array().unwrap().clone()).collect();
    frame["data"].as_array().unwrap().iter().map(row).collect()
}

impl Street {
    /// With the homes in order and all meters alike. `None` if the test must be skipped.
    pub fn load() -> Option<Street> {
        let (london, grid) = (shared_data("london")?, shared_data("grids/ieee_european_lv/net.json")?);
        let mut files: Vec<_> = fs::read_dir(london).unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        let homes: Vec<_> =
            files.iter().map(|path| Arc::new(home(&fs::read_to_string(path).unwrap()))).collect();
        let net = fs::read_to_string(grid).unwrap().parse().unwrap();
        let [buses, wires, loads] = ["bus", "line", "asymmetric_load"].map(|table| rows(&net, table));

        let bus = |number: &Value| format!("bus/{number}");
        let joint = |from: &str, to: &str| json!({ "id": format!("{from}-{to}"), "kind": "connection", "from": from, "to": to });
        let mut vertices = vec![
            json!({ "id": "bus/0", "kind": "source" }),
            json!({ "id": "trafo/0", "kind": "transformer" }),
        ];
        vertices.extend((1..buses.len()).map(|number| json!({ "id": bus(&number.into()), "kind": "bus" })));
        let (mut edges, mut places) =
            (vec![joint("bus/0", "trafo/0"), joint("trafo/0", "bus/1")], json!({ HEAD: "bus/1" }));
        let mut lines = Vec::new();
        for (number, wire) in wires.iter().enumerate() {
            let (id, name) = (format!("line/{number}"), wire["name"].as_str().unwrap().to_owned());
            edges.push(json!({ "id": id, "kind": "line", "name": name, "from": bus(&wire["from_bus"]), "to": bus(&wire["to_bus"]) }));
            lines.push(Line { id, name, homes: Vec::new() });
        }
        let feeding: BTreeMap<_, _> =
            wires.iter().enumerate().map(|(line, wire)| (bus(&wire["to_bus"]), line)).collect();
        for (number, load) in loads.iter().enumerate() {
            let (id, mut at) = (format!("load/{number}"), bus(&load["bus"]));
            vertices.push(json!({ "id": id, "kind": "load" }));
            edges.push(joint(&at, &id));
            places[format!("home-{number}")] = id.into();
            while at != "bus/1" {
                lines[feeding[&at]].homes.push(number);
                at = bus(&wires[feeding[&at]]["from_bus"]);
            }
        }
        let mut stretches = BTreeMap::<_, f64>::new();
        for (line, wire) in lines.iter().zip(&wires) {
            let ohms = wire["length_km"].as_f64().unwrap() * wire["r_ohm_per_km"].as_f64().unwrap();
            *stretches.entry(line.homes.clone()).or_default() += ohms;
        }
        let names = (0..loads.len()).map(|number| format!("home-{number}")).chain([HEAD.into()]);
        let meter = |(name, home): (String, &Arc<Vec<f64>>)| Meter {
            name,
            style: Style::Amounts,
            home: home.clone(),
            shift: 0,
            gain: 1.0,
            total: 4000.0,
            owed: 0.0,
        };
        Some(Street {
            snapshot: json!({ "vertices": vertices, "edges": edges, "meters": places }).into(),
            lines: lines.into(),
            meters: names.zip(homes.iter().cycle()).map(meter).collect(),
            stretches: stretches.into(),
            random: Rng::with_seed(0),
        })
    }

    /// Deals the homes out at random, and if `is_mixed` the kinds of meter too.
    pub fn deal(&self, seed: u64, is_mixed: bool) -> Street {
        let (mut street, mut random, count) = (self.clone(), Rng::with_seed(seed), self.meters.len());
        let mut order: Vec<_> = (0..count - 1).collect();
        let mut weeks: Vec<_> = (0..17).collect();
        random.shuffle(&mut order);
        random.shuffle(&mut weeks);
        let styles =
            [Style::Amounts, Style::LateAmounts, Style::HourlyAmounts, Style::Register, Style::Power];
        for (meter, number) in street.meters.iter_mut().zip(order.into_iter().chain([0])) {
            meter.home = self.meters[number].home.clone();
            meter.shift = YEAR + weeks[(number / 10 + number % 10) % 17] * 7 * DAY - 8 * 7 * DAY;
            meter.gain = 0.99 + 0.02 * random.f64();
            meter.style = if is_mixed { random.choice(styles).unwrap() } else { Style::Amounts };
        }
        Street { random, ..street }
    }

    /// What the home truly uses, in kWh.
    pub fn use_of(&self, home: usize, half_hours: Range<usize>) -> f64 {
        half_hours.map(|slot| self.meters[home].recorded(slot)).filter(|kwh| !kwh.is_nan()).sum()
    }

    /// Call it for each half-hour in turn.
    pub fn read(&mut self, half_hours: Range<usize>, faults: &Faults) -> Vec<Row> {
        let (mut rows, head) = (Vec::new(), self.meters.len() - 1);
        for slot in half_hours {
            let mut used = Vec::new();
            for (number, meter) in self.meters[..head].iter_mut().enumerate() {
                let (recorded, is_cut) = (meter.recorded(slot), faults.cut.contains(&number));
                let guess = || (1..).map(|days| meter.recorded(slot + days * DAY)).find(|kwh| !kwh.is_nan());
                let kwh = if is_cut {
                    0.0
                } else {
                    Some(recorded).filter(|kwh| !kwh.is_nan()).or_else(guess).unwrap()
                };
                let seen = faults.bypass.filter(|(home, _)| *home == number).map_or(1.0, |(_, share)| share);
                let is_heard = !(recorded.is_nan() || (is_cut && faults.is_silent));
                let readings = meter.count(slot, kwh * seen).into_iter().filter(|_| is_heard);
                rows.extend(readings.map(|(second, value)| Row { meter: number, second, value }));
                used.push(if faults.fed_elsewhere.contains(&number) { 0.0 } else { kwh });
            }
            let flow = |homes: &[usize]| 2.0 * homes.iter().map(|&home| used[home]).sum::<f64>();
            let lost: f64 =
                self.stretches.iter().map(|(homes, ohms)| LOSS * ohms * flow(homes).powi(2) / 2.0).sum();
            let kwh = (used.iter().sum::<f64>() + lost * (0.5 + self.random.f64()))
                * (0.995 + 0.01 * self.random.f64());
            let readings = self.meters[head].count(slot, kwh).into_iter();
            rows.extend(readings.map(|(second, value)| Row { meter: head, second, value }));
        }
        rows
    }
}

impl Meter {
    fn recorded(&self, slot: usize) -> f64 {
        self.home[(slot + self.shift) % YEAR]
    }

    fn count(&mut self, slot: usize, kwh: f64) -> Vec<(i64, f64)> {
        let (start, kwh, before) = (time(slot).as_second(), kwh * self.gain, self.total);
        let round = |kwh: f64| (kwh * 1000.0).round();
        self.total += kwh;
        self.owed += kwh;
        match self.style {
            Style::Amounts => vec![(start, round(kwh) / 1000.0)],
            Style::LateAmounts => vec![(start + 1800, round(kwh) / 1000.0)],
            Style::HourlyAmounts if slot.is_multiple_of(2) => Vec::new(),
            Style::HourlyAmounts => vec![(start - 1800, round(std::mem::take(&mut self.owed)) / 1000.0)],
            Style::Register => {
                vec![(start + 900, round(before + kwh / 2.0)), (start + 1800, round(self.total))]
            }
            Style::Power => [0, 600, 1200].map(|offset| (start + offset, round(2.0 * kwh))).into(),
        }
    }
}
