use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flumen_engine::config::{ByteSize, Check, Invalid, Millis, PathRegex, Text, count, yes};
use flumen_engine::lines::{Charset, LineFormat, MultilineSettings};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Plugin, Source};
use globset::GlobBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::follow::{Follower, Framing, Group, Order, PositionFiles};

/// Follows growing files through rotation, and sends each line once.
///
/// Files in gzip or zstd are unpacked. Positions move only over safe events.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Taildir {
    /// The names of the groups of files. Each `filegroups.<name>` is a folder and a regex for whole
    /// file names, such as `/var/log/app/.*log`, or a glob, such as `/var/log/**/*.log`.
    #[serde(rename = "filegroups")]
    _filegroups: Option<String>,
    /// `headers.<group>.<name>` is a header for the events of that group.
    #[serde(default)]
    headers: BTreeMap<String, Text>,
    /// A file of positions in Flume's format. Delete or edit it, with the agent stopped, to read
    /// files again. Without it, positions are in the state folder, and start from Flume's own.
    position_file: Option<String>,
    /// How often `positionFile` is brought up to date. Nothing is repeated if it lags.
    #[serde(default = "Millis::of::<3000>")]
    write_pos_interval: Millis,
    /// Whether the files that exist at the very first start are read only from their end.
    #[serde(default)]
    skip_to_end: bool,
    /// Whether events get the path at which their file was first read as a header.
    #[serde(default)]
    file_header: bool,
    /// The name of that header.
    #[serde(default = "crate::file_header_key")]
    file_header_key: String,
    /// Whether events get the header `byteoffset`, which says where in the file they start.
    #[serde(default)]
    byte_offset_header: bool,
    /// How long a file is quiet before it is closed. Its unfinished last line is then sent, unless
    /// a writer still has the file open.
    #[serde(default = "Millis::of::<120_000>")]
    idle_timeout: Millis,
    /// The charset of files that have no byte order mark. Events are UTF-8.
    #[serde(default)]
    charset: Charset,
    /// The longest event. A longer one is split, and each part but the last gets the header
    /// `flumen.continues`.
    #[serde(default = "ByteSize::mib::<8>")]
    max_line_length: ByteSize,
    #[serde(rename = "+multiline")]
    multiline: MultilineSettings,
    /// Whether new lines are synced in their file before they are sent. Without that, a power cut
    /// that takes the end of a file can repeat the file or lose later lines.
    #[serde(default = "yes")]
    sync_input: bool,
    /// The most files to hold open, at most a quarter of the descriptor limit.
    #[serde(default = "count::<256>")]
    max_open_files: usize,
}

flumen_engine::register!(Taildir);

impl Plugin for Taildir {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["taildir", "org.apache.flume.source.taildir.TaildirSource"];
    const IGNORED: &[&str] = &[
        "batchSize",
        "maxBatchCount",
        "cachePatternMatching",
        "backoffSleepIncrement",
        "maxBackoffSleep",
    ];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let names = check.names("filegroups")?;
        let groups: Vec<_> = names.iter().map(|name| self.group(name, check)).collect();
        if groups.is_empty() {
            check.ignore("filegroups.*");
            return Err(check.error(
                "filegroups",
                "it must name the groups of files, each with its `filegroups.<name>`",
            ));
        }
        for key in self.headers.keys() {
            if !names.iter().any(|name| key.starts_with(&format!("{name}."))) {
                check.warn(
                    &format!("headers.{key}"),
                    "it is ignored, as it names none of the `filegroups` and a header",
                );
            }
        }
        let position_files = self.position_files(check)?;
        let format = LineFormat {
            charset: self.charset,
            max_length: self.max_line_length.0 as usize,
            multiline: self.multiline.build(check)?,
        };
        let follower = Follower {
            groups: groups.into_iter().collect::<Result<_, _>>()?,
            framing: Framing::Lines(format),
            order: Order::Oldest,
            path_header: self.file_header.then_some(self.file_header_key),
            name_header: None,
            offset_header: self.byte_offset_header.then_some("byteoffset"),
            position_files,
            skip_to_end: self.skip_to_end,
            syncs_input: self.sync_input,
            idle_timeout: self.idle_timeout.0,
            poll_interval: Duration::from_millis(250),
            max_open_files: self.max_open_files,
            completion: None,
        };
        Ok(follower.into_source())
    }
}

