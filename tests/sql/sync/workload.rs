//! Random changes, and kills of the agent.

use std::time::Duration;

use fastrand::Rng;

use super::Pair;
use crate::sql::databases::{Database, Kind};
use crate::sql::proxy::Proxy;
use crate::sql::{ONCE, RUN};

/// A table of each kind that is applied in its own way. `user` is called `people` in the target.
const TABLES: &str = "
    CREATE TABLE item (id int AUTO_INCREMENT PRIMARY KEY, qty int DEFAULT 7, twice int AS (qty * 2) STORED,
      price decimal(40, 10), name text, raw blob, at datetime(3), big bigint unsigned, flags bit(5), ratio float,
      size enum('2', '1'), doc json);
    CREATE TABLE user (id int PRIMARY KEY, mail varchar(20) UNIQUE);
    CREATE TABLE pair (a varchar(5), b decimal(25), n int, PRIMARY KEY (a, b));
    CREATE TABLE parent (id int PRIMARY KEY, n int);
    CREATE TABLE child (id int PRIMARY KEY, parent int,
      FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE log (n int)";

const IN_POSTGRES: &str = "
    CREATE TABLE item (id int PRIMARY KEY, qty int DEFAULT 7, twice int GENERATED ALWAYS AS (qty * 2) STORED,
      price decimal(40, 10), name text, raw bytea, at timestamp, big numeric(20), flags bit(5), ratio real,
      size text, doc jsonb);
    CREATE TABLE people (id int PRIMARY KEY, mail varchar(20) UNIQUE);
    CREATE TABLE pair (a varchar(5), b decimal(25), n int, PRIMARY KEY (a, b));
    CREATE TABLE parent (id int PRIMARY KEY, n int);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE log (n int)";

fn item_values(random: &mut Rng) -> String {
    let name = random.choice(["NULL", "''", r"'it''s \\N\t😀'", r#"'"\n'"#]).unwrap();
    let ratio = random.choice(["0.1", "-3.402823466e38", "1e-30", "NULL"]).unwrap();
    format!(
        "qty = {}, price = {}.{}, name = {name}, raw = x'00ff{:08x}', big = {}, flags = {}, ratio = {ratio},
         at = '2027-01-02 03:04:05.{:03}', size = '{}', doc = '{{\"a\": \"{}\"}}'",
        random.i16(..),
        random.i64(..),
        random.u32(..),
        random.u32(..),
        u64::MAX - random.u64(..9),
        random.u8(..32),
        random.u16(..1000),
        random.u8(1..3),
        random.u8(..),
    )
}

fn statement(random: &mut Rng) -> String {
    let (one, other) = (random.u8(..40), random.u8(..40));
    // As floats, these numbers would all be the same.
    let (letter, wide) =
        (random.choice(["a", "A", "b"]).unwrap(), 10_u128.pow(24) + u128::from(one % 8));
    match random.u8(..24) {
        0..3 => format!("REPLACE item SET id = {one}, {}", item_values(random)),
        3 => format!("INSERT IGNORE item (id) VALUES ({one})"),
        4 => format!("UPDATE item SET {} WHERE id = {one}", item_values(random)),
        5 => format!("UPDATE item SET qty = qty + 1 WHERE id % 5 = {one} % 5"),
        6 => format!("UPDATE IGNORE item SET id = {other} WHERE id = {one}"),
        7 => format!("DELETE FROM item WHERE id = {one}"),
        8 | 9 => format!("REPLACE user VALUES ({one}, 'm{other}')"),
        10 => format!("UPDATE IGNORE user SET mail = 'm{other}' WHERE id = {one}"),
        11 => format!("UPDATE IGNORE user SET id = id + 1 WHERE id < {one} ORDER BY id DESC"),
        12 | 13 => format!("INSERT IGNORE pair VALUES ('{letter}', {wide}, {other})"),
        14 => format!("UPDATE IGNORE pair SET a = '{letter}', n = n + 1 WHERE b = {wide}"),
        15 => format!("DELETE FROM pair WHERE a = '{letter}' AND b = {wide}"),
        16 | 17 => format!(
            "INSERT IGNORE parent VALUES ({one}, 0); INSERT IGNORE child VALUES ({other}, {one})"
        ),
        18 => format!("UPDATE IGNORE parent SET id = {other}, n = n + 1 WHERE id = {one}"),
        19 if other < 20 => format!("DELETE FROM parent WHERE id = {one}"),
        19 => format!(
            "SET foreign_key_checks = 0; REPLACE parent VALUES ({one}, 9); SET foreign_key_checks = 1"
        ),
        20 => format!("INSERT log VALUES ({one}), ({one})"),
        21 if one == 0 => "TRUNCATE log".to_owned(),
        21 if one == 1 => {
            "RENAME TABLE pair TO away; DELETE FROM away LIMIT 1; ALTER TABLE away RENAME pair"
                .to_owned()
        }
        21 => format!("BEGIN; DELETE FROM item; {}", if one == 2 { "COMMIT" } else { "ROLLBACK" }),
        _ => format!(
            "SET binlog_row_image = {}",
            random.choice(["FULL", "FULL", "MINIMAL", "NOBLOB"]).unwrap()
        ),
    }
}

fn work(source: &Database, random: &mut Rng, statements: usize) {
    let statements: Vec<_> = (0..statements).map(|_| statement(random)).collect();
    source.query(&format!("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; {}", statements.join(";\n")));
}

fn contents(database: &Database, users: &str) -> Vec<Vec<String>> {
    let shown = match database.kind {
        Kind::Postgres => {
            "encode(convert_to(name, 'UTF8'), 'hex'), encode(raw, 'hex'), to_char(at, 'YYYY-MM-DD HH24:MI:SS.MS'),
             flags::int, doc ->> 'a', floor(ln(abs(ratio)) * 1e6)"
        }
        _ => "lower(hex(name)), lower(hex(raw)), at, flags + 0, json_value(doc, '$.a'), floor(ln(abs(ratio)) * 1e6)",
    };
    let items = format!("SELECT id, qty, twice, price, big, size, {shown} FROM item");
    let others =
        [users, "pair", "parent", "child", "log"].map(|table| format!("SELECT * FROM {table}"));
    let tables = others.into_iter().chain([items]).map(|query| {
        let mut rows = database.query(&query);
        rows.sort();
        rows
    });
    tables.collect()
}

fn prepare(source: Kind, target: Kind) -> Option<Pair> {
    let pair = Pair::new(source, target)?;
    pair.source.query(TABLES);
    if target == Kind::Postgres {
        pair.target.query(IN_POSTGRES);
    }
    Some(pair)
}

/// Kills the agent again and again while the source changes.
fn ends_up_equal(pair: &Pair, seed: u64) {
    let mut random = Rng::with_seed(seed);
    for _ in 0..8 {
        work(&pair.source, &mut random, 100);
        let agent = pair.target.project.start(RUN);
        work(&pair.source, &mut random, 50);
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        agent.kill();
    }
    pair.target.project.succeed(ONCE);
    let expected = contents(&pair.source, "user");
    assert!(expected.iter().all(|rows| !rows.is_empty()));
    assert_eq!(contents(&pair.target, "people"), expected);
}

#[test]
fn a_folder_of_logs_is_applied_to_each_kind_of_server() {
    let kinds =
        [(Kind::MariaDb, Kind::MySql), (Kind::MySql, Kind::MariaDb), (Kind::MySql, Kind::Postgres)];
    for (seed, (source, target)) in (1..).zip(kinds) {
        let Some(pair) = prepare(source, target) else { continue };
        pair.configure("rename.user: people");
        ends_up_equal(&pair, seed);
    }
}

#[test]
fn a_snapshot_that_starts_again_leaves_no_old_rows() {
    for (source, target) in [(Kind::MariaDb, Kind::Postgres), (Kind::MySql, Kind::MySql)] {
        let Some(pair) = prepare(source, target) else { continue };
        let (proxy, mut random) = (Proxy::to(&pair.target), Rng::with_seed(9));
        work(&pair.source, &mut random, 200);
        pair.configure_with(
            &format!("url: '{}', snapshot: true", pair.source.url()),
            &proxy.url,
            "rename.user: people",
        );
        let mut agent = None;
        let last_table = proxy.hold("people", || agent = Some(pair.target.project.start(RUN)));
        drop(agent);
        last_table.cut_off_server();
        assert_eq!(pair.target.count("child"), pair.source.count("child"));
        assert_ne!(pair.target.count("child"), 0);
        pair.source.query("DELETE FROM child; DELETE FROM pair");
        ends_up_equal(&pair, 4);
    }
}
