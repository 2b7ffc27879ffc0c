//! How a folder or a server hands its log to the decoder.

use std::fs::File;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use flumen_engine::{Context, async_trait};
use tokio::sync::{mpsc, oneshot};

use crate::binlog::file::{Part, Piece};
use crate::binlog::frame::Header;
use crate::gtid::GtidSet;
use crate::pointer::{Pointer, Start};
use crate::schema::{Known, Name};

/// Gets the log from somewhere.
#[async_trait]
pub trait Feed: Send + Sync {
    /// Sends the log to `out`, from `from` on. Under `--once` it returns when it has caught up.
    ///
    /// It runs as a task of its own, and is dropped at a stop. After an error, the source saves how
    /// far it has come, and the engine starts it again after a pause.
    async fn run(&self, from: Resume, out: &Outlet, context: &Context) -> Result<()>;
}

/// Where a feed is to begin.
#[derive(Clone, Debug)]
pub enum Resume {
    /// At the start of a transaction, of which the decoder drops what it has sent before.
    Saved(Pointer, Known),
    /// Here or earlier: the decoder sends nothing that lies before it.
    Fresh(Start),
}

/// One step of a feed.
#[derive(Debug)]
pub enum Fed {
    /// Names the server, before any file. If the pointer is of another, file names start anew.
    Server(String),
    /// The transactions that lie before a fresh start in the middle of a log.
    Gtids(GtidSet),
    /// The next events are of this file, from `position` on. Its format description comes first,
    /// wherever `position` is. No pointer is saved before the first of these.
    File { name: String, position: u64 },
    /// What comes next in the file.
    Stored(Piece),
    /// Some of the log before the start was left out, so what its DDL said may no longer hold.
    Gap,
    /// Whole events from a server, which may leave some out, so their headers give their positions.
    Streamed(Bytes),
    /// The same for one large compressed transaction, whose whole event is in a file.
    Spilled(Header, Part<File>),
    /// A `CREATE DATABASE` or `CREATE TABLE` that holds from here on. It makes no event.
    Definition { database: String, statement: String },
    /// Rows of a defined table, as the text protocol sends them for its
    /// [`select_list`](crate::schema::Table::select_list), with no packet headers. They are as of
    /// `at`, a file and position, and of `time`, in seconds since 1970. A table's first of these,
    /// which may have no rows, also sends its definition as DDL.
    Snapshot { database: String, table: String, rows: Bytes, at: (String, u64), time: u32 },
    /// Asks which of these tables have no definition at this point.
    Lacking(Vec<Name>, oneshot::Sender<Vec<Name>>),
    /// There is nothing more for now.
    CaughtUp,
}

/// Takes a feed's steps, and holds it back while the decoder is behind.
#[derive(Debug)]
pub struct Outlet(mpsc::Sender<Fed>);

impl Outlet {
    pub fn new() -> (Self, mpsc::Receiver<Fed>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver)
    }

    /// Whether the decoder has stopped.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn send(&self, fed: Fed) -> Result<()> {
        self.0.send(fed).await.map_err(|_| anyhow!("the decoder has stopped"))
    }
}
