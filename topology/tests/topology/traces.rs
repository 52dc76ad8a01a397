//! Traces on random meshed grids, against a plain flood from the sources.

use std::collections::BTreeSet;

use wattmesh_topology::{Edit, Element, Kind, Snapshot, Tracer, Value};

use crate::sketch::Sketch;

fn conducts(element: &Element) -> bool {
    !element.attributes.values().any(|value| *value == Value::Flag(false))
}

fn flood(grid: &Snapshot, passes: impl Fn(&Element) -> bool) -> BTreeSet<&str> {
    let vertices: BTreeSet<_> = grid.vertices.iter().filter(|one| passes(one)).map(|one| &*one.id).collect();
    let sources = grid.vertices.iter().filter(|one| one.kind == Kind::Source && passes(one));
    let mut live: BTreeSet<_> = sources.map(|one| &*one.id).collect();
    for edge in grid.edges.iter().cycle().take(grid.edges.len().pow(2)).filter(|one| passes(one)) {
        let ends = [&edge.from, &edge.to].map(|end| end.as_deref().unwrap());
        if ends.iter().any(|end| live.contains(end)) {
            live.extend(ends.into_iter().filter(|end| vertices.contains(end)).chain([&*edge.id]));
        }
    }
    live
}

#[test]
fn traces_agree_with_a_flood_at_every_time() {
    let mut tracer = Tracer::default();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let kind = |index| if index <= seed % 2 { Kind::Source } else { Kind::Bus };
        let vertices: Vec<_> =
            (0..10).map(|index| Element::vertex(format!("v{index}"), kind(index))).collect();
        let mut edge = |index: usize| {
            let from = if index < 10 { index } else { random.usize(..10) };
            let to = random.usize(..index.min(10));
            Element::edge(format!("e{index}"), Kind::Line, &vertices[from].id, &vertices[to].id)
        };
        let edges: Vec<_> = (1..10 + seed as usize % 5).map(&mut edge).collect();
        let ids: Vec<_> = vertices.iter().chain(&edges).map(|one| one.id.clone()).collect();
        let mut sketch = Sketch::default();
        sketch.import(0, Snapshot { vertices, edges, meters: None }).unwrap();
        for _ in 0..8 {
            let (id, attribute) = (random.choice(&ids).unwrap(), ["closed", "in_service"][random.usize(..2)]);
            let edit = Edit::default().set(id, attribute, Some(Value::Flag(random.u8(..3) == 0)));
            sketch.edit(random.i64(1..4), edit).unwrap();
        }
        for time in 0..4 {
            let (shown, grid) = (sketch.show(time), sketch.network.at(time));
            let live = flood(&shown, conducts);
            for element in shown.vertices.iter().chain(&shown.edges) {
                let (node, case) =
                    (grid.find(&element.id).unwrap(), format!("seed {seed}, {time}, {}", element.id));
                let is_live = live.contains(&*element.id);
                assert_eq!(
                    (element.energised, tracer.is_energised(grid, node)),
                    (Some(is_live), is_live),
                    "{case}"
                );

                let with = flood(&shown, |one| conducts(one) || one == element);
                let without = flood(&shown, |one| conducts(one) && one != element);
                let below =
                    tracer.downstream(grid, node).nodes[1..].iter().map(|&one| &**grid.network.id(one));
                let lost = with.difference(&without).copied().filter(|id| *id != element.id);
                assert_eq!(below.collect::<BTreeSet<_>>(), lost.collect(), "{case}");

                let way: BTreeSet<_> =
                    tracer.upstream(grid, node).iter().map(|&one| &**grid.network.id(one)).collect();
                assert!(
                    !is_live || flood(&shown, |one| conducts(one) && way.contains(&*one.id)) == way,
                    "{case}"
                );
            }
        }
    }
}
