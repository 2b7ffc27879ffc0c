//! Other people's Flume configs, from `shared/configs`: all are checked as they are, and a few are
//! moved to loopback and scratch folders and run.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use flumen_engine::testkit::{eventually, shared_file};

use crate::kafka::broker::Broker;
use crate::support::hadoop::Hadoop;
use crate::support::{Process, Project, free_port, numbered, text};

/// The valid and the broken configs that are refused, with what each must be told.
const REFUSED: &[(&str, &[&str])] = &[
    ("023", &["brokers cannot be looked up in ZooKeeper; set `kafka.bootstrap.servers`"]),
    (
        "061",
        &[
            "does not have Flume's HBase sink",
            "did you mean `agent.channels.kafkaChannel.kafka.topic`",
        ],
    ),
    ("004", &["`kafka1.example.com:port1` is not a `host:port`"]),
    ("017", &["SQLSource` is a Java class", "comment is left out"]),
    ("029", &["`flume/data/` is a folder, which matches no file"]),
    ("034", &["`source` is not among the agent's channels"]),
    ("037", &["sink k1, `port`"]),
    ("043", &["`node1.example.com:8677` is not among the agent's channels"]),
    (
        "059",
        &[
            "did you mean `agent.sources.kafka.channels`",
            "`memory` is not among the agent's channels",
        ],
    ),
    ("062", &["sink k8, `channel`: `c8` is not among", "so add it to `a1.channels`"]),
    (
        "076",
        &[
            "`hdfs.path`: this setting is required",
            "a.conf:13: warning: this line is no `key = value`",
        ],
    ),
    ("079", &["`c1` is listed here, but its settings are under `channels`"]),
    ("083", &["ETLInterceptor$Builder` is a Java class", "comment is left out"]),
    ("086", &["does not have Flume's Hive sink"]),
];

/// The configs that pass with a mistake, and what each must be told.
const WARNED: &[(&str, &[&str])] = &[
    ("007", &["did you mean `/bin/bash -c`"]),
    ("031", &["comment is left out"]),
    ("049", &["comment is left out", "start a comment with `#`"]),
    ("055", &["`al.sources.r1.bind` is not a setting"]),
    ("058", &["did you mean `hdfs.fileType`"]),
    ("073", &["its settings are under `sinkgroups`"]),
    ("077", &["did you mean `a1.sources.r1.maxBatchCount`"]),
];

fn config(number: &str) -> Option<String> {
    shared_file(&format!("configs/{number}.conf"))
}

#[test]
fn each_config_passes_or_is_told_its_mistake() {
    let Some(index) = shared_file("configs/index.tsv") else { return };
    let rows: Vec<Vec<_>> = index.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert!(rows.len() >= 60);
    for row in rows {
        let (number, verdict, project) = (row[0].trim_end_matches(".conf"), row[2], Project::new());
        project.write("a.conf", config(number).unwrap());
        let checked = project.run("check -f a.conf");
        let told = |table: &[(&str, &'static [&'static str])]| {
            table.iter().find(|(known, _)| *known == number).map(|(_, messages)| *messages)
        };
        let report = format!("{number}, {verdict}:\n{}", checked.stderr);
        if verdict.starts_with("custom-class") {
            let advice =
                ["docs/plugins.md", "flumen does not have", "flumen cannot write Avro files"];
            assert!(
                checked.succeeded || advice.iter().any(|text| report.contains(text)),
                "{report}"
            );
        } else {
            assert_eq!(checked.succeeded, told(REFUSED).is_none(), "{report}");
        }
        for message in told(REFUSED).or(told(WARNED)).unwrap_or_default() {
            assert!(checked.stderr.contains(message), "no {message:?} in {report}");
        }
    }
}

/// A project whose `a.conf` is the config with these replacements, in which `@` is the project's
/// folder. It fails if a host or a local path of the author's is left.
fn moved(number: &str, replacements: &[(&str, &str)]) -> Option<Project> {
    let (mut config, project) = (config(number)?, Project::new());
    let folder = project.path("").display().to_string();
    for (from, to) in replacements {
        assert!(config.contains(from), "{number} has no {from}");
        config = config.replace(from, &to.replace('@', &folder));
    }
    let settings = config.lines().filter(|line| !line.trim().starts_with('#'));
    for (key, value) in settings.filter_map(|line| line.split_once('=')) {
        let is_local_path = value.trim().starts_with('/') && !key.contains("hdfs.path");
        let is_elsewhere =
            ["example.com", "0.0.0.0", "localhost"].iter().any(|host| value.contains(host));
        assert!(!is_elsewhere && (!is_local_path || value.contains(&folder)), "{key}={value}");
    }
    project.write("a.conf", config);
    Some(project)
}

fn start(hadoop: &Hadoop, project: &Project) -> Process {
    project.start_command(hadoop.client(project, "agent -f a.conf"))
}

