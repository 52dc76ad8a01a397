use wattmesh_fabric::probe;
use wattmesh_node::daemon;

/// Compaction takes and frees megabytes at a time, and glibc would have each page faulted in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == "probe") {
        return probe::main(arguments);
    }
    daemon::main_beside::<wattmesh_aggregator::Aggregator>(probe::USAGE)
}
