//! The end of the newest segment.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use parking_lot::Mutex;

use crate::storage::File;

/// A file whose bytes can be left for the thread that syncs them, since handing a small write to a
/// thread of its own costs more than the write.
pub struct Appender {
    file: Arc<dyn File>,
    waiting: Mutex<Vec<Bytes>>,
    /// Held while writing. After a failure the file has a gap, so all later writes fail too.
    failure: Mutex<Option<String>>,
}

impl Appender {
    pub fn new(file: Arc<dyn File>) -> Arc<Self> {
        Arc::new(Self { file, waiting: Mutex::default(), failure: Mutex::default() })
    }

    pub fn push(&self, bytes: Bytes) {
        self.waiting.lock().extend((!bytes.is_empty()).then_some(bytes));
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.lock().iter().map(Bytes::len).sum()
    }

    /// Writes all that was pushed. It blocks.
    pub fn write(&self) -> Result<()> {
        let mut failure = self.failure.lock();
        if failure.is_none() {
            let pieces = std::mem::take(&mut *self.waiting.lock());
            let written = pieces.iter().try_for_each(|piece| self.file.append(piece));
            *failure = written.err().map(|error| error.to_string());
        }
        failure.clone().map_or(Ok(()), |cause| Err(anyhow!(cause)))
    }

    /// Writes and syncs all that was pushed. It blocks.
    pub fn sync(&self) -> Result<()> {
        self.write()?;
        Ok(self.file.sync()?)
    }
}
