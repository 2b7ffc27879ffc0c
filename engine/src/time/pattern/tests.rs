use chrono::DateTime;

use super::*;
use crate::time::Zone;

fn millis(text: &str) -> i64 {
    DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis()
}

fn parse_in(zone: &str, pattern: &DatePattern, text: &str) -> Option<i64> {
    let zone = Zone::try_from(zone.to_owned()).unwrap();
    pattern.parser(zone, millis("2027-01-02T10:00:00Z")).parse(text.as_bytes())
}

fn parse(pattern: &str, text: &str) -> Option<i64> {
    parse_in("UTC", &DatePattern::new(pattern).unwrap(), text)
}

#[test]
fn every_letter_is_written() {
    let time = DateTime::parse_from_rfc3339("2027-01-02T00:05:09.042+05:30").unwrap();
    for (pattern, text) in [
        ("yyyyMMddHHmmssSSS", "20270102000509042"),
        ("y yy yyyyy C G", "2027 27 02027 20 AD"),
        ("M MM MMM MMMM LLL", "1 01 Jan January Jan"),
        ("d D DDD E EEEE u e F W", "2 2 002 Sat Saturday 6 6 1 1"),
        ("H k K h a", "0 24 0 12 AM"),
        ("S SS SSSSSS", "0 04 042000"),
        ("Z ZZ X XX XXX z", "+0530 +05:30 +0530 +0530 +05:30 GMT+05:30"),
        ("YYYY-MM-dd", "2027-01-02"),
        ("YYYY-'W'ww", "2026-W53"),
        ("h 'o''clock' '' 100% 年", "12 o'clock ' 100% 年"),
    ] {
        assert_eq!(DatePattern::new(pattern).unwrap().format(time), text);
    }
    assert_eq!(DatePattern::iso_8601().format(time), "2027-01-02T00:05:09.042+05:30");
}

#[test]
fn times_are_read() {
    for (pattern, text, time) in [
        ("yyyy-MM-dd HH:mm", " 2012-10-18 18:47\r", "2012-10-18T18:47:00Z"),
        ("dd/MMM/yyyy:HH:mm:ss Z", "10/OCT/2000:13:55:36 -0700", "2000-10-10T13:55:36-07:00"),
        ("yyMMddHHmmssSSS", "990102030405006", "1999-01-02T03:04:05.006Z"),
        ("M/d/yy h:mm a", "3/4/46 12:30 am", "2046-03-04T00:30:00Z"),
        ("MMM d, yyyy h a", "September 5, 2020 1 PM", "2020-09-05T13:00:00Z"),
        ("yyyy-MM-dd hh:mm", "2020-01-01 12:30", "2020-01-01T12:30:00Z"),
        ("yyyy-MM-dd HH:mm:ss.SSS", "2020-01-01 00:00:00.5", "2020-01-01T00:00:00.5Z"),
        ("yyyy-MM-dd HH:mm:ss.SSS", "2020-01-01 00:00:00.123456", "2020-01-01T00:00:00.123Z"),
        ("EEE MMM dd HH:mm:ss z yyyy", "Sat Jul 04 10:00:00 PDT 2020", "2020-07-04T10:00:00-07:00"),
        ("yyyy-MM-dd HH z", "2020-07-04 10 GMT+8", "2020-07-04T10:00:00+08:00"),
        ("yyyy-MM-dd HH ZZZ", "2020-07-04 10 Europe/Paris", "2020-07-04T10:00:00+02:00"),
        ("yyyy.DDD", "2020.366", "2020-12-31T00:00:00Z"),
        ("xxxx-'W'ww-e", "2026-W53-6", "2027-01-02T00:00:00Z"),
        ("yyyy年M月d日", "2020年3月4日", "2020-03-04T00:00:00Z"),
    ] {
        assert_eq!(parse(pattern, text), Some(millis(time)), "{text}");
    }
}

