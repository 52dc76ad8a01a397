//! Serves callers with no certificate. All that they can do is to have one token passed on.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use log::debug;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use wattmesh_node::link::{self, Channel, Connection};
use wattmesh_protocol::frame::{Frame, FrameError};

use crate::nodes::Nodes;

/// So many are served at once, each for at least a second, and as many more may wait.
pub const AT_ONCE: usize = 64;
const WITHIN: Duration = Duration::from_secs(15);
const LARGEST_FRAME: usize = 1024;

pub async fn serve(mut strangers: mpsc::Receiver<Connection>, nodes: &Nodes) {
    let serve_one = async |connection: Connection| {
        let (outcome, ()) =
            tokio::join!(timeout(WITHIN, pass_on(&connection, nodes)), sleep(Duration::from_secs(1)));
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                debug!("an enrolment from {} failed: {error:#}", connection.remote_address());
                link::refuse(&connection, "a device with no certificate can only enrol");
            }
            Err(_) => link::close(&connection, "the gateway has no answer from an aggregator"),
        }
    };
    stream::poll_fn(|task| strangers.poll_recv(task)).for_each_concurrent(AT_ONCE, serve_one).await;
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
