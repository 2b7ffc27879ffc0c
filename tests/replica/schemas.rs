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
