//! Large read buffers that are used again, since touching fresh pages costs more than filling them.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use memmap2::MmapMut;
use parking_lot::Mutex;

const GRAIN: usize = 64 << 10;
const LARGEST_KEPT: usize = 2 << 20;

static SPARE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());
static USED_LATELY: AtomicBool = AtomicBool::new(false);

/// A buffer to read into. It starts out holding whatever its last user left in it.
#[derive(Debug)]
pub struct Block {
    pages: Option<MmapMut>,
    length: usize,
}

impl Block {
    /// A buffer of `length` bytes.
    pub fn new(length: usize) -> std::io::Result<Self> {
        USED_LATELY.store(true, Ordering::Relaxed);
        let size = length.max(1).next_multiple_of(GRAIN);
        let mut spare = SPARE.lock();
        let pages =
            match spare.iter().rposition(|pages| (size..=size + size / 4).contains(&pages.len())) {
                Some(index) => spare.remove(index),
                None => {
                    // Giving one up for each new one keeps the spares within the peak of those in use.
                    let _unfit = (!spare.is_empty()).then(|| spare.remove(0));
                    drop(spare);
                    MmapMut::map_anon(size)?
                }
            };
        Ok(Self { pages: Some(pages), length })
    }

    /// The first `length` bytes. A small part is copied, so that it does not pin the whole block.
    pub fn freeze(mut self, length: usize) -> Bytes {
        if length < self.length.max(GRAIN) / 4 * 3 {
            return Bytes::copy_from_slice(&self[..length]);
        }
        self.length = length;
        Bytes::from_owner(self)
    }
}

/// Gives the spare blocks back to the system if none was wanted since the last call.
pub(crate) fn release_if_idle() {
    if !USED_LATELY.swap(false, Ordering::Relaxed) {
        SPARE.lock().clear();
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.pages.as_ref().map_or(&[], |pages| &pages[..self.length])
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.pages.as_mut().map_or(&mut [], |pages| &mut pages[..self.length])
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(pages) = self.pages.take().filter(|pages| pages.len() <= LARGEST_KEPT) {
            SPARE.lock().push(pages);
        }
    }
}
