use std::fmt::{self, Display, Write};

use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::lines::OneLine;
use flumen_engine::plugin::{Outcome, Plugin, Sink, Writer};
use flumen_engine::{Batch, Context, Event, Result, async_trait, blocking};
use schemars::JsonSchema;
use serde::Deserialize;

const BYTES_PER_ROW: usize = 16;

/// Writes each event's headers and the start of its body to the agent's log, at the level `info`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Logger {
    /// How much of each body to show.
    #[serde(default = "one_row")]
    max_bytes_to_log: ByteSize,
}

fn one_row() -> ByteSize {
    ByteSize(BYTES_PER_ROW as u64)
}

flumen_engine::register!(Logger);

impl Plugin for Logger {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["logger", "org.apache.flume.sink.LoggerSink"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Sink for Logger {
    async fn open(&self, _: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Writer for Logger {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let most_bytes = self.max_bytes_to_log.0 as usize;
        // Whoever reads the log may be slow.
        blocking(|| {
            for event in batches.iter().flat_map(Batch::events) {
                tracing::info!("{}", Dump { event, most_bytes });
            }
        });
        Ok(Outcome::stored())
    }
}

/// An event as Flume logs it. The only line breaks are those before the offsets of further rows.
struct Dump<'a> {
    event: Event<'a>,
    most_bytes: usize,
}

impl Display for Dump<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Event: { headers:{")?;
        for (index, (name, value)) in self.event.headers().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(out, "{separator}{}={}", OneLine(name), OneLine(value))?;
        }
        out.write_str("} body:")?;
        let body = self.event.body();
        let shown = &body[..body.len().min(self.most_bytes)];
        for (index, row) in shown.chunks(BYTES_PER_ROW).enumerate() {
            if index > 0 {
                write!(out, "\n{:08X}", index * BYTES_PER_ROW)?;
            }
            row.iter().try_for_each(|byte| write!(out, " {byte:02X}"))?;
            write!(out, "{:1$}", "", 3 * (BYTES_PER_ROW - row.len()) + 1)?;
            for &byte in row {
                out.write_char(if matches!(byte, b' '..=b'~') { byte.into() } else { '.' })?;
            }
        }
        out.write_str(" }")
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::BatchBuilder;

    use super::*;

    fn dump(headers: &[(&str, &str)], body: &str, most_bytes: usize) -> String {
        let mut builder = BatchBuilder::default();
        let mut event = builder.push(body.as_bytes());
        headers.iter().for_each(|(name, value)| _ = event.header(name, value));
        Dump { event: builder.finish().event(0), most_bytes }.to_string()
    }

    #[test]
    fn lines_are_those_of_flume() {
        assert_eq!(
            dump(&[("host", "web1"), ("file", "é")], "two\nlines", 16),
            "Event: { headers:{host=web1, file=é} body: 74 77 6F 0A 6C 69 6E 65 73                      two.lines }"
        );
        assert_eq!(
            dump(&[], "café, a body longer than sixteen bytes", 16),
            "Event: { headers:{} body: 63 61 66 C3 A9 2C 20 61 20 62 6F 64 79 20 6C 6F caf.., a body lo }"
        );
        assert_eq!(dump(&[], "", 16), "Event: { headers:{} body: }");
        let second_row = format!("abcdef\n00000010 21{}! }}", " ".repeat(46));
        assert!(dump(&[], "0123456789abcdef!", 100).ends_with(&second_row));
    }

    #[test]
    fn headers_cannot_forge_a_line() {
        assert_eq!(
            dump(&[("a\r", "\n ERROR \x1b[2J\u{2028}")], "", 16),
            r"Event: { headers:{a\r=\n ERROR \u{1b}[2J\u{2028}} body: }"
        );
    }
}
