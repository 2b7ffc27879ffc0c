use super::broker::PASSWORD;
use super::*;
use crate::support::{numbered, text};

/// A component that uses the listener of `protocol`, with `settings` for its `role`.
fn secured(broker: &Broker, role: &str, protocol: &str, settings: &str) -> String {
    let lines = format!("security.protocol = {protocol}\n{settings}");
    let java: String =
        lines.lines().map(|line| format!("kafka.{role}.{}\n", line.trim())).collect();
    let address = format!("127.0.0.1:{}", broker.port(protocol));
    format!("type = kafka\nkafka.bootstrap.servers = {address}\n{java}")
}

fn store(broker: &Broker, role: &str) -> String {
    let path = broker.folder.join(format!("{role}.p12"));
    format!(
        "ssl.{role}store.location = {}\nssl.{role}store.password = {PASSWORD}\n",
        path.display()
    )
}

fn login(mechanism: &str, password: &str) -> String {
    let module = format!(r#"LoginModule required username="ann" password="{password}";"#);
    format!("sasl.mechanism = {mechanism}\nsasl.jaas.config = {module}\n")
}

#[test]
fn sasl_and_tls_carry_events_both_ways() {
    let Some(broker) = Broker::shared() else { return };
    let pem = std::fs::read_to_string(broker.folder.join("certificate.pem")).unwrap();
    let inline = format!("ssl.truststore.certificates = {}\n", pem.replace(['\r', '\n'], " "));
    let cases = [
        ("SSL", store(broker, "trust") + &store(broker, "key")),
        ("SASL_SSL", inline + &login("SCRAM-SHA-512", PASSWORD)),
        ("SASL_PLAINTEXT", "sasl.mechanism = PLAIN".to_owned()),
    ];
    let once = format!("{ONCE} -Djava.security.auth.login.config=jaas.conf");
    let jaas =
        format!("KafkaClient {{\n M required\n username=ann\n password=\"{PASSWORD}\";\n}};");
    for (protocol, settings) in cases {
        broker.create_topic(protocol, 1, "");
        let sink = secured(broker, "producer", protocol, &settings) + "kafka.topic = " + protocol;
        let source = secured(broker, "consumer", protocol, &settings) + "topic = " + protocol;
        let (writer, reader) = (project(TAILDIR, MEMORY, &sink), project(&source, MEMORY, FILES));
        writer.write("in/log", text(&numbered(0..100)));
        for project in [&writer, &reader] {
            project.write("jaas.conf", &jaas);
            project.succeed(&once);
        }
        assert_eq!(reader.lines("out"), numbered(0..100), "{protocol}");
    }
}

#[test]
fn a_wrong_password_or_certificate_is_reported_and_no_secret_is() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("guarded", 1, "");
    let sink =
        |settings: &str| secured(broker, "producer", "SASL_SSL", settings) + "topic = guarded";
    let start = |sink: &str| {
        let project = project(TAILDIR, MEMORY, sink);
        project.write("in/log", "secret event\n");
        (project.start(RUN), project)
    };
    let right = store(broker, "trust") + &login("PLAIN", PASSWORD);
    let by_another_name = |settings: &str| sink(settings).replace("127.0.0.1", "localhost");
    for (sink, expected) in [
        (sink(&(store(broker, "trust") + &login("PLAIN", "wrong-guess"))), "Authentication failed"),
        (sink(&login("PLAIN", PASSWORD)), "certificate verify failed"),
        (by_another_name(&right), "certificate verify failed"),
    ] {
        let (agent, _project) = start(&sink);
        agent.wait_for_log(expected);
        assert!(!agent.log().contains(PASSWORD) && !agent.log().contains("wrong-guess"));
    }
    assert!(broker.values("guarded").is_empty());

    let _unchecked =
        start(&by_another_name(&(right + "ssl.disableTLSHostnameVerification = true")));
    flumen_engine::testkit::eventually("it is stored", || {
        broker.values("guarded") == ["secret event"]
    });
}
