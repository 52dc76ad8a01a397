//! Links a release so that it takes little room on a device, and little of its memory.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=small.ld\ncargo::rerun-if-changed=order.ld");
    // These linkers take no additions to their layout.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let is_able = !["mold", "gold"].iter().any(|linker| flags.contains(linker));
    if is_able && var("PROFILE").as_deref() == Ok("release") {
        println!("cargo::rustc-link-arg-bins=-Wl,--no-eh-frame-hdr");
        for script in ["small.ld", "order.ld"] {
            println!("cargo::rustc-link-arg-bins=-T{}/{script}", env!("CARGO_MANIFEST_DIR"));
        }
    }
}
