use std::collections::BTreeMap;

use fastrand::Rng;
use flumen_engine::lines::{CONTINUES_HEADER, Charset};
use flumen_engine::testkit::{checked, shared_file};
use serde_json::Value;

use super::format::{Dialect, Format, FormatSettings};
use super::framing::{End, Frame};
use super::parser::{Parser, Unfinished};
use super::tcp::StreamDecoder;

/// When the cases were recorded: 2027-01-02T16:54:25Z.
const NOW: i64 = 1_798_908_865_000;

type Plain = (BTreeMap<String, String>, Vec<u8>);

fn format(dialect: Dialect, settings: &str) -> Format {
    checked(settings, |check| check.settings::<FormatSettings>()?.build(dialect, check)).unwrap()
}

fn in_utc(dialect: Dialect, keep: &str) -> Format {
    format(dialect, &format!("timeZone = UTC\nkeepFields = {keep}"))
}

fn plain(batch: &flumen_engine::Batch) -> Vec<Plain> {
    let own = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    batch.events().map(|event| (event.headers().map(own).collect(), event.body().into())).collect()
}

fn decode<'a>(
    format: &Format,
    longest: usize,
    reads: impl Iterator<Item = &'a [u8]>,
) -> Vec<Plain> {
    let mut decoder = StreamDecoder::new(longest, Charset::default());
    let mut events = Vec::new();
    for read in reads {
        decoder.pending.extend(read);
        events.extend(plain(&decoder.decode(format, NOW, End::Open)));
        assert!(decoder.pending.len() <= longest + 1, "the decoder holds too much");
    }
    events.extend(plain(&decoder.decode(format, NOW, End::Clean)));
    events
}

fn stream(format: &Format, input: impl AsRef<[u8]>) -> Vec<Plain> {
    decode(format, 1 << 20, [input.as_ref()].into_iter())
}

fn datagram(format: &Format, input: &[u8]) -> Vec<Plain> {
    let mut parser = Parser::new(format, NOW, 0);
    let frame = Some(Frame::whole(input)).filter(|frame| !frame.text.is_empty());
    frame.map(|frame| parser.push(frame, &mut Unfinished::new()));
    plain(&parser.finish())
}

/// Each event as `name=value ... | body`.
fn shown(events: &[Plain]) -> Vec<String> {
    let show = |(headers, body): &Plain| {
        let headers: String =
            headers.iter().map(|(name, value)| format!("{name}={value} ")).collect();
        format!("{headers}| {}", body.escape_ascii())
    };
    events.iter().map(show).collect()
}

fn random_reads<'a>(mut input: &'a [u8], random: &mut Rng) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        let length = random.usize(1..40).min(input.len());
        input.split_off(..length).filter(|read| !read.is_empty())
    })
}

/// Compares the recorded cases but for those whose input holds one of `flawed`, in which Flume
/// loses or corrupts something.
fn compare_with_flume(source: &str, flawed: &[&str], run: impl Fn(&str, &str) -> Vec<Plain>) {
    const FLAWED_IN_ALL: &[&str] = &["bad day", "bad date", "44 <13>", "crlf", "nul end", "xxxx"];
    let Some(cases) = shared_file(&format!("flume/golden/syslog/{source}.jsonl")) else { return };
    let mut compared = 0;
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let Some(input) = case["input"].as_str() else { continue };
        if flawed.iter().chain(FLAWED_IN_ALL).any(|mark| input.contains(mark)) {
            continue;
        }
        let events = case["events"].as_array().unwrap().iter().map(|event| {
            let headers = serde_json::from_value(event["headers"].clone()).unwrap();
            (headers, event["body"].as_str().unwrap().into())
        });
        let keep = case["keepFields"].as_str().unwrap_or("none");
        let ours = run(input, keep);
        assert_eq!(shown(&ours), shown(&events.collect::<Vec<_>>()), "{input:?}, keeping {keep}");
        compared += 1;
    }
    assert!(compared > 25, "only {compared} cases");
}

