use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flumen_engine::config::{ByteSize, Check, Invalid, Millis, PathRegex};
use flumen_engine::lines::{Charset, LineFormat, MultilineSettings};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Plugin, Source};
use flumen_engine::storage::{Access, Disk, Storage, folder_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::follow::{Completion, Follower, Framing, Group, Order, PositionFiles};
use crate::has_name;

/// Reads the files that are put in a folder, and marks each as done once its events are safe.
///
/// Files in gzip or zstd are unpacked. Hidden files are passed over, and so is one that cannot be read.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SpoolDir {
    /// The folder.
    spool_dir: String,
    /// Added to the name of a file that is done.
    #[serde(default = "completed")]
    file_suffix: String,
    /// `immediate` deletes a file that is done, and `never` keeps it.
    #[serde(default)]
    delete_policy: DeletePolicy,
    /// `rename` adds `fileSuffix` to a file that is done. `tracker_dir` leaves it as it is, and
    /// puts a marker in `trackerDir`.
    #[serde(default)]
    tracking_policy: TrackingPolicy,
    /// The folder for markers, relative to `spoolDir`.
    #[serde(default = "flumespool")]
    tracker_dir: String,
    /// A regex for the whole names of the files to read. Without it, all are read.
    include_pattern: Option<PathRegex>,
    /// A regex for the whole names of the files to pass over.
    ignore_pattern: Option<PathRegex>,
    /// Whether subfolders are read too.
    #[serde(default)]
    recursive_directory_search: bool,
    /// `oldest`, `youngest` or `random`.
    #[serde(default)]
    consume_order: Order,
    /// How often the folder is listed. On a local disk, new files are noticed at once.
    #[serde(default = "Millis::of::<500>")]
    poll_delay: Millis,
    /// Whether events get their file's path as a header.
    #[serde(default)]
    file_header: bool,
    /// The name of that header.
    #[serde(default = "crate::file_header_key")]
    file_header_key: String,
    /// Whether events get their file's name as a header.
    #[serde(default)]
    basename_header: bool,
    /// The name of that header.
    #[serde(default = "basename")]
    basename_header_key: String,
    /// The charset of files that have no byte order mark. Events are UTF-8.
    #[serde(default)]
    input_charset: Charset,
    /// `LINE` makes an event of each line, and `BLOB` of each file. The default is `LINE`.
    deserializer: Option<String>,
    /// The longest line. A longer one is split, and each part but the last gets the header
    /// `flumen.continues`.
    #[serde(rename = "deserializer.maxLineLength", default = "ByteSize::mib::<8>")]
    max_line_length: ByteSize,
    /// The same for `BLOB`.
    #[serde(rename = "deserializer.maxBlobLength", default = "ByteSize::mib::<96>")]
    max_blob_length: ByteSize,
    #[serde(rename = "+multiline")]
    multiline: MultilineSettings,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DeletePolicy {
    #[default]
    Never,
    Immediate,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TrackingPolicy {
    #[default]
    Rename,
    TrackerDir,
}

fn completed() -> String {
    ".COMPLETED".to_owned()
}

fn flumespool() -> String {
    ".flumespool".to_owned()
}

fn basename() -> String {
    "basename".to_owned()
}

flumen_engine::register!(SpoolDir);

impl Plugin for SpoolDir {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["spooldir", "org.apache.flume.source.SpoolDirectorySource"];
    const IGNORED: &[&str] = &["batchSize", "maxBackoff", "bufferMaxLines", "decodeErrorPolicy"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let root = std::env::current_dir()
            .map_err(|error| check.error("spoolDir", error))?
            .join(&self.spool_dir);
        if let Some(other) = check.claim(format!(
            "spool {} {:?} {:?}",
            root.display(),
            self.include_pattern,
            self.ignore_pattern
        )) {
            return Err(check.error(
                "spoolDir",
                format_args!("{other} reads the same files; give one source both channels"),
            ));
        }
        let marking = match (self.delete_policy, self.tracking_policy) {
            (DeletePolicy::Immediate, _) => Marking::Delete,
            _ if self.file_suffix.is_empty() || self.file_suffix.contains('/') => {
                return Err(check.error("fileSuffix", "it cannot be empty or hold a slash"));
            }
            (_, TrackingPolicy::Rename) => Marking::Rename { suffix: self.file_suffix.clone() },
            (_, TrackingPolicy::TrackerDir) => Marking::Marker {
                root: root.clone(),
                markers: root.join(&self.tracker_dir),
                suffix: self.file_suffix.clone(),
            },
        };
        let group = self.group(root, marking.clone(), check)?;
        if check
            .value::<Charset>("deserializer.outputCharset")?
            .is_some_and(|charset| !charset.is_utf8())
        {
            return Err(check
                .error("deserializer.outputCharset", "events are always UTF-8; remove this key"));
        }
        let format = LineFormat {
            charset: self.input_charset,
            max_length: check.value("bufferMaxLineLength")?.unwrap_or(self.max_line_length).0
                as usize,
            multiline: self.multiline.build(check)?,
        };
        let framing = match self.deserializer.unwrap_or_default().to_lowercase().as_str() {
            "" | "line" | "org.apache.flume.serialization.linedeserializer$builder" => {
                Framing::Lines(format)
            }
            "blob" | "org.apache.flume.sink.solr.morphline.blobdeserializer$builder" => {
                Framing::Whole((self.max_blob_length.0 as usize).clamp(1, LineFormat::LONGEST))
            }
            _ => {
                check.ignore("deserializer.*");
                return Err(check.error("deserializer", "only `LINE` and `BLOB` can be read; to join lines into one event, set `multiline.start`"));
            }
        };
        let follower = Follower {
            groups: vec![group],
            framing,
            order: self.consume_order,
            path_header: self.file_header.then_some(self.file_header_key),
            name_header: self.basename_header.then_some(self.basename_header_key),
            offset_header: None,
            position_files: PositionFiles::default(),
            skip_to_end: false,
            syncs_input: true,
            idle_timeout: Duration::from_secs(120),
            poll_interval: self.poll_delay.0.max(Duration::from_millis(10)),
            max_open_files: 256,
            completion: Some(Box::new(marking)),
        };
        Ok(follower.into_source())
    }
}

impl SpoolDir {
    fn group(
        &self,
        root: PathBuf,
        marking: Marking,
        check: &mut Check<'_>,
    ) -> Result<Group, Invalid> {
        let mut whole = |key: &str, text: &Option<PathRegex>| {
            text.as_ref()
                .map(|text| Pattern::whole(&text.0))
                .transpose()
                .map_err(|error| check.error(key, error))
        };
        let (include, ignore) = (
            whole("includePattern", &self.include_pattern)?,
            whole("ignorePattern", &self.ignore_pattern)?,
        );
        let is_visible = move |path: &Path| {
            let is_hidden =
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            !is_hidden && !ignore.as_ref().is_some_and(|ignore| has_name(path, ignore))
        };
        let (suffix, markers, enters) =
            (self.file_suffix.clone(), root.join(&self.tracker_dir), is_visible.clone());
        Ok(Group {
            name: String::new(),
            root,
            depth: if self.recursive_directory_search { usize::MAX } else { 1 },
            takes_file: Box::new(move |path| {
                (suffix.is_empty()
                    || !path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes()))
                    && is_visible(path)
                    && include.as_ref().is_none_or(|include| has_name(path, include))
                    && !marking.has_marker(path)
            }),
            takes_folder: Box::new(move |path| enters(path) && path != markers),
            headers: Vec::new(),
        })
    }
}

/// How a file is marked as done.
#[derive(Clone)]
enum Marking {
    Delete,
    Rename {
        suffix: String,
    },
    /// A marker has the time of the file that it stands for, so a new file of that name is read.
    Marker {
        root: PathBuf,
        markers: PathBuf,
        suffix: String,
    },
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl Marking {
    fn marker(&self, path: &Path) -> Option<PathBuf> {
        let Self::Marker { root, markers, suffix } = self else { return None };
        Some(with_suffix(&markers.join(path.strip_prefix(root).ok()?), suffix))
    }

    fn has_marker(&self, path: &Path) -> bool {
        let compare = || {
            let marker = self.marker(path)?.metadata().ok()?;
            let (marked, changed) =
                (marker.modified().ok()?, path.metadata().ok()?.modified().ok()?);
            // Flume's markers are empty, and have the time at which they were made.
            Some(marked == changed || (marker.len() == 0 && marked > changed))
        };
        compare().unwrap_or(false)
    }
}

impl Completion for Marking {
    fn mark(&self, path: &Path, changed: &mut Vec<PathBuf>) -> io::Result<()> {
        if let Some(marker) = self.marker(path) {
            changed.extend(Disk.make_dirs(folder_of(&marker), Access::Shared)?);
            changed.push(folder_of(&marker).to_owned());
            let write = || {
                let mut file = File::create(&marker)?;
                file.write_all(b"flumen marker 1\n")?;
                file.set_modified(fs::metadata(path)?.modified()?)?;
                file.sync_all()
            };
            return write().map_err(|error| {
                io::Error::other(format!("cannot write {}: {error}", marker.display()))
            });
        }
        changed.push(folder_of(path).to_owned());
        let Self::Rename { suffix } = self else { return Disk.remove(path) };
        // An earlier file of the same name stays as it is.
        let mut taken = 0;
        loop {
            let ending = if taken == 0 { suffix.clone() } else { format!(".{taken}{suffix}") };
            match Disk.rename(path, &with_suffix(path, &ending)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => taken += 1,
                other => return other,
            }
        }
    }
}
