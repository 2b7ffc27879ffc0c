//! The source's side of one connection.

use std::time::Duration;

use anyhow::{Context as _, Result};
use flumen_engine::flow::Receipt;
use flumen_net::listen::{Connection, Socket};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::Compression;
use super::call::{Reply, read_call};
use super::frame::{Message, MessageReader, TooLarge, put_message};
use super::handshake::{Greeter, Terms};
use crate::binary::Reader;

/// The most calls of one connection that wait for their answers.
const MOST_UNANSWERED: usize = 256;
/// How long a stopping source gives a sender to read its last answers.
const LINGER: Duration = Duration::from_millis(500);
/// Replies are a few bytes each.
const REPLY_COMPRESSION_LEVEL: u32 = 1;

pub struct Server {
    compression: Compression,
    call_limit: usize,
    greeter: Greeter,
}

/// What a message is owed.
struct Answer {
    serial: u32,
    handshake: Vec<u8>,
    result: Option<Result<Receipt, Reply>>,
}

/// What the messages so far have settled.
struct Dialogue<'a> {
    server: &'a Server,
    connection: &'a Connection,
    terms: Terms,
    has_failed: bool,
}

impl Server {
    pub fn new(compression: Compression, call_limit: usize) -> Self {
        Self { compression, call_limit, greeter: Greeter::default() }
    }

    /// Puts calls into the channels in their order, while earlier ones still wait for a sync.
    pub async fn serve(&self, socket: Socket, connection: &Connection) -> Result<()> {
        let stream = self.compression.wrap(socket, REPLY_COMPRESSION_LEVEL);
        let (input, output) = tokio::io::split(connection.secure(stream).await?);
        let share = (self.compression != Compression::None).then(|| connection.share.clone());
        let mut input = MessageReader::new(input, self.call_limit, share);
        let (owed, answers) = mpsc::channel(MOST_UNANSWERED);
        let dialogue = Dialogue { server: self, connection, terms: Terms::None, has_failed: false };
        let (read, answered) =
            tokio::join!(dialogue.run(&mut input, owed), answer(answers, output));
        if connection.intake.is_stopped() {
            // Closing with unread input would reset the connection, and could lose the answers.
            let drain = async {
                while input.skip().await {
                    connection.share.keep(0);
                }
            };
            _ = tokio::time::timeout(LINGER, drain).await;
        }
        match read {
            Err(error) if error.is::<TooLarge>() => {
                Err(error).context("raise `maxRequestSize`, or lower the sender's batch size")
            }
            read => read.and(answered),
        }
    }
}

impl Dialogue<'_> {
    async fn run(
        mut self,
        input: &mut MessageReader<impl AsyncRead + Unpin>,
        owed: mpsc::Sender<Answer>,
    ) -> Result<()> {
        loop {
            let message = tokio::select! {
                biased;
                () = self.connection.intake.stopped() => return Ok(()),
                () = owed.closed() => return Ok(()),
                message = input.read() => message?,
            };
            let answer = self.take(message).await?;
            self.connection.share.keep(0);
            _ = owed.send(answer).await;
        }
    }

    async fn take(&mut self, Message { serial, bytes }: Message) -> Result<Answer> {
        let (mut reader, mut handshake) = (Reader(&bytes), Vec::new());
        if self.terms == Terms::None {
            let Server { greeter, call_limit, .. } = self.server;
            let greeted = greeter.greet(&mut reader, *call_limit, &mut handshake);
            self.terms = greeted.context("the Avro handshake failed")?;
        }
        let Connection { intake, peer, .. } = self.connection;
        let report = |problem: &dyn std::fmt::Display| {
            intake.context().report(format_args!("a call from {peer} is refused: {problem:#}"));
        };
        let result = match self.terms {
            Terms::None => None,
            Terms::Pipelined if self.has_failed => Some(Err(Reply::Failed)),
            _ => match read_call(reader) {
                Ok(None) => None,
                Ok(Some(batch)) => {
                    drop(bytes);
                    let sent = intake.try_send(batch).await;
                    Some(sent.inspect_err(|cause| report(cause)).map_err(|_| Reply::Failed))
                }
                Err(error) => {
                    report(&error);
                    Some(Err(Reply::Error(format!("{error:#}"))))
                }
            },
        };
        self.has_failed |= matches!(result, Some(Err(_)));
        Ok(Answer { serial, handshake, result })
    }
}

async fn answer(
    mut answers: mpsc::Receiver<Answer>,
    mut output: impl AsyncWrite + Unpin,
) -> Result<()> {
    let mut out = Vec::new();
    while let Some(Answer { serial, handshake, result }) = answers.recv().await {
        out.clear();
        match result {
            None => put_message(&mut out, serial, &[&handshake]),
            Some(Err(reply)) => reply.put(&mut out, serial, &handshake),
            Some(Ok(receipt)) => {
                let reply = if receipt.await.is_ok() { Reply::Ok } else { Reply::Failed };
                reply.put(&mut out, serial, &handshake);
            }
        }
        output.write_all(&out).await?;
        output.flush().await?;
    }
    Ok(output.shutdown().await?)
}
