use std::io::Read;

use flumen_basic as _;
use flumen_engine::testkit::{LossyDisk, Sandbox, build, deliver};
use flumen_engine::{Batch, BatchBuilder};

use super::*;

/// 2027-01-04 10:59:30 UTC.
const START: i64 = 1_799_060_370_000;
const HOUR: i64 = 3_600_000;

struct Rig {
    disk: LossyDisk,
    sandbox: Sandbox,
}

impl Rig {
    fn new() -> Self {
        let mut rig =
            Self { disk: LossyDisk::new(0), sandbox: Sandbox::default().with_clock_at(START) };
        rig.restart();
        rig
    }

    fn restart(&mut self) {
        self.sandbox.set_storage(self.disk.boot());
    }

    /// A sink whose settings, each without its `sink.`, are separated by commas.
    async fn open(&self, name: &str, settings: &str) -> Box<dyn Writer> {
        let settings: String =
            settings.split(", ").map(|setting| format!("sink.{setting}\n")).collect();
        let folder = if settings.contains("directory") { "" } else { "sink.directory = /out" };
        let zone =
            if settings.contains("timeZone") { "" } else { "sink.pathManager.timeZone = UTC" };
        let sink =
            build::<dyn Sink>(&format!("type = file_roll\n{folder}\n{zone}\n{settings}")).unwrap();
        sink.open(self.sandbox.context(name)).await.unwrap()
    }

    /// Delivers events that the source takes in at `now`.
    async fn write(&self, writer: &mut Box<dyn Writer>, now: i64, mut batch: Batch) {
        self.sandbox.options.clock.set(now);
        if batch.received() == 0 {
            batch.set_received(now);
        }
        assert!(deliver(writer.as_mut(), batch).await.unwrap().refused.is_empty());
    }

    /// Moves the clock to the writer's alarm, which is returned, and commits as the engine would.
    async fn ring(&self, writer: &mut Box<dyn Writer>) -> i64 {
        let alarm = writer.alarm().unwrap();
        self.sandbox.options.clock.set(alarm);
        _ = writer.commit().await.unwrap();
        alarm
    }

    /// Each file as `name: content`, with spaces for newlines.
    fn files(&self) -> Vec<String> {
        let describe = |(path, bytes): (std::path::PathBuf, Vec<u8>)| {
            let name = path.strip_prefix("/out").unwrap().display();
            format!("{name}: {}", String::from_utf8_lossy(&bytes).replace('\n', " ").trim_end())
        };
        self.disk.files("/out".as_ref()).into_iter().map(describe).collect()
    }
}

fn lines(bodies: &str) -> Batch {
    Batch::from_bodies(bodies.split(' '))
}

fn with_headers<V: AsRef<str>>(name: &str, values: impl IntoIterator<Item = V>) -> Batch {
    let mut builder = BatchBuilder::default();
    for (number, value) in values.into_iter().enumerate() {
        builder.push(number.to_string().as_bytes()).header(name, value.as_ref());
    }
    builder.finish()
}

