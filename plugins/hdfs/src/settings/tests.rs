use std::collections::BTreeMap;

use flumen_basic as _;
use flumen_engine::BatchBuilder;
use flumen_engine::testkit::{Sandbox, build, deliver, shared_file};

use super::*;

/// 2024-01-02 03:04:05.678 UTC.
const EVENT_TIME: &str = "1704164645678";
const NOW: i64 = 1_798_909_004_000;

fn sandbox() -> Sandbox {
    Sandbox::default().with_clock_at(NOW)
}

async fn open(sandbox: &Sandbox, settings: &str) -> Box<dyn flumen_engine::plugin::Writer> {
    let settings = settings.replace("<cwd>", &sandbox.path().to_string_lossy());
    let sink = build::<dyn Sink>(&format!("type = hdfs\nhdfs.timeZone = UTC\n{settings}")).unwrap();
    sink.open(sandbox.context("k")).await.unwrap()
}

/// The files below `folder` with their sizes.
fn files(folder: &Path) -> BTreeMap<String, u64> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            found.extend(
                files(&entry.path()).into_iter().map(|(own, size)| (format!("{name}/{own}"), size)),
            );
        } else {
            found.insert(name, entry.metadata().unwrap().len());
        }
    }
    found
}

fn names(sandbox: &Sandbox) -> Vec<String> {
    files(&sandbox.path().join("out")).into_keys().collect()
}

fn event(headers: &[(&str, &str)]) -> Batch {
    let mut batch = Batch::from_bodies(["x"]);
    headers.iter().for_each(|(name, value)| batch.set_header(name, value));
    batch
}

#[tokio::test(flavor = "multi_thread")]
async fn names_and_sizes_are_those_that_flume_gave() {
    let Some(cases) = shared_file("flume/golden/sinks/hdfs-names.jsonl") else { return };
    for case in cases.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
        let settings = case["config"].as_object().unwrap().iter();
        let settings: String = settings
            .map(|(key, value)| format!("{key} = {}\n", value.to_string().trim_matches('"')))
            .collect();
        let mut expected: Vec<_> = case["files_after_stop"].as_object().unwrap().iter().collect();
        expected.retain(|(name, _)| !name.ends_with(".crc"));
        let counter = expected[0].0.split('.').find_map(|part| part.parse().ok()).unwrap();

        let sandbox = Sandbox::default().with_clock_at(counter);
        let mut batch = BatchBuilder::default();
        for body in ["hello", "café, a body longer than sixteen bytes", "", "two\nlines"] {
            batch.push(body.as_bytes()).header("timestamp", EVENT_TIME).header("host", "web1");
        }
        let mut writer = open(&sandbox, &settings).await;
        _ = deliver(writer.as_mut(), batch.finish()).await.unwrap();
        writer.close().await.unwrap();

        let found = files(&sandbox.path().join("out/hdfs"));
        assert_eq!(found.len(), expected.len(), "{settings}");
        for ((name, size), (flumes_name, flumes_size)) in found.iter().zip(expected) {
            assert_eq!(name.split_once('/').unwrap().1, flumes_name);
            assert!(flumes_size == size || settings.contains("gzip"), "{name} has {size} bytes");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn escapes_take_the_header_or_the_clock_and_are_rounded() {
    let path = "hdfs.path = file://<cwd>/out/%Y%m%d\nhdfs.filePrefix = %{host}/%H%M";
    let rounded = "hdfs.round = true\nhdfs.roundUnit = minute\nhdfs.roundValue = 3";
    for (settings, expected) in [
        ("", "20240102/h%3A1/0304"),
        (rounded, "20240102/h%3A1/0303"),
        ("hdfs.timeZone = America/New_York", "20240101/h%3A1/2204"),
        ("hdfs.useLocalTimeStamp = true", "20270102/h%3A1/1656"),
    ] {
        let sandbox = sandbox();
        let mut writer = open(&sandbox, &format!("{path}\n{settings}")).await;
        _ = deliver(writer.as_mut(), event(&[("timestamp", EVENT_TIME), ("host", "h:1")]))
            .await
            .unwrap();
        assert_eq!(names(&sandbox), [format!("{expected}.{NOW}.tmp")]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_files_are_closed_by_the_cap_and_by_the_timeout() {
    let sandbox = sandbox();
    let settings = "hdfs.path = file://<cwd>/out\nhdfs.filePrefix = %{h}\nhdfs.inUsePrefix = _open/
                    hdfs.maxOpenFiles = 2\nhdfs.idleTimeout = 5\nhdfs.rollInterval = 0";
    let mut writer = open(&sandbox, settings).await;
    for (time, name) in (NOW..).zip(["a", "b", "a", "c"]) {
        sandbox.options.clock.set(time);
        _ = deliver(writer.as_mut(), event(&[("h", name)])).await.unwrap();
    }
    let in_use = |name| format!("_open/{name}.{NOW}.tmp");
    assert_eq!(names(&sandbox), [in_use("a"), in_use("c"), format!("b.{NOW}")]);
    sandbox.options.clock.set(NOW + 5002);
    _ = writer.commit().await.unwrap();
    assert_eq!(names(&sandbox), [in_use("c"), format!("a.{NOW}"), format!("b.{NOW}")]);
}

#[test]
fn settings_that_cannot_work_are_named() {
    for (settings, expected) in [
        ("hdfs.fileType = CompressedStream", "needs `hdfs.codeC`"),
        (
            "hdfs.fileType = DataStream\nhdfs.codeC = gzip",
            "set `hdfs.fileType` to CompressedStream",
        ),
        ("hdfs.codeC = rar", "`rar` is none of the codecs"),
        ("hdfs.filePrefix = %H:%M", "no colon"),
        ("hdfs.filePrefix = %F", "`%F` is not an escape"),
        ("hdfs.fileSuffix = a/b", "cannot hold a slash"),
        ("hdfs.round = true\nhdfs.roundValue = 61", "from 1 to 60"),
        ("hdfs.kerberosKeytab = k", "needs `hdfs.kerberosPrincipal`"),
        ("hdfs.confDir = src", "neither core-site.xml nor"),
    ] {
        let settings = format!("type = hdfs\nhdfs.path = hdfs://127.0.0.1/a\n{settings}");
        let report = build::<dyn Sink>(&settings).err().unwrap();
        assert!(report.contains(expected), "{report}");
    }
}
