//! `flumen check`.

use std::io::{Write, stderr, stdout};

use anyhow::{Result, ensure};

use super::{ConfigArguments, plural};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let config = arguments.config.load()?;
    let names = match (&arguments.config.name, config.agents()) {
        (None, agents) if agents.len() > 1 => agents.into_iter().map(Some).collect(),
        (name, _) => vec![name.as_deref()],
    };
    let (mut errors, mut warnings) = (0, 0);
    for name in names {
        let (plan, report) = config.check(name);
        // The exit status tells of the config, even if nobody reads this to its end.
        _ = write!(stderr(), "{report}");
        errors += report.errors as u64;
        warnings += report.warnings as u64;
        if let Some(plan) = plan {
            _ = writeln!(stdout(), "agent {} is valid", plan.name());
            for (route, guarantee) in plan.guarantees() {
                _ = writeln!(stdout(), "  {route}: {guarantee}");
            }
        }
    }
    ensure!(
        errors == 0 && (warnings == 0 || !arguments.strict),
        "{} and {}",
        plural(errors, "error"),
        plural(warnings, "warning")
    );
    Ok(())
}
