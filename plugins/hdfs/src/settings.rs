//! The sink's settings, and their checks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flumen_engine::Batch;
use flumen_engine::config::{ByteSize, Check, Invalid, Millis, Seconds, count};
use flumen_engine::plugin::{NewFile, PathManager, Plugin, Serializer, Sink};
use flumen_engine::template::{RoundUnit, Template};
use flumen_engine::time::Zone;
use flumen_files::roller::{Codec, Limits, Naming, Retention, Rolling};
use hadoop_native::security::KerberosCredentials;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::{Identity, Target};
use crate::codecs::HadoopCodec;
use crate::hadoop_conf::HadoopConf;
use crate::location::{Location, is_bare, normalize};
use crate::sequence_file::{self, WriteFormat};
use crate::sink::HdfsSink;
use crate::storage::MOST_HANDLES;

/// Each commit costs the NameNode an edit for every file, and ends a compressed frame.
const COMMIT_DELAY: Duration = Duration::from_millis(200);

/// Writes events to files in HDFS, or on the machine's own disk, and starts a new file by time,
/// size or count.
///
/// Events leave the channel only after `hsync`. Files that a crash left in use are recovered and
/// renamed at the next start.
#[derive(Deserialize, JsonSchema)]
struct Hdfs {
    /// The folder: `hdfs://host:port/a`, `hdfs://nameservice/a`, `file:///a`, or `/a` on the
    /// `fs.defaultFS` of Hadoop's config. It may hold escapes such as `%Y%m%d` and `%{header}`.
    #[serde(rename = "hdfs.path")]
    path: String,
    /// The folder with Hadoop's `core-site.xml` and `hdfs-site.xml`. The default is the first that
    /// has one, of `--conf`, `$HADOOP_CONF_DIR`, `$HADOOP_HOME/etc/hadoop` and `/etc/hadoop/conf`.
    #[serde(rename = "hdfs.confDir")]
    conf_dir: Option<PathBuf>,
    /// The start of each file's name, which goes on with a dot and a counter. It may hold escapes.
    /// The default is `FlumeData`.
    #[serde(rename = "hdfs.filePrefix")]
    file_prefix: Option<String>,
    /// The end of each file's name, with its dot. The default is the codec's extension, if any.
    #[serde(rename = "hdfs.fileSuffix", default)]
    file_suffix: String,
    /// Stands before a file's name until it is closed. With `.` or `_`, Hadoop's jobs skip the file.
    #[serde(rename = "hdfs.inUsePrefix", default)]
    in_use_prefix: String,
    /// Stands after a file's name until it is closed. The default is `.tmp`.
    #[serde(rename = "hdfs.inUseSuffix")]
    in_use_suffix: Option<String>,
    /// Whether files have no in-use suffix at all.
    #[serde(rename = "hdfs.emptyInUseSuffix", default)]
    empty_in_use_suffix: bool,
    /// How long after its first event a file is closed. 0 is never.
    #[serde(rename = "hdfs.rollInterval", default = "Seconds::of::<30>")]
    roll_interval: Seconds,
    /// A file is closed once its events' bodies have this size, before compression. 0 is no limit.
    #[serde(rename = "hdfs.rollSize", default = "one_kib")]
    roll_size: ByteSize,
    /// The most events in a file. 0 is no limit.
    #[serde(rename = "hdfs.rollCount", default = "count::<10>")]
    roll_count: usize,
    /// How long after its last event a file is closed. 0 is never.
    #[serde(rename = "hdfs.idleTimeout", default)]
    idle_timeout: Seconds,
    /// The most files in use. Beyond it, the longest idle are closed.
    #[serde(rename = "hdfs.maxOpenFiles", default = "count::<5000>")]
    max_open_files: usize,
    /// `SequenceFile`, `DataStream` (the serializer's bytes) or `CompressedStream` (the same,
    /// through `hdfs.codeC`).
    #[serde(rename = "hdfs.fileType", default)]
    file_type: FileType,
    /// The values of a SequenceFile: `Writable` (BytesWritable) or `Text`. Keys are events' times.
    #[serde(rename = "hdfs.writeFormat", default)]
    write_format: WriteFormat,
    /// `gzip`, `bzip2`, `snappy`, `zstd`, `lz4` or `deflate`, or the name of its Hadoop class. A
    /// SequenceFile is then compressed in blocks.
    #[serde(rename = "hdfs.codeC")]
    codec: Option<HadoopCodec>,
    /// How events become the bytes of a DataStream or CompressedStream. Its own settings go below
    /// this key. The default is `text`.
    #[serde(rename = "serializer")]
    serializer: Option<String>,
    /// Whether the time in escapes is rounded down.
    #[serde(rename = "hdfs.round", default)]
    round: bool,
    /// The time is lowered to a multiple of this many `hdfs.roundUnit`.
    #[serde(rename = "hdfs.roundValue", default = "count::<1>")]
    round_value: usize,
    /// `second`, `minute` or `hour`.
    #[serde(rename = "hdfs.roundUnit", default)]
    round_unit: RoundUnit,
    /// The time zone of escapes, such as `Asia/Shanghai` or `GMT+8`. The default is the machine's.
    #[serde(rename = "hdfs.timeZone", default)]
    time_zone: Zone,
    /// Whether escapes use the time of writing. Otherwise they use the `timestamp` header, or,
    /// without one, the time at which the source took the event in.
    #[serde(rename = "hdfs.useLocalTimeStamp", default)]
    use_local_time: bool,
    /// How long one step, such as a sync or a rename, may take before it is tried again. 0 is for ever.
    #[serde(rename = "hdfs.callTimeout", default = "Millis::of::<30_000>")]
    call_timeout: Millis,
    /// The Kerberos principal to log in as. `_HOST` stands for the machine's full name. Without one, a
    /// cluster whose config asks for Kerberos is reached with the ticket from `kinit`.
    #[serde(rename = "hdfs.kerberosPrincipal")]
    principal: Option<String>,
    /// The keytab file of that principal.
    #[serde(rename = "hdfs.kerberosKeytab")]
    keytab: Option<String>,
    /// The user to act as, who then owns the files.
    #[serde(rename = "hdfs.proxyUser")]
    proxy_user: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
enum FileType {
    #[default]
    SequenceFile,
    DataStream,
    CompressedStream,
}

type Format = (Box<dyn Serializer>, Option<Box<dyn Codec>>);

fn one_kib() -> ByteSize {
    ByteSize(1024)
}

flumen_engine::register!(Hdfs);

impl Plugin for Hdfs {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["hdfs", "org.apache.flume.sink.hdfs.HDFSEventSink"];
    const IGNORED: &[&str] = &[
        "hdfs.batchSize",
        "hdfs.threadsPoolSize",
        "hdfs.rollTimerPoolSize",
        "hdfs.closeTries",
        "hdfs.retryInterval",
        "hdfs.minBlockReplicas",
        "hdfs.useRawLocalFileSystem",
    ];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let (format, location) = (self.format(check), self.locate(check));
        let (target, folder) = location?;
        let place = self.place(&folder, target.is_some(), check);
        let in_use_suffix = if self.empty_in_use_suffix {
            ""
        } else {
            self.in_use_suffix.as_deref().unwrap_or(".tmp")
        };
        for (key, part) in [
            ("hdfs.fileSuffix", self.file_suffix.as_str()),
            ("hdfs.inUseSuffix", in_use_suffix),
            ("hdfs.inUsePrefix", &self.in_use_prefix.replace('/', "")),
        ] {
            if part.contains(['/', ':']) {
                return Err(check.error(key, "a file's name cannot hold a slash or a colon"));
            }
        }
        let (place, (serializer, codec)) = (place?, format?);
        let suffix = match self.codec {
            Some(codec) if self.file_suffix.is_empty() => codec.extension.to_owned(),
            _ => self.file_suffix,
        };
        let rolling = Rolling {
            naming: Naming {
                place,
                path_manager: Box::new(Counter),
                suffix,
                in_use_prefix: self.in_use_prefix.trim_start_matches('/').to_owned(),
                in_use_suffix: in_use_suffix.to_owned(),
            },
            limits: Limits {
                age: self.roll_interval.0,
                idle: self.idle_timeout.0,
                body_bytes: self.roll_size.0,
                events: self.roll_count as u64,
                files: self.max_open_files,
                ..Limits::default()
            },
            retention: Retention::default(),
            commit_delay: COMMIT_DELAY,
            max_open_files: MOST_HANDLES,
            serializer,
            codec,
        };
        Ok(Box::new(HdfsSink::new(target, rolling, self.use_local_time)))
    }
}

