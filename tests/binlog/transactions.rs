//! Compression, rollbacks, XA, statements and sizes.

use flumen_engine::testkit::eventually;

use super::{ONCE, Server, ids, numbers, on_servers, parsed, rows};

fn compressing(server: &Server<'_>) -> &'static str {
    match server.is_mysql() {
        true => "SET binlog_transaction_compression = ON",
        false => "SET GLOBAL log_bin_compress = ON, log_bin_compress_min_len = 10",
    }
}

on_servers!(compression_changes_no_event);
fn compression_changes_no_event(server: &mut Server<'_>) {
    let work = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, note TEXT); BEGIN;
         INSERT INTO t SELECT n, REPEAT('a', n) FROM {} ORDER BY n;
         UPDATE t SET note = 'b' WHERE id < 500; COMMIT; DELETE FROM t WHERE id > 900; DROP TABLE t; FLUSH BINARY LOGS",
        numbers(1000)
    );
    server.run(&work);
    server.run(&format!("{}; {work}", compressing(server)));
    let size = |name| server.mysql.data().join(name).metadata().unwrap().len();
    assert!(size("bin.000002") < size("bin.000001") / 4);
    let mut events = server.print("").split_off(1);
    events.iter_mut().for_each(|event| (event["ts"], event["position"]) = Default::default());
    assert_eq!(events.len(), 2 * (1000 + 499 + 100 + 2));
    assert!(events[..events.len() / 2] == events[events.len() / 2..]);
}

on_servers!(a_large_compressed_transaction_is_verified_and_read_from_its_file: mysql MySql);
fn a_large_compressed_transaction_is_verified_and_read_from_its_file(server: &mut Server<'_>) {
    server.run(&format!(
        "CREATE TABLE t (id INT, noise BLOB); {};
         INSERT INTO t SELECT n, RANDOM_BYTES(1000) FROM {} ORDER BY n; INSERT INTO t VALUES (1001, '')",
        compressing(server),
        numbers(1000)
    ));
    assert_eq!(ids(&server.print("")), Vec::from_iter(1..=1001));
    let mut log = std::fs::read(server.mysql.data().join("bin.000001")).unwrap();
    log[900_000] ^= 1;
    server.project.write("damaged", log);
    let finished = server.project.run("binlog damaged --include-ddl false");
    assert!(finished.stdout.is_empty() && finished.stderr.contains("checksum is wrong"));
}

on_servers!(only_committed_xa_rows_appear_even_after_a_restart);
fn only_committed_xa_rows_appear_even_after_a_restart(server: &mut Server<'_>) {
    server.configure("");
    server.run("CREATE TABLE t (id INT PRIMARY KEY, pad LONGTEXT)");
    let prepare = |name: &str, row: &str| {
        format!("XA START {name}; INSERT INTO t VALUES ({row}); XA END {name}; XA PREPARE {name}")
    };
    server.run(&format!("{}; XA ROLLBACK 'undone'", prepare("'undone'", "1, ''")));
    server.run(&prepare("'kept', 'branch', 7", "2, REPEAT('x', 3000000)"));
    server.run(&format!("{}; {}", compressing(server), prepare("'small'", "3, ''")));
    server.run(&prepare("'undone'", "4, ''"));
    server.run(
        "XA START 'one'; INSERT INTO t VALUES (5, ''); XA END 'one'; XA COMMIT 'one' ONE PHASE",
    );
    assert_eq!(ids(&server.catch_up()), [5]);
    // MariaDB lets go of a prepared transaction only once its session is gone.
    eventually("the sessions have ended", || {
        server.run("SHOW PROCESSLIST").iter().filter(|it| it.contains("root")).count() == 1
    });
    server.run("XA COMMIT 'small'; XA ROLLBACK 'undone'; XA COMMIT 'kept', 'branch', 7");
    let events = server.catch_up();
    assert_eq!(ids(&events), [5, 3, 2]);
    assert_eq!(rows(&events)[2]["pad"].as_str().unwrap().len(), 3_000_000);
    assert!(
        server
            .project
            .files("state")
            .iter()
            .all(|file| file.extension().is_none_or(|it| it != "xa"))
    );
}

