//! Random versions of a small grid, out of order, and the plainest way to say what it was at any time.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// Versions are of the times 0 to this, less one.
pub const DAYS: i64 = 8;

pub struct Chronicle {
    random: Rng,
    /// In order of time, then of arrival. Each deletion lists all that went with it.
    versions: Vec<(i64, Value)>,
}

#[derive(Default)]
struct State {
    /// By id, with `kind`, `from` and `to` among the attributes.
    elements: BTreeMap<String, Map<String, Value>>,
    meters: BTreeMap<String, Value>,
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl State {
    fn apply(&mut self, version: &Value) {
        if version["vertices"].is_array() {
            self.elements.clear();
            self.meters.retain(|_, _| version["meters"].is_null());
        }
        for element in items(&version["vertices"]).chain(items(&version["edges"])) {
            let fields = entries(element).filter(|(name, _)| ["kind", "from", "to"].contains(&name.as_str()));
            let all = fields
                .chain(entries(&element["attributes"]))
                .map(|(name, value)| (name.clone(), value.clone()));
            self.elements.insert(element["id"].as_str().unwrap().into(), all.collect());
        }
        self.elements.retain(|id, _| items(&version["delete"]).all(|gone| gone != id));
        self.meters.retain(|meter, _| items(&version["detach"]).all(|gone| gone != meter));
        for (id, attributes) in entries(&version["put"]) {
            let element = self.elements.entry(id.clone()).or_default();
            element.extend(entries(attributes).map(|(name, value)| (name.clone(), value.clone())));
            element.retain(|_, value| !value.is_null());
        }
        let places = entries(&version["meters"]).chain(entries(&version["attach"]));
        self.meters.extend(places.map(|(meter, vertex)| (meter.clone(), vertex.clone())));
    }

    fn has(&self, id: &str) -> bool {
        let has_end = |end: Option<&Value>| end.is_none_or(|end| self.has(end.as_str().unwrap()));
        let element = self.elements.get(id).filter(|element| element.contains_key("kind"));
        element.is_some_and(|element| has_end(element.get("from")) && has_end(element.get("to")))
    }

    fn ids(&self, letter: &str) -> Vec<String> {
        self.elements.keys().filter(|id| id.starts_with(letter) && self.has(id)).cloned().collect()
    }

    fn is_energised(&self, id: &str, passed: &mut Vec<String>) -> bool {
        if !self.has(id)
            || self.elements[id].get("closed") == Some(&json!(false))
            || passed.contains(&id.into())
        {
            return false;
        }
        passed.push(id.into());
        let ends_at = |edge: &str, vertex: &str| self.elements[edge].values().any(|end| end == vertex);
        let mut neighbours = self.elements.keys().filter(|other| ends_at(id, other) || ends_at(other, id));
        self.elements[id]["kind"] == "source" || neighbours.any(|other| self.is_energised(other, passed))
    }
}

impl Chronicle {
    pub fn new(seed: u64) -> Chronicle {
        Chronicle { random: Rng::with_seed(seed), versions: Vec::new() }
    }

    fn state(&self, day: i64) -> State {
        let mut state = State::default();
        self.versions.iter().filter(|(of, _)| *of <= day).for_each(|(_, version)| state.apply(version));
        state
    }

    /// As `topology show --format json` gives it.
    pub fn show(&self, day: i64) -> Value {
        let state = self.state(day);
        let element = |id: &String| {
            let (mut attributes, energised) =
                (state.elements[id].clone(), state.is_energised(id, &mut Vec::new()));
            let mut element = json!({ "id": id, "name": null, "energised": energised });
            for field in ["kind", "from", "to"] {
                attributes.remove(field).into_iter().for_each(|value| element[field] = value);
            }
            element["attributes"] = attributes.into();
            element
        };
        let [vertices, edges] =
            ["v", "e"].map(|letter| Vec::from_iter(state.ids(letter).iter().map(element)));
        let meters =
            state.meters.iter().filter(|(_, vertex)| vertex.as_str().is_some_and(|id| state.has(id)));
        json!({ "vertices": vertices, "edges": edges, "meters": BTreeMap::from_iter(meters) })
    }

    /// A day, and a snapshot (which has `vertices`) or an edit that is fit for it.
    pub fn invent(&mut self) -> (i64, Value) {
        let day = self.random.i64(0..DAYS);
        let state = self.state(day);
        let version = if state.ids("v").len() < 2 || self.random.u8(..4) == 0 {
            self.snapshot()
        } else {
            self.edit(&state)
        };
        let mut whole = version.clone();
        if let Some(id) = version["delete"].get(0) {
            let edges =
                state.ids("e").into_iter().filter(|edge| state.elements[edge].values().any(|end| end == id));
            whole["delete"] = edges.map(Value::from).chain([id.clone()]).collect();
            whole["detach"] =
                state.meters.iter().filter(|(_, at)| *at == id).map(|(meter, _)| &**meter).collect();
        }
        self.versions.insert(self.versions.partition_point(|(of, _)| *of <= day), (day, whole));
        (day, version)
    }

    /// From so few values that versions often agree.
    fn attributes(&mut self, has_nulls: bool) -> Value {
        let random = &mut self.random;
        let all = [("closed", json!(random.u8(..3) > 0)), ("kv", json!(f64::from(random.u8(..2))))];
        let some = all.into_iter().filter_map(|(name, value)| match random.u8(..4) {
            0 => has_nulls.then_some((name, Value::Null)),
            1 => None,
            _ => Some((name, value)),
        });
        some.collect()
    }

    fn pick(&mut self, ids: &[String]) -> String {
        self.random.choice(ids).unwrap().clone()
    }

    fn snapshot(&mut self) -> Value {
        let ids: Vec<_> = (0..5).filter(|&n| n < 2 || self.random.bool()).map(|n| format!("v{n}")).collect();
        let kind = |id: &str| if id == "v0" { "source" } else { "bus" };
        let vertices =
            ids.iter().map(|id| json!({ "id": id, "kind": kind(id), "attributes": self.attributes(false) }));
        let mut snapshot = json!({ "vertices": vertices.collect::<Value>() });
        let edges = (0..self.random.u8(..6)).map(|n| {
            let (from, to) = (self.pick(&ids), self.pick(&ids));
            json!({ "id": format!("e{n}"), "kind": "line", "from": from, "to": to, "attributes": self.attributes(false) })
        });
        snapshot["edges"] = edges.collect();
        if self.random.bool() {
            snapshot["meters"] =
                (0..self.random.u8(..3)).map(|n| (format!("m{n}"), self.pick(&ids))).collect();
        }
        snapshot
    }

    fn edit(&mut self, state: &State) -> Value {
        let (vertices, all, mut attributes) = (state.ids("v"), state.ids(""), self.attributes(true));
        let (vertex, any, n) = (self.pick(&vertices), self.pick(&all), self.random.u8(..5));
        match self.random.u8(..8) {
            0 | 1 => json!({ "delete": [any] }),
            2 => json!({ "attach": { format!("m{}", n % 3): (n > 0).then_some(vertex) } }),
            3 => {
                attributes["kind"] = "bus".into();
                json!({ "delete": (n == 0).then_some([&vertex]).as_slice().concat(), "put": { format!("v{n}"): attributes } })
            }
            4 => {
                json!({ "put": { format!("e{n}"): { "kind": "line", "from": vertex, "to": self.pick(&vertices) } } })
            }
            _ => json!({ "put": { any: attributes } }),
        }
    }
}
