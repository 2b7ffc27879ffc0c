//! Where column names come from.

use serde_json::json;

use super::{ONCE, Server, on_servers, rows};

on_servers!(each_row_has_the_schema_of_its_time);
fn each_row_has_the_schema_of_its_time(server: &mut Server<'_>) {
    server.configure("");
    server.run("CREATE TABLE t (id INT PRIMARY KEY, a TINYINT UNSIGNED, z ENUM('p', 'q')); FLUSH BINARY LOGS");
    server.catch_up();
    server.run("PURGE BINARY LOGS TO 'bin.000002'");
    server.run(
        "INSERT INTO t VALUES (1, 255, 'q');
         ALTER TABLE t ADD m VARCHAR(9) CHARSET latin1 AFTER id; INSERT INTO t VALUES (2, 'é', 2, 'p');
         ALTER TABLE t DROP a; ALTER TABLE t RENAME COLUMN z TO y; INSERT INTO t VALUES (3, 'è', 'q');
         ALTER TABLE t CONVERT TO CHARSET utf8mb4, MODIFY id BIGINT AFTER y; INSERT INTO t VALUES ('😀', 1, 4)",
    );
    let expected = json!([
        {"id": 1, "a": 255, "z": "q"},
        {"id": 2, "m": "é", "a": 2, "z": "p"},
        {"id": 3, "m": "è", "y": "q"},
        {"m": "😀", "y": "p", "id": 4},
    ]);
    assert_eq!(rows(&server.catch_up()), expected);
}

on_servers!(a_change_that_was_not_logged_stops_the_source);
fn a_change_that_was_not_logged_stops_the_source(server: &mut Server<'_>) {
    server.configure("");
    server.run(
        "CREATE TABLE t (id INT); INSERT INTO t VALUES (1);
         SET sql_log_bin = 0; ALTER TABLE t ADD a INT FIRST; SET sql_log_bin = 1;
         INSERT INTO t VALUES (9, 2); CREATE TABLE u (id INT); INSERT INTO u VALUES (3)",
    );
    for _ in 0..2 {
        let errors = server.project.fail(ONCE);
        assert!(
            errors.contains("shop.t do not fit") && errors.contains("2 columns, not 1"),
            "{errors}"
        );
    }
    server.configure("excludeTables = shop.t");
    assert_eq!(rows(&server.catch_up()), json!([{"id": 1}, {"id": 3}]));
}

on_servers!(a_swapped_table_is_followed_past_other_ddl);
fn a_swapped_table_is_followed_past_other_ddl(server: &mut Server<'_>) {
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE _t_new LIKE t;
         ALTER TABLE _t_new ADD note TEXT FIRST; INSERT INTO _t_new VALUES ('copied', 1);
         CREATE TABLE other (id INT, twice INT AS (id * 2), CHECK (id > 0)) PARTITION BY HASH (id) PARTITIONS 2;
         ALTER TABLE other COALESCE PARTITION 1; CREATE VIEW v AS SELECT 1; ANALYZE TABLE t;
         CREATE USER visitor IDENTIFIED BY 'word'; DROP USER visitor;
         CREATE TRIGGER g BEFORE INSERT ON other FOR EACH ROW SET @a = 1;
         RENAME TABLE t TO _t_old, _t_new TO t; INSERT INTO t VALUES ('live', 2);
         CREATE TABLE copy AS SELECT * FROM t WHERE id = 2; TRUNCATE t",
    );
    let events = server.print("--tables shop.t,shop.copy");
    assert_eq!(rows(&events), json!([{"note": "live", "id": 2}, {"note": "live", "id": 2}]));
    let statements = events
        .iter()
        .filter_map(|event| Some((event["sql"].as_str()?.get(..8)?, event["table"].as_str())));
    let expected = [
        ("CREATE D", None),
        ("CREATE T", Some("t")),
        ("RENAME T", Some("t")),
        ("CREATE T", Some("copy")),
        ("TRUNCATE", Some("t")),
    ];
    assert_eq!(statements.collect::<Vec<_>>(), expected);
}

on_servers!(columns_with_no_known_name_are_numbered);
fn columns_with_no_known_name_are_numbered(server: &mut Server<'_>) {
    server.run("CREATE TABLE t (id INT, new_name TEXT)");
    server.purge();
    server
        .run("CREATE TABLE IF NOT EXISTS t (id INT, old_name TEXT); INSERT INTO t VALUES (1, 'é')");
    let finished = server.project.run(&format!("binlog {}", server.mysql.data().display()));
    assert!(finished.stdout.contains(r#""data":{"@1":1,"@2":"é"}"#), "{finished:?}");
    assert!(finished.stderr.contains("columns of shop.t are numbered"), "{finished:?}");
}

on_servers!(a_create_if_not_exists_counts_only_if_it_created);
fn a_create_if_not_exists_counts_only_if_it_created(server: &mut Server<'_>) {
    let reset = if server.is_mysql() { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    server.run(&format!(
        "CREATE TABLE t (cents INT); {reset}; CREATE DATABASE IF NOT EXISTS shop;
         CREATE TABLE IF NOT EXISTS t (price INT); CREATE TABLE IF NOT EXISTS u (id INT);
         INSERT INTO t VALUES (5); INSERT INTO u VALUES (6)"
    ));
    assert_eq!(rows(&server.print("")), json!([{"@1": 5}, {"id": 6}]));
}

on_servers!(hidden_columns_shift_nothing);
fn hidden_columns_shift_nothing(server: &mut Server<'_>) {
    server.run(match server.is_mysql() {
        true => "CREATE TABLE t (id INT, INDEX ((id + 1)), a TEXT); CREATE TABLE kept (id INT, a TEXT)",
        false => "CREATE TABLE t (id INT, a TEXT UNIQUE); CREATE TABLE kept (id INT, a TEXT) WITH SYSTEM VERSIONING",
    });
    server.run("INSERT INTO t VALUES (1, 'x'); INSERT INTO kept VALUES (2, 'y')");
    let rows = rows(&server.print(""));
    assert_eq!((&rows[0], &rows[1]["a"]), (&json!({"id": 1, "a": "x"}), &json!("y")));
    assert_eq!(rows[1].get("row_end").is_none(), server.is_mysql());
}
