use std::path::PathBuf;

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Commit, Outcome, Plugin, Sink, Writer};
use flumen_engine::{Batch, Context, Event, Result, async_trait, blocking};
use schemars::JsonSchema;
use serde::Deserialize;

use super::copies::Copies;
use super::piece::Piece;

/// Keeps byte-identical copies of the logs that a `mysql_binlog` source with `format = raw` sends.
///
/// What arrives twice is written once. Where bytes are missing, it stops and names them.
#[derive(Deserialize, JsonSchema)]
struct BinlogMirror {
    /// The folder for the copies of one server's logs. Nothing is written outside it.
    directory: PathBuf,
}

flumen_engine::register!(BinlogMirror);

impl Plugin for BinlogMirror {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["binlog_mirror"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let directory = std::path::absolute(&self.directory)
            .map_err(|error| check.error("directory", error))?;
        if let Some(other) = check.claim(format!("mirror {}", directory.display())) {
            return Err(check.error("directory", format_args!("{other} has the same folder")));
        }
        Ok(Box::new(Self { directory }))
    }
}

#[async_trait]
impl Sink for BinlogMirror {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(blocking(|| Copies::open(self.directory.clone(), context))?))
    }

    fn sample_path(&self) -> Option<PathBuf> {
        Some(self.directory.join("bin.000001"))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        Some(self.directory.join(Piece::read(event).ok()?.file).display().to_string())
    }
}

#[async_trait]
impl Writer for Copies {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        blocking(|| {
            let mut outcome = Outcome::stored();
            for batch in &batches {
                for (index, event) in batch.events().enumerate() {
                    match Piece::read(event) {
                        Ok(piece) => self.put(piece)?,
                        Err(error) => {
                            outcome.refused.push(batch.select([index]), error.to_string())
                        }
                    }
                }
            }
            Ok(outcome)
        })
    }

    fn commit(&mut self) -> Commit {
        let file = self.take_unsynced();
        Box::pin(async move {
            blocking(|| file.map(|file| file.sync()).transpose())?;
            Ok(Outcome::stored())
        })
    }
}
