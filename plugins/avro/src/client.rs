//! `flumen avro-client`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use flumen_engine::Backoff;
use flumen_engine::cli::Command;
use flumen_engine::config::{Check, Config, Invalid};
use flumen_engine::lines::{LineFormat, LineReader};
use serde::Deserialize;
use tokio::io::AsyncRead;

use crate::rpc::{Forwarder, LinkSettings, Target};

const COMPLETED: &str = ".COMPLETED";

/// Send lines as events to an avro source
#[derive(Parser)]
#[command(name = "avro-client")]
struct Arguments {
    /// The source's name or address
    #[arg(short = 'H', long, required_unless_present = "rpc_props", requires = "port")]
    host: Option<String>,
    /// The source's port
    #[arg(short, long, requires = "host")]
    port: Option<u16>,
    /// Properties with `hosts`, `hosts.NAME = HOST:PORT`, `client.type` and the avro sink's settings
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,
    /// The file to send [default: standard input]
    #[arg(short = 'F', long, value_name = "FILE", conflicts_with = "dirname")]
    filename: Option<PathBuf>,
    /// Send the files in this folder, oldest first, and add .COMPLETED to their names
    #[arg(long, value_name = "DIR")]
    dirname: Option<PathBuf>,
    /// Properties to set as headers on every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,
    #[arg(short = 'D', hide = true)]
    defines: Vec<String>,
    #[arg(short = 'c', long = "conf", short_alias = 'C', alias = "classpath", hide = true)]
    _java: Vec<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ClientType {
    Default,
    DefaultFailover,
    DefaultLoadbalance,
}

flumen_engine::inventory::submit!(Command {
    definition: Arguments::command,
    run: |matches| {
        let runtime = tokio::runtime::Runtime::new()?;
        let result = runtime.block_on(run(Arguments::from_arg_matches(matches)?));
        // A read of standard input cannot be cancelled.
        runtime.shutdown_background();
        result
    },
});

async fn run(arguments: Arguments) -> Result<()> {
    let pairs = arguments.defines.iter().filter_map(|define| define.split_once('='));
    let config = Config::new(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())))
        .with_files(arguments.rpc_props.as_slice())?;
    let address = arguments.host.zip(arguments.port);
    let (target, report) = config.check_with("", "avro-client", |check| target(address, check));
    _ = write!(std::io::stderr(), "{report}");
    let target = target.context("`--rpcProps` has errors")?;
    let headers = Config::default().with_files(arguments.header_file.as_slice())?;
    let mut client = Client {
        headers: headers.pairs().map(|(name, value)| (name.to_owned(), value)).collect(),
        patience: target.request_timeout,
        forwarder: Forwarder::start(Arc::new(target)),
    };
    match (arguments.filename, arguments.dirname) {
        (Some(file), _) => client.send_file(&file).await,
        (_, Some(folder)) => client.send_folder(&folder).await,
        _ => client.send(tokio::io::stdin()).await,
    }
}

fn target(address: Option<(String, u16)>, check: &mut Check<'_>) -> Result<Target, Invalid> {
    let mut addresses = Vec::new();
    for name in check.names("hosts")? {
        let key = format!("hosts.{name}");
        let text: String = check.value(&key)?.unwrap_or_default();
        let parts = text.rsplit_once(':');
        let address = parts.and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
        addresses.push(address.ok_or_else(|| check.error(&key, "it must be HOST:PORT"))?);
    }
    if addresses.is_empty() {
        addresses.push(address.ok_or_else(|| check.error("hosts", "it or `--host` is needed"))?);
    }
    match check.value("client.type")?.unwrap_or(ClientType::Default) {
        ClientType::Default => addresses.truncate(1),
        ClientType::DefaultFailover => {}
        ClientType::DefaultLoadbalance => fastrand::shuffle(&mut addresses),
    }
    check.settings::<LinkSettings>()?.build(addresses, check)
}

struct Client {
    forwarder: Forwarder,
    headers: Vec<(String, String)>,
    /// How long a receiver that has answered before may hold events up.
    patience: Duration,
}

impl Client {
    async fn send_folder(&mut self, folder: &Path) -> Result<()> {
        let mut files = Vec::new();
        let entries = fs::read_dir(folder);
        for entry in entries.with_context(|| format!("cannot read {}", folder.display()))? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let name = name.to_string_lossy();
            if path.is_file() && !name.starts_with('.') && !name.ends_with(COMPLETED) {
                files.push((path.metadata()?.modified()?, path));
            }
        }
        files.sort();
        for (_, file) in files {
            let completed = file.with_added_extension(&COMPLETED[1..]);
            ensure!(!completed.exists(), "{} exists; rename the new file", completed.display());
            self.send_file(&file).await?;
            fs::rename(&file, completed)
                .with_context(|| format!("{} is sent, but cannot be renamed", file.display()))?;
        }
        Ok(())
    }

    async fn send_file(&mut self, path: &Path) -> Result<()> {
        let sent = async { self.send(tokio::fs::File::open(path).await?).await };
        sent.await.with_context(|| format!("cannot send {}", path.display()))
    }

    /// Ends once every line is confirmed.
    async fn send(&mut self, input: impl AsyncRead + Unpin) -> Result<()> {
        let mut lines = LineReader::new(input, LineFormat::new(LineFormat::LONGEST));
        while let Some(mut batch) = lines.next().await? {
            self.headers.iter().for_each(|(name, value)| batch.set_header(name, value));
            let earlier = self.forwarder.pushed();
            self.forwarder.push(batch);
            self.wait_for(earlier).await?;
        }
        self.wait_for(self.forwarder.pushed()).await
    }

    async fn wait_for(&self, count: u64) -> Result<()> {
        let (mut backoff, mut held_since) = (Backoff::default(), None);
        loop {
            let trouble = match self.forwarder.done(count).await {
                Err(trouble) => trouble,
                Ok(refused) => match refused.iter().next() {
                    Some((_, reason)) => bail!("a line is not sent: {reason}"),
                    None => return Ok(()),
                },
            };
            let held = held_since.get_or_insert_with(Instant::now).elapsed();
            ensure!(!trouble.is_unanswered && held < self.patience, trouble.text);
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}
