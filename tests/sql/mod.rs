//! The `sql` sink, on SQLite, MariaDB, MySQL and PostgreSQL.

#[cfg(feature = "redis")]
mod article_views;
mod crashes;
pub mod databases;
mod mapping;
mod proxy;
#[cfg(feature = "mysql")]
mod sync;

use std::ops::Range;

use databases::Database;

const RUN: &str = "-f agent.yaml";
const ONCE: &str = "agent -f agent.yaml --once";

const VIEW_TABLES: &str =
    "CREATE TABLE views (n bigint NOT NULL CHECK (n >= 0), article varchar(10));
    CREATE TABLE counts (article varchar(10) PRIMARY KEY, views bigint)";
const VIEWS: &str = "tables: {
    views.columns: {n: 'json:n', article: 'json:article'},
    counts: {key: article, columns.article: 'json:article', increment.views: 1}}";

impl Database {
    /// An agent that follows `in/events`, into a sink with these settings.
    fn configure(&self, sink: &str) {
        self.configure_with(&self.url(), "memory", sink);
    }

    fn configure_with(&self, url: &str, channel: &str, sink: &str) {
        self.project.append("in/events", "");
        let sink = sink.replace('\n', " ");
        self.project.write(
            "agent.yaml",
            format!(
                "a1:
                  sources.r1: {{type: taildir, channels: [c1], filegroups.f: in/events, headers.f.site: shop}}
                  channels.c1.type: {channel}
                  sinks.k1: {{type: sql, channel: c1, url: '{url}', {sink}}}"
            ),
        );
    }

    fn send(&self, lines: &[&str]) {
        self.project.append("in/events", lines.join("\n") + "\n");
    }

    fn send_views(&self, numbers: Range<usize>) {
        let lines = numbers.map(|n| format!("{{\"n\":{n},\"article\":\"a{}\"}}\n", n % 10));
        self.project.append("in/events", lines.collect::<String>());
    }

    fn count(&self, table: &str) -> usize {
        self.query(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }

    /// The views `0..count`, a multiple of 10, are each stored and counted once.
    #[track_caller]
    fn assert_views(&self, count: usize) {
        let stored = self.query("SELECT count(*), count(DISTINCT n), max(n) + 1 FROM views");
        assert_eq!(stored, [format!("{count}\t{count}\t{count}")]);
        assert_eq!(self.query("SELECT views FROM counts"), vec![(count / 10).to_string(); 10]);
    }
}
