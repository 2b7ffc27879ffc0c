//! The command line.

mod agent;
mod check;
mod components;
mod convert;
mod log;
mod manuals;
mod monitor;
mod queue;
mod state_dir;
mod trial;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;

pub use monitor::{Monitor, Serve};
pub use state_dir::state_home;

use crate::config::{Config, Plan};

/// A fast, crash-safe dataflow agent that runs Apache Flume configs.
#[derive(Parser)]
#[command(name = "flumen", version)]
struct Cli {
    #[command(subcommand)]
    command: Builtin,
    #[command(flatten)]
    _log: log::Arguments,
}

#[derive(Subcommand)]
enum Builtin {
    /// Run an agent
    #[command(alias = "node")]
    Agent(agent::Arguments),
    /// Report every problem in a config, and what each route guarantees
    Check(check::Arguments),
    /// Show what a source's interceptors and selector do with the lines of standard input
    Try(trial::Arguments),
    /// Print a config as YAML
    Convert(ConfigArguments),
    /// List the components, or show the settings of one
    Components(components::Arguments),
    /// Show, verify or dump channels and dead letters, or send dead letters again
    Queue(queue::Arguments),
    /// Print a shell's script for completing commands
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man {
        /// Write a page for each command into this folder instead
        #[arg(long, value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Print the version
    Version,
}

/// A subcommand that a plugin crate adds. Register it with `inventory::submit!`.
#[derive(Debug)]
pub struct Command {
    /// Its name, help and arguments.
    pub definition: fn() -> clap::Command,
    /// Runs it. An error is printed, and the program fails.
    pub run: fn(&ArgMatches) -> Result<()>,
}

inventory::collect!(Command);

/// The options that choose a config, the same for every command.
#[derive(Args, Clone)]
struct ConfigArguments {
    /// The config: properties, or YAML if it ends in .yaml or .yml. Later files override earlier ones
    #[arg(short = 'f', long = "conf-file", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The agent's name, needed only if the config has several
    #[arg(short, long)]
    name: Option<String>,
    /// A value for ${sys:KEY}
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    defines: Vec<String>,
    /// Flume's folder of settings, of which only Hadoop's files are read
    #[arg(short = 'c', long = "conf", value_name = "DIR")]
    conf_dir: Option<String>,
    #[arg(short = 'C', long = "classpath", alias = "plugins-path", hide = true)]
    _classpath: Vec<String>,
}

impl ConfigArguments {
    fn load(&self) -> Result<Config> {
        let pairs =
            self.defines.iter().map(|define| define.split_once('=').unwrap_or((define, "")));
        let pairs =
            self.conf_dir.iter().map(|folder| ("flume.conf.dir", folder.as_str())).chain(pairs);
        Config::new(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())))
            .with_files(&self.files)
    }

    /// The plan of the chosen agent. Problems go to standard error.
    fn plan(&self, config: &Config) -> Result<Plan> {
        let (plan, report) = config.check(self.name.as_deref());
        log::print(if plan.is_some() { Level::WARN } else { Level::ERROR }, &report.to_string());
        plan.ok_or_else(|| {
            anyhow::anyhow!("the config has {}", plural(report.errors as u64, "error"))
        })
    }
}

/// Runs the command that the process was started with, with every plugin that is linked in.
pub fn main() -> ExitCode {
    let matches = definition().get_matches_from(std::env::args_os().filter_map(from_flume_ng));
    log::install(&matches);
    let chosen = matches.subcommand().and_then(|(name, own)| {
        Some((added().find(|command| (command.definition)().get_name() == name)?, own))
    });
    let result = match chosen {
        Some((command, own)) => (command.run)(own),
        None => {
            Cli::from_arg_matches(&matches).map_err(Into::into).and_then(|cli| run(cli.command))
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output has seen enough, as `head` does.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            log::print(Level::ERROR, &format!("flumen: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn added() -> impl Iterator<Item = &'static Command> {
    inventory::iter::<Command>.into_iter()
}

fn definition() -> clap::Command {
    let mut commands: Vec<_> = added().map(|command| (command.definition)()).collect();
    commands.sort_by(|one, other| one.get_name().cmp(other.get_name()));
    Cli::command().subcommands(commands)
}

fn run(command: Builtin) -> Result<()> {
    match command {
        Builtin::Agent(arguments) => agent::run(arguments),
        Builtin::Check(arguments) => check::run(&arguments),
        Builtin::Try(arguments) => trial::run(&arguments),
        Builtin::Convert(arguments) => convert::run(&arguments),
        Builtin::Completions { shell } => manuals::completions(shell, definition()),
        Builtin::Man { folder } => manuals::man(folder.as_deref(), definition()),
        Builtin::Components(arguments) => components::run(&arguments),
        Builtin::Queue(arguments) => queue::run(&arguments),
        Builtin::Version => {
            Ok(writeln!(std::io::stdout(), "flumen {}", env!("CARGO_PKG_VERSION"))?)
        }
    }
}

/// Drops the options that `flume-ng` passes to the JVM, and mends options with a dash too few or many.
fn from_flume_ng(argument: OsString) -> Option<OsString> {
    match argument.to_str() {
        Some(text)
            if ["-X", "-javaagent", "-agentlib", "-agentpath"]
                .iter()
                .any(|start| text.starts_with(start)) =>
        {
            None
        }
        Some(text @ ("-name" | "-conf" | "-conf-file" | "-no-reload-conf")) => {
            Some(format!("-{text}").into())
        }
        Some(text @ ("--n" | "--f" | "--c")) => Some(text[1..].into()),
        _ => Some(argument),
    }
}

/// `1 event`, `1,200 events`.
pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
