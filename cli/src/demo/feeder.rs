//! The simulated flats' grid: two streets from one transformer, with a switch between their ends.

use wattmesh_protocol::{DAY, HOUR, Millis};
use wattmesh_topology::attribute::{CLOSED, COORDINATES};
use wattmesh_topology::{Edit, Element, Kind, Snapshot, Value};

use super::simulation::{FLATS, meter};

const STREETS: [&str; 2] = ["Mill Lane", "Orchard Road"];
const EACH: usize = FLATS / 2;
/// The first of the flats of the first street that the outage cuts off.
const CUT_AT: usize = 3;

pub fn is_cut_off(flat: usize) -> bool {
    (CUT_AT..EACH).contains(&flat)
}

#[derive(Default)]
struct Builder(Snapshot);

impl Builder {
    /// Adds a vertex, and what joins it to another.
    fn add(&mut self, (id, name): (&str, &str), kind: Kind, point: [f64; 2], from: Option<&str>) {
        let mut vertex = Element { name: Some(name.into()), ..Element::vertex(id, kind) };
        vertex.attributes.insert(COORDINATES.into(), Value::Point(point));
        self.0.vertices.push(vertex);
        self.0.edges.extend(from.map(|from| Element::edge(format!("to-{id}"), Kind::Connection, from, id)));
    }
}

pub fn snapshot() -> Snapshot {
    let (mut grid, mut meters) = (Builder::default(), Vec::new());
    grid.add(("source", "Supply"), Kind::Source, [-170.0, 0.0], None);
    grid.add(("transformer", "Transformer"), Kind::Transformer, [-105.0, 0.0], Some("source"));
    grid.add(("tie", "Tie switch"), Kind::Switch, [60.0 * (EACH + 1) as f64, 0.0], None);
    for (side, street) in STREETS.into_iter().enumerate() {
        let (north, mut last) = (1.0 - 2.0 * side as f64, format!("switch-{}", side + 1));
        grid.add(
            (&last, &format!("{street} switch")),
            Kind::Switch,
            [-30.0, 55.0 * north],
            Some("transformer"),
        );
        for place in 1..=EACH {
            let (flat, east) = (side * EACH + place, 60.0 * place as f64);
            let [joint, home] = ["joint", "home"].map(|what| format!("{what}-{flat}"));
            let along = (80.0 - 1.2 * (place as f64 - 4.0).powi(2)) * north;
            grid.add((&joint, &format!("Joint {flat}")), Kind::Bus, [east, along], None);
            grid.add(
                (&home, &format!("Flat {flat}")),
                Kind::Load,
                [east + 16.0, along + 44.0 * north],
                Some(&joint),
            );
            let cable = Element::edge(format!("cable-{flat}"), Kind::Line, &last, &joint);
            grid.0.edges.push(Element { name: Some(format!("{street} {place}")), ..cable });
            meters.push((meter(flat - 1), home));
            last = joint;
        }
        grid.0.edges.push(Element::edge(format!("tie-{}", side + 1), Kind::Connection, last, "tie"));
    }
    let tie = grid.0.vertices.iter_mut().filter(|vertex| vertex.id == "tie");
    tie.for_each(|tie| _ = tie.attributes.insert(CLOSED.into(), Value::Flag(false)));
    Snapshot { meters: Some(meters.into_iter().collect()), ..grid.0 }
}

/// For a day, the second street was fed from the end of the first. Nobody lost their supply.
pub fn switching(now: Millis) -> [(Millis, Edit); 2] {
    let switch = |is_tied: bool| Edit::default().switch("tie", is_tied).switch("switch-2", !is_tied);
    let start = (now - 4 * DAY) / HOUR * HOUR;
    [(start, switch(true)), (start + DAY, switch(false))]
}