on_servers!(myisam_rows_stay_and_rolled_back_rows_go);
fn myisam_rows_stay_and_rolled_back_rows_go(server: &mut Server<'_>) {
    server.run(
        "CREATE TABLE t (id INT); CREATE TABLE wide (id INT, pad TEXT);
         CREATE TABLE m (id INT) ENGINE = MyISAM",
    );
    // With GTIDs, MySQL lets no transaction mix engines, but its temporary tables have the same effect.
    let unsafe_write = |id| match server.is_mysql() {
        true => "CREATE TEMPORARY TABLE scratch (id INT); DROP TEMPORARY TABLE scratch".to_owned(),
        false => format!("INSERT INTO m VALUES ({id})"),
    };
    server.run(&format!(
        "INSERT INTO m VALUES (1);
         BEGIN; INSERT INTO t VALUES (2); SAVEPOINT a; INSERT INTO t SELECT 900 FROM {}; {};
         SAVEPOINT b; ROLLBACK TO A; INSERT INTO t VALUES (3); COMMIT;
         BEGIN; SAVEPOINT first; INSERT INTO t VALUES (901); {}; ROLLBACK TO first; INSERT INTO t VALUES (4); COMMIT;
         BEGIN; INSERT INTO wide SELECT n, REPEAT('x', 2000) FROM {0}; {};
         CREATE TEMPORARY TABLE gone (id INT); ROLLBACK; INSERT INTO m VALUES (5)",
        numbers(1000),
        unsafe_write(6),
        unsafe_write(7),
        unsafe_write(8),
    ));
    let mut found = ids(&server.print(""));
    found.sort();
    let kept = server.run("SELECT id FROM t UNION ALL SELECT id FROM m ORDER BY id");
    assert_eq!(found.iter().map(u64::to_string).collect::<Vec<_>>(), kept);
}

on_servers!(a_statement_in_place_of_rows_is_reported_and_kept);
fn a_statement_in_place_of_rows_is_reported_and_kept(server: &mut Server<'_>) {
    server.configure("tables = shop.t");
    server.run(
        "CREATE TABLE t (id INT); CREATE TABLE beat (id INT); SET binlog_format = STATEMENT;
         INSERT INTO t VALUES (1); INSERT INTO beat VALUES (1); SET binlog_format = ROW; INSERT INTO t VALUES (2)",
    );
    let finished = server.project.run(ONCE);
    assert!(finished.stderr.contains("rows of shop.t that cannot be captured"), "{finished:?}");
    assert_eq!(ids(&server.catch_up()), [2]);
    let letters = server.project.succeed("queue dump -f a.conf");
    if !server.is_mysql() {
        server.run("SET binlog_format = MIXED; ANALYZE FORMAT = JSON DELETE FROM t");
        assert!(server.project.run(ONCE).stderr.contains("rows of shop.t that cannot be captured"));
    }
    assert!(
        letters.lines().count() == 1 && letters.contains("INSERT INTO t VALUES (1)"),
        "{letters}"
    );
}

on_servers!(a_large_transaction_takes_little_memory_and_a_large_row_is_whole);
fn a_large_transaction_takes_little_memory_and_a_large_row_is_whole(server: &mut Server<'_>) {
    server.configure("includeDdl = false\na.channels.c.byteCapacity = 4MiB");
    // Of 60 MB, which MySQL compresses to one event, and whose savepoint makes it wait on disk.
    server.run(&format!(
        "CREATE TABLE t (id INT, pad LONGTEXT); {}; BEGIN; INSERT INTO t VALUES (0, ''); SAVEPOINT a;
         INSERT INTO t SELECT n, REPEAT('x', 10000) FROM {}; COMMIT",
        if server.is_mysql() { compressing(server) } else { "DO 0" },
        numbers(6_000)
    ));
    let agent = server.project.start("-f a.conf");
    let written =
        || server.project.files("out").iter().map(|it| it.metadata().unwrap().len()).sum::<u64>();
    eventually("the rows are written", || written() > 60_000_000);
    assert!(agent.peak_mebibytes() < 60, "{} MiB", agent.peak_mebibytes());
    server.run("INSERT INTO t VALUES (1, REPEAT('y', 17000000))");
    eventually("the large row is written", || written() > 77_000_000);
    agent.stop();
    let mut lines = server.project.lines("out");
    assert_eq!(lines.len(), 6002);
    assert!(parsed(lines.pop())[0]["data"]["pad"] == "y".repeat(17_000_000));
}
