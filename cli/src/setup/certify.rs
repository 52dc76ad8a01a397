//! `wattmesh certify`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use wattmesh_aggregator::authority::Signer;
use wattmesh_node::identity::check_name;

use super::folder::Folder;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Certify {
    /// Each name or IP address that the aggregator is reached by
    #[arg(required = true, value_name = "HOST", value_parser = host)]
    hosts: Vec<String>,
    /// Where to write api.pem and api.key
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

fn host(text: &str) -> Result<String, &'static str> {
    let host = text.to_lowercase();
    if host.ends_with(".wattmesh") {
        return Err("names under .wattmesh stand for the mesh's roles");
    }
    let is_host = host.parse::<IpAddr>().is_ok() || host.split('.').all(|label| check_name(label).is_ok());
    is_host.then_some(host).ok_or("expected a host name or an IP address, with no port")
}

impl Certify {
    pub fn run(self, cli: &Settings) -> Result<()> {
        let mut folder = Folder::default();
        folder.add_pair("api", Signer::load(&cli.authority()?.key_file)?.website(self.hosts)?);
        folder.write(&self.out)?;
        let [cert, key] = ["api.pem", "api.key"].map(|name| std::path::absolute(self.out.join(name)));
        println!(
            "Wrote a certificate that lasts 820 days. Add it to the aggregator's [api], and restart that:\n"
        );
        println!("  cert_file = {:?}\n  key_file = {:?}\n", cert?, key?);
        println!("Then start `api` in cli.toml with https://, and set its `ca_file` to the mesh's ca.pem.");
        Ok(())
    }
}
