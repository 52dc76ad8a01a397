//! What is drawn of random grids, and of one that is too large.

use std::collections::BTreeSet;

use wattmesh_topology::picture::{MAX_VERTICES, Picture, SIZE, Supply};
use wattmesh_topology::{Edit, Element, Kind, Snapshot, Tracer, Value};

use crate::sketch::Sketch;

fn draw(sketch: &Sketch, time: i64, wanted: Option<&str>) -> Picture {
    let wanted = wanted.and_then(|id| sketch.network.node(id));
    Picture::of(sketch.network.at(time), sketch, wanted, &mut Tracer::default()).unwrap()
}

fn sketch(vertices: Vec<Element>, ends: impl Iterator<Item = [usize; 2]>) -> Sketch {
    let line = |(index, [from, to]): (usize, [usize; 2])| {
        Element::edge(format!("e{index}"), Kind::Line, format!("v{from}"), format!("v{to}"))
    };
    let mut sketch = Sketch::default();
    sketch
        .import(0, Snapshot { vertices, edges: ends.enumerate().map(line).collect(), meters: None })
        .unwrap();
    sketch
}

#[test]
fn every_element_has_a_place_that_switching_leaves_and_the_state_that_a_view_gives() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let vertices = (0..20).map(|index| {
            let kind =
                if index < seed % 3 { Kind::Source } else { [Kind::Bus, Kind::Load][random.usize(..2)] };
            let mut vertex = Element::vertex(format!("v{index}"), kind);
            if seed % 2 == 0 && index % 2 == 0 {
                vertex.attributes.insert("coordinates".into(), Value::Point([random.f64(), random.f64()]));
            }
            vertex
        });
        let vertices = vertices.collect();
        let mut sketch = sketch(vertices, (0..22).map(|_| [random.usize(..20), random.usize(..20)]));
        let open = |edit: Edit, sort| edit.switch(&format!("{sort}{}", random.usize(..20)), false);
        sketch.edit(1, ["e", "e", "v"].into_iter().fold(Edit::default(), open)).unwrap();

        let (before, after, shown) = (draw(&sketch, 0, None), draw(&sketch, 1, None), sketch.show(1));
        assert!(after.is_whole && after.is_map == (seed % 2 == 0));
        let drawn = after.figures().map(|figure| (&*figure.id, figure.supply == Supply::Energised));
        let listed = shown.vertices.iter().chain(&shown.edges).map(|one| (&*one.id, one.energised.unwrap()));
        assert_eq!(BTreeSet::from_iter(drawn), BTreeSet::from_iter(listed), "seed {seed}");
        assert!(before.figures().map(|one| &one.points).eq(after.figures().map(|one| &one.points)));
        let mut points = after.figures().flat_map(|figure| &figure.points);
        assert!(points.all(|[x, y]| (0.0..SIZE[0]).contains(x) && (0.0..SIZE[1]).contains(y)), "seed {seed}");
        let places = after.vertices.iter().map(|vertex| vertex.points[0].map(f64::to_bits));
        assert!(after.is_map || BTreeSet::from_iter(places).len() == 20, "seed {seed}");
    }
}

#[test]
fn a_large_grid_is_drawn_around_what_is_wanted() {
    let kind = |index| if index == 0 { Kind::Source } else { Kind::Bus };
    let vertices = (0..5000).map(|index| Element::vertex(format!("v{index}"), kind(index))).collect();
    let mut sketch = sketch(vertices, (1..5000).map(|index| [index - 1, index]));
    sketch.edit(1, Edit::default().switch("e2000", false)).unwrap();
    for (wanted, time, last, supply) in [
        (None, 1, "v1499", Supply::Energised),
        (Some("e4998"), 0, "v3500", Supply::Energised),
        (Some("v4999"), 1, "v3500", Supply::Dark),
    ] {
        let Picture { vertices, is_whole, .. } = draw(&sketch, time, wanted);
        assert!(
            !is_whole && vertices.len() == MAX_VERTICES && vertices.iter().all(|one| one.supply == supply)
        );
        assert!(vertices.iter().filter(|one| one.goes_on).map(|one| &*one.id).eq([last]));
    }
}
