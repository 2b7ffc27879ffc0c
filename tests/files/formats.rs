//! How the bytes of a file become events.

use super::*;
use crate::support::{numbered, text};

const JSON: &str = "sink.serializer: json";

fn events(project: &Project) -> Vec<serde_json::Value> {
    project.lines("out").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bodies(project: &Project) -> Vec<String> {
    events(project).iter().map(|event| event["body"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn lines_and_headers_are_flumes() {
    let source =
        format!("{}, fileHeader: true, byteOffsetHeader: true, headers.f1.k: v", tail(r"app\.log"));
    let project = project_with_sink(&source, JSON);
    project.write("in/app.log", "one\r\n\ntwo\rstill\n");
    project.write("in/app.log.1", "not in the group\n");
    project.succeed(ONCE);
    let event = |offset: &str, body: &str| {
        let file = project.path("in/app.log");
        serde_json::json!({"headers": {"k": "v", "file": file, "byteoffset": offset}, "body": body})
    };
    assert_eq!(events(&project), [event("0", "one"), event("5", ""), event("6", "two\rstill")]);
}

#[test]
fn a_line_written_in_halves_is_one_event_across_a_stop_and_a_kill() {
    let project = project(&tail(".*log"));
    project.write("in/app.log", "first\nhalf");
    let agent = project.start(RUN);
    project.wait_for_lines("out", 1);
    agent.stop();
    let agent = project.start(RUN);
    project.append("in/app.log", " and rest\nanother ha");
    project.wait_for_lines("out", 2);
    agent.kill();
    let _agent = project.start(RUN);
    project.append("in/app.log", "lf\n");
    assert_eq!(project.wait_for_lines("out", 3), ["first", "half and rest", "another half"]);
}

#[test]
fn an_idle_files_last_line_is_sent_only_once_no_writer_has_it_open() {
    let project = project(&format!("{}, idleTimeout: 100ms", tail(".*log")));
    let mut writer = File::create(project.path("in/app.log")).unwrap();
    writer.write_all(b"half").unwrap();
    age(&project, "in/app.log", 600);
    let finished = project.run(ONCE);
    assert!(finished.stderr.contains("app.log is still being written"), "{finished:?}");
    assert!(project.lines("out").is_empty());
    writer.write_all(b" and rest").unwrap();
    drop(writer);
    let _agent = project.start(RUN);
    assert_eq!(project.wait_for_lines("out", 1), ["half and rest"]);
}

#[test]
fn an_overlong_line_is_split_between_characters_and_marked() {
    let project = project_with_sink(&format!("{}, maxLineLength: 1MiB", tail(".*log")), JSON);
    let long = "日".repeat(3_000_000);
    project.write("in/app.log", format!("before\n{long}\nafter\n"));
    project.succeed(ONCE);
    project.succeed(ONCE);
    let (events, bodies) = (events(&project), bodies(&project));
    assert_eq!([&bodies[0], &bodies[10]], ["before", "after"]);
    assert!(bodies[1..10].concat() == long && bodies.iter().all(|body| body.len() <= 1 << 20));
    let marked: Vec<_> = events
        .iter()
        .map(|event| u8::from(event["headers"]["flumen.continues"] == "true"))
        .collect();
    assert_eq!(marked, [0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0]);
}

#[test]
fn utf16_is_known_by_its_mark_also_after_a_restart() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let project = project(&tail(".*log"));
    project.write("in/app.log", utf16("\u{feff}\u{4e0a} one\r\n"));
    project.succeed(ONCE);
    project.append("in/app.log", utf16("\u{10a} two\r\n"));
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["\u{4e0a} one", "\u{10a} two"]);
}

#[test]
fn a_stated_charset_is_decoded_across_read_boundaries() {
    let project = project(&format!("{}, charset: GBK", tail(".*log")));
    project.write("in/app.log", b"\xc8\xd5\xd6\xbe\xce\xc4\xbc\xfe\n".repeat(100_000));
    project.succeed(ONCE);
    assert!(project.lines("out") == vec!["日志文件"; 100_000]);
}

#[test]
fn bytes_that_are_not_utf8_pass_unchanged() {
    let project = project(&tail(".*log"));
    project.write("in/app.log", b"\xef\xbb\xbfcaf\xe9\nafter\n");
    project.succeed(ONCE);
    assert_eq!(fs::read(&project.files("out")[0]).unwrap(), b"caf\xe9\nafter\n");
}

#[test]
fn archives_are_unpacked_and_a_cut_one_gives_its_whole_lines() {
    let project = project(&tail(".*"));
    let whole = gzip(text(&numbered(2..100_000)));
    project.write("in/a.zst", zstd::encode_all(&b"line 0\nline 1"[..], 1).unwrap());
    project.write("in/b.gz", &whole[..whole.len() / 2]);
    age(&project, "in/a.zst", 60);
    assert!(project.fail(ONCE).contains("b.gz: it is cut off or damaged"));
    let lines = project.lines("out");
    assert!(lines.len() > 10_000 && lines == numbered(0..lines.len()));
    project.append("in/b.gz", &whole[whole.len() / 2..]);
    project.succeed(ONCE);
    assert!(project.lines("out") == numbered(0..100_000));
}

#[test]
fn a_stack_trace_is_one_event_per_file_and_survives_a_kill() {
    let trace = |name: &str| {
        format!(
            "ERROR {name}\njava.io.IOException: no\n\tat a.B.c(B.java:1)\nCaused by: x.YError\n\t... 12 more"
        )
    };
    let project = project_with_sink(&format!("{}, multiline: java", tail(".*log")), JSON);
    for name in ["a", "b"] {
        project.write(&format!("in/{name}.log"), format!("INFO {name}\n{}\n", trace(name)));
    }
    let agent = project.start(RUN);
    project.wait_for_lines("out", 2);
    agent.kill();
    let agent = project.start(RUN);
    project.wait_for_lines("out", 4);
    agent.kill();
    // What comes after the timeout cannot change an event that may have been stored.
    project.append("in/a.log", "\tlate\n");
    project.succeed(ONCE);
    assert_eq!(sorted(bodies(&project)), ["\tlate", &trace("a"), &trace("b"), "INFO a", "INFO b"]);
}
