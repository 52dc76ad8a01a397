//! The short form of `tests/soak.py`.

use std::path::Path;

use wattmesh_tests::{checkout, installed, piped, program};

#[test]
fn a_short_soak_accounts_for_every_reading() {
    let Some(mut python) = installed("ip").and(installed("python3")).filter(|_| super::is_root()) else {
        return;
    };
    let programs = Path::new(program("wattmesh").get_program()).with_file_name("");
    python.arg("-B").arg(checkout().join("tests/soak.py")).arg(programs).args(["--kills", "10"]);
    // It has a patience of its own.
    let output = piped(&mut python).wait_with_output().unwrap();
    let [said, failure] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{said}{failure}");
}
