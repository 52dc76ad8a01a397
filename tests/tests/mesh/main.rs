//! What the mesh promises, tried on real processes. One program, because each costs a link.

mod access;
mod backtests;
mod certificates;
#[cfg(feature = "kafka")]
mod cluster;
mod commands;
mod console;
mod crashes;
mod damage;
mod datasets;
mod description;
mod detection;
mod devices;
mod exports;
mod feeds;
mod field;
mod frames;
mod history;
mod home_assistant;
mod imports;
mod influx;
#[cfg(feature = "kafka")]
mod kafka_rig;
mod liveness;
mod locality;
mod manual;
mod modbus;
mod mqtt;
mod orders;
mod plans;
mod real_data;
mod replay;
mod routes;
mod sensors;
mod sources;
mod spool;
mod systemd;
mod telegrams;
mod test_client;
mod topology;
mod weather;
mod workbench;
