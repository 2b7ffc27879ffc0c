//! Starting, following, and going on after either side has died.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use flumen_engine::testkit::eventually;
use serde_json::json;

use super::{ONCE, Server, configure, ids, numbers, on_servers, parsed, rows};
use crate::monitor::Port;
use crate::support::Project;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, pad TEXT)";

fn insert(server: &Server<'_>, id: u64) {
    server.run(&format!("INSERT INTO t (id) VALUES ({id})"));
}

fn state(project: &Project) -> String {
    let journal = project.files("state").into_iter().find(|file| file.ends_with("binlog.state"));
    journal.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
}

on_servers!(each_change_arrives_once_across_kills);
fn each_change_arrives_once_across_kills(server: &mut Server<'_>) {
    let (mut random, mut count) = (fastrand::Rng::with_seed(3), 0);
    server.configure("");
    server.run(TABLE);
    let mut client = server.mysql.client().arg("shop").stdin(Stdio::piped()).spawn().unwrap();
    for round in 0..12 {
        let agent = server.project.start("-f a.conf");
        let size = random.u64(1..8000);
        let work = format!(
            "INSERT INTO t (id, pad) SELECT {count} + n, REPEAT('x', 150) FROM {} ORDER BY n;
             ALTER TABLE t ADD c{round} INT DEFAULT {round}; {};\n",
            numbers(size),
            if round % 3 == 0 { "FLUSH BINARY LOGS" } else { "DO 0" }
        );
        client.stdin.as_mut().unwrap().write_all(work.as_bytes()).unwrap();
        // Once the transaction's first rows are out, most kills fall inside it.
        let before = count;
        eventually("rows arrive", || server.project.lines("out").len() as u64 > before + round + 2);
        std::thread::sleep(Duration::from_millis(random.u64(..3) * random.u64(..150)));
        agent.kill();
        count += size;
    }
    assert!(client.wait().unwrap().success());
    let events = server.catch_up();
    assert!(ids(&events) == Vec::from_iter(1..=count), "{} rows of {count}", ids(&events).len());
    assert!(events == server.print(""));
}

on_servers!(the_pointer_moves_while_captured_tables_are_idle_and_a_purge_stops_it);
fn the_pointer_moves_while_captured_tables_are_idle_and_a_purge_stops_it(server: &mut Server<'_>) {
    server.configure("tables = shop.t");
    server.run(&format!("{TABLE}; CREATE TABLE busy (id INT)"));
    let agent = server.project.start("-f a.conf");
    server.run("INSERT INTO busy VALUES (1); FLUSH BINARY LOGS; INSERT INTO busy VALUES (2); FLUSH BINARY LOGS");
    eventually("the pointer is in the third file", || {
        state(&server.project).contains("bin.000003")
    });
    agent.kill();
    server.run("PURGE BINARY LOGS TO 'bin.000003'");
    insert(server, 1);
    assert_eq!(ids(&server.catch_up()), [1]);

    insert(server, 2);
    server.purge();
    insert(server, 3);
    assert!(server.project.fail(ONCE).contains("bin.000003 is purged"));
    let port = Port::free();
    let agent = server.project.start(&format!("-f a.conf --monitor {}", port.0));
    assert!(port.wait_until_stuck()["cause"].as_str().unwrap().contains("bin.000003 is purged"));
    agent.stop();
    assert_eq!(ids(&parsed(server.project.lines("out"))), [1]);
}

on_servers!(logs_that_were_reset_are_not_taken_for_the_old: mariadb MariaDb);
fn logs_that_were_reset_are_not_taken_for_the_old(server: &mut Server<'_>) {
    server.configure("");
    server.run(TABLE);
    let agent = server.project.start("-f a.conf");
    server.project.wait_for_lines("out", 2);
    server.run(&format!(
        "SET timestamp = 1700000000; DO SLEEP(1); RESET MASTER; INSERT INTO t SELECT n, '' FROM {}",
        numbers(500)
    ));
    agent.wait_for_log("logs were reset");
    agent.stop();
    assert!(server.project.fail(ONCE).contains("not the file that the pointer was saved in"));
    assert_eq!(server.project.lines("out").len(), 2);
}

on_servers!(the_log_is_followed_past_the_servers_death);
fn the_log_is_followed_past_the_servers_death(server: &mut Server<'_>) {
    server.configure("includeDdl = false");
    server.run(TABLE);
    let agent = server.project.start("-f a.conf");
    insert(server, 1);
    server.project.wait_for_lines("out", 1);
    server.mysql.kill();
    server.mysql.resume();
    server.run("CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, pad TEXT)");
    insert(server, 2);
    assert_eq!(ids(&parsed(server.project.wait_for_lines("out", 2))), [1, 2]);
    agent.stop();
}

