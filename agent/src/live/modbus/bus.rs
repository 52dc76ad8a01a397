//! The task that polls one bus by its [`Schedule`].

use log::{info, warn};
use wattmesh_node::metrics::{Counter, Gauge, Metrics};
use wattmesh_protocol::{Flags, Millis, Period, SeriesId};

use super::line::{Failure, Line};
use super::schedule::{Outcome, Schedule};
use super::slave::{Harvest, Slave};
use crate::live::ticks::Ticks;
use crate::live::{Health, Outlet};

pub struct Bus {
    pub place: String,
    pub line: Line,
    pub members: Vec<Member>,
    pub interval: Millis,
    pub patience: Millis,
}

pub struct Member {
    pub meter: String,
    pub slave: Slave,
    /// For each register of its map.
    pub series: Vec<SeriesId>,
    /// Why its last poll failed.
    pub cause: String,
}

impl Bus {
    pub async fn run(mut self, mut outlet: Outlet, metrics: Metrics) {
        let cycles: Counter = metrics.add("modbus_cycles", "Rounds of polls on all buses");
        let overloaded: Gauge =
            metrics.add("modbus_buses_overloaded", "Buses that cannot fit their interval");
        let [missed, skipped, unanswered, exceptions, missing] = [
            ("modbus_cycles", "missed"),
            ("modbus_polls", "skipped"),
            ("modbus_polls", "no_answer"),
            ("modbus_requests", "exception"),
            ("readings", "missing"),
        ]
        .map(|(what, reason)| metrics.dropped(what, reason));
        self.members.iter().for_each(|member| outlet.health.expect(&member.meter));
        let mut schedule = Schedule::new(self.members.len(), self.interval, self.patience);
        let (mut ticks, mut harvest, mut was_overloaded) =
            (Ticks::every(self.interval), Harvest::default(), false);
        loop {
            let (tick, mut unreachable) = (ticks.wait().await, None);
            outlet.note(tick.time);
            missed.inc_by(tick.missed);
            schedule.begin();
            while let Some(index) = schedule.next(ticks.elapsed()) {
                let Member { meter, slave, series, cause } = &mut self.members[index];
                let polled = slave.poll(&mut self.line, &mut harvest).await;
                exceptions.inc_by(harvest.exceptions);
                harvest
                    .complaints
                    .iter()
                    .for_each(|complaint| warn!("{meter} (slave {}): {complaint}", slave.id));
                for &(register, value) in &harvest.values {
                    match value {
                        Some(value) => outlet.rows.push(series[register], tick.time, value, Flags::empty()),
                        None => _ = missing.inc(),
                    }
                }
                let outcome = match &polled {
                    Ok(()) => Outcome::Read,
                    Err(Failure::Refused(..)) => Outcome::Refused,
                    Err(Failure::Silent(_) | Failure::Garbled(_)) => Outcome::Silent,
                    Err(Failure::Unreachable(_)) => Outcome::Unreachable,
                };
                unanswered.inc_by((outcome == Outcome::Silent).into());
                schedule.record(index, outcome, ticks.elapsed());
                match polled {
                    Ok(()) => outlet.health.up(meter),
                    Err(failure @ Failure::Unreachable(_)) => unreachable = Some(failure),
                    Err(failure) => *cause = failure.to_string(),
                }
            }
            let summary = schedule.end();
            skipped.inc_by(summary.skipped as u64);
            self.report(&schedule, unreachable, &outlet.health);
            match (summary.needs, std::mem::replace(&mut was_overloaded, summary.needs.is_some())) {
                (Some(needs), false) => {
                    overloaded.inc();
                    let (place, needs, interval) = (&self.place, Period(needs), Period(self.interval));
                    warn!(
                        "{place} cannot fit its `interval` of {interval}, and misses cycles: its slaves take {needs}"
                    );
                }
                (None, true) => {
                    overloaded.dec();
                    info!("{} fits its `interval` again", self.place);
                }
                _ => {}
            }
            outlet.send().await;
            cycles.inc();
        }
    }

    fn report(&self, schedule: &Schedule, unreachable: Option<Failure>, health: &Health) {
        match unreachable {
            Some(failure) if schedule.is_down() => return health.link_down(failure),
            None if schedule.is_down() => {
                return health
                    .link_down("no slave answers: check the wiring, the ids and the bus's settings");
            }
            _ if schedule.is_heard() => health.link_up(),
            _ => {}
        }
        for (_, dead) in self.members.iter().enumerate().filter(|&(index, _)| schedule.is_dead(index)) {
            health.down(
                &dead.meter,
                format_args!("slave {} on {} gives {}", dead.slave.id, self.place, dead.cause),
            );
        }
    }
}
