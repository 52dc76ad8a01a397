//! Reads meters, flags outliers and spools readings for a wattmesh gateway.

pub mod follow;
