//! The hdfs sink against real NameNodes and DataNodes, read back by Hadoop's own classes.

mod failures;
mod kerberos;
mod writing;

use crate::support::hadoop::Hadoop;
use crate::support::{Process, Project, text};

/// Plain text, in files that only a stop closes.
const ONE_FILE: &str = "hdfs.fileType = DataStream
    hdfs.rollInterval = 0\nhdfs.rollSize = 0\nhdfs.rollCount = 0";

/// An agent that follows `in/log` into hdfs sinks.
struct Flow<'a> {
    hadoop: &'a Hadoop,
    project: Project,
    /// All that has been put in the log.
    lines: Vec<String>,
}

impl<'a> Flow<'a> {
    /// Each of `sinks` is the settings of one, which has a channel of its own.
    fn new(hadoop: &'a Hadoop, sinks: &[String]) -> Self {
        let project = Project::new();
        let names =
            |kind| (0..sinks.len()).map(|index| format!(" {kind}{index}")).collect::<String>();
        let mut config = format!(
            "a.sources = r\na.channels ={0}\na.sinks ={1}\na.sources.r.channels ={0}
             a.sources.r.type = TAILDIR\na.sources.r.filegroups = f
             a.sources.r.filegroups.f = {2}\n",
            names("c"),
            names("k"),
            project.path("in/log").display()
        );
        for (index, settings) in sinks.iter().enumerate() {
            config += &format!("a.channels.c{index}.type = memory\n");
            for line in format!("type = hdfs\nchannel = c{index}\n{settings}").lines() {
                config += &format!("a.sinks.k{index}.{}\n", line.trim());
            }
        }
        project.write("a.conf", config);
        project.write("in/log", "");
        Self { hadoop, project, lines: Vec::new() }
    }

    fn feed_lines(&mut self, lines: Vec<String>) {
        self.project.append("in/log", text(&lines));
        self.lines.extend(lines);
    }

    /// Adds numbered lines of about 100 bytes.
    fn feed(&mut self, count: usize) {
        let numbers = self.lines.len()..self.lines.len() + count;
        self.feed_lines(
            numbers.map(|number| format!("{number} {}", "é-".repeat(number % 64))).collect(),
        );
    }

    #[track_caller]
    fn start(&self) -> Process {
        self.project.start_command(self.hadoop.client(&self.project, "agent -f a.conf"))
    }

    /// Runs the agent with `--once`. The error is its log.
    fn run_once(&self) -> Result<(), String> {
        let output = self.hadoop.client(&self.project, "agent -f a.conf --once").output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
    }

    /// Waits until a folder of plain text has all the lines.
    #[track_caller]
    fn wait_for(&self, folder: &str) {
        self.hadoop.wait_for_bytes(folder, text(&self.lines).len());
    }

    /// Checks that all files are closed and renamed, and hold each line once and in order.
    #[track_caller]
    fn assert_stored(&self, folder: &str) {
        for file in self.hadoop.files(folder) {
            let is_in_use = file.path.ends_with(".tmp") || file.path.contains("/.");
            assert!(file.is_closed && !is_in_use && file.length > 0, "{file:?}");
        }
        let found = self.hadoop.lines(folder);
        let difference = found.iter().zip(&self.lines).position(|(found, fed)| found != fed);
        assert_eq!((found.len(), difference), (self.lines.len(), None), "{folder}");
    }
}
