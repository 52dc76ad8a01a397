//! The drawing itself. Its script moves the view, and keeps symbols and labels at one size.

use std::collections::HashMap;

use maud::{Markup, html};
use wattmesh_protocol::{AlertKind, Scope, Severity};
use wattmesh_topology::Kind;
use wattmesh_topology::picture::{Figure, MARGIN, Picture, SIZE, Supply};

use crate::console::visit::Visit;
use crate::grids::drawing::Drawing;

/// With more vertices, buses are only the corners of their lines.
const FEW: usize = 150;
const LEGEND: [Kind; 5] = [Kind::Source, Kind::Transformer, Kind::Switch, Kind::Load, Kind::Generator];

pub fn choosing(visit: &Visit, id: &str) -> String {
    visit.changing(&["id"], &[("id", id)])
}

/// In words, and as a class.
pub fn state(drawing: &Drawing, figure: &Figure) -> (&'static str, &'static str) {
    match figure.supply {
        Supply::Open => ("open", "open"),
        _ if drawing.cut_off.contains(&figure.id) => ("in an outage", "critical"),
        Supply::Dark => ("no supply", "dark"),
        Supply::Energised => ("energised", "active"),
    }
}

/// Around the origin, in pixels.
fn symbol(kind: Kind) -> &'static str {
    match kind {
        Kind::Source => "M0-11L11 0L0 11L-11 0z",
        Kind::Substation => "M-9-9h18v18h-18z",
        Kind::Transformer => "M-10 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0M-2 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0",
        Kind::Switch => "M-5.5-5.5h11v11h-11z",
        Kind::Load => "M-5.5 5v-6l5.5-5l5.5 5v6z",
        Kind::Generator => "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0",
        Kind::Bus | Kind::Line | Kind::Connection => "M-2 0a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
    }
}

/// The gravest alert of each meter and element. An outage is its element's alone.
fn severities(drawing: &Drawing) -> HashMap<&str, Severity> {
    let mut severities = HashMap::new();
    for alert in &drawing.alerts {
        let meters = match &alert.scope {
            Scope::Many { meters, .. }
                if ![AlertKind::Outage, AlertKind::Imbalance].contains(&alert.kind) =>
            {
                &meters[..]
            }
            _ => &[],
        };
        for name in meters.iter().chain([alert.scope.name()]) {
            let gravest = severities.entry(&**name).or_insert(alert.severity);
            *gravest = alert.severity.max(*gravest);
        }
    }
    severities
}

/// For each place where edges end: how far they lead down from it, less how far up. A label goes the other way.
fn pulls(picture: &Picture) -> HashMap<[u64; 2], f64> {
    let mut pulls = HashMap::new();
    for Figure { points, .. } in &picture.edges {
        let last = points.len() - 1;
        for [end, next] in [[points[0], points[1]], [points[last], points[last - 1]]] {
            let down = (next[1] - end[1]) / (next[0] - end[0]).hypot(next[1] - end[1]).max(1e-9);
            *pulls.entry(end.map(f64::to_bits)).or_default() += down;
        }
    }
    pulls
}

/// The part of the canvas that is used, which is around its middle.
fn view_box(picture: &Picture) -> String {
    let points = || picture.figures().flat_map(|figure| &figure.points);
    let edge = |axis: usize| points().map(|point| point[axis]).fold(SIZE[axis] / 3.0, f64::min);
    let [left, top] = [0, 1].map(|axis| (edge(axis) - MARGIN[axis]).round());
    format!("{left} {top} {} {}", SIZE[0] - 2.0 * left, SIZE[1] - 2.0 * top)
}

/// `aside` goes beside it, or below it on a phone.
pub fn render(visit: &Visit, drawing: &Drawing, aside: Markup) -> Markup {
    let (picture, severities, pulls) = (&drawing.picture, severities(drawing), pulls(&drawing.picture));
    let view_box = view_box(picture);
    let is_small = picture.vertices.len() <= FEW;
    let draw = |figure: &Figure| {
        let (words, class) = state(drawing, figure);
        let is_chosen = drawing.chosen.as_ref().is_some_and(|(id, _)| *id == figure.id);
        let alert = figure.meters.iter().chain([&figure.id]).filter_map(|name| severities.get(&**name)).max();
        let (name, points) = (figure.name.as_ref().unwrap_or(&figure.id), &figure.points);
        let (is_edge, stands_out) = (figure.kind.is_edge(), is_chosen || alert.is_some());
        let [x, y] =
            [0, 1].map(|axis| points[(points.len() - 1) / 2][axis].midpoint(points[points.len() / 2][axis]));
        let gap = match figure.kind {
            _ if stands_out => 24,
            Kind::Bus => 12,
            _ => 18,
        };
        let is_above = pulls.get(&[x, y].map(f64::to_bits)).is_some_and(|pull| *pull > 0.3);
        html! {
            a.(figure.kind.name()).(class).chosen[is_chosen] href=(choosing(visit, &figure.id)) data-id=(figure.id) data-choose tabindex="-1" {
                title { (name) ": " (figure.kind.name()) ", " (words) }
                @if is_edge {
                    @let path: String = points.iter().zip(["M"].into_iter().chain(["L"].into_iter().cycle()))
                        .map(|([x, y], verb)| format!("{verb}{x:.2} {y:.2}")).collect();
                    path.reach d=(path) {}
                    path.wire d=(path) {}
                }
                @if !is_edge || stands_out {
                    g transform=(format!("translate({x:.2} {y:.2})")) { g.symbol {
                        @if let Some(severity) = alert { circle.alert.(severity.name()) r="13" {} }
                        @if is_chosen || figure.goes_on { circle.ring.goes-on[!is_chosen] r="15" {} }
                        @if !is_edge { path d=(symbol(figure.kind)) {} }
                        @if stands_out || is_small || figure.kind != Kind::Bus {
                            text.first[stands_out] y=(if is_above { -gap } else { gap }) { (name) }
                        }
                    } }
                }
            }
        }
    };
    html! {
        div.map {
            div.canvas {
                svg #map viewBox=(view_box) tabindex="0" role="group"
                    aria-label="The grid. The arrow keys move it, and plus and minus zoom." {
                    g #drawing .crowded[!is_small] data-live data-box=(view_box) { @for figure in picture.figures() { (draw(figure)) } }
                }
                div.zoom {
                    button.small data-zoom="0.6" aria-label="Zoom in" { "+" }
                    button.small data-zoom="1.6667" aria-label="Zoom out" { "−" }
                    button.small data-zoom="1e9" { "Fit" }
                }
            }
            div #aside data-live { (aside) }
        }
        ul.key {
            @for (class, name) in [("active", "energised"), ("dark", "no supply"), ("open", "open"), ("critical", "outage")] {
                li { svg viewBox="-12 -12 24 24" { g.(class) { path.wire d="M-11 0h22" {} } } (name) }
            }
            li { svg viewBox="-14 -14 28 28" { circle.alert.warning r="11" {} } "alert" }
            @for kind in LEGEND.into_iter().filter(|kind| picture.vertices.iter().any(|vertex| vertex.kind == *kind)) {
                li { svg viewBox="-12 -12 24 24" { g.(kind.name()).active { g.symbol { path d=(symbol(kind)) {} } } } (kind.name()) }
            }
        }
    }
}
