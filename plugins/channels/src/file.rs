use std::path::{Path, PathBuf};
use std::time::Duration;

use flumen_engine::config::{ByteSize, Check, Invalid, Seconds, count};
use flumen_engine::plugin::{Buffer, Channel, Durability, Plugin};
use flumen_engine::queue::{Queue, QueueLimits};
use flumen_engine::{Context, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::flume_import::FlumeImport;

/// The subfolder of `dataDirs` that is flumen's, so that Flume's own files there stay untouched.
const OWN_FOLDER: &str = "flumen";

/// Holds events in a checksummed log on disk. A channel with no `type` is one of these.
///
/// Events are confirmed only once they are synced. `SPILLABLEMEMORY` configs run on it too.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct FileChannel {
    /// The log is kept in the subfolder `flumen` of the first of these comma-separated folders.
    /// Without it, the log is in the agent's state folder.
    data_dirs: Option<String>,
    /// The most events that may wait.
    #[serde(default = "count::<1_000_000>")]
    capacity: usize,
    /// For `SPILLABLEMEMORY`, what `capacity` is otherwise. Its default is 100000000.
    overflow_capacity: Option<usize>,
    /// For `SPILLABLEMEMORY`, added to `overflowCapacity`.
    #[serde(default = "count::<10_000>")]
    memory_capacity: usize,
    /// The most bytes that waiting events may take. The disk holds up to one file more. 0 is no limit.
    #[serde(default = "ByteSize::mib::<102_400>")]
    byte_capacity: ByteSize,
    /// The size of one file of the log, at most 64MiB and a quarter of `byteCapacity`.
    #[serde(default = "ByteSize::mib::<64>")]
    max_file_size: ByteSize,
    /// The free space below which senders wait. The default is 5% of the disk, at most 500MiB.
    minimum_required_space: Option<ByteSize>,
    /// How long a sender that can be refused waits for room.
    #[serde(rename = "keep-alive", default = "Seconds::of::<3>")]
    keep_alive: Seconds,
    #[serde(rename = "+flume")]
    flume: FlumeImport,
}

flumen_engine::register!(FileChannel);

impl Plugin for FileChannel {
    type Kind = dyn Channel;
    const NAMES: &[&str] = &[
        "file",
        "org.apache.flume.channel.file.FileChannel",
        "spillablememory",
        "org.apache.flume.channel.SpillableMemoryChannel",
    ];
    const IGNORED: &[&str] = &[
        "transactionCapacity",
        "checkpointInterval",
        "checkpointOnClose",
        "useDualCheckpoints",
        "backupCheckpointDir",
        "compressBackupCheckpoint",
        "fsyncPerTransaction",
        "fsyncInterval",
        "use-fast-replay",
        "use-log-replay-v1",
        "overflowTimeout",
        "overflowDeactivationThreshold",
        "avgEventSize",
        "byteCapacityBufferPercentage",
    ];

    fn build(mut self, check: &mut Check<'_>) -> Result<Box<dyn Channel>, Invalid> {
        if check.has("encryption") {
            check.ignore("encryption.*");
            return Err(check.error("encryption", "the channel cannot encrypt; remove these keys and put `dataDirs` on an encrypted disk"));
        }
        if check
            .value::<String>("type")?
            .is_some_and(|name| name.to_lowercase().contains("spillable"))
        {
            self.capacity =
                self.overflow_capacity.unwrap_or(100_000_000).saturating_add(self.memory_capacity);
            // There it limits only the part in memory.
            self.byte_capacity = ByteSize::mib::<102_400>();
        }
        if let Some(folder) = self.stated_folder()
            && let Some(other) = check.claim(format!(
                "folder {}",
                std::path::absolute(&folder).unwrap_or(folder).display()
            ))
        {
            return Err(check.error(
                "dataDirs",
                format_args!("{other} has the same folder; give each channel its own"),
            ));
        }
        self.flume.locate(self.data_dirs.as_deref(), check)?;
        Ok(Box::new(self))
    }
}

impl FileChannel {
    fn stated_folder(&self) -> Option<PathBuf> {
        Some(Path::new(self.data_dirs.as_ref()?.split(',').next()?.trim()).join(OWN_FOLDER))
    }

    fn folder(&self, state_dir: &Path) -> PathBuf {
        self.stated_folder().unwrap_or_else(|| state_dir.to_owned())
    }
}

#[async_trait]
impl Channel for FileChannel {
    async fn open(&self, context: Context) -> Result<Box<dyn Buffer>> {
        let bytes = crate::limit(self.byte_capacity.0);
        let limits = QueueLimits {
            events: self.capacity as u64,
            bytes,
            segment_bytes: crate::limit(self.max_file_size.0)
                .min(QueueLimits::default().segment_bytes)
                .min(bytes / 4),
            free_bytes: self.minimum_required_space.map(|space| space.0),
        };
        let folder = self.folder(context.state_dir());
        self.flume.run(&context, &folder, limits.segment_bytes).await?;
        Ok(Box::new(Queue::open(&context, &folder, limits)?))
    }

    fn durability(&self) -> Durability {
        Durability::Marked
    }

    fn patience(&self) -> Duration {
        self.keep_alive.0
    }

    fn queue_folder(&self, state_dir: &Path) -> Option<PathBuf> {
        Some(self.folder(state_dir))
    }
}
