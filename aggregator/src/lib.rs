//! Stores wattmesh readings, publishes alerts and serves the API.
