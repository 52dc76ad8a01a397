//! Turns files of meter data into wattmesh readings.
