//! What the mesh promises, tried on real processes. One program, because each costs a link.

mod certificates;
mod commands;
mod crashes;
mod damage;
mod frames;
mod mqtt;
mod plans;
mod real_data;
mod routes;
mod sources;
mod spool;
mod systemd;
mod test_client;
