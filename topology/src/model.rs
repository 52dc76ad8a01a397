//! What importers and streams say about a grid. These types are also the API's JSON.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::{fmt, io};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wattmesh_protocol::Series;

const MAX_ATTRIBUTES: usize = 256;
const MAX_TEXT: usize = 4096;
const MAX_POINTS: usize = 10_000;

/// The attributes that have a meaning here. Any other is only kept.
pub mod attribute {
    /// An element exists while it has one.
    pub const KIND: &str = "kind";
    pub const NAME: &str = "name";
    pub const FROM: &str = "from";
    pub const TO: &str = "to";
    /// Any element is open while this is false.
    pub const CLOSED: &str = "closed";
    pub const IN_SERVICE: &str = "in_service";
    /// A vertex's point, or an edge's path.
    pub const COORDINATES: &str = "coordinates";
    /// A meter's only one.
    pub const VERTEX: &str = "vertex";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ElementKind")]
pub enum Kind {
    /// Only this energises a grid.
    Source,
    Substation,
    Bus,
    Switch,
    Transformer,
    Load,
    Generator,
    Line,
    /// An edge with no length, such as that from a bus to its load.
    Connection,
}

impl Kind {
    const NAMES: [(Kind, &str); 9] = [
        (Kind::Source, "source"),
        (Kind::Substation, "substation"),
        (Kind::Bus, "bus"),
        (Kind::Switch, "switch"),
        (Kind::Transformer, "transformer"),
        (Kind::Load, "load"),
        (Kind::Generator, "generator"),
        (Kind::Line, "line"),
        (Kind::Connection, "connection"),
    ];

    pub fn name(self) -> &'static str {
        Kind::NAMES[self as usize].1
    }

    #[inline]
    pub fn is_edge(self) -> bool {
        matches!(self, Kind::Line | Kind::Connection)
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Kind, String> {
        let found = Kind::NAMES.iter().find(|(_, name)| *name == text).map(|(kind, _)| *kind);
        found
            .ok_or_else(|| format!("{text:?} is not one of {}", Kind::NAMES.map(|(_, name)| name).join(", ")))
    }
}

/// In JSON it has no tag: `true`, `0.4`, `"cable"`, `[x, y]` or `[[x, y], …]`.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(untagged, rename = "AttributeValue")]
pub enum Value {
    Flag(bool),
    Number(f64),
    Text(String),
    Point([f64; 2]),
    Path(Vec<[f64; 2]>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Value")]
enum Tagged {
    Flag(bool),
    Number(f64),
    Text(String),
    Point([f64; 2]),
    Path(Vec<[f64; 2]>),
}

#[derive(Serialize, Deserialize)]
#[serde(
    remote = "Value",
    untagged,
    expecting = "expected true, false, a number, a text, [x, y] or a list of those"
)]
enum Plain {
    Flag(bool),
    Number(f64),
    Text(String),
    Point([f64; 2]),
    Path(Vec<[f64; 2]>),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { Plain::serialize(self, to) } else { Tagged::serialize(self, to) }
    }
}

impl<'a> Deserialize<'a> for Value {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Value, D::Error> {
        if from.is_human_readable() { Plain::deserialize(from) } else { Tagged::deserialize(from) }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).or(Err(fmt::Error))?)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

