//! `wattmesh-agent`: the daemon, or its `enrol`.

use wattmesh_agent::{Agent, enrol};

fn main() -> std::process::ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == "enrol" || first == "enroll") {
        return enrol::main(arguments);
    }
    wattmesh_node::daemon::main_beside::<Agent>(enrol::USAGE)
}
