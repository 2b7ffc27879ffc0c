//! Servers that store: HDFS, OpenSearch and databases.

use std::process::Command;

use serde_json::Value;

use super::flow::Connector;
use super::proxy::Proxy;
use super::unique_name;
use crate::sql::databases::{Database, Kind, mysql};
use crate::support::Project;
use crate::support::hadoop::Hadoop;
use crate::support::opensearch::OpenSearch;

/// The proxy stands before the NameNode. Events go straight to the DataNode.
pub struct Hdfs {
    hadoop: &'static Hadoop,
    folder: String,
    proxy: Proxy,
}

impl Hdfs {
    pub fn new() -> Option<Self> {
        let (hadoop, folder) = (Hadoop::shared()?, format!("/{}", unique_name()));
        Some(Self { hadoop, folder, proxy: Proxy::to(hadoop.port) })
    }
}

impl Connector for Hdfs {
    fn sink(&self) -> String {
        format!(
            "type = hdfs\nhdfs.path = hdfs://127.0.0.1:{}{}\nhdfs.fileType = DataStream
             hdfs.rollInterval = 0\nhdfs.rollSize = 0\nhdfs.rollCount = 0",
            self.proxy.port, self.folder
        )
    }

    fn stored(&self, _: &Project) -> Vec<String> {
        self.hadoop.lines(&self.folder)
    }

    fn proxy(&self) -> Option<&Proxy> {
        Some(&self.proxy)
    }

    fn is_trappable(&self) -> bool {
        false
    }

    fn command(&self, project: &Project, arguments: &str) -> Command {
        self.hadoop.client(project, arguments)
    }
}

pub struct Index {
    node: &'static OpenSearch,
    name: String,
    proxy: Proxy,
}

impl Index {
    pub fn new() -> Option<Self> {
        let node = OpenSearch::shared()?;
        Some(Self { node, name: unique_name(), proxy: Proxy::to(node.port) })
    }
}

impl Connector for Index {
    fn sink(&self) -> String {
        format!(
            "type = elasticsearch\nhosts = 127.0.0.1:{}\nindex = {}",
            self.proxy.port, self.name
        )
    }

    /// An index has no order, so its documents are put in that of their numbers.
    fn stored(&self, _: &Project) -> Vec<String> {
        crate::elasticsearch::messages(self.node, &self.name)
    }

    fn proxy(&self) -> Option<&Proxy> {
        Some(&self.proxy)
    }

    fn drops_repeats(&self) -> bool {
        true
    }
}

pub struct Table {
    database: Database,
    proxy: Option<Proxy>,
}

impl Table {
    pub fn new(kind: Kind) -> Option<Self> {
        let database = Database::new(kind)?;
        let counter = if kind == Kind::Sqlite { "integer" } else { "serial" };
        database.query(&format!("CREATE TABLE events (n {counter} PRIMARY KEY, line text)"));
        Some(Self { proxy: (kind != Kind::Sqlite).then(|| Proxy::to(database.port())), database })
    }

    fn url_of_proxy(&self) -> Option<String> {
        let [proxy, server] =
            [self.proxy.as_ref()?.port, self.database.port()].map(|port| format!(":{port}/"));
        Some(self.database.url().replace(&server, &proxy))
    }
}

impl Connector for Table {
    fn sink(&self) -> String {
        let file = || format!("sqlite:{}", self.database.project.path("data.db").display());
        let url = self.url_of_proxy().unwrap_or_else(file);
        format!("type = sql\nurl = {url}\ntables = events\ntables.events.columns.line = body")
    }

    fn stored(&self, _: &Project) -> Vec<String> {
        self.database.query("SELECT line FROM events ORDER BY n")
    }

    fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref()
    }
}

/// The rows that are inserted into a table.
pub struct Binlog(Table);

impl Binlog {
    pub fn as_replica() -> Option<Self> {
        Table::new(Kind::MariaDb).map(Self)
    }

    pub fn in_files() -> Option<Self> {
        Some(Self(Table { proxy: None, ..Table::new(Kind::MariaDb)? }))
    }
}

impl Connector for Binlog {
    fn source(&self) -> String {
        let (name, folder) = (&self.0.database.name, mysql(self.0.database.kind).unwrap().data());
        let place = match self.0.url_of_proxy() {
            Some(url) => format!("url = {url}"),
            None => format!("directory = {}", folder.display()),
        };
        format!("type = mysql_binlog\n{place}\ntables = {name}.events\nincludeDdl = false")
    }

    fn put(&self, _: &Project, lines: &[String]) {
        let rows = lines.join("'), ('");
        self.0.database.query(&format!("INSERT INTO events (line) VALUES ('{rows}')"));
    }

    fn stored(&self, project: &Project) -> Vec<String> {
        let changes = project.lines("out").into_iter().flat_map(|line| line.parse::<Value>());
        changes.map(|change| change["data"]["line"].as_str().unwrap().to_owned()).collect()
    }

    fn proxy(&self) -> Option<&Proxy> {
        self.0.proxy.as_ref()
    }
}
