//! What the map says of a meter's supply.

use std::ops::Range;

use wattmesh_protocol::{DAY, HOUR, MINUTE, Millis};

use super::climb::TOGETHER;
use super::meter::{Sign, Spell};
use super::{Scene, Site};

/// A record of switching and a meter's clock may differ by this much.
pub const SKEW: Millis = 10 * MINUTE;
const PROBED_HOURS: usize = 72;
/// A meter that is still dark so long after it was switched on has had no supply.
const BACK_WITHIN: Millis = 2 * HOUR;

fn is_on(scene: &mut Scene<'_>, meter: &str, time: Millis) -> Option<bool> {
    Site::of(scene.grids, meter, time)
        .map(|Site { grid, vertex, .. }| scene.tracer.is_energised(grid, vertex))
}

/// A late time from a problem's start to its discovery at which the meter had no supply. A meter that often reads zero
/// may have begun to before it was cut off.
fn last_off(scene: &mut Scene<'_>, meter: &str, Range { start, end }: Range<Millis>) -> Option<Millis> {
    let known = scene.meters.get(meter);
    let (lead, since) = known.map_or((SKEW, start), |known| (known.grain.max(SKEW), known.dark_since(start)));
    let hours = (start..end).step_by(HOUR as usize).take(PROBED_HOURS);
    let probes = [start, start - SKEW, start + lead].into_iter().chain(hours).chain([end]);
    let off = probes.filter(|&time| is_on(scene, meter, time) == Some(false)).max()?;
    // A grid that lacks its source must not hide every alert.
    let mut before = [start, since].into_iter().flat_map(|time| [time - 2 * HOUR, time - 2 * DAY]);
    before.any(|time| is_on(scene, meter, time) == Some(true)).then_some(off)
}

/// Whether the meter had no supply at some time from a problem's start to its discovery, and had yet to get it back by
/// `until`.
pub fn was_switched_off(scene: &mut Scene<'_>, meter: &str, times: Range<Millis>, until: Millis) -> bool {
    last_off(scene, meter, times).is_some_and(|off| until <= off || is_on(scene, meter, until) == Some(false))
}

/// Cuts in two each spell that began with switching and has outlasted it. Returns the starts of the second parts.
pub fn split_overdue(scene: &mut Scene<'_>, name: &str, newest: Millis) -> Vec<Millis> {
    let Some(meter) = scene.meters.get(name) else { return Vec::new() };
    let open = meter.spells.iter().enumerate().filter(|(_, spell)| spell.end.is_none());
    let open = open.filter_map(|(place, spell)| {
        let reached = if matches!(spell.sign, Sign::Unheard(_)) { newest } else { meter.newest()? };
        Some((place, spell.start..spell.told?, reached - BACK_WITHIN))
    });
    let open = Vec::from_iter(open);
    let split = |(place, times, mut on): (usize, Range<Millis>, Millis)| {
        let mut off = last_off(scene, name, times).filter(|&off| off < on)?;
        is_on(scene, name, on).filter(|&is_on| is_on)?;
        while on - off > 1 {
            let middle = off.midpoint(on);
            *(if is_on(scene, name, middle) == Some(true) { &mut on } else { &mut off }) = middle;
        }
        let (spells, start) = (&mut scene.meters.get_mut(name)?.spells, on + SKEW);
        spells[place].end = Some(start);
        let rest = Spell::new(spells[place].sign.clone(), start);
        spells.push_back(Spell { told: Some(start + TOGETHER), follows_switching: true, ..rest });
        Some(start)
    };
    open.into_iter().filter_map(split).collect()
}

/// When the supply failed to return, if switching accounts for the problem until then.
pub fn overdue_since(scene: &mut Scene<'_>, meter: &str, times: Range<Millis>) -> Option<Millis> {
    let spells = &scene.meters.get(meter)?.spells;
    let start = spells.iter().find(|spell| spell.follows_switching && spell.start > times.start)?.start;
    was_switched_off(scene, meter, times, start - SKEW - 1).then_some(start)
}
