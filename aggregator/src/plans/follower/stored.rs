//! How a follower reads the stored readings and alerts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::Millis;

use super::{Course, Follower};
use crate::layout::HOME;
use crate::partition::record::{Event, Item};
use crate::plans::flow::Terms;
use crate::plans::source::Source;

/// It stops reading once this much waits, which bounds its memory however far behind it is.
const ENOUGH_WAITING: usize = 1 << 14;
/// Or once it has read this much, so that a plan that keeps little still shows progress and takes orders.
const ENOUGH_BYTES: u64 = 1 << 20;
/// A step costs two messages for each site, however few readings it has.
const STEP_EVERY: Duration = Duration::from_secs(1);

/// What was read for one.
struct Delivery {
    /// In home's log.
    end: Cursor,
    received: Millis,
    bytes: u64,
}

impl Follower {
    fn has_enough(&self, read: u64) -> bool {
        self.flow.waiting() >= ENOUGH_WAITING || read >= ENOUGH_BYTES
    }

    /// Stops only between two deliveries.
    pub(super) fn read_readings(
        &mut self,
        course: Course<'_>,
        source: &mut Source,
        end: Cursor,
        now: Millis,
    ) -> Result<()> {
        let (terms, shedding, mut read) = (course.terms(self.revision), course.shedding(now), 0);
        self.at.readings = self.at.readings.max(self.past.seam(HOME).min(end));
        while self.at.readings < end && !self.has_enough(read) {
            let at = self.at.readings;
            if let Some(call) = self.coordinator.call(&self.flow, source, at)
                && let Some(step) = self.coordinator.step(
                    call,
                    at..end,
                    (&mut self.flow, terms, &self.past),
                    source,
                    shedding,
                )?
            {
                // The pause itself must not make readings overdue.
                let pause =
                    shedding.map_or(STEP_EVERY, |(shed, _)| STEP_EVERY.min(Duration::from(shed.behind) / 2));
                self.next_step = (step.end >= end && step.has_readings()).then(|| Instant::now() + pause);
                self.at.readings = step.end;
                break;
            }
            let delivery =
                self.read_delivery(terms, source, end).inspect_err(|_| self.flow.abandon_delivery())?;
            self.flow.end_delivery(terms, course.shed(delivery.received, now));
            if !source.hub.layout.is_single() {
                self.coordinator.traffic.fetched += delivery.end.items - at.items;
            }
            read += delivery.bytes;
            self.at.readings = delivery.end;
        }
        Ok(())
    }

    /// Gives the flow the batches up to the next end of a delivery, which damage may have taken.
    fn read_delivery(&mut self, terms: Terms<'_>, source: &mut Source, limit: Cursor) -> Result<Delivery> {
        let mut delivery = Delivery { end: self.at.readings, received: Millis::MAX, bytes: 0 };
        while delivery.end < limit {
            match self.item(source, HOME, &mut delivery.end)? {
                Some(Item::Event(Event::Delivered)) => break,
                Some(Item::Event(Event::Gathered(stretches))) => {
                    for (partition, Range { start: mut at, end }) in self.past.clip(stretches) {
                        delivery.bytes += end.offset - at.offset;
                        while at < end {
                            let item = self.item(source, partition, &mut at)?;
                            self.take(item, terms, &mut delivery)?;
                        }
                    }
                    break;
                }
                item => self.take(item, terms, &mut delivery)?,
            }
        }
        delivery.bytes += delivery.end.offset - self.at.readings.offset;
        Ok(delivery)
    }

    fn item(&mut self, source: &mut Source, partition: u8, at: &mut Cursor) -> Result<Option<Item>> {
        let (before, item) = (at.items, source.item(partition, at)?);
        if item.is_none() && source.hub.layout.with_readings().contains(&partition) {
            self.flow.losses.add("damaged", at.items.saturating_sub(before), None);
        }
        Ok(item)
    }

    fn take(&mut self, item: Option<Item>, terms: Terms<'_>, delivery: &mut Delivery) -> Result<()> {
        match item {
            Some(Item::Batch(record)) => {
                delivery.received = record.received;
                self.flow.take(&record, terms)?;
            }
            Some(Item::Event(Event::Changed(change))) => self.flow.learn(change, terms),
            Some(Item::Event(_)) | None => {}
        }
        Ok(())
    }

    pub(super) fn read_alerts(&mut self, terms: Terms<'_>, source: &mut Source, end: Cursor) -> Result<()> {
        let from = self.at.alerts.offset;
        while self.at.alerts < end && !self.has_enough(self.at.alerts.offset - from) {
            for alert in source.page(&mut self.at.alerts)?.into_iter().flat_map(|page| page.alerts) {
                self.flow.tell(alert, terms);
            }
        }
        Ok(())
    }

    pub(super) fn tell_of_firing(&mut self, terms: Terms<'_>, source: &mut Source) -> Result<()> {
        let (mut firing, mut at) = (BTreeMap::new(), Cursor::default());
        while at < self.at.alerts {
            for alert in source.page(&mut at)?.into_iter().flat_map(|page| page.alerts) {
                _ = if alert.is_firing() { firing.insert(alert.id, alert) } else { firing.remove(&alert.id) };
            }
        }
        firing.into_values().for_each(|alert| self.flow.tell(alert, terms));
        self.knows_firing = true;
        Ok(())
    }
}