fn run_once(hadoop: &Hadoop, project: &Project) {
    let output = hadoop.client(project, "agent -f a.conf --once").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Sends each line to a netcat source, once the last has had its `OK`.
fn send(port: u16, lines: &[String]) {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut answers = BufReader::new(&socket).lines();
    for line in lines {
        (&socket).write_all(format!("{line}\n").as_bytes()).unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), "OK");
    }
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn netcat_to_hdfs_folders_by_the_date_in_each_line() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let (port, path) = (free_port(), format!("127.0.0.1:{}/008", hadoop.port));
    let replacements = [
        ("0.0.0.0", "127.0.0.1"),
        ("44444", &port.to_string()),
        ("localhost:8020/user/user", &path),
    ];
    let Some(project) = moved("008", &replacements) else { return };
    let agent = start(hadoop, &project);
    send(port, &["a 2024-01-02", "no date", "b 2023-12-31", "c 2024-01-02"].map(str::to_owned));
    agent.stop();
    assert_eq!(hadoop.lines("/008/events/2024/01/02"), ["a 2024-01-02", "c 2024-01-02"]);
    assert_eq!(hadoop.lines("/008/events/2023/12/31"), ["b 2023-12-31"]);
    assert_eq!(hadoop.files("/008").len(), 2);
}

#[test]
fn spooldir_through_a_file_channel_to_sequence_files() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let Some(project) = moved("058", &[("/home/user/spoolDirectory", "@spool")]) else { return };
    project.write("spool/one", text(&numbered(0..25)));
    run_once(hadoop, &project);
    assert_eq!(hadoop.lines("/datalake"), numbered(0..25));
    assert_eq!(hadoop.files("/datalake").len(), 3);
    assert!(project.path("spool/one.COMPLETED").exists());
}

#[test]
fn two_taildir_groups_to_hdfs_by_the_hour() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let namenode = format!("127.0.0.1:{}/077", hadoop.port);
    let replacements = [("/opt/", "@"), ("namenode.example.com:8020", &namenode)];
    let Some(project) = moved("077", &replacements) else { return };
    project.write("flume-1.9.0/logs/flume.log", text(&numbered(0..500)));
    project.write("hive-3.1.2/logs/hive.log", text(&numbered(500..1000)));
    run_once(hadoop, &project);
    assert_eq!(sorted(hadoop.lines("/077")), sorted(numbered(0..1000)));
    assert!(hadoop.files("/077").iter().all(|file| file.path.contains("00/00/events-.1")));
}

#[test]
fn spooldir_to_kafka_and_a_kafka_channel_to_two_hdfs_sinks() {
    let (Some(hadoop), Some(broker)) = (Hadoop::shared(), Broker::shared()) else { return };
    let (address, namenode) = (broker.address(), format!("127.0.0.1:{}/010", hadoop.port));
    let replacements = [("/var/", "@"), ("kafka1.example.com:9092", &address)];
    let Some(shop) = moved("068", &replacements) else { return };
    let replacements = [
        ("kafka1.example.com:9092,kafka2.example.com:9092", address.as_str()),
        ("zk1.example.com:2181", "127.0.0.1:1"),
        ("namenode.example.com", &namenode),
        ("topic=particle", "topic=retail"),
    ];
    let Some(archive) = moved("010", &replacements) else { return };

    let lines: Vec<_> =
        (0..300).map(|number| format!(r#"{{"session_id" : "s{number}"}}"#)).collect();
    broker.create_topic("retail", 3, "");
    shop.write("log/flume_lab/retail/sales", text(&lines));
    shop.succeed("agent -f a.conf --once");
    let records = broker.records("retail");
    assert!(records.iter().all(|record| record.value.ends_with(&format!("\"{}\"}}", record.key))));

    let agent = start(hadoop, &archive);
    hadoop.wait_for_bytes("/010", 1);
    eventually("the channel is drained", || broker.committed_count("flume") == lines.len());
    agent.stop();
    assert_eq!(sorted(hadoop.lines("/010")), sorted(lines));
}

#[test]
fn three_agents_of_one_file_share_a_load_over_avro() {
    let ports = [free_port(), free_port(), free_port()];
    let [netcat, one, other] = ports.map(|port| format!("port = {port}"));
    let replacements = [("port=9999", &*netcat), ("port=4000", &one), ("port=4001", &other)];
    let Some(project) = moved("080", &replacements) else { return };
    let [two, three, first] =
        ["a2", "a3", "a1"].map(|name| project.start(&format!("-f a.conf -n {name}")));
    let logged = || [&two, &three].map(|agent| agent.log().matches("Event: {").count());
    for (sent, line) in (1..).zip(numbered(0..10)) {
        send(ports[0], &[line]);
        eventually("the line is logged", || logged().iter().sum::<usize>() == sent);
    }
    first.stop();
    assert!(logged().iter().all(|count| *count > 0), "{:?}", logged());
}
