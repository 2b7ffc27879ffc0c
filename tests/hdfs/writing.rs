//! Formats, paths and rolling.

use std::collections::BTreeSet;

use flumen_engine::testkit::eventually;

use super::{Flow, ONE_FILE};
use crate::support::hadoop::Hadoop;
use crate::support::numbered;

#[test]
fn hadoop_reads_every_format_with_every_codec() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let mut formats = vec![
        ("DataStream", "Text", ""),
        ("SequenceFile", "Text", ""),
        ("SequenceFile", "Writable", ""),
    ];
    for codec in
        ["gzip", "bzip2", "snappy", "zstd", "lz4", "org.apache.hadoop.io.compress.DefaultCodec"]
    {
        formats.push(("CompressedStream", "Text", codec));
        formats.extend(["Text", "Writable"].map(|values| ("SequenceFile", values, codec)));
    }
    let folder =
        |(kind, values, codec): &(&str, &str, &str)| format!("/formats/{kind}-{values}-{codec}");
    let sink = |format @ (kind, values, codec): &(&str, &str, &str)| {
        let codec = if codec.is_empty() { String::new() } else { format!("hdfs.codeC = {codec}") };
        let path = folder(format);
        format!(
            "{ONE_FILE}\nhdfs.path = {path}\nhdfs.fileType = {kind}\nhdfs.writeFormat = {values}\n{codec}"
        )
    };
    let mut flow = Flow::new(hadoop, &formats.iter().map(sink).collect::<Vec<_>>());
    flow.feed(3);
    let agent = flow.start();
    // A second commit adds frames to each file, which a reader must not miss.
    eventually("each file has a commit", || {
        hadoop.files("/formats").iter().filter(|file| file.path.ends_with(".tmp")).count()
            == formats.len()
    });
    let mut random = fastrand::Rng::with_seed(1);
    flow.feed_lines(vec![String::new(), (0..300_000).map(|_| random.alphanumeric()).collect()]);
    flow.feed(9000);
    flow.wait_for(&folder(&formats[0]));
    agent.stop();
    flow.run_once().unwrap();
    formats.iter().for_each(|format| flow.assert_stored(&folder(format)));
}

#[test]
fn flumes_defaults_give_sequence_files_of_ten_events_with_rising_names() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let path = format!("hdfs.path = hdfs://127.0.0.1:{}//defaults/./", hadoop.port);
    let mut flow = Flow::new(hadoop, &[path]);
    for _ in 0..2 {
        flow.feed_lines((0..200).map(|number| format!("{} {number}", flow.lines.len())).collect());
        flow.run_once().unwrap();
    }
    flow.assert_stored("/defaults");
    let files = hadoop.files("/defaults");
    assert_eq!(files.len(), 40);
    assert!(
        files
            .iter()
            .all(|file| file.path.starts_with("/defaults/FlumeData.1") && file.owner == "agent")
    );
}

#[test]
fn paths_are_resolved_by_hadoops_config() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let sinks = ["hdfs:///no-host", "relative", "own\nhdfs.proxyUser = bob", "file:out"]
        .map(|path| format!("{ONE_FILE}\nhdfs.path = {path}"));
    let mut flow = Flow::new(hadoop, &sinks);
    flow.feed(5);
    hadoop.ask("protect /user");
    hadoop.ask("share /user");
    // Flume finds Hadoop's files in its own folder of settings.
    let arguments = format!("agent -f a.conf --once --conf {}/conf", hadoop.folder.display());
    let mut command = hadoop.client(&flow.project, &arguments);
    assert!(command.env_remove("HADOOP_CONF_DIR").status().unwrap().success());
    flow.assert_stored("/no-host");
    flow.assert_stored("/user/agent/relative");
    assert_eq!(hadoop.files("/user/bob/own")[0].owner, "bob");
    assert_eq!(flow.project.lines("out"), flow.lines);
}

#[test]
fn a_burst_of_small_files_needs_room_for_few_blocks() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let mut flow = Flow::new(hadoop, &["hdfs.path = /burst\nhdfs.confDir = conf".to_owned()]);
    // With such blocks, the DataNode's disk is full once it has a hundred files open.
    let disk = rustix::fs::statvfs(&hadoop.folder).unwrap();
    let block_size = (disk.f_bavail * disk.f_frsize / 100) >> 20 << 20;
    let site = std::fs::read_to_string(hadoop.folder.join("conf/core-site.xml")).unwrap();
    flow.project.write("conf/core-site.xml", site.replace(">1m<", &format!(">{block_size}<")));
    flow.feed_lines(numbered(0..3000));
    flow.run_once().unwrap();
    flow.assert_stored("/burst");
}

#[test]
fn the_datanode_syncs_each_block_before_the_events_count_as_stored() {
    // Its count of syncs must be this test's alone.
    let Some(hadoop) = Hadoop::start("plain", "syncs") else { return };
    let mut flow = Flow::new(&hadoop, &[format!("{ONE_FILE}\nhdfs.path = /synced")]);
    flow.feed_lines(vec!["x".repeat(999); 5000]);
    flow.run_once().unwrap();
    flow.assert_stored("/synced");
    let syncs: usize = hadoop.ask("fsyncs 0").trim().parse().unwrap();
    assert!(syncs >= 5, "{syncs} syncs of 5 blocks");
}

#[test]
fn odd_headers_and_more_files_than_sockets_lose_nothing() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let mut flow = Flow::new(
        hadoop,
        &[format!("{ONE_FILE}\nhdfs.path = /odd/base/%{{key}}\nhdfs.filePrefix = %{{key}}")],
    );
    flow.project.append(
        "a.conf",
        "a.sources.r.interceptors = i\na.sources.r.interceptors.i.type = regex_extractor
         a.sources.r.interceptors.i.regex = ^(.*);\na.sources.r.interceptors.i.serializers = s
         a.sources.r.interceptors.i.serializers.s.name = key\n",
    );
    let odd =
        ["../../x", "/etc", "", "..", "a:b", "a\tb", ".snapshot", "a b*[%", &":".repeat(5000)];
    let keys: Vec<_> =
        odd.map(str::to_owned).into_iter().chain((0..270).map(|key| key.to_string())).collect();
    let agent = flow.start();
    // The second round finds files whose sockets were given up, and appends to them.
    for round in 0..2 {
        flow.feed_lines(keys.iter().map(|key| format!("{key};{round}")).collect());
        flow.wait_for("/odd");
    }
    agent.stop();
    flow.run_once().unwrap();
    let files = hadoop.files("/odd");
    assert_eq!(files.len(), keys.len());
    assert!(files.iter().all(|file| file.is_closed && file.path.starts_with("/odd/base/")));
    let found = hadoop.lines("/odd");
    assert_eq!(found.len(), flow.lines.len());
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(flow.lines));
}
