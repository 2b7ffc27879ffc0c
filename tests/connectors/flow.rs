//! An agent with the connector under test at one end, and plain files at the other.

use std::cell::Cell;
use std::collections::HashSet;
use std::process::Command;

use flumen_engine::testkit::eventually;

use super::proxy::Proxy;
use crate::support::flow::{FILES, MEMORY, TAILDIR, project};
use crate::support::{Process, Project, numbered, text};

/// A source or sink, as the scenarios need it. The defaults are a followed file and a rolled one.
pub trait Connector {
    fn source(&self) -> String {
        TAILDIR.to_owned()
    }

    /// Makes events available to the source.
    fn put(&self, project: &Project, lines: &[String]) {
        project.append("in/log", text(lines));
    }

    fn channel(&self) -> &str {
        MEMORY
    }

    fn sink(&self) -> String {
        FILES.to_owned()
    }

    /// All that the sink has stored, in order.
    fn stored(&self, project: &Project) -> Vec<String> {
        project.lines("out")
    }

    /// What the agent reaches its server through, or is reached through.
    fn proxy(&self) -> Option<&Proxy> {
        None
    }

    /// Whether events pass the proxy, and come again if they are lost there.
    fn is_trappable(&self) -> bool {
        self.proxy().is_some()
    }

    /// Whether it gives or stores each event once after a failure, whatever `flumen check` promises.
    fn drops_repeats(&self) -> bool {
        false
    }

    /// Whether a clean stop may leave the sender unsure, so that it repeats events.
    fn repeats_after_a_stop(&self) -> bool {
        false
    }

    fn command(&self, project: &Project, arguments: &str) -> Command {
        project.command(arguments)
    }
}

pub struct Flow {
    pub connector: Box<dyn Connector>,
    project: Project,
    /// How many events have been put in.
    count: Cell<usize>,
}

impl Flow {
    pub fn new(connector: impl Connector + 'static) -> Self {
        let project = project(&connector.source(), connector.channel(), &connector.sink());
        Self { connector: Box::new(connector), project, count: Cell::new(0) }
    }

    #[track_caller]
    pub fn start(&self) -> Process {
        self.project.start_command(self.connector.command(&self.project, "agent -f agent.conf"))
    }

    /// The event at `index` in the next [`put`](Self::put).
    pub fn coming_event(&self, index: usize) -> String {
        format!("line {}", self.count.get() + index)
    }

    pub fn put(&self, count: usize) {
        let before = self.count.replace(self.count.get() + count);
        self.connector.put(&self.project, &numbered(before..before + count));
    }

    #[track_caller]
    pub fn wait_for(&self, event: &String) {
        let is_stored = || self.connector.stored(&self.project).contains(event);
        eventually(&format!("{event} is stored"), is_stored);
    }

    #[track_caller]
    pub fn wait_for_all(&self) {
        eventually("all events are stored", || {
            let distinct: HashSet<_> = self.connector.stored(&self.project).into_iter().collect();
            distinct.len() >= self.count.get()
        });
    }

    /// Whether the sink and the source are the same after a crash as if there had been none.
    pub fn is_exact(&self) -> bool {
        let checked =
            self.connector.command(&self.project, "check -f agent.conf").output().unwrap();
        String::from_utf8_lossy(&checked.stdout).contains("exactly once")
            || self.connector.drops_repeats()
    }

    pub fn is_source(&self) -> bool {
        self.connector.sink() == FILES
    }

    /// Lets the agent store the rest and stops it. Every event must be there, first seen in order.
    #[track_caller]
    pub fn finish(&self, agent: Process, allows_repeats: bool) {
        // Whatever is yet to be repeated comes before this one.
        self.put(1);
        self.wait_for_all();
        let log = agent.stop();
        let (mut stored, mut seen) = (self.connector.stored(&self.project), HashSet::new());
        stored.retain(|line| seen.insert(line.clone()) || !allows_repeats);
        let expected = numbered(0..self.count.get());
        let difference = stored.iter().zip(&expected).find(|(stored, due)| stored != due);
        assert_eq!((stored.len(), difference), (expected.len(), None), "{log}");
    }
}
