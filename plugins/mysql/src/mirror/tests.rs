use std::fs;

use flumen_engine::plugin::Sink;
use flumen_engine::testkit::{LossyDisk, Sandbox, build, deliver};
use flumen_engine::{Batch, BatchBuilder};

use super::logs::{Logs, Place};
use super::{FLAG, FLAG_AT};
use crate::binlog::frame::MAGIC;

/// A server's folder, and the pieces that have been read from it.
struct Server {
    sandbox: Sandbox,
    logs: Logs,
    pieces: Vec<Batch>,
}

impl Server {
    fn new() -> Self {
        let sandbox = Sandbox::default();
        let first = Place::at_head_of(name(1));
        let logs = Logs::new(sandbox.path().to_owned(), first, sandbox.context("logs"));
        Self { sandbox, logs, pieces: Vec::new() }
    }

    /// Gives a log a length and a flag, and reads what is new.
    fn set(&mut self, number: u64, length: usize, is_in_use: bool) {
        let mut rng = fastrand::Rng::with_seed(number);
        let mut bytes: Vec<u8> = MAGIC
            .iter()
            .copied()
            .chain(std::iter::repeat_with(|| rng.u8(..)))
            .take(length)
            .collect();
        bytes[FLAG_AT] = if is_in_use { FLAG } else { 0 };
        fs::write(self.sandbox.path().join(name(number)), bytes).unwrap();
        self.read().unwrap();
    }

    fn read(&mut self) -> anyhow::Result<()> {
        loop {
            let mut batch = BatchBuilder::default();
            self.logs.read(&mut batch)?;
            if batch.is_empty() {
                return Ok(());
            }
            self.pieces.push(batch.finish());
        }
    }

    /// Logs that end in each way that a server ends them.
    fn with_history() -> Self {
        let mut server = Self::new();
        #[rustfmt::skip]
        let history = [
            (1, 100, true), (1, 900, true), (1, 950, false),
            (2, 200, true), (2, 500, true), (2, 800, true), (2, 300, false),
            (3, 400, true), (4, 150, true), (3, 400, false), (4, 700, true),
            (5, 100, true), (5, 600, true),
        ];
        history
            .into_iter()
            .for_each(|(number, length, is_in_use)| server.set(number, length, is_in_use));
        server
    }

    fn sink(&self) -> Box<dyn Sink> {
        build(&format!(
            "type = binlog_mirror\ndirectory = {}/copies",
            self.sandbox.path().display()
        ))
        .unwrap()
    }

    async fn deliver(&self, pieces: &[Batch]) -> anyhow::Result<()> {
        let mut writer = self.sink().open(self.sandbox.context("mirror")).await?;
        for piece in pieces {
            assert!(deliver(writer.as_mut(), piece.clone()).await?.refused.is_empty());
        }
        Ok(())
    }

    #[track_caller]
    fn assert_mirrored(&self) {
        for name in (1..=5).map(name) {
            let copy =
                self.sandbox.options.storage.read(&self.sandbox.path().join("copies").join(&name));
            assert_eq!(copy.unwrap(), fs::read(self.sandbox.path().join(&name)).ok(), "{name}");
        }
    }
}

fn name(number: u64) -> String {
    format!("bin.{number:06}")
}

#[tokio::test]
async fn copies_are_identical_after_power_cuts_and_repeats() {
    let mut server = Server::with_history();
    for seed in 0..300 {
        let (disk, mut rng, mut stored) = (LossyDisk::new(seed), fastrand::Rng::with_seed(seed), 0);
        while stored < server.pieces.len() {
            server.sandbox.set_storage(disk.boot());
            disk.die_after(rng.u64(1..25));
            let run = async {
                let mut writer = server.sink().open(server.sandbox.context("mirror")).await?;
                let mut next = rng.usize(stored.saturating_sub(4)..=stored);
                while next < server.pieces.len() {
                    let end = server.pieces.len().min(next + rng.usize(1..4));
                    _ = writer.write(server.pieces[next..end].to_vec()).await?;
                    _ = writer.commit().await?;
                    (next, stored) = (end, stored.max(end));
                }
                anyhow::Ok(())
            };
            if let Err(error) = run.await {
                assert!(disk.has_died(), "seed {seed}: {error:#}");
            }
            disk.cut_power();
        }
        server.sandbox.set_storage(disk.boot());
        server.assert_mirrored();
    }
}

#[tokio::test]
async fn a_lost_piece_stops_the_mirror_until_its_log_is_copied_in() {
    let server = Server::with_history();
    let copies = server.sandbox.path().join("copies");
    // The first piece, one inside a log, the end of a log, a whole log, and the end of one in use.
    for (lost, log) in [(0..1, 1), (1..2, 1), (2..3, 1), (3..7, 2), (10..11, 4)] {
        _ = fs::remove_dir_all(&copies);
        server.deliver(&server.pieces[..lost.start]).await.unwrap();
        let error = server.deliver(&server.pieces[lost.end..]).await.unwrap_err().to_string();
        assert!(error.contains(&format!("a hole: {}", name(log))), "{lost:?}: {error}");
        fs::copy(server.sandbox.path().join(name(log)), copies.join(name(log))).unwrap();
        server.deliver(&server.pieces[lost.end..]).await.unwrap();
        server.assert_mirrored();
    }
}

#[tokio::test]
async fn nothing_is_written_outside_the_folder_or_over_another_log() {
    let server = Server::with_history();
    let (root, first) = (server.sandbox.path(), &server.pieces[0]);
    let mut writer = server.sink().open(server.sandbox.context("mirror")).await.unwrap();
    let outside = root.join("out.000001").display().to_string();
    for (header, value) in [
        ("file", "../out.000001"),
        ("file", &outside),
        ("file", "notes.txt"),
        ("offset", "-1"),
        ("binlog", "2"),
    ] {
        let mut stray = first.clone();
        stray.set_header(header, value);
        assert_eq!(deliver(writer.as_mut(), stray).await.unwrap().refused.len(), 1, "{value}");
    }
    let copy = root.join("copies").join(name(1));
    std::os::unix::fs::symlink(&outside, &copy).unwrap();
    assert!(
        deliver(writer.as_mut(), first.clone())
            .await
            .unwrap_err()
            .to_string()
            .contains("is a link")
    );
    assert!(!fs::exists(outside).unwrap());
    fs::remove_file(&copy).unwrap();
    fs::copy(root.join(name(5)), &copy).unwrap();
    assert!(
        deliver(writer.as_mut(), first.clone()).await.unwrap_err().to_string().contains("differs")
    );
    assert_eq!(fs::read(copy).unwrap(), fs::read(root.join(name(5))).unwrap());
}

#[test]
fn a_purged_or_replaced_log_stops_the_sender() {
    let mut server = Server::new();
    let path = |number| server.sandbox.path().join(name(number));
    let (first, third) = (path(1), path(3));
    server.set(1, 100, false);
    fs::copy(&first, &third).unwrap();
    assert!(server.read().unwrap_err().to_string().contains("bin.000002 was purged"));
    fs::rename(third, first).unwrap();
    assert!(format!("{:#}", server.read().unwrap_err()).contains("were the logs reset?"));
}