on_servers!(a_start_can_be_a_position_gtids_or_a_time);
fn a_start_can_be_a_position_gtids_or_a_time(server: &mut Server<'_>) {
    let variable = if server.is_mysql() { "gtid_executed" } else { "gtid_binlog_pos" };
    let tag = if server.is_mysql() {
        "SET gtid_next = 'AUTOMATIC:nightly'"
    } else {
        "SET gtid_domain_id = 7"
    };
    server.run(&format!(
        "{TABLE}; FLUSH BINARY LOGS; {tag}; INSERT INTO t VALUES (1, ''); FLUSH BINARY LOGS"
    ));
    insert(server, 2);
    let (position, gtids) =
        (server.position(), server.run(&format!("SELECT @@GLOBAL.{variable}")).remove(0));
    let time = server.run("DO SLEEP(1); SELECT CONCAT(NOW(), '+05:30')").remove(0);
    server.run(&format!("{tag}; INSERT INTO t VALUES (3, '')"));
    insert(server, 4);
    let starts = [("startPosition", &position), ("startTime", &time), ("startGtids", &gtids)];
    for (key, value) in starts {
        server.project = Project::new();
        server.configure(&format!("{key} = {value}"));
        let events = server.catch_up();
        assert_eq!((events.len(), ids(&events)), (2, vec![3, 4]), "{key}");
        server.configure("startPosition = bin.000001");
        assert_eq!(server.catch_up(), events, "the saved pointer counts for more");
    }
    let saved = parsed(state(&server.project).lines().last().map(|line| &line[9..])).remove(0);
    let sorted = |set: &str| {
        let mut parts: Vec<_> =
            set.split([',', ':']).filter(|it| it.len() < 36).map(str::to_owned).collect();
        parts.sort();
        parts
    };
    let executed = server.run(&format!("SELECT @@GLOBAL.{variable}")).remove(0);
    assert_eq!(sorted(saved["pointer"]["at"]["gtids"].as_str().unwrap()), sorted(&executed));

    let inside =
        server.catch_up()[0]["position"].as_str().unwrap()[11..].parse::<u64>().unwrap() + 1;
    server.project = Project::new();
    server.configure(&format!("startPosition = bin.000003:{inside}"));
    assert!(server.project.fail(ONCE).contains("inside the transaction that begins at"));
    server.purge();
    for (key, value) in [starts[0], starts[2]] {
        server.configure(&format!("{key} = {value}"));
        assert!(server.project.fail(ONCE).contains("purged"), "{key}");
    }
    server.configure("startTime = 2020-01-01");
    assert!(server.project.run(ONCE).stderr.contains("earlier changes are missing"));
}

/// Three files with a row in each, copied to where a test can cut them.
fn three_logs(server: &Server<'_>) -> [Vec<u8>; 3] {
    server.run(TABLE);
    for id in 1..=3 {
        server.run(&format!("INSERT INTO t VALUES ({id}, 'padding'); FLUSH BINARY LOGS"));
    }
    configure(&server.project, "directory = logs\nincludeDdl = false");
    [1, 2, 3]
        .map(|number| fs::read(server.mysql.data().join(format!("bin.00000{number}"))).unwrap())
}

on_servers!(a_half_written_transaction_waits);
fn a_half_written_transaction_waits(server: &mut Server<'_>) {
    let [first, second, _] = three_logs(server);
    let row_ends = first.windows(7).position(|bytes| bytes == b"padding").unwrap() + 7 + 4;
    for cut in [row_ends - 9, row_ends, row_ends + 20] {
        server.project.write("logs/bin.000001", &first[..cut]);
        assert_eq!(ids(&server.catch_up()), [0; 0]);
    }
    let agent = server.project.start("-f a.conf");
    // As rsync does it.
    server.project.write("logs/.draft", &first);
    fs::rename(server.project.path("logs/.draft"), server.project.path("logs/bin.000001")).unwrap();
    for piece in second.chunks(23) {
        server.project.append("logs/bin.000002", piece);
        std::thread::sleep(Duration::from_millis(3));
    }
    assert_eq!(ids(&parsed(server.project.wait_for_lines("out", 2))), [1, 2]);
    assert!(!agent.stop().contains("WARN"));
}

