//! Keeps a port open, finds its speed, and turns its telegrams into readings.

use std::time::Duration;

use anyhow::Result;
use log::info;
use tokio::time::{Instant, sleep, timeout_at};
use wattmesh_formats::telegram::{Dialect, Flaw, Repeats, Telegram, Telegrams};
use wattmesh_node::{Backoff, clock};
use wattmesh_protocol::{DAY, Flags, MINUTE, Millis};

use super::{ONE_TELEGRAM, Port};
use crate::live::{MeterClock, Outlet};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Listener {
    meter: String,
    outlet: Outlet,
    clock: MeterClock,
    repeats: Repeats,
    /// A meter that has a bad field has it in every telegram.
    bad_fields: usize,
}

/// What has come since the last good telegram.
struct Lull {
    since: Instant,
    first_byte: Option<Instant>,
    flaw: Option<Flaw>,
}

impl Lull {
    fn new() -> Lull {
        Lull { since: Instant::now(), first_byte: None, flaw: None }
    }

    fn cause(&self, port: &Port) -> String {
        match (self.flaw, self.first_byte.is_some()) {
            (Some(flaw), _) => flaw.to_string(),
            (None, true) => format!("what comes from {port} is no telegram; `wattmesh probe` may tell why"),
            (None, false) => format!("{port} is open but silent; is the cable in the meter?"),
        }
    }
}

impl Listener {
    pub fn new(meter: &str, outlet: Outlet) -> Listener {
        let (clock, repeats) = Default::default();
        Listener { meter: meter.into(), outlet, clock, repeats, bad_fields: 0 }
    }

    /// Tries the other of the `bauds` whenever one gives only noise.
    pub async fn run(mut self, port: Port, dialect: Dialect, mut bauds: [u32; 2]) {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            let is_hunting = matches!(port, Port::Serial(_)) && bauds[0] != bauds[1];
            match self
                .listen(&port, bauds[0], is_hunting, Telegrams::new(dialect.clone()), &mut backoff)
                .await
            {
                Ok(lull) => {
                    self.outlet.health.down_for(&self.meter, lull.since.elapsed(), lull.cause(&port));
                    if lull.first_byte.is_some() && lull.flaw.is_none() {
                        bauds.reverse();
                    }
                }
                Err(error) => {
                    self.outlet.health.down(&self.meter, error);
                    sleep(backoff.after(Duration::ZERO)).await;
                }
            }
        }
    }

    /// Until the port fails or gives nothing of use. To open it again is also the cure for a dead connection.
    async fn listen(
        &mut self,
        port: &Port,
        baud: u32,
        is_hunting: bool,
        mut telegrams: Telegrams,
        backoff: &mut Backoff,
    ) -> Result<Lull> {
        let (mut line, mut lull, mut is_known) = (port.open(baud).await?, Lull::new(), false);
        let grace = self.outlet.health.grace().max(ONE_TELEGRAM);
        loop {
            let hunted = lull.first_byte.filter(|_| is_hunting && !is_known);
            let deadline = hunted.map_or(lull.since + grace, |first| first + ONE_TELEGRAM);
            // A timeout never comes while bytes keep coming.
            let read = timeout_at(deadline, line.read()).await.ok().filter(|_| Instant::now() < deadline);
            let Some(bytes) = read else { return Ok(lull) };
            lull.first_byte.get_or_insert_with(Instant::now);
            for telegram in telegrams.push(bytes?) {
                match telegram {
                    Ok(telegram) => {
                        if !std::mem::replace(&mut is_known, true) {
                            info!("{port}: reading the {}", telegram.sender);
                            backoff.reset();
                        }
                        lull = Lull::new();
                        self.take(telegram);
                    }
                    Err(flaw) => self.refuse(flaw, &mut lull),
                }
            }
            self.outlet.send().await;
            self.outlet.forget_stamps();
        }
    }

    fn refuse(&mut self, flaw: Flaw, lull: &mut Lull) {
        let reason = match flaw {
            Flaw::Checksum => "checksum",
            Flaw::Cut => "cut",
            Flaw::TooLong => "oversized",
            Flaw::Malformed => "malformed",
            Flaw::NoKey | Flaw::WrongKey | Flaw::NotAuthentic => "key",
        };
        lull.flaw = Some(flaw);
        self.outlet.refuse("telegrams", reason, flaw);
    }

    fn take(&mut self, mut telegram: Telegram) {
        let Listener { meter, outlet, clock, repeats, bad_fields } = self;
        outlet.health.up(meter);
        if std::mem::replace(bad_fields, telegram.bad_fields.len()) != telegram.bad_fields.len() {
            telegram.bad_fields.iter().for_each(|cause| outlet.refuse("fields", "bad_field", cause));
        }
        repeats.remove(&mut telegram);
        if let Some(time) = telegram.time.filter(|time| !clock.is_frozen_at(*time)) {
            clock::witness(meter, time);
        }
        let now = clock::wall();
        let stamp = clock.stamp(telegram.time, now);
        for value in telegram.values {
            let (time, flags) = value.taken.map_or(stamp, |taken| stamp_attached(taken, stamp.1, now));
            // A clock that was just set by the meter shows the very same time, which is still the meter's own.
            if flags.contains(Flags::RESTAMPED) || telegram.time.or(value.taken).is_none() {
                outlet.note(now);
            }
            match outlet.catalog.intern(value.series(meter)) {
                Ok(series) => outlet.rows.push(series, time, value.value, flags),
                Err(error) => outlet.refuse("fields", "bad_field", error),
            }
        }
    }
}

/// A gas meter is read as seldom as once a day, and dated by the clock of the meter that it is attached to.
fn stamp_attached(taken: Millis, of_clock: Flags, now: Millis) -> (Millis, Flags) {
    let is_likely = (now - 2 * DAY..=now + 5 * MINUTE).contains(&taken);
    if is_likely && of_clock.is_empty() { (taken, of_clock) } else { (now, Flags::RESTAMPED) }
}
