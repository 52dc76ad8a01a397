//! The wattmesh command.