impl Value {
    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    /// Whether the attribute may have this value.
    fn check(&self, name: &str) -> Result<(), String> {
        use attribute::*;
        let are_finite = |numbers: &[f64]| numbers.iter().all(|number| number.is_finite());
        let fault = match (name, self) {
            (KIND, Value::Text(kind)) => return kind.parse::<Kind>().map(drop),
            (NAME | FROM | TO, Value::Text(text)) => return check_name(name, text),
            (KIND | NAME | FROM | TO, _) => "must be a text",
            (_, Value::Flag(_)) if name != COORDINATES => return Ok(()),
            (CLOSED | IN_SERVICE, _) => "must be true or false",
            (_, Value::Point(point)) if are_finite(point) => return Ok(()),
            (_, Value::Path(path)) if !(2..=MAX_POINTS).contains(&path.len()) => {
                "must have 2 to 10,000 points"
            }
            (_, Value::Path(path)) if are_finite(path.as_flattened()) => return Ok(()),
            (COORDINATES, _) => "must be [x, y] or a list of those",
            (_, Value::Number(number)) if number.is_finite() => return Ok(()),
            (_, Value::Text(text)) if text.len() <= MAX_TEXT => return Ok(()),
            (_, Value::Text(_)) => "is longer than 4,096 bytes",
            _ => "must be finite",
        };
        Err(format!("{name} {fault}"))
    }
}

pub type Attributes = BTreeMap<String, Value>;

/// A vertex or an edge. Both take their ids from one set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Element {
    pub id: String,
    pub kind: Kind,
    #[serde(default)]
    pub name: Option<String>,
    /// An edge's vertices, in no particular order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Worked out for a view, and ignored in an import.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energised: Option<bool>,
    #[serde(default)]
    pub attributes: Attributes,
}

impl Element {
    pub fn vertex(id: impl Into<String>, kind: Kind) -> Element {
        let attributes = Attributes::new();
        Element { id: id.into(), kind, name: None, from: None, to: None, energised: None, attributes }
    }

    pub fn edge(
        id: impl Into<String>,
        kind: Kind,
        from: impl Into<String>,
        to: impl Into<String>,
    ) -> Element {
        Element { from: Some(from.into()), to: Some(to.into()), ..Element::vertex(id, kind) }
    }

    /// Its id, and all else as the attributes that it is stored as.
    pub(crate) fn flatten(self) -> (String, Attributes) {
        let Element { id, kind, name, from, to, mut attributes, .. } = self;
        let texts = [Some(kind.name().into()), name, from, to];
        let fields = FIELDS.into_iter().zip(texts);
        attributes.extend(fields.filter_map(|(field, text)| Some((field.into(), Value::Text(text?)))));
        (id, attributes)
    }

    /// `None` if it has no kind, and so does not exist.
    pub(crate) fn unflatten(id: String, mut attributes: Attributes) -> Option<Element> {
        let [kind, name, from, to] = FIELDS
            .map(|field| if let Value::Text(text) = attributes.remove(field)? { Some(text) } else { None });
        Some(Element { id, kind: kind?.parse().ok()?, name, from, to, energised: None, attributes })
    }

    /// All that can be told without the other elements.
    pub(crate) fn check(&self) -> Result<(), String> {
        check_name("id", &self.id)?;
        self.name.as_ref().map_or(Ok(()), |name| check_name("name", name))?;
        if self.attributes.len() > MAX_ATTRIBUTES {
            return Err(format!("it has more than {MAX_ATTRIBUTES} attributes"));
        }
        for (name, value) in &self.attributes {
            if FIELDS.contains(&&**name) {
                return Err(format!("{name} is a field of its own, and no attribute"));
            }
            check_attribute(name, Some(value))?;
        }
        match (self.kind.is_edge(), &self.from, &self.to) {
            (true, Some(_), Some(_)) | (false, None, None) => Ok(()),
            (true, ..) => Err(format!("a {} needs `from` and `to`", self.kind.name())),
            (false, ..) => Err(format!("a {} is a vertex, and has no `from` or `to`", self.kind.name())),
        }
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = &str> {
        [&self.from, &self.to].into_iter().flatten().map(String::as_str)
    }
}

const FIELDS: [&str; 4] = [attribute::KIND, attribute::NAME, attribute::FROM, attribute::TO];

/// A whole grid at one time. What it lacks does not exist then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    pub vertices: Vec<Element>,
    pub edges: Vec<Element>,
    /// The vertex of each meter. With `None` the meters stay where they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meters: Option<BTreeMap<String, String>>,
}

