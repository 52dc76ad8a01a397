//! Flags numbers that cannot be right, and fills those that are missing. What it does stays on the element.

use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use wattmesh_topology::{Element, Kind, Value};

use crate::builder::Builder;
use crate::report::Action;
use crate::words::snake;

/// An attribute whose meaning is known.
struct Rule {
    names: &'static [&'static str],
    kinds: &'static [Kind],
    plausible: RangeInclusive<f64>,
    /// Elements near each other tend to have the same.
    is_filled: bool,
}

const fn rule(
    names: &'static [&str],
    kinds: &'static [Kind],
    plausible: RangeInclusive<f64>,
    is_filled: bool,
) -> Rule {
    Rule { names, kinds, plausible, is_filled }
}

const VOLTAGES: &[&str] = &["vn_kv", "voltage_kv", "kv"];
const BUSES: &[Kind] = &[Kind::Bus, Kind::Substation];
const LINES: &[Kind] = &[Kind::Line];
const TRANSFORMERS: &[Kind] = &[Kind::Transformer];

const RULES: [Rule; 14] = [
    rule(VOLTAGES, BUSES, 0.1..=1200.0, true),
    rule(&["voltage", "voltage_v"], BUSES, 0.1..=1.2e6, true),
    rule(&["length_km"], LINES, 1e-6..=3000.0, true),
    rule(&["length", "length_m"], LINES, 1e-6..=3e6, true),
    rule(&["r_ohm_per_km", "x_ohm_per_km"], LINES, 0.0..=100.0, true),
    rule(&["r_ohm", "x_ohm", "resistance", "reactance"], LINES, 0.0..=1e4, true),
    rule(&["c_nf_per_km"], LINES, 0.0..=1e4, true),
    // pandapower gives 99999 for "no limit".
    rule(&["max_i_ka"], LINES, 1e-3..=1e5, true),
    rule(&["sn_mva"], TRANSFORMERS, 1e-3..=1e4, false),
    rule(&["vn_hv_kv", "vn_mv_kv", "vn_lv_kv"], TRANSFORMERS, 0.1..=1200.0, false),
    rule(&["vk_percent"], TRANSFORMERS, 0.1..=50.0, false),
    rule(&["p_mw", "p_a_mw", "p_b_mw", "p_c_mw"], &[Kind::Load], 0.0..=1e4, false),
    rule(&["p_kw"], &[Kind::Load], 0.0..=1e7, false),
    rule(&["vm_pu"], &[Kind::Source, Kind::Generator], 0.8..=1.2, false),
];

/// The most that the voltages at a line's two ends may differ by.
const VOLTAGE_RATIO: f64 = 1.2;

/// An attribute to fill from neighbours, and its value where there are none: `NAME` or `NAME=DEFAULT`.
#[derive(Clone, Debug)]
pub struct Fill {
    name: String,
    default: Option<f64>,
}

impl FromStr for Fill {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Fill, Self::Err> {
        let (name, default) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let number = |value: &str| value.trim().parse().ok().filter(|number: &f64| number.is_finite());
        let default =
            default.map(|value| number(value).ok_or("expected a name, or NAME=NUMBER")).transpose()?;
        Ok(Fill { name: snake(name), default })
    }
}

fn number(element: &Element, name: &str) -> Option<f64> {
    if let Some(Value::Number(number)) = element.attributes.get(name) { Some(*number) } else { None }
}

/// `joints` has each edge with its two vertices.
pub fn run(builder: &mut Builder, joints: &[[usize; 3]], fills: &[Fill]) -> Result<()> {
    let mut graph = None;
    let known = RULES.iter().flat_map(|rule| rule.names.iter().map(move |name| (*name, Some(rule))));
    let is_known = |name: &str| RULES.iter().any(|rule| rule.names.contains(&name));
    let asked = fills.iter().filter(|fill| !is_known(&fill.name)).map(|fill| (&*fill.name, None));
    let mut holders: HashMap<String, Vec<Kind>> = HashMap::default();
    for Element { kind, attributes, .. } in &builder.elements {
        for name in attributes.keys() {
            match holders.get_mut(name) {
                Some(kinds) if kinds.contains(kind) => {}
                Some(kinds) => kinds.push(*kind),
                None => _ = holders.insert(name.clone(), vec![*kind]),
            }
        }
    }
    for (name, rule) in known.chain(asked) {
        let fill = fills.iter().find(|fill| fill.name == name);
        let mut kinds = holders.remove(name).unwrap_or_default();
        if let Some(rule) = rule {
            kinds.retain(|kind| rule.kinds.contains(kind));
            kinds.extend(fill.filter(|_| kinds.is_empty()).map(|_| rule.kinds[0]));
        }
        ensure!(fill.is_none() || !kinds.is_empty(), "no element has {name}, so there is nothing to fill");
        if kinds.is_empty() {
            continue;
        }
        let (values, gaps) = screen(builder, name, &kinds, rule.map(|rule| &rule.plausible));
        if !gaps.is_empty() && (fill.is_some() || rule.is_some_and(|rule| rule.is_filled)) {
            let graph = graph.get_or_insert_with(|| Graph::new(builder.elements.len(), joints));
            let values = graph.spread(values, &builder.elements);
            let default = fill.and_then(|fill| fill.default);
            gaps.into_iter().for_each(|place| builder.fill(place, name, values[place], default));
        }
    }
    screen_edges(builder, joints);
    Ok(())
}

