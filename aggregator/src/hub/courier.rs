//! Takes deliveries to one partition. One call is under way at a time, with all that came during the last.
//! That keeps their order, and shares one write to the log among many.
//!
//! A write in a cluster costs as much as ten thousand readings, so there it also waits for company.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::debug;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::errands::Deliver;
use super::{Hub, RETRY_AFTER};
use crate::partition::command::{Answer, Delivery};

/// Deliveries that may wait, and so the most that share one write.
const QUEUE: usize = 256;
/// Of readings in one call, unless its first delivery is larger. A write that can never be done in time
/// would be tried for ever.
const CALL_BYTES: usize = 8 << 20;

type Job = (Delivery, oneshot::Sender<Answer>);

pub struct Courier {
    jobs: mpsc::Sender<Job>,
    /// Since when it has had deliveries and no answer.
    waiting: watch::Sender<Option<Instant>>,
    hurried: Notify,
}

impl Courier {
    pub fn new() -> (Courier, mpsc::Receiver<Job>) {
        let (jobs, queue) = mpsc::channel(QUEUE);
        (Courier { jobs, waiting: watch::Sender::default(), hurried: Notify::new() }, queue)
    }

    pub fn has_waited(&self, time: Duration) -> bool {
        self.waiting.borrow().is_some_and(|since| since.elapsed() >= time)
    }

    /// Waits for room. The delivery is tried until it is answered, or the answer is no longer awaited.
    pub async fn post(&self, delivery: Delivery) -> Result<oneshot::Receiver<Answer>> {
        let (answer, answered) = oneshot::channel();
        self.jobs.send((delivery, answer)).await?;
        if self.jobs.capacity() <= QUEUE / 2 {
            self.hurry();
        }
        Ok(answered)
    }

    /// Has what is posted go as soon as it can.
    pub fn hurry(&self) {
        self.hurried.notify_one();
    }
}

pub async fn carry(hub: Arc<Hub>, partition: u8, mut queue: mpsc::Receiver<Job>, linger: Duration) {
    let (mut jobs, Courier { waiting, hurried, .. }) = (Vec::new(), &hub.couriers[usize::from(partition)]);
    loop {
        if jobs.is_empty() {
            let Some(first) = queue.recv().await else { return };
            if !hub.layout.is_single() {
                _ = tokio::time::timeout(linger, hurried.notified()).await;
            }
            jobs.extend([first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok())).take(QUEUE));
        }
        // The time that an ended session attended would count against the readings of the next.
        jobs.retain(|(_, job)| !job.is_closed());
        let deliveries = next_call(&jobs);
        let count = deliveries.len();
        waiting.send_modify(|since| _ = since.get_or_insert_with(Instant::now));
        let answers =
            if count == 0 { Ok(Vec::new()) } else { hub.call(partition, Deliver(deliveries)).await };
        match answers {
            Ok(answers) => {
                waiting.send_replace(None);
                jobs.drain(..count).zip(answers).for_each(|((_, job), answer)| _ = job.send(answer));
            }
            Err(error) => {
                debug!("{error}");
                tokio::time::sleep(RETRY_AFTER).await;
                // Unlike a batch, these would count twice if the call did take effect.
                for (delivery, _) in &mut jobs {
                    delivery.attended = 0;
                    delivery.link.iter_mut().for_each(|link| link.bytes = 0);
                }
            }
        }
    }
}

fn next_call(jobs: &[Job]) -> Vec<Delivery> {
    let mut bytes = 0;
    let has_room = |delivery: &&Delivery| {
        let blocks = delivery.parcels.iter().map(|parcel| &parcel.batch.block);
        let size: usize =
            blocks.map(|block| block.catalog.len() + block.columns.len() + block.weights.len()).sum();
        let before = bytes;
        bytes += size;
        before == 0 || bytes <= CALL_BYTES
    };
    jobs.iter().map(|(delivery, _)| delivery).take_while(has_room).cloned().collect()
}