#[test]
fn syslogtcp_matches_the_recordings_of_flume() {
    let flawed = [
        "v6 host",
        "micros with offset",
        "offset with millis",
        "one fraction digit",
        "nanos",
        "nil stamp",
        "45 <13>",
        "no newline",
        "line2",
        "unparsed after",
    ];
    compare_with_flume("syslogtcp", &flawed, |input, keep| {
        stream(&in_utc(Dialect::SinglePort, keep), input)
    });
    compare_with_flume("syslogudp", &[&flawed[..], &["after blank"]].concat(), |input, keep| {
        datagram(&in_utc(Dialect::SinglePort, keep), input.as_bytes())
    });
}

#[test]
fn multiport_matches_the_recordings_of_flume() {
    let flawed = [
        "auth failed",
        "unpadded day",
        "over a month",
        "year end",
        "no host",
        "web \n",
        "bad month",
        "no zone",
        "nil stamp",
        "45 <13>",
        "four digits",
        "after blank",
        "no newline",
    ];
    compare_with_flume("multiport_syslogtcp", &flawed, |input, keep| {
        stream(&format(Dialect::Multiport, &format!("keepFields = {keep}")), input)
    });
}

#[test]
fn what_flume_loses_or_corrupts_arrives_whole() {
    let format = in_utc(Dialect::SinglePort, "none");
    let stamped = |rest: &str| format!("Facility=1 Severity=5 host=h priority=13 {rest}");
    let in_2003 = |millis: &str| stamped(&format!("timestamp={millis} version=1 | m"));
    let this_year = |body: &str| stamped(&format!("timestamp=1798787289000 | {body}"));
    for (input, expected) in [
        (&b"<13>1 2003-08-24T05:14:15.123+02:00 h m\n"[..], in_2003("1061694855123")),
        (b"<13>1 2003-08-24T05:14:15.5Z h m\n", in_2003("1061702055500")),
        (b"<13>1 2003-08-24T05:14:15.123456789Z h m\n", in_2003("1061702055123")),
        (b"<13>1 2003-13-44T05:14:15Z h m\n", stamped("version=1 | m")),
        (b"<13>Feb 30 07:08:09 h m\n", stamped("| m")),
        (b"<13>1 - - m\n", "Facility=1 Severity=5 priority=13 version=1 | m".to_owned()),
        (b"<13>Jan  1 07:08:09 h crlf\r\n\n", this_year("crlf")),
        (b"<13>Jan  1 07:08:09 h no newline", this_year("no newline")),
        (b"<13>Jan  1 07:08:09 h nul\0", this_year("nul")),
        (b"<13>Jan  1 07:08:09 h caf\xE9\n", this_year(r"caf\xe9")),
        (b"25 <13>Jan  1 07:08:09 h a\nb", this_year(r"a\nb")),
    ] {
        assert_eq!(shown(&stream(&format, input)), [expected]);
    }
    let events = stream(&format, "<13>Jan  1 07:08:09 fe80::1 m\n404 <html>\n<14>text\n");
    assert_eq!(events[0].0["host"], "fe80::1");
    assert_eq!(
        shown(&events[1..]),
        [
            "Facility=0 Severity=0 flume.syslog.status=Invalid | 404 <html>",
            "Facility=1 Severity=6 | <14>text"
        ]
    );
}

#[test]
fn times_within_one_second_keep_their_fractions_and_zones() {
    let input =
        [".25Z", ".5Z", ".5+01:00", "Z"].map(|end| format!("<1>1 1970-01-01T01:00:00{end} h m\n"));
    let events = stream(&in_utc(Dialect::SinglePort, "none"), input.concat());
    let times: Vec<_> = events.iter().map(|(headers, _)| &headers["timestamp"]).collect();
    assert_eq!(times, ["3600250", "3600500", "500", "3600000"]);
}

