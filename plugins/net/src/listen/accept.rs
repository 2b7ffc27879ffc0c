use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use flumen_engine::plugin::{Intake, Task};
use flumen_engine::{Backoff, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::budget::Budget;
use super::{Connection, Listener, Socket};

const BACKLOG: u32 = 1024;
/// The system finds peers that went away without a word.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(300));

struct Acceptor<F> {
    listener: Listener,
    intake: Intake,
    budget: Arc<Budget>,
    serve: F,
    open: JoinSet<()>,
}

impl Listener {
    /// Binds the ports, and returns the source's task, which runs `serve` for each connection.
    ///
    /// An error from `serve` is logged with the peer's address, and ends only that connection. When
    /// the source stops, the ports close and the task waits for every `serve` to end. So each must
    /// watch [`Intake::stopped`], or use [`Socket::drained_at_stop`].
    pub async fn start<F, Served>(&self, intake: Intake, serve: F) -> Result<Task>
    where
        F: Fn(Socket, Connection) -> Served + Send + 'static,
        Served: Future<Output = Result<()>> + Send + 'static,
    {
        let ports = self.endpoints.bind(intake.context(), listen).await?;
        let budget = Budget::new(self.max_buffered_bytes, self.max_connections);
        let acceptor =
            Acceptor { listener: self.clone(), intake, budget, serve, open: JoinSet::new() };
        Ok(Box::pin(acceptor.run(ports)))
    }
}

fn listen(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
}

impl<F, Served> Acceptor<F>
where
    F: Fn(Socket, Connection) -> Served,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    async fn run(mut self, mut ports: Vec<TcpListener>) -> Result<()> {
        let (intake, limit) = (self.intake.clone(), self.listener.max_connections);
        let context = intake.context();
        let mut backoff = Backoff::default();
        loop {
            tokio::select! {
                biased;
                () = intake.stopped() => break,
                Some(ended) = self.open.join_next() => ended.unwrap_or_else(|panic| context.report(panic)),
                accepted = accept(&mut ports), if self.open.len() < limit => {
                    match accepted.and_then(|(stream, peer)| self.spawn(stream, peer)) {
                        Ok(()) => backoff.reset(),
                        Err(error) => {
                            context.report(format_args!("cannot accept a connection: {error}"));
                            tokio::time::sleep(backoff.next_delay()).await;
                        }
                    }
                    if self.open.len() == limit {
                        context.report(format_args!("{limit} connections are open, so further ones wait; see `maxConnections`"));
                    }
                }
            }
            context.metrics().set_gauge("open_connections", self.open.len() as u64);
        }
        // To their senders, connections that wait to be accepted are open, and may hold events.
        for port in ports {
            for stream in port.into_std()?.incoming().take(BACKLOG as usize).map_while(Result::ok) {
                stream.set_nonblocking(true)?;
                if let Ok(peer) = stream.peer_addr() {
                    self.spawn(TcpStream::from_std(stream)?, peer)?;
                }
            }
        }
        while self.open.join_next().await.is_some() {}
        context.metrics().set_gauge("open_connections", 0);
        Ok(())
    }

    fn spawn(&mut self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        let peer = super::canonical(peer);
        let connection = Connection {
            peer,
            port: stream.local_addr()?.port(),
            intake: self.intake.clone(),
            share: self.budget.share(),
            tls: self.listener.tls.clone(),
        };
        let socket = Socket::new(stream, connection.share.clone(), self.listener.idle_timeout);
        let (served, context) = ((self.serve)(socket, connection), self.intake.context().clone());
        self.open.spawn(async move {
            if let Some(error) = served.await.err().filter(|error| !is_hang_up(error)) {
                context.report(format_args!("the connection from {peer}: {error:#}"));
            }
        });
        Ok(())
    }
}

async fn accept(ports: &mut [TcpListener]) -> io::Result<(TcpStream, SocketAddr)> {
    // A busy port must not starve the others.
    ports.rotate_left(1);
    std::future::poll_fn(|context| {
        let mut polls = ports.iter().map(|port| port.poll_accept(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}

/// Senders and health checks go away abruptly all the time.
fn is_hang_up(error: &anyhow::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof};
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|error| {
        matches!(
            error.kind(),
            BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof
        )
    })
}