/// Gives the sound values, by place, and the places that have none at all.
fn screen(
    builder: &mut Builder,
    name: &str,
    kinds: &[Kind],
    plausible: Option<&RangeInclusive<f64>>,
) -> (Vec<Option<f64>>, Vec<usize>) {
    let (mut values, mut gaps) = (vec![None; builder.elements.len()], Vec::new());
    for (place, sound) in values.iter_mut().enumerate() {
        let element = &builder.elements[place];
        match (element.attributes.get(name), plausible) {
            _ if !kinds.contains(&element.kind) => {}
            (Some(&Value::Number(value)), Some(range)) if !range.contains(&value) => {
                builder.flag(
                    place,
                    name,
                    format!("is {value}, and not from {} to {}", range.start(), range.end()),
                );
            }
            (Some(&Value::Number(value)), _) => *sound = Some(value),
            (Some(other), _) => {
                builder.flag(place, name, format!("is {other}, which is no number"));
                gaps.push(place);
            }
            (None, _) => gaps.push(place),
        }
    }
    (values, gaps)
}

fn screen_edges(builder: &mut Builder, joints: &[[usize; 3]]) {
    let mut seen = HashMap::default();
    for &[edge, from, to] in joints {
        let voltage = |end: usize| {
            let end = &builder.elements[end];
            VOLTAGES.iter().find_map(|name| number(end, name)).filter(|_| end.kind == Kind::Bus)
        };
        let Element { name, attributes, .. } = &builder.elements[edge];
        let twin = &builder.elements[*seen.entry([from.min(to), from.max(to)]).or_insert(edge)];
        let cause = match voltage(from).zip(voltage(to)) {
            _ if from == to => "are one vertex".into(),
            Some((a, b)) if a.max(b) > a.min(b) * VOLTAGE_RATIO => format!("are at {a} kV and {b} kV"),
            // Lines do run side by side, but not under one name.
            _ if twin.id != builder.elements[edge].id
                && name.is_some()
                && (name, attributes) == (&twin.name, &twin.attributes) =>
            {
                format!("and all else are those of {:?}", twin.id)
            }
            _ => continue,
        };
        builder.flag(edge, "ends", cause);
    }
}

impl Builder {
    fn flag(&mut self, place: usize, name: &str, cause: String) {
        let (element, cause) = (&mut self.elements[place], &cause[..cause.floor_char_boundary(200)]);
        self.report.add(
            Action::Implausible,
            &self.origins[place],
            &element.id,
            format!("its {name} {cause}"),
        );
        element.attributes.insert(format!("implausible.{name}"), cause.into());
    }

    fn fill(&mut self, place: usize, name: &str, nearby: Option<f64>, default: Option<f64>) {
        let (Element { id, attributes, .. }, origin) = (&mut self.elements[place], &self.origins[place]);
        let Some((value, from)) = nearby.zip(Some("its neighbours")).or(default.zip(Some("the default")))
        else {
            let what = format!("it has no {name}, nor has a neighbour; --fill {name}=NUMBER gives a default");
            return self.report.add(Action::Unfilled, origin, id, what);
        };
        let original = attributes.insert(name.into(), Value::Number(value));
        let was = original.as_ref().map_or("missing".into(), Value::to_string);
        self.report.add(
            Action::Filled,
            origin,
            id,
            format!("its {name} was {was}, and is now {value}, from {from}"),
        );
        attributes.extend(original.map(|original| (format!("original.{name}"), original)));
        attributes.insert(format!("filled.{name}"), Value::Text(format!("from {from}")));
    }
}

/// Each edge is a neighbour of its two vertices, whether or not it conducts. It is sorted.
struct Graph {
    pairs: Vec<(usize, usize)>,
    /// Where each element's pairs start.
    starts: Vec<usize>,
}

impl Graph {
    fn new(count: usize, joints: &[[usize; 3]]) -> Graph {
        let both_ways = |&[edge, from, to]: &[usize; 3]| [(edge, from), (edge, to), (from, edge), (to, edge)];
        let mut pairs: Vec<_> = joints.iter().flat_map(both_ways).collect();
        pairs.sort_unstable();
        Graph {
            starts: (0..=count).map(|place| pairs.partition_point(|pair| pair.0 < place)).collect(),
            pairs,
        }
    }

    /// Passes values outwards, a step at a time, and not through a transformer or a substation. Each element takes
    /// the median of those that reach it first.
    fn spread(&self, mut values: Vec<Option<f64>>, elements: &[Element]) -> Vec<Option<f64>> {
        let mut front: Vec<_> =
            values.iter().enumerate().filter_map(|(place, value)| Some((place, (*value)?))).collect();
        while !front.is_empty() {
            let mut offers = Vec::new();
            for (place, value) in front.drain(..) {
                let neighbours =
                    self.pairs[self.starts[place]..self.starts[place + 1]].iter().map(|pair| pair.1);
                offers.extend(neighbours.filter(|&next| values[next].is_none()).map(|next| (next, value)));
            }
            offers.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            for offers in offers.chunk_by(|a, b| a.0 == b.0) {
                let (place, median) = offers[(offers.len() - 1) / 2];
                values[place] = Some(median);
                if !matches!(elements[place].kind, Kind::Transformer | Kind::Substation) {
                    front.push((place, median));
                }
            }
        }
        values
    }
}
