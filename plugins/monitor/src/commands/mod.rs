//! `flumen status` and `flumen tap`, and how they find an agent.

mod status;
mod tap;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use flumen_engine::cli::state_home;
use flumen_engine::lines::OneLine;
use flumen_engine::storage::{Disk, Storage};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::server::{TOKEN_VARIABLE, with_host};
use crate::socket;
use crate::status::Status;

/// Where the packaged service keeps its state.
const SERVICE_HOME: &str = "/var/lib/flumen";
const PATIENCE: Duration = Duration::from_secs(10);

/// Which agents a command is about. By default it is all that the user runs on this machine.
#[derive(clap::Args)]
struct Choice {
    /// Only the agent of this name
    #[arg(short, long)]
    name: Option<String>,
    /// The agent that was started with this --state-dir
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The agent with this monitoring port. Its token is read from FLUMEN_MONITOR_TOKEN
    #[arg(long, value_name = "ADDRESS", conflicts_with = "state_dir")]
    monitor: Option<String>,
}

enum Agent {
    Local(PathBuf),
    Remote(String),
}

fn run(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

impl Choice {
    /// At least one agent, each with its status.
    async fn agents(&self) -> Result<Vec<(Agent, Status)>> {
        let stated = self.state_dir.clone().map(Agent::Local).or_else(|| {
            let address = self.monitor.as_deref()?.trim_start_matches("http://");
            Some(Agent::Remote(with_host(address.trim_end_matches('/'))))
        });
        let mut found = Vec::new();
        if let Some(agent) = stated {
            let status = agent.status().await?;
            found.push((agent, status));
        } else {
            for home in state_home().into_iter().chain([SERVICE_HOME.into()]) {
                if !found.iter().any(|(_, status)| self.wants(status)) {
                    found.extend(running_in(&home).await?);
                }
            }
        }
        let names = Vec::from_iter(found.iter().map(|(_, status)| status.agent.clone()));
        ensure!(
            !names.is_empty(),
            "none of your agents is running; for one with a --state-dir, give the same here"
        );
        found.retain(|(_, status)| self.wants(status));
        ensure!(!found.is_empty(), "no agent of that name is running, only {}", names.join(", "));
        Ok(found)
    }

    fn wants(&self, status: &Status) -> bool {
        self.name.as_ref().is_none_or(|name| *name == status.agent)
    }
}

/// The agents whose state is in `home` or in a folder of it.
async fn running_in(home: &Path) -> Result<Vec<(Agent, Status)>> {
    let listed = Disk.list(home);
    let mut folders = listed.context("none of your own agents is running; try sudo")?;
    folders.sort();
    let mut found = Vec::new();
    for folder in std::iter::once(home.to_owned()).chain(folders) {
        // The socket of an agent that was killed stays, and refuses connections.
        if socket::connect(&folder).await.is_ok() {
            let agent = Agent::Local(folder);
            let status = agent.status().await?;
            found.push((agent, status));
        }
    }
    Ok(found)
}

impl Agent {
    async fn status(&self) -> Result<Status> {
        let body = self.get("/api/status").await?.collect().await?.to_bytes();
        serde_json::from_slice(&body).context("the answer is not that of this version of flumen")
    }

    /// The body of the answer, which must be a success.
    async fn get(&self, path: &str) -> Result<Incoming> {
        let asked = tokio::time::timeout(PATIENCE, self.ask(path)).await;
        let answer = asked.with_context(|| format!("the agent {self} does not answer"))??;
        match answer.status() {
            StatusCode::OK => Ok(answer.into_body()),
            StatusCode::UNAUTHORIZED => {
                bail!("the agent {self} needs its token in {TOKEN_VARIABLE}")
            }
            status => {
                let body = answer.into_body().collect().await?.to_bytes();
                let reason = String::from_utf8_lossy(&body[..body.len().min(300)]);
                bail!("the agent {self} answers {status}: {}", OneLine(reason.trim()))
            }
        }
    }

    async fn ask(&self, path: &str) -> Result<hyper::Response<Incoming>> {
        let absent = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                anyhow::anyhow!("no agent is running {self}")
            }
            _ => anyhow::anyhow!("cannot reach the agent {self}: {error}"),
        };
        let mut request = Request::get(path);
        match self {
            Self::Local(folder) => {
                let stream = socket::connect(folder).await.map_err(absent)?;
                send(stream, request.header(HOST, "localhost")).await
            }
            Self::Remote(address) => {
                if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
                    request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
                }
                let stream = TcpStream::connect(address).await.map_err(absent)?;
                send(stream, request.header(HOST, address)).await
            }
        }
    }
}

impl std::fmt::Display for Agent {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(folder) => write!(out, "with --state-dir {}", folder.display()),
            Self::Remote(address) => write!(out, "at {address}"),
        }
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: hyper::http::request::Builder,
) -> Result<hyper::Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request.body(Empty::<Bytes>::new())?).await?)
}
