//! Changes that cannot be applied, and the way on.

use flumen_engine::testkit::eventually;

use super::Pair;
use crate::sql::databases::Kind;
use crate::sql::proxy::Proxy;
use crate::sql::{ONCE, RUN};
use crate::support::Process;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int)";

impl Pair {
    /// Runs the agent until it stops for `cause`, and gives the position that it names.
    #[track_caller]
    fn stop_for(&self, cause: &str) -> String {
        let agent = self.target.project.start(RUN);
        agent.wait_for_log(cause);
        position(&agent)
    }
}

fn position(agent: &Process) -> String {
    let log = agent.log();
    let (_, rest) = log.rsplit_once("the sync has stopped at ").unwrap();
    rest.split(' ').next().unwrap().trim_end_matches([',', ':']).to_owned()
}

#[test]
fn ddl_that_postgres_cannot_run_stops_the_sync_until_it_is_skipped() {
    let Some(pair) = Pair::new(Kind::MariaDb, Kind::Postgres) else { return };
    pair.source.query(&format!(
        "{TABLE}; INSERT t VALUES (1, 1); CREATE INDEX i ON t (n); ALTER TABLE t ADD KEY j (n), COMMENT 'x';
         INSERT t VALUES (2, 2); ALTER TABLE t ADD more int DEFAULT 5; INSERT t VALUES (3, 3, 3)"
    ));
    pair.configure("");
    pair.stop_for("create the table t by hand");
    pair.target.query(TABLE);
    let position = pair.stop_for(r#"at the statement "ALTER TABLE t ADD more int DEFAULT 5""#);
    assert_eq!(pair.target.count("t"), 2);
    pair.target.query("ALTER TABLE t ADD more int DEFAULT 5");
    pair.configure(&format!("skip: ['{position}']"));
    pair.target.project.succeed(ONCE);
    assert_eq!(pair.target.query("SELECT * FROM t ORDER BY id"), ["1\t1\t5", "2\t2\t5", "3\t3\t3"]);
}

#[test]
fn ddl_runs_on_mysql_under_the_names_of_the_copies() {
    let Some(pair) = Pair::new(Kind::MySql, Kind::MySql) else { return };
    let source = &pair.source.name;
    pair.source.query(&format!(
        "{TABLE}; INSERT t VALUES (1, 1); USE mysql; ALTER TABLE {source}.t ADD zero date AFTER id, RENAME COLUMN n TO m;
         USE {source}; SET sql_mode = ''; INSERT t VALUES (2, '2020-00-00', 2);
         CREATE TABLE t_new LIKE t; ALTER TABLE t_new MODIFY m bigint; INSERT t_new SELECT * FROM t;
         RENAME TABLE t TO t_old, t_new TO t; DROP TABLE t_old; INSERT t VALUES (3, NULL, 1 << 40);
         ALTER TABLE t ADD made datetime DEFAULT CURRENT_TIMESTAMP"
    ));
    pair.configure("rename.t: copy");
    pair.stop_for("the values that its default gives to old rows");
    assert_eq!(pair.target.query("SHOW TABLES"), ["copy", "flumen_marks"]);
    assert_eq!(
        pair.target.query("SELECT * FROM copy"),
        pair.source.query("SELECT id, zero, m FROM t")
    );
}

#[test]
fn ddl_that_outlives_a_killed_agent_runs_once() {
    let Some(pair) = Pair::new(Kind::MariaDb, Kind::MariaDb) else { return };
    let proxy = Proxy::to(&pair.target);
    pair.source.query(TABLE);
    pair.configure_with(&pair.folder(), &proxy.url, "");
    let agent = pair.target.project.start(RUN);
    // Each run of it would add one more index.
    let mut statement = proxy.hold("ADD INDEX", || {
        pair.source.query("ALTER TABLE t ADD INDEX (n); INSERT t VALUES (1, 1)");
    });
    agent.kill();
    let agent = pair.target.project.start(RUN);
    agent.wait_for_log("an earlier connection is still running it");
    statement.deliver();
    statement.cut_off_server();
    pair.wait_for("SELECT * FROM t", &["1\t1"]);
    assert_eq!(pair.target.query("SHOW INDEX FROM t").len(), 2);
}

#[test]
fn a_copy_that_would_differ_stops_the_sync_with_all_earlier_changes_stored() {
    let Some(pair) = Pair::new(Kind::MariaDb, Kind::MariaDb) else { return };
    pair.source.query(
        "CREATE TABLE t (id varchar(5) COLLATE utf8mb4_bin PRIMARY KEY, n int, m int);
         INSERT t VALUES ('a', 1, 1); INSERT t VALUES ('A', 2, 2); INSERT t VALUES ('b', 3, 3)",
    );
    pair.target.query(
        "CREATE TABLE t (id varchar(5) PRIMARY KEY, n int, m int); INSERT t VALUES ('x', 0, 0)",
    );
    pair.configure("");
    pair.stop_for("t has rows that this sink did not write");
    pair.target.query("DELETE FROM t");
    let clash = pair.stop_for("another row has the same value in a unique key");
    assert_eq!(pair.target.query("SELECT * FROM t"), ["a\t1\t1"]);
    pair.configure(&format!("skip: ['{clash}']"));
    pair.target.project.succeed(ONCE);
    assert_eq!(pair.target.query("SELECT * FROM t"), ["a\t1\t1", "b\t3\t3"]);

    pair.target.query("DELETE FROM t WHERE id = 'b'");
    pair.source.query("SET binlog_row_image = MINIMAL; UPDATE t SET n = 4 WHERE id = 'b'");
    pair.stop_for("t lacks the row to be updated");
    pair.target.query("INSERT t VALUES ('b', 3, 3)");
    pair.source.query("CREATE TABLE bare (n int); INSERT bare VALUES (1); DELETE FROM bare");
    pair.stop_for("bare has no primary key by which to find the row");
    assert_eq!(pair.target.query("SELECT * FROM t"), ["a\t1\t1", "b\t4\t3"]);
}

#[test]
fn a_copy_must_have_the_foreign_keys_that_cascade() {
    let Some(pair) = Pair::new(Kind::MariaDb, Kind::Postgres) else { return };
    pair.source.query(&format!(
        "{TABLE}; CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)"
    ));
    pair.target.query(&format!("{TABLE}; CREATE TABLE child (id int PRIMARY KEY)"));
    pair.configure("");
    pair.stop_for("child needs the same key");
}

#[test]
fn changes_whose_rows_the_log_lacks_stop_the_sync() {
    for (statement, cause) in [
        ("SET binlog_format = STATEMENT; UPDATE t SET doc = '1'", "turn off `requireRows`"),
        (
            "SET binlog_row_image = MINIMAL, binlog_row_value_options = PARTIAL_JSON; UPDATE t SET doc = json_set(doc, '$[0]', 2)",
            "the log holds only edits of its document",
        ),
    ] {
        let Some(pair) = Pair::new(Kind::MySql, Kind::MySql) else { return };
        pair.source.query(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, doc json); INSERT t VALUES (1, json_array(1, repeat('x', 99))); {statement}"
        ));
        pair.configure("");
        let agent = pair.target.project.start(RUN);
        agent.wait_for_log(cause);
        eventually("the earlier row is stored", || {
            pair.target.query("SHOW TABLES LIKE 't'").len() == 1
        });
        pair.wait_for("SELECT doc -> '$[0]' FROM t", &["1"]);
    }
}

