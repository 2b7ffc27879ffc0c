use std::time::Duration;

use futures_util::FutureExt;

use super::*;
use crate::BatchBuilder;
use crate::testkit::{LossyDisk, Sandbox, bodies, eventually};

const FOLDER: &str = "/queue";

/// A queue on a disk that tests can damage.
struct Rig {
    disk: LossyDisk,
    sandbox: Sandbox,
    context: Context,
    limits: QueueLimits,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let sandbox = Sandbox::default();
        Self {
            disk: LossyDisk::new(seed),
            context: sandbox.context("c1"),
            sandbox,
            limits: QueueLimits::default(),
        }
    }

    /// Kills the last queue, and opens the next.
    fn open(&mut self) -> Result<Queue> {
        self.sandbox.set_storage(self.disk.boot());
        self.context = self.sandbox.context("c1");
        Queue::open(&self.context, FOLDER.as_ref(), self.limits)
    }

    /// A closed queue with one record for each number.
    async fn filled(seed: u64, records: usize) -> Self {
        let mut rig = Self::new(seed);
        let queue = rig.open().unwrap();
        put(&queue, 0..records).await;
        queue.close(Vec::new()).await.unwrap();
        rig
    }

    fn segments(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let files = self.disk.files(FOLDER.as_ref()).into_iter();
        files.filter(|(path, _)| path.extension().is_some_and(|end| end == "seg")).collect()
    }

    fn damage_newest(&self, change: impl FnOnce(&mut Vec<u8>)) {
        self.disk.damage(&self.segments().pop().unwrap().0, change);
    }
}

fn body(number: usize) -> String {
    format!("event {number:04}")
}

fn events(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(body).collect()
}

async fn put(queue: &Queue, numbers: std::ops::Range<usize>) {
    for number in numbers {
        queue.append(Batch::from_bodies([body(number)])).await.await.unwrap();
    }
}

fn drain(queue: &Queue) -> Vec<String> {
    let mut taken = Vec::new();
    while let parcels = queue.try_take().unwrap()
        && !parcels.is_empty()
    {
        for parcel in parcels {
            taken.extend(bodies(&parcel.batch));
            parcel.ticket.settle();
        }
    }
    taken
}