fn stamped(times: &[&str]) -> Batch {
    let millis = |time: &&str| {
        chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp_millis().to_string()
    };
    with_headers("timestamp", times.iter().map(millis))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_timer_closes_a_file_and_opens_no_empty_one() {
    for (manager, names) in [
        ("DEFAULT", ["1799060370000-1", "1799060370000-2"]),
        ("rolltime", ["20270104105931-1", "20270104110930-1"]),
    ] {
        let rig = Rig::new();
        let settings = format!(
            "pathManager={manager}, pathManager.prefix=a-, pathManager.extension=log, inUseSuffix=.tmp"
        );
        let mut writer = rig.open("k1", &settings).await;
        assert_eq!((writer.alarm(), rig.files()), (None, vec![]));
        rig.write(&mut writer, START + 1000, lines("a b")).await;
        assert_eq!(rig.files(), [format!("a-{}.log.tmp: a b", names[0])]);
        assert_eq!((rig.ring(&mut writer).await, writer.alarm()), (START + 31_000, None));
        rig.write(&mut writer, START + 600_000, lines("c")).await;
        writer.close().await.unwrap();
        assert_eq!(
            rig.files(),
            [format!("a-{}.log: a b", names[0]), format!("a-{}.log: c", names[1])]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn aligned_files_end_on_the_clocks_boundaries_and_late_events_get_a_new_part() {
    let rig = Rig::new();
    let mut writer =
        rig.open("k1", "pathManager=ALIGNED, pathManager.period=10m, inUseSuffix=.tmp").await;
    rig.write(&mut writer, START, lines("early")).await;
    assert_eq!(rig.ring(&mut writer).await, START + 30_000);
    let mut backlog = lines("backlog");
    backlog.set_received(START + 1);
    rig.write(&mut writer, START + 40_000, backlog).await;
    rig.write(
        &mut writer,
        START + 41_000,
        with_headers("timestamp", ["yesterday", "", "1799060370000"]),
    )
    .await;
    while rig.ring(&mut writer).await < START + 46_000 {}
    assert_eq!(
        rig.files(),
        ["20270104105000-1: early", "20270104105000-2: backlog 2", "20270104110000-1.tmp: 0 1"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn days_and_hours_turn_in_their_zone_across_both_clock_changes() {
    let cases = [
        (
            "DAILY",
            "Asia/Shanghai",
            ["2027-01-03T15:59:59Z", "2027-01-03T16:00:00Z", "2027-01-04T15:59:59Z"],
            &["0103/20270103000000-1: 0", "0104/20270104000000-1: 1 2"][..],
        ),
        (
            "HOURLY",
            "Asia/Kolkata",
            ["2027-01-03T10:29:59Z", "2027-01-03T10:30:00Z", "2027-01-03T11:29:59Z"],
            &["0103/20270103150000-1: 0", "0103/20270103160000-1: 1 2"],
        ),
        (
            "DAILY",
            "America/New_York",
            ["2026-03-08T05:00:00Z", "2026-03-09T03:59:59Z", "2026-03-09T04:00:00Z"],
            &["0308/20260308000000-1: 0 1", "0309/20260309000000-1: 2"],
        ),
        (
            "DAILY",
            "America/New_York",
            ["2026-11-01T04:00:00Z", "2026-11-02T04:59:59Z", "2026-11-02T05:00:00Z"],
            &["1101/20261101000000-1: 0 1", "1102/20261102000000-1: 2"],
        ),
        (
            "HOURLY",
            "America/New_York",
            ["2026-11-01T05:30:00Z", "2026-11-01T06:30:00Z", "2026-11-01T07:30:00Z"],
            &["1101/20261101010000-1: 0 1", "1101/20261101020000-1: 2"],
        ),
    ];
    for (manager, zone, times, expected) in cases {
        let rig = Rig::new();
        let mut writer = rig
            .open(
                "k1",
                &format!("directory=/out/%m%d, pathManager={manager}, pathManager.timeZone={zone}"),
            )
            .await;
        rig.write(&mut writer, START, stamped(&times)).await;
        assert_eq!(rig.files(), expected, "{zone}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_name_is_used_twice_across_sinks_restarts_and_a_clock_set_back() {
    let (mut rig, settings) = (Rig::new(), "pathManager=ROLLTIME, rollSize=5");
    for bodies in ["a b c", "d toolong e"] {
        rig.restart();
        let (mut first, mut second) =
            (rig.open("k1", settings).await, rig.open("k2", settings).await);
        rig.write(&mut first, START + HOUR, lines("x")).await;
        rig.write(&mut first, START, lines(bodies)).await;
        rig.write(&mut second, START, lines("y")).await;
    }
    let now = ["a b", "c", "y", "d", "toolong", "e", "y"].into_iter().zip(1..);
    let mut expected: Vec<_> =
        now.map(|(content, number)| format!("20270104105930-{number}: {content}")).collect();
    expected.extend([1, 2].map(|number| format!("20270104115930-{number}: x")));
    assert_eq!(rig.files(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_removes_only_this_sinks_closed_files() {
    let mut rig = Rig::new();
    let settings = "pathManager=DAILY, rollCount=2, retention.maxSize=8, retention.maxAge=1h";
    rig.sandbox
        .options
        .storage
        .write_atomically("/out/20270104000000-1".as_ref(), b"another's")
        .unwrap();
    rig.write(&mut rig.open("k1", settings).await, START, lines("a b c d")).await;
    rig.restart();
    let mut writer = rig.open("k1", settings).await;
    rig.write(&mut writer, START, lines("e f open")).await;
    let [others, _, second, third, open] = ["another's", "a b", "c d", "e f", "open"]
        .into_iter()
        .zip(1..)
        .map(|(content, number)| format!("20270104000000-{number}: {content}"))
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    assert_eq!(rig.files(), [&*others, &second, &third, &open]);
    assert_eq!(rig.ring(&mut writer).await, START + HOUR);
    assert_eq!(rig.files(), [others, open]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_never_leads_outside_the_folder_nor_blocks_its_neighbours() {
    let rig = Rig::new();
    let mut writer = rig.open("k1", "directory=/out/%{name}").await;
    let long = "x".repeat(5000);
    let values = ["../../x", "..", ".", "/etc", "", &long, "a\0\nb", "plain"];
    rig.write(&mut writer, START, with_headers("name", values)).await;
    rig.write(&mut writer, START, lines("missing")).await;
    let files = rig.disk.files("/out".as_ref());
    assert_eq!(files.values().flatten().filter(|byte| **byte == b'\n').count(), 9);
    for path in files.keys() {
        let parts: Vec<_> = path.to_str().unwrap().split('/').collect();
        let is_plain = |part: &str| {
            (1..=255).contains(&part.len())
                && !part.starts_with('.')
                && !part.contains(char::is_control)
        };
        assert!(matches!(parts[..], ["", "out", folder, _] if is_plain(folder)), "{path:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_meets_a_full_disk_leaves_no_torn_line_or_frame() {
    for compression in ["none", "gzip", "zstd"] {
        let (rig, settings) = (Rig::new(), format!("compression={compression}"));
        let mut writer = rig.open("k1", &settings).await;
        rig.write(&mut writer, START, lines("first")).await;
        rig.write(&mut writer, START, lines("second")).await;
        rig.disk.set_free_space(3);
        assert!(deliver(writer.as_mut(), lines("third")).await.is_err());
        rig.disk.set_free_space(u64::MAX);
        drop(writer);
        rig.write(&mut rig.open("k1", &settings).await, START, lines("third")).await;
        let unpack = |bytes: Vec<u8>| {
            let mut reader: Box<dyn Read> = match compression {
                "gzip" => Box::new(flate2::read::MultiGzDecoder::new(&bytes[..])),
                "zstd" => Box::new(zstd::Decoder::new(&bytes[..]).unwrap()),
                _ => Box::new(&bytes[..]),
            };
            std::io::read_to_string(&mut reader).unwrap()
        };
        let contents: Vec<_> = rig.disk.files("/out".as_ref()).into_values().map(unpack).collect();
        assert_eq!(contents, ["first\nsecond\n", "third\n"], "{compression}");
    }
}
