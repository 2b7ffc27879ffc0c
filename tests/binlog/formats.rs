//! The three shapes of a change, and its headers.

use serde_json::{Value, json};

use super::{Server, on_servers, parsed};

/// Returns where the update begins.
fn change_a_row(server: &Server<'_>) -> String {
    server.run(
        "CREATE TABLE item (id INT, part VARCHAR(5), qty INT UNSIGNED, PRIMARY KEY (part, id));
         INSERT INTO item VALUES (1, 'a,b', 4)",
    );
    let position = server.position();
    let time = match server.is_mysql() {
        true => "original_commit_timestamp = 1700000000000000",
        false => "timestamp = 1700000000",
    };
    server.run(&format!("SET {time}; UPDATE item SET qty = 5"));
    server.run("UPDATE item SET id = 2; DELETE FROM item");
    position
}

/// The agent's events, each with `headers` and `body`.
fn with_headers(server: &Server<'_>, format: &str) -> Vec<Value> {
    server.configure(&format!("format = {format}\na.sinks.k.sink.serializer = json"));
    let mut events = server.catch_up();
    events.iter_mut().for_each(|it| it["body"] = parsed(it["body"].as_str()).remove(0));
    events
}

on_servers!(the_default_has_what_changed_and_headers_to_route_by);
fn the_default_has_what_changed_and_headers_to_route_by(server: &mut Server<'_>) {
    let position = change_a_row(server);
    let printed = server.project.succeed(&format!("binlog {}", server.mysql.data().display()));
    let expected = format!(
        r#"{{"database":"shop","table":"item","type":"update","ts":1700000000,"position":"{position}","data":{{"id":1,"part":"a,b","qty":5}},"old":{{"qty":4}}}}"#
    );
    assert_eq!(printed.lines().nth(3).unwrap(), expected);
    let events = with_headers(server, "json");
    let headers = json!({
        "database": "shop", "table": "item", "type": "update", "timestamp": "1700000000000",
        "key": r"a\,b,1", "keyColumns": r#"["part","id"]"#,
    });
    assert_eq!(events[3]["headers"], headers);
    let header =
        |name: &str| Value::from_iter(events.iter().map(|event| event["headers"][name].clone()));
    assert_eq!(header("type"), json!(["ddl", "ddl", "insert", "update", "update", "delete"]));
    assert_eq!(header("key"), json!([null, null, r"a\,b,1", r"a\,b,1", r"a\,b,2", r"a\,b,2"]));
    assert_eq!(header("table"), json!([null, "item", "item", "item", "item", "item"]));
}

on_servers!(canal_has_strings_in_arrays: mariadb MariaDb);
fn canal_has_strings_in_arrays(server: &mut Server<'_>) {
    change_a_row(server);
    server.run("CREATE TABLE b (raw BLOB, nothing INT); INSERT INTO b VALUES (x'00E9FF', NULL)");
    let events = server.print("--format canal");
    let expected = json!({
        "id": 4, "database": "shop", "table": "item", "pkNames": ["part", "id"], "isDdl": false,
        "type": "UPDATE", "es": 1_700_000_000_000_u64, "ts": events[3]["ts"], "sql": "", "gtid": "0-1-4",
        "sqlType": {"id": 4, "part": 12, "qty": -5},
        "mysqlType": {"id": "int", "part": "varchar(5)", "qty": "int unsigned"},
        "data": [{"id": "1", "part": "a,b", "qty": "5"}], "old": [{"qty": "4"}],
    });
    assert_eq!(events[3], expected);
    let keys = |event: &Value| {
        event.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    assert!(events.iter().all(|event| keys(event) == keys(&expected)));
    assert_eq!(
        json!([events[1]["isDdl"], events[1]["type"], events[1]["data"]]),
        json!([true, "CREATE", null])
    );
    assert_eq!(events[7]["data"], json!([{"raw": "\0éÿ", "nothing": null}]));
}

on_servers!(debezium_has_its_encodings_and_splits_a_changed_key);
fn debezium_has_its_encodings_and_splits_a_changed_key(server: &mut Server<'_>) {
    let position = change_a_row(server);
    server.run(
        "CREATE TABLE v (d DATE, t TIME(2), ms DATETIME, us DATETIME(6), z TIMESTAMP(1) NULL, flag BIT,
             bits BIT(9), price DECIMAL(6,2), no DATE, must DATETIME NOT NULL);
         INSERT INTO v VALUES ('1969-12-31', '-01:00:00.5', '1970-01-02', '1970-01-01 00:00:01.000002',
             '2020-01-01 05:30:00.5', 1, 258, -12.34, 0, 0)",
    );
    let events = with_headers(server, "debezium");
    let operations = Value::from_iter(events.iter().map(|event| event["body"]["op"].clone()));
    assert_eq!(operations, json!(["c", "u", "d", "c", "d", "c"]));
    let (update, source) = (&events[1]["body"], &events[1]["body"]["source"]);
    assert_eq!(
        json!([update["before"]["qty"], update["after"]["qty"], update["before"]["id"]]),
        json!([4, 5, 1])
    );
    assert_eq!(
        json!([source["db"], source["table"], source["name"], source["ts_ms"], source["row"]]),
        json!(["shop", "item", "log", 1_700_000_000_000_u64, 0])
    );
    assert_eq!(format!("{}:{}", source["file"].as_str().unwrap(), source["pos"]), position);
    let (old, new) = (r#"{"part":"a,b","id":1}"#, r#"{"part":"a,b","id":2}"#);
    let (delete, create) = (&events[2]["headers"], &events[3]["headers"]);
    assert_eq!(
        [
            &delete["key"],
            &delete["__debezium.newkey"],
            &create["key"],
            &create["__debezium.oldkey"]
        ],
        [old, new, new, old]
    );
    assert_eq!(
        json!([
            events[2]["body"]["after"],
            events[3]["body"]["before"],
            create["__debezium.newkey"]
        ]),
        json!([null, null, null])
    );
    let expected = json!({
        "d": -1, "t": -3_600_500_000_i64, "ms": 86_400_000, "us": 1_000_002, "z": "2020-01-01T00:00:00.5Z",
        "flag": true, "bits": "AgE=", "price": "+y4=", "no": null, "must": 0,
    });
    assert_eq!(events[5]["body"]["after"], expected);
}

on_servers!(the_audit_trail_sample_files_changes_by_table_and_hour: mariadb MariaDb);
fn the_audit_trail_sample_files_changes_by_table_and_hour(server: &mut Server<'_>) {
    change_a_row(server);
    server.project.write("audit.yaml", include_str!("../../conf/mysql-audit.yaml"));
    let mut command = server.project.command("agent -f audit.yaml --once");
    assert!(
        command
            .env("BINLOG_DIR", server.mysql.data())
            .env("TZ", "UTC")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(server.project.lines("audit").len(), 6);
    let hours = server.project.files("audit/shop/2023-11-14");
    assert!(hours.len() == 1 && hours[0].to_string_lossy().contains("22"), "{hours:?}");
}
