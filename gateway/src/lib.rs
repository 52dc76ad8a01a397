//! Relays wattmesh agents to an aggregator.
