//! What every daemon's `--check` must do. Each daemon's package calls these, which also has cargo build it.

use std::fs;

use crate::{Node, checkout, fails, succeeds};

/// The shipped example is valid as it is and with its commented settings on, and a check writes nothing.
pub fn assert_example_loads(node: &Node) {
    fs::write(node.config.with_file_name("pki/mqtt.password"), "secret").unwrap();
    for text in [example(node), switched_on(&example(node))] {
        fs::write(&node.config, text).unwrap();
        assert!(succeeds(node.command().arg("--check")).contains("is valid"));
    }
    assert!(!node.config.with_file_name("state").exists());
}

/// An unknown key is an error that points at its line, at the top and in each of the example's tables.
/// Returns the headers of those tables.
pub fn assert_unknown_keys_are_located(node: &Node) -> Vec<String> {
    let text = switched_on(&example(node));
    let lines: Vec<_> = text.lines().collect();
    let headers = || lines.iter().zip(1..).filter(|(line, _)| line.starts_with('['));
    for at in headers().map(|(_, number)| number).chain([0]) {
        fs::write(&node.config, [&lines[..at], &["colour = 1"], &lines[at..]].concat().join("\n")).unwrap();
        let error = fails(node.command().arg("--check"));
        let parts =
            [&format!("{}.toml", node.role()), &format!("line {},", at + 1), "unknown field `colour`"];
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
    headers().map(|(header, _)| header.to_string()).collect()
}

/// With this change to its settings, it neither passes the check nor starts.
#[track_caller]
pub fn assert_refused(node: &Node, change: &str, cause: &str) {
    let before = fs::read(&node.config).unwrap();
    node.configure(change);
    for error in [fails(node.command().arg("--check")), fails(&mut node.command())] {
        assert!(error.contains(cause), "{error}");
    }
    fs::write(&node.config, before).unwrap();
}

fn example(node: &Node) -> String {
    fs::read_to_string(checkout().join(format!("configs/{}.toml", node.role()))).unwrap()
}

/// Takes the `#` off each comment that is TOML rather than prose.
pub fn switched_on(text: &str) -> String {
    let is_toml = |comment: &&str| comment.parse::<toml::Table>().is_ok();
    text.lines().flat_map(|line| [line.strip_prefix("# ").filter(is_toml).unwrap_or(line), "\n"]).collect()
}
