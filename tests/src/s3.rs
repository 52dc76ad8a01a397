//! An S3 server: SeaweedFS, with one bucket and one key.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Ports, Process, installed, until};

pub struct S3 {
    _process: Process,
    ports: Ports,
    _folder: TempDir,
}

/// Each has a port for HTTP, and the next for gRPC.
const SERVERS: [&str; 4] = ["s3", "filer", "master", "volume"];

impl S3 {
    pub const BUCKET: &str = "readings";
    pub const KEY: &str = "wattmesh";
    pub const SECRET: &str = "correct-horse-battery";

    /// `None` if the test must be skipped.
    pub fn running() -> Option<S3> {
        let (mut weed, folder, ports) = (installed("weed")?, TempDir::new().unwrap(), Ports::claim());
        let key = json!({ "accessKey": S3::KEY, "secretKey": S3::SECRET });
        let user = json!({ "name": "user", "credentials": [key], "actions": ["Read", "Write", "List"] });
        fs::write(folder.path().join("s3.json"), json!({ "identities": [user] }).to_string()).unwrap();
        weed.env_clear().env("HOME", folder.path()).env("TMPDIR", folder.path()).current_dir(&folder);
        weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        weed.args([
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        weed.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        for (server, port) in SERVERS.iter().zip((ports.first..).step_by(2)) {
            weed.args([format!("-{server}.port={port}"), format!("-{server}.port.grpc={}", port + 1)]);
        }
        let s3 = S3 { _process: Process::spawn(&mut weed), ports, _folder: folder };
        let http: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let bucket = format!("http://{}/buckets/{}/", s3.ports.address(2), S3::BUCKET);
        until("the bucket", || http.post(&bucket).send_empty().is_ok());
        until("S3 to listen", || http.get(format!("{}/status", s3.endpoint())).call().is_ok());
        Some(s3)
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.ports.address(0))
    }

    /// The objects under a folder, whose name ends with a slash.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let listing: Value =
            serde_json::from_slice(&self.get(&format!("{folder}?limit=10000"))).unwrap_or_default();
        let below = |entry: &Value| {
            let name = format!("{folder}{}", entry["FullPath"].as_str().unwrap().rsplit('/').next().unwrap());
            let is_folder = entry["Mode"].as_u64().unwrap() >> 31 == 1;
            if is_folder { self.list(&format!("{name}/")) } else { vec![name] }
        };
        listing["Entries"].as_array().into_iter().flatten().flat_map(below).collect()
    }

    /// Through the filer, which asks for no signature.
    pub fn get(&self, name: &str) -> Vec<u8> {
        let request = ureq::get(format!("http://{}/buckets/{}/{name}", self.ports.address(2), S3::BUCKET));
        let request =
            request.header("Accept", "application/json").config().proxy(None).http_status_as_error(false);
        request.build().call().unwrap().body_mut().read_to_vec().unwrap()
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // It has no setting for where these go.
        for (server, port) in SERVERS.iter().zip((self.ports.first + 1..).step_by(2)) {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{server}-grpc-{port}.sock"));
        }
    }
}