impl Snapshot {
    /// Gives the first flaw.
    pub fn check(&self) -> Result<(), Flaw> {
        let mut kinds = HashMap::default();
        let vertices = self.vertices.iter().enumerate().map(|(index, one)| (Place::Vertex(index), one));
        let edges = self.edges.iter().enumerate().map(|(index, one)| (Place::Edge(index), one));
        for (place, element) in vertices.chain(edges) {
            let flaw = |cause| Flaw::new(place, &element.id, cause);
            if element.kind.is_edge() != matches!(place, Place::Edge(_)) {
                return Err(flaw(format!("a {} does not belong in this list", element.kind.name())));
            }
            element.check().map_err(flaw)?;
            if kinds.insert(&*element.id, element.kind).is_some() {
                return Err(flaw("another element has the same id".into()));
            }
            element.ends().try_for_each(|end| check_vertex(end, kinds.get(end).copied())).map_err(flaw)?;
        }
        self.meters.iter().flatten().try_for_each(|(meter, vertex)| {
            let checked = check_name("name", meter).and(check_vertex(vertex, kinds.get(&**vertex).copied()));
            checked.map_err(|cause| Flaw::new(Place::Meter, meter, cause))
        })
    }
}

/// Some changes at one time, made in the order of these fields. All that it does not name stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Edit {
    /// A vertex takes its edges and its meters with it.
    pub delete: Vec<String>,
    /// By id: attributes, `kind`, `name`, `from` and `to`. `None` removes one, and a new element needs a `kind`.
    pub put: BTreeMap<String, BTreeMap<String, Option<Value>>>,
    /// By meter: its vertex, or `None` to detach it.
    pub attach: BTreeMap<String, Option<String>>,
}

impl Edit {
    pub fn set(mut self, id: &str, attribute: &str, value: Option<Value>) -> Edit {
        self.put.entry(id.into()).or_default().insert(attribute.into(), value);
        self
    }

    pub fn switch(self, id: &str, is_closed: bool) -> Edit {
        self.set(id, attribute::CLOSED, Some(Value::Flag(is_closed)))
    }
}

/// Why a snapshot or an edit is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{place} {id:?}: {cause}")]
pub struct Flaw {
    pub place: Place,
    pub id: String,
    pub cause: String,
}

impl Flaw {
    pub(crate) fn new(place: Place, id: &str, cause: String) -> Flaw {
        Flaw { place, id: id[..id.floor_char_boundary(Series::MAX_NAME)].into(), cause }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// With its index in the snapshot's list.
    Vertex(usize),
    Edge(usize),
    Meter,
    /// Of an edit.
    Element,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Vertex(index) => write!(f, "vertex {},", index + 1),
            Place::Edge(index) => write!(f, "edge {},", index + 1),
            Place::Meter => f.write_str("meter"),
            Place::Element => f.write_str("element"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Flaw(#[from] Flaw),
    #[error(transparent)]
    Storage(#[from] io::Error),
}

pub(crate) fn check_attribute(name: &str, value: Option<&Value>) -> Result<(), String> {
    check_name("attribute's name", name)?;
    value.map_or(Ok(()), |value| value.check(name))
}

pub(crate) fn check_vertex(id: &str, kind: Option<Kind>) -> Result<(), String> {
    check_name("vertex", id)?;
    kind.filter(|kind| !kind.is_edge()).map(drop).ok_or_else(|| format!("there is no vertex {id:?}"))
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_fit = (1..=Series::MAX_NAME).contains(&name.len()) && !name.contains(char::is_control);
    is_fit
        .then_some(())
        .ok_or_else(|| format!("its {what} must be one line of 1 to {} bytes", Series::MAX_NAME))
}

pub fn check_grid_name(name: &str) -> Result<(), &'static str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let is_fit = is_plain && (1..=64).contains(&name.len());
    is_fit.then_some(()).ok_or("a grid's name is 1 to 64 letters, digits, hyphens, underscores and dots")
}
