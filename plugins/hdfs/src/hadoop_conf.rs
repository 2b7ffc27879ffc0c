//! Hadoop's `core-site.xml` and `hdfs-site.xml`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use hadoop_native::config::Configuration;

/// How many `${...}` one value may take to fill in, as in Hadoop. It ends a cycle.
const MOST_SUBSTITUTIONS: usize = 20;

/// Hadoop's settings, trimmed and with their `${...}` filled in.
#[derive(Clone, Default)]
pub struct HadoopConf {
    /// Where they were found.
    pub folder: Option<PathBuf>,
    pub values: HashMap<String, String>,
}

impl HadoopConf {
    /// The first folder with Hadoop's files of those that Flume's class path would have.
    pub fn find(flume_conf: Option<&Path>) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let candidates = [
            flume_conf.map(Path::to_owned),
            variable("HADOOP_CONF_DIR"),
            variable("HADOOP_HOME").map(|home| home.join("etc/hadoop")),
            Some("/etc/hadoop/conf".into()),
        ];
        candidates.into_iter().flatten().find(|folder| Self::is_in(folder))
    }

    pub fn is_in(folder: &Path) -> bool {
        ["core-site.xml", "hdfs-site.xml"].iter().any(|name| folder.join(name).is_file())
    }

    pub fn read(folder: PathBuf) -> Result<Self> {
        let raw = Configuration::new(Some(folder.to_string_lossy().into_owned()), None)
            .with_context(|| format!("cannot read Hadoop's config in {}", folder.display()))?;
        let raw: HashMap<_, _> =
            raw.iter().map(|(key, value)| (key.trim(), value.trim())).collect();
        let values = raw.iter().map(|(key, value)| ((*key).to_owned(), substitute(value, &raw)));
        Ok(Self { values: values.collect(), folder: Some(folder) })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.values.insert(key.into(), value.into());
    }

    /// The address of the file system that a bare path is on.
    pub fn default_file_system(&self) -> Option<&str> {
        self.get("fs.defaultFS").or(self.get("fs.default.name"))
    }

    /// The folder for the client library, which would otherwise choose one of its own.
    pub fn library_folder(&self) -> String {
        self.folder.as_deref().unwrap_or("/dev/null".as_ref()).to_string_lossy().into_owned()
    }
}

fn substitute(value: &str, all: &HashMap<&str, &str>) -> String {
    let mut value = value.to_owned();
    for _ in 0..MOST_SUBSTITUTIONS {
        let Some((before, (name, after))) =
            value.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        else {
            break;
        };
        let found = match name.strip_prefix("env.") {
            Some(variable) => match variable.split_once(":-") {
                Some((variable, default)) => std::env::var(variable).ok().or(Some(default.into())),
                None => std::env::var(variable).ok(),
            },
            None => all.get(name).map(|value| (*value).to_owned()),
        };
        let Some(found) = found else { break };
        value = format!("{before}{found}{after}");
    }
    value
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::TempDir;

    use super::*;

    #[test]
    fn a_file_with_a_bom_crlf_spaces_and_variables_reads_as_a_clean_one() {
        let folder = TempDir::new().unwrap();
        let xml = "\u{feff}<?xml version=\"1.0\"?>\r\n<configuration>\r\n\
            <property><name> fs.default.name </name>\r\n<value>\r\n hdfs://${host}:${env.NO_SUCH:-9000}\r\n</value></property>\
            <property><name>host</name><value>nn</value></property>\
            <property><name>cycle</name><value>${cycle}</value></property></configuration>";
        std::fs::write(folder.path().join("core-site.xml"), xml).unwrap();
        let conf = HadoopConf::read(folder.path().to_owned()).unwrap();
        assert_eq!(conf.default_file_system(), Some("hdfs://nn:9000"));
        assert_eq!(conf.get("cycle"), Some("${cycle}"));
    }
}
