//! Makes elements of rows, and joins them.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use wattmesh_formats::{Decimal, sheet};
use wattmesh_topology::attribute::{CLOSED, COORDINATES, IN_SERVICE};
use wattmesh_topology::{Element, Kind, Place, Snapshot, Value};

use crate::layout::{Holds, Layout};
use crate::meters::{self, Attachment};
use crate::reading::Reading;
use crate::report::{Action, Origin, Report};
use crate::table::{Row, Table};
use crate::words;

const MAX_ELEMENTS: usize = 10_000_000;

#[derive(Default)]
pub struct Builder {
    pub elements: Vec<Element>,
    /// Of each element.
    pub origins: Vec<Origin>,
    pub meters: Vec<Attachment>,
    pub report: Report,
    places: HashMap<String, usize>,
    /// By the switch's place: what it stands at the end of, and the bus there.
    cuts: std::collections::BTreeMap<usize, [String; 2]>,
    coordinates: Vec<(String, Value)>,
}

impl Builder {
    /// With no `decimal`, the table shows its own.
    pub fn table(&mut self, table: &Table, decimal: Option<Decimal>) -> Result<()> {
        let (holds, layout) = Layout::of(table).with_context(|| table.title.clone())?;
        let decimal = decimal.unwrap_or_else(|| self.find_decimal(table, &layout));
        let reading = Reading { table, layout, decimal };
        for row in table.rows() {
            let taken = match holds {
                Holds::Elements => self.element_of(&reading, row),
                Holds::Meters => {
                    let column = reading.layout.ends[0].1;
                    let meter = row
                        .filled(reading.layout.meter)
                        .with_context(|| format!("{}: it has no meter", row.origin()))?;
                    self.meters.push(Attachment::new(
                        row.origin(),
                        meter,
                        row.get(column),
                        &table.columns[column],
                    ));
                    Ok(())
                }
                Holds::Coordinates => reading.id(row, Kind::Bus, &[]).map(|id| {
                    self.coordinates
                        .extend(reading.coordinates(row).and_then(Result::ok).map(|value| (id, value)));
                }),
            };
            taken.with_context(|| row.origin().to_string())?;
        }
        Ok(())
    }

    fn find_decimal(&mut self, table: &Table, layout: &Layout) -> Decimal {
        let columns = || layout.attributes.iter().chain(layout.point.iter().flatten());
        let (decimal, is_open) =
            sheet::decimal(table.rows().flat_map(|row| {
                columns().map(move |&at| words::without_unit(row.get(at), &table.columns[at]))
            }));
        if is_open {
            let example = if decimal == Decimal::Point { "1.234" } else { "1,234" };
            let title = &table.title;
            self.report.note(format!(
                "{title}: {example} is taken as a fraction; pass --decimal if that mark groups thousands"
            ));
        }
        decimal
    }

    fn element_of(&mut self, reading: &Reading<'_>, row: Row<'_>) -> Result<()> {
        let (Reading { layout, .. }, origin) = (reading, row.origin());
        let (kind, mut ends) = (reading.kind(row)?, reading.ends(row)?);
        let mut element = Element::vertex(reading.id(row, kind, &ends)?, kind);
        element.name = row.filled(layout.name).map(|name| name.replace(char::is_control, " "));
        element.attributes = reading.attributes(row, kind)?;
        match reading.coordinates(row) {
            Some(Ok(value)) => _ = element.attributes.insert(COORDINATES.into(), value),
            Some(Err(text)) => {
                let text = &text[..text.floor_char_boundary(200)];
                element.attributes.insert(format!("original.{COORDINATES}"), text.into());
                self.report.add(
                    Action::Implausible,
                    &origin,
                    &element.id,
                    "its coordinates are no point or path".into(),
                );
            }
            None => {}
        }
        let mut cut = None;
        if let Some([what, column]) = layout.switched {
            let table = match row.get(what).to_lowercase().as_str() {
                "b" => "bus",
                "l" => "line",
                "t" => "trafo",
                "t3" => "trafo3w",
                other => bail!("its et is {other:?}, and not b, l, t or t3"),
            };
            match reading.numbered(table, row, column)? {
                bus if table == "bus" => ends.push(("element", bus)),
                switched => cut = Some([switched, ends[0].1.clone()]),
            }
        }
        let id = element.id.clone();
        self.meters
            .extend(row.filled(layout.meter).map(|meter| Attachment::new(origin.clone(), meter, &id, "")));
        if kind.is_edge() {
            let [(_, from), (_, to)] =
                <[_; 2]>::try_from(ends).ok().context("an edge needs both of its ends")?;
            return self.add(Element { from: Some(from), to: Some(to), ..element }, origin).map(drop);
        }
        ensure!(
            ends.len() != 1 || layout.ends.len() == 1 || ![Kind::Switch, Kind::Transformer].contains(&kind),
            "it has only one of its ends"
        );
        if ends.is_empty() && layout.ends.len() == 1 && kind != Kind::Bus && layout.kind.is_none() {
            self.report.add(Action::Implausible, &origin, &id, "it names no bus".into());
        }
        let place = self.add(element, origin.clone())?;
        if let Some(cut) = cut {
            let is_same = *self.cuts.entry(place).or_insert_with(|| cut.clone()) == cut;
            ensure!(is_same, "{} has the same id, {id:?}, and another element", self.origins[place]);
        }
        for (end, vertex) in ends {
            self.add(Element::edge(format!("{id}.{end}"), Kind::Connection, vertex, &id), origin.clone())?;
        }
        Ok(())
    }

