//! A grid as a GeoJSON feature collection. Coordinates stay in the system that they were given in.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::attribute::COORDINATES;
use crate::{Element, Snapshot, Value};

#[derive(Serialize)]
#[serde(tag = "type")]
struct FeatureCollection<'a> {
    features: Features<'a>,
}

/// Made one at a time, as they are written.
struct Features<'a>(&'a Snapshot);

/// A vertex with no coordinates is put at the nearest that has some, and an edge with none runs straight.
pub fn geojson(grid: &Snapshot) -> impl Serialize {
    FeatureCollection { features: Features(grid) }
}

impl Serialize for Features<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (Snapshot { vertices, edges, meters }, points) = (self.0, points(self.0));
        let mut attached: HashMap<&str, Vec<&str>> = HashMap::default();
        meters.iter().flatten().for_each(|(meter, vertex)| attached.entry(vertex).or_default().push(meter));
        to.collect_seq(vertices.iter().chain(edges).map(|element| {
            let Element { id, kind, name, from, to, energised, attributes } = element;
            let ends: Option<Vec<_>> = element.ends().map(|end| points.get(end)).collect();
            let line = |path| json!({ "type": "LineString", "coordinates": path });
            let geometry = match attributes.get(COORDINATES) {
                Some(Value::Path(path)) => Some(line(json!(path))),
                _ if kind.is_edge() => ends.map(|ends| line(json!(ends))),
                _ => points.get(&**id).map(|point| json!({ "type": "Point", "coordinates": point })),
            };
            let own = if kind.is_edge() {
                vec![("from", json!(from)), ("to", json!(to))]
            } else {
                vec![("meters", json!(attached.get(&**id).unwrap_or(&Vec::new())))]
            };
            let common = [
                ("id", json!(id)),
                ("kind", json!(kind)),
                ("name", json!(name)),
                ("energised", json!(energised)),
            ];
            let others = attributes.iter().filter(|(name, _)| *name != COORDINATES);
            let properties = others.map(|(name, value)| (&**name, json!(value))).chain(common).chain(own);
            json!({
                "type": "Feature",
                "id": id,
                "geometry": geometry,
                "properties": serde_json::Value::from_iter(properties),
            })
        }))
    }
}

fn points(grid: &Snapshot) -> HashMap<&str, [f64; 2]> {
    let mut neighbours: HashMap<&str, Vec<&str>> = HashMap::default();
    for (from, to) in grid.edges.iter().filter_map(|edge| edge.from.as_deref().zip(edge.to.as_deref())) {
        neighbours.entry(from).or_default().push(to);
        neighbours.entry(to).or_default().push(from);
    }
    let placed = grid.vertices.iter().filter_map(|vertex| match vertex.attributes.get(COORDINATES)? {
        Value::Point(point) => Some((&*vertex.id, *point)),
        Value::Path(path) => Some((&*vertex.id, *path.first()?)),
        _ => None,
    });
    let mut waiting: VecDeque<_> = placed.collect();
    let mut points: HashMap<_, _> = waiting.iter().copied().collect();
    while let Some((id, point)) = waiting.pop_front() {
        for next in neighbours.remove(id).unwrap_or_default() {
            points.entry(next).or_insert_with(|| waiting.push_back_mut((next, point)).1);
        }
    }
    points
}
