//! `wattmesh-gateway`.

fn main() -> std::process::ExitCode {
    wattmesh_node::daemon::main::<wattmesh_gateway::Gateway>()
}
