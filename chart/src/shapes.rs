//! The data of SVG paths, in a square that the page stretches.

use std::ops::Range;

use wattmesh_protocol::Millis;

use crate::axis::{Scale, across};
use crate::plot::{Bin, Bins};

pub const SIDE: f64 = 2000.0;

pub struct Canvas<'a> {
    pub span: &'a Range<Millis>,
    pub scale: Scale,
}

impl Canvas<'_> {
    /// A line through each bin's mean.
    pub fn means(&self, bins: &Bins) -> String {
        self.each(bins, |bins| self.path(bins.iter().map(|bin| (bin.middle(), bin.mean))))
    }

    /// The area between each bin's lowest and highest, unless no bin has two values.
    pub fn extremes(&self, bins: &Bins) -> Option<String> {
        let area = |bins: &[Bin]| {
            let top = bins.iter().map(|bin| (bin.middle(), bin.high));
            self.path(top.chain(bins.iter().rev().map(|bin| (bin.middle(), bin.low)))) + "z"
        };
        bins.has_spread().then(|| self.each(bins, area))
    }

    /// The same in steps, for what holds throughout a bin.
    pub fn blocks(&self, bins: &Bins) -> String {
        self.each(bins, |bins| {
            let top = bins.iter().flat_map(|bin| [(bin.first, bin.high), (bin.last, bin.high)]);
            let bottom = bins.iter().rev().flat_map(|bin| [(bin.last, bin.low), (bin.first, bin.low)]);
            self.path(top.chain(bottom)) + "z"
        })
    }

    /// A dot at each bin's lowest and highest.
    pub fn dots(&self, bins: &Bins) -> String {
        let ends = |bin: Bin| [bin.low].into_iter().chain((bin.high > bin.low).then_some(bin.high));
        let points = bins.filled().flat_map(|bin| ends(bin).map(move |value| (bin.middle(), value)));
        points.map(|point| self.path([point].into_iter())).collect()
    }

    fn each(&self, bins: &Bins, shape: impl Fn(&[Bin]) -> String) -> String {
        bins.stretches().iter().map(|stretch| shape(stretch)).collect()
    }

    /// Relative steps are short to write, and the one of no length makes a lone point a dot.
    fn path(&self, points: impl Iterator<Item = (Millis, f64)>) -> String {
        let whole = |share: f64| (share.clamp(-1.0, 2.0) * SIDE).round() as i32;
        let mut last = None;
        let step = |(time, value)| {
            let (x, y) = (whole(across(self.span, time)), whole(self.scale.depth(value)));
            match last.replace((x, y)).map(|(from_x, from_y)| (x - from_x, y - from_y)) {
                None => format!("M{x} {y}h0"),
                Some((right, 0)) => format!("h{right}"),
                Some((0, down)) => format!("v{down}"),
                Some((right, down)) => format!("l{right} {down}"),
            }
        };
        points.map(step).collect()
    }
}
