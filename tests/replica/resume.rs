//! Going on after cuts, kills, failovers and purges.

use std::net::Shutdown;

use flumen_engine::testkit::eventually;

use super::relay::Relay;
use super::{Follower, insert, logs, on_each_server, options, purge, reset};
use crate::monitor::Port;
use crate::support::mysql::{Flavour, MySql};

const MODES: [&str; 2] = ["gtid: false", "gtid: true"];

fn gtids(server: &MySql) -> String {
    let variable =
        if server.flavour == Flavour::MySql { "gtid_executed" } else { "gtid_binlog_pos" };
    server.query(&format!("SELECT @@GLOBAL.{variable}")).concat().replace("\\n", "")
}

#[test]
fn b7_a_cut_or_a_kill_at_each_event_of_a_transaction_loses_and_repeats_nothing() {
    on_each_server(|server| {
        let relay = Relay::to(server.port);
        // A transaction of two statements has this many events.
        let events = if server.flavour == Flavour::MySql { 7 } else { 8 };
        let mut last = 0;
        for mode in MODES {
            let follower = Follower::new(relay.port, mode);
            let mut agent = follower.start();
            last += 1;
            insert(server, [last]);
            follower.wait_for_id(last);
            relay.wait_for_event(logs(server)[0].1);
            for (passed, kills) in (0..events).flat_map(|passed| [(passed, false), (passed, true)])
            {
                relay.fall_silent_after(passed);
                insert(server, [last + 1, last + 2]);
                let connection = relay.silent();

                if kills {
                    agent.kill();
                    agent = follower.start();
                } else {
                    connection.shutdown(Shutdown::Both).unwrap();
                }
                last += 2;
                follower.wait_for_id(last);
                relay.wait_for_event(logs(server)[0].1);
            }
            agent.stop();
            assert_eq!(follower.ids(), Vec::from_iter(1..=last), "{mode}");
        }
    });
}

#[test]
fn b8_gtids_follow_a_failover_and_file_positions_stop_at_it() {
    on_each_server(|first| {
        let options = options(first.flavour, ["--log-bin=other", "--server-id=2"]);
        let Some(mut second) =
            MySql::start(first.flavour, &[&options[..], &["--log-slave-updates"]].concat())
        else {
            return;
        };
        let other = "SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa";
        let (origins, replicate) = match first.flavour {
            Flavour::MySql => (
                [format!("{other}:3'"), format!("{other}:7'"), format!("{other}:nightly:2'")],
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = PORT#,
                 SOURCE_USER = 'flumen', SOURCE_PASSWORD = 'secret', SOURCE_AUTO_POSITION = 1,
                 GET_SOURCE_PUBLIC_KEY = 1; START REPLICA",
            ),
            Flavour::MariaDb => (
                ["gtid_domain_id = 4", "gtid_seq_no = 50", "server_id = 9"].map(|set| format!("SET {set}")),
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = PORT#, MASTER_USER = 'flumen',
                 MASTER_PASSWORD = 'secret', MASTER_USE_GTID = slave_pos; START REPLICA",
            ),
        };
        for (id, origin) in (1..).zip(origins) {
            first.query(&format!("{origin}; INSERT INTO shop.item VALUES ({id}, 0)"));
        }
        let [by_file, by_gtid] = MODES.map(|mode| Follower::new(first.port, mode));
        for (follower, mode) in [&by_file, &by_gtid].into_iter().zip(MODES) {
            follower.catch_up();
            follower.point_at(second.port, mode);
        }
        assert!(by_gtid.fail().contains("is behind or has another history"));

        if first.flavour == Flavour::MariaDb {
            assert!(
                Follower::new(second.port, "ssl: true").fail().contains("the server has no TLS")
            );
        }

        insert(first, [4]);
        second.query(&replicate.replace("PORT#", &first.port.to_string()));
        eventually("the replica has caught up", || gtids(&second) == gtids(first));
        second.query("STOP REPLICA; FLUSH LOGS");
        insert(&second, [5]);
        by_gtid.catch_up();
        insert(&second, [6]);
        by_gtid.catch_up();
        assert_eq!(by_gtid.ids(), [1, 2, 3, 4, 5, 6]);
        assert!(by_gtid.rows()[5]["position"].as_str().unwrap().starts_with("other.000002:"));
        assert!(by_file.fail().contains("the server has changed"));
        assert_eq!(by_file.ids(), [1, 2, 3]);

        // As after a power cut, the log has lost its end, whose GTIDs would be given out again.
        if first.flavour == Flavour::MariaDb {
            let (name, length) = logs(&second).pop().unwrap();
            insert(&second, [7]);
            by_gtid.catch_up();
            second.kill();
            let log = std::fs::File::options().write(true).open(second.data().join(name));
            log.unwrap().set_len(length).unwrap();
            second.resume();
            (8..10).for_each(|id| insert(&second, [id]));
            assert!(by_gtid.fail().contains("shorter than what was read"));
        }
    });
}

#[test]
fn b9_the_pointer_follows_idle_logs_and_a_purge_past_it_stops_the_source() {
    on_each_server(|server| {
        let followers = MODES.map(|mode| Follower::new(server.port, mode));
        followers.iter().for_each(Follower::catch_up);
        server.query("FLUSH LOGS; CREATE DATABASE elsewhere; DROP DATABASE elsewhere; FLUSH LOGS");
        followers.iter().for_each(Follower::catch_up);
        purge(server);
        insert(server, [1]);
        followers.iter().for_each(Follower::catch_up);
        insert(server, [2]);
        server.query("FLUSH LOGS");
        purge(server);
        insert(server, [3]);
        for follower in followers {
            let errors = follower.fail();
            assert!(errors.contains("purged"), "{errors}");
            assert_eq!(follower.ids(), [1]);
        }
    });
}

