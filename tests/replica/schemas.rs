//! Column names from the server, for tables that are older than the log.

use serde_json::{Value, json};

use super::{Follower, insert, on_each_server, purge};

fn data(follower: &Follower) -> Vec<Value> {
    follower.rows().into_iter().map(|mut row| row["data"].take()).collect()
}

#[test]
fn todays_names_are_used_only_back_to_the_tables_last_change() {
    on_each_server(|server| {
        server.query(
            "CREATE TABLE shop.steady (name CHAR(3) CHARSET latin1, size INT UNSIGNED); FLUSH LOGS",
        );
        purge(server);
        // The rename leaves the types as they were, so only the log can tell that the name is new.
        server.query(
            "USE shop; INSERT INTO item VALUES (1, 10); INSERT INTO steady VALUES ('é', 4000000000);
             ALTER TABLE item RENAME COLUMN qty TO price; INSERT INTO item VALUES (2, 20)",
        );
        for mode in ["gtid: false", "gtid: true"] {
            let follower = Follower::new(server.port, mode);
            follower.catch_up();
            let expected = [
                json!({"@1": 1, "@2": 10}),
                json!({"name": "é", "size": 4_000_000_000_u32}),
                json!({"id": 2, "price": 20}),
            ];
            assert_eq!(data(&follower), expected);
        }
    });
}

#[test]
fn names_from_the_server_are_kept_with_the_pointer() {
    on_each_server(|server| {
        server.query("FLUSH LOGS");
        purge(server);
        let follower = Follower::new(server.port, "");
        follower.catch_up();
        insert(server, [1]);
        server.query("ALTER TABLE shop.item ADD tag INT AFTER id; INSERT INTO shop.item VALUES (2, 7, 8); DROP TABLE shop.item");
        follower.catch_up();
        assert_eq!(
            data(&follower),
            [json!({"id": 1, "qty": 0}), json!({"id": 2, "tag": 7, "qty": 8})]
        );
    });
}

#[test]
fn tables_that_are_made_from_unknown_parts_after_a_snapshot_are_read_rightly() {
    on_each_server(|server| {
        server.query(
            "ALTER DATABASE shop CHARSET latin1; DROP DATABASE IF EXISTS patterns;
             CREATE DATABASE patterns; CREATE TABLE patterns.t (id INT UNSIGNED)",
        );
        let follower = Follower::new(server.port, "snapshot: true");
        let agent = follower.start();
        agent.wait_for_log("following");
        server.query(
            "USE shop; CREATE TABLE note (id INT, body CHAR(9)); INSERT INTO note VALUES (1, 'café');
             CREATE TABLE copy LIKE patterns.t; INSERT INTO copy VALUES (4000000000);
             INSERT INTO item VALUES (2, 0)",
        );
        follower.0.wait_for_lines("out", 6);
        let log = agent.stop();
        assert!(!log.contains("starting it again"), "{log}");
        let expected = [
            json!({"id": 1, "body": "café"}),
            json!({"id": 4_000_000_000_u32}),
            json!({"id": 2, "qty": 0}),
        ];
        assert_eq!(data(&follower), expected);
    });
}

#[test]
fn a_label_that_the_server_cannot_show_is_never_replaced_by_a_question_mark() {
    on_each_server(|server| {
        let create =
            |name| format!("CREATE TABLE shop.{name} (mood ENUM('ok', '😀')) CHARSET utf8mb4");
        server.query(&format!("{}; FLUSH LOGS", create("old")));
        purge(server);
        server.query(&format!(
            "{}; INSERT INTO shop.new VALUES (2); INSERT INTO shop.old VALUES (2)",
            create("new")
        ));
        for (mode, old) in [("snapshot: false", json!(2)), ("snapshot: true", json!("😀"))] {
            let follower = Follower::new(server.port, mode);
            follower.catch_up();
            assert_eq!(data(&follower), [json!({"mood": "😀"}), json!({"mood": old})], "{mode}");
        }
    });
}
