//! The actor that keeps one connection to an aggregator.

use std::time::{Duration, Instant};

use actix::prelude::*;
use anyhow::Result;
use log::info;
use tokio::sync::watch;
use wattmesh_node::daemon::{Ping, Stop};
use wattmesh_node::link::{self, Address, Connection, Dialer, Rota};
use wattmesh_node::metrics::{Gauge, Metrics};

pub struct Uplink {
    dialer: Dialer,
    rota: Rota,
    connection: watch::Sender<Option<Connection>>,
    up: Gauge,
}

impl Uplink {
    /// Also returns a view of the connection, for relays to open their sessions on.
    pub fn new(
        dialer: Dialer,
        aggregators: Vec<Address>,
        metrics: &Metrics,
    ) -> (Self, watch::Receiver<Option<Connection>>) {
        let (connection, view) = watch::channel(None);
        let rota = Rota::new("aggregator", aggregators, Duration::from_secs(5));
        (
            Uplink {
                dialer,
                rota,
                connection,
                up: metrics.add("uplink_connected", "1 while an aggregator is connected"),
            },
            view,
        )
    }

    fn dial(&mut self, ctx: &mut Context<Self>) {
        let (dialer, address) = (self.dialer.clone(), self.rota.current().clone());
        let (connection, up, started) = (self.connection.clone(), self.up.clone(), Instant::now());
        let held = async move {
            let connected = dialer.connect(&address).await?;
            info!("connected to the aggregator at {address}");
            connection.send_replace(Some(connected.clone()));
            up.set(1);
            Ok(connected.closed().await.into())
        };
        ctx.spawn(held.into_actor(self).map(move |ended: Result<anyhow::Error>, uplink, ctx| {
            uplink.connection.send_replace(None);
            uplink.up.set(0);
            let error = ended.unwrap_or_else(|error| error);
            ctx.run_later(uplink.rota.failed(&error, started.elapsed()), Self::dial);
        }));
    }
}

impl Actor for Uplink {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.dial(ctx);
    }
}

impl Handler<Ping> for Uplink {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl Handler<Stop> for Uplink {
    type Result = Result<()>;

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) -> Result<()> {
        if let Some(connection) = self.connection.send_replace(None) {
            link::close(&connection, "stopping");
        }
        ctx.terminate();
        Ok(())
    }
}
