use flumen_engine::plugin::{Channel, Sink, Source};
use flumen_engine::testkit::{TempDir, build, checked};

use super::*;

/// The client config that these Java settings give, or the report of their problems.
fn translated(role: Role, settings: &str) -> Result<ClientConfig, String> {
    let prefix = if role == Role::Producer { "kafka.producer" } else { "kafka.consumer" };
    let lines: String =
        settings.lines().map(|line| format!("{prefix}.{}\n", line.trim())).collect();
    let config = checked(&lines, |check| {
        let names = settings.lines().filter_map(|line| line.split('=').next()).map(str::trim);
        let java = names.filter_map(|name| {
            Some((name.to_owned(), check.value(&format!("{prefix}.{name}")).unwrap()?))
        });
        Brokers(vec!["b:1".into()]).client_config(role, java.collect(), &[], check)
    })?;
    config.create_native_config().unwrap();
    Ok(config)
}

#[track_caller]
fn assert_gives(role: Role, settings: &str, expected: &[(&str, &str)]) {
    let config = translated(role, settings).unwrap();
    for (name, value) in expected {
        assert_eq!(config.get(name), Some(*value), "{name}");
    }
}

#[test]
fn the_defaults_are_safe() {
    let producer =
        [("acks", "all"), ("enable.idempotence", "true"), ("partitioner", "murmur2_random")];
    assert_gives(Role::Producer, "", &producer);
    let consumer = [("auto.offset.reset", "earliest"), ("enable.auto.commit", "false")];
    assert_gives(Role::Consumer, "", &consumer);
}

#[test]
fn java_names_and_values_become_the_librarys() {
    assert_gives(
        Role::Producer,
        "acks = 1\nmax.request.size = 8388608\nbatch.size = 0\ncompression.type = SNAPPY # small",
        &[
            ("enable.idempotence", "false"),
            ("message.max.bytes", "8388608"),
            ("batch.size", "1000000"),
            ("compression.type", "snappy"),
        ],
    );
    assert_gives(
        Role::Consumer,
        "partition.assignment.strategy = org.apache.kafka.clients.consumer.RangeAssignor, \
         org.apache.kafka.clients.consumer.CooperativeStickyAssignor
         max.poll.interval.ms = 2147483647\nauto.offset.reset = none\nfetch.max.wait.ms = 20",
        &[
            ("partition.assignment.strategy", "range"),
            ("max.poll.interval.ms", "86400000"),
            ("auto.offset.reset", "error"),
            ("fetch.wait.max.ms", "20"),
        ],
    );
}

#[test]
fn a_login_module_gives_the_user_and_password() {
    assert_gives(
        Role::Consumer,
        r#"security.protocol = sasl_ssl
           sasl.mechanism = SCRAM-SHA-512
           ssl.disableTLSHostnameVerification = true
           sasl.jaas.config = a.ScramLoginModule required username=ann password = "a #;\\"b";"#,
        &[
            ("sasl.username", "ann"),
            ("sasl.password", "a #;\"b"),
            ("ssl.endpoint.identification.algorithm", "none"),
        ],
    );
    let file = "Client { M required username=zk password=zk; };\r\n// KafkaClient\r\n\
                KafkaClient {\r\n M required /* password=old */ username='bob'\r\n password=\"//x\"; };";
    assert_eq!(jaas::credentials(file, Some("KafkaClient")), Some(("bob".into(), "//x".into())));
    assert_eq!(jaas::credentials("M required username=\"open", None), None);
}

#[test]
fn mistakes_are_named() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    let store = format!(
        "security.protocol = SSL\nssl.truststore.location = {}/empty",
        folder.path().display()
    );
    for (settings, expected) in [
        ("acks = most", "`most` is not one of all, -1, 1, 0"),
        ("linger.ms = soon", "`soon` is not a whole number"),
        ("security.protocol = TLS", "`TLS` is not one of PLAINTEXT"),
        ("security.protocol = SASL_SSL", "GSSAPI (Kerberos, the default) is not supported"),
        ("security.protocol = SASL_SSL\nsasl.mechanism = PLAIN", "PLAIN needs it"),
        (&store, "neither PKCS#12 nor PEM"),
    ] {
        let report = translated(Role::Producer, settings).err().unwrap();
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn brokers_and_topics_must_be_named() {
    let source =
        |settings: &str| build::<dyn Source>(&format!("type = kafka\n{settings}")).err().unwrap();
    let zookeeper = source("topic = t\nzookeeperConnect = zk:2181");
    assert!(zookeeper.contains("set `kafka.bootstrap.servers` to their addresses"), "{zookeeper}");
    assert!(source("brokerList = b:1").contains("`kafka.topics`: this setting is required"));
    assert!(source("topic = t\nbrokerList = b:port").contains("`b:port` is not a `host:port`"));
    assert!(
        source("topic = a/b\nbrokerList = b:1").contains("`a/b` cannot be the name of a topic")
    );
    let old = "brokerList = PLAINTEXT://b:1, [::1]:2\ntopic = t";
    build::<dyn Sink>(&format!("type = kafka\n{old}\nrequiredAcks = -1\nbatchSize = 20")).unwrap();
    build::<dyn Channel>(&format!("type = kafka\n{old}\ngroupId = g\nreadSmallestOffset = true"))
        .unwrap();
}
