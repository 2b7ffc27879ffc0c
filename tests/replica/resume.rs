//! Going on after cuts, kills, failovers and purges.

use std::net::Shutdown;

use flumen_engine::testkit::eventually;

use super::relay::Relay;
use super::{Follower, insert, logs, on_each_server, options, purge, reset};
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
fn b14_missed_heartbeats_cause_a_reconnect() {
    on_each_server(|server| {
        let relay = Relay::to(server.port);
        let follower = Follower::new(relay.port, "heartbeatInterval: 200ms");
        let agent = follower.start();
        insert(server, [1]);
        follower.wait_for_id(1);
        relay.wait_for_event(logs(server)[0].1);
        relay.fall_silent_after(0);
        insert(server, [2]);
        let _open = relay.silent();
        follower.wait_for_id(2);
        agent.wait_for_log("the server has been silent for 600ms");
        agent.stop();
        assert_eq!(follower.ids(), [1, 2]);
    });
}