impl Hdfs {
    fn format(&self, check: &mut Check<'_>) -> Result<Format, Invalid> {
        if let FileType::SequenceFile = self.file_type {
            check.ignore("serializer.*");
            if self.serializer.is_some() {
                check.warn("serializer", "it has no effect on a SequenceFile; set `hdfs.fileType` to DataStream to use it");
            }
            let (records, blocks) = sequence_file::parts(self.write_format, self.codec);
            return Ok((Box::new(records), blocks));
        }
        let serializer = check.plugin::<dyn Serializer>("serializer", Some("text"));
        match (self.file_type, self.codec) {
            (FileType::DataStream, Some(_)) => Err(check.error(
                "hdfs.codeC",
                "a DataStream is not compressed; set `hdfs.fileType` to CompressedStream",
            )),
            // A codec that is set but wrong has had its own error.
            (FileType::CompressedStream, None) if !check.has("hdfs.codeC") => {
                Err(check
                    .error("hdfs.fileType", "a CompressedStream needs `hdfs.codeC`, such as gzip"))
            }
            (_, codec) => Ok((serializer?, codec.map(|codec| Box::new(codec) as _))),
        }
    }

    fn hadoop_conf(&self, check: &mut Check<'_>) -> Result<HadoopConf, Invalid> {
        let folder = match &self.conf_dir {
            Some(folder) if !HadoopConf::is_in(folder) => {
                let problem =
                    format!("{} has neither core-site.xml nor hdfs-site.xml", folder.display());
                return Err(check.error("hdfs.confDir", problem));
            }
            Some(folder) => Some(folder.clone()),
            None => HadoopConf::find(check.define("flume.conf.dir").map(Path::new)),
        };
        let conf = folder.map(HadoopConf::read).transpose();
        Ok(conf.map_err(|error| check.error("hdfs.confDir", error))?.unwrap_or_default())
    }

