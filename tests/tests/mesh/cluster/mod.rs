//! Several aggregators on a Kafka-protocol broker. See the rig's `kafka` for which broker shows which fault.

mod faults;
