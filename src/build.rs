//! Packs the program's relocations where glibc can read that. They are all touched at the start,
//! and unpacked they are a sixth of an idle agent's memory.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    let is_native = std::env::var("HOST") == std::env::var("TARGET");
    if is_native && glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let text = String::from_utf8(output).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.').map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
