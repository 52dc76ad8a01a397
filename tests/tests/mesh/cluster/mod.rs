//! Several aggregators on a Kafka-protocol broker. See the rig's `kafka` for which broker shows which fault.

mod afresh;
mod calls;
mod console;
mod faults;
mod liveness;
mod moving;
mod plans;
mod recovery;
mod sampling;
mod settings;
mod takeover;
mod tokens;
mod verbs;
