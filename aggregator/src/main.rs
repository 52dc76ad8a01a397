//! `wattmesh-aggregator`: the daemon, or its `probe`.

use wattmesh_fabric::probe;
use wattmesh_node::daemon;

fn main() -> std::process::ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == "probe") {
        return probe::main(arguments);
    }
    daemon::main_beside::<wattmesh_aggregator::Aggregator>(probe::USAGE)
}