impl Taildir {
    fn group(&self, name: &str, check: &mut Check<'_>) -> Result<Group, Invalid> {
        let key = format!("filegroups.{name}");
        let Some(PathRegex(path)) = check.value(&key)? else {
            return Err(check
                .error(&key, "this setting is required. It says which files are in the group."));
        };
        let mut group = files_at(&path).map_err(|error| check.error(&key, error))?;
        let last = path.rsplit('/').next().unwrap_or(&path);
        if group.depth == 1 && is_glob("", last) && Pattern::whole(last).is_ok() {
            let regex = last.replace('.', r"\.").replace('*', ".*");
            check.warn(&key, format_args!("`{last}` is read as a glob, but Flume reads it as a regex that matches fewer files; `{regex}` means the glob to both"));
        }
        name.clone_into(&mut group.name);
        let own = |(key, Text(value)): (&String, &Text)| {
            Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), value.clone()))
        };
        group.headers = self.headers.iter().filter_map(own).collect();
        Ok(group)
    }

    fn position_files(&self, check: &mut Check<'_>) -> Result<PositionFiles, Invalid> {
        let interval = self.write_pos_interval.0;
        let Some(stated) = &self.position_file else {
            let inherited =
                std::env::home_dir().map(|home| home.join(".flume/taildir_position.json"));
            return Ok(PositionFiles { own: None, inherited, interval });
        };
        let stated =
            std::path::absolute(stated).map_err(|error| check.error("positionFile", error))?;
        if stated.is_dir() {
            return Err(check.error(
                "positionFile",
                "it is a folder; name a file in it, such as positions.json",
            ));
        }
        let Some(other) = check.claim(format!("file {}", stated.display())) else {
            return Ok(PositionFiles { own: Some(stated), inherited: None, interval });
        };
        let own = stated.with_added_extension(check.name());
        check.warn(
            "positionFile",
            format_args!("{other} has the same file, so this source uses {}", own.display()),
        );
        Ok(PositionFiles { own: Some(own), inherited: Some(stated), interval })
    }
}

/// Whether a pattern has a wildcard in its folder, or a star that repeats nothing a regex would.
fn is_glob(folder: &str, name: &str) -> bool {
    let is_lone_star = |(star, _): (usize, &str)| {
        !name[..star].ends_with(['.', ']', ')'])
            && name[..star].rsplit_once('\\').is_none_or(|(_, class)| class.len() != 1)
    };
    let has_wildcard = folder.contains(['*', '?', '[', '{']) && !Path::new(folder).is_dir();
    has_wildcard || name.match_indices('*').any(is_lone_star)
}

fn files_at(path: &str) -> Result<Group, String> {
    if path.is_empty() || path.ends_with('/') || Path::new(path).is_dir() {
        let example = Path::new(path).join(".*");
        return Err(format!(
            "`{path}` is a folder, which matches no file; write `{}` for all files in it",
            example.display()
        ));
    }
    let (folder, name) =
        path.rsplit_once('/').map_or(("", path), |(folder, name)| (&path[..=folder.len()], name));
    let working = std::env::current_dir().map_err(|error| error.to_string())?;
    let group = |root: PathBuf, depth, takes_file| Group {
        name: String::new(),
        root,
        depth,
        takes_file,
        takes_folder: Box::new(|_| true),
        headers: Vec::new(),
    };
    if !is_glob(folder, name) {
        let pattern = Pattern::whole(name)?;
        return Ok(group(
            working.join(folder),
            1,
            Box::new(move |path| crate::has_name(path, &pattern)),
        ));
    }
    let fixed = path[..path.find(['*', '?', '[', '{']).unwrap_or(0)]
        .rfind('/')
        .map_or(0, |slash| slash + 1);
    let (root, below) = (working.join(&path[..fixed]), &path[fixed..]);
    let glob = GlobBuilder::new(below)
        .literal_separator(true)
        .build()
        .map_err(|error| error.to_string())?
        .compile_matcher();
    let depth = if below.contains("**") { usize::MAX } else { below.split('/').count() };
    Ok(group(
        root.clone(),
        depth,
        Box::new(move |path| path.strip_prefix(&root).is_ok_and(|below| glob.is_match(below))),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_regex_or_a_glob() {
        let names = ["/l/app.log", "/l/app.log.1", "/l/app7.log", "/l/a/app.log", "/l/a/b/app.log"];
        let held = |pattern: &str| {
            let group = files_at(pattern).unwrap();
            names.map(|name| u8::from(group.holds(Path::new(name))))
        };
        assert_eq!(held("/l/.*log"), [1, 0, 1, 0, 0]);
        assert_eq!(held("/l/app.log.*"), [1, 1, 0, 0, 0]);
        assert_eq!(held(r"/l/app\d*\.log"), [1, 0, 1, 0, 0]);
        assert_eq!(held("/l/*.log"), [1, 0, 1, 0, 0]);
        assert_eq!(held("/l/app.log*"), [1, 1, 0, 0, 0]);
        assert_eq!(held("/l/*/app.log"), [0, 0, 0, 1, 0]);
        assert_eq!(held("/l/**/app.log"), [1, 0, 0, 1, 1]);
    }

    #[test]
    fn a_folder_is_refused_with_the_pattern_for_its_files() {
        assert!(files_at("logs/").err().unwrap().contains("write `logs/.*`"));
    }
}
