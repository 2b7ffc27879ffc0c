//! `flumen convert`.

use std::io::{Write, stderr, stdout};

use anyhow::{Result, ensure};

use super::{ConfigArguments, plural};

pub fn run(arguments: &ConfigArguments) -> Result<()> {
    ensure!(arguments.name.is_none(), "all agents of a config are converted; leave out -n");
    let (yaml, report) = arguments.load()?.to_yaml();
    _ = write!(stderr(), "{report}");
    write!(stdout(), "{yaml}")?;
    ensure!(
        report.errors == 0,
        "the config has {}; compare the YAML of those components with the original",
        plural(report.errors as u64, "error")
    );
    Ok(())
}
