//! The recorder's metrics.

use wattmesh_node::metrics::{Counter, Gauge, Metrics};

pub struct Tally {
    pub read: Counter,
    pub outliers: Counter,
    pub thinned: Counter,
    pub unsent: Counter,
    pub shed: Counter,
    pub shed_alerts: Counter,
    pub quiet_outliers: Counter,
    pub backlog: Gauge,
    pub spool_bytes: Gauge,
    pub disk_fault: Gauge,
    pub clock_error: Gauge,
}

impl Tally {
    pub fn new(metrics: &Metrics) -> Tally {
        Tally {
            read: metrics.add("readings_read", "Readings taken from the sources"),
            outliers: metrics.add("outliers", "Readings flagged as outliers"),
            thinned: metrics.dropped("readings", "thinned"),
            unsent: metrics.dropped("readings", "no_gateway"),
            shed: metrics.dropped("readings", "spool_full"),
            shed_alerts: metrics.dropped("alerts", "spool_full"),
            quiet_outliers: metrics.dropped("outlier_messages", "series_rate"),
            backlog: metrics.add("spool_readings", "Readings that wait for an acknowledgement"),
            spool_bytes: metrics.add("spool_bytes", "The size of the spool"),
            disk_fault: metrics.add("disk_fault", "1 while the disk is full, read-only or failing"),
            clock_error: metrics
                .add("clock_error_seconds", "How far the device's clock is known to be ahead"),
        }
    }
}
