//! Early word of changes, from inotify. Scans find the same changes later, so any of it may be lost.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::time::Instant;

/// The kernel folds the events of a busy writer while nobody reads them.
const PAUSE: Duration = Duration::from_millis(4);

pub struct Watch {
    /// The inotify descriptor, which tokio can wait on as it does on a pipe.
    queue: Receiver,
    places: HashMap<i32, PathBuf>,
    next: Instant,
}

/// What has changed.
#[derive(Default)]
pub struct Hints {
    pub paths: HashSet<PathBuf>,
    /// Whether a folder came or went, or hints were lost.
    pub needs_scan: bool,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let queue = Receiver::from_owned_fd_unchecked(inotify::init(
            CreateFlags::CLOEXEC | CreateFlags::NONBLOCK,
        )?)?;
        Ok(Self { queue, places: HashMap::new(), next: Instant::now() })
    }

    /// Watches these folders and files, and no others. The result is whether any of them is new.
    pub fn cover(&mut self, places: Vec<PathBuf>) -> bool {
        let flags = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watched = places.into_iter().filter_map(|place| {
            Some((inotify::add_watch(&self.queue, &place, flags).ok()?, place))
        });
        let watched: HashMap<_, _> = watched.collect();
        for stale in self.places.keys().filter(|watch| !watched.contains_key(watch)) {
            _ = inotify::remove_watch(&self.queue, *stale);
        }
        let has_new = watched.keys().any(|watch| !self.places.contains_key(watch));
        self.places = watched;
        has_new
    }

    /// Waits for changes. It may be cancelled.
    pub async fn hints(&mut self) -> io::Result<Hints> {
        if Instant::now() < self.next {
            tokio::time::sleep_until(self.next).await;
        }
        self.queue.readable().await?;
        // This clears the readiness, which any later event sets again.
        _ = self.queue.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        let mut hints = Hints::default();
        // A writer that never pauses must not keep us here. Its next write wakes us again.
        for _ in 0..20_000 {
            let Ok(event) = events.next() else { break };
            hints.needs_scan |=
                event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::ISDIR);
            if let Some(place) = self.places.get(&event.wd()) {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                hints.paths.insert(name.map_or_else(|| place.clone(), |name| place.join(name)));
            }
        }
        self.next = Instant::now() + PAUSE;
        Ok(hints)
    }
}
