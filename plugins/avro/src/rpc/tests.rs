//! Seeded fuzzing of the framing, the handshake and the calls.

use fastrand::Rng;
use flumen_engine::{Batch, BatchBuilder};
use tokio::io::AsyncWriteExt;

use super::Compression;
use super::backlog::Backlog;
use super::call::{Reply, put_call, read_call};
use super::frame::{MessageReader, put_message};
use super::handshake::{Greeter, put_request, read_response};
use crate::binary::Reader;

const LIMIT: usize = 1 << 20;

fn random_batch(rng: &mut Rng) -> Batch {
    let (mut builder, most_headers) = (BatchBuilder::default(), rng.usize(..3));
    for _ in 0..rng.usize(1..20) {
        let body: Vec<_> = (0..rng.usize(..200)).map(|_| rng.u8(..)).collect();
        let mut event = builder.push(&body);
        for name in &["a", "é"][..rng.usize(..=most_headers)] {
            event.header(name, &rng.char(..).to_string());
        }
    }
    let mut batch = builder.finish();
    if rng.bool() {
        batch.set_header("a", "shared");
    }
    batch
}

fn described(batch: &Batch) -> impl Iterator<Item = String> {
    batch.events().map(|event| {
        let headers: std::collections::BTreeMap<_, _> = event.headers().collect();
        format!("{headers:?} {:?}", event.body())
    })
}

/// The next call that `backlog` gives, without its framing, and its number of events.
async fn next_call(backlog: &mut Backlog, most: usize, bytes: usize) -> Option<(Vec<u8>, usize)> {
    let (mut events, mut message) = (Vec::new(), Vec::new());
    let count = backlog.unsent(most)?.encode(most, bytes, usize::MAX, &mut events);
    assert!(count <= most && (count == 1 || events.len() <= bytes));
    backlog.mark_sent(count);
    put_call(&mut message, 1, count, &events);
    Some((MessageReader::new(&message[..], LIMIT, None).read().await.unwrap().bytes, count))
}

#[tokio::test]
async fn whatever_fails_the_confirmed_calls_hold_each_event_once_and_in_order() {
    for seed in 0..200 {
        let (mut rng, mut backlog) = (Rng::with_seed(seed), Backlog::default());
        let (mut pushed, mut confirmed, mut calls) = (Vec::new(), Vec::new(), Vec::new());
        for step in (0..).take_while(|step| *step < 10_000) {
            match rng.u8(..10) {
                0 | 1 if step < 60 => {
                    let batch = random_batch(&mut rng);
                    pushed.extend(described(&batch));
                    backlog.push(batch);
                }
                2 => {
                    backlog.rewind();
                    calls.clear();
                }
                3..=5 if !calls.is_empty() => {
                    let (call, count): (Vec<u8>, _) = calls.remove(0);
                    confirmed.extend(described(&read_call(Reader(&call)).unwrap().unwrap()));
                    backlog.confirm(count);
                }
                _ if step >= 60 && backlog.is_empty() => break,
                _ => {
                    calls.extend(next_call(&mut backlog, rng.usize(1..30), rng.usize(..3000)).await)
                }
            }
        }
        assert_eq!(confirmed, pushed, "seed {seed}");
    }
}

#[tokio::test]
async fn messages_survive_any_cutting_into_buffers_and_packets() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let compression = [Compression::None, Compression::Deflate][seed as usize % 2];
        let (near, far) = tokio::io::duplex(rng.usize(16..2000));
        let mut output = compression.wrap(near, rng.u32(..10));
        let mut input = MessageReader::new(compression.wrap(far, 1), LIMIT, None);
        for serial in 0..5 {
            let variety = rng.u8(..);
            let length = rng.usize(..if serial == 4 { 100_000 } else { 300 });
            let content: Vec<_> = (0..length).map(|_| rng.u8(..=variety % 4 * 80)).collect();
            let mut buffers: Vec<_> = content.chunks(rng.usize(50..9000)).collect();
            buffers.insert(rng.usize(..=buffers.len()), &[]);
            let mut message = Vec::new();
            put_message(&mut message, serial, &buffers);
            let write = async {
                output.write_all(&message).await.unwrap();
                output.flush().await.unwrap();
                std::future::pending().await
            };
            let read =
                tokio::select! { biased; never = write => never, read = input.read() => read };
            let read = read.unwrap();
            assert!(read.serial == serial && read.bytes == content, "seed {seed}");
        }
    }
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        let reach = if rng.bool() { bytes.len() } else { bytes.len().min(48) };
        let place = rng.usize(..=reach);
        match rng.u8(..5) {
            0 => bytes.truncate(place),
            1 => drop(bytes.splice(place..place, [0xff; 9][..rng.usize(..=9)].iter().copied())),
            2 => drop(bytes.drain(place..bytes.len().min(place + 4))),
            _ => bytes.iter_mut().skip(place).take(1).for_each(|byte| *byte = rng.u8(..)),
        }
    }
}

#[tokio::test]
async fn damaged_input_gives_an_error_or_no_more_than_it_holds() {
    let (mut taken, mut refused) = (0, 0);
    for seed in 0..300 {
        let (mut rng, mut backlog) = (Rng::with_seed(seed), Backlog::default());
        backlog.push(random_batch(&mut rng));
        let (call, _) = next_call(&mut backlog, 5, LIMIT).await.unwrap();
        let (mut request, mut response) = (Vec::new(), Vec::new());
        put_request(&mut request);
        Greeter::default().greet(&mut Reader(&request), LIMIT, &mut response).unwrap();
        assert_eq!(read_response(&mut Reader(&response)).unwrap(), Some(LIMIT));
        for _ in 0..100 {
            let mut content = [&call, &call, &request, &response][rng.usize(..4)].clone();
            mutate(&mut content, &mut rng);
            let mut wire = Vec::new();
            put_message(&mut wire, 1, &[&content]);
            if rng.u8(..4) == 0 {
                mutate(&mut wire, &mut rng);
            }
            let Ok(message) = MessageReader::new(&wire[..], LIMIT, None).read().await else {
                continue;
            };
            let mut reader = Reader(&message.bytes);
            _ = (Reply::read(reader), read_response(&mut { reader }));
            match read_call(reader) {
                Ok(batch) => {
                    let size = batch.map_or(0, |batch| batch.body_bytes() + 2 * batch.len());
                    assert!(size <= wire.len(), "seed {seed}");
                    taken += 1;
                }
                Err(_) => refused += 1,
            }
            _ = Greeter::default().greet(&mut reader, LIMIT, &mut Vec::new());
        }
    }
    assert!(taken > 500 && refused > 500, "{taken} {refused}");
}
