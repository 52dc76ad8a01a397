//! Takes deliveries to one partition. One call is under way at a time, with all that came during the last.
//! That keeps their order, and shares one write to the log among many.

use std::sync::Arc;

use anyhow::Result;
use log::debug;
use tokio::sync::{mpsc, oneshot};

use super::errands::Deliver;
use super::{Hub, RETRY_AFTER};
use crate::partition::command::{Answer, Delivery};

/// Deliveries that may wait, and so the most that share one write.
const QUEUE: usize = 256;

type Job = (Delivery, oneshot::Sender<Answer>);

pub struct Courier(mpsc::Sender<Job>);

impl Courier {
    pub fn new() -> (Courier, mpsc::Receiver<Job>) {
        let (jobs, queue) = mpsc::channel(QUEUE);
        (Courier(jobs), queue)
    }

    /// Waits for room. The delivery is tried until it is answered, or the answer is no longer awaited.
    pub async fn post(&self, delivery: Delivery) -> Result<oneshot::Receiver<Answer>> {
        let (answer, answered) = oneshot::channel();
        self.0.send((delivery, answer)).await?;
        Ok(answered)
    }
}

pub async fn carry(hub: Arc<Hub>, partition: u8, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while !jobs.is_empty() || queue.recv_many(&mut jobs, QUEUE).await > 0 {
        let deliveries = jobs.iter().map(|(delivery, _)| delivery.clone()).collect();
        match hub.call(partition, Deliver(deliveries)).await {
            Ok(answers) => jobs.drain(..).zip(answers).for_each(|((_, job), answer)| _ = job.send(answer)),
            Err(error) => {
                debug!("{error}");
                tokio::time::sleep(RETRY_AFTER).await;
                jobs.retain(|(_, job)| !job.is_closed());
                // Unlike a batch, this would count twice if the call did take effect.
                jobs.iter_mut().for_each(|(delivery, _)| delivery.attended = 0);
            }
        }
    }
}
