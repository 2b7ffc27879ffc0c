use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::{Connection, Share};

const SILENCE_WHEN_SHORT: Duration = Duration::from_secs(30);
/// More than the system buffers for one connection, so only a sender that never pauses meets it.
const MOST_READ_AFTER_STOP: usize = 12 << 20;

/// An accepted TCP connection under its source's limits on memory and idle time.
pub struct Socket {
    stream: TcpStream,
    share: Share,
    idle_timeout: Option<Duration>,
    reading: Silence,
    writing: Silence,
    stop: Option<Fuse<BoxFuture<'static, ()>>>,
    left_after_stop: usize,
}

/// The time for which one direction has waited for the peer.
struct Silence {
    timer: Pin<Box<Sleep>>,
    is_running: bool,
}

/// The error with which a connection ends because its source stops. It is not logged.
pub(super) fn stopping() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the source is stopping")
}

impl Socket {
    pub(super) fn new(stream: TcpStream, share: Share, idle_timeout: Option<Duration>) -> Self {
        let silence =
            || Silence { timer: Box::pin(tokio::time::sleep(Duration::ZERO)), is_running: false };
        Self {
            stream,
            share,
            idle_timeout,
            reading: silence(),
            writing: silence(),
            stop: None,
            left_after_stop: MOST_READ_AFTER_STOP,
        }
    }

    /// For senders that do not send again: once the source stops, reads give what the system has
    /// already received, and then fail with `ConnectionAborted`.
    pub fn drained_at_stop(self, connection: &Connection) -> Self {
        let intake = connection.intake.clone();
        Self { stop: Some(async move { intake.stopped().await }.boxed().fuse()), ..self }
    }

    fn is_stopped(&mut self, context: &mut Context<'_>) -> bool {
        self.stop
            .as_mut()
            .is_some_and(|stop| stop.is_terminated() || stop.poll_unpin(context).is_ready())
    }

    /// It asks the system itself, since the runtime may not yet have heard of the last bytes.
    fn read_received(&mut self, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
        if self.left_after_stop == 0 {
            return Err(stopping());
        }
        let count = match (&*SockRef::from(&self.stream)).read(buffer.initialize_unfilled()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(stopping()),
            count => count?,
        };
        self.left_after_stop = self.left_after_stop.saturating_sub(count);
        buffer.advance(count);
        Ok(())
    }

    fn poll_read_now(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.is_stopped(context) {
            return Poll::Ready(self.read_received(buffer));
        }
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.reading.limit(read, self.idle_timeout, &self.share, context)
    }
}

impl Silence {
    fn limit<T>(
        &mut self,
        progress: Poll<io::Result<T>>,
        timeout: Option<Duration>,
        share: &Share,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if progress.is_ready() {
            self.is_running = false;
            return progress;
        }
        loop {
            if !std::mem::replace(&mut self.is_running, true) {
                self.timer.as_mut().reset(Instant::now() + timeout.unwrap_or(SILENCE_WHEN_SHORT));
            }
            ready!(self.timer.poll_unpin(context));
            // A sender with no acknowledgements loses what it next writes to a closed connection.
            if timeout.is_some() || share.is_in_the_way() {
                let problem = "it was silent for too long, and is closed";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, problem)));
            }
            self.is_running = false;
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let allowed = ready!(self.share.poll_allowance(context));
        let before = buffer.filled().len();
        if allowed >= buffer.remaining() {
            ready!(self.poll_read_now(context, buffer))?;
        } else {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(allowed));
            ready!(self.poll_read_now(context, &mut part))?;
            let count = part.filled().len();
            buffer.advance(count);
        }
        self.share.add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, share, idle_timeout, reading, writing, .. } = self.get_mut();
        let written = Pin::new(stream).poll_write_vectored(context, slices);
        // The peer was silent because it waited for this answer.
        reading.is_running &= written.is_pending();
        writing.limit(written, *idle_timeout, share, context)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
