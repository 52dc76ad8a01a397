//! Modbus RTU, TCP and RTU over TCP. It only ever reads.

mod bus;
mod line;
mod profile;
mod schedule;
mod settings;
mod slave;
#[cfg(test)]
mod tests;
mod value;

pub use self::line::{Failure, Line, Parity, Route};
pub use self::profile::{Function, Map, Profiles, Request, built_in};
pub use self::settings::{Ids, Modbus};
pub use self::slave::{Harvest, Slave};
pub use self::value::{Encoding, Order, Type};
