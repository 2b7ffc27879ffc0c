//! Files that are renamed, copied, truncated, compressed and deleted.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use flumen_engine::testkit::eventually;

use super::*;
use crate::support::{Signal, numbered, text};

const BOTH_PATTERNS: [&str; 2] = [r"app\.log", r"app\.log.*"];

#[test]
fn late_lines_in_a_renamed_file_arrive_once() {
    for pattern in BOTH_PATTERNS {
        let project = project(&tail(pattern));
        project.write("in/app.log", text(&numbered(0..10)));
        let agent = project.start(RUN);
        project.wait_for_lines("out", 10);
        rename(&project, "in/app.log", "in/app.log.1");
        project.write("in/app.log", text(&numbered(10..20)));
        project.wait_for_lines("out", 20);
        project.append("in/app.log.1", text(&numbered(20..120)));
        project.wait_for_lines("out", 120);
        agent.stop();
        project.succeed(ONCE);
        assert_eq!(project.lines("out"), numbered(0..120), "{pattern}");
    }
}

#[test]
fn rotations_while_stopped_are_read_oldest_first_even_with_skip_to_end() {
    let project = project(&format!("{}, skipToEnd: true", tail(r"app\.log.*")));
    project.write("in/app.log", "before the first start\n");
    project.succeed(ONCE);
    for (age_in_hours, lines) in [(3, 0..1000), (2, 1000..1010), (1, 1010..1020)] {
        project.append("in/app.log", text(&numbered(lines)));
        age(&project, "in/app.log", age_in_hours * 3600);
        rename(&project, "in/app.log", &format!("in/app.log.{age_in_hours}"));
    }
    project.write("in/app.log", text(&numbered(1020..1030)));
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..1030));
}

#[test]
fn a_file_rotated_out_of_the_pattern_while_stopped_is_finished() {
    type Rotate = fn(&Project);
    let rotations: [Rotate; 3] = [
        |project| rename(project, "in/app.log", "in/old"),
        |project| {
            _ = fs::copy(project.path("in/app.log"), project.path("in/app.log-2027")).unwrap()
        },
        |project| {
            project.write("in/app.log.1.gz", gzip(fs::read(project.path("in/app.log")).unwrap()));
            fs::remove_file(project.path("in/app.log")).unwrap();
        },
    ];
    for (index, rotate) in rotations.into_iter().enumerate() {
        let project = project(&tail(r"app\.log"));
        project.write("in/app.log", text(&numbered(0..500)));
        project.succeed(ONCE);
        project.append("in/app.log", text(&numbered(500..600)));
        rotate(&project);
        project.write("in/app.log", text(&numbered(600..700)));
        project.succeed(ONCE);
        project.succeed(ONCE);
        assert_eq!(project.lines("out"), numbered(0..700), "rotation {index}");
    }
}

#[test]
fn copy_and_truncate_far_ahead_of_the_agent_loses_and_repeats_nothing() {
    for pattern in BOTH_PATTERNS {
        let project = project(&tail(pattern));
        project.write("in/app.log", text(&numbered(0..1000)));
        let agent = project.start(RUN);
        project.wait_for_lines("out", 1000);
        agent.signal(Signal::STOP);
        project.append("in/app.log", text(&numbered(1000..900_000)));
        fs::copy(project.path("in/app.log"), project.path("in/app.log.1")).unwrap();
        project.write("in/app.log", text(&numbered(900_000..900_010)));
        agent.signal(Signal::CONT);
        project.wait_for_lines("out", 900_010);
        agent.stop();
        project.succeed(ONCE);
        assert!(project.lines("out") == numbered(0..900_010), "{pattern}");
    }
}

#[test]
fn a_copy_that_lacks_lines_already_read_is_not_read_again() {
    let project = project(&tail(r"app\.log.*"));
    for lines in [0..480, 480..500] {
        project.append("in/app.log", text(&numbered(lines)));
        project.succeed(ONCE);
    }
    project.write("in/app.log.1", text(&numbered(0..490)));
    project.write("in/app.log", text(&numbered(500..510)));
    project.succeed(ONCE);
    project.write("in/app.log.1.gz", gzip(text(&numbered(0..490))));
    fs::remove_file(project.path("in/app.log.1")).unwrap();
    project.succeed(ONCE);
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..510));
}

#[test]
fn a_shorter_file_with_the_same_header_is_not_taken_for_a_copy() {
    let (project, header) = (project(&tail(".*csv")), "column,".repeat(300) + "\n");
    for part in [header.clone(), text(&numbered(0..1000))] {
        project.append("in/data.csv", part);
        project.succeed(ONCE);
    }
    project.write("in/data.csv", "");
    project.write("in/data-eu.csv", header + &text(&numbered(1000..1100)));
    project.succeed(ONCE);
    assert_eq!(project.lines("out")[1002..], numbered(1000..1100));
}