    /// Returns its place. A second of one id gives what the first lacks, unless it would make another grid.
    pub fn add(&mut self, mut element: Element, origin: Origin) -> Result<usize> {
        let Some(&place) = self.places.get(&element.id) else {
            ensure!(
                self.elements.len() < MAX_ELEMENTS,
                "a grid has at most {MAX_ELEMENTS} vertices and edges"
            );
            self.places.insert(element.id.clone(), self.elements.len());
            self.origins.push(origin);
            self.elements.push(element);
            return Ok(self.elements.len() - 1);
        };
        let (first, first_origin, id) = (&mut self.elements[place], &self.origins[place], &element.id);
        let differs = |name| {
            let is_off = |one: &Element| one.attributes.get(name) == Some(&Value::Flag(false));
            (is_off(first) != is_off(&element)).then_some(name)
        };
        let ends = [&element.from, &element.to];
        let conflict =
            (first.kind != element.kind).then_some("kind").or(differs(CLOSED)).or(differs(IN_SERVICE));
        let is_between = ends == [&first.from, &first.to] || ends == [&first.to, &first.from];
        if let Some(what) = conflict.or((!is_between).then_some("ends")) {
            bail!("{first_origin} has the same id, {id:?}, and differs in its {what}");
        }
        // It came with a vertex, whose row is reported.
        if element.kind == Kind::Connection
            && element.to.as_ref().is_some_and(|to| id.starts_with(&format!("{to}.")))
        {
            return Ok(place);
        }
        let mut what = format!("removed, as it repeats {first_origin}");
        first.name = first.name.take().or_else(|| element.name.clone());
        let other_name = element.name.take().filter(|name| first.name.as_ref() != Some(name));
        for (name, value) in
            other_name.map(|name| ("name".into(), Value::Text(name))).into_iter().chain(element.attributes)
        {
            match first.attributes.get(&name) {
                Some(kept) if *kept == value => {}
                None if name != "name" => {
                    what += &format!("; its {name} {value} is taken");
                    first.attributes.insert(name, value);
                }
                _ => {
                    what += &format!("; its {name} {value} gives way");
                    first.attributes.insert(format!("duplicate.{name}"), value);
                }
            }
        }
        self.report.add(Action::Duplicate, &origin, id, what);
        Ok(place)
    }

    /// Puts switches into their lines, and gives each edge's place with those of its vertices.
    pub fn join(&mut self) -> Result<Vec<[usize; 3]>> {
        for (id, value) in std::mem::take(&mut self.coordinates) {
            if let Some(&place) = self.places.get(&id) {
                self.elements[place].attributes.entry(COORDINATES.into()).or_insert(value);
            }
        }
        self.cut()?;
        let has_buses = self.elements.iter().any(|element| element.kind == Kind::Bus);
        let hint = if has_buses { "" } else { "; give the table of vertices too, or the folder" };
        let (mut joints, mut dangling) = (Vec::new(), Vec::new());
        for (place, Element { id, from, to, .. }) in self.elements.iter().enumerate() {
            let Some((from, to)) = from.as_ref().zip(to.as_ref()) else { continue };
            let find = |end| {
                self.places.get(end).copied().filter(|&at| !self.elements[at].kind.is_edge()).ok_or(end)
            };
            match find(from).and_then(|from| Ok([place, from, find(to)?])) {
                Ok(joint) => joints.push(joint),
                Err(end) => dangling.push((&self.origins[place], id, end)),
            }
        }
        let shown = dangling
            .iter()
            .take(10)
            .map(|(origin, id, end)| format!("{origin}: {id:?} ends at {end:?}, which is no vertex"));
        let more =
            dangling.get(10..).filter(|more| !more.is_empty()).map(|more| format!("and {} more", more.len()));
        ensure!(
            dangling.is_empty(),
            "nothing was imported, as an edge dangles{hint}:\n  {}",
            shown.chain(more).collect::<Vec<_>>().join("\n  ")
        );
        Ok(joints)
    }

    /// pandapower's switch stands between a bus and the end of a line or a transformer. Several stand in a row.
    fn cut(&mut self) -> Result<()> {
        let mut nearest = HashMap::default();
        for (switch, cut) in std::mem::take(&mut self.cuts) {
            let ([switched, bus], id) = (&cut, self.elements[switch].id.clone());
            let edges =
                ["", ".hv", ".mv", ".lv"].map(|end| self.places.get(&format!("{switched}{end}")).copied());
            let has_bus = |&edge: &usize| {
                [&self.elements[edge].from, &self.elements[edge].to].contains(&&Some(bus.clone()))
            };
            let Some(edge) = nearest.get(&cut).copied().or(edges.into_iter().flatten().find(has_bus)) else {
                let cause = if edges[0].is_some() {
                    format!("does not end at {bus:?}")
                } else {
                    "does not exist".into()
                };
                bail!("{}: {id:?} stands at {switched:?}, which {cause}", self.origins[switch]);
            };
            nearest.insert(cut.clone(), self.places[&format!("{id}.bus")]);
            let Element { from, to, .. } = &mut self.elements[edge];
            *(if from.as_ref() == Some(bus) { from } else { to }) = Some(id);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(Snapshot, Report)> {
        let Builder { mut elements, origins, meters, mut report, places, .. } = self;
        let edges = elements.extract_if(.., |element| element.kind.is_edge()).collect();
        let meters =
            (!meters.is_empty()).then(|| meters::resolve(&meters, &elements, &mut report)).transpose()?;
        let snapshot = Snapshot { vertices: elements, edges, meters };
        match snapshot.check() {
            Ok(()) => Ok((snapshot, report)),
            Err(flaw) => {
                let element = match flaw.place {
                    Place::Vertex(at) => &snapshot.vertices[at],
                    Place::Edge(at) => &snapshot.edges[at],
                    _ => return Err(flaw.into()),
                };
                bail!("{}: {:?}: {}", origins[places[&element.id]], flaw.id, flaw.cause)
            }
        }
    }
}