    fn identity(&self, check: &mut Check<'_>) -> Result<Identity, Invalid> {
        if self.keytab.is_some() && self.principal.is_none() {
            return Err(check.error("hdfs.kerberosKeytab", "it needs `hdfs.kerberosPrincipal`"));
        }
        if let Some(keytab) = &self.keytab
            && let Err(error) = std::fs::File::open(keytab)
        {
            check.warn("hdfs.kerberosKeytab", format_args!("cannot read {keytab}: {error}"));
        }
        let kerberos = KerberosCredentials::new(self.principal.clone(), self.keytab.clone(), None)
            .map_err(|error| check.error("hdfs.kerberosPrincipal", error))?;
        Ok(Identity { kerberos, proxy_user: self.proxy_user.clone() })
    }

    /// The cluster, unless the path is local, and the absolute folder on it.
    fn locate(&self, check: &mut Check<'_>) -> Result<(Option<Target>, String), Invalid> {
        let (conf, identity) = (self.hadoop_conf(check), self.identity(check));
        let (conf, identity) = (conf?, identity?);
        let Location { service, folder } = Location::resolve(&self.path, &conf)
            .map_err(|error| check.error("hdfs.path", error))?;
        if is_bare(&self.path) && conf.default_file_system().is_none() {
            check.warn(
                "hdfs.path",
                "this is a folder on the local disk, since no Hadoop config with `fs.defaultFS` was found; \
                 for HDFS, set HADOOP_CONF_DIR or write hdfs://host:port before it",
            );
        }
        let call_timeout =
            Some(self.call_timeout.0).filter(|time| !time.is_zero()).unwrap_or(Duration::MAX);
        let target = service.map(|service| Target { service, conf, identity, call_timeout });
        let start = match &target {
            _ if folder.starts_with('/') => String::new(),
            Some(target) => target.home(),
            None => {
                let working =
                    std::env::current_dir().map_err(|error| check.error("hdfs.path", error))?;
                working.to_string_lossy().into_owned()
            }
        };
        Ok((target, format!("{}/{folder}", start.replace('%', "%%"))))
    }

    /// The template of a file's path, up to its counter.
    fn place(
        &self,
        folder: &str,
        is_hdfs: bool,
        check: &mut Check<'_>,
    ) -> Result<Template, Invalid> {
        let prefix = self.file_prefix.as_deref().unwrap_or("FlumeData");
        for (key, text) in [("hdfs.path", folder), ("hdfs.filePrefix", prefix)] {
            let (template, mut sample) = (Template::new(text), String::new());
            // A sample would ask a name server for `%[IP]`.
            let plain = Template::new(&text.replace("%[", "[")).unwrap_or_default();
            template.map_err(|error| check.error(key, error))?;
            plain.render(Batch::from_bodies([""]).event(0), &mut sample);
            if is_hdfs && sample.contains(':') {
                return Err(check.error(key, "HDFS allows no colon in a name"));
            }
        }
        let (subfolder, start) = prefix.rsplit_once('/').unwrap_or(("", prefix));
        let folder = normalize(&format!("{folder}/{subfolder}"));
        let mut place = Template::new(&format!("{}/{start}", folder.trim_end_matches('/')))
            .map_err(|error| check.error("hdfs.path", error))?
            .in_zone(self.time_zone)
            .without_colons();
        if self.round {
            let most = if matches!(self.round_unit, RoundUnit::Hour) { 24 } else { 60 };
            if !(1..=most).contains(&self.round_value) {
                return Err(
                    check.error("hdfs.roundValue", format_args!("it must be from 1 to {most}"))
                );
            }
            place = place.rounded(self.round_value as u32, self.round_unit);
        }
        Ok(if self.use_local_time { place.by_time_received() } else { place })
    }
}

/// Flume's counter: about the time of opening in milliseconds, and 1 more for each further file.
struct Counter;

impl PathManager for Counter {
    fn name(&self, file: &NewFile) -> String {
        // The files of one second count from the same number, so that none runs into the next.
        let second = file.opened - (file.opened - file.sink_started).max(0) % 1000;
        format!(".{}", second + file.number as i64 - 1)
    }
}

#[cfg(test)]
mod tests;
