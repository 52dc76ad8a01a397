//! The Debian packages. Most of these tests are slow and need them built, so only `.ci/release` runs those.

mod arm;
mod guest;
mod household;
mod mesh;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;
use wattmesh_tests::{checkout, installed, program, succeeds};

/// The one that `packaging/build` has put in the folder that `WATTMESH_PACKAGES` names.
fn package(name: &str, arch: &str) -> PathBuf {
    let folder = PathBuf::from(env::var_os("WATTMESH_PACKAGES").expect("WATTMESH_PACKAGES is not set"));
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let found: Vec<_> = files
        .filter(|file| file.starts_with(&format!("{name}_")) && file.ends_with(&format!("_{arch}.deb")))
        .collect();
    assert_eq!(found.len(), 1, "{name} for {arch} in {}: {found:?}", folder.display());
    folder.join(&found[0])
}

/// Its files, and its control files in `DEBIAN`.
fn unpack(package: &Path) -> TempDir {
    let root = TempDir::new().unwrap();
    succeeds(Command::new("dpkg-deb").arg("--raw-extract").arg(package).arg(root.path()));
    root
}

#[test]
fn a_package_has_its_program_its_unit_its_dependencies_and_all_licences() {
    let Some(_) = installed("dpkg-shlibdeps") else { return };
    let (out, gateway) = (TempDir::new().unwrap(), PathBuf::from(program("wattmesh-gateway").get_program()));
    let mut build = Command::new(checkout().join("packaging/build"));
    build.arg("--from").arg(gateway.parent().unwrap()).arg("--out").arg(out.path()).arg("wattmesh-gateway");
    succeeds(build.env("SOURCE_DATE_EPOCH", "1700000000").env("DPKG_DEB_COMPRESSOR_TYPE", "none"));

    let root = unpack(&fs::read_dir(&out).unwrap().next().unwrap().unwrap().path());
    let has = |file: &str, part: &str| {
        let text = fs::read_to_string(root.path().join(file)).unwrap();
        assert!(text.contains(part), "no {part:?} in {file}");
    };
    has("DEBIAN/control", concat!("Version: ", env!("CARGO_PKG_VERSION"), "+20231114221320\n"));
    has("DEBIAN/control", "Depends: libc6 (>= 2.");
    has("DEBIAN/postinst", "name=wattmesh-gateway\n");
    has("usr/lib/systemd/system/wattmesh-gateway.service", "User=wattmesh-gateway\n");
    has("usr/lib/sysusers.d/wattmesh-gateway.conf", "u wattmesh-gateway ");
    has("usr/share/doc/wattmesh-gateway/copyright", "The wattmesh authors");
    has("usr/share/doc/wattmesh-gateway/copyright", "The quinn Developers");
    assert!(!root.path().join("etc").exists(), "`wattmesh init` overwrites nothing");

    let example = root.path().join("usr/share/wattmesh/examples/gateway.toml");
    assert_eq!(fs::read(example).unwrap(), fs::read(checkout().join("configs/gateway.toml")).unwrap());
    let version = succeeds(Command::new(root.path().join("usr/bin/wattmesh-gateway")).arg("--version"));
    assert_eq!(version, concat!("wattmesh-gateway ", env!("CARGO_PKG_VERSION"), "\n"));
}
