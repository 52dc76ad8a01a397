//! Serves callers with no certificate. All that they can do is to have one token passed on.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use log::debug;
use tokio::time::{sleep, timeout};
use wattmesh_node::link::{self, Channel, Connection, Seat, Seats};
use wattmesh_node::metrics::Metrics;
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::nodes::Nodes;

/// So many are served at once, each for at least a second.
const AT_ONCE: usize = 128;
const FOR_A_HOST: usize = 16;
const WITHIN: Duration = Duration::from_secs(15);
const LARGEST_FRAME: usize = 1024;

/// What the listener hands each such caller to.
pub fn reception(nodes: Rc<Nodes>, metrics: &Metrics) -> Rc<dyn Fn(Connection)> {
    let (seats, turned_away) = (Seats::new(AT_ONCE, FOR_A_HOST), metrics.dropped("connections", "too_many"));
    Rc::new(move |connection| match seats.take(connection.remote_address().ip()) {
        Some(seat) => _ = actix::spawn(serve(connection, nodes.clone(), seat)),
        None => {
            turned_away.inc();
            link::close(&connection, "too many devices are enrolling; try again");
        }
    })
}

async fn serve(connection: Connection, nodes: Rc<Nodes>, _seat: Seat) {
    let (outcome, ()) =
        tokio::join!(timeout(WITHIN, pass_on(&connection, &nodes)), sleep(Duration::from_secs(1)));
    match outcome {
        Ok(Ok(())) => {}
        Ok(Err(error)) => {
            debug!("an enrolment from {} failed: {error:#}", connection.remote_address());
            link::refuse(&connection, "a device with no certificate can only enrol");
        }
        Err(_) => link::close(&connection, "the gateway has no answer from an aggregator"),
    }
}

async fn pass_on(connection: &Connection, nodes: &Nodes) -> Result<()> {
    let heard = async {
        let mut device = Channel::accept(connection).await?;
        device.inlet.limit = LARGEST_FRAME;
        device.inlet.receive().await.map(|request| (request, device))
    };
    let (request, mut device) = timeout(WITHIN / 3, heard).await??;
    ensure!(matches!(request, Frame::Enrol(_)), FrameError::OutOfTurn);
    loop {
        match nodes.open(&request).await?.inlet.receive().await {
            Ok(answer) => break device.outlet.send(&answer).await?,
            // A token may be shown again with the same key.
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
    connection.closed().await;
    Ok(())
}