#[test]
fn a_copy_that_keeps_its_old_time_waits_for_the_truncation() {
    let project = project(&tail(r"app\.log.*"));
    project.write("in/app.log", text(&numbered(0..1000)));
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1000);
    project.write("copy", text(&numbered(0..1000)));
    age(&project, "copy", 60);
    rename(&project, "copy", "in/app.log.1");
    eventually("the copy is seen", || {
        open_files(&agent).iter().any(|path| path.ends_with("app.log.1"))
    });
    // However long the truncation takes on a busy disk, the agent does not see that time pass.
    agent.signal(Signal::STOP);
    project.write("in/app.log", text(&numbered(1000..1001)));
    agent.signal(Signal::CONT);
    project.wait_for_lines("out", 1001);
    agent.stop();
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..1001));
}

#[test]
fn a_busy_file_that_starts_like_its_predecessor_is_read() {
    let project = project(&tail("app.*"));
    project.write("in/app.csv", "header\n");
    let _agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    rename(&project, "in/app.csv", "in/app.csv.1");
    project.write("in/app.csv", "header\n");
    eventually("its rows arrive", || {
        project.append("in/app.csv", "row\n");
        project.lines("out").len() > 2
    });
    assert_eq!(project.lines("out")[..3], ["header", "header", "row"]);
}

#[test]
fn an_archive_is_known_though_it_was_made_from_a_temporary_name() {
    let project = project(&tail("app.*"));
    project.write("in/app.log", text(&numbered(0..1000)));
    project.succeed(ONCE);
    rename(&project, "in/app.log", "in/app.2027-01-03.log8812345.tmp");
    project.succeed(ONCE);
    project.write("in/app.2027-01-03.log.gz", gzip(text(&numbered(0..1010))));
    fs::remove_file(project.path("in/app.2027-01-03.log8812345.tmp")).unwrap();
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..1010));
}

#[test]
fn a_truncation_with_no_copy_is_reported_with_the_size_of_the_gap() {
    let project = project(&tail(r"app\.log"));
    project.write("in/app.log", "whole\nhalf");
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    project.write("in/app.log", "");
    agent.wait_for_log("app.log was truncated with 4 bytes unread");
}

#[test]
fn a_file_refilled_past_the_old_offset_is_read_from_its_start() {
    let header = "h".repeat(2000);
    let project = project(&tail(r"app\.log"));
    project.write("in/app.log", format!("{header}\n{}", text(&numbered(0..10))));
    let agent = project.start(RUN);
    project.wait_for_lines("out", 11);
    agent.signal(Signal::STOP);
    project.write("in/app.log", format!("{header}\n{}", text(&numbered(10..110))));
    agent.signal(Signal::CONT);
    let expected =
        [vec![header.clone()], numbered(0..10), vec![header], numbered(10..110)].concat();
    assert_eq!(project.wait_for_lines("out", 112), expected);
}

#[test]
fn the_hole_that_a_writer_leaves_after_a_truncation_is_no_event() {
    let project = project(&tail(r"app\.log"));
    let log = File::create(project.path("in/app.log")).unwrap();
    log.write_all_at(b"after the hole\n", 3_000_001).unwrap();
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["after the hole"]);
}

#[test]
fn a_new_file_of_the_same_name_is_read_whole_even_if_it_starts_alike() {
    let project = project(&tail(r"app\.log"));
    project.write("in/app.log", "same\n");
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    fs::remove_file(project.path("in/app.log")).unwrap();
    project.write("in/app.log", "same\nrunning\n");
    project.wait_for_lines("out", 3);
    agent.stop();
    fs::remove_file(project.path("in/app.log")).unwrap();
    project.write("in/app.log", "a longer first line\nstopped\n");
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["same", "same", "running", "a longer first line", "stopped"]);
}

#[test]
fn files_that_start_alike_are_each_read_in_full() {
    let project = project(&tail(".*csv"));
    let header = "column,".repeat(300);
    project.write("in/empty.csv", "");
    project.write("in/data.csv", "tiny\n");
    let mut expected = vec!["tiny".to_owned(), "grown".to_owned()];
    let agent = project.start(RUN);
    for number in 0..50 {
        project.write(&format!("in/data-{number}.csv"), format!("{header}\nrow {number}\n"));
        expected.extend([header.clone(), format!("row {number}")]);
    }
    project.wait_for_lines("out", 101);
    project.append("in/data.csv", "grown\n");
    project.wait_for_lines("out", 102);
    agent.stop();
    project.succeed(ONCE);
    assert_eq!(sorted(project.lines("out")), sorted(expected));
}

#[test]
fn the_unended_last_line_of_a_rotated_file_is_an_event_of_its_own() {
    let project = project(&tail(r"app\.log"));
    project.write("in/app.log", "first\nlast");
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    rename(&project, "in/app.log", "in/app.log.1");
    project.write("in/app.log", "next\n");
    project.wait_for_lines("out", 3);
    agent.kill();
    project.succeed(ONCE);
    assert_eq!(sorted(project.lines("out")), ["first", "last", "next"]);
}

