use std::pin::pin;
use std::time::Duration;

use flumen_engine::config::{ByteSize, Check, Invalid, yes};
use flumen_engine::flow::Progress;
use flumen_engine::lines::{CONTINUES_HEADER, Charset, LineFormat, LineReader};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Batch, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use crate::listen::{Address, Connection, Listener, ListenerSettings, Socket};

const MOST_ANSWERS_AT_ONCE: u64 = 4096;
/// How long a stop waits for a sender to take its answers.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(1);

/// Listens on a TCP port and makes an event of each line.
///
/// Each line is answered with `OK` once the channels have it. While one is full, senders wait.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Settings {
    #[serde(rename = "+address")]
    address: Address,
    /// The most bytes in one event. A longer line is split, and all parts but the last get the
    /// header `flumen.continues`.
    #[serde(default = "ByteSize::mib::<1>")]
    max_line_length: ByteSize,
    /// Whether each line is answered.
    #[serde(default = "yes")]
    ack_every_event: bool,
    /// The charset that senders use. Bodies are UTF-8.
    #[serde(default)]
    encoding: Charset,
    #[serde(rename = "+listener")]
    listener: ListenerSettings,
}

flumen_engine::register!(Settings);

struct Netcat {
    listener: Listener,
    format: LineFormat,
    answers: bool,
}

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["netcat", "org.apache.flume.source.NetcatSource"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let longest = usize::try_from(self.max_line_length.0).unwrap_or(usize::MAX);
        Ok(Box::new(Netcat {
            listener: self.listener.build(self.address, check)?,
            format: LineFormat { charset: self.encoding, ..LineFormat::new(longest) },
            answers: self.ack_every_event,
        }))
    }
}

#[async_trait]
impl Source for Netcat {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let (format, answers) = (self.format.clone(), self.answers);
        let serve = move |socket, connection| serve(socket, connection, format.clone(), answers);
        self.listener.start(intake, serve).await
    }
}

/// Reading never waits for the answers, since many senders do not read them.
async fn serve(
    socket: Socket,
    connection: Connection,
    format: LineFormat,
    answers: bool,
) -> Result<()> {
    let stream = connection.secure(socket.drained_at_stop(&connection)).await?;
    let (input, output) = tokio::io::split(stream);
    let (stored, to_answer) = watch::channel(0);
    let mut answering = pin!(answer(output, to_answer, answers));
    let mut reading = pin!(read(LineReader::new(input, format), &connection, stored));
    let give_up = async {
        connection.intake.stopped().await;
        tokio::time::sleep(LAST_ANSWERS_TIMEOUT).await;
    };
    tokio::select! {
        _ = &mut answering => reading.await,
        result = &mut reading => tokio::select! {
            _ = answering => result,
            () = give_up => result,
        },
    }
}

/// Sends all lines on, and keeps in `stored` how many of them the channels have.
async fn read(
    mut lines: LineReader<impl AsyncRead + Unpin>,
    connection: &Connection,
    stored: watch::Sender<u64>,
) -> Result<()> {
    let (mut progress, mut count) = (Progress::default(), 0);
    let ending = loop {
        tokio::select! {
                   biased;
                   reached = progress.next() => {
        stored.send_replace(reached?);
        }
                   batch = lines.next() => match batch {
                       Ok(Some(batch)) => {
                           count += whole_lines(&batch);
                           progress.push(connection.intake.send(batch).await?, count);
                           connection.share.keep(lines.pending_bytes());
                       }
                       ending => break ending,
                   },
               }
    };
    // The connection broke within a line.
    if let Some(mut part) = lines.flush() {
        part.set_header(CONTINUES_HEADER, "true");
        connection.intake.send(part).await?;
    }
    while !progress.is_empty() {
        stored.send_replace(progress.next().await?);
    }
    Ok(ending.map(drop)?)
}

fn whole_lines(batch: &Batch) -> u64 {
    if batch.has_uniform_headers() {
        return batch.len() as u64;
    }
    batch.events().filter(|event| event.header(CONTINUES_HEADER).is_none()).count() as u64
}

/// Answers until reading has ended, and then closes.
async fn answer(
    mut output: impl AsyncWrite + Unpin,
    mut stored: watch::Receiver<u64>,
    is_on: bool,
) -> std::io::Result<()> {
    let mut answered = 0;
    while let Ok(due) =
        stored.wait_for(|count| is_on && *count > answered).await.map(|count| *count)
    {
        let count = (due - answered).min(MOST_ANSWERS_AT_ONCE);
        output.write_all(&b"OK\n".repeat(count as usize)).await?;
        output.flush().await?;
        answered += count;
    }
    output.shutdown().await
}