on_servers!(damage_and_gaps_stop_the_source_until_they_are_mended: mariadb MariaDb);
fn damage_and_gaps_stop_the_source_until_they_are_mended(server: &mut Server<'_>) {
    let ([first, second, third], project) = (three_logs(server), &server.project);
    project.write("logs/bin.000001", first);
    project.write("logs/bin.000003", third);
    assert!(project.fail(ONCE).contains("bin.000002 is purged"));
    let row = second.windows(7).rposition(|bytes| bytes == b"padding").unwrap();
    project.write("logs/bin.000002", &second[..row]);
    assert!(project.fail(ONCE).contains("cut short"));
    project.write("logs/bin.000002", [&second[..row], b"P", &second[row + 1..]].concat());
    let errors = project.fail(ONCE);
    assert!(errors.contains("bin.000002:") && errors.contains("checksum is wrong"), "{errors}");
    let past = Project::new();
    let folder = project.path("logs");
    configure(&past, &format!("directory = {}\nstartPosition = bin.000003", folder.display()));
    past.succeed(ONCE);
    assert_eq!(rows(&parsed(past.lines("out"))), json!([{"@1": 3, "@2": "padding"}]));
    let skipping = parsed(project.succeed("binlog logs/bin.000001 logs/bin.000003").lines());
    assert_eq!(rows(&skipping), json!([{"id": 1, "pad": "padding"}, {"@1": 3, "@2": "padding"}]));

    project.write("logs/bin.000002", second);
    assert_eq!(ids(&server.catch_up()), [1, 2, 3]);
}

on_servers!(a_purge_behind_the_reader_is_harmless_and_a_wipe_is_not: mariadb MariaDb);
fn a_purge_behind_the_reader_is_harmless_and_a_wipe_is_not(server: &mut Server<'_>) {
    let ([first, second, _], project) = (three_logs(server), &server.project);
    project.write("logs/bin.000001", first);
    let agent = project.start("-f a.conf");
    project.wait_for_lines("out", 1);
    project.write("logs/bin.000002", second);
    fs::remove_file(project.path("logs/bin.000001")).unwrap();
    assert_eq!(ids(&parsed(project.wait_for_lines("out", 2))), [1, 2]);
    assert!(!agent.log().contains("purged"));
    fs::remove_file(project.path("logs/bin.000002")).unwrap();
    agent.wait_for_log("bin.000002 is purged");
}

on_servers!(a_position_past_4_gib_is_kept: mariadb MariaDb);
fn a_position_past_4_gib_is_kept(server: &mut Server<'_>) {
    server.run(TABLE);
    let head: usize = server.position()[11..].parse().unwrap();
    insert(server, 1);
    let middle: usize = server.position()[11..].parse().unwrap();
    insert(server, 2);
    let (log, project) =
        (fs::read(server.mysql.data().join("bin.000001")).unwrap(), &server.project);
    configure(project, "directory = logs");
    project.write("logs/bin.000001", &log[..head]);
    server.catch_up();
    // The rows move 4 GiB on, where their headers say the same, and the pointer with them.
    let far = (1 << 32) + head as u64;
    let moved = state(project).lines().last().unwrap()[9..]
        .replace(&format!(r#""position":{head}"#), &format!(r#""position":{far}"#));
    let mut checksum = flate2::Crc::new();
    checksum.update(moved.as_bytes());
    let journal =
        project.files("state").into_iter().find(|file| file.ends_with("binlog.state")).unwrap();
    fs::write(journal, format!("{}{:08x} {moved}\n", state(project), checksum.sum())).unwrap();
    let file = fs::File::options().write(true).open(project.path("logs/bin.000001")).unwrap();
    file.write_all_at(&log[head..middle], far).unwrap();
    server.catch_up();
    file.write_all_at(&log[head..], far).unwrap();
    let events = server.catch_up();
    assert_eq!(ids(&events), [1, 2]);
    assert_eq!(events[2]["position"], format!("bin.000001:{far}"));
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let project = Project::new();
    for (settings, problem) in [
        ("tables = shop", "DATABASE.TABLE"),
        ("startPosition = 812", "is not a position"),
        ("startGtids = 1-2", "is neither"),
        ("startTime = 01/02/2024", "is not a time"),
        ("startTime = 2024-01-02\nstartGtids = 0-1-2", "only one of"),
    ] {
        configure(&project, &format!("directory = logs\n{settings}"));
        let finished = project.run("check -f a.conf");
        assert!(!finished.succeeded && format!("{finished:?}").contains(problem), "{finished:?}");
    }
    configure(&project, "directory = logs");
    assert!(project.succeed("check -f a.conf").contains("exactly once"));
}