#[test]
fn a_file_deleted_behind_a_stalled_sink_is_read_to_its_end_and_closed() {
    let project = Project::new();
    configure(&project, &tail(r"app\.log"), None);
    project.write("in/app.log", text(&numbered(0..300_000)));
    let agent = project.start(RUN);
    let holds_it = || open_files(&agent).iter().any(|path| path.contains("in/app.log"));
    eventually("the file is open", holds_it);
    fs::remove_file(project.path("in/app.log")).unwrap();
    configure(&project, &tail(r"app\.log"), Some(""));
    agent.signal(Signal::HUP);
    assert!(project.wait_for_lines("out", 300_000) == numbered(0..300_000));
    eventually("the file is closed", || !holds_it());
}

#[test]
fn thousands_of_files_are_read_under_a_low_descriptor_limit() {
    let project = project(&tail("**/*.log"));
    for number in 0..20_000 {
        project.write(&format!("in/{}/{number}.log", number % 7), format!("line {number}\n"));
    }
    let agent = start_with_few_descriptors(&project);
    project.wait_for_lines("out", 20_000);
    for number in 0..50 {
        project.append(
            &format!("in/{}/{number}.log", number % 7),
            format!("line {}\n", 20_000 + number),
        );
    }
    assert!(sorted(project.wait_for_lines("out", 20_050)) == sorted(numbered(0..20_050)));
    assert!(!agent.stop().contains("WARN"));
}

#[test]
fn a_file_that_grows_without_pause_does_not_starve_a_quiet_one() {
    let project = project(&format!(
        "{}, interceptors.i: {{type: regex_filter, regex: '^(quiet|first)'}}",
        tail(".*log")
    ));
    project.write("in/busy.log", "first\n");
    let _agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    let (burst, mut bursts) = ("b\n".repeat(500_000), 0);
    eventually("the quiet file is read", || {
        project.append("in/busy.log", &burst);
        bursts += 1;
        if bursts == 5 {
            project.write("in/quiet.log", "quiet\n");
        }
        project.lines("out") == ["first", "quiet"]
    });
}

#[test]
fn links_and_pipes_repeat_nothing_and_block_nothing() {
    let project = project(&tail(".*log"));
    project.write("in/real.log", "once\n");
    symlink("real.log", project.path("in/link.log")).unwrap();
    symlink("nowhere", project.path("in/dangling.log")).unwrap();
    symlink("loop.log", project.path("in/loop.log")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, project.path("in/pipe.log"), 0o600.into()).unwrap();
    project.write("in/archive.log", b"\xfd7zXZ\0 and more\n");
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    // What could not be read is tried again.
    project.write("in/archive.log", "mended\n");
    project.wait_for_lines("out", 2);
    let log = agent.stop();
    assert_eq!(project.lines("out"), ["once", "mended"]);
    for name in ["dangling.log", "loop.log", "pipe.log", "archive.log"] {
        assert_eq!(log.matches(name).count(), 1, "{name}: {log}");
    }
}

#[test]
fn a_link_is_followed_to_each_new_target_after_the_last_one_is_finished() {
    let project = project(&tail(".*log"));
    project.write("pods/0.log", text(&numbered(0..5)));
    symlink("../pods/0.log", project.path("in/app.log")).unwrap();
    project.succeed(ONCE);
    project.append("pods/0.log", text(&numbered(5..10)));
    rename(&project, "pods/0.log", "pods/0.log.old");
    project.write("pods/0.log", text(&numbered(10..15)));
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..15));
}

#[test]
fn only_the_rest_of_a_half_read_file_is_taken_from_its_archive() {
    let project = project(&tail(r"app\.log.*"));
    project.write("in/app.log.1", text(&numbered(0..50_000)));
    project.succeed(ONCE);
    project.write("in/app.log.2.gz", gzip(text(&numbered(0..100_000))));
    fs::remove_file(project.path("in/app.log.1")).unwrap();
    project.succeed(ONCE);
    project.succeed(ONCE);
    assert!(project.lines("out") == numbered(0..100_000));
}

#[test]
fn an_archive_made_while_the_agent_runs_repeats_nothing() {
    let project = project(&tail(r"app\.log.*"));
    project.write("in/app.log", text(&numbered(0..1000)));
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1000);
    rename(&project, "in/app.log", "in/app.log.1");
    project.write("in/app.log.1.gz", gzip(text(&numbered(0..1000))));
    fs::remove_file(project.path("in/app.log.1")).unwrap();
    project.write("in/other.gz", gzip(text(&numbered(1000..1001))));
    rename(&project, "in/other.gz", "in/app.log.other.gz");
    project.wait_for_lines("out", 1001);
    agent.stop();
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..1001));
}
