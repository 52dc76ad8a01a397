//! What the wattmesh daemons share.
