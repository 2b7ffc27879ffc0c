//! The open sink. A write adds to the open transaction, and a commit ends it with the marks. The
//! events that the database refuses are thus dead letters before any mark covers them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use flumen_engine::flow::Marks;
use flumen_engine::plugin::{Commit, Outcome, Writer};
use flumen_engine::{Batch, Context, Event, Refusals, Result, async_trait};
use tokio::sync::Mutex;

use crate::database::{Database, Name, Server};
use crate::session::Session;

/// What the settings say.
pub struct Plan {
    pub server: Box<dyn Server>,
    pub timeout: Duration,
    pub setup: Option<String>,
    pub marks_table: Name,
    pub job: Box<dyn Job>,
}

/// What a sink does with its events.
#[async_trait]
pub trait Job: Send + Sync {
    /// The tables that `event` would go to.
    fn tables(&self, event: Event<'_>) -> Vec<Name>;

    /// Gets ready for a new connection.
    async fn start(&self, database: &mut Database, context: &Context) -> Result<Box<dyn Worker>>;
}

/// A job on one connection.
#[async_trait]
pub trait Worker: Send {
    /// Writes those events that `marks` do not skip. The session is busy until the last commit has
    /// ended, which leaves time to read the events.
    async fn write(
        &mut self,
        session: &Mutex<Session>,
        marks: &mut Marks,
        batches: Vec<Batch>,
    ) -> Result<Refusals>;
}

pub struct SqlWriter {
    plan: Arc<Plan>,
    context: Context,
    id: String,
    link: Option<Link>,
}

struct Link {
    session: Arc<Mutex<Session>>,
    marks: Marks,
    worker: Box<dyn Worker>,
}

impl SqlWriter {
    pub fn new(plan: Arc<Plan>, context: Context, id: String) -> Self {
        Self { plan, context, id, link: None }
    }
}

impl Link {
    async fn open(plan: &Plan, context: &Context, id: &str) -> Result<Self> {
        let mut database = Database::connect(plan.server.as_ref(), plan.timeout).await?;
        if let Some(setup) = &plan.setup {
            database.run(setup).await.context("`setup` has failed")?;
        }
        let mut session = Session::claim(database, &plan.marks_table, id).await?;
        let entries = session.entries.iter().map(|(name, json)| (name.as_str(), json.as_str()));
        let marks = Marks::restore(entries, context).context("the marks are damaged")?;
        let worker = plan.job.start(&mut session.database, context).await?;
        Ok(Self { session: Arc::new(Mutex::new(session)), marks, worker })
    }
}

#[async_trait]
impl Writer for SqlWriter {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let Link { session, marks, worker } = match &mut self.link {
            Some(link) => link,
            none => none.insert(Link::open(&self.plan, &self.context, &self.id).await?),
        };
        Ok(Outcome { refused: worker.write(session, marks, batches).await?, retry: Vec::new() })
    }

    /// The connection is idle while the server syncs, so a backlog goes in fewer, larger commits.
    fn commit_delay(&self) -> Duration {
        Duration::from_millis(10)
    }

    fn commit(&mut self) -> Commit {
        // The session is taken at once, or a later write could slip in without its marks.
        let taken = self
            .link
            .as_mut()
            .map(|link| (link.session.clone().try_lock_owned(), link.marks.changes()));
        Box::pin(async move {
            if let Some((session, changes)) = taken {
                session?.commit(changes).await?;
            }
            Ok(Outcome::stored())
        })
    }
}
