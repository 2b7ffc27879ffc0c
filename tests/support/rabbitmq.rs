//! A real RabbitMQ broker, looked into through a client that shares no code with the agent's.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use flumen_engine::testkit::TempDir;
use futures_util::{StreamExt, TryStreamExt};
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, ConfirmSelectOptions,
    QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use tokio::runtime::Runtime;

use super::server::{Server, installed, shared_folder};
use super::{certify, free_port};

/// The shared broker's `max_message_size`.
pub const LARGEST_MESSAGE: usize = 1 << 20;

/// A broker with data of its own. Its user is `flumen`, with the password `secret`. It may not
/// publish to `amq.topic` with a key that begins with `private`.
pub struct RabbitMq {
    server: Option<Server>,
    _port_mapper: Server,
    pub port: u16,
    pub tls_port: u16,
    /// It has `cert.pem`, which the broker shows on `tls_port`.
    pub folder: PathBuf,
    command: Command,
    _scratch: Option<TempDir>,
}

impl RabbitMq {
    /// Starts a new broker, or says that the test is skipped.
    #[track_caller]
    pub fn start() -> Option<Self> {
        let (program, scratch) = (installed("rabbitmq-server")?, TempDir::new().unwrap());
        Some(Self::start_in(program, scratch.path().to_owned(), Some(scratch)))
    }

    /// The broker for tests that leave it running.
    #[track_caller]
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<RabbitMq> = OnceLock::new();
        let program = installed("rabbitmq-server")?;
        Some(SHARED.get_or_init(|| Self::start_in(program, shared_folder("rabbitmq"), None)))
    }

    fn start_in(program: PathBuf, folder: PathBuf, scratch: Option<TempDir>) -> Self {
        let [port, tls_port, mapper_port, cluster_port] = [(); 4].map(|()| free_port());
        // Left to itself, Erlang starts a port mapper that outlives it and listens everywhere.
        let mut mapper = Command::new("epmd");
        mapper.args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()]);
        let mut mapper = Server::start(mapper.current_dir(&folder));
        mapper.wait_for_port(mapper_port);
        certify(&folder);
        let place = folder.display();
        let config = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n\
             ssl_options.certfile = {place}/cert.pem\nssl_options.keyfile = {place}/key.pem\n\
             ssl_options.verify = verify_none\nload_definitions = {place}/definitions.json\n\
             max_message_size = {LARGEST_MESSAGE}\n"
        );
        fs::write(folder.join("rabbitmq.conf"), config).unwrap();
        let definitions = serde_json::json!({
            "vhosts": [{"name": "/"}],
            "users": [{"name": "flumen", "password": "secret", "tags": "administrator"}],
            "permissions": [
                {"user": "flumen", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"},
            ],
            "topic_permissions": [{
                "user": "flumen", "vhost": "/", "exchange": "amq.topic",
                "write": "^(?!private)", "read": ".*",
            }],
        });
        fs::write(folder.join("definitions.json"), definitions.to_string()).unwrap();
        let erlang = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} \
                      +sbwt none +sbwtdcpu none +sbwtdio none";
        let mut command = Command::new(program);
        command.current_dir(&folder).env("HOME", &folder).envs([
            ("ERL_EPMD_PORT", mapper_port.to_string()),
            ("RABBITMQ_DIST_PORT", cluster_port.to_string()),
            ("RABBITMQ_NODENAME", "rabbit@localhost".to_owned()),
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", erlang.to_owned()),
            ("RABBITMQ_CONF_ENV_FILE", format!("{place}/rabbitmq-env.conf")),
            ("RABBITMQ_CONFIG_FILE", format!("{place}/rabbitmq.conf")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", format!("{place}/plugins")),
            ("RABBITMQ_MNESIA_BASE", format!("{place}/data")),
            ("RABBITMQ_LOG_BASE", place.to_string()),
            ("RABBITMQ_LOGS", "-".to_owned()),
        ]);
        let mut this = Self {
            server: None,
            _port_mapper: mapper,
            port,
            tls_port,
            folder,
            command,
            _scratch: scratch,
        };
        this.resume();
        this
    }

    /// Kills the broker.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts the broker again, with its data and its ports.
    #[track_caller]
    pub fn resume(&mut self) {
        let mut server = Server::start(&self.command);
        server.wait_for_log("Server startup complete");
        server.wait_for_port(self.port);
        server.wait_for_port(self.tls_port);
        self.server = Some(server);
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    pub fn url_at(port: u16) -> String {
        format!("amqp://flumen:secret@127.0.0.1:{port}")
    }

    /// Does `work` on a new channel.
    #[track_caller]
    pub fn with<T>(&self, work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
        let done = RUNTIME.block_on(async {
            let url = format!("{}/%2f", self.url());
            let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
            let result = work(&connection.create_channel().await?).await;
            _ = connection.close(200, "".into()).await;
            result
        });
        done.unwrap()
    }

    pub fn declare(&self, queue: &str, arguments: FieldTable) {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.with(async |channel| channel.queue_declare(queue.into(), durable, arguments).await);
    }

    /// The numbers of ready messages and of consumers, if the queue exists.
    pub fn status(&self, queue: &str) -> Option<(usize, usize)> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let found = self.with(async |channel| {
            Ok(channel.queue_declare(queue.into(), passive, FieldTable::default()).await.ok())
        });
        found.map(|queue| (queue.message_count() as usize, queue.consumer_count() as usize))
    }

    /// The number of messages that are ready.
    pub fn depth(&self, queue: &str) -> usize {
        self.status(queue).unwrap_or_default().0
    }

    /// Publishes to a queue, and waits for the confirms.
    pub fn publish(&self, queue: &str, bodies: &[String], properties: BasicProperties) {
        self.with(async |channel| {
            channel.confirm_select(ConfirmSelectOptions::default()).await?;
            for body in bodies {
                let (options, body) = (BasicPublishOptions::default(), body.as_bytes());
                channel
                    .basic_publish("".into(), queue.into(), options, body, properties.clone())
                    .await?;
            }
            channel.wait_for_confirms().await
        });
    }

    /// Takes all that is ready out of a queue.
    pub fn take(&self, queue: &str) -> Vec<Delivery> {
        let ready = self.depth(queue);
        if ready == 0 {
            return Vec::new();
        }
        self.with(async |channel| {
            let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
            let consumer =
                channel.basic_consume(queue.into(), "".into(), options, arguments).await?;
            let taken: Vec<_> = consumer.clone().take(ready).try_collect().await?;
            let last = taken[ready - 1].delivery_tag;
            channel.basic_ack(last, BasicAckOptions { multiple: true }).await?;
            channel.close(200, "".into()).await?;
            Ok(taken)
        })
    }

    pub fn take_bodies(&self, queue: &str) -> Vec<String> {
        let taken = self.take(queue).into_iter();
        taken.map(|message| String::from_utf8(message.data).unwrap()).collect()
    }
}
