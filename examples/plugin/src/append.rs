use std::fs::File;
use std::io::Write;

use flumen_engine::anyhow::Context as _;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Outcome, Plugin, Sink, Writer};
use flumen_engine::{Batch, Context, Result, async_trait, blocking};

/// Appends each body to one file, as a line.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Append {
    /// The file. It is created if it is not there.
    path: String,
}

flumen_engine::register!(Append);

impl Plugin for Append {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["append"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Sink for Append {
    async fn open(&self, _: Context) -> Result<Box<dyn Writer>> {
        let file = File::options().create(true).append(true).open(&self.path);
        Ok(Box::new(Open(file.with_context(|| format!("cannot open {}", self.path))?)))
    }
}

struct Open(File);

#[async_trait]
impl Writer for Open {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let mut lines = Vec::new();
        batches.iter().for_each(|batch| batch.write_lines(&mut lines));
        blocking(|| self.0.write_all(&lines).and_then(|()| self.0.sync_data()))?;
        Ok(Outcome::stored())
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::{Sandbox, build, deliver};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_new_writer_goes_on_at_the_end_of_the_file() {
        let sandbox = Sandbox::default();
        let path = sandbox.path().join("all.log");
        let sink = build::<dyn Sink>(&format!("type = append\npath = {}", path.display())).unwrap();
        for body in ["one", "two"] {
            let mut writer = sink.open(sandbox.context("k1")).await.unwrap();
            let outcome = deliver(&mut *writer, Batch::from_bodies([body])).await.unwrap();
            assert!(outcome.refused.is_empty());
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), "one\ntwo\n");
    }
}
