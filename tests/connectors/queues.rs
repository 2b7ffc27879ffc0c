//! Servers that are both read and written: Kafka, RabbitMQ and Redis.

use std::cell::RefCell;
use std::time::Duration;

use flumen_engine::testkit::eventually;

use super::flow::Connector;
use super::proxy::Proxy;
use super::unique_name;
use crate::kafka::broker::Broker;
use crate::support::Project;
use crate::support::rabbitmq::RabbitMq;
use crate::support::redis::Redis;

pub trait Queue {
    fn settings(&self, is_source: bool) -> String;
    fn push(&self, lines: &[String]);
    fn content(&self) -> Vec<String>;
    fn proxy(&self) -> &Proxy;

    /// Whether it keeps events until its reader has confirmed them.
    fn retains(&self) -> bool {
        true
    }
}

pub struct Reading<Q>(pub Q);

impl<Q: Queue> Connector for Reading<Q> {
    fn source(&self) -> String {
        self.0.settings(true)
    }

    fn put(&self, _: &Project, lines: &[String]) {
        self.0.push(lines);
    }

    fn proxy(&self) -> Option<&Proxy> {
        Some(self.0.proxy())
    }

    fn is_trappable(&self) -> bool {
        self.0.retains()
    }
}

pub struct Writing<Q>(pub Q);

impl<Q: Queue> Connector for Writing<Q> {
    fn sink(&self) -> String {
        self.0.settings(false)
    }

    fn stored(&self, _: &Project) -> Vec<String> {
        self.0.content()
    }

    fn proxy(&self) -> Option<&Proxy> {
        Some(self.0.proxy())
    }
}

/// A place of a test's own on a shared server.
pub struct Place<Server: 'static> {
    server: &'static Server,
    name: String,
    proxy: Proxy,
    /// What has been seen of it, where looking takes it away.
    taken: RefCell<Vec<String>>,
}

impl<Server> Place<Server> {
    fn on(server: &'static Server, port: u16) -> Self {
        Self { server, name: unique_name(), proxy: Proxy::to(port), taken: RefCell::default() }
    }

    fn with_taken(&self, more: impl IntoIterator<Item = String>) -> Vec<String> {
        self.taken.borrow_mut().extend(more);
        self.taken.borrow().clone()
    }
}

pub type Topic = Place<Broker>;

impl Topic {
    pub fn new() -> Option<Self> {
        let broker = Broker::shared()?;
        let topic = Self::on(broker, broker.port("PLAINTEXT"));
        broker.create_topic(&topic.name, 1, "");
        Some(topic)
    }
}

impl Queue for Topic {
    fn settings(&self, is_source: bool) -> String {
        let (name, port) = (&self.name, self.proxy.port);
        let own = if is_source {
            format!(
                "kafka.topics = {name}\nkafka.consumer.group.id = {name}
                 kafka.consumer.group.instance.id = only"
            )
        } else {
            format!("kafka.topic = {name}")
        };
        format!("type = kafka\nkafka.bootstrap.servers = 127.0.0.1:{port}\n{own}")
    }

    fn push(&self, lines: &[String]) {
        let first: usize = lines[0].replace("line ", "").parse().unwrap();
        self.server.fill(&self.name, "line", first..first + lines.len());
    }

    fn content(&self) -> Vec<String> {
        self.server.values(&self.name)
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }
}

pub type Rabbit = Place<RabbitMq>;

impl Rabbit {
    pub fn new() -> Option<Self> {
        let broker = RabbitMq::shared()?;
        let queue = Self::on(broker, broker.port);
        broker.declare(&queue.name, Default::default());
        Some(queue)
    }
}

impl Queue for Rabbit {
    fn settings(&self, _: bool) -> String {
        format!(
            "type = rabbitmq\nurl = {}\nqueue = {}",
            RabbitMq::url_at(self.proxy.port),
            self.name
        )
    }

    fn push(&self, lines: &[String]) {
        self.server.publish(&self.name, lines, Default::default());
    }

    fn content(&self) -> Vec<String> {
        self.with_taken(self.server.take_bodies(&self.name))
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }
}

/// A stream, list or channel of Redis.
pub struct Key {
    place: Place<Redis>,
    mode: &'static str,
    subscriber: Option<RefCell<redis::Connection>>,
}

impl Key {
    pub fn new(mode: &'static str) -> Option<Self> {
        let server = Redis::shared()?;
        Some(Self { place: Place::on(server, server.port), mode, subscriber: None })
    }

    pub fn listened_to() -> Option<Self> {
        let key = Self::new("pubsub")?;
        let mut subscriber = key.place.server.connect();
        redis::cmd("SUBSCRIBE").arg(&key.place.name).exec(&mut subscriber).unwrap();
        subscriber.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Some(Self { subscriber: Some(subscriber.into()), ..key })
    }
}

impl Queue for Key {
    fn settings(&self, _: bool) -> String {
        let (url, name) = (Redis::url_at(self.place.proxy.port), &self.place.name);
        format!("type = redis\nurl = {url}\nmode = {}\nkey = {name}", self.mode)
    }

    fn push(&self, lines: &[String]) {
        let Place { server, name, .. } = &self.place;
        let command = match self.mode {
            "stream" => format!("XADD {name} * body"),
            "list" => format!("RPUSH {name}"),
            _ => {
                let listeners = || server.ask::<(String, u32)>(&format!("PUBSUB NUMSUB {name}")).1;
                eventually("the agent subscribes", || listeners() == 1);
                format!("PUBLISH {name}")
            }
        };
        server.feed(&command, lines);
    }

    fn content(&self) -> Vec<String> {
        let Place { server, name, .. } = &self.place;
        if let Some(subscriber) = &self.subscriber {
            server.run(&format!("PUBLISH {name} end"));
            let heard = std::iter::repeat_with(|| {
                let message = subscriber.borrow_mut().recv_response().unwrap();
                redis::Msg::from_owned_value(message).unwrap().get_payload::<String>().unwrap()
            });
            self.place.with_taken(heard.take_while(|body| body != "end"))
        } else if self.mode == "list" {
            server.ask(&format!("LRANGE {name} 0 -1"))
        } else {
            server.entries(name).into_iter().filter_map(|mut fields| fields.pop()).collect()
        }
    }

    fn proxy(&self) -> &Proxy {
        &self.place.proxy
    }

    fn retains(&self) -> bool {
        self.mode != "pubsub"
    }
}
