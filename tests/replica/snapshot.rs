//! The tables' rows first, and then their changes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use flumen_engine::testkit::eventually;

use super::{Follower, insert, on_each_server};
use crate::support::mysql::{Flavour, MySql};

/// Each column's type, and its values in three rows. A fourth has NULL in all.
#[rustfmt::skip]
const COLUMNS: &[(&str, [&str; 3])] = &[
    ("TINYINT(1)", ["-128", "127", "1"]),
    ("BIGINT UNSIGNED", ["0", "18446744073709551615", "1"]),
    ("INT(6) ZEROFILL", ["0", "42", "4294967295"]),
    ("BIT(64)", ["0", "18446744073709551615", "5"]),
    ("BIT(1)", ["0", "1", "1"]),
    ("DECIMAL(65,30)", ["0", "-0.000000000000000000000000000001", "12345678901234567890123456789012345.5"]),
    ("DECIMAL(8,2) ZEROFILL", ["0", "1.5", "999999.99"]),
    ("FLOAT", ["0.1", "16777215", "-3.4e38"]),
    ("FLOAT(7,2)", ["0.1", "12345.67", "-1"]),
    ("DOUBLE", ["0.30000000000000004", "1e300", "5e-324"]),
    ("DOUBLE(10,3)", ["0.1", "1234567.891", "-2"]),
    ("YEAR", ["0", "1901", "2155"]),
    ("DATE", ["'0000-00-00'", "'2020-00-00'", "'9999-12-31'"]),
    ("TIME(2)", ["'-838:59:59'", "'-00:00:00.12'", "'01:02:03.4'"]),
    ("DATETIME(6)", ["'0000-00-00'", "'2020-02-29 23:59:59.000001'", "'1000-01-01'"]),
    ("TIMESTAMP(3) NULL", ["'0000-00-00'", "'2038-01-19 03:14:07.999'", "'1970-01-02'"]),
    ("CHAR(5) CHARSET latin1", ["'€é'", "'a  '", "''"]),
    ("VARCHAR(9) CHARSET gbk", ["'汉字'", "'a  '", "'\"\\\\'"]),
    ("TEXT CHARSET utf8mb4", ["'😀'", "'\\0\\n'", "''"]),
    ("VARCHAR(9) CHARSET utf16", ["'😀'", "'a'", "''"]),
    ("BINARY(4)", ["x'ff00'", "x'20'", "''"]),
    ("BLOB", ["x'00fffe'", "'text'", "''"]),
    ("ENUM('a,b', 'it''s', '1')", ["'a,b'", "'it''s'", "'none'"]),
    ("SET('x', 'y z', 'é')", ["''", "'é,x'", "'y z'"]),
    ("JSON", [r#"'{"b": [1.0, 1e20, 0.1, -5, null], "aa": "é \\" \\n /"}'"#, "JSON_ARRAY(1.50, DATE '2020-01-02', 18446744073709551615)", "'null'"]),
    ("POINT", ["POINT(1, 2)", "POINT(-0.5, 0)", "POINT(0, 0)"]),
    ("INT INVISIBLE", ["1", "2", "3"]),
];
#[rustfmt::skip]
const MARIADB_COLUMNS: &[(&str, [&str; 3])] = &[
    ("INET6", ["'::1'", "'2001:db8::'", "'::ffff:1.2.3.4'"]),
    ("UUID", ["'123e4567-e89b-12d3-a456-426655440000'", "'00000000-0000-0000-0000-000000000000'", "'123e4567-e89b-42d3-a456-426655440001'"]),
];

#[test]
fn a_snapshot_gives_the_values_that_the_log_gives() {
    on_each_server(|server| {
        let own = if server.flavour == Flavour::MariaDb { MARIADB_COLUMNS } else { &[] };
        let columns = [COLUMNS, own].concat();
        let list = |each: &dyn Fn(usize) -> String| {
            (0..columns.len()).map(each).collect::<Vec<_>>().join(", ")
        };
        let rows = [0, 1, 2]
            .map(|row| format!("({row}, {})", list(&|column| columns[column].1[row].to_owned())));
        server.query(&format!(
            "SET sql_mode = '', time_zone = '+05:30';
             CREATE TABLE shop.`all ``kinds` (id INT PRIMARY KEY, twice INT AS (id * 2), {});
             INSERT INTO shop.`all ``kinds` (id, {}) VALUES {}; INSERT INTO shop.`all ``kinds` (id) VALUES (3)",
            list(&|column| format!("c{column} {}", columns[column].0)),
            list(&|column| format!("c{column}")),
            rows.join(", ")
        ));
        for (format, from, to) in [
            ("json", "\"data\":", "\n"),
            ("canal", "\"sqlType\":", "\"gtid\""),
            ("debezium", "\"after\":", "\"source\""),
        ] {
            let [streamed, read] = [false, true].map(|snapshot| {
                let follower =
                    Follower::new(server.port, &format!("format: {format}, snapshot: {snapshot}"));
                follower.catch_up();
                let lines =
                    follower.0.lines("out").into_iter().filter(|line| line.contains("\"twice\":"));
                lines
                    .map(|line| {
                        line.split_once(from).unwrap().1.split(to).next().unwrap().to_owned()
                    })
                    .collect::<Vec<_>>()
            });
            assert_eq!(streamed.len(), 4, "{format}");
            assert_eq!(read.len(), 4, "{format}");
            read.iter().zip(&streamed).for_each(|(read, streamed)| assert_eq!(read, streamed));
        }
    });
}

/// The rows that the events leave. Each change must fit the row as it then is.
fn replayed(follower: &Follower) -> Vec<String> {
    let mut rows = BTreeMap::new();
    for event in follower.rows() {
        let key =
            (event["table"].as_str().unwrap().to_owned(), event["data"]["id"].as_u64().unwrap());
        let qty = &event["data"]["qty"];
        let (was, expected) = match event["type"].as_str().unwrap() {
            "insert" => (rows.insert(key, qty.clone()), None),
            "update" => (rows.insert(key, qty.clone()), Some(&event["old"]["qty"])),
            _ => (rows.remove(&key), Some(qty)),
        };
        assert_eq!(was.as_ref(), expected, "{event}");
    }
    rows.iter().map(|((_, id), qty)| format!("{id}\t{qty}")).collect()
}

fn fill(server: &MySql, doublings: u32) {
    let double =
        |round: u32| format!("INSERT INTO shop.item SELECT id + {}, 0 FROM shop.item;", 1 << round);
    insert(server, [1]);
    server.query(&(0..doublings).map(double).collect::<String>());
}

#[test]
fn the_log_goes_on_exactly_where_a_snapshot_of_busy_tables_ends() {
    on_each_server(|server| {
        fill(server, 10);
        server.query("CREATE TABLE shop.plain (id INT, qty INT) ENGINE = MyISAM; INSERT INTO shop.plain VALUES (1, 0)");
        let followers = ["gtid: false", "gtid: true"]
            .map(|mode| Follower::new(server.port, &format!("snapshot: true, {mode}")));
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let change = |id| format!(
                    "BEGIN; DELETE FROM item WHERE id = {id}; UPDATE item SET qty = qty + 1 WHERE id = 1000;
                     INSERT INTO item VALUES ({id}, 1); COMMIT; UPDATE plain SET qty = qty + 1; DO SLEEP(0.002);"
                );
                for _ in (0..500).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    server.query(&format!("USE shop; {}", (1..100).map(change).collect::<String>()));
                }
            });
            eventually("the tables are busy", || {
                server.query("SELECT qty FROM shop.plain") != ["0"]
            });
            for follower in &followers {
                let agent = follower.start();
                eventually("a change follows", || {
                    follower.rows().iter().any(|row| row["type"] == "update")
                });
                agent.stop();
            }
            is_done.store(true, Ordering::Relaxed);
        });
        let rows = server.query("SELECT * FROM shop.item ORDER BY id; SELECT * FROM shop.plain");
        for follower in followers {
            follower.catch_up();
            assert_eq!(replayed(&follower), rows);
        }
    });
}

