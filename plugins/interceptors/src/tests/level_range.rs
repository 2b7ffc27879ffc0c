use flumen_engine::Batch;

use super::{apply, assert_refused, with_headers};

const LEVELS: [&str; 7] = ["TRACE", "DEBUG", "INFO", "NOTICE", "WARN", "ERROR", "FATAL"];

/// The one level whose range keeps the event, or `none` if all do.
#[track_caller]
fn level_of(settings: &str, event: &Batch) -> &'static str {
    let keeps = |level: &&str| {
        let range = format!("type = level_range;; levelMin = {level};; levelMax = {level}");
        !apply(&format!("{range};; {settings}"), event.clone()).0.is_empty()
    };
    match LEVELS.into_iter().filter(keeps).collect::<Vec<_>>()[..] {
        [level] => level,
        ref all => {
            assert_eq!(all, LEVELS);
            "none"
        }
    }
}

#[test]
fn the_level_is_found_in_the_lines_of_common_layouts() {
    for (line, level) in [
        ("2027-01-02 10:00:00,123 WARN  [main] shop.Cart - DEBUG is off", "WARN"),
        ("10:00:00.123 [pool-1-thread-2] ERROR shop.Cart - failed\n\tat Cart.add", "ERROR"),
        ("[shop] 2027-01-02 10:00:00 [TRACE-1] INFO up", "INFO"),
        ("2027-01-02 10:00:00,123 - shop.debug - CRITICAL - down", "FATAL"),
        ("WARNING:root:slow", "WARN"),
        ("2027/01/02 10:00:00 [notice] 1#1: start", "NOTICE"),
        ("[Sat Jan 02 10:00:00 2027] [core:error] denied", "ERROR"),
        ("[2027-01-02T10:00:00][DEBUG][index] merged", "DEBUG"),
        ("[2027-01-02 10:00:00] production.ALERT: full", "FATAL"),
        ("time=10:00 mode=DEBUG level=info msg=up", "INFO"),
        ("2027-01-02|FINEST|cart", "TRACE"),
        ("Jan  2 10:00:00 web shop[7]: SEVERE: down", "ERROR"),
        ("info: started", "INFO"),
        ("the user turned DEBUG on", "none"),
        (r#"::1 - - [02/Jan/2027:10:00:00 +0000] "TRACE /INFO HTTP/1.1" 405"#, "none"),
        ("10:00 DEBUG_MODE=1 debug INFORMED shop.TRACE", "none"),
        ("10:00\nDEBUG on the next line", "none"),
        ("", "none"),
    ] {
        assert_eq!(level_of("", &Batch::from_bodies([line])), level, "{line}");
    }
}

#[test]
fn the_level_is_found_in_json_fields() {
    for (settings, json, level) in [
        ("", r#"{"message": "ERROR", "level": "debug"}"#, "DEBUG"),
        ("", r#"{"log": {"level": "Warning"}}"#, "WARN"),
        ("", r#"{"levelno": 20}"#, "INFO"),
        ("", r#"{"data": {"@level": "Fatal"}}"#, "FATAL"),
        ("", r#"{"level": 20, "message": " DEBUG "}"#, "none"),
        ("numbering = pino", r#"{"level": 20}"#, "DEBUG"),
        ("field = a.b", r#"{"level": "INFO", "a": {"b": "err"}}"#, "ERROR"),
        ("field = a.b", "INFO up", "none"),
    ] {
        assert_eq!(level_of(settings, &Batch::from_bodies([json])), level, "{json}");
    }
}

#[test]
fn the_level_is_found_in_headers() {
    for (settings, headers, level) in [
        ("", "flume.client.log4j.log.level=5000", "TRACE"),
        ("", "flume.client.log4j.log.level=30000", "WARN"),
        ("", "flume.client.log4j.log.level=50000", "FATAL"),
        ("", "levelname=AUDIT levelno=45", "ERROR"),
        ("", "Severity=5", "NOTICE"),
        ("", "Severity=0", "FATAL"),
        ("", "level=7", "none"),
        ("header = pri;; numbering = syslog", "level=INFO pri=7", "DEBUG"),
    ] {
        assert_eq!(level_of(settings, &with_headers(&[headers])), level, "{headers}");
    }
}

#[test]
fn a_header_counts_before_the_body_and_one_bound_is_enough() {
    let mut batch = Batch::from_bodies(["DEBUG a", "ERROR b"]);
    assert_eq!(apply("type = level_range;; levelMin = warning", batch.clone()).0.len(), 1);
    batch.set_header("level", "info");
    assert_eq!(apply("type = level_range;; levelMax = INFO", batch).0.len(), 2);
}

#[test]
fn a_range_that_makes_no_sense_is_refused() {
    assert_refused("type = level_range", "set `levelMin`, `levelMax` or both");
    assert_refused("type = level_range;; levelMin = LOUD", "`LOUD` is not a level");
    assert_refused("type = level_range;; levelMin = ERROR;; levelMax = INFO", "swap them");
}