fn find(bytes: &[u8], number: usize) -> usize {
    memchr::memmem::find(bytes, body(number).as_bytes()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_takes_nothing_that_was_confirmed() {
    for seed in 0..40 {
        let mut rig = Rig::new(seed);
        rig.limits.segment_bytes = 300;
        let (mut confirmed, mut next) = (Vec::new(), 0);
        for life in 0..6 {
            let queue = rig.open().unwrap();
            rig.disk.die_after(seed % 13 + life * 4);
            while !rig.disk.has_died() {
                next += 1;
                let mut receipt = queue.append(Batch::from_bodies([body(next)])).await;
                let mut is_confirmed = false;
                eventually("the put ends", || {
                    is_confirmed =
                        (&mut receipt).now_or_never().is_some_and(|settled| settled.is_ok());
                    is_confirmed || rig.disk.has_died()
                });
                confirmed.extend(is_confirmed.then(|| body(next)));
            }
            rig.disk.cut_power();
        }
        let found = drain(&rig.open().unwrap());
        assert!(found.is_sorted_by(|earlier, later| earlier < later), "seed {seed}: {found:?}");
        assert!(confirmed.iter().all(|event| found.contains(event)), "seed {seed}: {found:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_torn_tail_is_cut_and_both_sides_go_on() {
    type Tear = fn(&mut Vec<u8>);
    let tears: [Tear; 3] = [
        |bytes| bytes.extend_from_within(16..40),
        |bytes| bytes.extend([0xF1; 1000]),
        |bytes| bytes.extend([0; 100_000]),
    ];
    for tear in tears {
        let mut rig = Rig::filled(0, 3).await;
        rig.damage_newest(tear);
        let queue = rig.open().unwrap();
        put(&queue, 3..5).await;
        assert_eq!(drain(&queue), events(0..5));
        assert_eq!(rig.context.metrics().dropped.get(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_byte_costs_one_record_which_is_counted_and_kept() {
    for is_in_length in [false, true] {
        let mut rig = Rig::filled(0, 5).await;
        rig.damage_newest(|bytes| {
            // The next record begins after this body and its newline, with 4 bytes before its length.
            let place =
                if is_in_length { find(bytes, 1) + body(1).len() + 1 + 7 } else { find(bytes, 2) };
            bytes[place] ^= 0x40;
        });
        assert_eq!(drain(&rig.open().unwrap()), events([0, 1, 3, 4]));
        let metrics = rig.context.metrics();
        assert_eq!((metrics.dropped.get(), metrics.failures.get()), (1, 1));
        let kept = rig.disk.files("/queue/damaged".as_ref());
        assert!(kept.values().all(|bytes| bytes.ends_with(b"vent 0002\n")) && kept.len() == 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_damage_gives_only_events_that_were_put_and_spares_the_rest() {
    const RECORDS: usize = 12;
    let pristine = Rig::filled(0, RECORDS).await.disk.files(FOLDER.as_ref());
    for seed in 0..1500 {
        let (mut rig, mut random) = (Rig::new(seed), fastrand::Rng::with_seed(seed));
        let storage = rig.disk.boot();
        // Without its journal, the queue must find everything out from the segment.
        for (path, bytes) in
            pristine.iter().filter(|(path, _)| seed % 2 == 0 || !path.ends_with(JOURNAL_FILE))
        {
            storage.write_atomically(path, bytes).unwrap();
        }
        let mut touched = 0..0;
        let original = rig.segments().remove(0).1;
        rig.damage_newest(|bytes| {
            let start = random.usize(..bytes.len());
            touched = start..bytes.len().min(start + random.usize(1..60));
            match random.u8(..4) {
                0 => bytes[touched.clone()].fill(random.u8(..)),
                1 => random.fill(&mut bytes[touched.clone()]),
                2 => bytes.copy_within(16..16 + touched.len(), start),
                _ => {
                    touched.end = bytes.len();
                    bytes.truncate(start);
                }
            }
        });
        let queue = rig.open().unwrap();
        put(&queue, RECORDS..RECORDS + 1).await;
        let found = drain(&queue);
        let record_bytes = find(&original, 1) - find(&original, 0);
        let is_spared = |number: &usize| {
            let start = 16 + number * record_bytes;
            *number == RECORDS || start >= touched.end || start + record_bytes <= touched.start
        };
        assert!(found.is_sorted_by(|earlier, later| earlier < later), "seed {seed}: {found:?}");
        assert!(
            found.iter().all(|event| events(0..=RECORDS).contains(event)),
            "seed {seed}: {found:?}"
        );
        assert!(
            (0..=RECORDS).filter(is_spared).all(|number| found.contains(&body(number))),
            "seed {seed}: {found:?}"
        );
    }
}

#[test]
fn a_payload_that_passes_its_checksum_by_chance_is_still_read_safely() {
    let mut builder = BatchBuilder::default();
    builder.push(b"first").header("own", "value");
    builder.push(b"second");
    let mut batch = builder.finish();
    batch.set_header("shared", "value");
    batch.set_origin(1, 2);
    let mut payload = Vec::new();
    crate::event::codec::encode_head(&batch, &mut payload);
    batch.write_lines(&mut payload);
    let mut random = fastrand::Rng::with_seed(1);
    let decoded = (0..50_000).filter_map(|_| {
        let mut bytes = payload.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..payload.len())] = random.u8(..);
        }
        let count = [2, 2, 2, 0, 3, u32::MAX as usize][random.usize(..6)];
        let (batch, _) = crate::event::codec::decode(&bytes.into(), count)?;
        Some(
            batch.events().map(|event| event.body().len() + event.headers().count()).sum::<usize>(),
        )
    });
    assert!(decoded.max().is_some_and(|size| size < payload.len()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_confirms_nothing_and_the_put_ends_once_there_is_space() {
    let mut rig = Rig::new(0);
    let queue = rig.open().unwrap();
    put(&queue, 0..3).await;
    rig.disk.set_free_space(20);
    let mut receipt = queue.append(Batch::from_bodies([body(3)])).await;
    eventually("it has tried twice", || rig.context.metrics().failures.get() >= 2);
    assert!((&mut receipt).now_or_never().is_none());
    assert_eq!(drain(&queue), events(0..3));
    rig.disk.set_free_space(u64::MAX);
    receipt.await.unwrap();
    put(&queue, 4..5).await;
    assert_eq!(drain(&queue), events(3..5));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_disk_holds_the_limit_and_is_given_back_after_each_outage() {
    let mut rig = Rig::new(0);
    rig.limits = QueueLimits { bytes: 4000, segment_bytes: 1000, ..rig.limits };
    let mut next = 0;
    for _ in 0..10 {
        let (queue, first) = (rig.open().unwrap(), next);
        while queue.room().try_reserve(&Batch::from_bodies([body(next)])).is_some() {
            put(&queue, next..next + 1).await;
            next += 1;
        }
        let used: usize = rig.segments().iter().map(|(_, bytes)| bytes.len()).sum();
        assert!((3000..=5000).contains(&used), "{used}");
        let queue = rig.open().unwrap();
        assert_eq!(queue.room().events(), (next - first) as u64);
        assert_eq!(drain(&queue), events(first..next));
        eventually("the space is back", || rig.segments().is_empty() && queue.room().events() == 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn opening_reads_none_of_the_backlog() {
    let mut rig = Rig::new(0);
    rig.limits.segment_bytes = 1 << 20;
    let queue = rig.open().unwrap();
    for _ in 0..40 {
        queue.append(Batch::from_bodies([vec![b'x'; 500_000]])).await.await.unwrap();
    }
    queue.close(Vec::new()).await.unwrap();
    let before = rig.disk.bytes_read();
    assert_eq!(rig.open().unwrap().room().events(), 40);
    assert!(rig.disk.bytes_read() - before < 10_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_is_put_can_be_read_even_if_it_is_larger_than_the_queue() {
    let mut rig = Rig::new(0);
    rig.limits = QueueLimits { bytes: 4000, segment_bytes: 1000, ..rig.limits };
    for body in [String::new(), "[".repeat(100_000), "\n\0\u{f1}REC".repeat(500_000)] {
        let mut builder = BatchBuilder::default();
        builder.push(body.as_bytes()).header("", "").header("copy", &body);
        let queue = rig.open().unwrap();
        tokio::time::timeout(Duration::from_secs(60), queue.append(builder.finish()))
            .await
            .unwrap()
            .await
            .unwrap();
        let queue = rig.open().unwrap();
        let Parcel { batch, ticket, .. } = queue.try_take().unwrap().remove(0);
        assert!(
            bodies(&batch) == [&*body] && batch.event(0).headers().eq([("", ""), ("copy", &*body)])
        );
        ticket.settle();
        queue.close(Vec::new()).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_is_skipped_even_after_its_segment_is_gone() {
    let replay = |count| {
        let text: String = events(0..count).iter().flat_map(|body| [body, "\n"]).collect();
        let mut batch = crate::lines::LineFormat::new(100).split(text.into(), false).0;
        batch.set_origin(7, 0);
        batch
    };
    let mut rig = Rig::new(0);
    let queue = rig.open().unwrap();
    queue.append(replay(3)).await.await.unwrap();
    assert_eq!(drain(&queue), events(0..3));
    queue.close(Vec::new()).await.unwrap();
    assert!(rig.segments().is_empty());
    let queue = rig.open().unwrap();
    queue.append(replay(5)).await.await.unwrap();
    assert_eq!(drain(&queue), events(3..5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_owner_is_refused_until_the_first_is_gone() {
    let sandbox = Sandbox::default();
    let open = || Queue::open(&sandbox.context("c1"), sandbox.path(), QueueLimits::default());
    let first = open().unwrap();
    assert!(open().err().unwrap().to_string().contains("is in use: another agent has locked it"));
    first.close(Vec::new()).await.unwrap();
    assert!(open().is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_segment_of_a_later_version_is_refused_untouched() {
    let mut rig = Rig::filled(0, 1).await;
    rig.damage_newest(|bytes| {
        bytes[8] = 2;
        let checksum = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    });
    let before = rig.segments();
    assert!(rig.open().err().unwrap().to_string().contains("format version 2"));
    assert_eq!(rig.segments(), before);
}
