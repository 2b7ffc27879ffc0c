//! `compression-type = deflate`: one zlib stream in each direction for the whole connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::{Decompress, FlushDecompress, Status};
use flumen_net::{Duplex, Stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};

/// The most that is compressed or inflated in one step.
const STEP: usize = 64 << 10;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Deflate,
}

impl Compression {
    pub fn wrap(self, stream: impl Duplex, level: u32) -> Stream {
        match self {
            Self::None => Box::new(stream),
            Self::Deflate => Box::new(Deflated {
                stream: BufReader::new(stream),
                inflater: Decompress::new(true),
                deflater: flate2::write::ZlibEncoder::new(
                    Vec::new(),
                    flate2::Compression::new(level),
                ),
                is_flushed: true,
            }),
        }
    }
}

struct Deflated<S> {
    stream: BufReader<S>,
    inflater: Decompress,
    /// It holds the compressed bytes that are not yet sent.
    deflater: flate2::write::ZlibEncoder<Vec<u8>>,
    is_flushed: bool,
}

impl<S: Duplex> Deflated<S> {
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = self.deflater.get_mut();
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(unsent.drain(..count)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Duplex> AsyncRead for Deflated<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, inflater, .. } = self.get_mut();
        // The inflater may have output left when it has no input, so it is asked before the socket.
        loop {
            let (taken, given) = (inflater.total_in(), inflater.total_out());
            let output = buffer.initialize_unfilled_to(buffer.remaining().min(STEP));
            let status =
                inflater.decompress(stream.buffer(), output, FlushDecompress::None).map_err(
                    |_| io::Error::other("the other end does not use `compression-type = deflate`"),
                )?;
            Pin::new(&mut *stream).consume((inflater.total_in() - taken) as usize);
            buffer.advance((inflater.total_out() - given) as usize);
            if inflater.total_out() > given
                || status == Status::StreamEnd
                || buffer.remaining() == 0
                || ready!(Pin::new(&mut *stream).poll_fill_buf(context))?.is_empty()
            {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl<S: Duplex> AsyncWrite for Deflated<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context))?;
        self.is_flushed = false;
        Poll::Ready(io::Write::write(&mut self.deflater, &bytes[..bytes.len().min(STEP)]))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_flushed, true) {
            io::Write::flush(&mut self.deflater)?;
        }
        self.poll_send(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deflater.try_finish()?;
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
