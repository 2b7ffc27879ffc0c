//! The roller over HDFS or the local disk.

use std::sync::Arc;
use std::time::Duration;

use flumen_engine::plugin::{Commit, Outcome, Sink, Writer};
use flumen_engine::storage::Storage;
use flumen_engine::{Batch, Context, Event, Result, async_trait};
use flumen_files::roller::{Roller, Rolling};
use tokio::sync::Mutex;

use crate::cluster::{Cluster, Target};
use crate::storage::Hdfs;

pub struct HdfsSink {
    /// `None` stands for the local disk.
    target: Option<Target>,
    cluster: Mutex<Option<Arc<Cluster>>>,
    rolling: Arc<Rolling>,
    uses_local_time: bool,
}

impl HdfsSink {
    pub fn new(target: Option<Target>, rolling: Rolling, uses_local_time: bool) -> Self {
        Self { target, cluster: Mutex::default(), rolling: Arc::new(rolling), uses_local_time }
    }
}

#[async_trait]
impl Sink for HdfsSink {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        let output: Arc<dyn Storage> = match &self.target {
            Some(target) => {
                let mut last = self.cluster.lock().await;
                let cluster = match &*last {
                    Some(last) if !last.has_timed_out() || target.service.addresses.len() == 1 => {
                        last.clone()
                    }
                    last => target.client(last.as_deref())?,
                };
                Arc::new(Hdfs::new(last.insert(cluster).clone()))
            }
            None => context.storage().clone(),
        };
        let (rolling, uses_local_time) = (self.rolling.clone(), self.uses_local_time);
        let mut writer = HdfsWriter { rolling, output, context, uses_local_time, roller: None };
        if self.target.is_none() {
            writer.roller()?;
        }
        Ok(Box::new(writer))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        self.rolling.naming.first_path(event)
    }

    fn keeps_marks(&self) -> bool {
        true
    }
}

/// Opens its roller once the agent runs, so that a cluster that is down does not stop the start.
struct HdfsWriter {
    rolling: Arc<Rolling>,
    output: Arc<dyn Storage>,
    context: Context,
    uses_local_time: bool,
    roller: Option<Roller>,
}

impl HdfsWriter {
    fn roller(&mut self) -> Result<&mut Roller> {
        match &mut self.roller {
            Some(roller) => Ok(roller),
            empty => {
                let roller =
                    Roller::open(self.rolling.clone(), self.output.clone(), self.context.clone());
                Ok(empty.insert(roller?))
            }
        }
    }
}

#[async_trait]
impl Writer for HdfsWriter {
    async fn write(&mut self, mut batches: Vec<Batch>) -> Result<Outcome> {
        if self.uses_local_time {
            let now = self.context.clock().now();
            batches.iter_mut().for_each(|batch| batch.set_received(now));
        }
        self.roller()?.write(batches).await
    }

    fn commit(&mut self) -> Commit {
        match self.roller() {
            Ok(roller) => roller.commit(),
            Err(error) => Box::pin(async { Err(error) }),
        }
    }

    fn commit_delay(&self) -> Duration {
        self.rolling.commit_delay
    }

    fn is_full(&self) -> bool {
        self.roller.as_ref().is_some_and(Roller::is_full)
    }

    /// Files that were left in use are recovered at once, whether or not an event comes.
    fn alarm(&self) -> Option<i64> {
        self.roller.as_ref().map_or(Some(0), Roller::alarm)
    }

    async fn close(&mut self) -> Result<()> {
        self.roller()?.close().await
    }
}
