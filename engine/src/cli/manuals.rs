//! `flumen completions` and `flumen man`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

pub fn completions(shell: Shell, mut command: clap::Command) -> Result<()> {
    // clap_complete panics where it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "flumen", &mut script);
    Ok(stdout().write_all(&script)?)
}

pub fn man(folder: Option<&Path>, command: clap::Command) -> Result<()> {
    let Some(folder) = folder else {
        return Ok(clap_mangen::Man::new(command).render(&mut stdout())?);
    };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}
