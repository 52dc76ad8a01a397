//! Modbus slaves, served by pymodbus.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::checkout::python_with;
use crate::{Ports, Process, checkout};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Tcp,
    RtuOverTcp,
    /// A pseudo-terminal that hears only 9600 baud.
    Rtu,
}

pub struct Slaves {
    wire: Wire,
    process: Option<Process>,
    ports: Ports,
    folder: TempDir,
}

impl Slaves {
    /// `slaves` are as `modbus_server.py` takes them. `None` if the test must be skipped.
    pub fn running(wire: Wire, slaves: impl IntoIterator<Item = Value>) -> Option<Slaves> {
        python_with("pymodbus")?;
        let mut server =
            Slaves { wire, process: None, ports: Ports::claim(), folder: TempDir::new().unwrap() };
        fs::write(server.path("slaves.json"), Value::from_iter(slaves).to_string()).unwrap();
        server.start();
        Some(server)
    }

    /// A slave with these floats at these addresses, and zeros between them, as an Eastron has.
    pub fn eastron(id: u8, floats: &[(u16, f64)]) -> Value {
        let value =
            |(address, value): &(u16, f64)| json!({ "address": address, "type": "FLOAT32", "value": value });
        json!({ "id": id, "zeros_below": 80, "values": Value::from_iter(floats.iter().map(value)) })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&mut self) {
        let mut server = python_with("pymodbus").unwrap();
        server.arg(checkout().join("tests/modbus_server.py")).arg(self.folder.path());
        server.args([["tcp", "rtu-over-tcp", "rtu"][self.wire as usize], &self.ports.first.to_string()]);
        self.process.insert(Process::spawn(&mut server)).wait_for_log("serving");
    }

    pub fn stop(&mut self) {
        // First, since another test may get the pseudo-terminal's number.
        let _ = fs::remove_file(self.path("port"));
        self.process = None;
    }

    /// Its port or its address.
    pub fn place(&self) -> String {
        if self.wire == Wire::Rtu { self.path("port").display().to_string() } else { self.ports.address(0) }
    }

    /// The start of a `[[source]]` that reaches it.
    pub fn source(&self) -> String {
        let key = ["address", "framing = 'rtu'\naddress", "port"][self.wire as usize];
        format!("[[source]]\nkind = 'modbus'\n{key} = '{}'\n", self.place())
    }

    pub fn kill(&self, id: u8) {
        fs::write(self.path(&format!("dead-{id}")), "").unwrap();
    }

    pub fn revive(&self, id: u8) {
        fs::remove_file(self.path(&format!("dead-{id}"))).unwrap();
    }

    pub fn delay(&self, id: u8, seconds: f64) {
        fs::write(self.path(&format!("late-{id}")), seconds.to_string()).unwrap();
    }
}
