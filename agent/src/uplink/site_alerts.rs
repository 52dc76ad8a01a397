//! Hands findings to the gateway for its site's broker, apart from the readings and their backlog.

use std::time::Duration;

use anyhow::{Result, bail};
use log::debug;
use tokio::sync::watch;
use wattmesh_node::link::{Channel, Connection};
use wattmesh_node::outbox::Pickup;
use wattmesh_protocol::Findings;
use wattmesh_protocol::frame::{Frame, FrameError};

pub async fn forward(mut pickup: Pickup, mut connections: watch::Receiver<Option<Connection>>) {
    loop {
        let connection = connections.borrow_and_update().clone();
        if let Some(connection) = connection.filter(|connection| connection.close_reason().is_none()) {
            let mut has_broker = true;
            let hand_over = async |findings| {
                has_broker = has_broker && publish(&connection, findings).await?;
                Ok(())
            };
            tokio::select! {
                error = pickup.drain(hand_over) => debug!("site alerts wait: {error:#}"),
                _ = connection.closed() => {}
            }
        }
        if let Ok(Err(_)) = tokio::time::timeout(Duration::from_secs(30), connections.changed()).await {
            return;
        }
    }
}

/// Says whether the gateway has a broker.
async fn publish(connection: &Connection, findings: Findings) -> Result<bool> {
    match Channel::open(connection, &Frame::Findings(findings)).await?.inlet.receive().await? {
        Frame::Published => Ok(true),
        Frame::NoBroker => Ok(false),
        _ => bail!(FrameError::OutOfTurn),
    }
}
