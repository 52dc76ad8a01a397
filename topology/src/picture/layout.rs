//! Where vertices go: by their coordinates, or else in a single-line diagram.

use std::cmp::Reverse;

use super::Point;
use crate::Kind;

pub const SIZE: Point = [1200.0, 600.0];
pub const MARGIN: Point = [90.0, 44.0];
/// A small diagram's columns and rows are no further apart.
const WIDEST_STEP: Point = [150.0, 110.0];
/// From a bus to a load that hangs on it, in rows.
const STUB: f64 = 0.4;
/// Turning by this again and again never comes near an earlier direction.
const GOLDEN_ANGLE: f64 = 2.4;

fn bounds(points: impl Iterator<Item = Point>) -> Option<[Point; 2]> {
    let join = |[low, high]: [Point; 2], [point, _]: [Point; 2]| {
        [[0, 1].map(|axis| low[axis].min(point[axis])), [0, 1].map(|axis| high[axis].max(point[axis]))]
    };
    points.map(|point| [point; 2]).reduce(join)
}

/// `None` unless a quarter of the vertices have coordinates. The others go beside their neighbours.
pub fn map(given: &[Option<Point>], edges: &[[usize; 2]]) -> Option<Vec<Point>> {
    let mut placed: Vec<_> = (0..given.len()).filter(|&vertex| given[vertex].is_some()).collect();
    let [low, high] = bounds(given.iter().flatten().copied())?;
    let extent = (high[0] - low[0]).max(high[1] - low[1]);
    if 4 * placed.len() < given.len() || !extent.is_normal() {
        return None;
    }
    let mut neighbours = vec![Vec::new(); given.len()];
    for &[from, to] in edges {
        neighbours[from].push(to);
        neighbours[to].push(from);
    }
    let (mut points, mut done) = (given.to_vec(), 0);
    let step = extent / (2.0 * (given.len() as f64).sqrt()).max(14.0);
    while let Some(&beside) = placed.get(done) {
        for (turn, &vertex) in neighbours[beside].iter().enumerate() {
            if points[vertex].is_none() {
                let known: Vec<_> = neighbours[vertex].iter().filter_map(|&other| points[other]).collect();
                let angle = GOLDEN_ANGLE * turn as f64 - 0.8;
                let aside = if known.len() > 1 { [0.0; 2] } else { [angle.cos(), angle.sin()] };
                let mean =
                    |axis: usize| known.iter().map(|point| point[axis]).sum::<f64>() / known.len() as f64;
                points[vertex] = Some([0, 1].map(|axis| mean(axis) + step * aside[axis]));
                placed.push(vertex);
            }
        }
        done += 1;
    }
    // What is joined to nothing with a place is lined up below.
    let mut strays = (0..).map(|count| [low[0] + step * f64::from(count), low[1] - 2.0 * step]);
    points.into_iter().map(|point| point.or_else(|| strays.next())).collect()
}

/// In columns and rows. Each vertex's largest branch goes straight on, and the others below all of that one.
pub fn diagram(parents: &[Option<usize>], kinds: &[Kind]) -> Vec<Point> {
    let (mut sizes, mut children) = (vec![1; parents.len()], vec![Vec::new(); parents.len()]);
    for (vertex, parent) in parents.iter().enumerate().rev() {
        if let Some(parent) = *parent {
            sizes[parent] += sizes[vertex];
            children[parent].push(vertex);
        }
    }
    let roots = (0..parents.len()).rev().filter(|&vertex| parents[vertex].is_none());
    let mut waiting: Vec<_> = roots.map(|root| (root, 0.0, true)).collect();
    let (mut points, mut row) = (vec![[0.0; 2]; parents.len()], 0.0);
    while let Some((vertex, column, starts_row)) = waiting.pop() {
        row += f64::from(u8::from(starts_row));
        points[vertex] = [column, row];
        let children = &mut children[vertex];
        let is_stub =
            |&child: &usize| sizes[child] == 1 && matches!(kinds[child], Kind::Load | Kind::Generator);
        if let Some(stub) = children.iter().position(is_stub).map(|place| children.remove(place)) {
            // Aside, if a branch goes down from here too.
            let aside = if children.len() > 1 { 0.4 } else { 0.0 };
            points[stub] = [column + aside, row + STUB];
        }
        children.sort_by_key(|&child| (Reverse(sizes[child]), child));
        waiting
            .extend(children.iter().enumerate().rev().map(|(rank, &child)| (child, column + 1.0, rank > 0)));
    }
    points
}

/// The path of a diagram's edge, unless it is straight. One that closes a loop bows, so that it hides no other.
pub fn route([from, to]: [Point; 2], is_branch: bool) -> Option<Vec<Point>> {
    if is_branch {
        return (to[1] - from[1] >= 1.0).then(|| vec![from, [from[0], to[1]], to]);
    }
    let point = |step: u8| {
        let along = f64::from(step) / 12.0;
        let bow = along * (1.0 - along);
        [from[0] + along * (to[0] - from[0]) + bow, from[1] + along * (to[1] - from[1]) - 1.6 * bow]
    };
    Some((0..=12).map(point).collect())
}

/// Moves the points to the middle of [`SIZE`]. A map keeps its shape, with north at the top.
pub fn fit(points: Vec<&mut Point>, is_map: bool) {
    let Some([low, high]) = bounds(points.iter().map(|point| **point)) else { return };
    let (middle, extent) =
        ([0, 1].map(|axis| low[axis].midpoint(high[axis])), [0, 1].map(|axis| high[axis] - low[axis]));
    let most = [0, 1].map(|axis| (SIZE[axis] - 2.0 * MARGIN[axis]) / extent[axis]);
    let scale = if is_map {
        // So small a map within these bounds is in degrees, of which those to the east are shorter.
        let is_in_degrees =
            extent[0].max(extent[1]) < 2.0 && middle[0].abs() <= 180.0 && middle[1].abs() < 85.0;
        let east = if is_in_degrees { middle[1].to_radians().cos() } else { 1.0 };
        let scale = (most[0] / east).min(most[1]);
        [scale * east, -scale]
    } else {
        [0, 1].map(|axis| most[axis].min(WIDEST_STEP[axis]))
    };
    for point in points {
        *point = [0, 1].map(|axis| SIZE[axis] / 2.0 + (point[axis] - middle[axis]) * scale[axis]);
    }
}
