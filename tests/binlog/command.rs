//! `flumen binlog`, and the logs of older servers.

use std::io::Read;

use flumen_engine::testkit::shared_path;
use serde_json::{Value, json};

use super::{ONCE, Server, configure, ids, on_servers, parsed};
use crate::support::Project;

on_servers!(printing_lies_between_positions_or_times: mariadb MariaDb);
fn printing_lies_between_positions_or_times(server: &mut Server<'_>) {
    server.run("CREATE TABLE t (id INT)");
    let positions = [1, 2, 3, 4].map(|id| {
        let position = server.position();
        let flush = if id == 2 { "FLUSH BINARY LOGS" } else { "DO 0" };
        server.run(&format!("SET timestamp = 200000000{id}; INSERT INTO t VALUES ({id}); {flush}"));
        position
    });
    for options in [
        format!("--start-position {} --stop-position {}", positions[1], positions[3]),
        format!("--start-position {} --stop-position {}", &positions[1][11..], &positions[3][11..]),
        "--start-time 2033-05-18T03:33:22Z --stop-time 2000000004".to_owned(),
    ] {
        assert_eq!(ids(&server.print(&options)), [2, 3], "{options}");
    }
}

#[test]
fn what_is_no_log_is_refused_by_name() {
    let project = Project::new();
    project.write("notes.txt", "some text that is long enough");
    project.write("secret.000001", b"\xfdbin and more");
    assert!(project.fail("binlog notes.txt").contains("notes.txt: it is not a binlog file"));
    assert!(project.fail("binlog secret.000001").contains("encrypted"));
    assert!(project.fail("binlog absent").contains("cannot read absent"));
}

#[test]
fn the_public_logs_are_read() {
    let Some(folder) = shared_path("binlogs") else { return };
    let project = Project::new();
    let print = |name: &str| {
        parsed(project.succeed(&format!("binlog {}/mysql-bin.{name}", folder.display())).lines())
    };
    let count =
        |events: &[Value], kind: &str| events.iter().filter(|event| event["type"] == kind).count();
    // The counts are those of `mysqlbinlog -v`.
    for (name, expected) in [
        ("checksum-crc32", [34, 23, 6]),
        ("checksum-none", [34, 2, 0]),
        ("compressed", [0, 1, 0]),
        ("aurora-padding", [0, 0, 0]),
    ] {
        let events = print(name);
        assert_eq!(
            ["insert", "update", "delete"].map(|kind| count(&events, kind)),
            expected,
            "{name}"
        );
    }

    // MySQL 5.5 loads the Sakila database.
    assert_eq!(count(&print("sakila.gz"), "insert"), 47_273);
    let mut log = Vec::new();
    let packed = std::fs::File::open(folder.join("mysql-bin.sakila.gz")).unwrap();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut log).unwrap();
    project.write("logs/mysql-bin.000001", log);
    configure(&project, "directory = logs\ntables = sakila.film\nincludeDdl = false");
    project.succeed(ONCE);
    let films = parsed(project.lines("out"));
    let first = &films[0]["data"];
    assert_eq!(films.len(), 1000);
    assert_eq!(
        json!([
            first["title"],
            first["release_year"],
            first["rental_rate"],
            first["rating"],
            first["special_features"]
        ]),
        json!(["ACADEMY DINOSAUR", 2006, "0.99", "PG", "Deleted Scenes,Behind the Scenes"])
    );
}