#[test]
fn logs_that_were_reset_are_not_taken_for_the_old_ones() {
    on_each_server(|server| {
        let followers = MODES.map(|mode| Follower::new(server.port, mode));
        followers.iter().for_each(Follower::catch_up);
        server.query("DO SLEEP(1)");
        reset(server);
        (1..10).for_each(|id| insert(server, [id]));
        for follower in followers {
            assert!(follower.fail().contains("logs were reset"));
            assert!(follower.ids().is_empty());
        }
    });
}

#[test]
fn a_first_start_is_at_a_position_after_gtids_or_at_a_time() {
    on_each_server(|server| {
        insert(server, [1]);
        server.query("FLUSH LOGS");
        insert(server, [2]);
        let ((file, position), gtids) = (logs(server).pop().unwrap(), gtids(server));
        let time = server.query("DO SLEEP(1); SET time_zone = '+00:00'; SELECT NOW()").concat();
        insert(server, [3]);
        server.query("FLUSH LOGS");
        insert(server, [4]);
        for start in [
            format!("startPosition: '{file}:{position}'"),
            format!("startGtids: '{gtids}'"),
            format!("startGtids: '{gtids}', gtid: false"),
            format!("startTime: '{}Z'", time.replace(' ', "T")),
        ] {
            let follower = Follower::new(server.port, &start);
            follower.catch_up();
            follower.catch_up();
            assert_eq!(follower.ids(), [3, 4], "{start}");
        }
    });
}

#[test]
fn b11_a_row_of_more_than_one_packet_arrives_whole() {
    on_each_server(|server| {
        server.query(
            "CREATE TABLE shop.large (id INT, body LONGTEXT);
             INSERT INTO shop.large VALUES (1, CONCAT(REPEAT('0123456789', 1700000), 'end')), (2, '')",
        );
        for mode in ["snapshot: false", "snapshot: true"] {
            let follower = Follower::new(server.port, mode);
            follower.catch_up();
            let rows = follower.rows();
            assert!(rows[0]["data"]["body"] == "0123456789".repeat(1_700_000) + "end", "{mode}");
            assert_eq!((rows.len(), &rows[1]["data"]["id"]), (2, &2.into()));
        }
    });
}

#[test]
fn a_large_compressed_transaction_takes_little_memory() {
    on_each_server(|server| {
        if server.flavour != Flavour::MySql {
            return;
        }
        let follower = Follower::new(server.port, "gtid: false");
        let agent = follower.start();
        agent.wait_for_log("following");
        // Noise, so that it is one event of 80 MB. Only the server can name the table's columns.
        let noise = ["RANDOM_BYTES(1000)"; 10].join(", ");
        server.query(&format!(
            "SET sql_log_bin = 0; CREATE DATABASE bulk; CREATE TABLE bulk.noise (bytes BLOB);
             CREATE TABLE bulk.model (id INT); SET sql_log_bin = 1;
             CREATE TABLE shop.copy LIKE bulk.model;
             SET binlog_transaction_compression = ON, cte_max_recursion_depth = 8000;
             BEGIN; INSERT INTO shop.copy VALUES (1);
             INSERT INTO bulk.noise WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 8000)
               SELECT CONCAT({noise}) FROM n;
             INSERT INTO shop.copy VALUES (2); COMMIT; DROP DATABASE bulk"
        ));
        let events = server.query("SHOW BINLOG EVENTS LIMIT 12").concat();
        assert!(events.contains("Transaction_payload") && logs(server)[0].1 > 80_000_000);
        insert(server, [3]);
        follower.wait_for_id(3);
        assert!(agent.peak_mebibytes() < 60, "{} MiB", agent.peak_mebibytes());
        agent.stop();
        insert(server, [4]);
        // A new one first looks through the log for DDL, and there passes over the transaction.
        for follower in [follower, Follower::new(server.port, "gtid: true")] {
            follower.catch_up();
            assert_eq!(follower.ids(), [1, 2, 3, 4]);
        }
    });
}

#[test]
fn b14_missed_heartbeats_cause_a_reconnect_and_lag_is_visible() {
    on_each_server(|server| {
        let relay = Relay::to(server.port);
        let follower = Follower::new(relay.port, "heartbeatInterval: 200ms");
        let port = Port::free();
        let start = || follower.0.start(&format!("-f agent.yaml --monitor {}", port.0));
        let agent = start();
        insert(server, [1]);
        follower.wait_for_id(1);
        relay.wait_for_event(logs(server)[0].1);
        relay.fall_silent_after(0);
        insert(server, [2]);
        let _open = relay.silent();
        follower.wait_for_id(2);
        agent.wait_for_log("the server has been silent for 600ms");
        // A change of long ago counts as lag until a heartbeat says that no other follows it.
        let insert_at = |id: u64, time: usize| {
            server.query(&format!(
                "SET timestamp = {time} /*!80001 , original_commit_timestamp = {time}000000 */;
                 INSERT INTO shop.item VALUES ({id}, 0)"
            ));
            port.wait_for("last_event_time", "db", time);
        };
        insert_at(3, 1_600_000_000);
        port.wait_for("lag_seconds", "db", 0);
        follower.wait_for_id(3);
        agent.stop();
        assert_eq!(follower.ids(), [1, 2, 3]);
        follower.point_at(server.port, "heartbeatInterval: 600s");
        let _agent = start();
        insert_at(4, 1_700_000_000);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let lag = port.series("lag_seconds", "db").unwrap();
        assert!((now - 1_700_000_000.0 - lag).abs() < 600.0, "{lag}");
    });
}
