use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_engine::config::{ByteSize, Check, Invalid, Seconds, count};
use flumen_engine::plugin::{PathManager, Plugin, Serializer, Sink, Writer};
use flumen_engine::template::Template;
use flumen_engine::{Batch, Context, Event, Result, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roller::{Codec, Gzip, Limits, Naming, Retention, Roller, Rolling, Zstd};

/// Writes events to files in a folder, and starts a new file by time, size or count.
///
/// Data is synced before it leaves the channel. No file is empty, and none is ever overwritten.
#[derive(Deserialize, JsonSchema)]
struct FileRoll {
    /// The folder, which is created. It may hold escapes such as `%Y%m%d` and `%{header}`.
    #[serde(rename = "sink.directory")]
    directory: String,
    /// How files are named. Its own settings go below this key. The default is `DEFAULT`.
    #[serde(rename = "sink.pathManager")]
    _path_manager: Option<String>,
    /// How events become bytes. Its own settings go below this key. The default is `text`.
    #[serde(rename = "sink.serializer")]
    _serializer: Option<String>,
    /// How long after its first event a file is closed. 0 is never. The default is 30s, or never
    /// with a path manager that has periods.
    #[serde(rename = "sink.rollInterval")]
    roll_interval: Option<Seconds>,
    /// The size, before compression, that a file of several events never passes. 0 is no limit.
    #[serde(rename = "sink.rollSize", default)]
    roll_size: ByteSize,
    /// The most events in a file. 0 is no limit.
    #[serde(rename = "sink.rollCount", default)]
    roll_count: u64,
    /// Added to a file's name until it is closed, such as `.tmp`.
    #[serde(rename = "sink.inUseSuffix", default)]
    in_use_suffix: String,
    /// `none`, `gzip` or `zstd`. Names then end in `.gz` or `.zst`.
    #[serde(rename = "sink.compression", default)]
    compression: Compression,
    /// Removes this sink's files this long after they are closed, such as `7d`. 0 is never.
    #[serde(rename = "sink.retention.maxAge", default)]
    max_age: Seconds,
    /// Removes this sink's oldest closed files, never the newest, while they take more than this. 0 is no limit.
    #[serde(rename = "sink.retention.maxSize", default)]
    max_size: ByteSize,
    /// The most descriptors to hold. Other files are reopened when they get events.
    #[serde(rename = "sink.maxOpenFiles", default = "count::<256>")]
    max_open_files: usize,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
}

flumen_engine::register!(FileRoll);

impl Plugin for FileRoll {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["file_roll", "org.apache.flume.sink.RollingFileSink"];
    const IGNORED: &[&str] = &["sink.batchSize"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let path_manager = check.plugin::<dyn PathManager>("sink.pathManager", Some("DEFAULT"));
        let serializer = check.plugin::<dyn Serializer>("sink.serializer", Some("text"));
        // State names files by their whole paths, so that recovery finds them from any working folder.
        let working =
            std::env::current_dir().map_err(|error| check.error("sink.directory", error))?;
        let folder = Path::new(&working.to_string_lossy().replace('%', "%%"))
            .join(self.directory.trim_start_matches("./"));
        let place = Template::new(&format!("{}/", folder.to_string_lossy().trim_end_matches('/')))
            .map_err(|error| check.error("sink.directory", error))?;
        if self.in_use_suffix.contains('/') {
            return Err(check.error("sink.inUseSuffix", "it cannot hold a slash"));
        }
        if self.directory.starts_with('~') {
            return Err(
                check.error("sink.directory", "`~` means nothing here; write `${env:HOME}`")
            );
        }
        let is_bare = |age: String| age.parse::<u64>().is_ok_and(|age| age > 0);
        if check.value("sink.retention.maxAge")?.is_some_and(is_bare) {
            return Err(check.error("sink.retention.maxAge", "it needs a unit, as in `7d`"));
        }
        let (path_manager, serializer) = (path_manager?, serializer?);
        let (codec, suffix): (Option<Box<dyn Codec>>, _) = match self.compression {
            Compression::None => (None, ""),
            Compression::Gzip => (Some(Box::new(Gzip)), ".gz"),
            Compression::Zstd => (Some(Box::new(Zstd)), ".zst"),
        };
        let default_interval =
            if path_manager.period(0).is_some() { Seconds::default() } else { Seconds::of::<30>() };
        let rolling = Rolling {
            naming: Naming {
                place: place.in_zone(path_manager.zone()),
                path_manager,
                suffix: suffix.to_owned(),
                in_use_prefix: String::new(),
                in_use_suffix: self.in_use_suffix,
            },
            limits: Limits {
                age: self.roll_interval.unwrap_or(default_interval).0,
                bytes: self.roll_size.0,
                events: self.roll_count,
                ..Limits::default()
            },
            retention: Retention { age: self.max_age.0, bytes: self.max_size.0 },
            // Each commit ends a compressed frame, and tiny frames do not compress.
            commit_delay: if codec.is_some() { Duration::from_millis(200) } else { Duration::ZERO },
            max_open_files: self.max_open_files,
            serializer,
            codec,
        };
        Ok(Box::new(Checked { rolling: Arc::new(rolling) }))
    }
}

struct Checked {
    rolling: Arc<Rolling>,
}

#[async_trait]
impl Sink for Checked {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Roller::open(self.rolling.clone(), context.storage().clone(), context)?))
    }

    fn sample_path(&self) -> Option<std::path::PathBuf> {
        self.destination(Batch::from_bodies([""]).event(0)).map(Into::into)
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        self.rolling.naming.first_path(event)
    }

    fn keeps_marks(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests;
