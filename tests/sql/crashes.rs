//! Rows and counts stay exact, whatever fails.

use std::time::Duration;

use flumen_engine::testkit::eventually;

use super::databases::{ALL, Database, Kind, SERVERS, each};
use super::proxy::Proxy;
use super::{ONCE, RUN, VIEW_TABLES, VIEWS};
use crate::support::Process;
use crate::support::postgres::Postgres;

#[test]
fn kills_leave_rows_and_counts_exact() {
    const LIVES: usize = 8;
    const EACH: usize = 1500;
    let mut random = fastrand::Rng::with_seed(5);
    for (database, channel) in each(&ALL).zip(["memory", "file"].into_iter().cycle()) {
        database.query(VIEW_TABLES);
        database.configure_with(&database.url(), channel, VIEWS);
        assert!(database.project.succeed("check -f agent.yaml").contains("exactly once"));
        for life in 0..LIVES {
            database.send_views(life * EACH..(life + 1) * EACH);
            let agent = database.project.start(RUN);
            if life % 2 == 0 {
                std::thread::sleep(Duration::from_millis(random.u64(..80)));
            } else {
                eventually("a new view is stored", || database.count("views") > life * EACH);
            }
            agent.kill();
        }
        database.project.succeed(ONCE);
        database.assert_views(LIVES * EACH);
    }
}

/// An agent that has stored the views up to 10 through a proxy.
fn behind_proxy(database: &Database, settings: &str) -> (Proxy, Process) {
    let proxy = Proxy::to(database);
    database.query(VIEW_TABLES);
    database.configure_with(&proxy.url, "memory", &format!("{VIEWS}, {settings}"));
    database.send_views(0..10);
    let agent = database.project.start(RUN);
    wait_for_views(database, 10);
    (proxy, agent)
}

#[track_caller]
fn wait_for_views(database: &Database, count: usize) {
    eventually("the views are stored", || database.count("views") >= count);
}

/// Waits until a connection waits for the lock on the marks.
fn wait_for_waiter(database: &Database) {
    let waiting = match database.kind {
        Kind::Postgres => {
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        }
        _ => {
            "information_schema.processlist WHERE db = database() AND user = 'flumen' AND info LIKE '%FOR UPDATE'"
        }
    };
    eventually("the new connection waits", || database.count(waiting) > 0);
}

#[test]
fn a_commit_that_arrives_after_its_connection_or_its_agent_has_gone_counts_once() {
    for database in each(&SERVERS) {
        let (proxy, agent) = behind_proxy(&database, "");
        let mut commit = proxy.hold("COMMIT", || database.send_views(10..20));
        commit.cut_off_client();
        wait_for_waiter(&database);
        commit.deliver();
        agent.wait_for_log("working again");
        database.assert_views(20);

        let mut commit = proxy.hold("COMMIT", || database.send_views(20..30));
        agent.kill();
        let agent = database.project.start(RUN);
        wait_for_waiter(&database);
        commit.deliver();
        database.send_views(30..40);
        wait_for_views(&database, 40);
        agent.stop();
        database.assert_views(40);
    }
}

#[test]
fn a_transaction_that_hangs_is_given_up_by_both_sides() {
    for database in each(&[Kind::MariaDb, Kind::Postgres]) {
        let (proxy, agent) = behind_proxy(&database, "timeout: 2s");
        let _open = proxy.hold("COMMIT", || database.send_views(10..20));
        agent.wait_for_log("has not answered in 2s");
        wait_for_views(&database, 20);
        database.assert_views(20);
    }
}

#[test]
fn a_server_that_is_down_at_the_start_and_crashes_later_loses_nothing() {
    let (Some(mut server), Some(files)) = (Postgres::start(), Database::new(Kind::Sqlite)) else {
        return;
    };
    server.query("postgres", VIEW_TABLES);
    files.configure_with(&server.url("postgres"), "memory", VIEWS);
    server.kill();
    files.send_views(0..1000);
    let agent = files.project.start(RUN);
    agent.wait_for_log("cannot connect to PostgreSQL");
    let total = |server: &Postgres| {
        server.query("postgres", "SELECT sum(views), (SELECT count(*) FROM views) FROM counts")
    };
    server.resume();
    eventually("the first views are stored", || total(&server) == ["1000\t1000"]);
    files.send_views(1000..5000);
    server.kill();
    files.send_views(5000..6000);
    server.resume();
    eventually("all views are stored", || total(&server) == ["6000\t6000"]);
    assert!(!agent.stop().contains("secret"));
}

#[test]
fn agents_with_the_same_names_keep_their_marks_apart() {
    let (Some(one), Some(other)) = (Database::new(Kind::Sqlite), Database::new(Kind::Sqlite))
    else {
        return;
    };
    one.query(VIEW_TABLES);
    let url = format!("sqlite:{}", one.project.path("data.db").display());
    for (database, numbers) in [(&one, 0..10), (&other, 10..20), (&one, 20..30)] {
        database.configure_with(&url, "memory", VIEWS);
        database.send_views(numbers);
        database.project.succeed(ONCE);
    }
    one.assert_views(30);
    assert_eq!(one.count("flumen_marks WHERE name = 'writer'"), 2);
}

#[test]
fn marks_of_a_later_format_are_left_alone() {
    let Some(database) = Database::new(Kind::Sqlite) else { return };
    database.query(VIEW_TABLES);
    database.configure(VIEWS);
    database.send_views(0..10);
    database.project.succeed(ONCE);
    database.query(r#"UPDATE flumen_marks SET value = '{"version":2}' WHERE name = 'writer'"#);
    database.send_views(10..20);
    database.project.start(RUN).wait_for_log("the marks are of format 2, from a later flumen");
    assert_eq!(database.count(r#"flumen_marks WHERE value = '{"version":2}'"#), 1);
    database.assert_views(10);
}
