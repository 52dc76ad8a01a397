//! Cells that hold both ends of an interval, such as `00:00-00:15`.

use wattmesh_protocol::{DAY, HOUR};

use super::{calendar, clock};

const JOINS: [&str; 12] =
    [" - ", "–", "—", " to ", " bis ", " tot ", " à ", " au ", " a ", " til ", "/", "-"];
const LONGEST: usize = 80;

/// The start of the interval in a cell that cannot be a time with a negative offset.
pub fn sure_start(cell: &[u8]) -> Option<&[u8]> {
    split(cell, true)
}

/// In a column that is known to hold intervals, their start; else the whole cell.
pub fn start(cell: &[u8]) -> &[u8] {
    split(cell, false).unwrap_or(cell)
}

fn split(cell: &[u8], needs_proof: bool) -> Option<&[u8]> {
    if cell.len() > LONGEST {
        return None;
    }
    let places = (1..cell.len()).flat_map(|at| JOINS.iter().map(move |join| (at, join)));
    places.filter(|&(at, join)| cell[at..].starts_with(join.as_bytes())).find_map(|(at, &join)| {
        let (from, to) = (cell[..at].trim_ascii(), cell[at + join.len()..].trim_ascii());
        let dated = calendar(from);
        if dated.is_some() && calendar(to).is_some() {
            return Some(from);
        }
        let begin = match dated {
            Some((_, time)) => time?,
            None => clock(from)?,
        };
        let length = (clock(to)? - begin).rem_euclid(DAY);
        let colons = |text: &[u8]| text.iter().filter(|&&byte| byte == b':').count();
        let is_interval = match colons(to) {
            0 => length == HOUR && colons(from) == 0,
            _ if join != "-" || !needs_proof => true,
            count if count != colons(from) => false,
            _ => dated.is_none() || !from.contains(&b'T') && (1..=HOUR).contains(&length),
        };
        is_interval.then_some(from)
    })
}
