//! Cleaning, filters and detectors of wattmesh.
