//! Connectors to local files, which have no server.

use super::flow::Connector;
use crate::support::{Project, text};

pub struct Files;

impl Connector for Files {}

/// The sink behind a file channel, since [`Files`] has it behind a memory channel.
pub struct Rolling;

impl Connector for Rolling {
    fn channel(&self) -> &str {
        "type = file"
    }
}

pub struct Spool;

impl Connector for Spool {
    fn source(&self) -> String {
        "type = spooldir\nspoolDir = in\nignorePattern = log\npollDelay = 20".to_owned()
    }

    fn put(&self, project: &Project, lines: &[String]) {
        project.write("draft", text(lines));
        let name = format!("in/{:0>12}", lines[0].replace("line ", ""));
        std::fs::rename(project.path("draft"), project.path(&name)).unwrap();
    }
}
