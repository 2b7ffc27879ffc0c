//! The binlog files in a folder.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::frame::MAGIC;

/// What MySQL's encrypted logs begin with.
pub const ENCRYPTED_MAGIC: &[u8; 4] = b"\xfdbin";

/// The parts of a log's name: `bin` and 7 for `bin.000007`.
pub fn split_name(name: &str) -> Option<(&str, u64)> {
    let (base, digits) = name.rsplit_once('.')?;
    let is_number = digits.len() >= 6 && digits.bytes().all(|digit| digit.is_ascii_digit());
    Some((base, digits.parse().ok().filter(|_| is_number)?))
}

/// The name of the log that a server writes after `name`.
pub fn name_after(name: &str) -> Option<String> {
    let (base, number) = split_name(name)?;
    Some(format!("{base}.{:06}", number.checked_add(1)?))
}

/// The names of the logs in `folder`, oldest first. With no `base` name, the folder must hold
/// one series of them, relay logs aside.
pub fn list(folder: &Path, base: Option<&str>) -> Result<Vec<String>> {
    let cannot_list = || format!("cannot list {}", folder.display());
    let mut logs = BTreeSet::new();
    for entry in fs::read_dir(folder).with_context(cannot_list)? {
        let Ok(name) = entry.with_context(cannot_list)?.file_name().into_string() else { continue };
        let Some((own, number)) = split_name(&name) else { continue };
        if base.map_or_else(|| may_be_log(folder, &name), |base| base == own) {
            logs.insert((own.to_owned(), number, name));
        }
    }
    if let Some((first, last)) = logs.first().zip(logs.last()).filter(|(a, b)| a.0 != b.0) {
        bail!(
            "{} holds the logs of both {} and {}; choose one with baseName",
            folder.display(),
            first.0,
            last.0
        );
    }
    Ok(logs.into_iter().map(|(.., name)| name).collect())
}

/// A file that cannot be read counts, so that reading it gives the cause.
fn may_be_log(folder: &Path, name: &str) -> bool {
    let mut magic = *MAGIC;
    _ = File::open(folder.join(name)).and_then(|mut file| file.read(&mut magic));
    [MAGIC, ENCRYPTED_MAGIC].contains(&&magic)
        && !name.starts_with('.')
        && !name.starts_with("aria_log.")
        && !name.contains("relay-bin")
        && !name.contains("relay-log")
}
