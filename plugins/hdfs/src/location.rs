//! What `hdfs.path` means.

use crate::hadoop_conf::HadoopConf;

const DEFAULT_PORT: u16 = 8020;
const OBJECT_STORES: &[&str] = &[
    "s3", "s3a", "s3n", "gs", "wasb", "wasbs", "abfs", "abfss", "adl", "oss", "obs", "cosn",
    "swift",
];

/// A folder, and the file system that it is on.
#[derive(Debug, PartialEq)]
pub struct Location {
    /// `None` stands for the machine's own file system.
    pub service: Option<NameService>,
    /// It still has its escapes, and may be relative.
    pub folder: String,
}

/// The NameNodes of one file system.
#[derive(Clone, Debug, PartialEq)]
pub struct NameService {
    /// A logical name, or `host:port`.
    pub authority: String,
    /// Each NameNode's `host:port`.
    pub addresses: Vec<String>,
}

/// The scheme, the authority and the path.
fn split(address: &str) -> (Option<String>, &str, &str) {
    let is_scheme = |text: &str| text.chars().all(|letter| letter.is_ascii_alphanumeric());
    let Some((scheme, rest)) = address.split_once(':').filter(|(scheme, _)| is_scheme(scheme))
    else {
        return (None, "", address);
    };
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    (Some(scheme.to_ascii_lowercase()), authority, if path.is_empty() { "/" } else { path })
}

/// Whether `path` leaves the choice of a file system to Hadoop's config.
pub fn is_bare(path: &str) -> bool {
    split(path).0.is_none()
}

impl Location {
    pub fn resolve(path: &str, conf: &HadoopConf) -> Result<Self, String> {
        let (default_scheme, default_authority) = match conf.default_file_system() {
            Some(address) if address.contains(":/") => (split(address).0, split(address).1),
            Some("local") | None => (Some("file".to_owned()), ""),
            // The oldest form, which Hadoop still takes.
            Some(authority) => (Some("hdfs".to_owned()), authority),
        };
        let (scheme, mut authority, folder) = split(path);
        if authority.is_empty() && (scheme.is_none() || scheme == default_scheme) {
            authority = default_authority;
        }
        let service = match scheme.or(default_scheme).as_deref().unwrap_or_default() {
            "file" if authority.is_empty() || authority == "localhost" => None,
            "file" => {
                return Err(format!(
                    "`{authority}` stands in the place of a host; a local folder is written file:///{authority}{folder}"
                ));
            }
            "hdfs" if authority.is_empty() => {
                return Err("it names no NameNode, nor does `fs.defaultFS` in Hadoop's config; write hdfs://host:port/folder, or set `hdfs.confDir`".to_owned());
            }
            "hdfs" => Some(NameService::resolve(authority, conf)?),
            store if OBJECT_STORES.contains(&store) => {
                return Err(format!(
                    "{store}:// is an object store, which this sink cannot write to; it takes hdfs:// and file://"
                ));
            }
            other => {
                return Err(format!(
                    "this sink cannot write to {other}://; it takes hdfs:// and file://"
                ));
            }
        };
        Ok(Self { service, folder: folder.to_owned() })
    }
}

impl NameService {
    fn resolve(authority: &str, conf: &HadoopConf) -> Result<Self, String> {
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => {
                (host, port.parse().map_err(|_| format!("`{port}` is not a port number"))?)
            }
            None => (authority, DEFAULT_PORT),
        };
        let is_in_a_host =
            |letter: char| letter.is_ascii_alphanumeric() || "-._[:]".contains(letter);
        if host.is_empty() || !host.chars().all(is_in_a_host) {
            return Err(format!("`{host}` is not the name of a host or a name service"));
        }
        let Some(ids) = conf.get(&format!("dfs.ha.namenodes.{host}")) else {
            let address = format!("{host}:{port}");
            return Ok(Self { authority: address.clone(), addresses: vec![address] });
        };
        let address_of = |id: &str| {
            let key = format!("dfs.namenode.rpc-address.{host}.{}", id.trim());
            let address = conf.get(&key).ok_or(format!("Hadoop's config lacks `{key}`"))?;
            Ok(if address.contains(':') {
                address.into()
            } else {
                format!("{address}:{DEFAULT_PORT}")
            })
        };
        let addresses = ids.split_terminator(',').map(address_of).collect::<Result<_, String>>()?;
        Ok(Self { authority: host.to_owned(), addresses })
    }
}

/// `path` without the empty names, `.` and `..` that a NameNode refuses. It starts with a slash.
pub fn normalize(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            name => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(path: &str, default: &str) -> String {
        let mut conf = HadoopConf::default();
        conf.set("fs.defaultFS", default);
        conf.set("dfs.ha.namenodes.pair", "a, b");
        conf.set("dfs.namenode.rpc-address.pair.a", "one:9000");
        conf.set("dfs.namenode.rpc-address.pair.b", "two");
        match Location::resolve(path, &conf) {
            Ok(Location { service: None, folder }) => format!("local {folder}"),
            Ok(Location { service: Some(service), folder }) => {
                format!("{} {folder}", service.addresses.join(","))
            }
            Err(problem) => problem,
        }
    }

    #[test]
    fn paths_resolve_as_in_hadoop() {
        for (path, default, expected) in [
            ("hdfs://nn:9000/a/%Y", "", "nn:9000 /a/%Y"),
            ("HDFS://nn/a", "hdfs://other", "nn:8020 /a"),
            ("hdfs://[::1]", "", "[::1]:8020 /"),
            ("hdfs://pair/a", "", "one:9000,two:8020 /a"),
            ("hdfs:///a", "hdfs://nn:1/", "nn:1 /a"),
            ("hdfs:/a", "hdfs://nn:1", "nn:1 /a"),
            ("/a", "hdfs://pair", "one:9000,two:8020 /a"),
            ("a/b", "nn:9000", "nn:9000 a/b"),
            ("/a", "", "local /a"),
            ("/a", "file:///", "local /a"),
            ("file:///a", "hdfs://nn", "local /a"),
            ("file:/a", "hdfs://nn", "local /a"),
        ] {
            assert_eq!(resolve(path, default), expected, "{path} on {default}");
        }
    }

    #[test]
    fn a_path_that_cannot_work_is_told_why() {
        for (path, default, expected) in [
            ("s3a://bucket/a", "", "an object store"),
            ("/a", "gs://bucket", "an object store"),
            ("viewfs://x/a", "", "cannot write to viewfs://"),
            ("hdfs:///a", "", "names no NameNode"),
            ("hdfs://nn:port/a", "", "`port` is not a port"),
            ("hdfs://%{host}/a", "", "not the name of a host"),
            ("file://tmp/a", "", "file:///tmp/a"),
        ] {
            assert!(resolve(path, default).contains(expected), "{}", resolve(path, default));
        }
    }
}
