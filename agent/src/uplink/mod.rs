//! The actor that keeps a connection to a gateway, and the spool flowing over it.

mod latest;
mod renewal;
mod session;
mod site_alerts;

use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use anyhow::Result;
use tokio::sync::watch;
use wattmesh_node::daemon::{Ping, Stop};
use wattmesh_node::link::{self, Address, Connection, Dialer, Rota};
use wattmesh_node::outbox::Pickup;
use wattmesh_protocol::fleet::Transport;

pub use self::latest::Latest;
pub use self::renewal::{Renewal, newest};
pub use self::session::Courier;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a stop waits for the last acknowledgements. The spool keeps whatever misses it.
const LAST_CALL: Duration = Duration::from_secs(2);

pub struct Uplink {
    dialer: Dialer,
    rota: Rota,
    courier: Rc<Courier>,
    /// Kept until the next one is made: a gateway with no uplink of its own still takes site alerts.
    connection: watch::Sender<Option<Connection>>,
    connected_to: Option<(Address, Transport)>,
}

impl Uplink {
    pub fn new(dialer: Dialer, gateways: Vec<Address>, courier: Courier, alerts: Option<Pickup>) -> Self {
        let connection = watch::Sender::new(None);
        if let Some(pickup) = alerts {
            actix::spawn(site_alerts::forward(pickup, connection.subscribe()));
        }
        let (rota, courier) = (Rota::new("gateway", gateways, LONGEST_PAUSE), Rc::new(courier));
        Uplink { dialer, rota, courier, connection, connected_to: None }
    }

    fn dial(&mut self, ctx: &mut Context<Self>) {
        let (dialer, address, started) = (self.dialer.clone(), self.rota.current().clone(), Instant::now());
        let transport = self.connected_to.as_ref().filter(|(to, _)| *to == address).map(|(_, over)| *over);
        let held =
            self.connection.borrow().clone().filter(|held| held.close_reason().is_none()).zip(transport);
        let connecting =
            async move { if let Some(held) = held { Ok(held) } else { dialer.connect(&address).await } };
        ctx.spawn(connecting.into_actor(self).map(move |connected, uplink, ctx| match connected {
            Ok((connection, transport)) => uplink.deliver(connection, transport, started, ctx),
            Err(error) => uplink.retry(&error, started, ctx),
        }));
    }

    fn deliver(
        &mut self,
        connection: Connection,
        transport: Transport,
        started: Instant,
        ctx: &mut Context<Self>,
    ) {
        let address = self.rota.current().clone();
        self.connected_to = Some((address.clone(), transport));
        if self.connection.borrow().as_ref().is_none_or(|held| held.stable_id() != connection.stable_id()) {
            self.hang_up(Some(connection.clone()), "failing over");
        }
        let (courier, may_go_elsewhere) = (self.courier.clone(), self.rota.has_others());
        let session = async move { courier.run(&connection, &address, transport, may_go_elsewhere).await };
        ctx.spawn(session.into_actor(self).map(move |ended, uplink, ctx| {
            if ended.made_progress {
                uplink.rota.worked();
            }
            uplink.retry(&ended.cause, started, ctx);
        }));
    }

    fn retry(&mut self, error: &anyhow::Error, started: Instant, ctx: &mut Context<Self>) {
        ctx.run_later(self.rota.failed(error, started.elapsed()), Self::dial);
    }

    fn hang_up(&mut self, next: Option<Connection>, reason: &str) {
        if let Some(previous) = self.connection.send_replace(next) {
            link::close(&previous, reason);
        }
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
    type Result = ResponseActFuture<Self, Result<()>>;

    fn handle(&mut self, _: Stop, _: &mut Context<Self>) -> Self::Result {
        let courier = self.courier.clone();
        let last_call = async move { tokio::time::timeout(LAST_CALL, courier.settle()).await };
        Box::pin(last_call.into_actor(self).map(|_, uplink, ctx| {
            uplink.hang_up(None, "stopping");
            ctx.terminate();
            uplink.courier.save();
            Ok(())
        }))
    }
}