#[test]
fn statements_that_would_do_otherwise_to_the_copy_stop_the_sync() {
    for (target, statement, cause) in [
        (Kind::MariaDb, "ALTER TABLE t MODIFY at timestamp NULL", "depends on the time zone"),
        (Kind::MariaDb, "ALTER TABLE t ADD n bigint DEFAULT unix_timestamp()", "its default gives"),
        (Kind::MariaDb, "CREATE TABLE U (id int)", "must name `U` too"),
        (
            Kind::Postgres,
            "ALTER IGNORE TABLE t ADD UNIQUE (at)",
            "only MySQL and MariaDB can run it",
        ),
    ] {
        let Some(pair) = Pair::new(Kind::MariaDb, target) else { continue };
        pair.source
            .query(&format!("CREATE TABLE t (id int PRIMARY KEY, at datetime); {statement}"));
        if target == Kind::Postgres {
            pair.target.query("CREATE TABLE t (id int PRIMARY KEY, at timestamp)");
        }
        pair.configure("rename.u: v");
        pair.stop_for(cause);
    }
}

#[test]
fn a_row_that_came_and_went_deletes_none_that_the_copy_takes_for_it() {
    let Some(pair) = Pair::new(Kind::MariaDb, Kind::MariaDb) else { return };
    pair.source.query("ALTER DATABASE COLLATE utf8mb4_bin; CREATE TABLE t (k varchar(9) PRIMARY KEY); INSERT t VALUES ('a')");
    pair.configure("");
    pair.target.project.succeed(ONCE);
    pair.source.query("BEGIN; INSERT t VALUES ('A'); DELETE FROM t WHERE k = 'A'; COMMIT");
    pair.target.project.succeed(ONCE);
    assert_eq!(pair.target.query("SELECT * FROM t"), ["a"]);
}