#[test]
fn a_missing_year_or_date_is_the_most_recent() {
    for (pattern, text, time) in [
        ("MMM d HH:mm:ss", "Jan  2 09:00:00", "2027-01-02T09:00:00Z"),
        ("MMM d HH:mm:ss", "Dec 31 23:59:59", "2026-12-31T23:59:59Z"),
        ("MMM d", "Feb 29", "2024-02-29T00:00:00Z"),
        ("HH:mm", "10:05", "2027-01-02T10:05:00Z"),
        ("HH:mm", "23:00", "2027-01-01T23:00:00Z"),
        ("dd HH:mm", "30 23:00", "2026-12-30T23:00:00Z"),
    ] {
        assert_eq!(parse(pattern, text), Some(millis(time)), "{text}");
    }
}

#[test]
fn what_is_no_time_is_refused() {
    for text in
        ["2021-02-29 00", "2021-13-01 00", "2021-01-01 24", "21-01-01 00", "2021-01-01 00x", ""]
    {
        assert_eq!(parse("yyyy-MM-dd HH", text), None, "{text}");
    }
    assert_eq!(parse("yyyyMMdd", "2021011"), None);
    assert!(DatePattern::new("yyyy-MM-ddTHH").unwrap_err().contains("`T` has no meaning"));
    assert!(DatePattern::new("yyyy 'at").unwrap_err().contains("not closed"));
}

#[test]
fn the_zone_applies_to_times_that_name_none() {
    let pattern = DatePattern::new("yyyy-MM-dd HH:mm").unwrap();
    let mut parser = pattern.parser(Zone::try_from("America/New_York".to_owned()).unwrap(), 0);
    for (text, time) in [
        ("2026-03-08 01:59", "2026-03-08T01:59:00-05:00"),
        ("2026-03-08 02:30", "2026-03-08T03:30:00-04:00"),
        ("2026-11-01 01:30", "2026-11-01T01:30:00-04:00"),
    ] {
        assert_eq!(parser.parse(text.as_bytes()), Some(millis(time)), "{text}");
    }
    let named = DatePattern::new("yyyy z").unwrap();
    assert_eq!(parse_in("PRC", &named, "2020 CST"), Some(millis("2020-01-01T00:00:00+08:00")));
    assert_eq!(parse_in("UTC", &named, "2020 CST"), Some(millis("2020-01-01T00:00:00-06:00")));
}

#[test]
fn iso_8601_is_read_as_logs_spell_it() {
    let pattern = DatePattern::iso_8601();
    let mut parser = pattern.parser(Zone::try_from("+01:00".to_owned()).unwrap(), 0);
    for (text, time, rest) in [
        ("2026-03-01T08:30:00.123456789Z", "2026-03-01T08:30:00.123Z", ""),
        ("2026-03-01t08:30-05", "2026-03-01T08:30:00-05:00", ""),
        ("2026/03/01 08:30:00,5 +0800 up", "2026-03-01T08:30:00.5+08:00", " up"),
        ("2026-03-01 08:30:00 UTC up", "2026-03-01T08:30:00Z", " up"),
        ("2026-03-01 08:30:00 -12 degrees", "2026-03-01T08:30:00+01:00", " -12 degrees"),
        ("2026-03-01 08:30:00 Zoo", "2026-03-01T08:30:00+01:00", " Zoo"),
        ("2026-03-01 up", "2026-03-01T00:00:00+01:00", " up"),
    ] {
        assert_eq!(
            parser.parse_start(text.as_bytes()),
            Some((millis(time), rest.as_bytes())),
            "{text}"
        );
    }
    assert_eq!(parser.parse_start(b"2026-03-01T25:00:00Z"), None);
}

#[test]
fn what_is_written_is_read_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for pattern in
        ["yyyyMMddHHmmssSSSZ", "EEEE d MMMM y G h:m:s.SSS a z", "xxxx ww e kk mm ss SSSS XXX"]
    {
        let pattern = DatePattern::new(pattern).unwrap();
        for _ in 0..2000 {
            let time = random.i64(0..4_000_000_000_000);
            let offset = chrono::FixedOffset::east_opt(random.i32(-48..56) * 900).unwrap();
            let text = pattern.format(Zone::Fixed(offset).at(time));
            assert_eq!(parse_in("UTC", &pattern, &text), Some(time), "{text}");
        }
    }
}