#[test]
fn a_message_that_is_split_or_cut_off_says_so() {
    let format = in_utc(Dialect::Multiport, "none");
    let headers = "Facility=1 Priority=13 Severity=5 Version=1 flume.syslog.status=Incomplete";
    let parts = decode(&format, 16, [&b"<13>1 - h 123456789\n"[..]].into_iter());
    assert_eq!(
        shown(&parts),
        [
            format!("{headers} flumen.continues=true host=h | 123456"),
            format!("{headers} host=h | 789")
        ]
    );
    assert_eq!(shown(&stream(&format, "99 <13>1 - h cut")), [format!("{headers} host=h | cut")]);
}

#[test]
fn a_format_of_the_users_own_is_tried_first() {
    let settings = r"timeZone = GMT+8
        format.regex = <(\\d+)>()\\[(.*?)\\] (\\w+): (.*)
        format.dateFormat = yyyy MM dd HH:mm
        format.search = (\\d+)/(\\d+)/(\\d+)
        format.replace = $3 $2 $1";
    let input = "<14>[02/01/2027 08:00] fw1: denied\n<14>1 - h standard\n";
    assert_eq!(
        shown(&stream(&format(Dialect::SinglePort, settings), input)),
        [
            "Facility=1 Severity=6 host=fw1 priority=14 timestamp=1798848000000 | denied",
            "Facility=1 Severity=6 host=h priority=14 version=1 | standard"
        ]
    );
}

#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"<13>", b"<", b">", b"1 ", b" ", b"-", b"7", b"30 ", b"999999999 ", b"0 ", b"\n", b"\r", b"\0",
    b"Jan  1 07:08:09", b"Jan 1 ", b"2003-08-24T05:14:15", b".5", b"+02:00", b"Z", b" h ", b"app[1]:",
    b"\xE6\x97\xA5", b"\xFF", b"<13>Jan  1 07:08:09 h ", b"\n<13>Jan  1 07:08:09 h ", b"\n<14>1 - g ",
];

fn noise(random: &mut Rng, most_pieces: usize) -> Vec<u8> {
    let count = random.usize(..most_pieces);
    (0..count).flat_map(|_| PIECES[random.usize(..PIECES.len())]).copied().collect()
}

#[test]
fn any_bytes_give_the_same_events_however_they_are_read() {
    let formats = ["none", "all", "version hostname"].map(|keep| in_utc(Dialect::SinglePort, keep));
    for seed in 0..10_000 {
        let mut random = Rng::with_seed(seed);
        let mut input = [&b""[..], b"25 <"][random.usize(..2)].to_vec();
        input.extend(noise(&mut random, 40));
        let (format, longest) = (&formats[random.usize(..3)], random.usize(16..80));
        let at_once = decode(format, longest, [&input[..]].into_iter());
        let in_pieces = decode(format, longest, random_reads(&input, &mut random));
        assert_eq!(shown(&in_pieces), shown(&at_once), "seed {seed}: {}", input.escape_ascii());
    }
}

#[test]
fn any_messages_come_back_whole_in_either_framing() {
    let format = in_utc(Dialect::SinglePort, "all");
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let (mut input, mut sent, has_lengths) = (Vec::new(), Vec::new(), random.bool());
        for _ in 0..5 {
            let mut message = [&b"<13>"[..], &noise(&mut random, 12), b"."].concat();
            if has_lengths {
                input.extend(format!("{} ", message.len()).bytes().chain(message.clone()));
            } else {
                message.retain(|byte| !b"\n\0".contains(byte));
                input.extend(
                    [&message[..], [&b"\n"[..], b"\r\n", b"\0"][random.usize(..3)]].concat(),
                );
            }
            sent.push(message);
        }
        let mut received = vec![Vec::new()];
        let longest = random.usize(16..100);
        for (headers, body) in decode(&format, longest, random_reads(&input, &mut random)) {
            received.last_mut().unwrap().extend(body);
            received.extend((!headers.contains_key(CONTINUES_HEADER)).then(Vec::new));
        }
        assert_eq!(received[..received.len() - 1], sent, "seed {seed}");
    }
}
