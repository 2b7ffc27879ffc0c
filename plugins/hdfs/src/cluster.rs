//! One sink's connections to one HDFS, which outlast its writers.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use flumen_engine::blocking;
use flumen_engine::template::{HOST_ADDRESS, HOST_NAME};
use hadoop_native::config::Configuration;
use hadoop_native::security::KerberosCredentials;
use hadoop_native::security::user::User;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::runtime::Handle;

use crate::hadoop_conf::HadoopConf;
use crate::location::NameService;
use crate::namenode::NameNode;

const NO_TICKET: &str = "Kerberos: no ticket could be had; check `hdfs.kerberosPrincipal` and \
    `hdfs.kerberosKeytab` with `kinit -kt`, and that libgssapi_krb5 is installed";

/// Who the sink is to Hadoop.
#[derive(Clone, Default)]
pub struct Identity {
    pub kerberos: Option<KerberosCredentials>,
    pub proxy_user: Option<String>,
}

/// All that is needed to reach a cluster.
pub struct Target {
    pub service: NameService,
    pub conf: HadoopConf,
    pub identity: Identity,
    pub call_timeout: Duration,
}

pub struct Cluster {
    pub client: Client,
    pub namenode: NameNode,
    pub runtime: Handle,
    /// That of every file that the client creates.
    pub block_size: OnceLock<u64>,
    authority: String,
    call_timeout: Duration,
    first_namenode: usize,
    has_timed_out: AtomicBool,
}

impl Target {
    /// The folder that a relative path starts from.
    pub fn home(&self) -> String {
        let Identity { kerberos, proxy_user } = self.identity.clone();
        let user = match kerberos.and_then(|kerberos| kerberos.principal) {
            Some(principal) => User::get_user_info_from_principal(&principal, proxy_user),
            None => User::get_user_info(proxy_user, self.is_secure()),
        };
        let homes = self.conf.get("dfs.user.home.dir.prefix").unwrap_or("/user");
        format!("{homes}/{}", user.effective_user.or(user.real_user).unwrap_or_default())
    }

    fn is_secure(&self) -> bool {
        let method = self.conf.get("hadoop.security.authentication");
        self.identity.kerberos.is_some()
            || method.is_some_and(|method| method.eq_ignore_ascii_case("kerberos"))
    }

    /// The identity with `_HOST` filled in, for which a name server may be asked.
    fn identity_on_this_host(&self) -> Identity {
        let mut identity = self.identity.clone();
        if let Some(KerberosCredentials { principal: Some(principal), .. }) = &mut identity.kerberos
            && principal.contains("/_HOST")
        {
            let host =
                blocking(|| dns_lookup::lookup_addr(&HOST_ADDRESS)).unwrap_or(HOST_NAME.clone());
            *principal = principal.replace("/_HOST", &format!("/{}", host.to_lowercase()));
        }
        identity
    }

    /// It connects at its first call. One that replaces `last` starts at the next NameNode.
    pub fn client(&self, last: Option<&Cluster>) -> Result<Arc<Cluster>> {
        let (authority, mut addresses) = (&self.service.authority, self.service.addresses.clone());
        let first_namenode = last.map_or(0, |last| (last.first_namenode + 1) % addresses.len());
        addresses.rotate_left(first_namenode);
        let mut conf = self.conf.clone();
        conf.set(
            "hadoop.security.authentication",
            if self.is_secure() { "kerberos" } else { "simple" },
        );
        if addresses.len() == 1 {
            // With no standby to wait for, the engine's retries, which are logged, are the better.
            conf.set("dfs.client.failover.max.attempts", "0");
        }
        // The library takes neither spaces in this list nor an address without a port.
        let ids: Vec<_> = (0..addresses.len()).map(|id| id.to_string()).collect();
        conf.set(format!("dfs.ha.namenodes.{authority}"), ids.join(","));
        for (id, address) in ids.iter().zip(&addresses) {
            conf.set(format!("dfs.namenode.rpc-address.{authority}.{id}"), address);
        }

        let (runtime, identity) = (Handle::current(), self.identity_on_this_host());
        let mut builder = ClientBuilder::new()
            .with_url(format!("hdfs://{authority}"))
            .with_config_dir(conf.library_folder())
            .with_config(conf.values.clone())
            .with_io_runtime(runtime.clone());
        if let Some(user) = &identity.proxy_user {
            builder = builder.with_user(user);
        }
        if let Some(KerberosCredentials { principal: Some(principal), keytab, .. }) =
            &identity.kerberos
        {
            builder = builder.with_kerberos_principal(principal);
            builder = keytab.iter().fold(builder, ClientBuilder::with_kerberos_keytab);
        }
        let configuration = Configuration::new(Some(conf.library_folder()), Some(conf.values))?;
        Ok(Arc::new(Cluster {
            client: builder.build()?,
            namenode: NameNode::new(addresses, configuration, identity),
            runtime,
            block_size: OnceLock::new(),
            authority: authority.clone(),
            call_timeout: self.call_timeout,
            first_namenode,
            has_timed_out: AtomicBool::new(false),
        }))
    }
}

impl Cluster {
    /// Runs `call` for at most `hdfs.callTimeout`. Its error says what could not be done to `path`.
    pub async fn call<T>(
        &self,
        action: &str,
        path: &str,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> io::Result<T> {
        let (kind, cause) = match tokio::time::timeout(self.call_timeout, call).await {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) => explain(&error),
            Err(_) => {
                self.has_timed_out.store(true, Ordering::Relaxed);
                (ErrorKind::TimedOut, format!("no result within {:?}", self.call_timeout))
            }
        };
        Err(io::Error::new(
            kind,
            format!("cannot {action} hdfs://{}{path}: {cause}", self.authority),
        ))
    }

    /// Whether its NameNode may be frozen. Clients leave one that refuses, but not one that is silent.
    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(Ordering::Relaxed)
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        blocking(|| self.runtime.block_on(work))
    }
}

/// The kind of `error`, and its cause without Java's stack trace.
fn explain(error: &HdfsError) -> (ErrorKind, String) {
    let (kind, text) = match error {
        HdfsError::AlreadyExists(text) => (ErrorKind::AlreadyExists, text.clone()),
        HdfsError::FileNotFound(text) => (ErrorKind::NotFound, text.clone()),
        HdfsError::PermissionDenied(text) => (ErrorKind::PermissionDenied, text.clone()),
        HdfsError::IOError(error) => (ErrorKind::Other, error.to_string()),
        HdfsError::GSSAPIError(.., text) => (ErrorKind::Other, format!("Kerberos: {text}")),
        // The library keeps the cause of a failed login to itself.
        HdfsError::NoSASLMechanism => (ErrorKind::Other, NO_TICKET.to_owned()),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            let kind = match class.rsplit(['.', '$']).next().unwrap_or_default() {
                "ParentNotDirectoryException" => ErrorKind::NotADirectory,
                "InvalidPathException" | "PathComponentTooLongException" => {
                    ErrorKind::InvalidFilename
                }
                _ => ErrorKind::Other,
            };
            (kind, if text.is_empty() { class.clone() } else { text.clone() })
        }
        other => (ErrorKind::Other, other.to_string()),
    };
    (kind, text.lines().next().unwrap_or_default().to_owned())
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "hdfs://{}", self.authority)
    }
}