#[test]
fn a_snapshot_waits_for_a_prepared_transaction_and_is_taken_again_after_a_kill() {
    on_each_server(|server| {
        fill(server, 15);
        server
            .query("XA START 'x'; INSERT INTO shop.item VALUES (0, 0); XA END 'x'; XA PREPARE 'x'");
        let follower = Follower::new(server.port, "snapshot: true");
        let agent = follower.start();
        eventually("the snapshot waits", || {
            server.query("SHOW PROCESSLIST").concat().contains("LOCK TABLES")
        });
        server.query("XA COMMIT 'x'");
        follower.0.wait_for_lines("out", 2);
        agent.kill();
        follower.catch_up();
        let ids = follower.ids();
        assert!(ids.ends_with(&Vec::from_iter(0..=1 << 15)), "{} rows", ids.len());
    });
}

#[test]
fn a_snapshot_that_sees_no_table_is_not_taken_as_done() {
    on_each_server(|server| {
        server.query("DROP TABLE shop.item");
        let follower = Follower::new(server.port, "snapshot: true");
        assert!(follower.0.fail("agent -f agent.yaml --once").contains("can see no table"));
        server.query(
            "SET sql_log_bin = 0; CREATE TABLE shop.item (id INT PRIMARY KEY, qty INT);
             INSERT INTO shop.item VALUES (7, 0)",
        );
        follower.catch_up();
        assert_eq!(follower.ids(), [7]);
    });
}
