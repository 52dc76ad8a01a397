//! Meters that speak by themselves, in P1 or SML, on a serial port or over TCP.

mod listener;
mod port;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use wattmesh_formats::Zone;
use wattmesh_formats::telegram::{Dialect, Key};
use wattmesh_node::link::Address;

use self::listener::Listener;
pub use self::port::{Line, Port, open_serial};
use super::{CommonKeys, Outlet, Source, Surroundings, Task};

/// Long enough for a whole telegram from a meter that sends one every ten seconds.
const ONE_TELEGRAM: Duration = Duration::from_secs(12);

crate::live::with_common_keys! {
    pub struct P1 {
        port: Option<PathBuf>,
        address: Option<Address>,
        baud: Option<NonZeroU32>,
        key_file: Option<PathBuf>,
        timezone: Option<Zone>,
    }
}

crate::live::with_common_keys! {
    pub struct Sml {
        port: Option<PathBuf>,
        address: Option<Address>,
        baud: Option<NonZeroU32>,
    }
}

/// What P1 and SML differ in.
pub trait Speaker: CommonKeys {
    const BAUDS: [u32; 2];

    fn wiring(&self) -> (&Option<PathBuf>, &Option<Address>, Option<NonZeroU32>);

    fn dialect(&self) -> Result<Dialect>;

    fn port(&self) -> Result<Port> {
        match self.wiring() {
            (Some(path), None, _) => Ok(Port::Serial(path.clone())),
            (None, Some(address), None) => Ok(Port::Tcp(address.to_string())),
            (None, Some(_), Some(_)) => bail!("`baud` is for a `port`; set it in the device at `address`"),
            _ => bail!(
                "set either `port`, such as \"/dev/ttyUSB0\", or `address`, such as \"reader.local:23\""
            ),
        }
    }
}

impl Speaker for P1 {
    /// Of DSMR 4 and later, and of those before.
    const BAUDS: [u32; 2] = [115_200, 9600];

    fn wiring(&self) -> (&Option<PathBuf>, &Option<Address>, Option<NonZeroU32>) {
        (&self.port, &self.address, self.baud)
    }

    fn dialect(&self) -> Result<Dialect> {
        let key = self.key_file.as_deref().map(read_key).transpose()?;
        Ok(Dialect::P1 { key, zone: self.timezone.clone().map(|zone| zone.0) })
    }
}

impl Speaker for Sml {
    const BAUDS: [u32; 2] = [9600, 115_200];

    fn wiring(&self) -> (&Option<PathBuf>, &Option<Address>, Option<NonZeroU32>) {
        (&self.port, &self.address, self.baud)
    }

    fn dialect(&self) -> Result<Dialect> {
        Ok(Dialect::Sml)
    }
}

pub fn read_key(path: &Path) -> Result<Key> {
    let key = wattmesh_node::config::read(path)?.parse();
    key.map_err(|cause: &str| anyhow!(cause)).with_context(|| path.display().to_string())
}

impl<S: Speaker> Source for S {
    fn place(&self) -> String {
        self.port().map(|port| port.to_string()).unwrap_or_default()
    }

    fn check(&self, _: &Surroundings<'_>) -> Result<()> {
        self.port().and(self.dialect()).map(drop)
    }

    fn start(&self, outlet: Outlet, agent: &Surroundings<'_>) -> Result<Task> {
        let (.., baud) = self.wiring();
        let bauds = baud.map_or(S::BAUDS, |baud| [baud.get(); 2]);
        let listener = Listener::new(self.common().meter.unwrap_or(agent.name), outlet);
        Ok(Box::pin(listener.run(self.port()?, self.dialect()?, bauds)))
    }
}
