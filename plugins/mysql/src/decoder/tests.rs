//! Seeded damage to real logs.

use std::io::Write;
use std::sync::mpsc;

use super::*;
use crate::binlog::file::LogFile;
use crate::binlog::frame::HEADER;

const LOGS: [&[u8]; 2] =
    [include_bytes!("samples/mysql.000001"), include_bytes!("samples/mariadb.000001")];
const NAME: &str = "bin.000001";

/// Each event's offset and body, and the checkpoints.
#[derive(Default)]
struct Read {
    events: Vec<(u64, String)>,
    checkpoints: Vec<Checkpoint>,
}

fn decode(
    format: Format,
    from: Checkpoint,
    feed: impl FnOnce(&mut Decoder) -> Result<()>,
) -> (Read, Result<()>) {
    let (sender, steps) = mpsc::channel();
    let options = Options { format, includes_ddl: true, ..Options::default() };
    let out = Box::new(move |step| Ok(sender.send(step)?));
    let result = feed(&mut Decoder::new(options, from, Schemas::default(), Clock::manual(0), out));
    let mut read = Read::default();
    for step in steps {
        if let Step::Changes { batch, after, .. } = step {
            for event in batch.events() {
                serde_json::from_slice::<serde::de::IgnoredAny>(event.body()).unwrap();
                read.events
                    .push((event.offset(), String::from_utf8(event.body().to_vec()).unwrap()));
            }
            read.checkpoints.extend(after.map(|after| *after));
        }
    }
    (read, result)
}

/// The result is whether the file was read to its end.
fn read_file(content: &[u8], format: Format) -> (Vec<(u64, String)>, Result<()>) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    let (read, result) = decode(format, Checkpoint::default(), |decoder| {
        let mut log = LogFile::open(file, NAME)?.context("it has no head")?;
        decoder.take(Fed::File { name: NAME.to_owned(), position: 4 })?;
        while let Some(events) = log.read()? {
            decoder.take(Fed::Stored(events))?;
        }
        ensure!(log.has_ended, "it waits for more");
        Ok(())
    });
    (read.events, result)
}

fn events_of(log: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = &log[MAGIC.len()..];
    std::iter::from_fn(|| {
        rest.split_off(..first_event(rest).unwrap()?.0.length).map(<[u8]>::to_vec)
    })
    .collect()
}

/// Gives an event the length and checksum of what it now holds.
fn seal(event: &mut [u8]) {
    let length = event.len() as u32;
    event[9..13].copy_from_slice(&length.to_le_bytes());
    let (content, sum) = event.split_last_chunk_mut().unwrap();
    *sum = crc32fast::hash(content).to_le_bytes();
}

fn joined(events: &[Vec<u8>]) -> Vec<u8> {
    [&MAGIC[..], &events.concat()].concat()
}

#[test]
fn a_log_that_is_cut_anywhere_gives_whole_transactions() {
    for log in LOGS {
        let (all, result) = read_file(log, Format::Json);
        assert_eq!((all.len(), result.ok()), (8, Some(())));
        for length in 0..log.len() {
            let (events, result) = read_file(&log[..length], Format::Json);
            let waits = ["it waits for more", "it has no head"]
                .contains(&&*result.unwrap_err().to_string());
            assert!(waits && all.starts_with(&events) && events.len() != 7, "cut at {length}");
        }
    }
}

#[test]
fn damage_to_the_framing_never_changes_or_hides_a_row() {
    let mut random = fastrand::Rng::with_seed(1);
    for log in LOGS {
        let (all, _) = read_file(log, Format::Json);
        for round in 0..2000 {
            let (mut damaged, at) = (log.to_vec(), random.usize(..log.len() - 40));
            match round % 3 {
                0 => damaged[at] ^= 1 << random.u8(..8),
                1 => _ = damaged.drain(at..at + random.usize(1..40)),
                _ => _ = damaged.splice(at..at, (0..random.usize(1..40)).map(|_| random.u8(..))),
            }
            let (events, result) = read_file(&damaged, Format::Json);
            assert!(
                all.starts_with(&events) && (result.is_err() || events == all),
                "round {round}: {result:?}"
            );
        }
    }
}

#[test]
fn nonsense_under_a_right_checksum_gives_json_or_an_error() {
    let (mut random, mut errors) = (fastrand::Rng::with_seed(2), 0);
    for round in 0..6000 {
        let mut events = events_of(LOGS[round % 2]);
        let index = random.usize(1..events.len());
        let event = &mut events[index];
        for _ in 0..random.usize(1..4) {
            let at = random.usize(HEADER..=event.len() - 4);
            match random.u8(..8) {
                0 => {
                    event[4] =
                        random.choice([2, 19, 23, 30, 31, 39, 40, 42, 162, 165, 167]).unwrap()
                }
                1 => _ = event.drain(at..event.len() - 4),
                2..5 => event[at] = random.choice([0, 1, 0x7f, 0x80, 0xfe, 0xff]).unwrap(),
                _ => event[at] = random.u8(..),
            }
        }
        seal(event);
        let format = [Format::Json, Format::Canal, Format::Debezium][round % 3];
        errors += usize::from(read_file(&joined(&events), format).1.is_err());
    }
    assert!((600..5400).contains(&errors), "{errors}");
}

#[test]
fn an_unknown_event_is_passed_over_only_if_it_says_so() {
    let mut events = events_of(LOGS[0]);
    let mut unknown = events[1].clone();
    (unknown[4], unknown[17]) = (99, 0);
    seal(&mut unknown);
    events.insert(2, unknown);
    let error = read_file(&joined(&events), Format::Json).1.unwrap_err();
    assert!(format!("{error:#}").contains("type 99 are not known"), "{error:#}");
    events[2][17] = IGNORABLE as u8;
    seal(&mut events[2]);
    assert_eq!(read_file(&joined(&events), Format::Json).0.len(), 8);
}

#[test]
fn a_stream_resumed_past_4_gib_numbers_its_changes_as_before() {
    let events = events_of(LOGS[0]);
    let stream = |from: Checkpoint, position: u64, events: Vec<Vec<u8>>| {
        let (read, result) = decode(Format::Json, from, |decoder| {
            decoder.take(Fed::File { name: NAME.to_owned(), position })?;
            events.into_iter().try_for_each(|event| decoder.take(Fed::Streamed(event.into())))
        });
        result.map(|()| read).unwrap()
    };
    // The positions in the headers wrap in the middle of the log.
    let shift = (1 << 32) - LOGS[0].len() as u64 / 2;
    let mut moved = events.clone();
    for event in &mut moved[1..] {
        let end = Header::read(event).unwrap().unwrap().end.wrapping_add(shift as u32);
        event[13..17].copy_from_slice(&end.to_le_bytes());
        seal(event);
    }
    let first = stream(Checkpoint::default(), shift + 4 + events[0].len() as u64, moved.clone());
    let closing = events[events.len() - 1].len();
    let end = first.checkpoints.last().unwrap().pointer.position;
    assert_eq!(end, shift + (LOGS[0].len() - closing) as u64);

    for (index, from) in first.checkpoints.into_iter().enumerate() {
        let (position, done) = (from.pointer.position, from.pointer.changes as usize);
        let ends = |event: &&Vec<u8>| Header::read(event).unwrap().unwrap().end_after(shift);
        let rest = moved[1..].iter().filter(|event| ends(event) > position).cloned();
        let rest = std::iter::once(events[0].clone()).chain(rest).collect();
        let again = stream(from, position, rest).events;
        assert_eq!(again, first.events[done..], "after event {index}");
    }
}
