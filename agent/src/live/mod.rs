//! Sources that cannot be read twice: ports, buses, brokers and listeners.
//!
//! Each is a task on the main thread's runtime, so it may hold an `Rc`, may `actix::spawn` helpers, and
//! must never block. The collector, which waits for the disk, is on another thread. To add one:
//!
//! 1. Declare its settings in `with_common_keys!`, and implement [`Source`] for them.
//! 2. Add them to `SourceKind` in `config.rs`.
//! 3. In the task, name series in `outlet.catalog`, push readings onto `outlet.rows` with the time and
//!    flags that a [`MeterClock`] makes of [`Outlet::now`], and call [`Outlet::send`].
//! 4. Tell [`Outlet::health`] how every attempt went, as often as you like. It makes the one alert.
//!
//! A task reconnects by itself and is dropped when the agent stops. New settings need a restart.

mod clock;
mod decimal;
mod health;
pub(crate) mod influx;
mod intake;
pub mod modbus;
pub(crate) mod mqtt;
mod outlet;
pub mod sensors;
pub mod telegrams;
mod ticks;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use wattmesh_formats::Labels;
use wattmesh_node::identity::Identity;
use wattmesh_node::metrics::Metrics;
use wattmesh_node::mqtt::Mqtt;
use wattmesh_protocol::Period;

pub use self::clock::MeterClock;
pub(crate) use self::clock::Stamps;
pub use self::health::Health;
pub(crate) use self::health::plain;
pub(crate) use self::intake::{Intake, Parcel};
pub use self::outlet::{Outlet, Receipt};

/// Of a source whose peers name the series, unless its `max_series` says otherwise.
const USUAL_MAX_SERIES: usize = 10_000;

pub type Task = LocalBoxFuture<'static, ()>;

pub trait Source: CommonKeys {
    /// What it reads, in at most 200 bytes and with no secret: a port, an address or a folder.
    fn place(&self) -> String;

    /// For `doctor`: whether its device is there, if that shows without opening it.
    fn is_present(&self) -> Option<bool> {
        let place = self.place();
        place.starts_with('/').then(|| Path::new(&place).exists())
    }

    /// Tries all that a start would read, and opens no port or socket.
    fn check(&self, _agent: &Surroundings<'_>) -> Result<()> {
        Ok(())
    }

    /// An error stops the agent from starting, so it is for wrong settings and never for an absent device.
    fn start(&self, outlet: Outlet, agent: &Surroundings<'_>) -> Result<Task>;
}

/// What a source may use of its agent.
pub struct Surroundings<'a> {
    pub name: &'a Arc<str>,
    pub identity: Option<&'a Identity>,
    pub mqtt: Option<&'a Mqtt>,
    pub metrics: &'a Metrics,
    /// Filters for what it publishes.
    pub own_topics: &'a [String],
    /// Up to 10,000 of the meters that it had before this start.
    pub meters: &'a BTreeSet<Arc<str>>,
}

pub trait CommonKeys {
    fn common(&self) -> Common<'_>;
}

/// Using `meter` is up to the source. The other two take effect by themselves.
pub struct Common<'a> {
    pub meter: Option<&'a str>,
    pub labels: Option<&'a Labels>,
    pub offline_after: Option<Period>,
}

/// Declares a source's settings with the keys that all have. serde's `flatten` would lose the line of a mistake.
macro_rules! with_common_keys {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, PartialEq, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $(#[$attribute])*
        $visibility struct $name {
            pub meter: Option<String>,
            pub labels: Option<wattmesh_formats::Labels>,
            pub offline_after: Option<wattmesh_protocol::Period>,
            $($fields)*
        }

        impl $crate::live::CommonKeys for $name {
            fn common(&self) -> $crate::live::Common<'_> {
                let (meter, labels) = (self.meter.as_deref(), self.labels.as_ref());
                $crate::live::Common { meter, labels, offline_after: self.offline_after }
            }
        }
    };
}
use with_common_keys;
