//! The whole agent over a disk that drops and tears unsynced writes, dying at seeded places.

use std::io::Read;
use std::path::Path;

use flumen_engine::runtime::{Agent, Options};
use flumen_engine::testkit::{LossyDisk, Sandbox};

use super::*;
use crate::support::{numbered, text};

const LIVES: usize = 10;
const TAILDIR: &str =
    "type: taildir, filegroups.f: '${dir}/in/.*', positionFile: '${dir}/positions.json'";
const SPOOLDIR: &str = "type: spooldir, spoolDir: '${dir}/in'";

/// Runs one pass, or until the disk says that the process has died.
fn live(sandbox: &Sandbox, config: &str, disk: &LossyDisk) -> Result<(), String> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let pass = async {
        let options = Options { once: true, ..sandbox.options.clone() };
        let agent = Agent::start(sandbox.plan(config), options)
            .await
            .map_err(|error| format!("{error:#}"))?;
        agent.finished().await;
        let summary = agent.shutdown().await;
        if summary.has_failed { Err("the pass failed".to_owned()) } else { Ok(()) }
    };
    let death = async {
        while !disk.has_died() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    };
    let result = runtime.unwrap().block_on(async {
        tokio::select! {
            result = pass => result,
            result = death => result,
            () = tokio::time::sleep(Duration::from_secs(60)) => Err("the pass never ended".to_owned()),
        }
    });
    result.or_else(|error| if disk.has_died() { Ok(()) } else { Err(error) })
}

/// The lines of all files in `folder`, which must be closed, whole and not empty.
fn output(disk: &LossyDisk, folder: &Path) -> Result<Vec<String>, String> {
    let mut files = Vec::from_iter(disk.files(folder));
    files.sort_by_key(|(path, _)| (path.as_os_str().len(), path.clone()));
    let mut lines = Vec::new();
    for (path, bytes) in files {
        let mut text = String::new();
        let read = match path.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_string(&mut text),
            Some("log") => (&bytes[..]).read_to_string(&mut text),
            _ => return Err(format!("{} was left behind", path.display())),
        };
        if read.is_err() || !text.ends_with('\n') {
            return Err(format!("{} is torn or empty", path.display()));
        }
        lines.extend(text.lines().map(str::to_owned));
    }
    Ok(lines)
}

fn run_model(seed: u64, source: &str, skipped_sync: Option<&str>) -> Result<(), String> {
    let naming = "sink.pathManager: DAILY, sink.pathManager.extension: log, sink.inUseSuffix: .tmp, sink.rollCount: 70";
    let config = format!(
        "a1:
          sources.r1: {{channels: [fast, durable], {source}, interceptors.i: {{type: regex_filter, regex: '7$', excludeEvents: true}}}}
          channels: {{fast.type: memory, durable: {{type: file, maxFileSize: 2kB}}}}
          sinks.k1: {{type: file_roll, channel: fast, sink.directory: /packed, {naming}, sink.compression: gzip}}
          sinks.k2: {{type: file_roll, channel: durable, sink.directory: /plain, {naming}}}"
    );
    let (disk, mut random) = (LossyDisk::new(seed), fastrand::Rng::with_seed(seed));
    skipped_sync.into_iter().for_each(|part| disk.skip_syncs_of(part));
    let mut sandbox = Sandbox::default().with_clock_at(0);
    let input = sandbox.path().join("in");
    fs::create_dir(&input).unwrap();
    let mut expected = Vec::new();
    for life in 0..=LIVES {
        let lines = numbered(life * 1000..life * 1000 + random.usize(1..120));
        let path = input.join((if source == TAILDIR { life / 3 } else { life }).to_string());
        let mut file = File::options().create(true).append(true).open(&path).unwrap();
        let before = file.metadata().unwrap();
        file.write_all(text(&lines).as_bytes()).unwrap();
        drop(file);
        let backdate = || {
            File::open(&path)?
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(life as u64))
        };
        backdate().unwrap();

        sandbox.set_storage(disk.boot());
        if life < LIVES {
            disk.die_after(random.u64(..120));
        }
        live(&sandbox, &config, &disk).map_err(|error| format!("life {life}: {error}"))?;
        // A kill leaves unsynced writes in place, for a later power cut to take.
        if life == LIVES || random.u8(..3) > 0 {
            disk.cut_power();
            if source == TAILDIR && disk.synced_input(&before) <= before.len() {
                File::options().write(true).open(&path).unwrap().set_len(before.len()).unwrap();
                backdate().unwrap();
                continue;
            }
        }
        expected.extend(lines);
    }
    expected.retain(|line| !line.ends_with('7'));
    for folder in ["/packed", "/plain"] {
        let lines = output(&disk, folder.as_ref())?;
        if lines != expected {
            return Err(format!(
                "{folder} has {} lines for {}, or another order",
                lines.len(),
                expected.len()
            ));
        }
    }
    Ok(())
}

#[test]
fn each_line_arrives_once_and_in_order() {
    let seeds = std::env::var("FLUMEN_SEEDS").map_or(10, |count| count.parse().unwrap());
    for seed in 0..seeds {
        for source in [TAILDIR, SPOOLDIR] {
            assert_eq!(run_model(seed, source, None), Ok(()), "seed {seed}, {source}");
        }
    }
}

#[test]
fn the_model_fails_without_any_one_kind_of_sync() {
    let files =
        ["/plain/.flumen-", ".seg", "files.state", "queue.state", "positions.state", "<input>"];
    let folders = ["/plain/./", "channels/durable/./", "sinks/k1/./", ".flumen/./"];
    for skipped in files.into_iter().chain(folders) {
        let is_noticed = (0..200).any(|seed| run_model(seed, TAILDIR, Some(skipped)).is_err());
        assert!(is_noticed, "{skipped}");
    }
}
