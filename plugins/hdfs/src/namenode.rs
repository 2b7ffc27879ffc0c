//! The calls of Hadoop's `ClientProtocol` that recovery needs and `hdfs-native` does not offer.
//! Each is safe to repeat, so one that meets a failover is simply sent again.

use std::sync::Arc;

use flumen_engine::Backoff;
use hadoop_native::HadoopError;
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hadoop_native::security::{ClientAuth, KerberosServerPrincipal};
use hdfs_native::Result;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::cluster::Identity;

/// How often every NameNode of a pair is tried, which takes about ten seconds, before a call fails.
const FAILOVER_ROUNDS: u32 = 7;

/// The active NameNode of a name service.
pub struct NameNode {
    addresses: Vec<String>,
    configuration: Configuration,
    proxy_user: Option<String>,
    auth: Option<Arc<ClientAuth>>,
    /// The connection that last answered. A call holds it, so one that times out is its last.
    active: Mutex<Option<RpcConnection<()>>>,
}

/// The part of `HdfsFileStatusProto` that is used.
#[derive(Message)]
pub struct Status {
    /// Of an open file, as of its last `hsync`.
    #[prost(uint64, tag = "3")]
    pub length: u64,
    #[prost(uint64, tag = "11")]
    pub block_size: u64,
    #[prost(uint64, tag = "13")]
    pub file_id: u64,
}

#[derive(Message)]
struct PathRequest {
    #[prost(string, required, tag = "1")]
    path: String,
}

#[derive(Message)]
struct TruncateRequest {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    length: u64,
    #[prost(string, required, tag = "3")]
    client_name: String,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<Status>,
}

#[derive(Message)]
struct YesOrNo {
    #[prost(bool, tag = "1")]
    yes: bool,
}

/// Whether another NameNode, or this one in a moment, may answer.
fn calls_for_failover(error: &HadoopError) -> bool {
    match error {
        HadoopError::RPCError(class, _) | HadoopError::FatalRPCError(class, _) => {
            ["StandbyException", "RetriableException", "ObserverRetryOnActiveException"]
                .iter()
                .any(|name| class.ends_with(name))
        }
        other => matches!(other, HadoopError::IOError(_)),
    }
}

impl NameNode {
    pub fn new(addresses: Vec<String>, configuration: Configuration, identity: Identity) -> Self {
        let Identity { kerberos, proxy_user } = identity;
        let auth = kerberos.map(ClientAuth::new);
        Self { addresses, configuration, proxy_user, auth, active: Mutex::default() }
    }

    pub async fn status(&self, path: &str) -> Result<Option<Status>> {
        let request = PathRequest { path: path.to_owned() };
        Ok(self.call::<StatusResponse>("getFileInfo", request).await?.status)
    }

    pub async fn is_closed(&self, path: &str) -> Result<bool> {
        Ok(self.call::<YesOrNo>("isFileClosed", PathRequest { path: path.to_owned() }).await?.yes)
    }

    /// Starts to cut a closed file. It is open until its DataNodes have done so.
    pub async fn truncate(&self, path: &str, length: u64) -> Result<()> {
        let client_name = format!("flumen-{:016x}", fastrand::u64(..));
        let request = TruncateRequest { path: path.to_owned(), length, client_name };
        self.call::<YesOrNo>("truncate", request).await.map(drop)
    }

    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        let request = request.encode_length_delimited_to_vec();
        let rounds = if self.addresses.len() > 1 { FAILOVER_ROUNDS } else { 0 };
        let (mut untried, mut backoff) = (self.addresses.iter(), Backoff::default());
        let mut active = self.active.lock().await;
        loop {
            let attempt = async {
                let connection = match active.take() {
                    Some(connection) => connection,
                    None => self.connect(untried.next().expect("a round has an address")).await?,
                };
                let response = connection.call(method, &request).await;
                Ok((connection, response.map_err(|error| error.into_error())?))
            };
            match attempt.await {
                Ok((connection, response)) => {
                    *active = Some(connection);
                    return Ok(T::decode_length_delimited(response)?);
                }
                Err(error) if calls_for_failover(&error) && untried.len() > 0 => {}
                Err(error) if calls_for_failover(&error) && backoff.failures() < rounds => {
                    tokio::time::sleep(backoff.next_delay()).await;
                    untried = self.addresses.iter();
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn connect(&self, address: &str) -> hadoop_native::Result<RpcConnection<()>> {
        let setting = |key| self.configuration.get(key).map(str::to_owned);
        let server_principal = match setting("dfs.namenode.kerberos.principal") {
            Some(principal) => KerberosServerPrincipal::Configured(principal),
            None => KerberosServerPrincipal::Pattern(
                setting("dfs.namenode.kerberos.principal.pattern").unwrap_or("*".to_owned()),
            ),
        };
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: address,
            token_service_aliases: &[],
            token: None,
            effective_user: self.proxy_user.clone(),
            auth: self.auth.clone(),
            server_principal: Some(server_principal),
        };
        let runtime = Handle::current();
        RpcConnection::connect(address, settings, None, &self.configuration, &runtime).await
    }
}
