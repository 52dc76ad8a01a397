//! Where things are. It is all found at run time, since one target folder may serve many checkouts.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Cargo runs a test in the folder of its package.
pub fn checkout() -> PathBuf {
    env::current_dir().unwrap().parent().unwrap().into()
}

/// One of this workspace's programs, with no settings from the environment.
pub fn program(name: &str) -> Command {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is not built; use `cargo test --workspace`", path.display());
    let mut command = Command::new(path);
    for variable in ["WATTMESH_CONFIG", "WATTMESH_LOG", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"] {
        command.env_remove(variable);
    }
    // These would send a test's calls to somebody's real storage, or through their proxy.
    for (variable, _) in env::vars_os() {
        let name = variable.to_string_lossy().to_uppercase();
        if name.starts_with("AWS_") || name.ends_with("_PROXY") {
            command.env_remove(variable);
        }
    }
    command
}

/// Someone else's program, or `None` if the test must be skipped.
pub fn installed(name: &str) -> Option<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    or_skip(name, folders.map(|folder| folder.join(name)).find(|path| path.is_file()).map(Command::new))
}

/// The variables that have a program take its wall clock from libfaketime, or `None` if the test must be skipped.
/// The `faketime` command would fail whenever a killed process of the same id has left its semaphore behind.
pub fn fake_time() -> Option<Vec<(&'static str, String)>> {
    let folders = Path::new("/usr/lib").read_dir().into_iter().flatten().flatten();
    let library =
        folders.map(|folder| folder.path().join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    let library = or_skip("libfaketime", library)?.display().to_string();
    Some(vec![("LD_PRELOAD", library), ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into())])
}

/// The Python that `.ci/run` sets up, if it has this package, or `None` if the test must be skipped.
pub fn python_with(package: &str) -> Option<Command> {
    python_in("venv", package)
}

/// The same for pandapower, which needs an older pandas than the rest.
pub fn pandapower() -> Option<Command> {
    python_in("venv-pandapower", "pandapower")
}

fn python_in(venv: &str, package: &str) -> Option<Command> {
    let home = || PathBuf::from(env::var_os("HOME").unwrap_or_default()).join(".cache");
    let venv = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("wattmesh").join(venv);
    let mut versions = venv.join("lib").read_dir().into_iter().flatten().flatten();
    let is_there = versions.any(|version| version.path().join("site-packages").join(package).is_dir());
    or_skip(
        &format!("{package} in {}", venv.display()),
        is_there.then(|| Command::new(venv.join("bin/python"))),
    )
}

/// Real readings, which are kept beside the checkout, or `None` if the test must be skipped.
pub fn shared_data(name: &str) -> Option<PathBuf> {
    let path = checkout().join("../shared/data").join(name);
    or_skip(&path.display().to_string(), path.canonicalize().ok())
}

pub(crate) fn or_skip<T>(what: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        assert!(env::var("CI").as_deref() != Ok("true"), "{what} is missing");
        // The harness would hide what `eprintln!` says in a test that passes.
        let _ = writeln!(io::stderr(), "skipped: {what} is missing");
    }
    found
}
