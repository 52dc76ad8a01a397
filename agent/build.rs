//! Links a release so that it takes little room on a device, and little of its memory.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=small.ld\ncargo::rerun-if-changed=order.ld");
    // `PROFILE` is the same for the one that perf needs, which must keep its tables for unwinding.
    let is_release = var("OUT_DIR").is_ok_and(|folder| folder.contains("/release/build/"));
    // These linkers take no additions to their layout.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let is_unable = flags.split('\x1f').any(|flag| flag.ends_with("mold") || flag.ends_with("gold"));
    if is_release && !is_unable {
        println!("cargo::rustc-link-arg-bins=-Wl,--no-eh-frame-hdr");
        for script in ["small.ld", "order.ld"] {
            println!("cargo::rustc-link-arg-bins=-T{}/{script}", env!("CARGO_MANIFEST_DIR"));
        }
    }
}
