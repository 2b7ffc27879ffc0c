//! Serving an agent on its socket and its port.

mod access;
mod page;
mod routes;
mod tap;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use flumen_engine::Backoff;
use flumen_engine::cli::Serve;
use flumen_engine::runtime::Observer;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;

pub use access::TOKEN_VARIABLE;
use access::{Access, Gate};
use routes::Site;
pub use tap::{Line, MOST_RATE};

use crate::history::{self, History};
use crate::socket;
use crate::status::host_name;

/// Further connections wait, so that monitoring cannot use up the agent's files or memory.
const MOST_CONNECTIONS: usize = 256;
/// How long a connection may take to send its next request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_REQUEST: usize = 32 << 10;

/// `PORT` and `:PORT` are on loopback.
pub fn with_host(address: &str) -> String {
    match address.strip_prefix(':').unwrap_or(address) {
        port if port.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{}:{port}", Ipv4Addr::LOCALHOST)
        }
        _ => address.to_owned(),
    }
}

pub fn bind(address: Option<&str>) -> Result<Serve> {
    let port = address.map(|address| {
        listen(address).with_context(|| format!("cannot open the monitoring port at `{address}`"))
    });
    let port = port.transpose()?;
    Ok(Box::new(|observer, state_dir| Box::new(start(port, observer, state_dir))))
}

fn listen(address: &str) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = std::net::TcpListener::bind(with_host(address))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    Ok((TcpListener::from_std(listener)?, address))
}

/// Nothing that fails here is worth stopping the flows for.
fn start(
    port: Option<(TcpListener, SocketAddr)>,
    observer: Observer,
    state_dir: &Path,
) -> impl Send + use<> {
    let page = port.as_ref().map(|(_, address)| match address.ip().is_unspecified() {
        true => format!("http://{}:{}/", host_name(), address.port()),
        false => format!("http://{address}/"),
    });
    let site = Arc::new(Site { observer, page, history: Mutex::new(History::default()) });
    let mut tasks = JoinSet::new();
    if let (Some((listener, address)), Some(page)) = (port, &site.page) {
        let gate = Gate::new(address, state_dir);
        tracing::info!("monitoring is at {page}; {gate}");
        tasks.spawn(serve_port(listener, Arc::new(gate), site.clone()));
        tasks.spawn(keep_history(site.clone()));
    }
    let bound = socket::listen(state_dir).map(|(listener, bound)| {
        tasks.spawn(serve_socket(listener, site));
        bound
    });
    if let Err(error) = &bound {
        let folder = state_dir.display();
        tracing::warn!("`flumen status` needs --monitor, since {folder} takes no socket: {error}");
    }
    (tasks, bound)
}

async fn keep_history(site: Arc<Site>) {
    loop {
        tokio::time::sleep(history::STEP).await;
        let status = site.status();
        site.history.lock().record(&status);
    }
}

async fn serve_port(listener: TcpListener, gate: Arc<Gate>, site: Arc<Site>) {
    let (listener, gate, site) = (&listener, &gate, &site);
    accept_all(|| async move {
        let ((stream, _), gate) = (listener.accept().await?, gate.clone());
        stream.set_nodelay(true)?;
        Ok(converse(stream, site.clone(), move |headers| gate.admit(headers)))
    })
    .await;
}

async fn serve_socket(listener: UnixListener, site: Arc<Site>) {
    let (listener, site) = (&listener, &site);
    accept_all(|| async move {
        let (stream, _) = listener.accept().await?;
        let access = if socket::is_owner(&stream) { Access::Full } else { Access::None };
        Ok(converse(stream, site.clone(), move |_| access))
    })
    .await;
}

async fn accept_all<Accepted, Served>(accept: impl Fn() -> Accepted)
where
    Accepted: Future<Output = io::Result<Served>>,
    Served: Future<Output = ()> + Send + 'static,
{
    let (mut open, mut backoff) = (JoinSet::new(), Backoff::default());
    loop {
        tokio::select! {
            Some(_) = open.join_next() => {}
            accepted = accept(), if open.len() < MOST_CONNECTIONS => match accepted {
                Ok(served) => {
                    open.spawn(served);
                    backoff.reset();
                }
                Err(_) => tokio::time::sleep(backoff.next_delay()).await,
            },
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    site: Arc<Site>,
    admit: impl Fn(&hyper::HeaderMap) -> Access + Send + Sync + 'static,
) {
    let service = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let (request, _) = request.into_parts();
        std::future::ready(Ok::<_, Infallible>(site.answer(&request, admit(&request.headers))))
    });
    // A client that breaks off or talks nonsense is no problem of the agent's.
    _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(LARGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
